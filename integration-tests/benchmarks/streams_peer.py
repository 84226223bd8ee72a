"""Kafka Streams folding a topic into a RocksDB store."""

import shutil
from pathlib import Path

import pyarrow.json

from benchmarks import datasets, duckdb_peer, tools
from benchmarks.answers import fingerprint
from benchmarks.peer import Peer
from benchmarks.processes import Command
from benchmarks.usage import Usage
from benchmarks.workloads.model import Workload


class Streams(Peer):
    def command(self, directory: Path) -> Command:
        java = tools.java(tools.jvm_classpath("streams"), directory.parent)
        return [*java, "thawline.bench.StreamsQuery", self.testbed.broker.address]

    def run(self, system: str, workload: Workload, timeout: float | None) -> Usage:
        (table,) = workload.tables
        topic = self.testbed.broker.history_topic(table)
        child, directory = self.process()
        state, rows = directory / "state", directory / "rows.jsonl"
        request = [workload.streams_topology, topic, datasets.stored(table).rows, state]
        usage, _ = self.exchange("\t".join(map(str, request)), timeout)
        child.tell(str(rows))
        child.report()
        found = fingerprint(pyarrow.json.open_json(rows))
        shutil.rmtree(state)
        rows.unlink()
        self.testbed.broker.delete_passing_topics()
        duckdb_peer.answer(self.testbed, workload).check("Kafka Streams", found)
        return usage
