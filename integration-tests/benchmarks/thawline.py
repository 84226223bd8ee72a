"""Drives Thawline as a user would: writes the script, submits it, and reads the view."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.answers import (
    Answer,
    Fingerprint,
    WrongAnswerError,
    fingerprint,
    from_json,
    schema_of,
)
from benchmarks.datasets import Table
from benchmarks.processes import MIB
from harness.client import Json
from harness.job import PAGE_ROWS_MAX, WAIT_SLICE_MS, Job
from harness.server import Server
from harness.sql import with_clause
from harness.waiting import wait_until

JOB = "bench"
VIEW = "answer"
DEFAULT_MEMORY_MIB = 4096
WARM_TIMEOUT_SECONDS = 3600


def table_ddl(table: Table, brokers: str, topic: str, history: str | None = None) -> str:
    columns = table.columns
    options = {"connector": "kafka", "format": "json"}
    if table.primary_key:
        columns += f", PRIMARY KEY ({table.primary_key}) NOT ENFORCED"
        options = {"connector": "upsert-kafka", "key.format": "json", "value.format": "json"}
    options |= {"topic": topic, "properties.bootstrap.servers": brokers}
    if history:
        options |= {
            "history.table": history,
            "history.partition-column": "kafka_partition",
            "history.offset-column": "kafka_offset",
        }
    return f"CREATE TABLE {table.name} ({columns}) {with_clause(options)};"


def script(definitions: list[str], query: str) -> str:
    return "\n".join([*definitions, f"CREATE MATERIALIZED VIEW {VIEW} AS {query};"])


@contextmanager
def serve(
    directory: Path, memory_mib: int = DEFAULT_MEMORY_MIB, admin_key: str | None = None
) -> Iterator[Job]:
    """Start a server, and give a handle for its one job, which may be yet to submit."""
    environment = {"THAWLINE_ADMIN_KEY": admin_key} if admin_key else {}
    with Server(directory, ["--memory", f"{memory_mib}MiB"], environment) as server:
        try:
            yield Job(server, JOB)
        except Exception as error:
            error.add_note(f"The server's log ends:\n{server.log_tail()}")
            raise


def submit(job: Job, sql: str) -> None:
    job.server.client.submit(job.name, sql).json(201)


def await_rows(job: Job, **query: Any) -> list[Json]:
    """The first answer that is not a refusal to answer yet. It is seen at most 50 ms late."""

    def answer() -> Json | None:
        response = job.read(VIEW, _timeout_ms=WAIT_SLICE_MS, **query)
        if response.status != 503:
            return response.json()
        if (status := job.status())["state"] == "failed":
            raise RuntimeError(f"the job failed: {status['error']}")
        return None

    rows: list[Json] = wait_until(answer, "the view to answer", WARM_TIMEOUT_SECONDS)["rows"]
    return rows


def seconds_to_warm(job: Job, sql: str, key: list[str], expected: Answer) -> float:
    """From the submit to the first lookup that is answered, which must be right."""
    # Writing back what the set-up left in the page cache is not the job's cost.
    os.sync()
    start = time.perf_counter()
    submit(job, sql)
    rows = await_rows(job, **{column: expected.sample[column] for column in key})
    seconds = time.perf_counter() - start
    if rows != [expected.sample]:
        raise WrongAnswerError(f"the first lookup gave {rows}, and DuckDB {expected.sample}")
    return seconds


def check_view(job: Job, expected: Answer) -> None:
    expected.check("Thawline", fingerprint(_pages(job, expected.schema)))


def view_fingerprint(job: Job) -> Fingerprint:
    return fingerprint(_pages(job, schema_of(job.view(VIEW)["columns"])))


def state_bytes(job: Job) -> int:
    return sum(operator["bytes"] for operator in job.status()["operators"])


def disk_bytes(job: Job) -> int:
    total = 0
    for path in job.server.data_dir.rglob("*"):
        # A compaction may delete a file at any moment.
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def describe_state(job: Job) -> str:
    return f"state {state_bytes(job) / MIB:,.0f} MiB, on disk {disk_bytes(job) / MIB:,.0f} MiB"


def _pages(job: Job, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    cursor = None
    while True:
        page = job.read(VIEW, _limit=PAGE_ROWS_MAX, _cursor=cursor).json()
        yield from_json(page["rows"], schema)
        if (cursor := page["next_cursor"]) is None:
            return
