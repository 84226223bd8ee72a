"""Holding a server to what Spark read, and to keeping credentials to itself."""

from collections import Counter

from harness.events import multiset
from harness.job import Job, submit
from harness.server import Server
from harness.spark import Reading


def answer(server: Server, definitions: str, query: str) -> Counter[str]:
    """The rows of a view that has a job to itself, so that only its columns are read."""
    job = submit(server, f"{definitions} CREATE MATERIALIZED VIEW answer AS {query};", name="read")
    try:
        job.wait_for_state("live")
        return multiset(job.rows("answer"))
    finally:
        job.delete()


def assert_reads_as_spark(server: Server, definitions: str, reading: Reading) -> None:
    for query, rows in reading.answers.items():
        found, expected = answer(server, definitions, query), multiset(rows)
        extra, missing = list(found - expected)[:5], list(expected - found)[:5]
        assert found == expected, f"{query} {reading.options}\nextra {extra}\nmissing {missing}"


def assert_hidden(job: Job, *credentials: str) -> None:
    paths = ["/v1/jobs", job.path, f"{job.path}/views/spend/rows", "/metrics", "/readyz"]
    shown = [*(job.server.client.get(path).text for path in paths), job.server.log()]
    leaks = [text for text in shown if any(secret in text for secret in credentials)]
    assert not leaks, leaks[0]
