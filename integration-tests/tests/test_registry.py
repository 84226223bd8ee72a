"""What the registry's formats share: framing, keys, credentials and outages. Also JSON Schema."""

import base64
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.serialization import MessageField

from harness.certificates import Authority
from harness.client import Json
from harness.decoding import EVERYTHING, decoded, decoded_values, rejection, table
from harness.job import script
from harness.kafka import Record
from harness.registry import Registry, gateway, guid_of
from harness.scenario import Scenario
from harness.serializers import Encode, Serializers, avro_record, proto_message
from harness.source import Encoding, Source
from harness.waiting import wait_until

SECRET = "registry-pass-5Tm"
BASIC = "Basic " + base64.b64encode(f"reader:{SECRET}".encode()).decode()
every_format = pytest.mark.parametrize(
    "name", ["avro-confluent", "protobuf-confluent", "json-confluent"]
)


def flat(serializers: Serializers, name: str, /, **fields: type) -> Encode:
    """An encoder, in the format `name`, for rows of these int and str fields."""
    if name == "avro-confluent":
        kinds = {field: "long" if kind is int else "string" for field, kind in fields.items()}
        return serializers.avro(avro_record("Row", **kinds))
    if name == "protobuf-confluent":
        lines = "".join(
            f"{'int64' if kind is int else 'string'} {field} = {number};"
            for number, (field, kind) in enumerate(fields.items(), 1)
        )
        # A second message, so that the framing has indexes to spell out.
        text = f'syntax = "proto3"; message Unused {{}} message Row {{ {lines} }}'
        return serializers.protobuf(proto_message("Row", text))
    properties = {f: {"type": "integer" if kind is int else "string"} for f, kind in fields.items()}
    return serializers.json({"type": "object", "properties": properties})


def ids_table(scenario: Scenario, registry: Registry, name: str) -> tuple[Source, Encode]:
    source = table(scenario, "id BIGINT", name, registry)
    return source, flat(Serializers(registry, source.topic.name), name, id=int)


def test_json_schema_with_a_reference_and_a_later_version(
    scenario: Scenario, registry: Registry
) -> None:
    columns = "id INT, home ROW<city STRING>, sent TIMESTAMP_LTZ(3)"
    source = table(scenario, columns, "json-confluent", registry)
    serializers = Serializers(registry, source.topic.name)
    address = {"$schema": "http://json-schema.org/draft-07/schema#", "required": ["city"]}
    reference = serializers.register("address.json", json.dumps(address), "JSON")
    properties: Json = {"id": {"type": "integer"}, "home": {"$ref": "address.json"}}
    first = serializers.json({"properties": properties}, [reference])
    properties["sent"] = {"type": "string", "format": "date-time"}
    second = serializers.json({"properties": properties}, [reference])
    records = [
        first({"id": 1, "home": {"city": "Oslo"}}),
        second({"id": 2, "sent": "2025-03-01T12:00:00+02:00"}),
    ]
    assert decoded(scenario, source, records) == [
        {"id": 1, "home": {"city": "Oslo"}, "sent": None},
        {"id": 2, "home": None, "sent": "2025-03-01T10:00:00.000Z"},
    ]


@every_format
def test_an_upsert_table_with_a_structured_key(
    scenario: Scenario, registry: Registry, name: str
) -> None:
    columns = (
        "k_id BIGINT, cents BIGINT, k_region STRING, PRIMARY KEY (k_region, k_id) NOT ENFORCED"
    )
    source = scenario.source("t", columns, Encoding.UPSERT)
    source.options |= {"key.fields-prefix": "k_", "value.fields-include": "EXCEPT_KEY"}
    for side in ("key", "value"):
        source.options |= {f"{side}.format": name, f"{side}.{name}.url": registry.url}
    values = Serializers(registry, source.topic.name)
    key = flat(replace(values, field=MessageField.KEY), name, region=str, id=int)
    value = flat(values, name, cents=int)

    def put(region: str, number: int, cents: int | None) -> Record:
        payload = None if cents is None else value({"cents": cents})
        return Record(payload, key({"region": region, "id": number}))

    source.topic.produce([put("eu", 1, 10), put("us", 1, 20), put("eu", 2, 30), put("eu", 1, 11)])
    job = scenario.live(EVERYTHING, source)
    source.topic.produce([put("eu", 2, None), put("us", 1, 0), put("", 0, 5)])
    assert job.values("v") == [(0, 5, ""), (1, 0, "us"), (1, 11, "eu")]


