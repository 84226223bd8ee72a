"""A record that cannot be decoded or computed stops the job, and nothing past it is applied."""

import pytest

from harness.client import Json
from harness.scenario import Scenario
from harness.source import Source
from models.orders import COLUMNS, SPEND, place, spend, spend_of

BIGINT_MAX = 2**63 - 1
# Large enough not to appear in a message by chance.
BAD_OFFSET = 137


def assert_names_position(error: Json, source: Source, partition: int = 0) -> None:
    for part in (source.topic.name, f"partition {partition}", f"offset {BAD_OFFSET}"):
        assert part in error["message"]


@pytest.mark.parametrize(
    "payload",
    [
        b"not json",
        b'{"customer": 1',
        b'{"customer": "\xff"}',
        b"42",
        b'{"customer": "many"}',
        b'{"customer": {"id": 1}}',
        b'{"customer": 1, "cents": 9223372036854775808}',
    ],
    ids=["text", "cut-off", "not-utf8", "not-an-object", "word", "object", "out-of-range"],
)
def test_an_undecodable_record_fails_a_live_job_in_place(
    scenario: Scenario, orders: Source, payload: bytes
) -> None:
    job = scenario.live(SPEND, orders)
    good = place(orders, BAD_OFFSET)
    job.catch_up("spend")
    orders.produce([payload, {"customer": 1, "cents": 1}])
    assert_names_position(job.wait_for_failure("bad_record"), orders)
    assert job.table("orders")["partitions"][0]["position"] == BAD_OFFSET
    assert spend_of(job.rows_now("spend")) == spend(good)


def test_neither_resume_nor_a_restart_skips_a_bad_record(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    job = scenario.live(SPEND, orders)
    good = place(orders, BAD_OFFSET, partition=1)
    job.catch_up("spend")
    orders.produce([{"customer": 1, "cents": "free"}, {"customer": 1, "cents": 1}], partition=1)
    assert "cents" in job.wait_for_failure("bad_record")["message"]
    for retry in (job.resume, scenario.server.restart):
        retry()
        assert_names_position(job.wait_for_failure("bad_record"), orders, partition=1)
        assert spend_of(job.rows_now("spend")) == spend(good)


@pytest.mark.parametrize("with_lake", [True, False])
def test_a_bad_record_in_the_backlog(scenario: Scenario, orders: Source, with_lake: bool) -> None:
    records = place(orders, BAD_OFFSET)
    if with_lake:
        orders.archive(records[:50])
    orders.produce([b"not json", {"customer": 1}])
    job = scenario.submit(SPEND, orders)
    assert_names_position(job.wait_for_failure("bad_record"), orders)
    job.read("spend").error(503, "not_ready")


def test_null_in_a_not_null_column(scenario: Scenario) -> None:
    orders = scenario.source("orders", "id BIGINT, customer BIGINT NOT NULL, cents BIGINT")
    place(orders, BAD_OFFSET)
    orders.produce([{"id": 1, "cents": 5}])
    error = scenario.submit(SPEND, orders).wait_for_failure("bad_record")
    assert_names_position(error, orders)
    assert "customer" in error["message"]


@pytest.mark.parametrize("side", ["lake", "live"])
@pytest.mark.parametrize(
    ("expression", "bad"),
    [
        ("i + 1", {"i": 2**31 - 1}),
        ("n * 2", {"n": BIGINT_MAX}),
        ("CAST(d AS DECIMAL(4, 2))", {"d": 1234.5}),
        ("10 / i", {"i": 0}),
        ("CAST(s AS INT)", {"s": "seven"}),
    ],
    ids=["int-overflow", "bigint-overflow", "decimal-overflow", "division-by-zero", "cast"],
)
def test_a_failing_expression_names_its_row(
    scenario: Scenario, expression: str, bad: Json, side: str
) -> None:
    source = scenario.source("numbers", "i INT, n BIGINT, d DECIMAL(8, 2), s STRING")
    view = f"CREATE MATERIALIZED VIEW computed AS SELECT {expression} AS x FROM numbers;"
    good = {"i": 1, "n": 1, "d": 1, "s": "1"}
    job = scenario.live(view, source) if side == "live" else None
    source.produce([good] * BAD_OFFSET + [good | bad, good])
    if job is None:
        source.archive()
        job = scenario.submit(view, source)
    assert_names_position(job.wait_for_failure("bad_record"), source)


def test_an_expression_does_not_fail_on_rows_that_never_reach_it(scenario: Scenario) -> None:
    source = scenario.source("numbers", "i INT")
    source.produce([{"i": 0}, {"i": 5}])
    source.archive()
    job = scenario.live(
        """CREATE MATERIALIZED VIEW filtered AS SELECT 10 / i AS x FROM numbers WHERE i <> 0;
        CREATE MATERIALIZED VIEW guarded AS
        SELECT CASE WHEN i = 0 THEN -1 ELSE 10 / i END AS x FROM numbers;""",
        source,
    )
    source.produce([{"i": 0}, {"i": 2}])
    assert job.values("filtered") == [(2,), (5,)]
    assert job.values("guarded") == [(-1,), (-1,), (2,), (5,)]


@pytest.mark.parametrize("side", ["history", "live"])
@pytest.mark.parametrize(
    ("expression", "cents"),
    [("SUM(cents)", [BIGINT_MAX, 1]), ("100 / SUM(cents)", [5, -5])],
    ids=["sum-overflow", "division-by-zero"],
)
def test_a_failure_computed_from_state_names_its_key(
    scenario: Scenario, orders: Source, expression: str, cents: list[int], side: str
) -> None:
    view = f"""CREATE MATERIALIZED VIEW computed AS
    SELECT customer, {expression} AS x FROM orders GROUP BY customer;"""
    first, second = ({"customer": 4711, "cents": amount} for amount in cents)
    orders.produce([first])
    job = scenario.live(view, orders) if side == "live" else None
    orders.produce([second])
    job = job or scenario.submit(view, orders)
    assert "4711" in job.wait_for_failure("bad_record")["message"]


def test_a_sum_of_ints_widens_instead_of_overflowing(scenario: Scenario) -> None:
    source = scenario.source("numbers", "i INT")
    source.produce([{"i": 2**31 - 1}] * 2)
    job = scenario.live("CREATE MATERIALIZED VIEW sums AS SELECT SUM(i) AS x FROM numbers;", source)
    source.produce([{"i": 2**31 - 1}])
    assert job.values("sums") == [(3 * (2**31 - 1),)]
    assert job.view("sums")["columns"][0]["type"] == "BIGINT"
