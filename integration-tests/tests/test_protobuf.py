"""Protobuf in Confluent's framing, as Confluent's serializer writes it."""

from dataclasses import replace
from typing import Any

import pytest
from confluent_kafka.schema_registry import prefix_schema_id_serializer

from harness.client import Json
from harness.decoding import EVERYTHING, decoded, decoded_values, rejection, table
from harness.registry import Registry
from harness.scenario import Scenario
from harness.serializers import Encode, Serializers, proto_message
from harness.source import Source

HEAD = """syntax = "proto3";
package shop;
import "confluent/type/decimal.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
"""

# Column: (its Protobuf type, its declared type, the value written, in an answer, when absent).
TYPES: dict[str, tuple[str, str, Any, Any, Any]] = {
    "flag": ("bool", "BOOLEAN", True, True, False),
    "i32": ("int32", "INT", -(2**31), -(2**31), 0),
    "i64": ("int64", "BIGINT", -(2**63), -(2**63), 0),
    "s32": ("sint32", "INT", -5, -5, 0),
    "s64": ("sint64", "BIGINT", -(2**40), -(2**40), 0),
    "u32": ("uint32", "BIGINT", 2**32 - 1, 2**32 - 1, 0),
    "u64": ("uint64", "DECIMAL(20, 0)", 2**64 - 1, str(2**64 - 1), "0"),
    "f32": ("fixed32", "BIGINT", 2**32 - 1, 2**32 - 1, 0),
    "f64": ("fixed64", "BIGINT", 2**40, 2**40, 0),
    "sf32": ("sfixed32", "INT", -7, -7, 0),
    "sf64": ("sfixed64", "BIGINT", -(2**40), -(2**40), 0),
    "single": ("float", "FLOAT", 1.5, 1.5, 0.0),
    "wide": ("double", "DOUBLE", "NaN", "NaN", 0.0),
    "words": ("string", "STRING", "é\x00😀", "é\x00😀", ""),
    "octets": ("bytes", "BYTES", "AP8=", "AP8=", ""),
    "tier": ("Tier", "STRING", "GOLD", "GOLD", "NONE"),
    "maybe": ("optional int32", "INT", 0, 0, None),
    "packed": ("repeated sint64", "ARRAY<BIGINT>", [-1, 0, 300], [-1, 0, 300], []),
    "tags": ("repeated string", "ARRAY<STRING>", ["a", ""], ["a", ""], []),
    "tiers": ("repeated Tier", "ARRAY<STRING>", ["NONE", "GOLD"], ["NONE", "GOLD"], []),
    "counts": ("map<string, int32>", "MAP<STRING, INT>", {"": 0}, {"": 0}, {}),
    "home": ("Place", "ROW<city STRING, zip INT>", {}, {"city": "", "zip": 0}, None),
    "stops": ("repeated Place", "ARRAY<ROW<zip INT>>", [{"zip": 1}] * 2, [{"zip": 1}] * 2, []),
    "shops": (
        "map<string, Place>",
        "MAP<STRING, ROW<city STRING>>",
        {"a": {"city": "Oslo"}},
        {"a": {"city": "Oslo"}},
        {},
    ),
    "sent": (
        "google.protobuf.Timestamp",
        "TIMESTAMP_LTZ(6)",
        "1969-12-31T23:59:59.123456Z",
        "1969-12-31T23:59:59.123456Z",
        None,
    ),
    "wrapped": ("google.protobuf.Int64Value", "BIGINT", 0, 0, None),
    "nickname": ("google.protobuf.StringValue", "STRING", "Al", "Al", None),
    "price": (
        "confluent.type.Decimal",
        "DECIMAL(8, 3)",
        {"value": "+So=", "precision": 4, "scale": 2},
        "-17.500",
        None,
    ),
    "born": ("google.type.Date", "DATE", {"year": 2024, "month": 2, "day": 29}, "2024-02-29", None),
}
FIELDS = "\n".join(f"{t[0]} {name} = {n * 9};" for n, (name, t) in enumerate(TYPES.items(), 1))
EVERY_TYPE = f"""{HEAD}
message Row {{ {FIELDS} int32 id = 5000; }}
message Place {{ string city = 1; int32 zip = 2; Place within = 3; }}
enum Tier {{ NONE = 0; GOLD = 3; }}
"""
WRITTEN = {name: kind[2] for name, kind in TYPES.items()}


