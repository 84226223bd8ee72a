"""Avro in Confluent's framing, as Confluent's serializer writes it."""

import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import pytest

from harness.client import Json
from harness.decoding import decoded, decoded_values, rejection, table
from harness.kafka import Record
from harness.registry import Registry
from harness.scenario import Scenario
from harness.serializers import Serializers, avro_record
from harness.source import Source
from models.orders import COLUMNS, SPEND, order, place, spend

MOMENT = datetime(2025, 3, 1, 10, 0, 0, 123456)
UUID = "123e4567-e89b-12d3-a456-426614174000"


def logical(base: str, name: str, /, **attributes: Any) -> Json:
    return {"type": base, "logicalType": name} | attributes


# Column: (its Avro type, its declared type, the value written, the value in an answer).
TYPES: dict[str, tuple[Any, str, Any, Any]] = {
    "flag": ("boolean", "BOOLEAN", True, True),
    "tiny": ("int", "TINYINT", -128, -128),
    "small": ("int", "INT", -(2**31), -(2**31)),
    "big": ("long", "BIGINT", -(2**63), -(2**63)),
    "widened": ("int", "BIGINT", 7, 7),
    "single": ("float", "FLOAT", 1.5, 1.5),
    "wide": ("double", "DOUBLE", float("-inf"), "-Infinity"),
    "words": ("string", "STRING", "é\x00😀", "é\x00😀"),
    "octets": ("bytes", "BYTES", b"\x00\xff", "AP8="),
    "digest": ({"type": "fixed", "name": "Digest", "size": 2}, "BYTES", b"\x00\xff", "AP8="),
    "suit": ({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}, "STRING", "B", "B"),
    "token": (logical("string", "uuid"), "STRING", uuid.UUID(UUID), UUID),
    "price": (
        logical("bytes", "decimal", precision=38, scale=10),
        "DECIMAL(38, 10)",
        Decimal("-1234567890123456789012345678.0123456789"),
        "-1234567890123456789012345678.0123456789",
    ),
    "rescaled": (
        logical("fixed", "decimal", name="Money", size=5, precision=10, scale=2),
        "DECIMAL(12, 4)",
        Decimal("-17.50"),
        "-17.5000",
    ),
    "born": (logical("int", "date"), "DATE", date(1969, 12, 31), "1969-12-31"),
    "opens": (logical("int", "time-millis"), "TIME(3)", time(9, 30, 0, 5000), "09:30:00.005"),
    "closes": (logical("long", "time-micros"), "TIME(3)", time(17, 0, 0, 7000), "17:00:00.007"),
    "millis": (
        logical("long", "timestamp-millis"),
        "TIMESTAMP(3)",
        datetime(1969, 12, 31, 23, 59, 59, 999000, UTC),
        "1969-12-31T23:59:59.999",
    ),
    "micros": (
        logical("long", "timestamp-micros"),
        "TIMESTAMP_LTZ(6)",
        MOMENT.replace(tzinfo=UTC),
        "2025-03-01T10:00:00.123456Z",
    ),
    "nanos": (
        logical("long", "timestamp-nanos"),
        "TIMESTAMP(9)",
        1_740_823_200_123_456_789,
        "2025-03-01T10:00:00.123456789",
    ),
    "wall": (
        logical("long", "local-timestamp-micros"),
        "TIMESTAMP(3)",
        MOMENT,
        "2025-03-01T10:00:00.123",
    ),
    "custom": (logical("long", "made-up"), "BIGINT", 5, 5),
    "numbers": ({"type": "array", "items": ["null", "int"]}, "ARRAY<INT>", [1, None], [1, None]),
    "counts": ({"type": "map", "values": "long"}, "MAP<STRING, BIGINT>", {"a": 1}, {"a": 1}),
    "stops": (
        {"type": "array", "items": avro_record("Stop", zip="int", skipped="string", city="string")},
        "ARRAY<ROW<city STRING, zip INT, country STRING>>",
        [{"zip": 150, "skipped": "x", "city": "Oslo"}],
        [{"city": "Oslo", "zip": 150, "country": None}],
    ),
}
WRITTEN = {name: written for name, (_, _, written, _) in TYPES.items()}


