"""Scripts as people paste them, and what they are told when one is wrong."""

import pytest

from harness.client import Json
from harness.job import Job, script
from harness.scenario import Scenario
from harness.server import Server
from harness.source import Source
from models.orders import SPEND, assert_exact, place

VIEW = "CREATE MATERIALIZED VIEW v AS"


def refusal(server: Server, text: str | bytes, code: str) -> Json:
    error = server.client.submit("shop", text).error(400, code)
    assert server.client.get("/v1/jobs").json() == {"jobs": []}
    return error


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(
    ("statement", "culprit"),
    [
        (f"{VIEW} SELECT id FROM orders WHERE ) > 1;", ")"),
        (f"{VIEW} SELECT 'é' AS e, custmer FROM orders;", "custmer"),
        (f"{VIEW} SELECT id FROM ordrs;", "ordrs"),
        (f"{VIEW} SELECT NO_SUCH_FUNCTION(id) FROM orders;", "NO_SUCH_FUNCTION"),
        ("CREATE TABLE t (id BIGNIT) WITH ('connector' = 'kafka');", "BIGNIT"),
    ],
    ids=["syntax", "column", "table", "function", "type"],
)
def test_a_mistake_is_located_by_line_and_column(
    server: Server, orders: Source, statement: str, culprit: str, newline: str
) -> None:
    text = script(f"-- A comment.\n\n{statement}", orders)
    error = refusal(server, text.replace("\n", newline), "invalid_sql")
    assert (error["line"], error["column"]) == (text.count("\n") + 1, statement.index(culprit) + 1)
    assert culprit.lower() in error["message"].lower()


@pytest.mark.parametrize(
    "statements",
    [
        "",
        f"{VIEW} SELECT 'open FROM orders;",
        f"{VIEW} SELECT id, COUNT(*) FROM orders GROUP BY customer;",
        f"{VIEW} SELECT ID FROM orders;",
        f"{VIEW} SELECT id FROM orders; {VIEW} SELECT cents FROM orders;",
        f"{SPEND} CREATE INDEX ON spend (absent);",
    ],
    ids=["no-view", "open-string", "ungrouped", "wrong-case", "same-name", "index-column"],
)
def test_an_invalid_script_is_refused(server: Server, orders: Source, statements: str) -> None:
    refusal(server, script(statements, orders), "invalid_sql")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, NOW() AS seen FROM orders",
        "SELECT id FROM orders WHERE RAND() < 0.5",
        """SELECT a.customer, LAST_VALUE(b.cents) AS c
        FROM orders a JOIN orders b ON a.id = b.id GROUP BY a.customer""",
    ],
    ids=["now", "rand", "last-value-after-join"],
)
def test_a_query_without_a_defined_answer_is_refused_with_a_hint(
    server: Server, orders: Source, query: str
) -> None:
    assert refusal(server, script(f"{VIEW} {query};", orders), "unsupported")["hint"]


def test_a_script_that_is_not_utf8(server: Server) -> None:
    refusal(server, "-- café".encode("latin-1"), "bad_request")


def test_an_unknown_option_is_answered_with_the_nearest_name(
    server: Server, orders: Source
) -> None:
    orders.archive()
    orders.options["history.ofset-column"] = orders.options.pop("history.offset-column")
    error = refusal(server, script(SPEND, orders), "invalid_sql")
    assert "history.ofset-column" in error["message"]
    assert "history.offset-column" in f"{error['message']} {error['hint']}"


@pytest.mark.parametrize("option", ["connector", "topic", "properties.bootstrap.servers"])
def test_a_missing_option_is_named(server: Server, orders: Source, option: str) -> None:
    del orders.options[option]
    error = server.client.explain(script(SPEND, orders)).error(400, "invalid_sql")
    assert option in error["message"]


def test_options_that_only_tune_flink_are_warnings(scenario: Scenario, orders: Source) -> None:
    orders.options["scan.parallelism"] = "4"
    place(orders, 5)
    job = scenario.live(f"SET 'table.exec.mini-batch.enabled' = 'true';\n{SPEND}", orders)
    assert_exact(job)
    warnings = "\n".join(job.status()["warnings"])
    assert "scan.parallelism" in warnings
    assert "table.exec.mini-batch.enabled" in warnings


@pytest.mark.parametrize(
    ("prefix", "newline"),
    [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")],
    ids=["bom", "crlf", "both"],
)
def test_a_script_saved_on_windows(
    server: Server, orders: Source, prefix: str, newline: str
) -> None:
    place(orders, 5)
    orders.archive()
    text = prefix + script(f"-- Spend; by customer.\n{SPEND}\n", orders).replace("\n", newline)
    server.client.submit("shop", text).json(201)
    assert_exact(Job(server, "shop", [orders]))


def test_comments_lower_case_and_loose_semicolons(scenario: Scenario, orders: Source) -> None:
    place(orders, 5)
    text = f"/* it's; a\nblock */ ;; -- it's; a line\n{SPEND.lower().removesuffix(';')}"
    assert_exact(scenario.submit(text, orders))
