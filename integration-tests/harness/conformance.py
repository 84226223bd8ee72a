"""Runs conformance cases across the seam and across a crash, many at a time on one server.

Each run is a job with topics and lake tables of its own. A batch moves through the steps
together, so that it needs one restart, and a run that fails drops out without stopping the rest.
"""

import random
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from pathlib import Path

from harness.bootstrap_cluster import BootstrapCluster
from harness.cases import Case
from harness.client import Json
from harness.job import Job, script
from harness.kafka import Kafka
from harness.lake import Lake
from harness.server import Server
from harness.source import Encoding, Source
from harness.waiting import TIMEOUT_SECONDS

VIEW = "answer"
OVERLAP_RECORDS = 2


class Seam(Enum):
    """The shares of a table's rows that are in the lake, and in Kafka, at submit."""

    START = (0.0, 0.0)
    MIDDLE = (0.5, 0.6)
    END = (1.0, 1.0)
    NO_LAKE = (None, 0.5)

    def __init__(self, lake_share: float | None, kafka_share: float) -> None:
        self.lake_share = lake_share
        self.kafka_share = kafka_share


@dataclass
class Feed:
    """A source and the rows that it has still to produce."""

    source: Source
    pending: list[Json]

    def produce(self, count: int) -> None:
        self.source.produce(self.pending[:count])
        del self.pending[:count]


@dataclass
class Run:
    """One case with one place for the seam. `error` is the outcome."""

    case: Case
    seam: Seam
    is_on_cluster: bool = False
    feeds: list[Feed] = field(default_factory=list)
    script: str = ""
    error: Exception | None = None
    job: Job = field(init=False)

    def submit(self, server: Server, name: str) -> None:
        for feed in self.feeds:
            self._write_history(feed)
        sources = [feed.source for feed in self.feeds]
        settings = "".join(f"SET '{k}' = '{v}';\n" for k, v in self.case.settings.items())
        view = f"CREATE MATERIALIZED VIEW {VIEW} AS {self.case.query};"
        self.script = settings + script(view, *sources)
        server.client.submit(name, self.script).json(201)
        self.job = Job(server, name, sources)

    def check(self) -> None:
        self.case.check_rows(self.job.rows_now(VIEW))
        self.case.check_columns(self.job.view(VIEW)["columns"])

    def _write_history(self, feed: Feed) -> None:
        total = len(feed.pending)
        feed.produce(int(total * self.seam.kafka_share))
        if self.seam.lake_share is not None:
            archived = feed.source.topic.records[: int(total * self.seam.lake_share)]
            feed.source.archive(archived, rng=random.Random(self.case.name))
            feed.source.expire_archived(OVERLAP_RECORDS)


class Batch:
    """Its runs all bootstrap in the same place."""

    def __init__(self, runs: Sequence[Run], kafka: Kafka, directory: Path) -> None:
        self._runs = runs
        self._kafka = kafka
        self._lake = Lake(directory / "lake")
        self._server = Server(directory)
        self._cluster = BootstrapCluster(directory / "cluster")

    def execute(self) -> None:
        """Leave each run's outcome in its `error`."""
        try:
            with ExitStack() as stack:
                if self._runs[0].is_on_cluster:
                    stack.enter_context(self._cluster).serve(self._server)
                stack.enter_context(self._server)
                self._steps()
        except Exception as error:
            for run in self._healthy():
                run.error = error

    def _steps(self) -> None:
        self._create_sources()
        for number, run in enumerate(self._runs):
            self._attempt(run, partial(run.submit, self._server, f"case_{number}"))
        self._wait_for_all(lambda job, timeout: job.wait_for_state("live", timeout=timeout))
        self._produce_live(share=0.5)
        self._server.restart()
        self._produce_live(share=1.0)
        for run in self._healthy():
            self._attempt(run, run.check)

    def _create_sources(self) -> None:
        tables = [
            (run, table)
            for run in self._runs
            for table in run.case.tables
            if re.search(rf"\b{re.escape(table['name'])}\b", run.case.query)
        ]
        topics = self._kafka.topics("case" for _ in tables)
        for (run, table), topic in zip(tables, topics, strict=True):
            encoding = Encoding(table["format"])
            source = Source(table["name"], table["columns"], topic, self._lake, encoding)
            run.feeds.append(Feed(source, list(table["rows"])))

    def _produce_live(self, share: float) -> None:
        """Produce this share of what is pending, and wait until it is applied.

        With the seam at the start each row waits for the one before it, so that it gets an epoch
        of its own and no change is netted away. The other runs get their rows in one burst.
        """
        single_rows: list[tuple[int, Run, Feed]] = []
        for run in self._healthy():
            for feed in run.feeds:
                count = int(len(feed.pending) * share)
                if run.seam is Seam.START:
                    single_rows += [(turn, run, feed) for turn in range(count)]
                else:
                    feed.produce(count)
        for turn in sorted({turn for turn, _, _ in single_rows}):
            due = [(run, feed) for its_turn, run, feed in single_rows if its_turn == turn]
            for _, feed in due:
                feed.produce(1)
            self._wait_for_all(_catch_up, [run for run, _ in due])
        self._wait_for_all(_catch_up)

    def _wait_for_all(
        self, wait: Callable[[Job, float], object], runs: Sequence[Run] | None = None
    ) -> None:
        """The runs share one deadline, so that many stuck jobs cost no more than one."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for run in self._runs if runs is None else runs:
            if run.error is None:
                self._attempt(run, partial(wait, run.job, max(0, deadline - time.monotonic())))

    def _attempt(self, run: Run, step: Callable[[], object]) -> None:
        try:
            step()
        except Exception as error:
            error.add_note(f"\n{run.script}")
            if self._server.process.poll() is not None:
                error.add_note(f"The batch's server exited:\n{self._server.log_tail()}")
            run.error = error

    def _healthy(self) -> list[Run]:
        return [run for run in self._runs if run.error is None]


def _catch_up(job: Job, timeout: float) -> None:
    job.catch_up(VIEW, timeout)
