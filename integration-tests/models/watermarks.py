"""Counts in ten-second windows over `events`, and what a job's status says of its watermarks."""

from harness.client import Json
from harness.job import Job
from harness.source import Source
from harness.waiting import wait_until
from models.event_time import SECOND, event, served

TUMBLE = "TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND))"


def view(query: str) -> str:
    return f"CREATE MATERIALIZED VIEW answer AS {query};"


def counts(windows: str) -> str:
    return f"SELECT window_start, COUNT(*) AS n FROM {windows} GROUP BY window_start, window_end"


COUNTS = view(counts(TUMBLE))


def produce(source: Source, partition: int, *seconds: int) -> None:
    source.topic.produce(event(second * SECOND, partition) for second in seconds)


def windows(**by_start: int) -> list[tuple[str, int]]:
    """`at10=2` is two rows in the window that starts at second 10."""
    return [(served(int(name[2:]) * SECOND), n) for name, n in by_start.items()]


def instant(second: int) -> str:
    return f"{served(second * SECOND)}Z"


def late_rows(job: Job) -> int:
    return sum(operator["late_rows"] or 0 for operator in job.status()["operators"])


def await_table(job: Job, **expected: object) -> Json:
    def reached() -> Json | None:
        table = job.table("events")
        return table if expected.items() <= table.items() else None

    try:
        return wait_until(reached, f"the table to show {expected}")
    except TimeoutError as error:
        error.add_note(str(job.table("events")))
        raise
