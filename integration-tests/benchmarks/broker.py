"""A Kafka broker whose filled topics outlast the invocation, so that each is written once."""

import fcntl
import os
import secrets
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress

import pyarrow as pa
from confluent_kafka import KafkaException

from benchmarks import datasets, tools
from benchmarks.datasets import PARTITIONS, Table
from benchmarks.processes import Command, output_of
from benchmarks.report import progress
from harness.kafka import Kafka, Topic
from harness.waiting import wait_until

KEPT = "kept-"
DIRECTORY = tools.BENCH_CACHE / "kafka"


class Broker:
    """Runs until `cleanup` closes. Only topics whose names start with KEPT are there next time."""

    def __init__(self, cleanup: ExitStack) -> None:
        DIRECTORY.mkdir(parents=True, exist_ok=True)
        progress("starting Kafka, once no other invocation is using it")
        fcntl.flock(cleanup.enter_context((DIRECTORY / "lock").open("w")), fcntl.LOCK_EX)
        # The broker's default options favour a quick start over speed.
        os.environ.setdefault("THAWLINE_KAFKA_JAVA_OPTS", "-Xms1g -Xmx1g")
        # Kafka Streams' threads must join together, or tasks move away from their stores.
        os.environ.setdefault("THAWLINE_KAFKA_PROPERTIES", "group.initial.rebalance.delay.ms=1000")
        self.kafka = Kafka(DIRECTORY)
        # An invocation that was killed leaves its broker running.
        self.kafka.stop()
        cleanup.enter_context(self.kafka)
        cleanup.callback(self.delete_passing_topics)
        self.address = self.kafka.address
        self._complete: set[str] = set()

    def new_topic(self, prefix: str) -> str:
        return self.kafka.topic(f"{prefix}-{secrets.token_hex(4)}", PARTITIONS).name

    def seam_topic(self, table: Table) -> str:
        """A topic that ends exactly where the table's lake does."""
        rows = datasets.stored(table).rows
        name = f"{KEPT}seam-{table.name}-{rows}"
        return self._kept(name, rows, lambda: self.fill(name, rows))

    def history_topic(self, table: Table) -> str:
        """A topic with all of the table's rows."""
        name = KEPT + table.identity
        return self._kept(name, datasets.stored(table).rows, lambda: self.produce(name, table))

    def emptied_history_topic(self, table: Table) -> str:
        """The next call of `history_topic` fills it again."""
        name = KEPT + table.identity
        self._complete.discard(name)
        self._empty(name)
        return name

    def fill(self, topic: str, records: int) -> None:
        progress(f"filling {topic} up to its seam")
        output_of(loadgen("fill", **self.topic_flags(topic), count=records))

    def produce(self, topic: str, table: Table, rows: range | None = None) -> None:
        """Append these rows of a table, or all, as JSON records."""
        records = datasets.json_records(table, rows)
        progress(f"producing to {topic}")
        command = loadgen("produce", **self.topic_flags(topic))
        with subprocess.Popen(command, stdin=subprocess.PIPE) as producer:
            assert producer.stdin
            shutil.copyfileobj(pa.input_stream(records, "zstd"), producer.stdin, 1 << 20)
        if producer.returncode:
            raise subprocess.CalledProcessError(producer.returncode, command)

    def last_positions(self, topic: str) -> list[str]:
        """Each partition's last record, as `_wait_for` spells it."""
        return [f"{topic}:{p}:{end - 1}" for p, end in enumerate(self._ends(topic)) if end]

    def topic_flags(self, topic: str) -> dict[str, object]:
        return {"brokers": self.address, "topic": topic, "partitions": PARTITIONS}

    def delete_passing_topics(self) -> None:
        if passing := [name for name in self._names() if not name.startswith((KEPT, "__"))]:
            for deletion in self.kafka.admin.delete_topics(passing).values():
                deletion.result()

    def _kept(self, name: str, records: int, write: Callable[[], None]) -> str:
        if name not in self._complete:
            if name not in self._names() or sum(self._ends(name)) != records:
                self._empty(name)
                write()
            self._complete.add(name)
        return name

    def _empty(self, name: str) -> None:
        """A topic that is empty already stays, since paused jobs may know its id."""
        if name not in self._names():
            self.kafka.create([self._topic(name)])
        elif any(self._ends(name)):
            self._topic(name).recreate()

    def _names(self) -> list[str]:
        return list(self.kafka.admin.list_topics(timeout=60).topics)

    def _ends(self, name: str) -> list[int]:
        def ends() -> list[int] | None:
            # A broker that has just started refuses until it has loaded the partitions.
            with suppress(KafkaException):
                return list(map(self._topic(name).end, range(PARTITIONS)))
            return None

        return wait_until(ends, f"the ends of {name}")

    def _topic(self, name: str) -> Topic:
        return Topic(self.kafka, name, PARTITIONS, {})


def loadgen(command: str, **flags: object) -> Command:
    return [tools.loadgen(), *(f"-{name}={value}" for name, value in flags.items()), command]
