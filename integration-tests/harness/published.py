"""A topic that a job writes, as its consumers see it."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from harness.client import Json
from harness.job import Job
from harness.kafka import Kafka, Record, Topic
from harness.sql import with_clause
from harness.waiting import TIMEOUT_SECONDS, wait_until

UPSERT_JSON = {"connector": "upsert-kafka", "key.format": "json", "value.format": "json"}
APPEND_JSON = {"connector": "kafka", "format": "json"}
DEBEZIUM_JSON = {"connector": "kafka", "format": "debezium-json"}


class Sink:
    """A table on a new topic. `options` may be edited before the DDL is taken."""

    def __init__(
        self, kafka: Kafka, name: str, columns: str, options: dict[str, str], partitions: int = 1
    ) -> None:
        self.name = name
        self.columns = columns
        self.topic = kafka.topic(name, partitions)
        self.options = {
            "topic": self.topic.name,
            "properties.bootstrap.servers": kafka.address,
        } | options

    def ddl(self) -> str:
        return f"CREATE TABLE {self.name} ({self.columns}) {with_clause(self.options)};"

    def wait_for(
        self, job: Job, view: Callable[[list[Record]], Any], expected: Any
    ) -> list[Record]:
        """Return the committed records once `view` of them is as expected."""
        records: list[Record] = []

        def has_arrived() -> bool:
            status = job.status()
            assert status["state"] != "failed", status["error"]
            records[:] = consume(self.topic)
            return bool(view(records) == expected)

        try:
            wait_until(has_arrived, f"the records of {self.topic.name}")
        except TimeoutError:
            assert view(records) == expected, job.status()
        return records


def consume(topic: Topic, isolation: str = "read_committed") -> list[Record]:
    """All that a consumer is given now, undecoded, by partition and offset."""
    settings = {
        "group.id": "harness",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "fetch.wait.max.ms": 10,
        "isolation.level": isolation,
    }
    consumer = Consumer(topic.kafka.settings() | settings)
    try:
        unfinished = set(range(topic.partitions))
        consumer.assign([TopicPartition(topic.name, p, OFFSET_BEGINNING) for p in unfinished])
        records = []
        while unfinished:
            message: Any = consumer.poll(TIMEOUT_SECONDS)
            assert message is not None, f"no end of {topic.name}"
            if error := message.error():
                if error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                unfinished.discard(message.partition())
            else:
                position = message.partition(), message.timestamp()[1], message.offset()
                records.append(Record(message.value(), message.key(), *position, message.headers()))
        return sorted(records, key=lambda record: (record.partition, record.offset))
    finally:
        consumer.close()


def json_rows(records: Iterable[Record]) -> list[Json]:
    return [json.loads(record.value) for record in records]


def appended(records: Iterable[Record]) -> list[tuple[Any, ...]]:
    """The rows of a JSON topic, sorted."""
    return sorted(tuple(row.values()) for row in json_rows(records))


def compacted(records: Iterable[Record]) -> dict[bytes, bytes]:
    """What compaction would leave."""
    latest = {record.key: record.value for record in records}
    return {key: value for key, value in latest.items() if value is not None}


def upserted(records: Iterable[Record]) -> list[tuple[Any, ...]]:
    """The rows of a JSON upsert topic, sorted."""
    return sorted(tuple(json.loads(value).values()) for value in compacted(records).values())


def replayed(records: Iterable[Record]) -> list[tuple[Any, ...]]:
    """The rows of a Debezium topic, sorted. No event may take away a row that is not there."""
    rows: Counter[tuple[Any, ...]] = Counter()
    for event in json_rows(records):
        assert event["op"] in ("c", "r", "u", "d"), event
        if event["op"] in ("u", "d"):
            before = tuple(event["before"].values())
            assert rows[before] > 0, f"{event} takes away an absent row"
            rows[before] -= 1
        if event["op"] != "d":
            rows[tuple(event["after"].values())] += 1
    return sorted(rows.elements())


def java_partition(key: bytes, partitions: int) -> int:
    """Where Java's producer puts a key: MurmurHash2 with Kafka's seed, less its sign bit."""
    mask, multiplier = 0xFFFFFFFF, 0x5BD1E995
    whole = len(key) - len(key) % 4
    state = 0x9747B28C ^ len(key)
    for start in range(0, whole, 4):
        word = int.from_bytes(key[start : start + 4], "little") * multiplier & mask
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & mask
    if tail := key[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * multiplier & mask
    state = (state ^ state >> 13) * multiplier & mask
    return ((state ^ state >> 15) & 0x7FFFFFFF) % partitions
