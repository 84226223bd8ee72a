"""Flink, streaming on RocksDB or in batch mode, over the lake's Parquet files or a topic."""

import os
from pathlib import Path

from benchmarks import datasets, duckdb_peer, thawline, tools
from benchmarks.answers import Fingerprint
from benchmarks.datasets import Table
from benchmarks.peer import Peer
from benchmarks.processes import Command
from benchmarks.testbed import Testbed
from benchmarks.usage import Usage
from benchmarks.workloads.model import Workload
from harness.environment import LOOPBACK
from harness.sql import with_clause

SLOTS = str(len(os.sched_getaffinity(0)))
OPTIONS = {
    "jobmanager.bind-host": LOOPBACK,
    "jobmanager.rpc.address": LOOPBACK,
    "taskmanager.bind-host": LOOPBACK,
    "taskmanager.host": LOOPBACK,
    "rest.address": LOOPBACK,
    "rest.bind-address": LOOPBACK,
    "rest.bind-port": "0",
    "restart-strategy.type": "none",
    "table.local-time-zone": "UTC",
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


class Flink(Peer):
    """One cluster serves as both `flink` and `flink-batch`."""

    def __init__(self, testbed: Testbed, *, from_kafka: bool) -> None:
        super().__init__(testbed)
        self._from_kafka = from_kafka

    def command(self, directory: Path) -> Command:
        # The jars and libraries that it unpacks are not a query's disk.
        java = tools.java(tools.flink_classpath(), directory.parent)
        options = OPTIONS | {"state.backend.rocksdb.localdir": str(directory)}
        options["io.tmp.dirs"] = str(directory)
        return [*java, "thawline.bench.FlinkQuery", *_assignments(options)]

    def run(self, system: str, workload: Workload, timeout: float | None) -> Usage:
        is_batch = system == "flink-batch"
        tables = [self._table(table, is_batch) for table in workload.tables]
        script = self.process()[1].with_name("query.sql")
        script.write_text("\n".join([*tables, workload.query]))
        options = {"execution.runtime-mode": "BATCH" if is_batch else "STREAMING"}
        request = "\t".join([str(script), *_assignments(options | workload.flink_options)])
        usage, report = self.exchange(request, timeout)
        duckdb_peer.answer(self.testbed, workload).check("Flink", Fingerprint(**report))
        return usage

    def _table(self, table: Table, is_batch: bool) -> str:
        if not self._from_kafka:
            return _file_table(table, is_batch)
        broker = self.testbed.broker
        bounds = {"scan.bounded.mode": "latest-offset"}
        if not table.primary_key:
            bounds["scan.startup.mode"] = "earliest-offset"
        return thawline.kafka_table(table, broker.address, broker.history_topic(table), bounds)


def _file_table(table: Table, is_batch: bool) -> str:
    columns, path = table.columns, datasets.stored(table).parquet_directory
    if is_batch:
        columns += ", kafka_offset BIGINT"
    elif table.event_time:
        # A watermark would drop the rows of a second file as late.
        columns += f", {table.event_time.watermark}"
        path = str(datasets.in_one_file(table))
    files = {"connector": "filesystem", "format": "parquet", "parquet.utc-timezone": "true"}
    view = table.view("kafka_offset" if is_batch else "PROCTIME()")
    options = with_clause(files | {"path": path})
    return f"CREATE TABLE {table.log_name} ({columns}) {options};\n{view};"


def _assignments(options: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in options.items()]
