"""A full disk, a broker that is away, SIGTERM, and one job that fails among others."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.disk import SmallDisk, can_mount
from harness.fleet import Fleet, await_ready, checkpoint, metric, on
from harness.job import Job, script, submit
from harness.scenario import Scenario
from harness.server import Server
from harness.source import Source
from harness.traffic import position_of, repeating, slowed
from harness.waiting import TIMEOUT_SECONDS, wait_until
from models.orders import COLUMNS, SPEND, assert_exact, place, spend, spend_of


@pytest.fixture
def disk(unstarted_server: Server) -> Iterator[SmallDisk]:
    if not can_mount():
        pytest.skip("this system denies user namespaces")
    unstarted_server.environment["THAWLINE_MEMORY"] = "64MiB"
    with SmallDisk(unstarted_server, mebibytes=192) as disk:
        unstarted_server.start()
        yield disk


def await_retrying(job: Job) -> None:
    assert wait_until(lambda: job.status()["error"], "the fault")["code"] == "unavailable"
    assert job.status()["state"] != "failed"
    assert metric(job.server, "thawline_job_retrying") == 1


def applied(job: Job) -> int:
    """How many records the answer holds. It must be exact at its position."""
    answer = job.read("spend", _limit=100_000).json()
    ((count,),) = position_of(answer).values()
    assert spend_of(answer["rows"]) == spend(job.sources[0].topic.records[:count])
    return count


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_full_disk_stops_writes_and_not_reads(
    disk: SmallDisk, unstarted_server: Server, orders: Source, restart: bool
) -> None:
    place(orders, 100)
    job = submit(unstarted_server, SPEND, orders)
    assert_exact(job)
    for _ in range(2):
        with disk.full():
            # A write-ahead log may have room set aside, which takes a while to use up.
            wait_until(
                lambda: place(orders, 5000, customers=20_000) and job.status()["error"], "no room"
            )
            await_retrying(job)
            before = applied(job)
            if restart:
                job.server.kill()
                disk.fill()
                job.server.start()
                await_retrying(job)
            assert applied(job) >= before
            assert metric(job.server, "thawline_disk_available_bytes") < 64 << 20
            await_ready(job.server)
        assert_exact(job)
        wait_until(lambda: job.status()["error"] is None, "the fault to clear")
    job.server.restart()
    assert applied(job) == len(orders.topic.records)


def test_a_bootstrap_waits_for_room(
    disk: SmallDisk, unstarted_server: Server, many_orders: Source
) -> None:
    with slowed(unstarted_server):
        job = submit(unstarted_server, SPEND, many_orders)
        job.server.kill()
    with disk.full():
        job.server.start()
        await_retrying(job)
        job.read("spend").error(503, "not_ready")
    assert_exact(job)


def test_a_submission_to_a_full_disk_is_refused_whole(
    disk: SmallDisk, unstarted_server: Server, orders: Source
) -> None:
    place(orders, 10)
    with disk.full():
        unstarted_server.client.submit("shop", script(SPEND, orders)).error(503, "unavailable")
    unstarted_server.restart()
    assert_exact(submit(unstarted_server, SPEND, orders))


def test_an_unreachable_broker_shows_until_it_is_back(
    unstarted_server: Server, orders: Source, refusing_address: str
) -> None:
    server = unstarted_server
    place(orders, 10)
    orders.options["properties.bootstrap.servers"] = "${secret:BROKERS}"
    server.environment["THAWLINE_SECRET_BROKERS"] = refusing_address
    server.start()
    job = submit(server, SPEND, orders)
    await_retrying(job)
    server.environment["THAWLINE_SECRET_BROKERS"] = orders.topic.kafka.address
    server.restart()
    assert_exact(job)
    assert (job.status()["error"], metric(server, "thawline_job_retrying")) == (None, 0)


def test_sigterm_lets_a_request_under_way_finish(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    job = scenario.live(SPEND, orders)
    client = job.server.client
    with closing(client.connect()) as http, ThreadPoolExecutor(1) as pool:
        # The first answer shows that the connection has been accepted.
        client.send(http, "GET", "/healthz").read()
        goal = f"_wait_for={orders.topic.name}:0:10&_timeout_ms=30000"
        http.request("GET", f"{job.path}/views/spend/rows?{goal}")
        assert applied(job) == 10
        stopping = pool.submit(job.server.terminate)
        wait_until(lambda: is_leaving(job.server), "the shutdown to begin")
        place(orders, 1)
        answer = http.getresponse()
        assert answer.status == 200
        assert spend_of(json.load(answer)["rows"]) == spend(orders.topic.records)
        assert stopping.result(TIMEOUT_SECONDS) == 0


def is_leaving(server: Server) -> bool:
    try:
        return server.client.get("/readyz").status == 503
    except OSError:
        return True


def test_sigterm_under_traffic_and_while_warming(
    fleet: Fleet, orders: Source, many_orders: Source
) -> None:
    place(orders, 10)
    job = submit(fleet.start(), SPEND, orders)
    checkpoint(job)
    other = fleet.join(job)
    with repeating(lambda: place(orders, 7)):
        warming = submit(job.server, SPEND, many_orders, name="warming")
        assert job.server.terminate() == 0
        assert_exact(on(other.server, warming))
    assert_exact(other)
    job.server.start()
    assert_exact(job)
    assert_exact(warming)


def test_a_job_with_damaged_state_leaves_the_others_running(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    victim = scenario.live(SPEND, orders, name="victim")
    (state,) = (scenario.server.data_dir / "state").iterdir()
    bystander = scenario.live(SPEND, orders, name="bystander")
    scenario.server.kill()
    for path in state.glob("MANIFEST-*"):
        path.write_bytes(b"damaged")
    scenario.server.start()
    place(orders, 10)
    assert_exact(bystander)
    await_ready(scenario.server)
    # It may be built again or fail, but it must not answer from what is left.
    if victim.wait_for_state("live", "failed")["state"] == "live":
        assert_exact(victim)
    else:
        victim.read("spend").error(503, "not_ready")


def test_a_failed_job_leaves_the_others_checkpointing(
    fleet: Fleet, scenario: Scenario, orders: Source
) -> None:
    bad = scenario.source("orders", COLUMNS)
    broken = submit(fleet.start(), SPEND, bad, name="broken")
    checkpoint(broken)
    job = submit(broken.server, SPEND, orders)
    bad.produce([b"not json"])
    broken.wait_for_failure("bad_record")
    place(orders, 10)
    checkpoint(job)
    other = fleet.join(job)
    await_ready(other.server)
    assert_exact(other)
    on(other.server, broken).wait_for_failure("bad_record")


def test_logs_as_json(unstarted_server: Server, orders: Source) -> None:
    unstarted_server.environment["THAWLINE_LOG_FORMAT"] = "json"
    unstarted_server.start()
    submit(unstarted_server, SPEND, orders).wait_for_state("live")
    assert unstarted_server.terminate() == 0
    lines = [json.loads(line) for line in unstarted_server.log().splitlines()]
    assert any("shop" in str(line) for line in lines)
