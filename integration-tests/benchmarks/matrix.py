"""The driver: a group's workloads in each mode, by Thawline and then by each peer."""

import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import datasets, thawline, warming
from benchmarks.duckdb_peer import DuckDb
from benchmarks.flink_peer import Flink
from benchmarks.peer import Peer
from benchmarks.processes import MIB
from benchmarks.report import progress
from benchmarks.results import THAWLINE, Cell, Results, Timing, size_name, summary_of
from benchmarks.streams_peer import Streams
from benchmarks.testbed import Testbed
from benchmarks.workloads.model import MODES, Workload

STATE_OVER_BUDGET = 10
LEAST_BUDGET_MIB = 64
# A peer has one way to read a topic, so one run stands for both of these modes.
FROM_KAFKA = ("live", "kafka")
INVOCATION = time.strftime("%Y-%m-%d %H:%M:%S")


class Matrix:
    """Adds to `results` at the testbed's scale. A cell that fails leaves the others to run."""

    def __init__(self, testbed: Testbed, results: Results, workloads: dict[str, Workload]) -> None:
        self._testbed = testbed
        self._results = results
        self._workloads = workloads

    def run(self, modes: list[str]) -> None:
        testbed = self._testbed
        if "lake" in modes:
            # First, since its timed run also gives the reference.
            self._run_peer(DuckDb(testbed), ["duckdb"], ["lake"])
        if THAWLINE in testbed.systems:
            # In this order, `tight` knows the state's size and `kafka` finds its topics filled.
            for mode in MODES:
                if mode in modes or (mode == "lake" and "tight" in modes):
                    self._run_ours(mode)
        if "lake" in modes:
            self._run_peer(Flink(testbed, from_kafka=False), ["flink", "flink-batch"], ["lake"])
        if from_kafka := [mode for mode in FROM_KAFKA if mode in modes]:
            self._run_peer(Flink(testbed, from_kafka=True), ["flink"], from_kafka)
            self._run_peer(Streams(testbed), ["streams"], from_kafka)

    def _run_ours(self, mode: str) -> None:
        with ExitStack() as cleanup:
            chosen = self._in_mode(mode)
            timers = {"lake": self._lake, "tight": self._tight, "kafka": self._kafka}
            if mode == "live":
                directory = cleanup.enter_context(self._testbed.scratch())
                timers[mode] = partial(self._live, directory, self._pause_jobs(directory, chosen))
            for name in chosen:
                self._record(name, [mode], THAWLINE, partial(timers[mode], name))

    def _lake(self, name: str) -> Timing:
        return warming.warm(self._testbed, self._workloads[name])

    def _tight(self, name: str) -> Timing:
        state = self._results.matrix[Cell(name, self._testbed.scale, "lake", THAWLINE)].state_bytes
        if state is None:
            raise RuntimeError("the state's size is unknown, since `lake` failed")
        mib = max(LEAST_BUDGET_MIB, state // STATE_OVER_BUDGET // MIB)
        timing = warming.warm(self._testbed, self._workloads[name], thawline.memory_flags(mib))
        return replace(timing, budget_bytes=mib * MIB)

    def _kafka(self, name: str) -> Timing:
        broker, workload = self._testbed.broker, self._workloads[name]
        sql = thawline.kafka_script(broker, workload, broker.history_topic)
        return warming.warm(self._testbed, workload, sql=sql)

    def _pause_jobs(self, directory: Path, chosen: dict[str, Workload]) -> dict[str, Exception]:
        """All jobs go live before the topics fill, so that one backlog serves them all."""
        broker = self._testbed.broker
        tables = {table for workload in chosen.values() for table in workload.tables}
        topics = {table: broker.emptied_history_topic(table) for table in tables}
        failures = {}
        for name, workload in chosen.items():
            try:
                sql = thawline.kafka_script(broker, workload, topics.__getitem__)
                warming.leave_paused(directory / name, sql)
            except Exception as error:
                failures[name] = error
        return failures

    def _live(self, directory: Path, failures: dict[str, Exception], name: str) -> Timing:
        if name in failures:
            raise failures[name]
        return warming.catch_up(self._testbed, self._workloads[name], directory / name)

    def _run_peer(self, peer: Peer, systems: list[str], modes: list[str]) -> None:
        with peer:
            for system in filter(self._testbed.systems.__contains__, systems):
                for name, workload in self._in_mode(modes[0]).items():
                    if workload.is_run_by(system):
                        self._record(name, modes, system, partial(peer.time, system, workload))

    def _in_mode(self, mode: str) -> dict[str, Workload]:
        return {name: w for name, w in self._workloads.items() if mode in w.modes}

    def _record(self, name: str, modes: list[str], system: str, run: Callable[[], Timing]) -> None:
        scale = self._testbed.scale
        progress(f"{name}, {size_name(scale)}, {' and '.join(modes)}: {system}")
        try:
            records = sum(datasets.stored(table).rows for table in self._workloads[name].tables)
            timing = replace(run(), records=records, invocation=INVOCATION)
        except Exception as error:
            traceback.print_exc()
            timing = Timing(error=summary_of(error))
        for mode in modes:
            self._results.matrix[Cell(name, scale, mode, system)] = timing
