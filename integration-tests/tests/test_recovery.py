"""Nothing is lost or counted twice, whenever the process dies."""

import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.job import submit
from harness.kafka import Kafka
from harness.lake import Lake
from harness.scenario import Scenario
from harness.seeds import seeds
from harness.server import Server
from harness.source import Source
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, assert_exact, place, spend, spend_of


@contextmanager
def orders_arriving(source: Source) -> Iterator[None]:
    stop = threading.Event()

    def keep_placing() -> None:
        while not stop.wait(0.002):
            place(source, 7)

    with ThreadPoolExecutor(1) as pool:
        placing = pool.submit(keep_placing)
        try:
            yield
        finally:
            stop.set()
        placing.result()


@pytest.mark.parametrize("seed", seeds(4))
def test_kills_at_random_moments_of_warming(
    scenario: Scenario, many_orders: Source, seed: int
) -> None:
    rng = random.Random(seed)
    started = time.monotonic()
    scenario.live(SPEND, many_orders, name="undisturbed").delete()
    warm_seconds = time.monotonic() - started

    job = scenario.submit(SPEND, many_orders)
    for _ in range(3):
        # Chooses the moment of the kill. Nothing is being waited for.
        time.sleep(rng.uniform(0, warm_seconds))
        scenario.server.restart()
    assert_exact(job)


def test_kill_straight_after_submit(scenario: Scenario, many_orders: Source) -> None:
    job = scenario.submit(SPEND, many_orders)
    scenario.server.restart()
    assert_exact(job)


def test_two_kills_at_the_switch(scenario: Scenario, many_orders: Source) -> None:
    job = scenario.submit(SPEND, many_orders)
    for _ in range(2):
        # No pause between polls, since catching up can be over in milliseconds.
        while job.status()["state"] == "bootstrapping":
            pass
        scenario.server.restart()
    place(many_orders, 20)
    assert_exact(job)


@pytest.mark.parametrize("seed", seeds(3))
def test_kills_under_live_traffic_never_take_a_view_back(scenario: Scenario, seed: int) -> None:
    rng = random.Random(seed)
    orders = scenario.source("orders", COLUMNS, partitions=3)
    place(orders, 100)
    orders.archive()
    job = scenario.live(SPEND, orders)

    def counted() -> int:
        return sum(row["orders"] for row in job.rows_now("spend"))

    def counted_beyond(count: int) -> int:
        return wait_until(lambda: now if (now := counted()) > count else None, "progress")

    with orders_arriving(orders):
        for _ in range(4):
            seen = counted_beyond(counted() + rng.randint(0, 200))
            scenario.server.kill()
            if rng.random() < 0.5:
                # A second kill, while it recovers from the first.
                scenario.server.spawn()
                time.sleep(rng.uniform(0, 0.1))
            scenario.server.restart()
            assert counted() >= seen
    assert_exact(job)


@pytest.mark.parametrize("orderly", [False, True], ids=["killed", "terminated"])
def test_a_restart_reopens_state_and_does_not_rebuild_it(
    scenario: Scenario, orders: Source, orderly: bool
) -> None:
    place(orders, 50)
    orders.archive()
    job = scenario.live(SPEND, orders)
    place(orders, 10)
    assert_exact(job)
    if orderly:
        assert scenario.server.terminate() == 0
    scenario.server.kill()
    # With both sources emptied, the state on disk is the only place the answer can come from.
    scenario.lake.destroy()
    orders.topic.delete_records(before=60)
    scenario.server.start()
    assert job.status()["state"] != "bootstrapping"
    assert spend_of(job.rows_now("spend")) == spend(orders.topic.records)
    place(orders, 10)
    assert_exact(job)


def test_views_of_a_job_are_read_at_one_epoch(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    place(orders, 10)
    overall = "CREATE MATERIALIZED VIEW overall AS SELECT COUNT(*) AS orders FROM orders;"
    job = scenario.live(SPEND + overall, orders)
    counts = [0]
    count_at: dict[str, int] = {}
    with orders_arriving(orders):
        while len(count_at) < 100:
            for view in ("spend", "overall"):
                answer = job.read(view).json()
                counts.append(sum(row["orders"] for row in answer["rows"]))
                assert count_at.setdefault(answer["position"], counts[-1]) == counts[-1]
    # Were one view ever ahead of the other, alternating between them would go backwards.
    assert counts == sorted(counts)


def test_reads_go_on_through_a_broker_outage(server: Server, lake: Lake, tmp_path: Path) -> None:
    with Kafka(tmp_path / "kafka") as kafka:
        orders = Scenario(kafka, lake, server).source("orders", COLUMNS)
        place(orders, 10)
        job = submit(server, SPEND, orders)
        assert_exact(job)
        kafka.stop()
        wait_until(lambda: job.read("spend").json()["staleness_ms"] > 1000, "staleness to grow")
        job.read("spend", _max_staleness_ms=500, _timeout_ms=100).error(503, "too_stale")
        server.restart()
        assert spend_of(job.rows_now("spend")) == spend(orders.topic.records)
        kafka.start()
        place(orders, 10)
        assert_exact(job)
