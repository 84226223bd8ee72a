"""Limits on a query, and overload. Scanned bytes are in test_query_indexes.py."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pytest

from harness.client import Client
from harness.job import Job, submit
from harness.kafka import Kafka
from harness.scenario import shared_scenario
from harness.server import Server
from harness.source import Source
from models.orders import COLUMNS, SPEND, place

CUSTOMERS = 40_000
QUERY_SECONDS = 2
# Compares every pair of rows and keeps none, so it takes time but no memory.
SLOW = """SELECT COUNT(*) FROM spend a JOIN spend b
ON CHAR_LENGTH(CAST(a.customer * b.customer AS STRING)) > 30"""
COUNT = "SELECT COUNT(*) FROM spend WHERE orders > 0"


@pytest.fixture(scope="module")
def job(binary: Path, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Job]:
    server = Server(tmp_path_factory.mktemp("limits"))
    server.limit(
        query_time=f"{QUERY_SECONDS}s",
        query_memory="64MiB",
        answer_bytes="512KiB",
        body_bytes="256KiB",
        concurrent_queries=1,
        queued_queries=1,
    )
    with shared_scenario(kafka, server) as scenario:
        orders = scenario.source("orders", COLUMNS)
        place(orders, CUSTOMERS, customers=CUSTOMERS)
        yield scenario.live(SPEND, orders)


@pytest.fixture
def client(job: Job) -> Client:
    return job.server.client


def test_a_cut_answer_says_so_and_continues(client: Client) -> None:
    sql = "SELECT customer FROM spend WHERE customer < $1 ORDER BY -customer"
    first = client.query(sql, 1001).json()
    assert (len(first["rows"]), first["truncated"]) == (1000, True)
    last = client.query(sql, 1001, cursor=first["next_cursor"]).json()
    assert (last["rows"], last["truncated"]) == ([{"customer": 0}], False)
    assert not client.query(sql, 1000).json()["truncated"]
    assert not client.query("SELECT * FROM spend LIMIT 5").json()["truncated"]
    assert client.query("SELECT * FROM spend LIMIT 5", limit=4).json()["truncated"]
    assert client.query(sql, 1, limit=100_001).status == 400


def test_a_large_answer_is_cut_by_size(job: Job, client: Client) -> None:
    sql = "SELECT * FROM spend"
    for answer in (client.query(sql, limit=100_000), job.read("spend", _limit=100_000)):
        assert answer.json()["truncated"]
        assert len(answer.body) < 2 * 512 * 1024
    assert [row[0] for row in client.select(sql, limit=100_000)] == list(range(CUSTOMERS))
    assert len(job.rows_now("spend")) == CUSTOMERS


def test_a_slow_query_is_stopped_and_frees_its_place(client: Client) -> None:
    started = time.monotonic()
    error = client.query(SLOW).error(422, "limit_exceeded")
    assert "time" in error["message"]
    assert client.select(COUNT) == [(CUSTOMERS,)]
    assert time.monotonic() - started < 2 * QUERY_SECONDS


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT REPEAT(CAST(customer AS STRING), 2000) AS s FROM spend ORDER BY s OFFSET 39000",
        "SELECT COUNT(DISTINCT REPEAT(CAST(customer AS STRING), 2000)) FROM spend",
    ],
)
def test_a_query_that_outgrows_its_memory_is_stopped(client: Client, sql: str) -> None:
    error = client.query(sql).error(422, "limit_exceeded")
    assert "memory" in error["message"] + error["hint"]


@pytest.mark.parametrize(
    ("method", "path"), [("POST", "/v1/query"), ("POST", "/v1/explain"), ("PUT", "/v1/jobs/big")]
)
def test_a_large_body_is_refused(client: Client, method: str, path: str) -> None:
    body = f'{{"sql": "{COUNT}{" " * 256 * 1024}"}}'
    client.request(method, path, body, "application/json").error(413, "limit_exceeded")


NESTINGS: dict[str, Callable[[int], str]] = {
    "brackets": lambda n: f"SELECT {'(' * n}total{')' * n} FROM spend",
    "calls": lambda n: f"SELECT {'ABS(' * n}total{')' * n} FROM spend",
    "subqueries": lambda n: f"{'SELECT * FROM (' * n}SELECT * FROM spend{')' * n}",
    "sums": lambda n: f"SELECT total{' + 1' * n} FROM spend",
    "unions": lambda n: f"SELECT 1 FROM spend{' UNION SELECT 1 FROM spend' * n}",
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_deep_nesting_is_refused_and_ordinary_nesting_is_not(client: Client, nesting: str) -> None:
    assert client.query(NESTINGS[nesting](10), limit=1).json()["rows"]
    started = time.monotonic()
    client.query(NESTINGS[nesting](9000), limit=1).error(422, "limit_exceeded")
    assert time.monotonic() - started < QUERY_SECONDS + 1
    assert client.select(COUNT) == [(CUSTOMERS,)]


def test_a_long_list_is_not_nesting(client: Client) -> None:
    keys = range(0, CUSTOMERS, 8)
    places = ", ".join(f"${n + 1}" for n in range(len(keys)))
    sql = f"SELECT COUNT(*) FROM spend WHERE customer IN ({places})"
    assert client.select(sql, *keys) == [(len(keys),)]
    alternatives = " OR ".join(f"customer = {key}" for key in keys)
    assert client.select(f"SELECT COUNT(*) FROM spend WHERE {alternatives}") == [(len(keys),)]


def test_overload_is_refused_at_once_while_lookups_and_ingestion_go_on(
    job: Job, client: Client
) -> None:
    (orders,) = job.sources
    with ThreadPoolExecutor(3) as pool:
        started = time.monotonic()
        queries = [pool.submit(client.query, SLOW) for _ in range(3)]
        refusal = next(as_completed(queries)).result()
        assert time.monotonic() - started < QUERY_SECONDS / 2
        refusal.error(429, "overloaded")
        assert int(refusal.headers["Retry-After"]) >= 0

        orders.produce([{"customer": 7, "cents": 1}])
        assert job.rows("spend", customer=7)[0]["orders"] == 2
        assert client.select("SELECT orders FROM spend WHERE customer = $1", 7) == [(2,)]
        assert sum(query.done() for query in queries) == 1
    assert sorted(query.result().status for query in queries) == [422, 422, 429]
    assert client.select(COUNT) == [(CUSTOMERS,)]


def test_a_waiting_query_does_not_hold_a_place(unstarted_server: Server, orders: Source) -> None:
    unstarted_server.limit(concurrent_queries=1, queued_queries=1)
    unstarted_server.start()
    client = unstarted_server.client
    submit(unstarted_server, SPEND, orders).wait_for_state("live")
    first_record = f"{orders.topic.name}:0:0"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(client.select, COUNT, wait_for=first_record)
        client.query(COUNT, wait_for=first_record, timeout_ms=200).error(503, "too_stale")
        assert client.select(COUNT) == [(0,)]
        place(orders, 1)
        assert waiting.result() == [(1,)]
