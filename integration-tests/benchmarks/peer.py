"""Times a peer's process, which runs one query after another.

We send a request on one line. The child prepares, and prints `{}`. We start the clock and send an
empty line. The child works, and prints its report as one line of JSON.
"""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from benchmarks.processes import Child, Command, running
from benchmarks.report import progress
from benchmarks.results import Timing
from benchmarks.testbed import Testbed
from benchmarks.usage import Meter, Usage
from benchmarks.workloads import state
from benchmarks.workloads.model import Workload
from harness.client import Json

# Long enough for a JVM to compile the paths that all queries share.
THROWAWAY = state.group_by(rows=300_000, keys=75_000)


class CutShortError(Exception):
    def __init__(self, usage: Usage) -> None:
        self.usage = usage


class Peer(ABC):
    """Its process starts on first use, and again after a query has failed or been stopped."""

    needs_warm_up = True

    def __init__(self, testbed: Testbed) -> None:
        self.testbed = testbed
        self._lifetime = ExitStack()
        self._started: tuple[Child, Path] | None = None
        self._warm: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def command(self, directory: Path) -> Command: ...

    @abstractmethod
    def run(self, system: str, workload: Workload, timeout: float | None) -> Usage:
        """Run the query once, and check its answer."""

    def time(self, system: str, workload: Workload) -> Timing:
        timing = Timing()
        try:
            if self.needs_warm_up and system not in self._warm:
                self.run(system, THROWAWAY, None)
                self._warm.add(system)
            for _ in range(self.testbed.peer_runs):
                timing.runs.append(self.run(system, workload, self.testbed.peer_timeout_seconds))
                progress(f"  {timing.runs[-1].seconds:.2f} s")
        except CutShortError as cut:
            progress(f"  over {cut.usage.seconds:g} s")
            self.stop()
            return Timing([cut.usage], is_cut_short=True, is_checked=False)
        except Exception:
            self.stop()
            raise
        return timing

    def process(self) -> tuple[Child, Path]:
        """The child, and the directory in which its files count as its disk."""
        if not self._started:
            home = self._lifetime.enter_context(self.testbed.scratch())
            (files := home / "files").mkdir()
            log = home / f"{type(self).__name__}.log"
            self._started = self._lifetime.enter_context(running(self.command(files), log)), files
        return self._started

    def exchange(self, request: str, timeout: float | None) -> tuple[Usage, Json]:
        child, directory = self.process()
        child.tell(request)
        child.report()
        meter = Meter(child.pid, directory)
        try:
            with meter:
                child.tell("")
                report = child.report(timeout)
        except TimeoutError:
            assert timeout
            raise CutShortError(replace(meter.usage, seconds=timeout)) from None
        return meter.usage, report

    def stop(self) -> None:
        self._lifetime.close()
        self._started = None
        self._warm.clear()
