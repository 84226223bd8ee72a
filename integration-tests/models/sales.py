"""Orders joined to their customers' regions, and the answers at any position of the two logs.

A customer's records all go to one partition, so the answers depend on the position alone.
"""

import random
from collections.abc import Sequence

from harness.client import Json
from harness.job import PAGE_ROWS_MAX, Job
from harness.kafka import Record
from harness.scenario import Scenario
from harness.source import Encoding, Source, upsert
from harness.traffic import Position, position_of
from models.orders import COLUMNS

ORDER_PARTITIONS = 3
REGION_PARTITIONS = 2
REGIONS = ("north", "south", "east", "west", None)
SNAPSHOT_EVERY = 512
# The size of a history that takes a while to load.
LAKE_ORDERS = 300_000
LAKE_MOVES = 40_000
VIEWS = ("spend", "by_region", "best")

Row = tuple[object, ...]
# For each customer: the number of orders, their cents, and the id of the latest.
Totals = dict[int, tuple[int, int, int]]


def views(version: int) -> str:
    """Every row shows the version, and every sum depends on it."""
    return f"""
    CREATE MATERIALIZED VIEW spend AS
    SELECT {version} AS version, customer, COUNT(*) AS orders, SUM(cents + {version}) AS total,
           LAST_VALUE(id) AS latest
    FROM orders GROUP BY customer;
    CREATE MATERIALIZED VIEW by_region AS
    SELECT {version} AS version, region, COUNT(*) AS orders, SUM(cents + {version}) AS total
    FROM orders JOIN regions ON orders.customer = regions.customer GROUP BY region;
    CREATE MATERIALIZED VIEW best AS
    SELECT version, place, customer, total FROM (
      SELECT *, ROW_NUMBER() OVER (ORDER BY total DESC, customer) AS place FROM spend
    ) WHERE place <= 5;"""


class Sales:
    """Each record is noted before it is sent, at the offset that it must get."""

    def __init__(self, scenario: Scenario, customers: int, seed: int = 0) -> None:
        config = {"min.insync.replicas": str(scenario.kafka.replication // 2 + 1)}
        self.orders = scenario.source("orders", COLUMNS, Encoding.APPEND, ORDER_PARTITIONS, config)
        columns = "customer BIGINT, region STRING, PRIMARY KEY (customer) NOT ENFORCED"
        self.regions = scenario.source(
            "regions", columns, Encoding.UPSERT, REGION_PARTITIONS, config
        )
        self.sources = (self.orders, self.regions)
        self._customers = customers
        self._rng = random.Random(seed)
        self._orders: list[list[Record]] = [[] for _ in range(ORDER_PARTITIONS)]
        self._moves: list[list[Record]] = [[] for _ in range(REGION_PARTITIONS)]
        self._snapshots: list[dict[int, Totals]] = [{0: {}} for _ in range(ORDER_PARTITIONS)]

    def place(self, count: int) -> None:
        records = []
        for _ in range(count):
            customer = self._rng.randrange(self._customers)
            number, cents = self._rng.getrandbits(40), self._rng.randrange(1, 10_000)
            order = {"id": number, "customer": customer, "cents": cents}
            records.append(Record(order, partition=customer % ORDER_PARTITIONS))
        _send(self.orders, self._orders, records)

    def move(self, count: int) -> None:
        records = []
        for customer in self._rng.choices(range(self._customers), k=count):
            region = self._rng.choice(REGIONS)
            fields = {"region": region} if region else None
            records.append(upsert({"customer": customer}, fields, customer % REGION_PARTITIONS))
        _send(self.regions, self._moves, records)

    def check(self, view: str, rows: list[Json], position: Position) -> int:
        """Return the version of the script that gave these rows, which must be exact."""
        version: int = rows[0]["version"]
        answered = sorted(tuple(row.values()) for row in rows)
        expected = sorted((version, *row) for row in self._rows(view, version, position))
        assert answered == expected, (
            f"{view} at {position} has {sorted(set(answered) - set(expected))[:3]}, "
            f"and lacks {sorted(set(expected) - set(answered))[:3]}"
        )
        return version

    def assert_exact(self, job: Job) -> None:
        job.catch_up("spend")
        self.assert_exact_now(job)

    def assert_exact_now(self, job: Job) -> None:
        for view in VIEWS:
            answer = job.read(view, _limit=PAGE_ROWS_MAX).json()
            self.check(view, answer["rows"], position_of(answer))

    def _rows(self, view: str, version: int, position: Position) -> Sequence[Row]:
        # A position names topics by hash, and their partition counts tell them apart.
        offsets = {len(partitions): partitions for partitions in position.values()}
        spend = [
            (customer, orders, cents + version * orders, latest)
            for partition, offset in enumerate(offsets[ORDER_PARTITIONS])
            for customer, (orders, cents, latest) in self._totals(partition, offset).items()
        ]
        if view == "spend":
            return spend
        if view == "best":
            best = sorted(spend, key=lambda row: (-row[2], row[0]))[:5]
            return [(place, row[0], row[2]) for place, row in enumerate(best, 1)]
        homes = {
            record.key["customer"]: record.value and record.value["region"]
            for log, offset in zip(self._moves, offsets[REGION_PARTITIONS], strict=True)
            for record in log[:offset]
        }
        sums: dict[str, tuple[int, int]] = {}
        for customer, orders, total, _ in spend:
            if region := homes.get(customer):
                so_far = sums.get(region, (0, 0))
                sums[region] = (so_far[0] + orders, so_far[1] + total)
        return [(region, *sums[region]) for region in sums]

    def _totals(self, partition: int, offset: int) -> Totals:
        log, snapshots = self._orders[partition], self._snapshots[partition]
        assert offset <= len(log), f"partition {partition} has no offset {offset - 1}"
        base = offset - offset % SNAPSHOT_EVERY
        if base not in snapshots:
            earlier = max(known for known in list(snapshots) if known < base)
            snapshots[base] = _after(snapshots[earlier], log[earlier:base])
        return _after(snapshots[base], log[base:offset])


def _after(before: Totals, records: list[Record]) -> Totals:
    totals = dict(before)
    for order in (record.value for record in records):
        orders, cents, _ = totals.get(order["customer"], (0, 0, 0))
        totals[order["customer"]] = (orders + 1, cents + order["cents"], order["id"])
    return totals


def _send(source: Source, logs: list[list[Record]], records: list[Record]) -> None:
    offsets = []
    for record in records:
        offsets.append(len(logs[record.partition]))
        logs[record.partition].append(record)
    source.topic.produce(records)
    assert [record.offset for record in records] == offsets, "Kafka lost or repeated a record"
