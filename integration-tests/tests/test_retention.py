"""A job that Kafka's retention has overtaken reads the gap from the lake, if the lake has it."""

import pytest

from harness.fleet import BOOTSTRAPPED, Fleet, checkpoint, lose_disk, on
from harness.job import submit
from harness.scenario import Scenario
from harness.source import Encoding, Layout, Source, upsert
from harness.traffic import repeating, slowed
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, assert_exact, place, spend, spend_of
from models.sales import Sales, views

HEALED = "caught up from the lake"


def overtake(*sources: Source, overlap: int = 0) -> None:
    for source in sources:
        source.archive_more()
        source.expire_archived(overlap)


def archived_sales(scenario: Scenario, orders: int = 500) -> Sales:
    sales = Sales(scenario, customers=50)
    sales.place(orders)
    sales.move(100)
    for source in sales.sources:
        source.archive()
        source.expire_archived()
    return sales


@pytest.mark.parametrize("overlap", [0, 3])
@pytest.mark.parametrize("how", ["paused", "down"])
def test_a_gap_heals_with_a_join_an_upsert_table_and_arrival_order(
    scenario: Scenario, how: str, overlap: int
) -> None:
    sales = archived_sales(scenario)
    job = scenario.live(views(1), *sales.sources)
    for _ in range(2):
        sales.place(50)
        sales.move(10)
        sales.assert_exact(job)
        job.pause() if how == "paused" else job.server.kill()
        sales.place(500)
        sales.move(100)
        overtake(*sales.sources, overlap=overlap)
        sales.place(50)
        job.resume() if how == "paused" else job.server.start()
        sales.assert_exact(job)
    assert job.server.log().count(HEALED) >= 2
    assert job.wait_for_state("live")["error"] is None


def test_a_gap_in_one_partition_leaves_the_others_exact(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=3)
    place(orders, 30)
    orders.archive()
    job = scenario.live(SPEND, orders)
    place(orders, 30)
    assert_exact(job)
    job.pause()
    place(orders, 30)
    orders.archive_more(r for r in orders.topic.records if r.partition == 1 or r.offset < 15)
    orders.topic.delete_records(before=25, partition=1)
    job.resume()
    assert_exact(job)


def test_an_old_checkpoint_heals(fleet: Fleet, orders: Source) -> None:
    place(orders, 20)
    orders.archive()
    job = submit(fleet.start(), SPEND, orders)
    checkpoint(job)
    lose_disk(job.server)
    place(orders, 20)
    overtake(orders)
    place(orders, 5)
    job.server.start()
    assert_exact(on(job.server, job))
    assert HEALED in job.server.log()
    assert job.server.log().count(BOOTSTRAPPED) == 1


@pytest.mark.parametrize("how", ["paused", "down"])
def test_a_bootstrap_that_outlasts_retention_heals(scenario: Scenario, how: str) -> None:
    sales = archived_sales(scenario, orders=50_000)
    with slowed(scenario.server):
        job = scenario.submit(views(1), *sales.sources)
        wait_until(lambda: job.status()["progress"]["phase"] != "starting", "a snapshot")
        job.pause() if how == "paused" else job.server.kill()
    assert BOOTSTRAPPED not in job.server.log()
    sales.place(500)
    sales.move(100)
    overtake(*sales.sources)
    sales.place(50)
    job.resume() if how == "paused" else job.server.start()
    sales.assert_exact(job)


def test_every_answer_is_exact_through_kills_while_healing(scenario: Scenario) -> None:
    sales = archived_sales(scenario)
    job = scenario.live(views(1), *sales.sources)
    job.server.kill()
    sales.place(100_000)
    sales.move(100)
    overtake(*sales.sources)
    for reads in (3, 10, 30):
        job.server.start()
        for _ in range(reads):
            sales.assert_exact_now(job)
        job.server.kill()
    job.server.start()
    with repeating(lambda: sales.assert_exact_now(job)):
        sales.assert_exact(job)


def test_a_gap_that_the_lake_lacks_fails_until_it_has_it(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    orders.archive()
    job = scenario.live(SPEND, orders)
    job.pause()
    records = place(orders, 10)
    orders.archive_more(records[:4])
    orders.topic.delete_records(before=15)
    job.resume()
    assert orders.topic.name in job.wait_for_failure("seam_gap")["message"]
    rows = job.rows_now("spend")
    assert spend_of(rows) == spend(orders.topic.records[: sum(row["orders"] for row in rows)])
    orders.archive_more(records[4:5])
    job.resume()
    assert_exact(job)


def test_a_gap_with_no_lake_fails(scenario: Scenario, orders: Source) -> None:
    applied = spend(place(orders, 10))
    job = scenario.live(SPEND, orders)
    job.pause()
    place(orders, 10)
    orders.topic.delete_records(before=15)
    job.resume()
    job.wait_for_failure("seam_gap")
    assert spend_of(job.rows_now("spend")) == applied


def test_a_lake_of_current_rows_never_leaves_a_deleted_key_behind(scenario: Scenario) -> None:
    """Such a lake has no row for a deletion, so its newer rows alone cannot fill a gap."""
    columns = "id BIGINT, name STRING, PRIMARY KEY (id) NOT ENFORCED"
    users = scenario.source("users", columns, Encoding.UPSERT)
    users.topic.produce(upsert({"id": n}, {"name": "old"}) for n in range(3))
    users.archive(layout=Layout.CURRENT)
    job = scenario.live("CREATE MATERIALIZED VIEW names AS SELECT * FROM users;", users)
    job.pause()
    users.topic.produce([upsert({"id": 0}, None), upsert({"id": 1}, {"name": "new"})])
    current = users.history_rows(users.topic.records[2::2], Layout.CURRENT)
    scenario.lake.table(users.lake_name).overwrite(current)
    users.topic.delete_records(before=5)
    job.resume()
    goal = users.topic.positions()
    wait_until(
        lambda: (
            job.status()["state"] == "failed"
            or job.read("names", _wait_for=goal, _timeout_ms=100).status == 200
        ),
        "an outcome",
    )
    if job.status()["state"] == "failed":
        job.wait_for_failure("seam_gap")
    else:
        assert job.values("names") == [(1, "new"), (2, "old")]
