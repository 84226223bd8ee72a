"""Views on event time over several partitions, recomputed from the log in plain Python.

Times are milliseconds after START. Sessions, bounded frames and time joins read only rows that are
on time: what Flink does with the others depends on how partitions interleave.
"""

import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from harness.job import sorted_rows
from harness.kafka import Record, Topic
from models.arrival import in_arrival_order

START = datetime(2025, 3, 1, 10, tzinfo=UTC)
START_MS = int(START.timestamp() * 1000)
SECOND = 1000
DELAY = 3 * SECOND
SPAN = 120 * SECOND
KEYS = "abcde"
COLUMNS = "id INT, k STRING, v INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND"

Rows = Iterator[tuple[Any, ...]]


def _windows(function: str, *seconds: int, table: str = "events") -> str:
    sizes = ", ".join(f"INTERVAL '{n}' SECOND" for n in seconds)
    return f"TABLE({function}(TABLE {table}, DESCRIPTOR(ts), {sizes}))"


def _totals(windows: str) -> str:
    return f"""SELECT window_start, window_end, k, COUNT(*) AS n, SUM(v) AS total,
      COUNT(DISTINCT v) AS kinds, MAX(id) AS top
      FROM {windows} GROUP BY window_start, window_end, k"""


_ON_TIME = "CURRENT_WATERMARK(ts) IS NULL OR ts > CURRENT_WATERMARK(ts)"
_QUERIES = {
    "tumbling": _totals(_windows("TUMBLE", 10)),
    "hopping": _totals(_windows("HOP", 5, 20)),
    "cumulating": _totals(_windows("CUMULATE", 5, 20)),
    "sessions": _totals(_windows("SESSION", 2, table="timely_events PARTITION BY k")),
    "ends": f"""SELECT window_start, FIRST_VALUE(id) AS first_id, LAST_VALUE(id) AS last_id
      FROM {_windows("TUMBLE", 10)} GROUP BY window_start, window_end""",
    "cascaded": f"""WITH fine AS (SELECT window_time AS ts, COUNT(*) AS n
        FROM {_windows("TUMBLE", 10)} GROUP BY window_start, window_end, window_time)
      SELECT window_start, MAX(n) AS peak FROM {_windows("TUMBLE", 30, table="fine")}
      GROUP BY window_start, window_end""",
    "best": f"""SELECT window_start, place, id FROM (SELECT *,
        ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY v DESC) AS place
      FROM {_windows("TUMBLE", 10)}) WHERE place <= 3""",
    "window_pairs": f"""SELECT e.id AS event, o.id AS other
      FROM (SELECT * FROM {_windows("TUMBLE", 5)}) e
      LEFT JOIN (SELECT * FROM {_windows("TUMBLE", 5, table="others")}) o
      ON e.window_start = o.window_start AND e.window_end = o.window_end AND e.k = o.k""",
    "earliest": """SELECT bucket, ts FROM (SELECT *,
        ROW_NUMBER() OVER (PARTITION BY bucket ORDER BY ts) AS place
      FROM (SELECT id / 7 AS bucket, ts FROM events)) WHERE place = 1""",
    "latest": """SELECT k, id FROM (SELECT *,
      ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS place FROM events) WHERE place = 1""",
    "running": """SELECT id, SUM(v) OVER (PARTITION BY k ORDER BY ts ROWS UNBOUNDED PRECEDING)
      AS total FROM events""",
    "previous": """SELECT id, LAG(ts) OVER (PARTITION BY k ORDER BY ts) AS earlier FROM (
      SELECT window_time AS ts, k, MAX(id) AS id FROM """
    f"{_windows('TUMBLE', 10)} GROUP BY window_start, window_end, window_time, k)",
    "neighbours": "SELECT id, LAG(id) OVER (PARTITION BY k ORDER BY ts) AS earlier FROM events",
    "last_rows": """SELECT id, MIN(id) OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING) AS low
      FROM timely_events""",
    "last_seconds": """SELECT id,
      COUNT(*) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '4' SECOND PRECEDING) AS n
      FROM timely_events""",
    "interval_pairs": """SELECT e.id AS event, o.id AS other
      FROM timely_events e FULL JOIN timely_others o ON e.k = o.k
      AND o.ts BETWEEN e.ts - INTERVAL '1' SECOND AND e.ts + INTERVAL '2' SECOND""",
    "rated": """SELECT e.id AS event, r.id AS rate FROM timely_events e
      LEFT JOIN rates FOR SYSTEM_TIME AS OF e.ts AS r ON e.k = r.k""",
    "patterns": """SELECT * FROM events MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts
      MEASURES A.id AS first_id, COUNT(B.id) AS n, C.id AS last_id AFTER MATCH SKIP PAST LAST ROW
      PATTERN (A B* C) WITHIN INTERVAL '3' SECOND
      DEFINE A AS A.v = 0, B AS B.v IN (1, 2), C AS C.v = 3)""",
}
VIEWS = "\n".join(
    [
        *(
            f"CREATE VIEW timely_{t} AS SELECT * FROM {t} WHERE {_ON_TIME};"
            for t in ("events", "others")
        ),
        *(f"CREATE MATERIALIZED VIEW {name} AS {query};" for name, query in _QUERIES.items()),
    ]
)


