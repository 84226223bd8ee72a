"""Seams that the user asserts, for lakes whose rows do not say where they came from."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import pytest

from harness.arrow import to_arrow
from harness.client import Json
from harness.job import Job, script
from harness.kafka import Record
from harness.scenario import Scenario
from harness.source import Encoding, Source, debezium, upsert
from harness.sql import physical_columns
from models.orders import COLUMNS, SPEND, assert_exact, order, place, spend

NOON = datetime(2025, 3, 1, 12)
STOCK = "id INT, amount INT, PRIMARY KEY (id) NOT ENFORCED"
COPY = "CREATE MATERIALIZED VIEW copied AS SELECT * FROM stock;"


def with_bare_history(source: Source, values: Iterable[Json], mode: str) -> None:
    rows = to_arrow(physical_columns(source.columns), values)
    table = source.lake.create_table(source.lake_name, rows.schema, [rows[:3], rows[3:]])
    source.options |= {"history.table": table, "history.seam": mode}


def assert_shown_as_asserted(job: Job, mode: str) -> None:
    (table,) = job.status()["tables"]
    assert (table["seam_mode"], table["is_seam_asserted"]) == (mode, True)
    assert (table["duplicate_rows"], table["missing_offsets"]) == (0, 0)


def test_a_seam_from_offsets_is_not_asserted(scenario: Scenario, orders: Source) -> None:
    orders.archive(place(orders, 3))
    table = scenario.live(SPEND, orders).table("orders")
    assert (table["seam_mode"], table["is_seam_asserted"]) == ("offsets", False)


@pytest.fixture
def cut_orders(scenario: Scenario) -> Source:
    """The lake has 10 records of one partition and 4 of the other. Some of them are equal."""
    orders = scenario.source("orders", COLUMNS, partitions=2)
    orders.produce([order(1)] * 3)
    place(orders, 30)
    orders.seams = {0: 10, 1: 4}
    archived = (r.value for r in orders.topic.records if r.offset < orders.seams[r.partition])
    with_bare_history(orders, archived, "specific-offsets")
    orders.options["scan.startup.specific-offsets"] = "partition:0,offset:10;partition:1,offset:4"
    return orders


@pytest.mark.parametrize("overlap", [0, 2])
def test_specific_offsets(scenario: Scenario, cut_orders: Source, overlap: int) -> None:
    cut_orders.expire_archived(overlap)
    job = scenario.live(SPEND, cut_orders)
    assert_exact(job)
    scenario.server.restart()
    place(cut_orders, 5)
    assert_exact(job)
    assert job.seams("orders") == cut_orders.seams
    assert_shown_as_asserted(job, "specific-offsets")


@pytest.mark.parametrize(
    ("offsets", "code"),
    [
        ("partition:0,offset:10", "seam_unknown"),
        ("partition:0,offset:9;partition:1,offset:4", "seam_gap"),
        ("partition:0,offset:10;partition:1,offset:400", "topic_recreated"),
    ],
    ids=["partition-left-out", "before-retention", "past-the-end"],
)
def test_specific_offsets_that_cannot_be_right(
    scenario: Scenario, cut_orders: Source, offsets: str, code: str
) -> None:
    cut_orders.expire_archived()
    cut_orders.options["scan.startup.specific-offsets"] = offsets
    assert "partition" in scenario.submit(SPEND, cut_orders).wait_for_failure(code)["message"]


def placed_at(source: Source, milliseconds: Iterable[int | None]) -> list[Record]:
    """Produce orders at these distances from noon."""
    first = len(source.topic.records)
    return source.topic.produce(
        Record(
            order(number)
            | {"placed": None if ms is None else str(NOON + timedelta(milliseconds=ms))},
            partition=number % source.topic.partitions,
        )
        for number, ms in enumerate(milliseconds, first)
    )


def until_noon(orders: Source, archived: Iterable[Record]) -> None:
    with_bare_history(orders, (record.value for record in archived), "time")
    orders.options |= {"history.time-column": "placed", "history.until": str(NOON)}


@pytest.mark.parametrize("kind", ["TIMESTAMP(3)", "TIMESTAMP_LTZ(3)"])
def test_time_divides_rows_that_both_sides_hold_in_any_order(scenario: Scenario, kind: str) -> None:
    orders = scenario.source("orders", f"{COLUMNS}, placed {kind}", partitions=2)
    until_noon(orders, placed_at(orders, [-9000, -8000, -7000, 5, -1, 0, 1, -3000, 4000, -2]))
    placed_at(orders, [0, 7000, 1])
    orders.topic.delete_records(before=1)
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert_shown_as_asserted(job, "time")


def test_time_still_divides_live_records_after_a_restart(scenario: Scenario) -> None:
    orders = scenario.source("orders", f"{COLUMNS}, placed TIMESTAMP(3)")
    archived = placed_at(orders, [-2, -1, 0, 1])
    until_noon(orders, archived)
    job = scenario.live(SPEND, orders)
    scenario.server.restart()
    _, on_time = placed_at(orders, [-1, 0])
    assert job.values("spend") == spend([*archived, on_time])


def test_a_row_with_no_time_counts_once(scenario: Scenario) -> None:
    orders = scenario.source("orders", f"{COLUMNS}, placed TIMESTAMP(3)")
    until_noon(orders, placed_at(orders, [-2, None, 0, 1]))
    placed_at(orders, [None, 5])
    assert_exact(scenario.live(SPEND, orders))


@pytest.mark.parametrize("retained_from", [0, 3, 6])
@pytest.mark.parametrize("encoding", [Encoding.UPSERT, Encoding.DEBEZIUM])
def test_replay_converges_from_any_overlap(
    scenario: Scenario, encoding: Encoding, retained_from: int
) -> None:
    stock = scenario.source("stock", STOCK, encoding)
    rows: dict[int, Json] = {}

    def change(*amounts: tuple[int, int | None]) -> None:
        for key, amount in amounts:
            before = rows.pop(key, None)
            if amount is not None:
                rows[key] = {"id": key, "amount": amount}
            after = rows.get(key)
            is_upsert = encoding is Encoding.UPSERT
            stock.topic.produce(
                [upsert({"id": key}, after) if is_upsert else debezium(before, after)]
            )

    change((1, 10), (2, 20), (3, 30), (4, 40), (2, 21), (3, None))
    with_bare_history(stock, rows.values(), "replay")
    change((4, None), (2, 22), (5, 50))
    stock.topic.delete_records(before=retained_from)
    total = "CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS n, SUM(amount) AS s FROM stock;"
    job = scenario.live(COPY + total, stock)
    assert job.values("copied") == [(1, 10), (2, 22), (5, 50)]
    change((1, 11), (5, None))
    assert job.values("copied") == [(1, 11), (2, 22)]
    assert job.values("total") == [(2, 33)]
    assert_shown_as_asserted(job, "replay")


def by_time(column: str, until: object = NOON) -> dict[str, str]:
    return {"history.seam": "time", "history.time-column": column, "history.until": str(until)}


def test_time_may_be_a_number(scenario: Scenario, orders: Source) -> None:
    with_bare_history(orders, (record.value for record in place(orders, 20)[:15]), "time")
    orders.topic.delete_records(before=8)
    orders.options |= by_time("id", 10)
    assert_exact(scenario.live(SPEND, orders))


def test_a_view_cannot_show_offsets_that_history_lacks(
    scenario: Scenario, cut_orders: Source
) -> None:
    cut_orders.columns += ", `offset` BIGINT METADATA VIRTUAL"
    job = scenario.submit("CREATE MATERIALIZED VIEW copied AS SELECT * FROM orders;", cut_orders)
    assert "offset" in job.wait_for_failure("history_mismatch")["message"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"history.seam": "replay"}, "PRIMARY KEY"),
        ({"history.seam": "specific-offsets"}, "scan.startup.specific-offsets"),
        ({"history.seam": "time", "history.until": str(NOON)}, "history.time-column"),
        ({"history.seam": "time", "history.time-column": "placed"}, "history.until"),
        (by_time("placed", "noon"), "history.until"),
        (by_time("absent"), "history.time-column"),
        (by_time("id"), "history.until"),
        ({"history.until": str(NOON)}, "history.until"),
    ],
)
def test_a_mode_that_is_not_fully_stated_is_refused(
    scenario: Scenario, orders: Source, options: dict[str, str], named: str
) -> None:
    orders.columns += ", placed TIMESTAMP(3)"
    orders.options |= {"history.table": "lake.shop.orders"} | options
    error = scenario.server.client.submit("shop", script(SPEND, orders)).json(400)["error"]
    assert named in f"{error['message']} {error['hint']}"
