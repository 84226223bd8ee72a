"""A changed script warms beside the old one, and readers never notice the takeover."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.client import Json
from harness.fleet import BOOTSTRAPPED, Fleet, checkpoint, metric, on
from harness.job import Job, script, submit
from harness.proxy import Fault, Proxy
from harness.published import APPEND_JSON, Sink
from harness.scenario import Scenario
from harness.server import run_cli
from harness.source import Source
from harness.traffic import is_behind, position_of, repeating, slowed
from harness.waiting import TIMEOUT_SECONDS, wait_until
from models.orders import COLUMNS, place

DIVIDES_BY_ZERO = "WHERE cents / (id - 3) <> 0"


def tally(version: int, where: str = "") -> str:
    return f"""CREATE MATERIALIZED VIEW tally AS
    SELECT {version} AS version, COUNT(*) AS orders, SUM(id + {version}) AS total
    FROM orders {where};"""


def checked_version(answer: Json) -> int:
    """Orders take turns among partitions, so a position says which ids have been applied."""
    (offsets,) = position_of(answer).values()
    step = len(offsets)
    ids = sum(count * p + step * count * (count - 1) // 2 for p, count in enumerate(offsets))
    (row,) = answer["rows"]
    version: int = row["version"]
    assert (row["orders"], row["total"]) == (sum(offsets), ids + version * sum(offsets))
    return version


def version_of(job: Job) -> int:
    job.catch_up("tally")
    return checked_version(job.read("tally").json())


def change(job: Job, statements: str, *sources: Source) -> Json:
    return job.server.client.submit(job.name, script(statements, *(sources or job.sources))).json()


def await_version(job: Job, version: int) -> None:
    wait_until(lambda: version_of(job) == version, f"version {version}")
    wait_until(lambda: job.status()["change"] is None, "the change to end")


@contextmanager
def strict_readers(job: Job, may_revert: bool = False) -> Iterator[None]:
    """Every read must succeed, be exact, and be no older than the one before."""
    (source,) = job.sources
    last = job.read("tally").json()

    def read() -> None:
        nonlocal last
        for answer in (job.read("tally"), job.server.client.query("SELECT * FROM shop.tally")):
            now = answer.json()
            assert checked_version(now) >= checked_version(last) or may_revert
            assert not is_behind(position_of(now), position_of(last))
            last = now

    def wait_for_the_next_record() -> None:
        (offsets,) = position_of(last).values()
        goal = f"{source.topic.name}:0:{offsets[0]}"
        answer = job.read("tally", _wait_for=goal, _timeout_ms=30_000).json()
        checked_version(answer)
        assert next(iter(position_of(answer).values()))[0] > offsets[0]

    with repeating(read, pause=0), repeating(wait_for_the_next_record, pause=0):
        yield


def test_no_read_fails_or_goes_back_through_changes(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=3)
    place(orders, 3000)
    orders.archive()
    orders.expire_archived()
    job = scenario.live(tally(1), orders)
    with repeating(lambda: place(orders, 7)), strict_readers(job):
        for version in range(2, 8):
            assert change(job, tally(version))["state"] == "live"
            await_version(job, version)
    state = scenario.server.data_dir / "state"
    wait_until(lambda: len(list(state.iterdir())) == 1, "the old state to go")
    scenario.server.restart()
    assert version_of(job) == 7


def test_a_read_that_waits_across_the_takeover_is_answered(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    job = scenario.live(tally(1), orders)
    with ThreadPoolExecutor(1) as pool:
        goal = f"{orders.topic.name}:0:10"
        waiting = pool.submit(job.read, "tally", _wait_for=goal, _timeout_ms=30_000)
        change(job, tally(2))
        await_version(job, 2)
        assert not waiting.done()
        place(orders, 1)
        assert checked_version(waiting.result(TIMEOUT_SECONDS).json()) == 2


def test_views_come_and_go_together(scenario: Scenario, orders: Source) -> None:
    place(orders, 3)
    job = scenario.live(tally(1), orders)
    change(job, "CREATE MATERIALIZED VIEW ids AS SELECT id FROM orders;")
    wait_until(lambda: job.read("ids").status == 200, "the new view")
    job.read("tally").error(404, "not_found")
    assert job.values("ids") == [(0,), (1,), (2,)]


def test_a_failed_change_says_why_and_the_old_script_goes_on(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    job = scenario.live(tally(1), orders)
    change(job, tally(2, DIVIDES_BY_ZERO))
    for _ in range(2):
        wait_until(lambda: job.status()["change"]["state"] == "failed", "the change to fail")
        status = job.wait_for_state("live")
        assert status["error"]["code"] == status["change"]["error"]["code"] == "bad_record"
        assert metric(job.server, "thawline_job_change_state") == 1
        place(orders, 10)
        assert version_of(job) == 1
        scenario.server.restart()
    change(job, tally(3))
    await_version(job, 3)
    assert job.status()["error"] is None


def test_resume_retries_a_failed_change(scenario: Scenario, orders: Source) -> None:
    records = place(orders, 20)
    orders.archive(records[:10])
    job = scenario.live(tally(1), orders)
    orders.topic.delete_records(before=15)
    change(job, tally(2))
    assert wait_until(lambda: job.status()["error"], "the failure")["code"] == "seam_gap"
    orders.archive_more()
    job.resume()
    await_version(job, 2)


def test_a_change_mends_a_failed_job(scenario: Scenario, orders: Source) -> None:
    place(orders, 3)
    job = scenario.live(tally(1, DIVIDES_BY_ZERO), orders)
    place(orders, 5)
    job.wait_for_failure("bad_record")
    change(job, tally(2))
    wait_until(lambda: job.status()["state"] == "live", "the takeover")
    assert version_of(job) == 2


@pytest.mark.parametrize("then", [1, 3], ids=["cancelled", "replaced"])
def test_a_warming_change_gives_way_to_the_next_script(
    scenario: Scenario, orders: Source, refusing_address: str, then: int
) -> None:
    place(orders, 10)
    job = scenario.live(tally(1), orders)
    stuck = script(tally(2), orders).replace(scenario.kafka.address, refusing_address)
    status = scenario.server.client.submit(job.name, stuck).json(200)
    assert status["change"]["state"] == "bootstrapping"
    assert scenario.server.client.get("/readyz").status == 200
    change(job, tally(then))
    await_version(job, then)
    scenario.server.restart()
    assert (version_of(job), job.status()["change"]) == (then, None)
    assert scenario.server.log().count(BOOTSTRAPPED) == (1 if then == 1 else 2)


def test_a_further_script_cannot_publish_to_the_topic_of_a_warming_change(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 3)
    job = scenario.live(tally(1), orders)
    options = APPEND_JSON | {"sink.delivery-guarantee": "at-least-once"}
    options["properties.compression.type"] = "none"
    sink = Sink(scenario.kafka, "copy", COLUMNS, options)
    huge = Sink(scenario.kafka, "huge", "words STRING", options)
    insert = f"{sink.ddl()} INSERT INTO copy SELECT * FROM orders;"
    # A record that the second topic refuses keeps the change from taking over.
    refused = f"{huge.ddl()} INSERT INTO huge SELECT REPEAT('x', 2000000) FROM orders WHERE id = 0;"
    change(job, insert + refused)
    wait_until(lambda: job.status()["change"]["state"] == "failed", "the change to fail")
    sink.wait_for(job, len, 3)
    scenario.server.client.submit(job.name, script(insert, orders)).error(409, "conflict")
    assert version_of(job) == 1


def test_a_cursor_from_before_a_change_is_refused(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    ids = "CREATE MATERIALIZED VIEW ids AS SELECT id FROM orders"
    job = scenario.live(f"{tally(1)} {ids};", orders)
    job.catch_up("ids")
    sql = "SELECT * FROM shop.ids"
    of_lookup = job.read("ids", _limit=2).json()["next_cursor"]
    of_query = job.server.client.query(sql, limit=2).json()["next_cursor"]
    job.server.restart()
    assert job.read("ids", _limit=2, _cursor=of_lookup).json()["rows"]
    change(job, f"{tally(2)} {ids} WHERE id > 0;")
    await_version(job, 2)
    job.read("ids", _limit=2, _cursor=of_lookup).error(400, "bad_request")
    job.server.client.query(sql, limit=2, cursor=of_query).error(400, "bad_request")


def test_kills_during_a_change(scenario: Scenario, many_orders: Source) -> None:
    job = scenario.live(tally(1), many_orders)
    with slowed(job.server):
        assert change(job, tally(2))["change"]
        job.server.kill()
    versions = []
    for _ in range(3):
        job.server.start()
        versions.append(checked_version(job.read("tally").json()))
        place(many_orders, 8)
        # The last kills fall around the takeover.
        while (job.status()["change"] or {}).get("state") == "bootstrapping":
            pass
        versions.append(checked_version(job.read("tally").json()))
        job.server.kill()
    job.server.start()
    await_version(job, 2)
    assert versions == sorted(versions)


@pytest.mark.parametrize("where", ["", DIVIDES_BY_ZERO], ids=["good", "failing"])
def test_submit_waits_for_the_takeover(
    scenario: Scenario, many_orders: Source, tmp_path: Path, where: str
) -> None:
    job = scenario.live(tally(1), many_orders)
    path = tmp_path / "changed.sql"
    path.write_text(script(tally(2, where), many_orders))
    result = run_cli("job", "submit", job.name, path, "--wait", "--url", job.server.url)
    outcome = (result.returncode == 0, checked_version(job.read("tally").json()))
    assert outcome == ((False, 1) if where else (True, 2)), result.stderr


def test_a_change_reaches_every_replica_and_is_built_once(fleet: Fleet, orders: Source) -> None:
    place(orders, 100)
    orders.archive()
    one = submit(fleet.start(), tally(1), orders)
    checkpoint(one)
    other = fleet.join(one)
    assert version_of(other) == 1
    with repeating(lambda: place(orders, 7)), strict_readers(one), strict_readers(other):
        for version, job in [(2, other), (3, one)]:
            change(job, tally(version))
            await_version(one, version)
            await_version(other, version)
    assert sum(server.log().count(BOOTSTRAPPED) for server in fleet.servers) == 3
    wait_until(lambda: len({key.split("/")[1] for key in fleet.files()}) == 1, "old state to go")
    orders.lake.destroy()
    assert version_of(fleet.join(one)) == 3


def test_a_new_replica_serves_the_old_script_while_a_change_has_failed(
    fleet: Fleet, orders: Source
) -> None:
    place(orders, 10)
    one = submit(fleet.start(), tally(1), orders)
    checkpoint(one)
    change(one, tally(2, DIVIDES_BY_ZERO))
    wait_until(lambda: one.status()["error"], "the change to fail")
    other = fleet.join(one)
    assert version_of(other) == 1
    assert wait_until(lambda: other.status()["error"], "the reason")["code"] == "bad_record"


def test_a_replica_that_missed_changes_serves_until_it_has_the_last(
    fleet: Fleet, orders: Source
) -> None:
    place(orders, 10)
    one = submit(fleet.start(), tally(1), orders)
    checkpoint(one)
    other = fleet.join(one)
    assert version_of(other) == 1
    other.server.kill()
    for version in (2, 3):
        change(one, tally(version))
        await_version(one, version)
    other.server.start()
    with repeating(lambda: place(orders, 7)), strict_readers(on(other.server, one)):
        await_version(other, 3)


@pytest.mark.parametrize("through", ["the-changed-replica", "the-other"])
def test_reverting_a_change_that_only_one_replica_has_taken(
    fleet: Fleet, proxy: Proxy, orders: Source, through: str
) -> None:
    place(orders, 10)
    one = submit(fleet.start(), tally(1), orders)
    checkpoint(one)
    other = fleet.join(one)
    assert version_of(other) == 1
    with (
        repeating(lambda: place(orders, 7)),
        strict_readers(one, True),
        strict_readers(other, True),
    ):
        with proxy.failing(Fault.ERROR, path="/files/"):
            change(one, tally(2))
            wait_until(lambda: version_of(one) == 2, "the takeover")
            change(other if through == "the-other" else one, tally(1))
        await_version(one, 1)
        await_version(other, 1)
    assert version_of(fleet.join(one)) == 1
