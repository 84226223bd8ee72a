"""Where the seam cannot be exact, the job fails and says why."""

import pyarrow as pa
import pytest

from harness.job import Job
from harness.scenario import Scenario
from harness.source import Source
from models.orders import COLUMNS, SPEND, assert_exact, place, spend, spend_of


def test_a_table_without_position_columns(scenario: Scenario, orders: Source) -> None:
    rows = orders.history_rows(place(orders, 5)).select(["id", "customer", "cents"])
    orders.options["history.table"] = scenario.lake.create_table("bare", rows.schema, [rows])
    job = scenario.submit(SPEND, orders)
    assert job.wait_for_failure("seam_unknown")["hint"]
    job.read("spend").error(503, "not_ready")


def test_a_row_without_an_offset(scenario: Scenario, orders: Source) -> None:
    records = place(orders, 5)
    orders.archive(records[:4])
    row = orders.history_rows(records[4:])
    index = row.column_names.index("kafka_offset")
    unplaced = row.set_column(index, "kafka_offset", pa.array([None], pa.int64()))
    scenario.lake.append(orders.lake_name, [unplaced])
    scenario.submit(SPEND, orders).wait_for_failure("seam_unknown")


@pytest.mark.parametrize(
    ("columns", "culprit"),
    [
        (f"{COLUMNS}, coupon STRING", "coupon"),
        ("id BIGINT, customer DATE, cents BIGINT", "customer"),
    ],
    ids=["missing", "wrongly-typed"],
)
def test_a_lake_column_that_does_not_match(
    scenario: Scenario, orders: Source, columns: str, culprit: str
) -> None:
    place(orders, 5)
    orders.archive()
    orders.columns = columns
    job = scenario.submit("CREATE MATERIALIZED VIEW copied AS SELECT * FROM orders;", orders)
    assert culprit in job.wait_for_failure("history_mismatch")["message"]


@pytest.mark.parametrize(
    ("option", "value"), [("history.table", "lake.shop.absent"), ("topic", "absent")]
)
def test_a_missing_table_or_topic(
    scenario: Scenario, orders: Source, option: str, value: str
) -> None:
    orders.archive()
    orders.options[option] = value
    assert "absent" in scenario.submit(SPEND, orders).wait_for_failure("not_found")["message"]


def test_retention_one_record_past_the_seam_at_start(scenario: Scenario, orders: Source) -> None:
    orders.archive(place(orders, 20)[:10])
    orders.topic.delete_records(before=11)
    job = scenario.submit(SPEND, orders)
    error = job.wait_for_failure("seam_gap")
    assert orders.topic.name in error["message"]
    assert error["hint"]
    job.read("spend").error(503, "not_ready")


def test_retention_in_a_partition_that_the_lake_lacks(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    orders.archive(r for r in place(orders, 20) if r.partition == 0)
    orders.topic.delete_records(before=3, partition=1)
    scenario.submit(SPEND, orders).wait_for_failure("seam_gap")


def test_resume_retries_once_the_cause_is_mended(scenario: Scenario, orders: Source) -> None:
    records = place(orders, 20)
    orders.archive(records[:10])
    orders.topic.delete_records(before=15)
    job = scenario.submit(SPEND, orders)
    job.wait_for_failure("seam_gap")
    scenario.lake.append(orders.lake_name, [orders.history_rows(records[10:15])])
    job.resume()
    assert job.wait_for_state("live")["error"] is None
    assert_exact(job)


def test_a_lake_that_is_ahead_of_the_topic(scenario: Scenario, orders: Source) -> None:
    place(orders, 20)
    orders.archive()
    orders.topic.recreate()
    place(orders, 5)
    error = scenario.submit(SPEND, orders).wait_for_failure("topic_recreated")
    assert orders.topic.name in error["message"]


def warm(scenario: Scenario, orders: Source) -> Job:
    """A live job that has applied ten orders from the lake and five from Kafka."""
    place(orders, 10)
    orders.archive()
    job = scenario.live(SPEND, orders)
    place(orders, 5)
    assert_exact(job)
    return job


def interrupt(job: Job, how: str) -> None:
    if how == "paused":
        job.pause()
    elif how == "down":
        job.server.kill()


def carry_on(job: Job, how: str) -> None:
    if how == "paused":
        job.resume()
    elif how == "down":
        job.server.start()


@pytest.mark.parametrize("how", ["paused", "down"])
def test_retention_passing_the_position_later(scenario: Scenario, orders: Source, how: str) -> None:
    job = warm(scenario, orders)
    applied = spend(orders.topic.records)
    interrupt(job, how)
    place(orders, 5)
    orders.topic.delete_records(before=16)
    carry_on(job, how)
    assert orders.topic.name in job.wait_for_failure("seam_gap")["message"]
    assert spend_of(job.rows_now("spend")) == applied


@pytest.mark.parametrize("how", ["paused", "down"])
def test_retention_up_to_the_position_is_no_gap(
    scenario: Scenario, orders: Source, how: str
) -> None:
    job = warm(scenario, orders)
    interrupt(job, how)
    place(orders, 5)
    orders.topic.delete_records(before=15)
    carry_on(job, how)
    assert_exact(job)


@pytest.mark.parametrize("refill", [3, 40], ids=["shorter", "past-the-old-offset"])
@pytest.mark.parametrize("how", ["running", "paused", "down"])
def test_a_recreated_topic_fails_by_name_and_none_of_it_is_applied(
    scenario: Scenario, orders: Source, how: str, refill: int
) -> None:
    job = warm(scenario, orders)
    applied = spend(orders.topic.records)
    interrupt(job, how)
    orders.topic.recreate()
    place(orders, refill)
    carry_on(job, how)
    assert orders.topic.name in job.wait_for_failure("topic_recreated")["message"]
    assert spend_of(job.rows_now("spend")) == applied
