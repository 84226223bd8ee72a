"""Serving a table of accounts by key, SQL and MCP, idle and under ingest, with a key required."""

import json
import random
import re
import secrets
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

from benchmarks import load, serving_peers, thawline
from benchmarks.answers import WrongAnswerError
from benchmarks.broker import loadgen
from benchmarks.datasets import Table
from benchmarks.load import KEY, Request, Store
from benchmarks.processes import output_of
from benchmarks.report import Goal, Measurement, against, progress
from benchmarks.results import THAWLINE
from benchmarks.testbed import Testbed
from benchmarks.thawline import JOB, VIEW
from benchmarks.usage import peak_resident_bytes
from harness.client import Json
from harness.job import Job

LOOKUPS_OVER_HEALTHZ = Goal("at least", 0.6)
SQL_OVER_LOOKUPS = Goal("at least", 0.5)
MCP_OVER_LOOKUPS = Goal("at least", 0.25)
STREAMS_OVER_OURS = Goal("at most", 0.5)
LOOKUP_P99_MS = Goal("at most", 1)
FRESHNESS_P99_MS = Goal("at most", 20)
SMALL_MEMORY_MIB = 128
COMPARED_ANSWERS = 200

# loadgen generates the rows.
ACCOUNTS = Table("accounts", "account_id BIGINT, balance BIGINT, version BIGINT", "", "account_id")


def _post(path: str, body: Json, accept: str = "application/json") -> Request:
    return Request(path, json.dumps(body).replace(f'"{KEY}"', KEY), accept)


LOOKUP = Request(f"/v1/jobs/{JOB}/views/{VIEW}/rows?account_id={KEY}")
SQL_QUERY = _post(
    "/v1/query", {"sql": f"SELECT * FROM {JOB}.{VIEW} WHERE account_id = $1", "params": [KEY]}
)
MCP_LOOKUP = _post(
    "/mcp",
    {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {
            "name": "lookup",
            "arguments": {"job": JOB, "view": VIEW, "where": {"account_id": KEY}},
        },
    },
    accept="application/json, text/event-stream",
)


def serving(testbed: Testbed) -> Iterator[Measurement]:
    ours = None
    if THAWLINE in testbed.systems:
        ours = yield from _thawline(testbed)
    if "streams" in testbed.systems:
        lookups, *latencies = serving_peers.kafka_streams(testbed, _seeded_topic(testbed))
        yield against(lookups, ours, "x Thawline's rate", STREAMS_OVER_OURS)
        yield from latencies
    if "redis" in testbed.systems:
        yield from serving_peers.redis(testbed)


def _seeded_topic(testbed: Testbed) -> str:
    """Each system gets its own, so that none has another's updates left to read."""
    accounts = load.account_count(testbed)
    progress(f"producing {accounts:,} accounts")
    topic = testbed.broker.new_topic(ACCOUNTS.name)
    output_of(loadgen("seed", **testbed.broker.topic_flags(topic), count=accounts))
    return topic


def _thawline(testbed: Testbed) -> Generator[Measurement, None, Measurement]:
    """Return the throughput of lookups when the state fits the cache."""
    topic = _seeded_topic(testbed)
    admin_key = f"bench:{secrets.token_hex(16)}"
    table = thawline.kafka_table(ACCOUNTS, testbed.broker.address, topic)

    def ready(job: Job, name: str) -> Store:
        thawline.await_rows(job, _limit=1, _wait_for=testbed.broker.last_positions(topic))
        return Store(name, job.server.url, LOOKUP, topic, f"Bearer {admin_key}")

    with testbed.scratch() as directory:
        with thawline.serve(directory, admin_key=admin_key) as job:
            thawline.submit(job, thawline.script([table], f"SELECT * FROM {ACCOUNTS.name}"))
            store = ready(job, "Thawline")
            healthz = load.throughput(testbed, store, "/healthz", Request("/healthz"))
            yield healthz
            lookups = _lookups(testbed, job, store)
            yield against(lookups, healthz, "x /healthz", LOOKUPS_OVER_HEALTHZ)
            for what, request, rows_of, goal in (
                ("SQL point query", SQL_QUERY, _rows_of_query, SQL_OVER_LOOKUPS),
                ("MCP lookup", MCP_LOOKUP, _rows_of_tool_call, MCP_OVER_LOOKUPS),
            ):
                _compare_with_lookups(testbed, job, request, rows_of)
                rate = load.throughput(testbed, store, what, request)
                yield against(rate, lookups, "x key lookups", goal)
            yield from load.latency(testbed, store, LOOKUP_P99_MS, FRESHNESS_P99_MS)

        with thawline.serve(directory, thawline.memory_flags(SMALL_MEMORY_MIB), admin_key) as job:
            store = ready(job, f"Thawline, --memory {SMALL_MEMORY_MIB}MiB")
            yield against(_lookups(testbed, job, store), lookups, "x the rate in memory")
            yield from load.latency(testbed, store)
    return lookups


def _lookups(testbed: Testbed, job: Job, store: Store) -> Measurement:
    lookups = load.throughput(testbed, store, "key lookup", LOOKUP)
    peak = peak_resident_bytes(job.server.process.pid)
    return replace(lookups, peak_resident_bytes=peak, note=thawline.describe_state(job))


def _compare_with_lookups(
    testbed: Testbed, job: Job, request: Request, rows_of: Callable[[str], list[Json]]
) -> None:
    """wrk sees only statuses, and both an empty answer and a tool's error come with 200."""
    assert request.body
    for account in random.choices(range(load.account_count(testbed)), k=COMPARED_ANSWERS):
        expected = job.read(VIEW, account_id=account).json()["rows"]
        headers = {
            "Authorization": job.server.client.authorization or "",
            "Content-Type": "application/json",
            "Accept": request.accept,
        }
        with closing(HTTPConnection(urlsplit(job.server.url).netloc, timeout=60)) as http:
            http.request("POST", request.path, request.body.replace(KEY, str(account)), headers)
            response = http.getresponse()
            text = response.read().decode()
        if response.status != 200 or len(expected) != 1 or rows_of(text) != expected:
            raise WrongAnswerError(f"{request.path} gave {text}, and a lookup {expected}")


def _rows_of_query(body: str) -> list[Json]:
    rows: list[Json] = json.loads(body)["rows"]
    return rows


def _rows_of_tool_call(body: str) -> list[Json]:
    """The reply is JSON, bare or as the last event of a stream."""
    reply = json.loads(re.split(r"(?m)^data:", body)[-1].strip().splitlines()[0])
    if "result" not in reply or reply["result"].get("isError"):
        raise WrongAnswerError(f"the tool call failed: {body}")
    return _rows_of_query(reply["result"]["content"][0]["text"])