def served(time: int) -> str:
    """A TIMESTAMP(3) as a read gives it."""
    return (START + timedelta(milliseconds=time)).isoformat("T", "milliseconds")[:-6]


def event(time: int, partition: int = 0, *, id: int = 0, k: str = "a", v: int = 1) -> Record:
    value = {"id": id, "k": k, "v": v, "ts": served(time).replace("T", " ")}
    return Record(value, partition=partition, timestamp_ms=START_MS + time)


def random_events(rng: random.Random, sizes: list[int]) -> list[Record]:
    """So many rows in each partition. Times are whole seconds, so they tie; some are late."""
    moments = sorted((rng.randrange(SPAN), p) for p, n in enumerate(sizes) for _ in range(n))
    skews = [rng.randint(-10, 10) * SECOND for _ in sizes]
    records = []
    for number, (moment, partition) in enumerate(moments):
        sent = moment - moment % SECOND
        behind = rng.choice([0, 0, 0, 0, 1, 2, 3, 4, rng.randint(5, 25)]) * SECOND
        time = sent + skews[partition] - behind
        record = event(time, partition, id=number, k=rng.choice(KEYS), v=rng.randrange(4))
        record.timestamp_ms = START_MS + sent + rng.randint(-1, 1) * SECOND
        records.append(record)
    return records


def random_versions(rng: random.Random, count: int, partitions: int) -> list[Record]:
    """Upserts in time order, each key in one partition."""
    records = []
    for number, time in enumerate(sorted(rng.choices(range(0, SPAN, SECOND), k=count))):
        key = rng.randrange(len(KEYS))
        record = event(time, key % partitions, id=number, k=KEYS[key])
        record.key = {"k": KEYS[key]}
        records.append(record)
    return records


@dataclass(frozen=True)
class Row:
    """`watermark` is that of the row's partition, as of the record before it."""

    id: int
    k: str
    v: int
    time: int
    watermark: float


class Log:
    """A topic's rows in arrival order, and the least of its partitions' watermarks."""

    def __init__(self, topic: Topic, *, has_ended: bool = False) -> None:
        marks = [-math.inf] * topic.partitions
        self.rows: list[Row] = []
        for record in in_arrival_order(topic.records):
            value, partition = record.value, record.partition
            moment = datetime.fromisoformat(value["ts"]).replace(tzinfo=UTC)
            time = (moment - START) // timedelta(milliseconds=1)
            self.rows.append(Row(value["id"], value["k"], value["v"], time, marks[partition]))
            marks[partition] = max(marks[partition], time - DELAY)
        self.watermark = math.inf if has_ended else min(marks)
        self.timely = [row for row in self.rows if row.time > row.watermark]

    def series(self) -> list[list[Row]]:
        """Each key's timely rows up to the watermark, by time and then by arrival."""
        due = sorted((r for r in self.timely if r.time <= self.watermark), key=lambda r: r.time)
        return list(_grouped(due, lambda row: row.k).values())

    def windows(
        self, step: int, size: int, *, cumulating: bool = False
    ) -> dict[tuple[int, int], list[Row]]:
        """The closed windows, with the rows that came in time for each. Sizes are in seconds."""
        step, size = step * SECOND, size * SECOND
        windows = defaultdict(list)
        for row in self.rows:
            first_end = row.time - row.time % step + step
            period = row.time - row.time % size
            last_end = period + size if cumulating else first_end + size - step
            for end in range(first_end, last_end + 1, step):
                if row.watermark < end - 1 <= self.watermark:
                    windows[period if cumulating else end - size, end].append(row)
        return windows


