"""Views that depend on the order of records across partitions, recomputed in plain Python."""

import random
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from harness.client import Json
from harness.job import sorted_rows
from harness.kafka import Record

COLUMNS = "id BIGINT, k INT, v INT, arrived AS PROCTIME()"
_DEDUPLICATE = """SELECT k, id FROM (
  SELECT k, id, ROW_NUMBER() OVER (PARTITION BY k ORDER BY arrived {}) AS rn FROM events
) WHERE rn = 1"""
VIEWS = f"""
CREATE MATERIALIZED VIEW totals AS
SELECT k, COUNT(*) AS n, SUM(v) AS total, MIN(v) AS low, MAX(v) AS high,
  FIRST_VALUE(v) AS first_v, LAST_VALUE(v) AS last_v
FROM events GROUP BY k;
CREATE MATERIALIZED VIEW filtered AS
SELECT k, FIRST_VALUE(id) AS first_id, LAST_VALUE(id) AS last_id FROM events WHERE v > 0 GROUP BY k;
CREATE MATERIALIZED VIEW earliest AS {_DEDUPLICATE.format("ASC")};
CREATE MATERIALIZED VIEW latest AS {_DEDUPLICATE.format("DESC")};
"""
START_MS = 1_740_000_000_000


def random_events(rng: random.Random, count: int, partitions: int) -> list[Record]:
    """Timestamps drift upwards, but go back, tie, and differ by partition."""
    skews = [rng.randint(-20, 20) for _ in range(partitions)]
    events = []
    for number in range(count):
        partition = rng.randrange(partitions)
        value = {
            "id": number,
            "k": rng.choice([None, *range(12)]),
            "v": None if rng.random() < 0.2 else rng.randint(-50, 50),
        }
        tick = number // 3 + skews[partition] + rng.randint(-8, 8)
        events.append(Record(value, partition=partition, timestamp_ms=START_MS + tick))
    return events


def in_arrival_order(records: Iterable[Record]) -> list[Record]:
    """By (largest timestamp so far in the partition, partition, offset)."""
    largest: dict[int, int] = defaultdict(int)
    by_order = {}
    for record in sorted(records, key=lambda r: r.offset):
        largest[record.partition] = max(largest[record.partition], record.timestamp_ms or 0)
        by_order[largest[record.partition], record.partition, record.offset] = record
    return [by_order[order] for order in sorted(by_order)]


def expected_views(records: Iterable[Record]) -> dict[str, list[tuple[Any, ...]]]:
    groups: dict[int | None, list[Json]] = defaultdict(list)
    for record in in_arrival_order(records):
        groups[record.value["k"]].append(record.value)
    views: dict[str, list[tuple[Any, ...]]] = {
        name: [] for name in ("totals", "filtered", "earliest", "latest")
    }
    for k, rows in groups.items():
        vs = [row["v"] for row in rows if row["v"] is not None]
        figures = (sum(vs), min(vs), max(vs), vs[0], vs[-1]) if vs else (None,) * 5
        views["totals"].append((k, len(rows), *figures))
        if positive := [row["id"] for row in rows if (row["v"] or 0) > 0]:
            views["filtered"].append((k, positive[0], positive[-1]))
        views["earliest"].append((k, rows[0]["id"]))
        views["latest"].append((k, rows[-1]["id"]))
    return {name: sorted_rows(rows) for name, rows in views.items()}