def avro_table(scenario: Scenario, registry: Registry, columns: str) -> tuple[Source, Serializers]:
    source = table(scenario, columns, "avro-confluent", registry)
    return source, Serializers(registry, source.topic.name)


def test_every_type_and_its_null(scenario: Scenario, registry: Registry) -> None:
    columns = ", ".join(f"{name} {declared}" for name, (_, declared, _, _) in TYPES.items())
    source, serializers = avro_table(scenario, registry, columns)
    required = serializers.avro(avro_record("Row", **{n: t[0] for n, t in TYPES.items()}))
    optional = serializers.avro(avro_record("Row", **{n: ["null", t[0]] for n, t in TYPES.items()}))
    nulls = dict.fromkeys(TYPES)
    answer = {name: shown for name, (_, _, _, shown) in TYPES.items()}
    records = [required(WRITTEN), optional(WRITTEN), optional(nulls)]
    assert decoded(scenario, source, records) == [answer, answer, nulls]


def test_undeclared_fields_of_every_type_are_passed_over(
    scenario: Scenario, registry: Registry
) -> None:
    source, serializers = avro_table(scenario, registry, "id INT")
    chain = avro_record("Link", label="string", next=["null", "Link"])
    fields = {name: kind for name, (kind, *_) in TYPES.items()}
    encode = serializers.avro(avro_record("Row", **fields, chain=chain, id="int"))
    row = WRITTEN | {"chain": {"label": "a", "next": {"label": "b", "next": None}}, "id": 42}
    assert decoded_values(scenario, source, [encode(row)]) == [(42,)]


def test_unions(scenario: Scenario, registry: Registry) -> None:
    source, serializers = avro_table(
        scenario, registry, "note STRING, n BIGINT, paid ROW<card STRING, iban STRING>"
    )
    paid = ["null", avro_record("Card", card="string"), avro_record("Bank", iban="string")]
    encode = serializers.avro(
        avro_record("Row", note=["string", "null"], n=["int", "null", "long"], paid=paid)
    )
    rows: list[Json] = [
        {"note": "a", "n": 1, "paid": {"card": "4111"}},
        {"note": None, "n": 2**40, "paid": {"iban": "NO93"}},
        {"note": "", "n": None, "paid": None},
    ]
    assert decoded_values(scenario, source, [encode(row) for row in rows]) == [
        ("a", 1, {"card": "4111", "iban": None}),
        (None, 2**40, {"card": None, "iban": "NO93"}),
        ("", None, None),
    ]


def test_a_union_at_the_top_gives_a_topic_of_several_events(
    scenario: Scenario, registry: Registry
) -> None:
    source, serializers = avro_table(scenario, registry, "id INT, cents BIGINT, reason STRING")
    encode = serializers.avro(
        [
            avro_record("Paid", id="int", cents="long"),
            avro_record("Void", reason="string", id="int"),
        ]
    )
    records = [encode({"id": 1, "cents": 5}), encode({"id": 2, "reason": "late"})]
    assert decoded_values(scenario, source, records) == [(1, 5, None), (2, None, "late")]


def test_references_are_followed_through_each_other(scenario: Scenario, registry: Registry) -> None:
    place_type = "ROW<city STRING, country ROW<code STRING>>"
    source, serializers = avro_table(scenario, registry, f"home {place_type}, work {place_type}")
    country = avro_record("Country", code="string") | {"namespace": "geo"}
    address = avro_record("Address", city="string", country="Country") | {"namespace": "geo"}
    inner = serializers.register("geo.Country", json.dumps(country), "AVRO")
    outer = serializers.register("geo.Address", json.dumps(address), "AVRO", [inner])
    person = avro_record("shop.Person", home="geo.Address", work=["null", "geo.Address"])
    row = {
        "home": {"city": "Oslo", "country": {"code": "NO"}},
        "work": {"city": "Lund", "country": {"code": "SE"}},
    }
    assert decoded(scenario, source, [serializers.avro(person, [outer])(row)]) == [row]


