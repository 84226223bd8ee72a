"""The GROUP BY warmed from a Kafka backlog, with the same rows in each format."""

import io
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import fastavro
from confluent_kafka import Producer

from benchmarks import datasets, thawline, warming
from benchmarks.datasets import PARTITIONS, Table
from benchmarks.report import Measurement, against, progress
from benchmarks.results import THAWLINE
from benchmarks.testbed import Testbed
from benchmarks.workloads import state
from benchmarks.workloads.generators import scaled
from harness.kafka import Topic
from harness.registry import Registry
from harness.serializers import Serializers, avro_record, proto_message
from harness.sql import with_clause

BATCH_ROWS = 50_000
PAYMENT = avro_record("Payment", account_id="long", cents="long")
ENVELOPE = avro_record("Envelope", before=["null", PAYMENT], after=["null", "Payment"], op="string")
PROTO = 'syntax = "proto3"; message Payment { int64 account_id = 1; int64 cents = 2; }'
JSON = b'{"account_id":%d,"cents":%d}'
LONG = struct.Struct(">q")

# Each takes a payment's account and cents.
Encode = Callable[[int, int], bytes]


@dataclass(frozen=True)
class Format:
    name: str
    value: Encode
    key: Encode | None = None


def formats(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    records = scaled(5_000_000, testbed.scale)
    workload = state.group_by(records, keys=records // 4)
    (table,) = workload.tables
    baseline = None
    with testbed.scratch() as directory, Registry(directory) as registry:
        for chosen in _formats(registry):
            topic = Topic(
                testbed.broker.kafka, testbed.broker.new_topic(table.name), PARTITIONS, {}
            )
            _produce(topic, table, chosen)
            sql = thawline.script([_ddl(table, topic, chosen, registry)], workload.query)
            if baseline is None:
                # The first format would otherwise pay for a broker that has compiled nothing yet.
                warming.warm(replace(testbed, runs=1, checks_answers=False), workload, sql=sql)
            subject = f"Thawline, {records:,} records of {chosen.name}"
            time = warming.warm(testbed, workload, sql=sql).as_measurement(subject)
            yield against(time, baseline, "x the time of json")
            baseline = baseline or time
            topic.delete()


def _formats(registry: Registry) -> list[Format]:
    """Confluent's serializers are too slow for millions of rows, so they give only the framing."""

    def avro(schema: Any, shape: Callable[[int, int], Any]) -> Encode:
        frame = Serializers(registry, schema["name"]).avro(schema)(shape(0, 0))[:5]
        parsed = fastavro.parse_schema(schema)

        def encode(account: int, cents: int) -> bytes:
            fastavro.schemaless_writer(out := io.BytesIO(), parsed, shape(account, cents))
            return frame + out.getvalue()

        return encode

    def payment(account: int, cents: int) -> Any:
        return {"account_id": account, "cents": cents}

    def insert(account: int, cents: int) -> Any:
        return {"before": None, "after": ("Payment", payment(account, cents)), "op": "c"}

    message = proto_message("Payment", PROTO)
    proto_frame = Serializers(registry, "protobuf").protobuf(message)({})
    json_frame = Serializers(registry, "json").json({"type": "object"})({})[:5]
    event = b'{"before":null,"after":' + JSON + b',"op":"c"}'
    return [
        Format("json", lambda *row: JSON % row),
        Format("json-confluent", lambda *row: json_frame + JSON % row),
        Format("avro-confluent", avro(PAYMENT, payment)),
        Format(
            "protobuf-confluent",
            lambda *row: proto_frame + message(**payment(*row)).SerializeToString(),
        ),
        Format("csv", lambda *row: b"%d,%d" % row),
        Format("raw", lambda _, cents: LONG.pack(cents), lambda account, _: LONG.pack(account)),
        Format("debezium-json", lambda *row: event % row),
        Format("debezium-avro-confluent", avro(ENVELOPE, insert)),
    ]


def _produce(topic: Topic, table: Table, chosen: Format) -> None:
    progress(f"producing {chosen.name} to {topic.name}")
    settings = {"compression.type": "lz4", "linger.ms": 50, "delivery.report.only.error": True}
    producer = Producer(topic.kafka.settings() | settings)
    with datasets.connect() as database:
        database.execute(table.select(f"seq % {PARTITIONS}"))
        while rows := database.fetchmany(BATCH_ROWS):
            for account, cents, partition in rows:
                key = chosen.key(account, cents) if chosen.key else None
                producer.produce(topic.name, chosen.value(account, cents), key, partition)
            producer.flush()


def _ddl(table: Table, topic: Topic, chosen: Format, registry: Registry) -> str:
    options = {
        "connector": "kafka",
        "topic": topic.name,
        "properties.bootstrap.servers": topic.kafka.address,
        "format": chosen.name,
    }
    if chosen.name.endswith("-confluent"):
        options[f"{chosen.name}.url"] = registry.url
    if chosen.key:
        options |= {
            "key.format": chosen.name,
            "key.fields": "account_id",
            "value.fields-include": "EXCEPT_KEY",
        }
    return f"CREATE TABLE {table.name} ({table.columns}) {with_clause(options)};"
