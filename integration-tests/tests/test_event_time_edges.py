"""Event time at its edges: watermarks that leap, long backlogs, ties, and time zones."""

from datetime import UTC, datetime, timedelta

import pytest

from harness.job import Job, script
from harness.kafka import Record
from harness.scenario import Scenario
from harness.source import Encoding, Source
from harness.waiting import wait_until
from models.event_time import COLUMNS, SECOND, event, served
from models.watermarks import COUNTS, TUMBLE, await_table, instant, late_rows, produce, view

# Above a lag of 50,000 records, partitions are read in step with one another.
BACKLOG = 60_000
WIDE = 20_000
HOP = "TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '100' SECOND))"
WIDE_WINDOWS = f"""CREATE MATERIALIZED VIEW wide AS
  SELECT window_start, id, MAX(k) AS k FROM {HOP} GROUP BY window_start, window_end, id;
  {view("SELECT id, COUNT(*) AS n FROM wide GROUP BY id")}"""


def timed(kind: str) -> str:
    return f"id INT, k STRING, ts {kind}, WATERMARK FOR ts AS ts"


def at(time: str, id: int = 0, k: str = "a") -> Record:
    return Record({"id": id, "k": k, "ts": time})


def plan(scenario: Scenario, query: str, *sources: Source) -> str:
    answer = scenario.server.client.explain(script(query, *sources))
    assert answer.status == 200, answer.text
    return answer.text


def with_32_mib_to_an_epoch(scenario: Scenario, statements: str, events: Source) -> Job:
    scenario.server.environment["THAWLINE_MEMORY"] = "64MiB"
    scenario.server.restart()
    return scenario.live(statements, events)


def test_a_leap_too_large_for_one_epoch_is_taken_in_steps(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS, partitions=2)
    job = with_32_mib_to_an_epoch(scenario, WIDE_WINDOWS, events)
    # Each row is in 100 windows, which makes 60 MB.
    events.topic.produce(event(n * SECOND, id=n, k="x" * WIDE) for n in range(30))
    produce(events, 0, 1000)
    assert job.values("answer") == []

    produce(events, 1, 1000)
    job.catch_up("answer")
    expected = [(n, 100) for n in range(30)]
    wait_until(lambda: job.values("answer") == expected, "every window to close")


def test_one_window_too_large_for_an_epoch_fails_the_job(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS)
    padded = f"""SELECT id, REPEAT(MAX(k), {WIDE}) AS k FROM {TUMBLE}
      GROUP BY window_start, window_end, id"""
    job = with_32_mib_to_an_epoch(scenario, view(padded), events)
    events.topic.produce(event(0, id=n) for n in range(3000))
    assert job.values("answer") == []
    produce(events, 0, 20)
    job.wait_for_failure("limit_exceeded")


def test_in_history_a_table_is_idle_by_the_newest_record_of_the_job(scenario: Scenario) -> None:
    events, rates = scenario.source("events", COLUMNS), scenario.source("rates", COLUMNS)
    rates.options["scan.watermark.idle-timeout"] = "1 h"
    rates.topic.produce([event(-7200 * SECOND, id=7)])
    events.topic.produce(event(second * SECOND, id=second) for second in (1, 2, 60))
    for source in events, rates:
        source.archive()
        source.expire_archived()
    query = """WITH versions AS (SELECT k, id, ts FROM (SELECT *, ROW_NUMBER() OVER (
        PARTITION BY k ORDER BY ts DESC) AS age FROM rates) WHERE age = 1)
      SELECT e.id, r.id AS rate
      FROM events e JOIN versions FOR SYSTEM_TIME AS OF e.ts AS r ON e.k = r.k"""
    assert scenario.live(view(query), events, rates).values("answer") == [(1, 7), (2, 7)]


def backlog(events: Source, partition: int, first: int = 0) -> list[Record]:
    """A thousand rows a second from second `first`, then one that closes their windows."""
    times = [*range(first * SECOND, first * SECOND + BACKLOG), 1000 * SECOND]
    return events.topic.produce(event(time, partition) for time in times)


def full_windows(first: int = 0) -> list[tuple[str, int]]:
    starts = range(first * SECOND, first * SECOND + BACKLOG, 10 * SECOND)
    return [(served(start), 10 * SECOND) for start in starts]


def test_a_gap_heals_while_a_slower_partition_has_a_backlog(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS, partitions=2)
    produce(events, 0, 100)
    produce(events, 1, -10)
    events.archive()
    job = scenario.live(COUNTS, events)
    job.pause()
    produce(events, 0, 101, 102, 1000)
    events.archive_more()
    events.topic.delete_records(events.seams[0], partition=0)
    backlog(events, 1)
    job.resume()
    first, last = (served(-10 * SECOND), 1), (served(100 * SECOND), 3)
    assert job.values("answer") == [first, *full_windows(), last]


def test_the_backlog_of_a_partition_added_in_a_pause_is_not_late(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS)
    produce(events, 0, 0)
    job = scenario.live(COUNTS, events)
    job.pause()
    events.topic.add_partitions(1)
    produce(events, 0, 1000)
    backlog(events, 1, first=10)
    job.resume()
    assert job.values("answer") == [(served(0), 1), *full_windows(first=10)]
    assert late_rows(job) == 0


