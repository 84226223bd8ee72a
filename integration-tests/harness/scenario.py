"""What one test works with: the shared broker, and a lake and a server of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.job import Job, submit
from harness.kafka import Kafka
from harness.lake import Lake
from harness.server import Server
from harness.source import Encoding, Source


@dataclass(frozen=True)
class Scenario:
    kafka: Kafka
    lake: Lake
    server: Server

    def source(
        self,
        name: str,
        columns: str,
        encoding: Encoding = Encoding.APPEND,
        partitions: int = 1,
        config: dict[str, str] | None = None,
    ) -> Source:
        """A table on a new, empty topic."""
        topic = self.kafka.topic(name, partitions, config)
        return Source(name, columns, topic, self.lake, encoding)

    def submit(self, statements: str, *sources: Source, name: str = "shop") -> Job:
        return submit(self.server, statements, *sources, name=name)

    def live(self, statements: str, *sources: Source, name: str = "shop") -> Job:
        """Submit, and wait until the job is live, so that what follows is read as it arrives."""
        job = self.submit(statements, *sources, name=name)
        job.wait_for_state("live")
        return job


@contextmanager
def shared_scenario(kafka: Kafka, server: Server) -> Iterator[Scenario]:
    """Run `server` for the tests of a whole module."""
    with server:
        yield Scenario(kafka, Lake(server.data_dir.with_name("lake")), server)
    assert "panicked at" not in server.log(), server.log_tail()