@every_format
def test_key_fields_of_an_appending_table_with_json_values(
    scenario: Scenario, registry: Registry, name: str
) -> None:
    options = {
        "key.format": name,
        f"key.{name}.schema-registry.url": registry.url,
        "key.fields": "region;id",
        "value.fields-include": "EXCEPT_KEY",
    }
    source = table(scenario, "id BIGINT, region STRING, cents BIGINT", options=options)
    key = flat(Serializers(registry, source.topic.name, MessageField.KEY), name, id=int, region=str)
    records = [Record({"cents": 5, "id": 9}, key({"id": 1, "region": "eu"})), Record({"cents": 6})]
    assert decoded_values(scenario, source, records) == [(1, "eu", 5), (None, None, 6)]


def test_a_key_that_is_a_bare_avro_value(scenario: Scenario, registry: Registry) -> None:
    columns = "id BIGINT, cents BIGINT, PRIMARY KEY (id) NOT ENFORCED"
    source = scenario.source("t", columns, Encoding.UPSERT)
    source.options |= {"key.format": "avro-confluent", "key.avro-confluent.url": registry.url}
    key = Serializers(registry, source.topic.name, MessageField.KEY).avro({"type": "long"})
    source.topic.produce(Record({"id": n, "cents": 5}, key(n)) for n in (1, 2))
    source.topic.produce([Record(None, key(1))])
    assert scenario.live(EVERYTHING, source).values("v") == [(2, 5)]


@every_format
def test_schema_ids_in_headers_among_records_with_a_prefix(
    scenario: Scenario, registry: Registry, name: str
) -> None:
    headers: list[tuple[str, Any]] = []

    def in_header(payload: bytes, context: Any, schema_id: Any) -> bytes:
        context.headers, schema_id.guid = headers, guid_of(schema_id.id)
        return header_schema_id_serializer(payload, context, schema_id)

    source = scenario.source("t", "id BIGINT, cents BIGINT")
    values = Serializers(registry, source.topic.name, settings={"schema.id.serializer": in_header})
    keys = replace(values, field=MessageField.KEY)

    def record(number: int, **changes: Any) -> Record:
        key = flat(replace(keys, **changes), name, id=int)({"id": number})
        return Record(flat(replace(values, **changes), name, cents=int)({"cents": number}), key)

    records = [replace(record(1), headers=headers), record(2, settings=None)]
    assert [header for header, _ in headers] == ["__key_schema_id", "__value_schema_id"]
    with gateway(registry) as front:
        del source.options["format"]
        source.options |= {"key.fields": "id", "value.fields-include": "EXCEPT_KEY"}
        for side in ("key", "value"):
            source.options |= {f"{side}.format": name, f"{side}.{name}.url": front.url}
        assert decoded_values(scenario, source, records) == [(1, 1), (2, 2)]


@every_format
@pytest.mark.parametrize("damage", ["unframed", "short-frame", "cut-off"])
def test_a_damaged_record(scenario: Scenario, registry: Registry, name: str, damage: str) -> None:
    source, encode = ids_table(scenario, registry, name)
    whole = encode({"id": 2**40})
    record = {"unframed": b"id=1, and more", "short-frame": whole[:3], "cut-off": whole[:-1]}[
        damage
    ]
    assert rejection(scenario, source, record)


@pytest.mark.parametrize("name", ["avro-confluent", "protobuf-confluent"])
def test_an_unknown_schema_id_is_a_bad_record(
    scenario: Scenario, registry: Registry, name: str
) -> None:
    source, encode = ids_table(scenario, registry, name)
    record = b"\x00" + (987_654).to_bytes(4, "big") + encode({"id": 1})[5:]
    assert "987654" in rejection(scenario, source, record)


def test_a_schema_of_another_format_is_a_bad_record(scenario: Scenario, registry: Registry) -> None:
    source, _ = ids_table(scenario, registry, "avro-confluent")
    encode = flat(Serializers(registry, source.topic.name), "protobuf-confluent", id=int)
    assert "protobuf" in rejection(scenario, source, encode({"id": 1})).lower()