@pytest.mark.parametrize("archived", [0, 7, 12])
def test_a_padded_row_is_not_late_for_the_next_operator(scenario: Scenario, archived: int) -> None:
    events = scenario.source("events", COLUMNS)
    query = """SELECT id, partner, LAG(id) OVER (ORDER BY ts) AS earlier FROM (
      SELECT a.id, a.ts, b.id AS partner FROM events a LEFT JOIN events b
      ON a.v = b.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '2' SECOND)"""
    # Every third row names the next as its partner.
    partners = {n: n + 1 for n in range(0, 11, 3)}
    records = [event(n * SECOND, id=n, v=partners.get(n, -1)) for n in range(12)]
    if archived:
        events.archive(events.topic.produce(records[:archived]))
        events.expire_archived()
    job = scenario.live(view(query), events)
    for record in [*records[archived:], event(100 * SECOND, id=100)]:
        events.topic.produce([record])
        job.catch_up("answer")
    assert job.values("answer") == [(n, partners.get(n), n - 1 if n else None) for n in range(12)]
    assert late_rows(job) == 0


def test_a_join_on_whole_seconds_is_an_interval_join(scenario: Scenario) -> None:
    events = scenario.source("events", timed("TIMESTAMP(0)"))
    query = view("""SELECT a.id, b.id AS later FROM events a JOIN events b
      ON a.k = b.k AND b.ts BETWEEN a.ts + INTERVAL '1' SECOND AND a.ts + INTERVAL '2' SECOND""")
    assert "interval join" in plan(scenario, query, events)
    job = scenario.live(query, events)
    events.topic.produce(at(f"2025-03-01 10:00:{n:02}", n) for n in range(60))
    assert job.values("answer") == [(a, b) for a in range(60) for b in (a + 1, a + 2) if b < 60]
    await_table(job, watermark=instant(59))
    (join,) = (each for each in job.status()["operators"] if each["kind"] == "interval join")
    assert join["rows"] < 10


SHANGHAI = "SET 'table.local-time-zone' = 'Asia/Shanghai';"


def test_a_join_of_local_times_with_instants_is_a_regular_join(scenario: Scenario) -> None:
    walls = scenario.source("walls", timed("TIMESTAMP(3)"))
    instants = scenario.source("instants", timed("TIMESTAMP_LTZ(3)"))
    query = SHANGHAI + view("""SELECT w.id, i.id AS other FROM walls w JOIN instants i
      ON w.k = i.k AND i.ts BETWEEN w.ts AND w.ts + INTERVAL '1' MINUTE""")
    job = scenario.live(query, walls, instants)
    # Shanghai is eight hours ahead of UTC.
    walls.topic.produce([at("2025-03-01 10:00:00", 1), at("2025-03-01 18:00:00", 2)])
    instants.topic.produce([at("2025-03-01 02:00:30Z", 3), at("2025-03-01 10:00:30Z", 4)])
    assert job.values("answer") == [(1, 3), (2, 4)]
    assert "interval join" not in plan(scenario, query, walls, instants)


def test_a_temporal_join_of_local_times_with_instants_is_refused(scenario: Scenario) -> None:
    walls = scenario.source("walls", timed("TIMESTAMP(3)"))
    columns = f"{timed('TIMESTAMP_LTZ(3)')}, PRIMARY KEY (k) NOT ENFORCED"
    rates = scenario.source("rates", columns, Encoding.UPSERT)
    query = SHANGHAI + view("""SELECT w.id FROM walls w
      JOIN rates FOR SYSTEM_TIME AS OF w.ts AS r ON w.k = r.k""")
    error = scenario.server.client.submit("shop", script(query, walls, rates)).json(400)["error"]
    assert error["code"] == "invalid_sql"
    assert "both TIMESTAMP_LTZ" in error["message"]


def test_no_window_is_late_for_the_next_operator_when_clocks_go_back(scenario: Scenario) -> None:
    events = scenario.source("events", timed("TIMESTAMP_LTZ(3)"))
    query = view("""SELECT HOUR(window_start) AS h, n, LAG(n) OVER (ORDER BY window_time) AS earlier
      FROM (SELECT window_start, window_time, COUNT(*) AS n
        FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' HOUR))
        GROUP BY window_start, window_end, window_time)""")
    job = scenario.live(f"SET 'table.local-time-zone' = 'America/New_York'; {query}", events)
    # A row every half hour from 00:10 to 04:10 local time. The hour from 01:00 comes twice.
    first = datetime(2025, 11, 2, 4, 10, tzinfo=UTC)
    for n in range(11):
        events.topic.produce([at(f"{first + timedelta(minutes=30 * n):%Y-%m-%d %H:%M:%S}Z")])
        job.catch_up("answer")
    assert job.values("answer") == [(0, 2, None), (1, 4, 2), (2, 2, 4), (3, 2, 2)]
    assert late_rows(job) == 0


def test_a_failure_on_a_released_row_does_not_blame_the_newest_record(scenario: Scenario) -> None:
    events = scenario.source("events", COLUMNS)
    query = """SELECT id, CAST(earlier AS INT) AS n FROM (
      SELECT id, LAG(k) OVER (ORDER BY ts) AS earlier FROM events)"""
    job = scenario.live(view(query), events)
    events.topic.produce([event(0, k="x"), event(SECOND, k="1")])
    assert job.values("answer") == []
    events.topic.produce([event(60 * SECOND, k="2")])
    error = job.wait_for_failure("bad_record")
    assert '"x" is not a valid INT' in error["message"]
    assert "offset" not in str(error), error
