"""Orders and the spend per customer: the job that most scenarios run.

Every order changes a count and a sum, so a record that is lost or applied twice shows.
"""

from collections import Counter
from collections.abc import Iterable

from harness.client import Json
from harness.fleet import Fleet
from harness.job import Job, submit
from harness.kafka import Record
from harness.source import Source

COLUMNS = "id BIGINT, customer BIGINT, cents BIGINT"
SPEND = """CREATE MATERIALIZED VIEW spend AS
SELECT customer, COUNT(*) AS orders, SUM(cents) AS total FROM orders GROUP BY customer;"""


def order(number: int, customers: int = 5) -> Json:
    return {"id": number, "customer": number % customers, "cents": 100 + number * 37 % 1009}


def place(
    source: Source, count: int, customers: int = 5, partition: int | None = None
) -> list[Record]:
    """Produce the next orders; by default the partitions take turns."""
    topic = source.topic
    first = len(topic.records)
    return topic.produce(
        Record(
            order(number, customers),
            partition=number % topic.partitions if partition is None else partition,
        )
        for number in range(first, first + count)
    )


def spend(records: Iterable[Record]) -> list[tuple[int, int, int]]:
    counts: Counter[int] = Counter()
    totals: Counter[int] = Counter()
    for record in records:
        counts[record.value["customer"]] += 1
        totals[record.value["customer"]] += record.value["cents"]
    return sorted((customer, counts[customer], totals[customer]) for customer in counts)


def spend_of(rows: Iterable[Json]) -> list[tuple[int, int, int]]:
    """Answered rows in the shape that `spend` gives."""
    return sorted((row["customer"], row["orders"], row["total"]) for row in rows)


def assert_exact(job: Job) -> None:
    """The job's `spend` view counts each record of its one source exactly once."""
    (source,) = job.sources
    assert spend_of(job.rows("spend")) == spend(source.topic.records)


def unshared(fleet: Fleet, orders: Source) -> Job:
    """A job whose records only its state holds. Its server joins the fleet at the next start."""
    server = fleet.unstarted()
    with_store, server.arguments = server.arguments, []
    server.start()
    place(orders, 10)
    job = submit(server, SPEND, orders)
    assert_exact(job)
    orders.topic.delete_records(before=10)
    server.arguments = with_store
    return job
