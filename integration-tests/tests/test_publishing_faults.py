"""Each change reaches a `read_committed` consumer once, whatever happens to the servers."""

import random
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness.fleet import Directory, Fleet, checkpoint, lose_disk, on
from harness.job import Job, submit
from harness.kafka import Kafka, Record
from harness.lake import Lake
from harness.proxy import Fault, Proxy
from harness.published import (
    APPEND_JSON,
    DEBEZIUM_JSON,
    UPSERT_JSON,
    Sink,
    appended,
    consume,
    json_rows,
    replayed,
    upserted,
)
from harness.s3 import S3
from harness.scenario import Scenario
from harness.server import Server
from harness.source import Encoding, Source
from harness.waiting import TIMEOUT_SECONDS, wait_until
from models.orders import COLUMNS, SPEND, place, spend, spend_of

CUSTOMERS = 40
both_guarantees = pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])


class Outputs:
    """Three sinks of one job, in which a lost or repeated change shows in different ways."""

    def __init__(self, orders: Source, guarantee: str = "exactly-once") -> None:
        self.orders = orders
        self.guarantee = guarantee
        kafka, chosen = orders.topic.kafka, {"sink.delivery-guarantee": guarantee}
        totals = "customer BIGINT, orders BIGINT, total BIGINT"
        keyed = f"{totals}, PRIMARY KEY (customer) NOT ENFORCED"
        self.copy = Sink(kafka, "copy", COLUMNS, APPEND_JSON | chosen, partitions=2)
        self.totals = Sink(kafka, "totals", keyed, UPSERT_JSON | chosen, partitions=3)
        self.events = Sink(kafka, "events", totals, DEBEZIUM_JSON | chosen)

    def submit(self, server: Server) -> Job:
        statements = f"""{SPEND} {self.copy.ddl()} {self.totals.ddl()} {self.events.ddl()}
            INSERT INTO copy SELECT * FROM orders;
            INSERT INTO totals SELECT * FROM spend;
            INSERT INTO events SELECT * FROM spend;"""
        return submit(server, statements, self.orders)

    def order_rows(self) -> list[tuple[int, ...]]:
        return sorted(tuple(record.value.values()) for record in self.orders.topic.records)

    def assert_complete(self, job: Job) -> tuple[list[Record], list[Record]]:
        """A last order, which can only come out after anything that would be repeated."""
        place(self.orders, self.orders.topic.partitions, CUSTOMERS)
        wanted = set(self.order_rows())
        return (
            self.copy.wait_for(job, lambda records: set(appended(records)) ^ wanted, set()),
            self.totals.wait_for(job, upserted, spend(self.orders.topic.records)),
        )

    def assert_guarantee(self, job: Job) -> None:
        copies, totals = self.assert_complete(job)
        if self.guarantee == "at-least-once":
            return
        assert len(copies) == len(self.orders.topic.records)
        counts = defaultdict(list)
        for row in json_rows(totals):
            counts[row["customer"]].append(row["orders"])
        for customer, history in counts.items():
            assert all(a < b for a, b in pairwise(history)), f"customer {customer}: {history}"
        self.events.wait_for(job, replayed, spend(self.orders.topic.records))

    def await_more(self) -> None:
        """Return as soon as anything more is written, committed or not."""
        watched = self.copy.topic
        before = len(consume(watched, "read_uncommitted"))
        wait_until(lambda: len(consume(watched, "read_uncommitted")) > before, "more records")


@contextmanager
def arriving(orders: Source) -> Iterator[None]:
    """Orders keep coming while the block runs."""
    done = threading.Event()

    def produce() -> None:
        rng = random.Random(0)
        while not done.wait(0.02):
            place(orders, rng.randint(1, 10), CUSTOMERS)

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        yield
    finally:
        done.set()
        producer.join()


@pytest.fixture
def orders(kafka: Kafka, lake: Lake) -> Source:
    source = Source("orders", COLUMNS, kafka.topic("orders", 3), lake, Encoding.APPEND)
    place(source, 300, CUSTOMERS)
    source.archive()
    source.expire_archived()
    place(source, 100, CUSTOMERS)
    return source


@pytest.fixture
def fleet(binary: Path, tmp_path: Path) -> Iterator[Fleet]:
    with Fleet(tmp_path, Directory(tmp_path / "store")) as replicas:
        yield replicas


@pytest.fixture
def proxied_fleet(binary: Path, s3: S3, proxy: Proxy, tmp_path: Path) -> Iterator[Fleet]:
    with Fleet(tmp_path, s3.bucket(), s3.environment(proxy.endpoint)) as replicas:
        yield replicas


def await_doubt_of_ownership(job: Job) -> None:
    wait_until(lambda: "publishing waits until" in job.server.log(), "publishing to wait")
    assert wait_until(lambda: job.status()["error"], "an error")["code"] == "unavailable"


def owner_first(*jobs: Job) -> list[Job]:
    def sorted_if_settled() -> list[Job] | None:
        owners = [job for job in jobs if job.status()["is_owner"]]
        return [*owners, *(job for job in jobs if job not in owners)] if len(owners) == 1 else None

    return wait_until(sorted_if_settled, "one owner")


@both_guarantees
def test_kills_while_orders_arrive(server: Server, orders: Source, guarantee: str) -> None:
    outputs = Outputs(orders, guarantee)
    job = outputs.submit(server)
    with arriving(orders):
        for _ in range(5):
            outputs.await_more()
            server.restart()
    outputs.assert_guarantee(job)


