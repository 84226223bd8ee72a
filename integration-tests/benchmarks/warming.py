"""Thawline's timed runs. Each has a new server, and ends with the first lookup that is answered."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks import duckdb_peer, thawline
from benchmarks.answers import WrongAnswerError
from benchmarks.report import progress
from benchmarks.results import Timing
from benchmarks.testbed import Testbed
from benchmarks.usage import Meter
from benchmarks.workloads.model import Workload
from harness.client import Json
from harness.job import Job


def warm(
    testbed: Testbed, workload: Workload, flags: Sequence[str] = (), sql: str | None = None
) -> Timing:
    """Time from the submit. `flags` go to `thawline serve`. `sql` replaces the lake's script."""
    sql = sql or thawline.lake_script(testbed.broker, workload)
    runs = _Runs(testbed, workload)
    for _ in range(testbed.runs):
        with testbed.scratch() as directory, thawline.serve(directory, flags) as job:
            with Meter(job.server.process.pid, job.server.data_dir) as meter:
                thawline.submit(job, sql)
                first = thawline.await_rows(job, _limit=1)
            runs.add(job, meter, first)
    return runs.timing


def leave_paused(directory: Path, sql: str) -> None:
    """Keep in `directory` a job that has been live on empty topics."""
    with thawline.serve(directory) as job:
        thawline.submit(job, sql)
        job.wait_for_state("live")
        job.pause()


def catch_up(testbed: Testbed, workload: Workload, paused: Path) -> Timing:
    """Time copies of a paused job, from their resume until they have applied their topics."""
    broker = testbed.broker
    ends = [p for t in workload.tables for p in broker.last_positions(broker.history_topic(t))]
    runs = _Runs(testbed, workload)
    for _ in range(testbed.runs):
        with testbed.scratch() as directory:
            shutil.copytree(paused, directory, dirs_exist_ok=True)
            with thawline.serve(directory) as job:
                job.wait_for_state("paused")
                with Meter(job.server.process.pid, job.server.data_dir) as meter:
                    job.resume()
                    first = thawline.await_rows(job, _limit=1, _wait_for=ends)
                runs.add(job, meter, first)
    return runs.timing


class _Runs:
    """The first run's whole view must be right, and every run's first lookup must agree with it."""

    def __init__(self, testbed: Testbed, workload: Workload) -> None:
        self.timing = Timing(is_checked=testbed.checks_answers)
        self._expected = duckdb_peer.answer(testbed, workload) if testbed.checks_answers else None
        self._first_rows: list[Json] = []

    def add(self, job: Job, meter: Meter, first_rows: list[Json]) -> None:
        progress(f"  {meter.usage.seconds:.2f} s")
        if not self.timing.runs:
            self.timing.state_bytes = thawline.state_bytes(job)
            if self._expected:
                thawline.check_view(job, self._expected)
            self._first_rows = thawline.await_rows(job, _limit=1)
        if first_rows != self._first_rows:
            raise WrongAnswerError(f"the first lookup gave {first_rows}, not {self._first_rows}")
        self.timing.runs.append(meter.usage)
