"""What a restart costs a reader, and what checkpoints cost ingest."""

import hashlib
import os
import random
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import duckdb_peer, thawline
from benchmarks.answers import WrongAnswerError
from benchmarks.datasets import Table
from benchmarks.processes import MIB
from benchmarks.report import Goal, Measurement, against, progress
from benchmarks.results import THAWLINE
from benchmarks.testbed import Testbed
from benchmarks.workloads import state
from benchmarks.workloads.generators import scaled
from harness.client import Json
from harness.fleet import metric
from harness.job import Job
from harness.s3 import S3
from harness.server import Server
from harness.waiting import wait_until

RESTART_SECONDS = Goal("at most", 2)
INGEST_WITH_CHECKPOINTS = Goal("at least", 0.9)
CHECKPOINT_INTERVAL = "5s"
SMALL_CHANGE_RECORDS = 1000
SALTS = "abcdefgh"


def restart(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE in testbed.systems:
        for rows in (2_000_000, 20_000_000):
            yield from _restarts(testbed, scaled(rows, testbed.scale))


def _restarts(testbed: Testbed, rows: int) -> Iterator[Measurement]:
    """The view computes its long strings, which keeps the lake small."""
    live = min(rows, scaled(200_000, testbed.scale))
    table = Table("documents", "id BIGINT", f"SELECT seq, seq AS id FROM range({rows}) AS n(seq)")
    body = ", ".join(f"SHA256(CONCAT('{salt}', CAST(id AS STRING)))" for salt in SALTS)
    query = f"SELECT id, COUNT(*) AS copies, CONCAT({body}) AS body FROM documents GROUP BY id"
    topic = testbed.broker.new_topic(table.name)
    testbed.broker.fill(topic, rows)
    with testbed.scratch() as directory, thawline.serve(directory) as job:
        ddl = thawline.hybrid_table(table, testbed.broker.address, topic)
        thawline.submit(job, thawline.script([ddl], query))
        copies = 1
        for how, stop in (("kill -9", job.server.kill), ("SIGTERM", job.server.terminate)):
            seconds = []
            for _ in range(testbed.runs):
                thawline.await_rows(job, _limit=1)
                testbed.broker.produce(topic, table, range(live))
                copies += 1
                thawline.await_rows(job, _limit=1, _wait_for=testbed.broker.last_positions(topic))
                stop()
                seconds.append(_seconds_to_first_lookup(job, random.randrange(live), copies))
            subject = f"Thawline, {rows:,} rows, after {how}"
            note = thawline.describe_state(job)
            yield Measurement(subject, seconds, "s", goal=RESTART_SECONDS, note=note)


def _seconds_to_first_lookup(job: Job, key: int, copies: int) -> float:
    _forget_files(job.server.data_dir)
    start = time.perf_counter()
    job.server.start()
    rows = thawline.await_rows(job, id=key)
    seconds = time.perf_counter() - start
    body = "".join(hashlib.sha256(f"{salt}{key}".encode()).hexdigest() for salt in SALTS)
    if rows != [{"id": key, "copies": copies, "body": body}]:
        raise WrongAnswerError(f"the first lookup of {key} gave {rows}")
    return seconds


def _forget_files(directory: Path) -> None:
    """Drop them from the operating system's cache, as moving to another machine would."""
    os.sync()
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def checkpoint(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    backlog = scaled(5_000_000, testbed.scale)
    total = (1 + testbed.runs) * backlog
    workload = state.group_by(total + SMALL_CHANGE_RECORDS, keys=backlog)
    (table,) = workload.tables
    topic = testbed.broker.new_topic(table.name)
    sql = thawline.script(
        [thawline.kafka_table(table, testbed.broker.address, topic)], workload.query
    )

    with testbed.scratch() as directory, S3(directory / "s3") as s3:
        contenders = [
            _Contender("no checkpoints", directory / "plain"),
            _Contender("to a directory", directory / "file", (directory / "store").as_uri()),
            _Contender("to MinIO", directory / "minio", s3.bucket().url, s3.environment()),
        ]
        testbed.broker.produce(topic, table, range(backlog))
        for contender in contenders:
            contender.warm(sql)
        for first in range(backlog, total, backlog):
            testbed.broker.produce(topic, table, range(first, first + backlog))
            for contender in contenders:
                contender.ingest(backlog, testbed.broker.last_positions(topic))

        testbed.broker.produce(topic, table, range(total, total + SMALL_CHANGE_RECORDS))
        expected = duckdb_peer.answer(testbed, workload)
        baseline = None
        for contender in contenders:
            with contender.job.server:
                contender.job.resume()
                thawline.await_rows(contender.job, _wait_for=testbed.broker.last_positions(topic))
                note = contender.describe_uploads() if baseline else ""
                thawline.check_view(contender.job, expected)
            rate = Measurement(contender.subject, contender.rates, "records/s", note=note)
            yield against(rate, baseline, "x the rate without", INGEST_WITH_CHECKPOINTS)
            baseline = baseline or rate


class _Contender:
    """Its server runs only during its turn, so that its compactions slow no other."""

    def __init__(
        self, name: str, directory: Path, url: str = "", environment: dict[str, str] | None = None
    ) -> None:
        settings = {"THAWLINE_CHECKPOINT_INTERVAL": CHECKPOINT_INTERVAL} | (environment or {})
        arguments = ["--checkpoint-url", url] if url else []
        self.subject = f"Thawline, live, {name}"
        self.job = Job(Server(directory, arguments, settings), thawline.JOB)
        self.rates: list[float] = []
        self._has_store = bool(url)
        self._checkpoints = 0
        self._uploaded = 0.0

    def warm(self, sql: str) -> None:
        with self.job.server:
            thawline.submit(self.job, sql)
            thawline.await_rows(self.job, _limit=1)
            self._rest()

    def ingest(self, records: int, positions: list[str]) -> None:
        with self.job.server:
            if self._has_store:
                wait_until(lambda: self.job.status()["is_owner"], "ownership")
                before = wait_until(lambda: self.job.status()["checkpoint"], "a checkpoint")
            os.sync()
            start = time.perf_counter()
            self.job.resume()
            thawline.await_rows(self.job, _limit=1, _wait_for=positions)
            self.rates.append(records / (time.perf_counter() - start))
            progress(f"{self.subject}: {self.rates[-1]:,.0f} records/s")
            if self._has_store:
                self._checkpoints += self.job.status()["checkpoint"]["number"] - before["number"]
                self._uploaded += metric(
                    self.job.server, "thawline_checkpoint_uploaded_bytes_total"
                )
            self._rest()

    def describe_uploads(self) -> str:
        last = self._checkpoint()
        return (
            f"{self._checkpoints} checkpoints uploaded {self._uploaded / MIB:,.0f} MiB meanwhile; "
            f"after {SMALL_CHANGE_RECORDS:,} more records, "
            f"{last['uploaded_bytes'] / MIB:,.2f} of {last['bytes'] / MIB:,.0f} MiB"
        )

    def _rest(self) -> None:
        if self._has_store:
            self._checkpoint()
        self.job.pause()
        self.job.server.terminate()

    def _checkpoint(self) -> Json:
        return self.job.server.client.request("POST", f"{self.job.path}/checkpoints").json()
