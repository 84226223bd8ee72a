"""Joins whose inputs come from different places."""

import pytest

from harness.arrow import to_arrow
from harness.scenario import Scenario
from harness.source import Encoding, Source, upsert
from harness.sql import physical_columns, with_clause

REGIONS = "customer BIGINT, region STRING"
BY_REGION = """CREATE MATERIALIZED VIEW by_region AS
SELECT r.region, SUM(o.cents) AS total
FROM orders o LEFT JOIN regions r ON o.customer = r.customer GROUP BY r.region;"""


def lake_only_regions(scenario: Scenario, regions: dict[int, str]) -> str:
    """The DDL of a table with no live side, one file a row."""
    columns = physical_columns(REGIONS)
    files = [to_arrow(columns, [{"customer": c, "region": r}]) for c, r in regions.items()]
    table = scenario.lake.create_table("regions", to_arrow(columns, []).schema, files)
    options = with_clause({"connector": "iceberg", "table": table})
    return f"CREATE TABLE regions ({REGIONS}) {options};"


def buy(orders: Source, *purchases: tuple[int, int]) -> None:
    orders.produce({"customer": customer, "cents": cents} for customer, cents in purchases)


@pytest.mark.parametrize("with_history", [True, False])
def test_live_rows_join_an_iceberg_table_after_the_lake_is_gone(
    scenario: Scenario, orders: Source, with_history: bool
) -> None:
    buy(orders, (1, 10), (2, 20), (9, 1))
    statements = lake_only_regions(scenario, {1: "eu", 2: "us", 3: "eu"}) + BY_REGION
    if with_history:
        orders.archive()
    else:
        statements = scenario.lake.ddl() + statements
    job = scenario.live(statements, orders)
    assert job.values("by_region") == [(None, 1), ("eu", 10), ("us", 20)]
    scenario.lake.destroy()
    scenario.server.restart()
    buy(orders, (3, 300), (8, 2))
    assert job.values("by_region") == [(None, 3), ("eu", 310), ("us", 20)]


def test_an_empty_iceberg_table_matches_nothing(scenario: Scenario, orders: Source) -> None:
    buy(orders, (1, 10))
    orders.archive()
    job = scenario.live(lake_only_regions(scenario, {}) + BY_REGION, orders)
    buy(orders, (2, 20))
    assert job.values("by_region") == [(None, 30)]


def test_a_job_may_read_nothing_but_iceberg(scenario: Scenario) -> None:
    table = lake_only_regions(scenario, {1: "eu", 2: "us", 3: "eu"})
    view = """CREATE MATERIALIZED VIEW sizes AS
    SELECT region, COUNT(*) AS n FROM regions GROUP BY region;"""
    job = scenario.live(scenario.lake.ddl() + table + view)
    assert job.values("sizes") == [("eu", 2), ("us", 1)]


def test_each_input_has_its_own_seam(scenario: Scenario, orders: Source) -> None:
    keyed = f"{REGIONS}, PRIMARY KEY (customer) NOT ENFORCED"
    regions = scenario.source("regions", keyed, Encoding.UPSERT)

    def move(*moves: tuple[int, str | None]) -> None:
        regions.topic.produce(
            upsert({"customer": customer}, {"region": region} if region else None)
            for customer, region in moves
        )

    buy(orders, (1, 1), (2, 10), (3, 100), (4, 1000), (1, 2))
    move((1, "eu"), (2, "eu"), (3, "us"), (2, "us"))
    for source, seam in ((orders, 4), (regions, 2)):
        source.archive(source.topic.records[:seam])
        source.expire_archived()
    job = scenario.live(BY_REGION, orders, regions)
    assert (job.seams("orders"), job.seams("regions")) == ({0: 4}, {0: 2})
    assert job.values("by_region") == [(None, 1000), ("eu", 3), ("us", 110)]
    move((4, "eu"), (1, None))
    buy(orders, (2, 20))
    assert job.values("by_region") == [(None, 3), ("eu", 1000), ("us", 130)]


def test_a_gap_in_one_input_fails_the_job_by_its_topic(scenario: Scenario, orders: Source) -> None:
    regions = scenario.source("regions", REGIONS)
    regions.archive(regions.produce([{"customer": 1, "region": "eu"}] * 5)[:2])
    regions.topic.delete_records(before=4)
    job = scenario.submit(BY_REGION, orders, regions)
    assert regions.topic.name in job.wait_for_failure("seam_gap")["message"]
