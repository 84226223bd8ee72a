"""A private Kafka broker, and topics that remember what was written to them."""

import itertools
import json
import os
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

from harness.environment import LOOPBACK, REPOSITORY, free_ports
from harness.waiting import TIMEOUT_SECONDS, wait_until

COMPACT_EAGERLY = {
    "cleanup.policy": "compact",
    "min.cleanable.dirty.ratio": "0",
    "segment.ms": "1",
}


@dataclass(slots=True)
class Record:
    """Key and value are sent as JSON, unless they are bytes or None.

    Producing a record fills in its offset, and its timestamp if it had none.
    """

    value: Any
    key: Any = None
    partition: int = 0
    timestamp_ms: int | None = None
    offset: int = -1
    headers: list[tuple[str, str | bytes | None]] | None = None


class Kafka:
    """A broker from scripts/stack on free ports, with its files under `directory`."""

    replication = 1

    def __init__(self, directory: Path) -> None:
        port, controller_port = free_ports(2)
        self.address = f"{LOOPBACK}:{port}"
        self._stack_environment = {
            "THAWLINE_STACK_DIR": str(directory),
            "THAWLINE_KAFKA_PORT": str(port),
            "THAWLINE_KAFKA_CONTROLLER_PORT": str(controller_port),
        }
        self._serials = itertools.count()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._stack("start")
        self.admin = AdminClient(self.settings())
        self.producer = self.new_producer()

    def stop(self) -> None:
        self._stack("stop")

    def settings(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.address, "log_level": 2, "retry.backoff.ms": 10}

    def new_producer(self, transactional_id: str | None = None) -> Producer:
        settings = self.settings() | {
            "enable.idempotence": True,
            # A new partition may refuse one batch and take the next. The first would then be
            # reported as delivered, with no offset.
            "max.in.flight.requests.per.connection": 1,
            "linger.ms": 1,
            "queue.buffering.max.messages": 0,
        }
        if transactional_id:
            settings["transactional.id"] = transactional_id
        return Producer(settings)

    def consumer(self, group: str = "harness") -> Consumer:
        return Consumer(
            self.settings()
            | {
                "group.id": group,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
            }
        )

    def topic(
        self, prefix: str, partitions: int = 1, config: dict[str, str] | None = None
    ) -> "Topic":
        """Create a topic whose name is `prefix` and a number."""
        return self.topics([prefix], partitions, config)[0]

    def topics(
        self, prefixes: Iterable[str], partitions: int = 1, config: dict[str, str] | None = None
    ) -> list["Topic"]:
        """Create many topics in one request, which is much quicker than one by one."""
        names = (f"{prefix}-{next(self._serials)}" for prefix in prefixes)
        topics = [Topic(self, name, partitions, config or {}) for name in names]
        self.create(topics)
        return topics

    def create(self, topics: list["Topic"]) -> None:
        requests = [
            NewTopic(t.name, t.partitions, self.replication, config=t.config) for t in topics
        ]
        for future in self.admin.create_topics(requests).values():
            future.result()
        for topic in topics:
            topic.await_partitions()

    def _stack(self, command: str) -> None:
        subprocess.run(
            [REPOSITORY / "scripts/stack", command],
            env=os.environ | self._stack_environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )


