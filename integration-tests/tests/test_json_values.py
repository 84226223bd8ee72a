"""JSON as producers write it: what has one meaning is read, and the rest is refused by name."""

from collections.abc import Iterator
from typing import Any

import pytest

from harness.decoding import EVERYTHING, decoded, decoded_values, rejection, table
from harness.kafka import Kafka
from harness.scenario import Scenario, shared_scenario
from harness.server import Server

# Type: (the value in an answer, its spellings in a record).
SPELLINGS: dict[str, tuple[Any, list[str]]] = {
    "TIMESTAMP(3)": (
        "2025-03-01T10:00:00.500",
        [
            '"2025-03-01 10:00:00.5"',
            '"2025-03-01T10:00:00.500"',
            '"2025-03-01T10:00:00.500000000Z"',
            '"2025-03-01t10:00:00.5z"',
        ],
    ),
    "TIMESTAMP_LTZ(3)": (
        "2025-03-01T10:00:00.000Z",
        [
            '"2025-03-01T10:00:00Z"',
            '"2025-03-01 10:00:00Z"',
            '"2025-03-01T10:00Z"',
            '"2025-03-01T10:00:00"',
            '"2025-03-01T15:30:00+05:30"',
            '"2025-03-01T05:00:00.000-0500"',
            '"2025-03-01 12:00:00+02"',
            '"2025-02-28T23:00:00-11:00"',
            '"2025-03-01 10:00:00 UTC"',
        ],
    ),
    "DATE": ("2025-03-01", ['"2025-03-01"', '" 2025-03-01 "']),
    "BIGINT": (1200, ["1200", '"1200"', "1200.0", "1.2e3", '"+1200"', '" 1200 "']),
    "DECIMAL(20, 2)": (
        "123456789012345678.90",
        ["123456789012345678.9", '"123456789012345678.900"', "1.234567890123456789E+17"],
    ),
    "DOUBLE": (0.25, ["0.25", '"0.25"', "25e-2", '".25"']),
    "BOOLEAN": (True, ["true", '"true"', '"TRUE"', '"True"']),
    "STRING": ("é😀/", ['"é😀/"', r'"\u00e9\ud83d\ude00\/"']),
}


@pytest.fixture(scope="module")
def scenario(
    binary: object, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Scenario]:
    with shared_scenario(kafka, Server(tmp_path_factory.mktemp("json") / "server")) as shared:
        yield shared


@pytest.mark.parametrize("kind", SPELLINGS)
def test_each_spelling_gives_the_same_value(scenario: Scenario, kind: str) -> None:
    value, spellings = SPELLINGS[kind]
    records = [f'{{"x": {spelling}}}'.encode() for spelling in spellings]
    rows = decoded_values(scenario, table(scenario, f"x {kind}"), records)
    assert rows == [(value,)] * len(spellings)


def test_layout_and_extra_fields_change_nothing(scenario: Scenario) -> None:
    records = [
        b'{"id":1,"name":"a"}',
        b'{"name":"a","id":1}\n',
        b'{\r\n\t"id" : 1,\r\n\t"name" : "a"\r\n}\r\n',
        b'\xef\xbb\xbf{"id":1,"name":"a"}',
        b'{"ID":1,"Name":"a"}',
        b'{"\\u0069d":1,"name":"a"}',
        b'{"extra":{"id":[2,"}"],"name":null},"id":1,"name":"a","huge":1e999}',
    ]
    rows = decoded_values(scenario, table(scenario, "id INT, name STRING"), records)
    assert rows == [(1, "a")] * len(records)


def test_a_missing_field_is_null(scenario: Scenario) -> None:
    source = table(scenario, "id INT, address ROW<city STRING, zip INT>")
    assert decoded(scenario, source, [b"{}", b'{"id": null, "address": {"zip": 150}}']) == [
        {"id": None, "address": None},
        {"id": None, "address": {"city": None, "zip": 150}},
    ]


def test_a_missing_field_can_be_an_error(scenario: Scenario) -> None:
    options = {"json.fail-on-missing-field": "true"}
    source = table(scenario, "id INT, surname STRING", options=options)
    assert "surname" in rejection(scenario, source, b'{"id": 1}')


@pytest.mark.parametrize(
    ("kind", "spelling"),
    [
        ("INT", "1.5"),
        ("INT", '"1,200"'),
        ("INT", '""'),
        ("INT", "true"),
        ("TINYINT", "128"),
        ("BIGINT", "9007199254740993.5"),
        ("DECIMAL(6, 2)", "1.005"),
        ("DECIMAL(6, 2)", "10000"),
        ("DECIMAL(6, 2)", '"1,50"'),
        ("FLOAT", "1e39"),
        ("BOOLEAN", '"maybe"'),
        ("DATE", '"01/02/2024"'),
        ("DATE", '"2025-02-30"'),
        ("TIMESTAMP(3)", "1740823200"),
        ("TIMESTAMP(3)", '"1740823200000"'),
        ("TIMESTAMP_LTZ(3)", '"2025-03-01 10:00:00 CST"'),
        ("BYTES", '"not base64!"'),
        ("ARRAY<INT>", "1"),
        ("ROW<n INT>", '{"n": "many"}'),
    ],
)
def test_an_ambiguous_or_lossy_value_is_an_error_that_names_the_field(
    scenario: Scenario, kind: str, spelling: str
) -> None:
    source = table(scenario, f"reading {kind}")
    assert "reading" in rejection(scenario, source, f'{{"reading": {spelling}}}'.encode())


@pytest.mark.parametrize(
    "payload",
    [b'{"id": 1}\n{"id": 2}', '{"id": 1}'.encode("utf-16"), b"{'id': 1}", b'"{\\"id\\": 1}"'],
    ids=["two-objects", "utf-16", "single-quotes", "encoded-twice"],
)
def test_a_record_that_is_not_one_object_is_an_error(scenario: Scenario, payload: bytes) -> None:
    assert rejection(scenario, table(scenario, "id INT"), payload)


def test_ignore_parse_errors_gives_null_fields_and_counts_skipped_records(
    scenario: Scenario,
) -> None:
    source = table(scenario, "id INT, n INT", options={"json.ignore-parse-errors": "true"})
    source.produce([{"id": 1, "n": "many"}, b"not json", {"id": 2, "n": 5}])
    job = scenario.live(EVERYTHING, source)
    assert job.values("v") == [(1, None), (2, 5)]
    assert job.table("t")["skipped_records"] == 1
