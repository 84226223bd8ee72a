"""Checkpoints: what is stored, what is kept, and what comes back when the disk is lost."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.fleet import (
    BOOTSTRAPPED,
    RESTORED,
    Directory,
    Fleet,
    await_ready,
    checkpoint,
    lose_disk,
    metric,
    on,
)
from harness.job import Job, submit
from harness.proxy import Fault, Proxy
from harness.scenario import Scenario
from harness.server import run_cli
from harness.source import Source
from harness.traffic import position_of, repeating
from harness.waiting import wait_until
from models.orders import SPEND, assert_exact, place, spend, spend_of, unshared


@pytest.fixture(params=["file", "s3"])
def any_fleet(request: pytest.FixtureRequest, binary: Path, tmp_path: Path) -> Iterator[Fleet]:
    if request.param == "s3":
        yield request.getfixturevalue("fleet")
    else:
        with Fleet(tmp_path, Directory(tmp_path / "store")) as fleet:
            yield fleet


def checkpointed(fleet: Fleet, orders: Source, rounds: int = 1) -> Job:
    """A job with history in the lake, and a checkpoint after each round of live orders."""
    place(orders, 50)
    orders.archive()
    orders.expire_archived()
    job = submit(fleet.start(), SPEND, orders)
    job.wait_for_state("live")
    wait_until(fleet.manifests, "the first checkpoint")
    for _ in range(rounds):
        place(orders, 10)
        checkpoint(job)
    return job


def start_empty(job: Job) -> str:
    """Start again with no disk, check the answer, and return the new log lines."""
    lose_disk(job.server)
    before = job.server.log()
    job.server.start()
    assert_exact(on(job.server, job))
    return job.server.log().removeprefix(before)


def test_an_empty_disk_restores_every_job_with_the_lake_gone(
    any_fleet: Fleet, orders: Source
) -> None:
    job = checkpointed(any_fleet, orders)
    other = submit(job.server, SPEND, orders, name="other")
    checkpoint(other)
    orders.lake.destroy()
    orders.topic.delete_records(before=len(orders.topic.records))
    place(orders, 10)
    assert RESTORED in start_empty(job)
    await_ready(job.server)
    place(orders, 10)
    assert_exact(job)
    assert_exact(other)
    assert job.server.log().count(BOOTSTRAPPED) == 2


def test_a_checkpoint_describes_itself(any_fleet: Fleet, orders: Source) -> None:
    job = checkpointed(any_fleet, orders)
    place(orders, 10)
    stored = checkpoint(job)
    newest = any_fleet.manifests()[-1]
    sizes = any_fleet.store.list("state/")
    assert stored["number"] == int(newest.rsplit("/", 1)[1])
    assert stored["bytes"] == sum(sizes[key] for key in any_fleet.files_of(newest))
    assert list(position_of(stored).values()) == [[len(orders.topic.records)]]
    status = job.status()
    assert status["is_owner"]
    assert status["checkpoint"]["number"] == stored["number"]
    assert metric(job.server, "thawline_checkpoint_bytes") == stored["bytes"]


def test_checkpoints_are_periodic(fleet: Fleet, orders: Source) -> None:
    fleet.environment["THAWLINE_CHECKPOINT_INTERVAL"] = "1s"
    job = checkpointed(fleet, orders, rounds=0)
    first = fleet.manifests()[-1]
    job.pause()
    place(orders, 10)
    job.resume()
    assert_exact(job)
    wait_until(lambda: fleet.manifests()[-1] > first, "another checkpoint")
    orders.lake.destroy()
    assert RESTORED in start_empty(job)


def test_only_new_files_are_uploaded(fleet: Fleet, proxy: Proxy, many_orders: Source) -> None:
    job = submit(fleet.start(), SPEND, many_orders)
    first = checkpoint(job)
    already = len(proxy.uploads)
    place(many_orders, 10)
    second = checkpoint(job)
    sent = sum(size for path, size in proxy.uploads[already:] if "/files/" in path)
    assert 0 < sent == second["uploaded_bytes"] < first["bytes"] / 5
    paths = [path for path, _ in proxy.uploads if "/files/" in path]
    assert len(paths) == len(set(paths))
    assert RESTORED in start_empty(job)


def test_retention_keeps_every_file_in_use(any_fleet: Fleet, orders: Source) -> None:
    fleet = any_fleet
    fleet.environment["THAWLINE_CHECKPOINTS_KEPT"] = "2"
    job = checkpointed(fleet, orders)
    ever = fleet.files()
    for round_ in range(8):
        if round_ == 4:
            job.server.restart()
        place(orders, 10)
        checkpoint(job)
        wait_until(lambda: len(fleet.manifests()) == 2, "old checkpoints to go")
        assert all(fleet.files_of(manifest) <= fleet.files() for manifest in fleet.manifests())
        ever |= fleet.files()
    in_use = set().union(*map(fleet.files_of, fleet.manifests()))
    assert in_use < ever
    wait_until(lambda: fleet.files() == in_use, "unused files to go")
    orders.lake.destroy()
    assert RESTORED in start_empty(job)


def flipped(content: bytes) -> bytes:
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage", ["manifest-bit", "manifest-cut", "file-bit", "file-cut", "file-missing"]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    any_fleet: Fleet, orders: Source, damage: str
) -> None:
    fleet, store = any_fleet, any_fleet.store
    job = checkpointed(fleet, orders, rounds=2)
    fleet.kill()
    orders.lake.destroy()
    *_, before, key = fleet.manifests()
    if damage.startswith("file"):
        key = max(fleet.files_of(key) - fleet.files_of(before), key=store.list().__getitem__)
    if damage.endswith("missing"):
        store.delete(key)
    else:
        content = store.get(key)
        store.put(key, flipped(content) if damage.endswith("bit") else content[:-10])
    log = start_empty(job)
    assert "is damaged" in log
    assert RESTORED in log

    # The next checkpoint must not build on the damaged one.
    place(orders, 10)
    checkpoint(job)
    orders.topic.delete_records(before=len(orders.topic.records))
    assert "is damaged" not in start_empty(job)


@pytest.mark.parametrize("part", ["manifests", "files"])
def test_with_every_checkpoint_damaged_the_job_is_built_again(
    fleet: Fleet, orders: Source, part: str
) -> None:
    job = checkpointed(fleet, orders)
    job.server.terminate()
    for key in fleet.manifests() if part == "manifests" else fleet.files():
        fleet.store.put(key, b"damaged")
    log = start_empty(job)
    assert "is damaged" in log
    assert BOOTSTRAPPED in log
    checkpoint(job)
    orders.lake.destroy()
    assert RESTORED in start_empty(job)


def test_with_no_good_checkpoint_and_no_lake_nothing_is_served(
    fleet: Fleet, orders: Source
) -> None:
    job = checkpointed(fleet, orders)
    job.server.terminate()
    lose_disk(job.server)
    orders.lake.destroy()
    for key in fleet.manifests():
        fleet.store.put(key, flipped(fleet.store.get(key)))
    job.server.start()
    on(job.server, job).wait_for_failure("not_found")
    job.read("spend").error(503, "not_ready")


def test_a_kill_during_an_upload_leaves_the_last_checkpoint_good(
    fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    fleet.environment["THAWLINE_CHECKPOINT_INTERVAL"] = "1s"
    job = checkpointed(fleet, orders)
    with proxy.failing(Fault.LOST_ANSWER, path="/files/"), repeating(lambda: place(orders, 1)):
        wait_until(lambda: proxy.injected.total(), "an upload")
        job.server.kill()
    orders.lake.destroy()
    log = start_empty(job)
    assert RESTORED in log
    assert "is damaged" not in log


def test_a_flaky_store_is_not_taken_for_a_damaged_one(
    fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    job = checkpointed(fleet, orders)
    orders.lake.destroy()
    with proxy.failing(*Fault, share=0.3, path="state"):
        for _ in range(3):
            place(orders, 10)
            job.catch_up("spend")
            wait_until(
                lambda: job.server.client.request("POST", f"{job.path}/checkpoints").status == 200,
                "a checkpoint",
            )
            orders.topic.delete_records(before=len(orders.topic.records))
            assert "is damaged" not in start_empty(job)
    assert proxy.injected.total()


@pytest.mark.parametrize("fault", [Fault.DROP, Fault.ERROR], ids=["down", "errors"])
def test_a_store_outage_shows_and_stops_only_administration(
    fleet: Fleet, proxy: Proxy, orders: Source, fault: Fault
) -> None:
    job = checkpointed(fleet, orders)
    with proxy.failing(fault):
        place(orders, 10)
        assert_exact(job)
        for method, suffix in [("POST", "/checkpoints"), ("POST", "/pause"), ("DELETE", "")]:
            job.server.client.request(method, job.path + suffix).error(503, "unavailable")
        assert wait_until(lambda: job.status()["error"], "the fault")["code"] == "unavailable"
        assert metric(job.server, "thawline_job_retrying") == 1
        job.server.restart()
        assert spend_of(job.rows_now("spend")) == spend(orders.topic.records)
        await_ready(job.server)
    checkpoint(job)
    wait_until(lambda: job.status()["error"] is None, "the fault to clear")


def test_only_the_code_and_message_of_a_store_error_are_shown(
    fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    job = checkpointed(fleet, orders, rounds=0)
    body = b"""<?xml version="1.0" encoding="UTF-8"?>
    <Error><Code>ExpiredToken</Code><Message>The token has expired.</Message>
    <Token-0>made-up-session-token</Token-0></Error>"""
    proxy.intercept = lambda *_: (400, body)
    error = wait_until(lambda: job.status()["error"], "the fault")
    wait_until(lambda: "ExpiredToken" in job.server.log(), "the warning")
    assert "made-up-session-token" not in f"{job.status()} {job.server.log()}"
    assert "ExpiredToken: The token has expired." in error["message"]


def test_jobs_from_before_the_store_are_taken_into_it(fleet: Fleet, orders: Source) -> None:
    job = unshared(fleet, orders)
    job.server.restart()
    checkpoint(job)
    assert RESTORED in start_empty(job)


def test_the_command_line_takes_a_checkpoint(fleet: Fleet, orders: Source) -> None:
    job = checkpointed(fleet, orders)
    place(orders, 10)
    assert_exact(job)
    before = fleet.manifests()[-1]
    result = run_cli("job", "checkpoint", job.name, "--url", job.server.url)
    assert result.returncode == 0, result.stderr
    assert fleet.manifests()[-1] > before


def test_a_checkpoint_needs_a_store(scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    assert job.status()["checkpoint"] is None
    scenario.server.client.request("POST", f"{job.path}/checkpoints").error(409, "conflict")


def test_a_checkpoint_needs_a_live_job(fleet: Fleet, orders: Source, refusing_address: str) -> None:
    orders.options["properties.bootstrap.servers"] = refusing_address
    job = submit(fleet.start(), SPEND, orders)
    job.server.client.request("POST", f"{job.path}/checkpoints").error(503, "not_ready")
