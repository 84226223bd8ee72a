"""Load on a store of accounts: as much as it takes (wrk), and at a fixed rate (loadgen)."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks import tools
from benchmarks.broker import loadgen
from benchmarks.processes import output_of, running
from benchmarks.report import Goal, Measurement, number, progress
from benchmarks.testbed import Testbed
from benchmarks.workloads.generators import scaled

KEY = "<key>"
CONNECTIONS = 64
THROUGHPUT_SECONDS = 3
WARM_UP_SECONDS = 20
LATENCY_SECONDS = 10
LOOKUPS_PER_SECOND = 10_000
RECORDS_PER_SECOND = 20_000


@dataclass(frozen=True)
class Request:
    """`path` or `body` has KEY where a random account's id goes."""

    path: str
    body: str | None = None
    accept: str = "application/json"


@dataclass(frozen=True)
class Store:
    """A running system. It follows `topic`, or with None is written to directly."""

    name: str
    url: str
    lookup: Request
    topic: str | None = None
    authorization: str = "none"


def account_count(testbed: Testbed) -> int:
    return scaled(10_000_000, testbed.scale)


def throughput(testbed: Testbed, store: Store, what: str, request: Request) -> Measurement:
    """A first run warms caches and compilers, and is not counted."""
    progress(f"{store.name}: {what}")
    headers = [f"Authorization: {store.authorization}", f"Accept: {request.accept}"]
    arguments = [str(account_count(testbed)), request.path]
    if request.body:
        headers.append("Content-Type: application/json")
        arguments.append(request.body)
    command = [
        tools.program("wrk", "wrk"),
        "--threads=1",
        f"--connections={CONNECTIONS}",
        f"--duration={THROUGHPUT_SECONDS}s",
        f"--script={tools.SOURCES / 'random_keys.lua'}",
        *(f"--header={header}" for header in headers),
    ]
    rates = []
    for _ in range(1 + testbed.runs):
        report = json.loads(output_of([*command, store.url, "--", *arguments]).splitlines()[-1])
        if report["failed"]:
            raise RuntimeError(f"{store.name}, {what}: some requests failed: {report}")
        rates.append(report["requests"] / report["seconds"])
    return Measurement(f"{store.name}, {what}", rates[1:], "requests/s")


def latency(
    testbed: Testbed,
    store: Store,
    lookup_goal: Goal | None = None,
    freshness_goal: Goal | None = None,
) -> Iterator[Measurement]:
    """Look accounts up while others are updated. Every answer is checked."""
    progress(f"{store.name}: latency under ingest")
    flags: dict[str, object] = {
        "url": store.url + store.lookup.path.removesuffix(KEY),
        "authorization": store.authorization,
        "count": account_count(testbed),
    }
    if store.topic:
        flags |= testbed.broker.topic_flags(store.topic)
    # The first round warms the write paths, the broker's too, and is not counted.
    for seconds in (WARM_UP_SECONDS, LATENCY_SECONDS):
        flags["duration"] = f"{seconds}s"
        ingest = loadgen("ingest", **flags, rate=RECORDS_PER_SECOND)
        with testbed.scratch() as directory, running(ingest, directory / "ingest.log") as writer:
            reads = json.loads(output_of(loadgen("lookups", **flags, rate=LOOKUPS_PER_SECOND)))
            writes = writer.report()

    note = (
        f"p50 {number(reads['latency']['p50_ms'])} ms; {LOOKUPS_PER_SECOND:,} lookups/s beside "
        f"{number(writes['records_per_second'])} records/s; "
        f"includes sending late, p99 {number(reads['sent_late']['p99_ms'])} ms"
    )
    p99 = [reads["latency"]["p99_ms"]]
    yield Measurement(f"{store.name}, lookup p99", p99, "ms", goal=lookup_goal, note=note)
    if store.topic:
        freshness = writes["freshness"]
        yield Measurement(
            f"{store.name}, acknowledged to visible p99",
            [freshness["p99_ms"]],
            "ms",
            goal=freshness_goal,
            note=f"p50 {number(freshness['p50_ms'])} ms; {freshness['samples']:,} samples",
        )