def proto_table(scenario: Scenario, registry: Registry, columns: str) -> tuple[Source, Serializers]:
    source = table(scenario, columns, "protobuf-confluent", registry)
    return source, Serializers(registry, source.topic.name)


def row_of(fields: str, syntax: str = "proto3") -> Any:
    return proto_message("Row", f'syntax = "{syntax}"; message Row {{ {fields} }}')


def as_java_registers(
    serializers: Serializers, message: Any, text: str, imports: dict[str, str] | None = None
) -> Encode:
    """Python's client registers a compiled descriptor, and Java's the text of the file."""
    references = [serializers.register(*file, "PROTOBUF") for file in (imports or {}).items()]
    subject = serializers.register("main.proto", text, "PROTOBUF", references).subject
    assert subject
    registered = serializers.registry.client().get_latest_version(subject)

    def frame(payload: bytes, context: Any, schema_id: Any) -> bytes:
        schema_id.id = registered.schema_id
        return prefix_schema_id_serializer(payload, context, schema_id)

    framing = replace(serializers, settings={"schema.id.serializer": frame})
    return framing.protobuf(message)


def encoder(
    serializers: Serializers, form: str, name: str, text: str, imports: dict[str, str] | None = None
) -> Encode:
    message = proto_message(name, text, imports)
    if form == "text":
        return as_java_registers(serializers, message, text, imports)
    return serializers.protobuf(message)


both_forms = pytest.mark.parametrize("form", ["descriptor", "text"])


@both_forms
def test_every_type_present_and_absent(scenario: Scenario, registry: Registry, form: str) -> None:
    columns = ", ".join(f"{name} {kind[1]}" for name, kind in TYPES.items())
    source, serializers = proto_table(scenario, registry, columns)
    encode = encoder(serializers, form, "shop.Row", EVERY_TYPE)
    assert decoded(scenario, source, [encode(WRITTEN), encode({})]) == [
        {name: kind[3] for name, kind in TYPES.items()},
        {name: kind[4] for name, kind in TYPES.items()},
    ]


def test_undeclared_fields_of_every_type_are_passed_over(
    scenario: Scenario, registry: Registry
) -> None:
    source, serializers = proto_table(scenario, registry, "id INT, unheard_of INT")
    encode = serializers.protobuf(proto_message("shop.Row", EVERY_TYPE))
    assert decoded_values(scenario, source, [encode(WRITTEN | {"id": 42})]) == [(42, None)]


@both_forms
def test_message_indexes_choose_among_nested_messages(
    scenario: Scenario, registry: Registry, form: str
) -> None:
    text = """syntax = "proto3";
    message First { int32 id = 1; }
    message Second {
      map<string, string> labels = 1;
      int32 id = 2;
      message Inner { int32 id = 3; }
      message Other { int32 id = 4; message Deep { int32 id = 5; } }
    }"""
    if form == "text":
        # Python's indexes count a map's hidden message. The next test has Java's.
        text = text.replace("map<string, string>", "string")
    source, serializers = proto_table(scenario, registry, "id INT")
    names = ["First", "Second", "Second.Inner", "Second.Other", "Second.Other.Deep"]
    records = [encoder(serializers, form, name, text)({"id": n}) for n, name in enumerate(names, 1)]
    assert decoded_values(scenario, source, records) == [(1,), (2,), (3,), (4,), (5,)]


@pytest.mark.parametrize("spelling", ["map", "entry"])
def test_javas_indexes_count_only_the_messages_that_the_text_shows(
    scenario: Scenario, registry: Registry, spelling: str
) -> None:
    def file(*parts: str) -> str:
        return f'syntax = "proto3"; message Outer {{ {" ".join(parts)} }}'

    inner = "message Inner { int32 id = 3; }"
    as_map = "map<string, int32> counts = 1;"
    as_entry = """repeated CountsEntry counts = 1;
        message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }"""
    registered = file(as_map if spelling == "map" else as_entry, inner)
    same_indexes = file(inner, as_map) if spelling == "map" else file(as_map, inner)
    source, serializers = proto_table(scenario, registry, "id INT, counts MAP<STRING, INT>")
    records = [
        as_java_registers(serializers, proto_message(name, same_indexes), registered)(row)
        for name, row in (("Outer", {"counts": {"a": 1}}), ("Outer.Inner", {"id": 7}))
    ]
    assert decoded_values(scenario, source, records) == [(None, {"a": 1}), (7, None)]


