"""Nexmark beside Flink: warm from Iceberg, and live from Kafka. Flink's answer is the reference."""

import os
import re
import shutil
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import datasets, flink_peer, nexmark_data, thawline
from benchmarks.answers import Fingerprint, WrongAnswerError
from benchmarks.datasets import Table
from benchmarks.nexmark_queries import QUERIES, STATEFUL
from benchmarks.processes import peak_resident_bytes
from benchmarks.report import Goal, Measurement, against, progress
from benchmarks.testbed import THAWLINE, Testbed
from benchmarks.warm import lake_definitions
from benchmarks.workloads import MINI_BATCH, scaled
from harness.job import Job
from harness.lake import Lake
from harness.sql import with_clause

EVENTS = 2_000_000
MANY_OVER_FEW_WINDOWS = Goal("at most", 1.5)
# They speed up the aggregates. Without them Flink 2.3 does not retract q9's replaced rows.
MINI_BATCHED = ("q4", "q9", "q15", "q16", "q17")


@dataclass(frozen=True)
class Peer:
    """A way to run Flink. The goals are for its time over ours, on stateful queries."""

    system: str
    title: str
    mode: str
    mean_goal: Goal
    least_goal: Goal
    unable: tuple[str, ...] = ()


WARM_PEERS = [
    Peer("flink", "Flink streaming", "STREAMING", Goal("at least", 20), Goal("at least", 5)),
    Peer("flink-batch", "Flink batch", "BATCH", Goal("at least", 3), Goal("at least", 1), ("q11",)),
]
LIVE_PEERS = [Peer("flink", "Flink", "STREAMING", Goal("at least", 4), Goal("at least", 1))]


def warm(testbed: Testbed) -> Iterator[Measurement]:
    tables = _tables(testbed)
    files = {"connector": "filesystem", "format": "parquet", "parquet.utc-timezone": "true"}
    options = {name: files | {"path": datasets.in_one_file(t)} for name, t in tables.items()}
    comparison = Comparison(testbed, WARM_PEERS, tables, options)
    with testbed.scratch() as directory:
        lake = Lake(directory / "lake")
        stored = [datasets.stored(table) for table in tables.values()]
        ddl = dict(zip(tables, lake_definitions(testbed, lake, stored), strict=True))
        for query in _chosen(testbed):
            runs = Runs()
            for _ in _our_runs(testbed):
                with testbed.scratch() as home, thawline.serve(home) as job:
                    os.sync()
                    start = time.perf_counter()
                    thawline.submit(job, lake.ddl() + _script(query, ddl))
                    thawline.await_rows(job, _limit=1)
                    runs.add(job, time.perf_counter() - start)
            yield from comparison.of(query, runs)
    yield from comparison.summary()


def live(testbed: Testbed) -> Iterator[Measurement]:
    """Jobs go live on empty topics and are paused, so that one backlog serves them all."""
    tables = _tables(testbed)
    brokers = testbed.kafka.address
    topics = {name: testbed.new_topic(name) for name in tables}
    ddl = {name: thawline.table_ddl(t, brokers, topics[name]) for name, t in tables.items()}
    kafka = {"connector": "kafka", "format": "json", "properties.bootstrap.servers": brokers}
    kafka |= {"scan.startup.mode": "earliest-offset", "scan.bounded.mode": "latest-offset"}
    options = {name: kafka | {"topic": topic} for name, topic in topics.items()}
    comparison = Comparison(testbed, LIVE_PEERS, tables, options)
    with testbed.scratch() as directory:
        for query in _chosen(testbed):
            for run in _our_runs(testbed):
                _leave_paused(directory / f"{query}-{run}", _script(query, ddl))
        counts = {name: nexmark_data.row_count(name, _events(testbed)) for name in tables}
        for name, table in tables.items():
            testbed.produce(topics[name], table, range(counts[name]))
        for query in _chosen(testbed):
            ends = [p for name in _read_by(query) for p in testbed.last_positions(topics[name])]
            runs = Runs(records=sum(counts[name] for name in _read_by(query)))
            for run in _our_runs(testbed):
                with thawline.serve(directory / f"{query}-{run}") as job:
                    job.wait_for_state("paused")
                    os.sync()
                    start = time.perf_counter()
                    job.resume()
                    thawline.await_rows(job, _limit=1, _wait_for=ends)
                    runs.add(job, time.perf_counter() - start)
                shutil.rmtree(directory / f"{query}-{run}")
            yield from comparison.of(query, runs)
    yield from comparison.summary()