def test_a_framed_record_in_a_json_table_points_to_the_registry_formats(
    scenario: Scenario, registry: Registry
) -> None:
    source = table(scenario, "id BIGINT")
    encode = flat(Serializers(registry, source.topic.name), "json-confluent", id=int)
    source.produce([encode({"id": 1})])
    error = scenario.submit(EVERYTHING, source).wait_for_failure("bad_record")
    assert "confluent" in f"{error['message']} {error['hint']}".lower()


def test_the_registry_url_is_required(scenario: Scenario) -> None:
    source = table(scenario, "id BIGINT", "avro-confluent")
    error = scenario.server.client.explain(script(EVERYTHING, source)).error(400, "invalid_sql")
    assert "avro-confluent.url" in error["message"]


@pytest.mark.parametrize(
    ("authorization", "options"),
    [
        (
            BASIC,
            {
                "basic-auth.credentials-source": "USER_INFO",
                "basic-auth.user-info": f"reader:{SECRET}",
            },
        ),
        (f"Bearer {SECRET}", {"bearer-auth.token": SECRET}),
    ],
    ids=["basic", "bearer"],
)
def test_credentials_over_tls_and_one_request_for_each_schema(
    scenario: Scenario,
    registry: Registry,
    tmp_path: Path,
    authorization: str,
    options: dict[str, str],
) -> None:
    authority = Authority(tmp_path / "certificates")
    source, encode = ids_table(scenario, registry, "avro-confluent")
    with gateway(registry, authorization, authority.issue("registry")) as front:
        options = options | {"url": front.url, "ssl.ca.location": str(authority.certificate)}
        source.options |= {f"avro-confluent.{key}": value for key, value in options.items()}
        source.produce(encode({"id": number}) for number in range(500))
        job = scenario.live(EVERYTHING, source)
        source.produce(encode({"id": number}) for number in range(500, 1000))
        assert job.values("v") == [(number,) for number in range(1000)]
    assert len(front.paths) == 1
    assert SECRET not in json.dumps(job.status()) + scenario.server.log()


@pytest.mark.parametrize(("fault", "cause"), [("password", "401"), ("authority", "certificate")])
def test_a_registry_that_refuses_or_is_not_trusted_skips_nothing(
    scenario: Scenario, registry: Registry, tmp_path: Path, fault: str, cause: str
) -> None:
    identity = Authority(tmp_path / "ca").issue("registry") if fault == "authority" else None
    source, encode = ids_table(scenario, registry, "avro-confluent")
    source.produce([encode({"id": 1})])
    with gateway(registry, "Basic other", identity) as front:
        source.options |= {
            "avro-confluent.url": front.url,
            "avro-confluent.basic-auth.user-info": f"reader:{SECRET}",
            "bad-records": "skip",
        }
        job = scenario.submit(EVERYTHING, source)
        error = wait_until(lambda: job.status()["error"], "an error")
    assert error["code"] != "bad_record"
    assert cause in error["message"].lower()
    job.read("v").error(503, "not_ready")
    assert SECRET not in json.dumps(job.status()) + scenario.server.log()


@pytest.mark.parametrize("when", ["bootstrap", "live"])
def test_an_outage_is_waited_out_even_by_a_table_that_skips(
    scenario: Scenario, registry: Registry, when: str
) -> None:
    source, encode = ids_table(scenario, registry, "avro-confluent")
    newer = flat(Serializers(registry, source.topic.name), "avro-confluent", note=str, id=int)
    source.produce([encode({"id": 1})])
    with gateway(registry) as front:
        source.options |= {"avro-confluent.url": front.url, "bad-records": "skip"}
        job = scenario.live(EVERYTHING, source) if when == "live" else None
        front.is_down = True
        source.produce([encode({"id": 2}), newer({"id": 3, "note": ""}), encode({"id": 4})])
        job = job or scenario.submit(EVERYTHING, source)
        assert wait_until(lambda: job.status()["error"], "an error")["code"] == "unavailable"
        assert job.status()["state"] != "failed"
        front.is_down = False
        assert job.values("v") == [(1,), (2,), (3,), (4,)]
    assert job.table("t")["skipped_records"] == 0
    wait_until(lambda: job.status()["error"] is None, "the error to clear")