@both_forms
def test_imports_are_followed(scenario: Scenario, registry: Registry, form: str) -> None:
    imports = {
        "geo/address.proto": """syntax = "proto3"; package geo;
            message Address { string city = 1; Kind kind = 2; }
            enum Kind { FLAT = 0; FARM = 1; }""",
        "money.proto": 'syntax = "proto3"; package pay; message Money { int64 cents = 1; }',
    }
    text = """syntax = "proto3"; package shop; import "geo/address.proto"; import "money.proto";
        message Person { geo.Address home = 1; pay.Money owed = 2; }"""
    source, serializers = proto_table(
        scenario, registry, "home ROW<city STRING, kind STRING>, owed ROW<cents BIGINT>"
    )
    row = {"home": {"city": "Oslo", "kind": "FARM"}, "owed": {"cents": 5}}
    encode = encoder(serializers, form, "shop.Person", text, imports)
    assert decoded(scenario, source, [encode(row)]) == [row]


def test_only_the_chosen_field_of_a_oneof_has_a_value(
    scenario: Scenario, registry: Registry
) -> None:
    source, serializers = proto_table(scenario, registry, "card STRING, points INT")
    encode = serializers.protobuf(row_of("oneof paid { string card = 1; int32 points = 2; }"))
    rows: list[Json] = [{"card": "4111"}, {"points": 0}, {}]
    assert decoded_values(scenario, source, [encode(row) for row in rows]) == [
        ("4111", None),
        (None, 0),
        (None, None),
    ]


def test_proto2_with_unpacked_lists(scenario: Scenario, registry: Registry) -> None:
    source, serializers = proto_table(scenario, registry, "id INT, n INT, ns ARRAY<INT>")
    fields = "required int32 id = 1; optional int32 n = 2; repeated int32 ns = 3;"
    encode = serializers.protobuf(row_of(fields, "proto2"))
    records = [encode({"id": 1, "n": 0, "ns": [1, -2]}), encode({"id": 2})]
    assert decoded_values(scenario, source, records) == [(1, 0, [1, -2]), (2, None, [])]


def test_the_schema_evolves_mid_topic_and_after_the_job_is_live(
    scenario: Scenario, registry: Registry
) -> None:
    source, serializers = proto_table(scenario, registry, "id BIGINT, coupon STRING")
    first = serializers.protobuf(row_of("int32 id = 1; string dropped = 2;"))
    second = serializers.protobuf(row_of("int64 id = 1; reserved 2; string coupon = 3;"))
    source.produce([first({"id": 1, "dropped": "x"}), second({"id": 2, "coupon": "SPRING"})])
    job = scenario.live(EVERYTHING, source)
    renumbered = serializers.protobuf(row_of("string coupon = 1; sint64 id = 2;"))
    source.produce([renumbered({"id": 3, "coupon": "FALL"}), first({"id": 4}), second({"id": 5})])
    assert job.values("v") == [(1, None), (2, "SPRING"), (3, "FALL"), (4, None), (5, "")]


@pytest.mark.parametrize(
    ("kind", "declared", "value"),
    [("uint64", "BIGINT", 2**63), ("int64", "INT", 2**31), ("repeated int32", "INT", [1, 2])],
    ids=["unsigned", "range", "shape"],
)
def test_a_value_that_does_not_fit_names_its_field(
    scenario: Scenario, registry: Registry, kind: str, declared: str, value: Any
) -> None:
    source, serializers = proto_table(scenario, registry, f"reading {declared}")
    record = serializers.protobuf(row_of(f"{kind} reading = 1;"))({"reading": value})
    assert "reading" in rejection(scenario, source, record)


def test_a_message_index_past_the_schema(scenario: Scenario, registry: Registry) -> None:
    source, serializers = proto_table(scenario, registry, "id INT")
    record = serializers.protobuf(row_of("int32 id = 1;"))({"id": 1})
    assert rejection(scenario, source, record[:5] + b"\x02\x08" + record[6:])
