"""DuckDB writing a query's result once, sorted by key, to Parquet: the limit, and the reference."""

import json
import sys
from dataclasses import astuple
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import datasets, duckdb_child, tools
from benchmarks.answers import Fingerprint, fingerprint
from benchmarks.duckdb_dialect import translate
from benchmarks.peer import Peer
from benchmarks.processes import Command
from benchmarks.testbed import Testbed
from benchmarks.usage import Usage
from benchmarks.workloads.model import Workload
from harness.client import Json
from harness.installs import digest

ANSWERS = tools.BENCH_CACHE / "answers"


class DuckDb(Peer):
    needs_warm_up = False

    def command(self, directory: Path) -> Command:
        return [sys.executable, "-m", duckdb_child.__name__, directory]

    def run(self, system: str, workload: Workload, timeout: float | None) -> Usage:
        result = self.process()[1] / "result.parquet"
        usage, _ = self.exchange(json.dumps(_request(workload) | {"result": str(result)}), timeout)
        if not (saved := _saved_answer(workload)).exists():
            ANSWERS.mkdir(exist_ok=True)
            found = fingerprint(pq.ParquetFile(result).iter_batches())
            saved.write_text(json.dumps(astuple(found)))
        # A new process each time, so that its peak memory is one query's.
        self.stop()
        return usage


def answer(testbed: Testbed, workload: Workload) -> Fingerprint:
    if not (saved := _saved_answer(workload)).exists():
        with DuckDb(testbed) as duckdb:
            duckdb.run("duckdb", workload, None)
    return Fingerprint(*json.loads(saved.read_text()))


def _request(workload: Workload) -> Json:
    views = []
    for table in workload.tables:
        files = f"{datasets.stored(table).parquet_directory}/*.parquet"
        views += [f"CREATE VIEW {table.log_name} AS FROM '{files}'", table.view("kafka_offset")]
    query = translate(workload.duckdb_query or workload.query)
    return {"views": views, "query": query, "key": workload.key}


def _saved_answer(workload: Workload) -> Path:
    return ANSWERS / f"{digest(json.dumps(_request(workload)))}.json"
