"""Flink in streaming mode on RocksDB, reading the lake's own Parquet files."""

import os
from dataclasses import replace

from benchmarks import tools
from benchmarks.answers import Answer, Fingerprint
from benchmarks.datasets import StoredTable
from benchmarks.processes import peak_resident_bytes, running
from benchmarks.report import Measurement, progress
from benchmarks.testbed import Testbed
from benchmarks.workloads import Workload
from harness.environment import LOOPBACK
from harness.sql import with_clause

SLOTS = str(len(os.sched_getaffinity(0)))
JAVA_OPTIONS = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"]
OPTIONS = {
    "jobmanager.bind-host": LOOPBACK,
    "jobmanager.rpc.address": LOOPBACK,
    "taskmanager.bind-host": LOOPBACK,
    "taskmanager.host": LOOPBACK,
    "rest.address": LOOPBACK,
    "rest.bind-address": LOOPBACK,
    "rest.bind-port": "0",
    "restart-strategy.type": "none",
    "execution.runtime-mode": "STREAMING",
    "parallelism.default": SLOTS,
    "taskmanager.numberOfTaskSlots": SLOTS,
    "pipeline.object-reuse": "true",
    "state.backend.type": "rocksdb",
    "state.backend.rocksdb.use-bloom-filter": "true",
    # RocksDB alone gets as much as Thawline's whole budget.
    "taskmanager.memory.managed.size": "4g",
    # A collection or a busy machine must not pass for a lost task manager.
    "heartbeat.timeout": "10min",
    "pekko.ask.timeout": "10min",
}


def run(
    testbed: Testbed, workload: Workload, tables: list[StoredTable], expected: Answer
) -> Measurement:
    statements = [*map(_table_ddl, tables), workload.flink_query or workload.query]
    time, answer = execute(testbed, statements, workload.flink_options)
    expected.check("Flink", answer)
    return replace(time, note=f"streaming on RocksDB, Parquet input, {SLOTS} slots, no checkpoints")


def execute(
    testbed: Testbed, statements: list[str], overrides: dict[str, str]
) -> tuple[Measurement, Fingerprint]:
    """The last statement is the query, and its input must end."""
    classpath = tools.flink_classpath()
    progress("Flink")
    options = OPTIONS | overrides
    with testbed.scratch() as directory:
        script = directory / "query.sql"
        script.write_text(";\n".join(statements))
        java = [tools.program("java", "default-jdk-headless"), *JAVA_OPTIONS, "-cp", classpath]
        command = [*java, f"-Djava.io.tmpdir={directory}", "thawline.bench.FlinkQuery", str(script)]
        command += (f"{name}={value}" for name, value in options.items())
        with running(command, directory / "flink.log") as child:
            report = child.report()
            peak = peak_resident_bytes(child.pid)
    subject = f"Flink {tools.FLINK_VERSION}"
    time = Measurement(subject, [report["seconds"]], "s", peak_resident_bytes=peak)
    return time, Fingerprint(report["rows"], report["checksum"])


def _table_ddl(stored: StoredTable) -> str:
    options = {"connector": "filesystem", "format": "parquet", "path": stored.parquet_directory}
    return f"CREATE TABLE {stored.table.name} ({stored.table.columns}) {with_clause(options)}"
