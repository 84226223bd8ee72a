"""Reads by key and by index do not scan: they fit a limit that no scan of the view fits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness.job import Job, sorted_rows
from harness.kafka import Kafka
from harness.scenario import Scenario, shared_scenario
from harness.server import Server
from harness.source import Encoding, upsert
from models.reads import ViewOracle

ROWS = 5000
VIEWS = {
    "by_id": "SELECT id, k, a, b FROM items",
    "by_pair": "SELECT a, b, MAX(k) AS k FROM items GROUP BY a, b",
    "keyless": "SELECT k, a FROM items",
}
STATEMENTS = (
    "".join(f"CREATE MATERIALIZED VIEW {name} AS {query};" for name, query in VIEWS.items())
    + "CREATE INDEX ON by_id (k); CREATE INDEX ON by_id (a, b); CREATE INDEX ON keyless (k);"
)


def item(number: int) -> dict[str, Any]:
    name = None if number % 1000 == 0 else f"item-{number * 7 % ROWS:04}"
    return {"id": number, "k": name, "a": number // 10, "b": number % 10}


def stock(scenario: Scenario) -> Job:
    columns = "id BIGINT, k STRING, a BIGINT, b BIGINT, PRIMARY KEY (id) NOT ENFORCED"
    items = scenario.source("items", columns, Encoding.UPSERT)
    items.topic.produce(upsert({"id": number}, item(number)) for number in range(ROWS))
    return scenario.live(STATEMENTS, items)


def without_scans(server: Server) -> Server:
    server.limit(scanned_bytes="16KiB")
    return server


@pytest.fixture(scope="module")
def job(binary: Path, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Job]:
    server = without_scans(Server(tmp_path_factory.mktemp("indexes")))
    with shared_scenario(kafka, server) as scenario:
        yield stock(scenario)


@pytest.fixture(scope="module")
def oracle() -> ViewOracle:
    oracle = ViewOracle()
    oracle.load("items", map(item, range(ROWS)))
    for name, query in VIEWS.items():
        oracle.define(name, query)
    return oracle


@pytest.mark.parametrize(
    ("sql", "params"),
    [
        ("SELECT * FROM by_id WHERE id = $1", [4321]),
        ("SELECT * FROM by_id WHERE id IN ($1, $2, 2500)", [1, 4999]),
        ("SELECT * FROM by_id WHERE id = 1 OR id = 4999", []),
        ("SELECT * FROM by_id WHERE id BETWEEN $1 AND $2 AND b > 3", [3000, 3020]),
        ("SELECT * FROM by_id WHERE id > 4990", []),
        ("SELECT * FROM by_id ORDER BY id LIMIT 5", []),
        ("SELECT * FROM by_id WHERE id > $1 ORDER BY id LIMIT 5", [2000]),
        ("SELECT * FROM by_id ORDER BY id DESC LIMIT 5", []),
        ("SELECT * FROM by_pair WHERE b = $1 AND a = $2", [3, 400]),
        ("SELECT * FROM by_pair WHERE a = $1", [400]),
        ("SELECT * FROM by_pair WHERE a IN (7, 400) AND b >= 8", []),
        ("SELECT * FROM by_id WHERE k = $1", ["item-4321"]),
        ("SELECT * FROM by_id WHERE k IN ('item-0001', 'item-4999')", []),
        ("SELECT * FROM by_id WHERE k >= 'item-3000' AND k < 'item-3010'", []),
        ("SELECT * FROM by_id WHERE k LIKE 'item-432%'", []),
        ("SELECT * FROM by_id WHERE k IS NULL", []),
        ("SELECT * FROM by_id ORDER BY k DESC LIMIT 5", []),
        ("SELECT * FROM by_id WHERE a = 400 AND b < 5", []),
        ("SELECT * FROM keyless WHERE k = $1", ["item-4321"]),
        ("SELECT COUNT(*), SUM(b) FROM by_id WHERE a = $1", [400]),
        ("SELECT i.id, p.k FROM by_id i JOIN by_pair p ON i.a = p.a WHERE i.a = $1", [400]),
        ("SELECT i.id, p.k FROM by_id i JOIN by_pair p ON i.a = p.a WHERE i.id = $1", [4321]),
    ],
)
def test_a_narrow_query_reads_little(
    job: Job, oracle: ViewOracle, sql: str, params: list[Any]
) -> None:
    expected = oracle.select(sql, *params)
    assert expected
    assert sorted_rows(job.server.client.select(sql, *params)) == sorted_rows(expected)


def test_a_narrow_lookup_reads_little(job: Job) -> None:
    assert job.rows_now("by_id", id=[4999, 1]) == [item(1), item(4999)]
    assert job.rows_now("by_id", k=item(4321)["k"]) == [item(4321)]
    assert job.rows_now("by_id", b=1, a=432) == [item(4321)]
    assert len(job.rows_now("by_pair", a=400)) == 10


def test_each_page_resumes_where_the_last_one_ended(job: Job) -> None:
    rows = job.server.client.select("SELECT id FROM by_id ORDER BY id", limit=100)
    assert rows == [(number,) for number in range(ROWS)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT SUM(b) FROM by_id",
        "SELECT * FROM by_id ORDER BY b LIMIT 1",
        "SELECT COUNT(*) FROM by_pair WHERE k = 'item-4321'",
    ],
)
def test_a_scan_is_refused_with_advice(job: Job, sql: str) -> None:
    error = job.server.client.query(sql).error(422, "limit_exceeded")
    assert "index" in error["hint"].lower()


def test_an_index_follows_changes_and_survives_a_restart(
    unstarted_server: Server, kafka: Kafka
) -> None:
    with shared_scenario(kafka, without_scans(unstarted_server)) as scenario:
        topic = stock(scenario).sources[0].topic

        def rename(names: dict[int, str | None]) -> None:
            """None deletes the item."""
            topic.produce(upsert({"id": n}, {"k": k} if k else None) for n, k in names.items())

        def named(name: str) -> list[int]:
            client, wait_for = scenario.server.client, topic.positions()
            ids = client.select("SELECT id FROM by_id WHERE k = $1", name, wait_for=wait_for)
            assert client.select("SELECT k FROM keyless WHERE k = $1", name) == [(name,)] * len(ids)
            return sorted(number for (number,) in ids)

        assert named("item-0007") == [1]
        rename({1: "new", 2: None, ROWS: "new"})
        assert (named("new"), named("item-0007"), named("item-0014")) == ([1, ROWS], [], [])
        scenario.server.kill()
        rename({3: "new", ROWS: None})
        scenario.server.start()
        assert (named("new"), named("item-0021"), named("item-0028")) == ([1, 3], [], [4])
        rename({1: "item-0028"})
        assert (named("new"), named("item-0028")) == ([3], [1, 4])
