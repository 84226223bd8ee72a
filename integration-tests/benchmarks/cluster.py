"""A bootstrap on one and on two executors, each pinned to a core, beside a local one."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import datasets, duckdb_peer, thawline, warming
from benchmarks.report import Goal, Measurement, against, number, progress
from benchmarks.results import THAWLINE
from benchmarks.testbed import Testbed
from benchmarks.usage import Meter, cpu_seconds, disk_bytes
from benchmarks.workloads import state
from benchmarks.workloads.model import Workload
from harness.bootstrap_cluster import BootstrapCluster

QUERIES = ("group-by", "tpch-join", "latest-row")
ONE_OVER_TWO = Goal("at least", 1.6)
CPU_OVER_LOCAL = Goal("at most", 2)


@dataclass(frozen=True)
class Run:
    seconds: float
    # Of the server, the scheduler and the executors together.
    cpu_seconds: float
    shuffled_bytes: int
    written_bytes: int


def cluster(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    for name in QUERIES:
        workload = state.workloads(testbed.scale)[name]
        local = warming.warm(testbed, workload)
        yield local.as_measurement(f"{name}, local")
        local_cpu = Measurement(f"{name}, local CPU", [r.cpu_seconds for r in local.runs], "s")
        yield local_cpu
        # Taking turns spreads the machine's drift over both.
        pairs = [[_run(testbed, workload, n) for n in (1, 2)] for _ in range(testbed.runs)]
        ones, twos = zip(*pairs, strict=True)
        two = Measurement(f"{name}, two executors", [run.seconds for run in twos], "s")
        yield replace(two, note=_bytes_per_row(workload, twos[0]))
        one = Measurement(f"{name}, one executor", [run.seconds for run in ones], "s")
        yield against(one, two, "x the time of two", ONE_OVER_TWO)
        cpu = Measurement(f"{name}, CPU with two", [run.cpu_seconds for run in twos], "s")
        yield against(cpu, local_cpu, "x the local CPU", CPU_OVER_LOCAL)


def _run(testbed: Testbed, workload: Workload, executors: int) -> Run:
    sql = thawline.lake_script(testbed.broker, workload)
    with testbed.scratch() as directory, BootstrapCluster(directory / "cluster", 0) as cluster:
        for core in sorted(os.sched_getaffinity(0))[:executors]:
            cluster.start_executor(launcher=["taskset", "--cpu-list", str(core)])
        assert cluster.scheduler
        pids = [process.pid for process in [cluster.scheduler, *cluster.executors]]
        with thawline.serve(directory, cluster.server_arguments) as job:
            before = sum(map(cpu_seconds, pids))
            with Meter(job.server.process.pid, job.server.data_dir) as meter:
                thawline.submit(job, sql)
                thawline.await_rows(job, _limit=1)
            cpu = sum(map(cpu_seconds, pids)) - before + meter.usage.cpu_seconds
            progress(f"  {meter.usage.seconds:.2f} s")
            if testbed.checks_answers and executors > 1:
                thawline.check_view(job, duckdb_peer.answer(testbed, workload))
            shuffled = sum(task["sent_bytes"] for task in cluster.finished_tasks())
            written = disk_bytes(job.server.data_dir / "state")
            return Run(meter.usage.seconds, cpu, shuffled, written)


def _bytes_per_row(workload: Workload, run: Run) -> str:
    tables = [datasets.stored(table) for table in workload.tables]
    rows = sum(table.rows for table in tables)
    scanned = sum(disk_bytes(Path(table.parquet_directory)) for table in tables)
    sizes = {"scanned": scanned, "shuffled": run.shuffled_bytes, "written": run.written_bytes}
    each = ", ".join(f"{number(size / rows)} {what}" for what, size in sizes.items())
    return f"{rows:,} rows; bytes a row: {each}"
