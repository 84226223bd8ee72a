"""What `POST /v1/query` and `thawline sql` answer, and what they refuse."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from harness.client import Client
from harness.job import Job
from harness.kafka import Kafka
from harness.scenario import Scenario, shared_scenario
from harness.server import Server, run_cli
from models.orders import COLUMNS, SPEND, place
from models.shop import open_shop


@pytest.fixture(scope="module")
def shop(binary: Path, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Job]:
    """Beside a second job, which has a view of the same name."""
    with shared_scenario(kafka, Server(tmp_path_factory.mktemp("query"))) as scenario:
        scenario.live(SPEND, scenario.source("orders", COLUMNS), name="empty")
        yield open_shop(scenario)


@pytest.fixture
def client(shop: Job) -> Client:
    return shop.server.client


def test_a_point_query_answers_like_a_lookup(shop: Job, client: Client) -> None:
    answer = client.query("SELECT * FROM shop.spend WHERE customer = $1", 1).json()
    assert answer["rows"] == [{"customer": 1, "orders": 2, "total": 750}]
    assert (answer["next_cursor"], answer["truncated"]) == (None, False)
    assert answer["position"] == shop.read("spend").json()["position"]
    assert answer["staleness_ms"] >= 0


@pytest.mark.parametrize(
    ("clauses", "params", "customers"),
    [
        ("WHERE customer = $1", [9], []),
        ("WHERE customer = $1", [None], []),
        ("WHERE $2 < total AND orders = $1 ORDER BY customer", [1, 50], [2, 4]),
        ("WHERE customer = $1 OR orders = $1 ORDER BY customer", [2], [1, 2, 3]),
        ("WHERE customer IN ($1, $2, $3, 4) ORDER BY customer", [3, 9, 3], [3, 4]),
        ("WHERE customer NOT IN (1, 2) ORDER BY customer", [], [3, 4, 5]),
        ("WHERE customer NOT IN (1, $1)", [None], []),
        ("WHERE customer > $1 AND customer <= $2 ORDER BY customer", [2, 4], [3, 4]),
        ("WHERE customer BETWEEN $1 AND $2", [4, 2], []),
        ("WHERE customer < 2.5 ORDER BY customer DESC", [], [2, 1]),
        ("WHERE total BETWEEN 100 AND 750 ORDER BY total DESC, customer", [], [1, 2, 4]),
        ("WHERE total / orders > 400", [], [3]),
        ("ORDER BY total DESC LIMIT 2", [], [3, 1]),
        ("ORDER BY total, customer DESC LIMIT 2 OFFSET 1", [], [4, 2]),
        ("ORDER BY customer LIMIT $1 OFFSET $2", [2, 2], [3, 4]),
        ("ORDER BY customer OFFSET 3 ROWS FETCH NEXT 1 ROWS ONLY", [], [4]),
        ("ORDER BY customer LIMIT 5 OFFSET 5", [], []),
        ("LIMIT 0", [], []),
    ],
)
def test_filters_and_order(
    client: Client, clauses: str, params: list[Any], customers: list[int]
) -> None:
    rows = client.select(f"SELECT customer FROM shop.spend {clauses}", *params)
    assert [customer for (customer,) in rows] == customers


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (
            "SELECT COUNT(*), SUM(total), MIN(total), MAX(total) FROM shop.spend",
            [(5, 1890, 40, 900)],
        ),
        ("SELECT COUNT(*), SUM(total) FROM shop.spend WHERE customer = 9", [(0, None)]),
        ("SELECT COUNT(*) FROM empty.spend;", [(0,)]),
        ("SELECT COUNT(cents), COUNT(DISTINCT cents) FROM amounts", [(6, 5)]),
        ("SELECT cents FROM amounts WHERE cents = 100", [(100,), (100,)]),
        ("SELECT DISTINCT region FROM people ORDER BY region", [(None,), ("north",), ("south",)]),
        ("SELECT region, COUNT(*) FROM people GROUP BY region HAVING COUNT(*) > 1", [("north", 2)]),
        ("SELECT UPPER(name) FROM people WHERE name LIKE 'D%'", [("DI'S",)]),
        ("SELECT id FROM people WHERE id = 1 AND NOW() > TIMESTAMP '2020-01-01 00:00:00'", [(1,)]),
        (
            """SELECT p.region, SUM(s.total) AS paid FROM shop.spend s
            JOIN shop.people p ON p.id = s.customer GROUP BY p.region ORDER BY paid DESC""",
            [("south", 900), ("north", 850), (None, 100)],
        ),
        (
            """SELECT customer, name FROM shop.spend LEFT JOIN shop.people ON id = customer
            WHERE customer >= 4 ORDER BY 1""",
            [(4, "Di's"), (5, None)],
        ),
        (
            """WITH best AS (SELECT MAX(total) AS total FROM shop.spend)
            SELECT name FROM shop.people
            WHERE id IN (SELECT customer FROM shop.spend JOIN best USING (total))""",
            [("Cy",)],
        ),
    ],
)
def test_aggregates_and_joins(client: Client, sql: str, expected: list[tuple[Any, ...]]) -> None:
    assert client.select(sql) == expected


def test_a_repeated_statement_takes_each_call_s_parameters(client: Client) -> None:
    sql = "SELECT id FROM shop.people WHERE name = $1"
    names = ["Ada", "Di's", None, "' OR ''='", "$1", "Bo"]
    assert [client.select(sql, name) for name in names] == [[(1,)], [(4,)], [], [], [], [(2,)]]


def test_a_statement_follows_a_job_that_was_replaced(scenario: Scenario) -> None:
    sql = "SELECT * FROM shop.spend WHERE customer = $1"
    job = open_shop(scenario)
    assert scenario.server.client.select(sql, 1) == [(1, 2, 750)]
    job.delete()
    scenario.server.client.query(sql, 1).error(404, "not_found")
    changed = "CREATE MATERIALIZED VIEW spend AS SELECT cents, customer FROM orders WHERE id = 2;"
    scenario.live(changed, job.sources[0])
    assert scenario.server.client.select(sql, 1) == [(250, 1)]


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TABLE t (a INT)",
        "CREATE VIEW v AS SELECT * FROM shop.spend",
        "CREATE INDEX ON shop.spend (orders)",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{existing}'",
        "DROP VIEW shop.spend",
        "INSERT INTO shop.spend VALUES (9, 9, 9)",
        "UPDATE shop.spend SET total = 0",
        "DELETE FROM shop.spend",
        "SELECT * INTO t FROM shop.spend",
        "COPY (SELECT * FROM shop.spend) TO '{new}'",
        "EXPLAIN ANALYZE COPY (SELECT * FROM shop.spend) TO '{new}'",
        "SET 'table.local-time-zone' = 'UTC'",
        "SET datafusion.execution.batch_size = 1",
        "SELECT * FROM shop.spend; SELECT * FROM shop.people",
        "SELECT * FROM shop.spend; DROP VIEW shop.spend",
        "SELECT * FROM '{existing}'",
        "SELECT * FROM `{existing}`",
        "SELECT * FROM read_csv('{existing}')",
        "SELECT * FROM information_schema.tables",
        "SELECT * FROM shop.orders",
        "SELECT * FROM shop.paid",
        "",
    ],
)
def test_only_one_select_over_served_views_is_accepted(
    client: Client, tmp_path: Path, sql: str
) -> None:
    existing, new = tmp_path / "existing.csv", tmp_path / "new.csv"
    existing.write_text("word\nmarmalade\n")
    answer = client.query(sql.format(existing=existing, new=new))
    assert answer.status in (400, 404), answer.text
    assert "marmalade" not in answer.text
    assert list(tmp_path.iterdir()) == [existing]
    assert client.select("SELECT SUM(total) FROM shop.spend") == [(1890,)]


def test_mistakes_in_sql_say_where_and_what_to_try(client: Client) -> None:
    syntax = client.query("SELECT customer\nFROM shop.spend WHERE )").error(400, "invalid_sql")
    assert (syntax["line"], syntax["column"]) == (2, 23)
    column = client.query("SELECT totl FROM shop.spend").error(400, "invalid_sql")
    assert "total" in column["message"] + column["hint"]
    view = client.query("SELECT * FROM shop.spnd").error(404, "not_found")
    assert "spend" in view["hint"]
    ambiguous = client.query("SELECT * FROM spend")
    assert ambiguous.status == 400
    assert "shop" in ambiguous.text
    assert client.query("SELECT * FROM shop.people, empty.spend").status == 400
    client.query("SELECT total / (orders - 1) FROM shop.spend").error(422, "bad_record")


@pytest.mark.parametrize("params", [[], [1, 2], ["one"], [[1]], [{"a": 1}]], ids=str)
def test_parameters_that_do_not_fit_are_refused(client: Client, params: list[Any]) -> None:
    sql = "SELECT * FROM shop.spend WHERE customer = $1"
    client.query(sql, *params).error(400, "bad_request")


def test_a_parameter_beyond_its_columns_range_does_not_wrap(client: Client) -> None:
    def count(condition: str, *params: Any) -> int:
        sql = f"SELECT COUNT(*) AS n FROM shop.spend WHERE {condition}"
        return int(client.query(sql, *params).json()["rows"][0]["n"])

    assert count("customer = $1", 2**64 + 1) == 0
    assert count("customer < $1", 2**64) == count("customer IS NOT NULL") > 0


def test_malformed_bodies_are_refused(client: Client) -> None:
    for body in [b"{", b"[]", b"{}", b'{"sql": 1}', b'{"sql": "\xff"}']:
        client.request("POST", "/v1/query", body, "application/json").error(400, "bad_request")
    for option, value in [("params", 1), ("limit", -1), ("cursor", "!"), ("wait_for", "x:y:z")]:
        client.query("SELECT * FROM people", **{option: value}).error(400, "bad_request")
    misspelt = client.query("SELECT * FROM people", max_staleness=5).error(400, "bad_request")
    assert "max_staleness" in misspelt["message"]


def test_a_query_sees_one_epoch_of_every_view(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=3)
    place(orders, 1)
    scenario.live(f"{SPEND} CREATE MATERIALIZED VIEW log AS SELECT * FROM orders;", orders)
    sql = """SELECT * FROM (SELECT SUM(orders) AS n, SUM(total) AS total FROM spend) AS s,
        (SELECT COUNT(*) AS logged, SUM(cents) AS cents FROM log) AS l"""
    counts = [0]
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [place(orders, 5, customers=50) for _ in range(300)])
        while not writing.done():
            ((count, total, logged, cents),) = scenario.server.client.select(sql)
            assert (count, total) == (logged, cents)
            counts.append(count)
        writing.result()
    assert counts == sorted(counts)
    assert len(set(counts)) > 5, "the queries did not overlap the writes"


def test_the_sql_command(shop: Job, client: Client) -> None:
    command = ("sql", "--url", shop.server.url)
    sql = "SELECT name, region FROM shop.people ORDER BY id"
    as_json, as_table = run_cli(*command, sql, "--json"), run_cli(*command, sql)
    assert json.loads(as_json.stdout)["rows"] == client.query(sql).json()["rows"]
    assert as_table.returncode == 0
    assert all(word in as_table.stdout for word in ("region", "Ada", "south"))
    mistake = run_cli(*command, "SELECT nme FROM shop.people")
    assert (mistake.returncode, mistake.stdout) == (1, "")
    assert "nme" in mistake.stderr
