"""What the benchmarks of one invocation share: their settings, scratch space and a broker."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from benchmarks import tools
from benchmarks.datasets import PARTITIONS, Table, write_json_lines
from benchmarks.processes import Command, output_of
from benchmarks.report import progress
from harness.kafka import Kafka, Topic

THAWLINE = "thawline"
PEERS = ("duckdb", "flink", "flink-batch", "redis", "streams")


class Testbed:
    """`systems` are those to time. All that is started or written lasts until `cleanup` closes."""

    def __init__(self, cleanup: ExitStack, systems: set[str], scale: float, runs: int) -> None:
        self.systems = systems
        self.scale = scale
        self.runs = runs
        self.queries: set[str] = set()
        self._cleanup = cleanup
        self._filled_topics: dict[tuple[str, int], str] = {}

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A directory in the cache, because /tmp may be memory."""
        tools.BENCH_CACHE.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix="scratch-", dir=tools.BENCH_CACHE))
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    @cached_property
    def kafka(self) -> Kafka:
        return self._cleanup.enter_context(Kafka(self._cleanup.enter_context(self.scratch())))

    def new_topic(self, prefix: str) -> str:
        return self.kafka.topic(prefix, PARTITIONS).name

    def filled_topic(self, prefix: str, records: int) -> str:
        """A topic that ends exactly at the seam of a lake table of this size."""
        if (prefix, records) not in self._filled_topics:
            progress(f"filling {prefix} up to its seam with {records:,} records")
            topic = self.new_topic(prefix)
            output_of(loadgen("fill", **self.topic_flags(topic), count=records))
            self._filled_topics[prefix, records] = topic
        return self._filled_topics[prefix, records]

    def produce(self, topic: str, table: Table, rows: range) -> None:
        """Append these rows of a table as JSON records."""
        progress(f"producing {len(rows):,} records to {topic}")
        with self.scratch() as directory:
            write_json_lines(table, rows, directory / "rows.json")
            with (directory / "rows.json").open() as lines:
                command = loadgen("produce", **self.topic_flags(topic))
                subprocess.run(command, stdin=lines, check=True)

    def last_positions(self, topic: str) -> list[str]:
        """Each partition's last record, as `_wait_for` spells it."""
        ends = map(Topic(self.kafka, topic, PARTITIONS, {}).end, range(PARTITIONS))
        return [f"{topic}:{partition}:{end - 1}" for partition, end in enumerate(ends) if end]

    def topic_flags(self, topic: str) -> dict[str, object]:
        return {"brokers": self.kafka.address, "topic": topic, "partitions": PARTITIONS}


def loadgen(command: str, **flags: object) -> Command:
    return [tools.loadgen(), *(f"-{name}={value}" for name, value in flags.items()), command]
