"""Queries that wait for a record, for a position or for a fresh enough view."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.job import submit
from harness.scenario import Scenario
from harness.server import Server
from harness.source import Source
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, place

ORDER_COUNT = "SELECT SUM(orders) FROM shop.spend"


def test_a_query_reads_the_caller_s_writes(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    scenario.live(SPEND, orders)
    for placed in range(3, 60, 3):
        place(orders, 3)
        positions = orders.topic.positions()
        assert scenario.server.client.select(ORDER_COUNT, wait_for=positions) == [(placed,)]


def test_a_position_from_one_server_holds_a_read_on_another(
    scenario: Scenario, tmp_path: Path
) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    place(orders, 4)
    leader = scenario.live(SPEND, orders)
    with Server(tmp_path / "replica") as replica, ThreadPoolExecutor(1) as pool:
        follower = submit(replica, SPEND, orders)
        follower.catch_up("spend")
        follower.pause()
        earlier = leader.read("spend").json()["position"]
        place(orders, 4)
        leader.catch_up("spend")
        later = leader.read("spend").json()["position"]

        assert replica.client.select(ORDER_COUNT, wait_for=earlier) == [(4,)]
        held = pool.submit(replica.client.select, ORDER_COUNT, wait_for=later)
        follower.read("spend", _wait_for=later, _timeout_ms=200).error(503, "too_stale")
        assert not held.done()
        follower.resume()
        assert held.result() == [(8,)]
        assert follower.read("spend").json()["position"] == later


def test_a_query_can_bound_its_staleness(scenario: Scenario, orders: Source) -> None:
    place(orders, 1)
    job = scenario.live(SPEND, orders)
    client = scenario.server.client
    job.pause()
    place(orders, 1)
    wait_until(lambda: client.query(ORDER_COUNT).json()["staleness_ms"] > 600, "staleness to grow")
    error = client.query(ORDER_COUNT, max_staleness_ms=500, timeout_ms=50).error(503, "too_stale")
    assert error["hint"]
    assert client.select(ORDER_COUNT, max_staleness_ms=600_000) == [(1,)]
    job.resume()

    def is_fresh() -> bool:
        return client.query(ORDER_COUNT, max_staleness_ms=500).status == 200

    wait_until(is_fresh, "a fresh answer")
    assert client.select(ORDER_COUNT) == [(2,)]


def test_a_query_of_a_warming_job_is_not_ready(
    scenario: Scenario, orders: Source, refusing_address: str
) -> None:
    orders.options["properties.bootstrap.servers"] = refusing_address
    job = scenario.submit(SPEND, orders)
    client = scenario.server.client
    for answer in (client.query(ORDER_COUNT), client.get(f"{job.path}/views/spend/changes")):
        answer.error(503, "not_ready")
        assert int(answer.headers["Retry-After"]) >= 0
