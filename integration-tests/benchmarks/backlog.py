"""The GROUP BY over JSON records in Kafka, with no lake: as a history, and as a live backlog."""

import os
import time
from collections.abc import Iterator

from benchmarks import duckdb_peer, thawline, workloads
from benchmarks.answers import Answer
from benchmarks.processes import peak_resident_bytes
from benchmarks.report import Measurement
from benchmarks.testbed import THAWLINE, Testbed
from benchmarks.warm import time_warming
from benchmarks.workloads import Workload, scaled


def kafka_backlog(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    history = scaled(5_000_000, testbed.scale)
    backlog = scaled(2_000_000, testbed.scale)
    total = history + testbed.runs * backlog
    workload = workloads.group_by(total, keys=history // 4)
    (table,) = workload.tables
    topic = testbed.new_topic(table.name)
    sql = thawline.script([thawline.table_ddl(table, testbed.kafka.address, topic)], workload.query)

    testbed.produce(topic, table, range(history))
    expected = answer_after(testbed, workload, history)
    subject = f"Thawline, warm from {history:,} records"
    yield time_warming(testbed, subject, sql, workload.key, expected).time

    rates = []
    with testbed.scratch() as directory, thawline.serve(directory) as job:
        thawline.seconds_to_warm(job, sql, workload.key, expected)
        for first in range(history, total, backlog):
            job.pause()
            testbed.produce(topic, table, range(first, first + backlog))
            positions = testbed.last_positions(topic)
            os.sync()
            start = time.perf_counter()
            job.resume()
            thawline.await_rows(job, _limit=1, _wait_for=positions)
            rates.append(backlog / (time.perf_counter() - start))
        peak = peak_resident_bytes(job.server.process.pid)
        thawline.check_view(job, answer_after(testbed, workload, total))
    note = f"from resume, {backlog:,} records produced while paused"
    yield Measurement("Thawline, live", rates, "records/s", peak_resident_bytes=peak, note=note)


def answer_after(testbed: Testbed, workload: Workload, records: int) -> Answer:
    sources = {table.name: f"{table.select()} WHERE seq < {records}" for table in workload.tables}
    return duckdb_peer.run(testbed, workload, sources)[1]
