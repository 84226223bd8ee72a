"""How much state a job keeps, and for how long."""

import time

import pytest

from harness.client import Json
from harness.job import Job
from harness.scenario import Scenario
from harness.source import Source
from harness.waiting import wait_until
from models.orders import SPEND, place

TTL_SECONDS = 2
SET_TTL = f"SET 'table.exec.state.ttl' = '{TTL_SECONDS} s';"
HINTED_SPEND = SPEND.replace("SELECT", f"SELECT /*+ STATE_TTL('orders' = '{TTL_SECONDS}s') */")


def operator(job: Job, kind: str) -> Json:
    operators: list[Json] = job.status()["operators"]
    (found,) = (operator for operator in operators if kind in operator["kind"])
    return found


def outlive_the_ttl() -> None:
    """A TTL is a promise about the clock, so here alone a test lets time pass."""
    time.sleep(TTL_SECONDS * 1.5 + 0.5)


def test_state_rows_and_bytes_per_operator(scenario: Scenario, orders: Source) -> None:
    place(orders, 300, customers=100)
    orders.archive()
    job = scenario.live(SPEND, orders)
    wait_until(lambda: operator(job, "aggregate")["rows"] == 100, "a row for each customer")
    before = operator(job, "aggregate")["bytes"]
    assert before > 0
    place(orders, 400, customers=400)
    wait_until(lambda: operator(job, "aggregate")["rows"] == 400, "the new customers")
    scenario.server.restart()
    wait_until(lambda: operator(job, "aggregate")["rows"] == 400, "the same after a restart")
    assert operator(job, "aggregate")["bytes"] > before


def test_the_hottest_key_is_shown_first(scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    for first in range(0, 200, 10):
        orders.produce({"customer": c, "cents": 1} for n in range(10) for c in (4711, first + n))
        job.catch_up("spend")
    hot_keys = wait_until(lambda: operator(job, "aggregate")["hot_keys"], "hot keys")
    assert hot_keys[0]["key"] == "(4711)"
    changes = [hot["changes"] for hot in hot_keys]
    assert changes == sorted(changes, reverse=True)


def test_an_idle_group_starts_again_only_where_a_ttl_was_asked_for(
    scenario: Scenario, orders: Source
) -> None:
    orders.produce([{"customer": 1, "cents": 5}])
    orders.archive()
    scripts = {"forever": SPEND, "setting": SET_TTL + SPEND, "hint": HINTED_SPEND}
    jobs = {name: scenario.live(text, orders, name=name) for name, text in scripts.items()}
    orders.produce([{"customer": 2, "cents": 5}])
    for job in jobs.values():
        job.catch_up("spend")
    outlive_the_ttl()
    orders.produce([{"customer": 1, "cents": 7}, {"customer": 2, "cents": 7}])
    assert {name: job.values("spend") for name, job in jobs.items()} == {
        "forever": [(1, 2, 12), (2, 2, 12)],
        "setting": [(1, 1, 7), (2, 1, 7)],
        "hint": [(1, 1, 7), (2, 1, 7)],
    }


@pytest.mark.parametrize(
    "statements",
    [f"SET 'table.exec.state.ttl' = '1 h'; {SPEND}", HINTED_SPEND.replace("'2s'", "'1h'")],
    ids=["setting", "hint"],
)
def test_state_within_its_ttl_survives_a_restart(
    scenario: Scenario, orders: Source, statements: str
) -> None:
    orders.produce([{"customer": 1, "cents": 5}])
    job = scenario.live(statements, orders)
    scenario.server.restart()
    orders.produce([{"customer": 1, "cents": 7}])
    assert job.values("spend") == [(1, 2, 12)]


def test_the_hint_sets_a_ttl_for_each_side_of_a_join(scenario: Scenario) -> None:
    clicks, users = (scenario.source(name, "id INT") for name in ("clicks", "users"))
    job = scenario.live(
        f"""CREATE MATERIALIZED VIEW matched AS
        SELECT /*+ STATE_TTL('c' = '{TTL_SECONDS}s', 'u' = '1d') */ c.id
        FROM clicks c JOIN users u ON c.id = u.id;""",
        clicks,
        users,
    )
    clicks.produce([{"id": 1}])
    users.produce([{"id": 2}])
    job.catch_up("matched")
    outlive_the_ttl()
    users.produce([{"id": 1}])
    clicks.produce([{"id": 2}])
    assert job.values("matched") == [(2,)]
