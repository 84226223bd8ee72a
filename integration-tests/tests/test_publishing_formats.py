"""What each sink format writes, as other programs read it."""

import csv
import io
import json
import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness.decoding import EVERYTHING
from harness.job import Job
from harness.published import APPEND_JSON, Sink, compacted, consume, json_rows
from harness.registry import Registry, gateway
from harness.scenario import Scenario
from harness.waiting import wait_until

# Column: (its type, its value in the source topic, as Python reads it from Avro).
TYPES: dict[str, tuple[str, Any, Any]] = {
    "flag": ("BOOLEAN", True, True),
    "tiny": ("TINYINT", -128, -128),
    "big": ("BIGINT", -(2**63), -(2**63)),
    "single": ("FLOAT", 1.5, 1.5),
    "wide": ("DOUBLE", 0.1, 0.1),
    "price": ("DECIMAL(30, 2)", "-12345678901234567890.50", Decimal("-12345678901234567890.50")),
    "words": ("STRING", 'é,"😀"\n', 'é,"😀"\n'),
    "octets": ("BYTES", "AP8=", b"\x00\xff"),
    "born": ("DATE", "1969-12-31", date(1969, 12, 31)),
    "opens": ("TIME(3)", "09:30:00.005", time(9, 30, 0, 5000)),
    "sent": (
        "TIMESTAMP(3)",
        "2025-03-01 10:00:00.123",
        datetime(2025, 3, 1, 10, 0, 0, 123000, UTC),
    ),
    "seen": (
        "TIMESTAMP_LTZ(6)",
        "2025-03-01 10:00:00.123456Z",
        datetime(2025, 3, 1, 10, 0, 0, 123456, UTC),
    ),
    "ns": ("ARRAY<INT>", [1, 2], [1, 2]),
    "home": (
        "ROW<city STRING, zip INT>",
        {"city": "Oslo", "zip": 150},
        {"city": "Oslo", "zip": 150},
    ),
    "counts": ("MAP<STRING, INT>", {"a": 1, "b": None}, {"a": 1, "b": None}),
    "stops": ("ARRAY<ROW<zip INT>>", [{"zip": None}, None], [{"zip": None}, None]),
}
CSV_COLUMNS = list(TYPES)[:-2]


def copy(
    scenario: Scenario, columns: str, rows: list[Any], options: dict[str, str]
) -> tuple[Job, Sink]:
    """Publish these JSON rows unchanged, and serve them too."""
    source = scenario.source("t", columns.split(", PRIMARY KEY")[0])
    sink = Sink(scenario.kafka, "copy", columns, {"connector": "kafka"} | options)
    job = scenario.live(f"{EVERYTHING} {sink.ddl()} INSERT INTO copy SELECT * FROM t;", source)
    for count, row in enumerate(rows, 1):
        source.produce([row])
        sink.wait_for(job, len, count)
    return job, sink


def copy_types(scenario: Scenario, names: list[str], options: dict[str, str]) -> list[bytes]:
    """Two values: a full row, and one of NULLs. A second job must read the same from them."""
    columns = ", ".join(f"{name} {TYPES[name][0]}" for name in names)
    job, sink = copy(scenario, columns, [{name: TYPES[name][1] for name in names}, {}], options)
    reader = f"{sink.ddl()} CREATE MATERIALIZED VIEW v AS SELECT * FROM copy;"
    assert scenario.live(reader, name="reader").rows("v") == job.rows("v")
    return [record.value for record in consume(sink.topic)]


def read_avro(registry: Registry, payload: bytes, field: MessageField = MessageField.VALUE) -> Any:
    conf = {"subject.name.strategy.type": "TOPIC"}
    return AvroDeserializer(registry.client(), conf=conf)(payload, SerializationContext("t", field))


def test_json_is_written_as_flink_writes_it(scenario: Scenario) -> None:
    full, nulls = copy_types(scenario, list(TYPES), APPEND_JSON)
    exact = {"price": TYPES["price"][2], "wide": Decimal("0.1")}
    assert json.loads(full, parse_float=Decimal) == {n: t[1] for n, t in TYPES.items()} | exact
    assert json.loads(nulls) == dict.fromkeys(TYPES)


def test_json_with_iso_8601_timestamps(scenario: Scenario) -> None:
    options = APPEND_JSON | {"json.timestamp-format.standard": "ISO-8601"}
    full, _ = copy_types(scenario, ["sent", "seen"], options)
    assert json.loads(full) == {
        "sent": "2025-03-01T10:00:00.123",
        "seen": "2025-03-01T10:00:00.123456Z",
    }


def test_a_double_that_is_no_number_is_still_json(scenario: Scenario) -> None:
    _, sink = copy(scenario, "x DOUBLE", [{"x": "NaN"}, {"x": "-Infinity"}], APPEND_JSON)
    assert json_rows(consume(sink.topic)) == [{"x": "NaN"}, {"x": "-Infinity"}]