def expected_views(events: Log, others: Log, rates: Log) -> dict[str, list[tuple[Any, ...]]]:
    tens = events.windows(10, 10)
    series = events.series()
    views: dict[str, Iterable[tuple[Any, ...]]] = {
        "tumbling": _summed(tens.items()),
        "hopping": _summed(events.windows(5, 20).items()),
        "cumulating": _summed(events.windows(5, 20, cumulating=True).items()),
        "sessions": _summed(_sessions(events, 2 * SECOND)),
        "ends": ((served(start), rows[0].id, rows[-1].id) for (start, _), rows in tens.items()),
        "cascaded": _peaks(tens, 30 * SECOND, events.watermark),
        "best": (
            (served(start), place, row.id)
            for (start, _), rows in tens.items()
            for place, row in enumerate(sorted(rows, key=lambda r: -r.v)[:3], 1)
        ),
        "window_pairs": _window_pairs(events, others),
        "earliest": _earliest(events),
        "latest": (
            (k, max(reversed(rows), key=lambda r: r.time).id)
            for k, rows in _grouped(events.rows, lambda r: r.k).items()
        ),
        "running": (
            (row.id, sum(r.v for r in rows[: n + 1]))
            for rows in series
            for n, row in enumerate(rows)
        ),
        "previous": _previous_windows(tens),
        "neighbours": (
            (row.id, rows[n - 1].id if n else None) for rows in series for n, row in enumerate(rows)
        ),
        "last_rows": (
            (row.id, min(r.id for r in rows[max(0, n - 2) : n + 1]))
            for rows in series
            for n, row in enumerate(rows)
        ),
        "last_seconds": (
            (row.id, sum(0 <= row.time - r.time <= 4 * SECOND for r in rows))
            for rows in series
            for row in rows
        ),
        "interval_pairs": _interval_pairs(events, others, -SECOND, 2 * SECOND),
        "rated": _rated(events, rates),
        "patterns": (match for rows in series for match in _matches(rows)),
    }
    assert views.keys() == _QUERIES.keys()
    return {name: sorted_rows(rows) for name, rows in views.items()}


def _grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _summed(windows: Iterable[tuple[tuple[int, int], list[Row]]]) -> Rows:
    for (start, end), members in windows:
        for k, rows in _grouped(members, lambda r: r.k).items():
            vs = [row.v for row in rows]
            top = max(row.id for row in rows)
            yield served(start), served(end), k, len(vs), sum(vs), len(set(vs)), top


def _sessions(log: Log, gap: int) -> Iterator[tuple[tuple[int, int], list[Row]]]:
    for rows in _grouped(sorted(log.timely, key=lambda r: r.time), lambda r: r.k).values():
        sessions = [[rows[0]]]
        for row in rows[1:]:
            if row.time - sessions[-1][-1].time > gap:
                sessions.append([])
            sessions[-1].append(row)
        for session in sessions:
            if (end := session[-1].time + gap) - 1 <= log.watermark:
                yield (session[0].time, end), session


def _peaks(fine: dict[tuple[int, int], list[Row]], size: int, watermark: float) -> Rows:
    for coarse in {start - start % size for start, _ in fine}:
        if coarse + size - 1 <= watermark:
            inside = (rows for (start, _), rows in fine.items() if 0 <= start - coarse < size)
            yield served(coarse), max(map(len, inside))


def _previous_windows(windows: dict[tuple[int, int], list[Row]]) -> Rows:
    previous: dict[str, str] = {}
    for (_, end), members in sorted(windows.items()):
        for k, rows in _grouped(members, lambda r: r.k).items():
            yield max(row.id for row in rows), previous.get(k)
            previous[k] = served(end - 1)


def _earliest(log: Log) -> Rows:
    due = (row for row in log.rows if row.watermark <= row.time <= log.watermark)
    for bucket, rows in _grouped(due, lambda r: r.id // 7).items():
        yield bucket, served(min(row.time for row in rows))


def _window_pairs(left: Log, right: Log) -> Rows:
    partners = right.windows(5, 5)
    for window, rows in left.windows(5, 5).items():
        if window[1] - 1 <= right.watermark:
            for row in rows:
                ids: list[int | None] = [r.id for r in partners.get(window, []) if r.k == row.k]
                yield from ((row.id, other) for other in ids or [None])


def _interval_pairs(left: Log, right: Log, low: int, high: int) -> Rows:
    watermark = min(left.watermark, right.watermark)
    pairs = [
        (a.id, b.id)
        for a in left.timely
        for b in right.timely
        if a.k == b.k and low <= b.time - a.time <= high
    ]
    lefts, rights = {a for a, _ in pairs}, {b for _, b in pairs}
    yield from pairs
    yield from (
        (a.id, None) for a in left.timely if a.id not in lefts and a.time + high < watermark
    )
    yield from (
        (None, b.id) for b in right.timely if b.id not in rights and b.time - low < watermark
    )


def _rated(probes: Log, versions: Log) -> Rows:
    for row in probes.timely:
        if row.time <= min(probes.watermark, versions.watermark):
            valid = [r.id for r in versions.rows if r.k == row.k and r.time <= row.time]
            yield row.id, valid[-1] if valid else None


def _matches(rows: list[Row]) -> Rows:
    for match in re.finditer("0[12]*3", "".join(str(row.v) for row in rows)):
        first, last = rows[match.start()], rows[match.end() - 1]
        if last.time - first.time < 3 * SECOND:
            yield first.k, first.id, len(match[0]) - 2, last.id
