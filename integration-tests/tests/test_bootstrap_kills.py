"""A bootstrap keeps the work that it has finished, so it ends however often it is killed."""

import pytest

from harness.daemon import used_cpu_seconds
from harness.job import Job, submit
from harness.server import Server
from harness.traffic import slowed
from harness.waiting import wait_until
from models.sales import LAKE_MOVES, LAKE_ORDERS, Sales, views

RESUMED = "resuming the bootstrap"
PHASES = ["reading the lake", "reading Kafka", "building state"]
MOST_LIVES = 40


def cpu_seconds(server: Server) -> float:
    return used_cpu_seconds(server.process.pid)


def phase_of(job: Job) -> str | None:
    status = job.status()
    assert status["state"] != "failed", status["error"]
    if status["state"] != "bootstrapping":
        return None
    phase: str = status["progress"]["phase"]
    if phase == "reading history":
        return PHASES[1 if status["progress"]["rows"] > LAKE_ORDERS + LAKE_MOVES else 0]
    return phase


def live_briefly(job: Job, cpu_budget: float) -> bool:
    """Kill the server once it has used its budget, and say whether the bootstrap is done."""
    with slowed(job.server):
        wait_until(lambda: cpu_seconds(job.server) > cpu_budget or not phase_of(job), "some work")
        is_done = not phase_of(job)
        job.server.kill()
    return is_done


def test_a_bootstrap_ends_though_no_life_is_long_enough(server: Server, sales: Sales) -> None:
    """Lives are measured in processor time, so that the machine's load does not matter."""
    undisturbed = submit(server, views(1), *sales.sources)
    undisturbed.wait_for_state("live")
    budget = cpu_seconds(server) / 3
    undisturbed.delete()

    server.restart()
    job = submit(server, views(1), *sales.sources)
    lives = 1
    while not live_briefly(job, budget):
        lives += 1
        assert lives < MOST_LIVES, "the bootstrap makes no progress"
        server.start()
    server.start()
    sales.assert_exact(job)
    assert lives > 2
    assert RESUMED in server.log()


@pytest.mark.parametrize("phase", PHASES)
def test_kills_in_each_phase(server: Server, sales: Sales, phase: str) -> None:
    with slowed(server):
        job = submit(server, views(1), *sales.sources)
        # Once interrupted, a bootstrap saves its work often.
        wait_until(lambda: phase_of(job) != "starting", "the bootstrap to begin")
        server.kill()
    server.start()
    earlier = ["starting", *PHASES[: PHASES.index(phase)]]
    killed_in = []
    for extra in (0.0, 0.02, 0.05):
        with slowed(server):
            wait_until(lambda: phase_of(job) not in earlier, phase)
            until = cpu_seconds(server) + extra
            while (now := phase_of(job)) == phase and cpu_seconds(server) < until:
                pass
            server.kill()
        killed_in.append(now)
        server.start()
    assert phase in killed_in
    sales.assert_exact(job)
    orders = job.table("orders")
    assert (orders["history_rows"], orders["duplicate_rows"]) == (LAKE_ORDERS, 0)
