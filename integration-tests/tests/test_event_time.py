"""Watermarks as an operator meets them: what holds them back, what they free, and what ends."""

import re

import pytest

from harness.arrow import to_arrow
from harness.client import Json
from harness.job import Job, script
from harness.scenario import Scenario
from harness.sql import physical_columns
from harness.waiting import wait_until
from models.event_time import COLUMNS, SECOND, START_MS, event, served
from models.watermarks import (
    COUNTS,
    TUMBLE,
    await_table,
    counts,
    instant,
    late_rows,
    produce,
    view,
    windows,
)

DAY = 86_400 * SECOND
PARTIAL_MATCHES_MAX = 10_000


def pattern(body: str, define: str, measures: str = "A.id AS a") -> str:
    return f"""SELECT * FROM events MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts
      MEASURES {measures} {body} DEFINE {define})"""


def samples(job: Job, metric: str) -> list[float]:
    text = job.server.client.get("/metrics").text
    return [float(value) for value in re.findall(rf"(?m)^{metric}{{.*}} (\S+)$", text)]


def test_the_status_names_the_partition_that_holds_the_watermark(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS, partitions=3)
    produce(events, 0, 1, 40)
    produce(events, 1, 2, 25)
    job = scenario.live(COUNTS, events)
    assert job.values("answer") == []
    table = await_table(job, watermark=None, holding_partition=2, outlier=None)
    assert [p["watermark"] for p in table["partitions"]] == [instant(37), instant(22), None]

    produce(events, 2, 3, 60)
    assert job.values("answer") == windows(at0=3)
    await_table(job, watermark=instant(22), holding_partition=1)
    assert instant(22) in [operator["watermark"] for operator in job.status()["operators"]]
    assert samples(job, "thawline_watermark_seconds") == [START_MS / 1000 + 22]

    scenario.server.restart()
    await_table(job, watermark=instant(22), holding_partition=1)


@pytest.mark.parametrize("archived", [0, 3, 5])
def test_a_row_is_late_by_its_own_partition(scenario: Scenario, archived: int) -> None:
    events = scenario.source("events", COLUMNS, partitions=2)
    # Partition 1 keeps the first window open, yet partition 0's rows at 2 and 3 are too late.
    produce(events, 0, 1, 30, 2, 3)
    produce(events, 1, 4)
    if archived:
        events.archive(events.topic.records[:archived])
        events.expire_archived()
    job = scenario.live(COUNTS, events)
    produce(events, 1, 5, 30, 6)
    assert job.values("answer") == windows(at0=3)
    wait_until(lambda: late_rows(job) == 3, "three late rows")
    assert sum(samples(job, "thawline_late_rows_total")) == 3

    scenario.server.restart()
    produce(events, 0, 7)
    assert job.values("answer") == windows(at0=3)
    wait_until(lambda: late_rows(job) == 4, "the count of late rows to carry on")


def test_a_timestamp_far_ahead_is_shown_by_position(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS, partitions=2)
    ahead_a_day, ahead_a_year = event(DAY, 0), event(365 * DAY, 1)
    ahead_a_day.timestamp_ms = ahead_a_year.timestamp_ms = START_MS
    job = scenario.live(COUNTS, events)
    produce(events, 1, 1, 2)
    events.topic.produce([ahead_a_day])
    assert await_table(job, watermark=instant(-1))["outlier"] is None

    events.topic.produce([ahead_a_year])
    produce(events, 1, 3)
    await_table(job, outlier={"partition": 1, "offset": 2, "ahead_ms": 365 * DAY - 3 * SECOND})


def test_a_timestamp_far_ahead_is_found_in_history(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS)
    wrong = event(365 * DAY)
    wrong.timestamp_ms = START_MS
    events.topic.produce([event(0), wrong, event(SECOND)])
    events.archive()
    events.expire_archived()
    job = scenario.live(COUNTS, events)
    await_table(job, outlier={"partition": 0, "offset": 1, "ahead_ms": 365 * DAY - 3 * SECOND})