def test_at_least_once_uses_no_transactions(server: Server, orders: Source) -> None:
    outputs = Outputs(orders, "at-least-once")
    job = outputs.submit(server)
    for _ in range(3):
        copies, totals = outputs.assert_complete(job)
    assert len(copies) == len(orders.topic.records)
    # A transaction's marker would take up an offset.
    assert sum(map(outputs.totals.topic.end, range(3))) == len(totals)


def test_kills_while_the_bootstrapped_rows_go_out(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS)
    place(orders, 400)
    sink = Sink(scenario.kafka, "pairs", "n BIGINT", {"connector": "kafka", "format": "raw"})
    job = scenario.submit(
        f"""{sink.ddl()} INSERT INTO pairs SELECT a.id * 400 + b.id
        FROM orders a JOIN orders b ON a.id / 400 = b.id / 400;""",
        orders,
    )
    # Ends include uncommitted records here, so that a kill lands inside a transaction.
    watcher = Consumer(
        scenario.kafka.settings() | {"group.id": "harness", "isolation.level": "read_uncommitted"}
    )
    with closing(watcher):
        for reached in (1, 50_000, 120_000):
            wait_until(partial(has_reached, watcher, sink, reached), f"offset {reached}")
            scenario.server.restart()
    job.wait_for_state("live")
    wait_until(lambda: job.status()["sinks"][0]["pending_records"] == 0, "nothing to be pending")
    records = sink.wait_for(job, lambda records: len(records) >= 160_000, True)
    assert sorted(int.from_bytes(record.value, "big") for record in records) == [*range(160_000)]


def has_reached(watcher: Consumer, sink: Sink, offset: int) -> bool:
    end = watcher.get_watermark_offsets(TopicPartition(sink.topic.name, 0), TIMEOUT_SECONDS)[1]
    return end >= offset


@both_guarantees
def test_a_disk_lost_some_time_after_the_checkpoint(
    fleet: Fleet, orders: Source, guarantee: str
) -> None:
    outputs = Outputs(orders, guarantee)
    job = outputs.submit(fleet.start())
    checkpoint(job)
    with arriving(orders):
        for _ in range(3):
            outputs.await_more()
        lose_disk(job.server)
        job = fleet.join(job)
        outputs.await_more()
    outputs.assert_guarantee(job)


def test_one_replica_publishes_and_another_takes_over(fleet: Fleet, orders: Source) -> None:
    outputs = Outputs(orders)
    first = outputs.submit(fleet.start())
    second = fleet.join(first)
    second.wait_for_state("live")
    outputs.assert_guarantee(first)
    with arriving(orders):
        owner, follower = owner_first(first, second)
        outputs.await_more()
        owner.server.kill()
        owner_first(follower)
        outputs.await_more()
        owner.server.start()
        on(owner.server, owner).wait_for_state("live")
        owner, follower = owner_first(first, second)
        outputs.await_more()
        assert owner.server.terminate() == 0
        owner_first(follower)
        outputs.await_more()
    outputs.assert_guarantee(follower)


def test_an_owner_that_wakes_after_it_was_replaced_adds_nothing(
    fleet: Fleet, orders: Source
) -> None:
    outputs = Outputs(orders)
    first = outputs.submit(fleet.start())
    second = fleet.join(first)
    second.wait_for_state("live")
    with arriving(orders):
        owner, follower = owner_first(first, second)
        outputs.await_more()
        owner.server.process.send_signal(signal.SIGSTOP)
        owner_first(follower)
        outputs.await_more()
        owner.server.process.send_signal(signal.SIGCONT)
        owner_first(first, second)
        outputs.await_more()
    outputs.assert_guarantee(follower)
    assert owner.values("spend") == spend(orders.topic.records)


def test_at_least_once_stops_while_the_store_is_silent(
    proxied_fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    outputs = Outputs(orders, "at-least-once")
    job = outputs.submit(proxied_fleet.start())
    outputs.assert_complete(job)
    with proxy.failing(Fault.DROP):
        with arriving(orders):
            await_doubt_of_ownership(job)
        published = len(consume(outputs.copy.topic))
        place(orders, 10)
        job.read("spend", _wait_for=orders.topic.positions(), _timeout_ms=1000).error(
            503, "too_stale"
        )
        assert len(consume(outputs.copy.topic)) == published
    outputs.assert_guarantee(job)


def test_the_first_rows_wait_for_word_from_the_store(
    proxied_fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    outputs = Outputs(orders)
    with proxy.failing(Fault.ERROR, path="control/nodes/"):
        job = outputs.submit(proxied_fleet.start())
        await_doubt_of_ownership(job)
        assert consume(outputs.copy.topic, "read_uncommitted") == []
    outputs.assert_guarantee(job)


def test_a_sink_on_another_broker_that_is_down_for_a_while(
    server: Server, orders: Source, tmp_path: Path
) -> None:
    with Kafka(tmp_path / "other-kafka") as other:
        sink = Sink(other, "copy", COLUMNS, APPEND_JSON)
        job = submit(server, f"{SPEND} {sink.ddl()} INSERT INTO copy SELECT * FROM orders;", orders)
        sink.wait_for(job, len, len(orders.topic.records))
        other.stop()
        published = spend(orders.topic.records)
        place(orders, 50)
        assert wait_until(lambda: job.status()["error"], "an error")["code"] == "unavailable"
        assert spend_of(job.rows_now("spend")) == published
        server.restart()
        other.start()
        place(orders, 50)
        sink.wait_for(job, appended, sorted(tuple(r.value.values()) for r in orders.topic.records))
