"""Warming a view from an Iceberg history: from the submit to the first right lookup."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

from benchmarks import datasets, duckdb_peer, flink_peer, thawline, workloads
from benchmarks.answers import Answer
from benchmarks.datasets import StoredTable
from benchmarks.processes import MIB, peak_resident_bytes
from benchmarks.report import Goal, Measurement, against, progress
from benchmarks.testbed import THAWLINE, Testbed
from benchmarks.workloads import Workload, scaled
from harness.lake import CATALOG, NAMESPACE, Lake

FLINK_OVER_OURS = Goal("at least", 15)
GROUP_BY_OVER_DUCKDB = Goal("at most", 3)
SKEWED_OVER_EVEN = Goal("at most", 1.5)
GROUP_BY_BUDGET_MIB = 512
GROUP_BY_RESIDENT_OVER_BUDGET = Goal("at most", 1.5)
LARGE_JOIN_BUDGET_MIB = 256
LARGE_JOIN_RESIDENT_OVER_BUDGET = Goal("at most", 1.25)
LARGE_JOIN_STATE_OVER_BUDGET = Goal("at least", 10)


@dataclass(frozen=True)
class Warmed:
    time: Measurement
    state_bytes: int


def group_by(testbed: Testbed) -> Iterator[Measurement]:
    rows, keys = scaled(20_000_000, testbed.scale), scaled(5_000_000, testbed.scale)
    even = History(testbed, workloads.group_by(rows, keys), testbed.runs)
    ours = yield from _beside_peers(even, GROUP_BY_OVER_DUCKDB)
    if ours is None:
        return
    tight = even.warm(f"Thawline, --memory {GROUP_BY_BUDGET_MIB}MiB", GROUP_BY_BUDGET_MIB).time
    yield against(tight, ours, "x the time in memory")
    yield _resident(tight, GROUP_BY_BUDGET_MIB, GROUP_BY_RESIDENT_OVER_BUDGET)
    skewed = History(testbed, workloads.group_by(rows, keys, skewed=True))
    hot = skewed.warm("Thawline, half of the rows on one key").time
    yield against(hot, ours, "x the even time", SKEWED_OVER_EVEN)


def tpch_join(testbed: Testbed) -> Iterator[Measurement]:
    return _beside_peers(History(testbed, workloads.tpch_join(testbed.scale), testbed.runs))


def latest_row(testbed: Testbed) -> Iterator[Measurement]:
    return _beside_peers(History(testbed, workloads.latest_row(testbed.scale), testbed.runs))


def top_n(testbed: Testbed) -> Iterator[Measurement]:
    return _beside_peers(History(testbed, workloads.top_n(testbed.scale), testbed.runs))


def large_join(testbed: Testbed) -> Iterator[Measurement]:
    """Run once, as it is long and its goals are about memory."""
    history = History(testbed, workloads.large_join(testbed.scale))
    if "duckdb" in testbed.systems:
        yield history.duckdb
    if THAWLINE in testbed.systems:
        budget = LARGE_JOIN_BUDGET_MIB
        warmed = history.warm(f"Thawline, --memory {budget}MiB", budget, runs=1)
        yield warmed.time
        yield _resident(warmed.time, budget, LARGE_JOIN_RESIDENT_OVER_BUDGET)
        state = Measurement("its operators' state", [warmed.state_bytes / MIB], "MiB")
        yield against(state, budget, "x the budget", LARGE_JOIN_STATE_OVER_BUDGET)


class History:
    """A workload whose rows are all in the lake, and DuckDB's answer to it."""

    def __init__(self, testbed: Testbed, workload: Workload, duckdb_runs: int = 1) -> None:
        self.testbed = testbed
        self.workload = workload
        self.tables = [datasets.stored(table) for table in workload.tables]
        sources = {t.table.name: f"FROM '{t.parquet_directory}/*.parquet'" for t in self.tables}
        runs = duckdb_runs if "duckdb" in testbed.systems else 1
        self.duckdb, self.answer = duckdb_peer.run(testbed, workload, sources, runs)

    def warm(
        self, subject: str, memory_mib: int = thawline.DEFAULT_MEMORY_MIB, runs: int | None = None
    ) -> Warmed:
        with self.testbed.scratch() as directory:
            definitions = self.definitions(Lake(directory / "lake"))
            sql = thawline.script(definitions, self.workload.query)
            return time_warming(
                self.testbed, subject, sql, self.workload.key, self.answer, memory_mib, runs
            )

    def definitions(self, lake: Lake) -> list[str]:
        return [lake.ddl(), *lake_definitions(self.testbed, lake, self.tables)]


def lake_definitions(testbed: Testbed, lake: Lake, tables: list[StoredTable]) -> list[str]:
    """Put the cached tables into `lake`, give each a topic, and return their DDL."""
    statements = []
    for stored in tables:
        name = stored.table.name
        lake.catalog.register_table((NAMESPACE, name), stored.metadata_location)
        topic = testbed.filled_topic(name, stored.rows)
        history = f"{CATALOG}.{NAMESPACE}.{name}"
        statements.append(thawline.table_ddl(stored.table, testbed.kafka.address, topic, history))
    return statements


def time_warming(
    testbed: Testbed,
    subject: str,
    sql: str,
    key: list[str],
    expected: Answer,
    memory_mib: int = thawline.DEFAULT_MEMORY_MIB,
    runs: int | None = None,
) -> Warmed:
    """Each run has a new server. All check one lookup, and the first also reads the whole view."""
    seconds, peak = [], 0
    for run in range(runs or testbed.runs):
        with testbed.scratch() as directory, thawline.serve(directory, memory_mib) as job:
            seconds.append(thawline.seconds_to_warm(job, sql, key, expected))
            progress(f"{subject}: {seconds[-1]:.2f} s")
            peak = max(peak, peak_resident_bytes(job.server.process.pid))
            if run == 0:
                note, state_bytes = thawline.describe_state(job), thawline.state_bytes(job)
                thawline.check_view(job, expected)
    time = Measurement(subject, seconds, "s", peak_resident_bytes=peak, note=note)
    return Warmed(time, state_bytes)


def _beside_peers(
    history: History, duckdb_goal: Goal | None = None
) -> Generator[Measurement, None, Measurement | None]:
    """Yield every system's time, and return Thawline's."""
    testbed = history.testbed
    duckdb = history.duckdb if "duckdb" in testbed.systems else None
    ours = history.warm("Thawline").time if THAWLINE in testbed.systems else None
    if ours:
        yield against(ours, duckdb, "x DuckDB's time", duckdb_goal)
    if duckdb:
        yield duckdb
    if "flink" in testbed.systems:
        flink = flink_peer.run(testbed, history.workload, history.tables, history.answer)
        yield against(flink, ours, "x Thawline's time", FLINK_OVER_OURS)
    return ours


def _resident(warmed: Measurement, budget_mib: int, goal: Goal) -> Measurement:
    assert warmed.peak_resident_bytes
    resident = Measurement("its peak resident memory", [warmed.peak_resident_bytes / MIB], "MiB")
    return against(resident, budget_mib, "x the budget", goal)