def test_an_idle_partition_stops_holding_the_watermark(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS, partitions=2)
    events.options["scan.watermark.idle-timeout"] = "200 ms"
    produce(events, 0, 1, 2, 15)
    job = scenario.live(COUNTS, events)
    assert not [w for w in job.status()["warnings"] if "idle-timeout" in str(w)]
    wait_until(lambda: job.values("answer") == windows(at0=2), "the first window to close")

    # The partition that wakes cannot reopen a window, before a restart or after it.
    produce(events, 1, 3)
    assert job.values("answer") == windows(at0=2)
    scenario.server.restart()
    produce(events, 1, 4, 16, 25)
    produce(events, 0, 25)
    wait_until(lambda: job.values("answer") == windows(at0=2, at10=2), "the second window")
    wait_until(lambda: late_rows(job) == 2, "two late rows")


def test_a_partition_with_a_backlog_is_not_idle(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS, partitions=2)
    events.options["scan.watermark.idle-timeout"] = "1 ms"
    events.topic.produce(event(n, 0) for n in range(50 * SECOND))
    produce(events, 0, 100)
    produce(events, 1, 100)
    job = scenario.submit(COUNTS, events)
    assert job.values("answer") == [(served(n * 10 * SECOND), 10 * SECOND) for n in range(5)]


def test_a_bounded_table_ends_where_it_was_told_to(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS, partitions=2)
    events.options["scan.bounded.mode"] = "latest-offset"
    produce(events, 0, 1, 2, 15)
    job = scenario.submit(COUNTS, events)
    assert job.values("answer") == windows(at0=2, at10=1)

    produce(events, 0, 16, 40)
    scenario.server.restart()
    wait_until(lambda: job.read("answer").status == 200, "the job to serve again")
    assert [row["n"] for row in job.rows_now("answer")] == [2, 1]


def test_an_iceberg_table_closes_its_windows_and_has_no_late_rows(scenario: Scenario) -> None:
    files = [
        to_arrow(physical_columns(COLUMNS), [event(second * SECOND).value for second in seconds])
        for seconds in ([95, 1, 12], [2, 96], [3])
    ]
    name = scenario.lake.create_table("events", files[0].schema, files)
    table = f"CREATE TABLE events ({COLUMNS}) WITH ('connector' = 'iceberg', 'table' = '{name}');"
    job = scenario.submit(scenario.lake.ddl() + table + COUNTS)
    assert job.values("answer") == windows(at0=3, at10=1, at90=2)
    assert late_rows(job) == 0
    scenario.server.restart()
    assert job.values("answer") == windows(at0=3, at10=1, at90=2)


def test_a_row_without_a_time_is_a_bad_record(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS)
    job = scenario.live(COUNTS, events)
    events.produce([{"id": 1, "k": "a", "v": 1, "ts": None}])
    job.wait_for_failure("bad_record")


FREED = {
    "tumble": counts(TUMBLE),
    "hop": counts(TUMBLE.replace("TUMBLE", "HOP").replace("))", ", INTERVAL '30' SECOND))")),
    "cumulate": counts(
        TUMBLE.replace("TUMBLE", "CUMULATE").replace("))", ", INTERVAL '20' SECOND))")
    ),
    "session": counts(TUMBLE.replace("TUMBLE(TABLE events", "SESSION(TABLE events PARTITION BY k")),
    "window_top": f"""SELECT id FROM (SELECT *, ROW_NUMBER() OVER (
      PARTITION BY window_start, window_end ORDER BY id) AS place FROM {TUMBLE}) WHERE place < 3""",
    "window_join": f"""SELECT a.id FROM (SELECT * FROM {TUMBLE}) a JOIN (SELECT * FROM {TUMBLE}) b
      ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.id = b.id""",
    "interval_join": """SELECT a.id FROM events a LEFT JOIN events b
      ON a.id = b.id + 1 AND a.ts BETWEEN b.ts AND b.ts + INTERVAL '5' SECOND""",
    "temporal_join": """WITH versions AS (SELECT v, id, ts FROM (SELECT *, ROW_NUMBER() OVER (
        PARTITION BY v ORDER BY ts DESC) AS age FROM events) WHERE age = 1)
      SELECT e.id, r.id AS version
      FROM events e JOIN versions FOR SYSTEM_TIME AS OF e.ts AS r ON e.v = r.v""",
    "range_frame": """SELECT id, MAX(v) OVER (
      PARTITION BY k ORDER BY ts RANGE INTERVAL '5' SECOND PRECEDING) AS top FROM events""",
    "rows_frame": "SELECT id, MAX(id) OVER (ORDER BY ts ROWS 5 PRECEDING) AS top FROM events",
    "running_sum": "SELECT id, SUM(id) OVER (PARTITION BY v ORDER BY ts) AS total FROM events",
    "lag": "SELECT id, LAG(id, 2) OVER (PARTITION BY v ORDER BY ts) AS earlier FROM events",
    "pattern": pattern("PATTERN (A B) WITHIN INTERVAL '5' SECOND", "B AS B.v = 1"),
}