class Runs:
    """Thawline's runs of one query. The first also has its whole view read."""

    def __init__(self, records: int | None = None) -> None:
        self.records = records
        self.seconds: list[float] = []
        self.peak = 0
        self.answer: Fingerprint | None = None

    def add(self, job: Job, seconds: float) -> None:
        progress(f"Thawline: {seconds:.2f} s")
        self.seconds.append(seconds)
        self.peak = max(self.peak, peak_resident_bytes(job.server.process.pid))
        self.answer = self.answer or thawline.view_fingerprint(job)

    def note(self, seconds: float, answer: Fingerprint) -> str:
        rate = f", {self.records / seconds:,.0f} records/s" if self.records else ""
        return f"{answer.rows:,} rows{rate}"


class Comparison:
    """Runs Flink after Thawline, query by query, and keeps the ratios for the summary."""

    def __init__(
        self,
        testbed: Testbed,
        peers: list[Peer],
        tables: dict[str, Table],
        options: dict[str, dict[str, str]],
    ) -> None:
        self._testbed = testbed
        self._ratios: dict[Peer, list[float]] = {
            p: [] for p in peers if p.system in testbed.systems
        }
        self._ddl = {
            name: f"CREATE TABLE {table.name} ({table.columns}) {with_clause(options[name])}"
            for name, table in tables.items()
        }
        self._ours: dict[str, Measurement] = {}
        self._wrong: list[str] = []

    def of(self, query: str, runs: Runs) -> Iterator[Measurement]:
        answers = {}
        ours = None
        peers = [peer for peer in self._ratios if query not in peer.unable]
        if runs.answer:
            answers["Thawline"] = runs.answer
            note = runs.note(statistics.median(runs.seconds), runs.answer)
            ours = Measurement(
                f"{query}, Thawline",
                runs.seconds,
                "s",
                peak_resident_bytes=runs.peak,
                note=note if peers else f"{note}; not compared",
            )
            self._ours[query] = ours
            few = self._ours.get("hop-5") if query == "hop-500" else None
            yield against(ours, few, "x the time of hop-5", MANY_OVER_FEW_WINDOWS)
        for peer in peers:
            statements = [*_definitions(query, self._ddl), QUERIES[query]]
            if peer.mode == "BATCH":
                # It needs no watermark, and fails to plan a view over a table that has one.
                statements = [
                    text.replace(f", {nexmark_data.WATERMARK}", "") for text in statements
                ]
            options = {"execution.runtime-mode": peer.mode, "table.local-time-zone": "UTC"}
            if peer.mode == "BATCH":
                # Misjudging q4's input, its planner would compare every bid with every auction.
                options["table.exec.disabled-operators"] = "NestedLoopJoin"
            if query in MINI_BATCHED:
                options |= MINI_BATCH
            flink, answers[peer.title] = flink_peer.execute(self._testbed, statements, options)
            note = runs.note(flink.median, answers[peer.title])
            flink = replace(flink, subject=f"{query}, {peer.title}", note=note)
            goal = peer.least_goal if query in STATEFUL else None
            yield against(flink, ours, "x Thawline's time", goal)
            if ours and goal:
                self._ratios[peer].append(flink.median / ours.median)
        if len(set(answers.values())) > 1:
            self._wrong.append(f"{query} gave {answers}")

    def summary(self) -> Iterator[Measurement]:
        for peer, ratios in self._ratios.items():
            if ratios:
                subject = f"{peer.title}, geometric mean of {len(ratios)} stateful queries"
                mean = statistics.geometric_mean(ratios)
                yield Measurement(subject, [mean], "x Thawline's time", goal=peer.mean_goal)
        if self._wrong:
            raise WrongAnswerError("; ".join(self._wrong))


def _chosen(testbed: Testbed) -> list[str]:
    return [query for query in QUERIES if not testbed.queries or query in testbed.queries]


def _our_runs(testbed: Testbed) -> range:
    return range(testbed.runs if THAWLINE in testbed.systems else 0)


def _events(testbed: Testbed) -> int:
    return scaled(EVENTS, testbed.scale)


def _tables(testbed: Testbed) -> dict[str, Table]:
    names = sorted({name for query in _chosen(testbed) for name in _read_by(query)})
    return {name: nexmark_data.table(name, _events(testbed)) for name in names}


def _read_by(query: str) -> list[str]:
    names = "|".join(nexmark_data.SHARES)
    return sorted(set(re.findall(rf"(?:FROM|JOIN|TABLE) ({names})\b", QUERIES[query])))


def _definitions(query: str, ddl: dict[str, str]) -> list[str]:
    return [text for name in _read_by(query) for text in (ddl[name], nexmark_data.view(name))]


def _script(query: str, ddl: dict[str, str]) -> str:
    statements = [f"{text.removesuffix(';')};" for text in _definitions(query, ddl)]
    return thawline.script(statements, QUERIES[query])


def _leave_paused(directory: Path, sql: str) -> None:
    with thawline.serve(directory) as job:
        thawline.submit(job, sql)
        job.wait_for_state("live")
        job.pause()