def test_the_schema_evolves_mid_topic_and_after_the_job_is_live(
    scenario: Scenario, registry: Registry
) -> None:
    source, serializers = avro_table(scenario, registry, "id BIGINT, cents DOUBLE, coupon STRING")
    first = serializers.avro(avro_record("Row", id="int", dropped="string", cents="float"))
    second = serializers.avro(
        avro_record("Row", coupon=["null", "string"], cents="double", id="int")
    )
    source.produce([first({"id": 1, "dropped": "x", "cents": 0.5})])
    source.produce([second({"id": 2, "cents": 2.25, "coupon": "SPRING"})])
    job = scenario.live("CREATE MATERIALIZED VIEW v AS SELECT * FROM t;", source)
    third = serializers.avro(avro_record("Renamed", extra="bytes", id="long"))
    source.produce(
        [third({"id": 2**40, "extra": b"x"}), first({"id": 4, "dropped": "", "cents": 1})]
    )
    expected = [(1, 0.5, None), (2, 2.25, "SPRING"), (4, 1.0, None), (2**40, None, None)]
    assert job.values("v") == expected
    scenario.server.restart()
    source.produce([second({"id": 0, "cents": 0, "coupon": None})])
    assert job.values("v") == [(0, 0.0, None), *expected]


@pytest.mark.parametrize(
    ("avro_type", "declared", "value"),
    [
        ("long", "INT", 2**31),
        ("double", "BIGINT", 1.5),
        (logical("bytes", "decimal", precision=6, scale=3), "DECIMAL(6, 2)", Decimal("1.005")),
        ("long", "TIMESTAMP(3)", 1_740_823_200),
        (["int", "string"], "INT", "many"),
        ({"type": "array", "items": "int"}, "INT", [1]),
        (["null", "int"], "INT NOT NULL", None),
    ],
    ids=["range", "fraction", "scale", "unitless-time", "branch", "shape", "not-null"],
)
def test_a_value_that_does_not_fit_names_its_field(
    scenario: Scenario, registry: Registry, avro_type: Any, declared: str, value: Any
) -> None:
    source, serializers = avro_table(scenario, registry, f"reading {declared}")
    record = serializers.avro(avro_record("Row", reading=avro_type))({"reading": value})
    assert "reading" in rejection(scenario, source, record)


def test_history_in_the_lake_and_avro_in_the_topic(scenario: Scenario, registry: Registry) -> None:
    orders = scenario.source("orders", COLUMNS)
    history = place(orders, 30)
    orders.archive()
    orders.options |= {"format": "avro-confluent", "avro-confluent.url": registry.url}
    schema = avro_record("Order", id="long", customer="long", cents="long")
    encode = Serializers(registry, orders.topic.name).avro(schema)
    later = [Record(order(number)) for number in range(30, 50)]
    orders.produce(encode(record.value) for record in later)
    assert scenario.live(SPEND, orders).values("spend") == spend(history + later)


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (id) NOT ENFORCED"], ids=["no-key", "key"])
def test_debezium_changes_in_avro(scenario: Scenario, registry: Registry, key: str) -> None:
    source = table(scenario, f"id INT, tier STRING{key}", "debezium-avro-confluent", registry)
    envelope = avro_record(
        "db.shop.Envelope",
        before=["null", avro_record("Value", id="int", tier=["null", "string"])],
        after=["null", "Value"],
        source=avro_record("io.debezium.Source", connector="string", lsn=["null", "long"]),
        op="string",
        ts_ms=["null", "long"],
    )
    encode = Serializers(registry, source.topic.name).avro(envelope)

    def event(op: str, number: int, before: str | None, after: str | None) -> bytes:
        old, new = (tier and {"id": number, "tier": tier} for tier in (before, after))
        origin = {"connector": "postgresql", "lsn": 1}
        return encode({"before": old, "after": new, "source": origin, "op": op, "ts_ms": 1})

    source.produce([event("r", 1, None, "gold"), event("c", 2, None, "gold")])
    source.produce([event("c", 3, None, "tin"), event("u", 2, "gold", "tin")])
    job = scenario.live(
        "CREATE MATERIALIZED VIEW v AS SELECT tier, SUM(id) AS ids FROM t GROUP BY tier;", source
    )
    assert job.values("v") == [("gold", 1), ("tin", 5)]
    source.produce([event("d", 1, "gold", None), None, event("u", 3, "tin", "iron")])
    assert job.values("v") == [("iron", 3), ("tin", 2)]
