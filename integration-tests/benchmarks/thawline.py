"""Drives Thawline as a user would: writes the script, submits it, and reads the view."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks import datasets
from benchmarks.answers import Fingerprint, fingerprint
from benchmarks.broker import Broker
from benchmarks.datasets import Table
from benchmarks.processes import MIB
from benchmarks.usage import disk_bytes
from benchmarks.workloads.model import Workload
from harness.client import Json
from harness.job import PAGE_ROWS_MAX, WAIT_SLICE_MS, Job
from harness.server import Server
from harness.sql import with_clause

JOB = "bench"
VIEW = "answer"
WARM_TIMEOUT_SECONDS = 3600


def kafka_table(table: Table, brokers: str, topic: str, extra: dict[str, str] | None = None) -> str:
    """The table's DDL and its view, which Flink takes too."""
    columns = table.columns
    options = {"connector": "kafka", "format": "json"}
    if table.event_time:
        columns += f", {table.event_time.watermark}"
    if table.primary_key:
        columns += f", PRIMARY KEY ({table.primary_key}) NOT ENFORCED"
        options = {"connector": "upsert-kafka", "key.format": "json", "value.format": "json"}
    options |= {"topic": topic, "properties.bootstrap.servers": brokers} | (extra or {})
    return f"CREATE TABLE {table.log_name} ({columns}) {with_clause(options)};\n{table.view()};"


def hybrid_table(table: Table, brokers: str, topic: str, history: str | None = None) -> str:
    """Its history is the cached Iceberg table, unless another is named."""
    options = {
        "history.table": history or datasets.stored(table).metadata_location,
        "history.partition-column": "kafka_partition",
        "history.offset-column": "kafka_offset",
    }
    return kafka_table(table, brokers, topic, options)


def script(definitions: list[str], query: str) -> str:
    return "\n".join([*definitions, f"CREATE MATERIALIZED VIEW {VIEW} AS {query};"])


def lake_script(broker: Broker, workload: Workload) -> str:
    tables = [hybrid_table(t, broker.address, broker.seam_topic(t)) for t in workload.tables]
    return script(tables, workload.query)


def kafka_script(broker: Broker, workload: Workload, topic_of: Callable[[Table], str]) -> str:
    tables = [kafka_table(t, broker.address, topic_of(t)) for t in workload.tables]
    return script(tables, workload.query)


def memory_flags(mib: int) -> list[str]:
    return ["--memory", f"{mib}MiB"]


@contextmanager
def serve(
    directory: Path, flags: Sequence[str] = (), admin_key: str | None = None
) -> Iterator[Job]:
    """Start a server, and give a handle for its one job, which may be yet to submit."""
    environment = {"THAWLINE_ADMIN_KEY": admin_key} if admin_key else {}
    with Server(directory, flags, environment) as server:
        try:
            yield Job(server, JOB)
        except Exception as error:
            error.add_note(f"The server's log ends:\n{server.log_tail()}")
            raise


def submit(job: Job, sql: str) -> None:
    job.server.client.submit(job.name, sql).json(201)


def await_rows(job: Job, **query: Any) -> list[Json]:
    """The first answer that is not a refusal to answer yet. It is seen 2% or 50 ms late at most."""
    start = time.monotonic()
    while (response := job.read(VIEW, _timeout_ms=WAIT_SLICE_MS, **query)).status == 503:
        if (status := job.status())["state"] == "failed":
            raise RuntimeError(f"the job failed: {status['error']}")
        if (waited := time.monotonic() - start) > WARM_TIMEOUT_SECONDS:
            raise TimeoutError(f"the view did not answer in {WARM_TIMEOUT_SECONDS} s")
        time.sleep(min(max(0.005, waited / 50), 0.05))
    rows: list[Json] = response.json()["rows"]
    return rows


def check_view(job: Job, expected: Fingerprint) -> None:
    expected.check("Thawline", fingerprint(_batches(job)))


def state_bytes(job: Job) -> int:
    return sum(operator["bytes"] for operator in job.status()["operators"])


def describe_state(job: Job) -> str:
    on_disk = disk_bytes(job.server.data_dir)
    return f"state {state_bytes(job) / MIB:,.0f} MiB, on disk {on_disk / MIB:,.0f} MiB"


def _batches(job: Job) -> Iterator[pa.RecordBatch]:
    client = job.server.client.with_headers(Accept="application/vnd.apache.arrow.stream")
    cursor = None
    while True:
        page = client.get(f"{job.path}/views/{VIEW}/rows", _limit=PAGE_ROWS_MAX, _cursor=cursor)
        assert page.status == 200, page.text
        yield from pa.ipc.open_stream(page.body).read_all().combine_chunks().to_batches()
        if not (cursor := page.headers["Thawline-Next-Cursor"]):
            return