class Topic:
    """`records` holds what a `read_committed` consumer was ever offered, in the order produced."""

    def __init__(self, kafka: Kafka, name: str, partitions: int, config: dict[str, str]) -> None:
        self.name = name
        self.partitions = partitions
        self.records: list[Record] = []
        self.kafka = kafka
        self.config = config
        self._last_offsets: dict[int, int] = {}

    def delete(self) -> None:
        admin = self.kafka.admin
        admin.delete_topics([self.name])[self.name].result()
        wait_until(
            lambda: admin.list_topics(self.name, TIMEOUT_SECONDS).topics[self.name].error,
            f"{self.name} to be deleted",
        )
        self.records = []
        self._last_offsets = {}
        # The old producer's sequence numbers would mean nothing to a new topic of this name.
        self.kafka.producer = self.kafka.new_producer()

    def recreate(self) -> None:
        self.delete()
        self.kafka.create([self])

    def add_partitions(self, count: int) -> None:
        self.partitions += count
        request = NewPartitions(self.name, self.partitions)
        self.kafka.admin.create_partitions([request])[self.name].result()
        self.await_partitions()

    def produce(self, records: Iterable[Record], producer: Producer | None = None) -> list[Record]:
        """Return once the broker has acknowledged every record."""
        producer = self.kafka.producer if producer is None else producer
        return self._remember(self._send(producer, records))

    @contextmanager
    def transaction(self, records: Iterable[Record], *, commit: bool) -> Iterator[list[Record]]:
        """Write records in a transaction that stays open until the block ends."""
        producer = self.kafka.new_producer(transactional_id=self.name)
        producer.init_transactions(TIMEOUT_SECONDS)
        producer.begin_transaction()
        sent = self._send(producer, records)
        yield sent
        if commit:
            producer.commit_transaction(TIMEOUT_SECONDS)
            self._remember(sent)
        else:
            producer.abort_transaction(TIMEOUT_SECONDS)
        # The broker writes its markers after it has answered.
        wait_until(
            lambda: all(self.end(p) > last + 1 for p, last in last_offsets(sent).items()),
            "transaction markers",
        )

    def transact(self, records: Iterable[Record], *, commit: bool) -> list[Record]:
        with self.transaction(records, commit=commit) as sent:
            return sent

    def delete_records(self, before: int, partition: int = 0) -> None:
        """Do what retention does: make `before` the partition's earliest offset."""
        request = TopicPartition(self.name, partition, before)

        def is_done() -> bool:
            (future,) = self.kafka.admin.delete_records([request]).values()
            return future.exception() is None

        # A new leader refuses offsets past its high watermark, which lags for a moment.
        wait_until(is_done, f"the records of {self.name} before {before} to be deleted")

    def end(self, partition: int = 0) -> int:
        """The last stable offset, which counts transaction markers too."""
        consumer = self.kafka.consumer()
        try:
            position = TopicPartition(self.name, partition)
            return consumer.get_watermark_offsets(position, TIMEOUT_SECONDS)[1]
        finally:
            consumer.close()

    def retained_offsets(self, partition: int = 0) -> list[int]:
        """The offsets that a consumer starting now would be given."""
        consumer = self.kafka.consumer()
        try:
            consumer.assign([TopicPartition(self.name, partition, OFFSET_BEGINNING)])
            offsets: list[int] = []
            while (message := consumer.poll(TIMEOUT_SECONDS)) is not None:
                if error := message.error():
                    if error.code() == KafkaError._PARTITION_EOF:
                        return offsets
                    raise KafkaException(error)
                offsets.append(_offset(message))
            raise TimeoutError(f"no end of {self.name} partition {partition}")
        finally:
            consumer.close()

    def positions(self) -> list[str]:
        """Each partition's last record, as `_wait_for` spells it."""
        return [f"{self.name}:{p}:{offset}" for p, offset in self._last_offsets.items()]

    def _remember(self, records: list[Record]) -> list[Record]:
        self.records += records
        for partition, offset in last_offsets(records).items():
            self._last_offsets[partition] = max(offset, self._last_offsets.get(partition, -1))
        return records

    def _send(self, producer: Producer, records: Iterable[Record]) -> list[Record]:
        sent = list(records)
        errors: list[KafkaError] = []

        def delivered(record: Record, error: KafkaError | None, message: Message) -> None:
            if error:
                errors.append(error)
            else:
                record.offset = _offset(message)

        for record in sent:
            record.timestamp_ms = record.timestamp_ms or time.time_ns() // 1_000_000
            producer.produce(
                self.name,
                value=_encode(record.value),
                key=_encode(record.key),
                partition=record.partition,
                timestamp=record.timestamp_ms,
                headers=record.headers or [],
                on_delivery=partial(delivered, record),
            )
        if producer.flush(TIMEOUT_SECONDS):
            raise TimeoutError(f"{self.name} did not acknowledge every record")
        if errors:
            raise KafkaException(errors[0])
        return sent

    def await_partitions(self) -> None:
        """Asking through the producer also refreshes what it knows of the topic."""

        def have_leaders() -> bool:
            topic = self.kafka.producer.list_topics(self.name, TIMEOUT_SECONDS).topics[self.name]
            return sum(p.leader >= 0 for p in topic.partitions.values()) == self.partitions

        wait_until(have_leaders, f"the partitions of {self.name}")


def last_offsets(records: Iterable[Record]) -> dict[int, int]:
    """The greatest offset of each partition."""
    last: dict[int, int] = {}
    for record in records:
        last[record.partition] = max(record.offset, last.get(record.partition, -1))
    return last


def _offset(message: Message) -> int:
    offset = message.offset()
    assert offset is not None
    return offset


def _encode(payload: Any) -> bytes | None:
    if payload is None or isinstance(payload, bytes):
        return payload
    return json.dumps(payload, ensure_ascii=False).encode()
