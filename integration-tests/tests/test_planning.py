"""What the planner does with a script, as `explain` shows it."""

import pytest

from harness.client import Json
from harness.job import script
from harness.scenario import Scenario
from harness.server import Server
from harness.source import Source
from models.orders import SPEND, place, spend


def explain(server: Server, statements: str, *sources: Source) -> Json:
    return server.client.explain(script(statements, *sources)).json()


def of_kind(plan: Json, kind: str) -> list[Json]:
    return [operator for operator in plan["operators"] if kind in operator["kind"]]


def test_explain_describes_each_operator_and_creates_nothing(
    server: Server, orders: Source
) -> None:
    plan = explain(server, SPEND, orders)
    by_id = {operator["id"]: operator for operator in plan["operators"]}
    assert len(by_id) == len(plan["operators"])
    assert all(source in by_id for operator in by_id.values() for source in operator["inputs"])
    (scan,) = (operator for operator in by_id.values() if not operator["inputs"])
    assert (scan["changelog"], scan["upsert_key"], scan["stores"], scan["unbounded"]) == (
        "append-only",
        None,
        None,
        False,
    )
    (aggregate,) = of_kind(plan, "aggregate")
    assert aggregate["shuffle_key"] == aggregate["upsert_key"] == ["customer"]
    assert (aggregate["changelog"], aggregate["unbounded"]) == ("updating", True)
    assert aggregate["stores"]
    assert "SUM" in aggregate["detail"].upper()
    assert "spend" in plan["text"]
    assert plan["warnings"] == []
    assert server.client.get("/v1/jobs").json() == {"jobs": []}


def test_a_global_count_is_bounded(server: Server, orders: Source) -> None:
    plan = explain(server, "CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) FROM orders;", orders)
    assert [operator["unbounded"] for operator in of_kind(plan, "aggregate")] == [False]


@pytest.mark.parametrize(("kind", "changelog"), [("INNER", "append-only"), ("LEFT", "updating")])
def test_only_an_outer_join_of_appends_updates(
    server: Server, orders: Source, kind: str, changelog: str
) -> None:
    view = f"""CREATE MATERIALIZED VIEW pairs AS
    SELECT a.id, b.cents FROM orders a {kind} JOIN orders b ON a.customer = b.customer;"""
    (join,) = of_kind(explain(server, view, orders), "join")
    assert (join["changelog"], join["unbounded"], len(join["inputs"])) == (changelog, True, 2)
    assert "customer" in join["shuffle_key"][0]


def test_explain_needs_neither_the_broker_nor_the_lake(
    server: Server, orders: Source, refusing_address: str
) -> None:
    orders.archive()
    orders.options["properties.bootstrap.servers"] = refusing_address
    orders.lake.destroy()
    assert len(of_kind(explain(server, SPEND, orders), "aggregate")) == 1


@pytest.mark.parametrize("named", [True, False], ids=["named-view", "written-twice"])
def test_a_step_that_two_views_share_is_computed_once(
    scenario: Scenario, orders: Source, named: bool
) -> None:
    step = "SELECT customer, SUM(cents) AS total FROM orders GROUP BY customer"
    prelude, totals = (f"CREATE VIEW totals AS {step};", "totals") if named else ("", f"({step}) t")
    views = f"""{prelude}
    CREATE MATERIALIZED VIEW big AS SELECT customer, total FROM {totals} WHERE total >= 100;
    CREATE MATERIALIZED VIEW modest AS SELECT customer, total FROM {totals} WHERE total < 100;"""
    assert len(of_kind(explain(scenario.server, views, orders), "aggregate")) == 1
    orders.produce([{"customer": 1, "cents": 60}, {"customer": 2, "cents": 60}])
    job = scenario.live(views, orders)
    orders.produce([{"customer": 1, "cents": 60}])
    assert (job.values("big"), job.values("modest")) == ([(1, 120)], [(2, 60)])


@pytest.mark.parametrize(("key", "warnings"), [("customer", 0), ("last_id", 1)])
def test_a_primary_key_other_than_the_derived_one_gets_a_warning(
    scenario: Scenario, orders: Source, key: str, warnings: int
) -> None:
    view = f"""CREATE MATERIALIZED TABLE v (PRIMARY KEY ({key}) NOT ENFORCED) AS
    SELECT customer, MAX(id) AS last_id FROM orders GROUP BY customer;"""
    place(orders, 5)
    job = scenario.live(view, orders)
    for shown in (explain(scenario.server, view, orders)["warnings"], job.status()["warnings"]):
        assert len(shown) == warnings
        assert all("last_id" in warning and "customer" in warning for warning in shown)
    place(orders, 5)
    assert job.values("v") == [(customer, customer + 5) for customer in range(5)]
    assert job.view("v")["key"] == [key]


@pytest.mark.parametrize("limit", [10, 0], ids=["first-file", "no-file"])
def test_a_pushed_down_filter_does_not_move_the_seam(
    scenario: Scenario, orders: Source, limit: int
) -> None:
    # The newest offsets are in a file whose bounds the filter rules out.
    records = place(orders, 20)
    orders.archive(records[:10], files=1)
    scenario.lake.append(orders.lake_name, [orders.history_rows(records[10:])])
    orders.expire_archived()
    job = scenario.live(SPEND.replace("GROUP BY", f"WHERE id < {limit} GROUP BY"), orders)
    assert job.seams("orders") == {0: 20}
    assert job.table("orders")["missing_offsets"] == 0
    assert job.values("spend") == spend(records[:limit])


def test_views_with_different_filters_each_get_their_rows(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    orders.archive()
    job = scenario.live(
        """CREATE MATERIALIZED VIEW early AS SELECT id FROM orders WHERE id < 2;
        CREATE MATERIALIZED VIEW late AS SELECT customer FROM orders WHERE id > 8;""",
        orders,
    )
    place(orders, 1)
    assert (job.values("early"), job.values("late")) == ([(0,), (1,)], [(0,), (4,)])
