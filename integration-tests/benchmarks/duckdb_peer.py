"""DuckDB writing a query's result once, sorted by key, to Parquet: the limit, and the reference.

Run as a module, this is the child process, which keeps DuckDB's memory apart from ours.
"""

import json
import sys
import time

from benchmarks.answers import Answer
from benchmarks.datasets import connect
from benchmarks.processes import peak_resident_bytes, running
from benchmarks.report import Measurement, progress
from benchmarks.testbed import Testbed
from benchmarks.workloads import Workload


def run(
    testbed: Testbed, workload: Workload, sources: dict[str, str], runs: int = 1
) -> tuple[Measurement, Answer]:
    """`sources` has a DuckDB query for each table."""
    progress("DuckDB")
    tables = ", ".join(f"{name} AS NOT MATERIALIZED ({query})" for name, query in sources.items())
    query = workload.duckdb_query or workload.query
    seconds, peak = [], 0
    with testbed.scratch() as directory:
        result = directory / "result.parquet"
        ordered = f"WITH {tables} SELECT * FROM ({query}) ORDER BY {', '.join(workload.key)}"
        command = [sys.executable, "-m", __name__, f"COPY ({ordered}) TO '{result}'"]
        for _ in range(runs):
            with running(command, directory / "duckdb.log") as child:
                seconds.append(child.report()["seconds"])
                peak = max(peak, peak_resident_bytes(child.pid))
        answer = Answer.from_parquet(result)
    note = f"{answer.fingerprint.rows:,} rows, sorted, to Parquet"
    return Measurement("DuckDB", seconds, "s", peak_resident_bytes=peak, note=note), answer


def _time_statement(statement: str) -> None:
    with connect() as database:
        start = time.perf_counter()
        database.execute(statement)
        print(json.dumps({"seconds": time.perf_counter() - start}), flush=True)
    # Stay until the parent has read our peak memory.
    sys.stdin.read()


if __name__ == "__main__":
    _time_statement(sys.argv[1])
