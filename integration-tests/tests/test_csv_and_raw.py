"""The formats that need no registry and have no field names."""

import csv
import io
import struct
from typing import Any

import pytest

from harness.decoding import EVERYTHING, decoded, decoded_values, rejection, table
from harness.job import script
from harness.kafka import Record
from harness.scenario import Scenario
from harness.source import Encoding


def test_csv_of_every_type(scenario: Scenario) -> None:
    columns = """flag BOOLEAN, n BIGINT, x DOUBLE, price DECIMAL(8, 2), words STRING, octets BYTES,
        born DATE, opens TIME(0), sent TIMESTAMP(3), seen TIMESTAMP_LTZ(3), ns ARRAY<INT>,
        home ROW<city STRING, zip INT>"""
    record = (
        "true,-9223372036854775808,1e-2,17.5,é😀,AP8=,2024-02-29,09:30:00,"
        "2025-03-01 10:00:00.5,2025-03-01T12:00:00+02:00,1;2;3,Oslo;150"
    )
    (row,) = decoded_values(scenario, table(scenario, columns, "csv"), [record.encode()])
    assert row == (
        *(True, -(2**63), 0.01, "17.50", "é😀", "AP8=", "2024-02-29", "09:30:00"),
        *("2025-03-01T10:00:00.500", "2025-03-01T10:00:00.000Z"),
        *([1, 2, 3], {"city": "Oslo", "zip": 150}),
    )


@pytest.mark.parametrize(
    ("dialect", "options"),
    [
        ({}, {}),
        ({"quoting": csv.QUOTE_ALL, "lineterminator": "\n"}, {}),
        ({"delimiter": ";"}, {"field-delimiter": ";"}),
        ({"delimiter": "\t"}, {"field-delimiter": "\\t"}),
        ({"quotechar": "'"}, {"quote-character": "'"}),
        ({"doublequote": False, "escapechar": "\\"}, {"escape-character": "\\"}),
    ],
    ids=["excel", "all-quoted", "semicolon", "tab", "single-quotes", "escapes"],
)
def test_csv_as_pythons_writer_quotes_it(
    scenario: Scenario, dialect: dict[str, Any], options: dict[str, str]
) -> None:
    texts = ["plain", "a,b;c\td", 'say "hi"', "it's", "two\r\nlines", " padded ", "back\\slash", ""]
    rows = [(number, text, text) for number, text in enumerate(texts)]
    records = []
    for row in rows:
        csv.writer(line := io.StringIO(), **dialect).writerow(row)
        records.append(line.getvalue().encode())
    prefixed = {f"csv.{name}": value for name, value in options.items()}
    source = table(scenario, "id INT, a STRING, b STRING", "csv", options=prefixed)
    assert decoded_values(scenario, source, records) == rows


@pytest.mark.parametrize(
    ("options", "records", "rows"),
    [
        ({}, [b",,", b"\xef\xbb\xbf1,a,2", b" 1 ,a, 2"], [(None, "", None), *[(1, "a", 2)] * 2]),
        ({"csv.null-literal": "n/a"}, [b"n/a,n/a,2"], [(None, None, 2)]),
        ({"csv.disable-quote-character": "true"}, [b'1,"a,2'], [(1, '"a', 2)]),
        ({"csv.allow-comments": "true"}, [b"# id,name,n", b"1,#a,2"], [(1, "#a", 2)]),
        ({"csv.ignore-parse-errors": "true"}, [b"one,a,2"], [(None, "a", 2)]),
    ],
    ids=["empty-and-padded", "null-literal", "no-quotes", "comments", "ignore-errors"],
)
def test_csv_options(
    scenario: Scenario, options: dict[str, str], records: list[bytes], rows: list[Any]
) -> None:
    source = table(scenario, "id INT, name STRING, n INT", "csv", options=options)
    assert decoded_values(scenario, source, records) == rows


def test_csv_with_its_own_array_delimiter(scenario: Scenario) -> None:
    options = {"csv.array-element-delimiter": "|"}
    source = table(scenario, "tags ARRAY<STRING>, id INT", "csv", options=options)
    assert decoded_values(scenario, source, [b"a;b|c,1"]) == [(["a;b", "c"], 1)]


def test_csv_fields_keep_their_places_when_a_view_uses_only_some(scenario: Scenario) -> None:
    columns = "a INT, o BIGINT METADATA FROM 'offset' VIRTUAL, twice AS a * 2, b STRING, c INT"
    source = table(scenario, columns, "csv")
    source.produce([b'unread,"x,y",3'])
    job = scenario.live("CREATE MATERIALIZED VIEW v AS SELECT c, o FROM t;", source)
    assert job.values("v") == [(3, 0)]