def test_csv(scenario: Scenario) -> None:
    options = {"format": "csv", "csv.field-delimiter": "|", "csv.null-literal": "n/a"}
    full, nulls = (
        list(csv.reader(io.StringIO(value.decode()), delimiter="|"))
        for value in copy_types(scenario, CSV_COLUMNS, options)
    )
    texts = {name: str(TYPES[name][1]) for name in CSV_COLUMNS}
    assert full == [list((texts | {"flag": "true", "ns": "1;2", "home": "Oslo;150"}).values())]
    assert nulls == [["n/a"] * len(CSV_COLUMNS)]


@pytest.mark.parametrize(
    ("kind", "value", "written"),
    [
        ("STRING", 'é "x"', 'é "x"'.encode()),
        ("BYTES", "AP8=", b"\x00\xff"),
        ("BIGINT", -2, struct.pack(">q", -2)),
        ("DOUBLE", 0.1, struct.pack(">d", 0.1)),
    ],
)
def test_raw(scenario: Scenario, kind: str, value: Any, written: bytes) -> None:
    _, sink = copy(scenario, f"x {kind}", [{"x": value}], {"format": "raw"})
    assert [record.value for record in consume(sink.topic)] == [written]


def test_avro_is_read_by_confluents_deserializer(scenario: Scenario, registry: Registry) -> None:
    options = {"format": "avro-confluent", "avro-confluent.url": registry.url}
    values = copy_types(scenario, list(TYPES), options)
    full, nulls = (read_avro(registry, value) for value in values)
    # Flink's default schema has no local timestamps, and Confluent's has. Either is this moment.
    full["sent"] = full["sent"].replace(tzinfo=UTC)
    assert full == {name: kind[2] for name, kind in TYPES.items()}
    assert nulls == dict.fromkeys(TYPES)


def test_avro_keys_and_values_are_registered_under_the_topics_subjects(
    scenario: Scenario, registry: Registry
) -> None:
    options = {
        "connector": "upsert-kafka",
        "key.fields-prefix": "k_",
        "value.fields-include": "EXCEPT_KEY",
    }
    for side in ("key", "value"):
        options |= {f"{side}.format": "avro-confluent", f"{side}.avro-confluent.url": registry.url}
    columns = "k_region STRING, k_id INT, cents BIGINT, PRIMARY KEY (k_region, k_id) NOT ENFORCED"
    _, sink = copy(scenario, columns, [{"k_region": "eu", "k_id": 1, "cents": 5}], options)
    ((key, value),) = compacted(consume(sink.topic)).items()
    assert read_avro(registry, key, MessageField.KEY) == {"region": "eu", "id": 1}
    assert read_avro(registry, value) == {"cents": 5}
    for side, payload in (("key", key), ("value", value)):
        registered = registry.client().get_latest_version(f"{sink.topic.name}-{side}")
        assert registered.schema_id == int.from_bytes(payload[1:5], "big")


def test_a_row_that_cannot_be_encoded_after_good_ones_fails_the_job(
    scenario: Scenario, registry: Registry
) -> None:
    source = scenario.source("t", "k STRING")
    options = {"connector": "kafka", "format": "avro-confluent", "avro-confluent.url": registry.url}
    sink = Sink(scenario.kafka, "maps", "m MAP<STRING, INT>", options)
    job = scenario.live(f"{sink.ddl()} INSERT INTO maps SELECT MAP[k, 1] FROM t;", source)
    job.pause()
    source.produce([{"k": key} for key in ("a", "b", "c", None)])
    job.resume()
    job.wait_for_failure("bad_record")
    rows = [read_avro(registry, record.value) for record in consume(sink.topic)]
    assert sorted(key for row in rows for key in row["m"]) == ["a", "b", "c"]


def test_publishing_waits_for_the_registry(scenario: Scenario, registry: Registry) -> None:
    source = scenario.source("t", "id INT")
    source.produce([{"id": 1}])
    with gateway(registry, "Bearer writer-token") as front:
        front.is_down = True
        options = {
            "connector": "kafka",
            "format": "avro-confluent",
            "avro-confluent.url": front.url,
            "avro-confluent.bearer-auth.token": "writer-token",
        }
        sink = Sink(scenario.kafka, "copy", "id INT", options)
        job = scenario.submit(f"{sink.ddl()} INSERT INTO copy SELECT * FROM t;", source)
        assert wait_until(lambda: job.status()["error"], "an error")["code"] == "unavailable"
        front.is_down = False
        (record,) = sink.wait_for(job, len, 1)
    assert read_avro(registry, record.value) == {"id": 1}