@pytest.mark.parametrize("name", FREED)
def test_state_stops_growing_under_steady_input(scenario: Scenario, name: str) -> None:
    """A row a second, whose `k` changes every five rows and never returns."""
    events = scenario.source("events", COLUMNS)
    # Only a count is kept, since a view's own rows are meant to grow.
    job = scenario.live(view(f"SELECT COUNT(*) AS n FROM ({FREED[name]})"), events)
    answers, entries = [], []
    for first in range(0, 2400, 600):
        numbers = range(first, first + 600)
        events.topic.produce(event(n * SECOND, id=n, k=str(n // 5), v=n % 3) for n in numbers)
        answers.append(job.values("answer")[0][0])
        await_table(job, watermark=instant(numbers[-1] - 3))
        entries.append(sum(operator["rows"] for operator in job.status()["operators"]))
    assert answers == sorted(set(answers))
    assert 0 < entries[-1] <= entries[0] < 100, entries


def test_a_pattern_that_keeps_too_many_partial_matches_fails_the_job(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS)
    # Each way to deal the rows to five loops is a partial match, and none of them ends.
    job = scenario.live(view(pattern("PATTERN (A B+? C+? D+? E+? F+? Z)", "Z AS Z.v = 0")), events)
    produce(events, 0, *range(12))
    assert job.values("answer") == []
    produce(events, 0, *range(12, 40))
    error = job.wait_for_failure("limit_exceeded")
    assert re.search(rf"{PARTIAL_MATCHES_MAX:,}|{PARTIAL_MATCHES_MAX}", error["message"])
    assert "WITHIN" in error["message"] + error["hint"]


def over(call: str, window: str) -> str:
    return f"SELECT {call} OVER ({window}) AS x FROM events"


def assert_refused(scenario: Scenario, query: str, *codes: str) -> Json:
    events = scenario.source("events", f"pt AS PROCTIME(), plain TIMESTAMP(3), {COLUMNS}")
    error: Json = scenario.server.client.submit("shop", script(view(query), events)).json(400)
    assert error["error"]["code"] in codes, error
    return dict(error["error"])


@pytest.mark.parametrize(
    "query",
    [
        counts(TUMBLE.replace("(ts)", "(pt)")),
        "SELECT COUNT(*) AS n FROM events GROUP BY TUMBLE(pt, INTERVAL '10' SECOND)",
        over("COUNT(*)", "ORDER BY pt RANGE INTERVAL '5' SECOND PRECEDING"),
    ],
)
def test_processing_time_windows_are_refused_with_the_rewrite(
    scenario: Scenario, query: str
) -> None:
    assert "WATERMARK" in assert_refused(scenario, query, "unsupported")["hint"]


REFUSED = {
    "not a time attribute": counts(TUMBLE.replace("(ts)", "(plain)")),
    "an empty window": counts(TUMBLE.replace("'10'", "'0'")),
    "a window of months": counts(TUMBLE.replace("SECOND", "MONTH")),
    "an uneven step": counts(
        TUMBLE.replace("TUMBLE", "CUMULATE").replace("))", ", INTERVAL '25' SECOND))")
    ),
    "lead": over("LEAD(v)", "ORDER BY ts"),
    "following": over("SUM(v)", "ORDER BY ts ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING"),
    "descending": over("SUM(v)", "ORDER BY ts DESC"),
    "no versions": """SELECT a.id FROM events a
      JOIN events FOR SYSTEM_TIME AS OF a.ts AS b ON a.k = b.k""",
    "a greedy end": pattern("PATTERN (A B+)", "A AS A.v = 1"),
    "an empty match": pattern("PATTERN (A*?)", "A AS A.v = 1"),
    "an unknown variable": pattern("PATTERN (A B)", "A AS X.v = 1"),
    "all rows": pattern("ALL ROWS PER MATCH PATTERN (A B)", "A AS A.v = 1"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_flink_refuses_is_refused_at_submit(scenario: Scenario, name: str) -> None:
    assert_refused(scenario, REFUSED[name], "unsupported", "invalid_sql")