@pytest.mark.parametrize(
    ("record", "named"),
    [
        (b"id,reading", "id"),
        (b'1,"1,5"', "reading"),
        (b"1", ""),
        (b"1,2,3", ""),
        (b'1,"2', ""),
        (b"1,2\n3,4", ""),
    ],
    ids=["header", "decimal-comma", "too-few", "too-many", "open-quote", "two-rows"],
)
def test_bad_csv(scenario: Scenario, record: bytes, named: str) -> None:
    assert named in rejection(scenario, table(scenario, "id INT, reading DOUBLE", "csv"), record)


def test_a_structured_csv_key_and_a_raw_value(scenario: Scenario) -> None:
    columns = "region STRING, id INT, note STRING, PRIMARY KEY (region, id) NOT ENFORCED"
    source = scenario.source("t", columns, Encoding.UPSERT)
    source.options |= {
        "key.format": "csv",
        "key.csv.field-delimiter": "|",
        "value.format": "raw",
        "value.fields-include": "EXCEPT_KEY",
    }
    source.topic.produce([Record(b"old", b"eu|1"), Record(b"gone", b"us|1")])
    job = scenario.live(EVERYTHING, source)
    source.topic.produce([Record(b"new", b'"eu"|1'), Record(None, b"us|1"), Record(b"", b"eu|2")])
    assert job.values("v") == [("eu", 1, "new"), ("eu", 2, "")]


@pytest.mark.parametrize(
    ("kind", "options", "record", "value"),
    [
        ("STRING", {}, ' {"é": 1}\n'.encode(), ' {"é": 1}\n'),
        ("STRING", {"raw.charset": "utf-8"}, b"a", "a"),
        ("BYTES", {}, b"\x00\xff", "AP8="),
        ("BOOLEAN", {}, b"\x01", True),
        ("TINYINT", {}, struct.pack(">b", -2), -2),
        ("SMALLINT", {}, struct.pack(">h", -300), -300),
        ("INT", {}, struct.pack(">i", -70_000), -70_000),
        ("BIGINT", {}, struct.pack(">q", -(2**40)), -(2**40)),
        ("BIGINT", {"raw.endianness": "little-endian"}, struct.pack("<q", 258), 258),
        ("FLOAT", {}, struct.pack(">f", 1.5), 1.5),
        ("DOUBLE", {"raw.endianness": "little-endian"}, struct.pack("<d", 0.1), 0.1),
    ],
)
def test_raw_values(
    scenario: Scenario, kind: str, options: dict[str, str], record: bytes, value: Any
) -> None:
    source = table(scenario, f"x {kind}", "raw", options=options)
    assert decoded(scenario, source, [record]) == [{"x": value}]


@pytest.mark.parametrize(("kind", "record"), [("BIGINT", b"1234"), ("STRING", b"caf\xe9")])
def test_a_bad_raw_value(scenario: Scenario, kind: str, record: bytes) -> None:
    assert "reading" in rejection(scenario, table(scenario, f"reading {kind}", "raw"), record)


def test_a_raw_key_as_javas_long_serializer_writes_it(scenario: Scenario) -> None:
    options = {"key.format": "raw", "key.fields": "id", "value.fields-include": "EXCEPT_KEY"}
    source = table(scenario, "id BIGINT, cents INT", options=options)
    records = [Record({"cents": 5}, struct.pack(">q", 42))]
    assert decoded_values(scenario, source, records) == [(42, 5)]


@pytest.mark.parametrize(
    ("columns", "name", "options", "named"),
    [
        ("a STRING, b STRING", "raw", {}, "raw"),
        ("a ARRAY<INT>", "raw", {}, "raw"),
        ("a STRING", "raw", {"raw.endianness": "middle"}, "raw.endianness"),
        ("a STRING", "csv", {"csv.field-delimiter": "::"}, "csv.field-delimiter"),
        ("a STRING", "csv", {"csv.field-delimeter": ";"}, "csv.field-delimiter"),
        ("a STRING", "avro", {}, "avro-confluent"),
    ],
)
def test_a_declaration_that_the_format_cannot_serve(
    scenario: Scenario, columns: str, name: str, options: dict[str, str], named: str
) -> None:
    source = table(scenario, columns, name, options=options)
    error = scenario.server.client.explain(script(EVERYTHING, source)).json(400)["error"]
    assert named in f"{error['message']} {error['hint']}"
