"""Every type as a parameter and as a key, and answers as NDJSON and Arrow."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pytest

from harness.client import Client, Json, Response
from harness.job import Job
from harness.kafka import Kafka
from harness.scenario import shared_scenario
from harness.server import Server

NDJSON = "application/x-ndjson"
ARROW = "application/vnd.apache.arrow.stream"
MOMENT = datetime(2025, 3, 1, 10, 0, 0, 123000)


class Sample(NamedTuple):
    """A value as Kafka carries it, as JSON answers it and as pyarrow reads it."""

    sql_type: str
    produced: Any
    answered: Any
    in_arrow: Any
    is_arrow_type: Callable[[pa.DataType], bool]


def plain(sql_type: str, value: Any, is_arrow_type: Callable[[pa.DataType], bool]) -> Sample:
    return Sample(sql_type, value, value, value, is_arrow_type)


SAMPLES = {
    "flag": plain("BOOLEAN", True, pa.types.is_boolean),
    "tiny": plain("TINYINT", -128, pa.types.is_int8),
    "small": plain("SMALLINT", 32767, pa.types.is_int16),
    "regular": plain("INT", -(2**31), pa.types.is_int32),
    "big": plain("BIGINT", 2**63 - 1, pa.types.is_int64),
    "single": Sample("FLOAT", 0.1, 0.1, 0.10000000149011612, pa.types.is_float32),
    "ratio": plain("DOUBLE", -2.5e-300, pa.types.is_float64),
    "endless": Sample("DOUBLE", "-Infinity", "-Infinity", float("-inf"), pa.types.is_float64),
    "price": Sample("DECIMAL(12, 2)", 17.5, "17.50", Decimal("17.5"), pa.decimal128(12, 2).equals),
    "words": plain("STRING", 'it\'s "é"\n\0🧊', pa.types.is_string),
    "octets": Sample("BYTES", "AP/+", "AP/+", b"\0\xff\xfe", pa.types.is_binary),
    "born": Sample("DATE", "1969-12-31", "1969-12-31", date(1969, 12, 31), pa.types.is_date32),
    "opens": Sample("TIME", "10:00:01", "10:00:01", time(10, 0, 1), pa.types.is_time),
    "wall": Sample(
        "TIMESTAMP(3)",
        "2025-03-01 10:00:00.123",
        "2025-03-01T10:00:00.123",
        MOMENT,
        pa.types.is_timestamp,
    ),
    "instant": Sample(
        "TIMESTAMP_LTZ(3)",
        "2025-03-01 10:00:00.123Z",
        "2025-03-01T10:00:00.123Z",
        MOMENT.replace(tzinfo=UTC),
        pa.types.is_timestamp,
    ),
    "numbers": plain("ARRAY<INT>", [1, None, 3], pa.types.is_list),
    "place": plain("ROW<x INT, label STRING>", {"x": 1, "label": None}, pa.types.is_struct),
    "tags": Sample("MAP<STRING, INT>", {"a": 1}, {"a": 1}, [("a", 1)], pa.types.is_map),
}
COMPARABLE = [name for name in SAMPLES if name != "tags"]
EVERYTHING = "SELECT * FROM samples ORDER BY id"


@pytest.fixture(scope="module")
def job(binary: Path, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Job]:
    """Row 1 holds the samples and row 2 NULLs. The view `by_NAME` has the column NAME as key."""
    with shared_scenario(kafka, Server(tmp_path_factory.mktemp("types"))) as scenario:
        columns = ", ".join(f"{name} {sample.sql_type}" for name, sample in SAMPLES.items())
        source = scenario.source("typed", f"id INT, {columns}")
        source.produce([{"id": 1} | {name: s.produced for name, s in SAMPLES.items()}, {"id": 2}])
        keyed = "".join(
            f"CREATE MATERIALIZED VIEW by_{name} AS"
            f" SELECT {name}, MAX(id) AS id FROM typed GROUP BY {name};"
            for name in COMPARABLE
        )
        yield scenario.live(
            f"CREATE MATERIALIZED VIEW samples AS SELECT * FROM typed; {keyed}", source
        )


@pytest.fixture
def client(job: Job) -> Client:
    return job.server.client


def rows_of(answer: Response, media_type: str) -> list[Json]:
    assert (answer.status, answer.headers.get_content_type()) == (200, media_type), answer.body
    if media_type == NDJSON:
        return [json.loads(line) for line in answer.body.splitlines()]
    rows: list[Json] = pa.ipc.open_stream(answer.body).read_all().to_pylist()
    return rows


@pytest.mark.parametrize("name", COMPARABLE)
def test_an_answered_value_finds_its_row_again(job: Job, client: Client, name: str) -> None:
    value = SAMPLES[name].answered
    for view in ("samples", f"by_{name}"):
        assert client.select(f"SELECT id, {name} FROM {view} WHERE {name} = $1", value) == [
            (1, value)
        ]
        assert client.select(f"SELECT id FROM {view} WHERE {name} = $1", None) == []
        assert client.select(f"SELECT id FROM {view} WHERE {name} IS NULL") == [(2,)]
        in_url = value if isinstance(value, str) else json.dumps(value)
        assert [row["id"] for row in job.rows_now(view, **{name: in_url})] == [1]


@pytest.mark.parametrize(
    ("condition", "value", "matches"),
    [
        ("price = $1", 17.5, True),
        ("price = $1", "17.504", False),
        ("price < $1", "17.504", True),
        ("big = $1", str(2**63 - 1), True),
        ("big = $1", 2**63 - 2, False),
        ("regular IN ($1, 2.5)", 10**12, False),
        ("regular < $1", 2.5, True),
        ("wall = $1", "2025-03-01 10:00:00.123", True),
        ("wall < $1", "2025-03-01T10:00:00.1234", True),
        ("instant = $1", "2025-03-01T12:00:00.123+02:00", True),
        ("born = CAST($1 AS DATE)", "1969-12-31", True),
    ],
)
def test_other_spellings_of_a_parameter_are_compared_exactly(
    client: Client, condition: str, value: Any, matches: bool
) -> None:
    for view in ("samples", f"by_{condition.split()[0]}"):
        assert client.select(f"SELECT id FROM {view} WHERE {condition}", value) == [(1,)] * matches


def test_a_parameter_too_large_for_its_type_equals_nothing_and_is_never_answered(
    client: Client,
) -> None:
    wraps_to_the_sample = 128
    for view in ("samples", "by_tiny"):
        assert client.select(f"SELECT id FROM {view} WHERE tiny = $1", wraps_to_the_sample) == []
    for reader in (client, client.with_headers(Accept=ARROW)):
        answer = reader.query("SELECT CAST($1 AS TINYINT) FROM samples", 300)
        assert answer.status in (400, 422), answer.body


def test_json_and_ndjson_hold_the_same_rows(client: Client) -> None:
    expected = [
        {"id": 1} | {name: sample.answered for name, sample in SAMPLES.items()},
        {"id": 2} | dict.fromkeys(SAMPLES),
    ]
    assert client.query(EVERYTHING).json()["rows"] == expected
    assert rows_of(client.with_headers(Accept=NDJSON).query(EVERYTHING), NDJSON) == expected


def test_arrow_keeps_types_and_values(job: Job, client: Client) -> None:
    arrow = client.with_headers(Accept=ARROW)
    for answer in (arrow.query(EVERYTHING), arrow.get(f"{job.path}/views/samples/rows")):
        assert sorted(rows_of(answer, ARROW), key=lambda row: row["id"]) == [
            {"id": 1} | {name: sample.in_arrow for name, sample in SAMPLES.items()},
            {"id": 2} | dict.fromkeys(SAMPLES),
        ]
        schema = pa.ipc.open_stream(answer.body).schema
        assert [f for f in list(schema)[1:] if not SAMPLES[f.name].is_arrow_type(f.type)] == []


def test_an_empty_arrow_answer_has_its_schema(client: Client) -> None:
    answer = client.with_headers(Accept=ARROW).query("SELECT id, words FROM samples WHERE id = 3")
    assert rows_of(answer, ARROW) == []
    assert pa.ipc.open_stream(answer.body).schema.types == [pa.int32(), pa.string()]


@pytest.mark.parametrize("media_type", [NDJSON, ARROW])
@pytest.mark.parametrize("as_sql", [False, True], ids=["lookup", "query"])
def test_headers_carry_the_rest_of_the_answer(
    job: Job, client: Client, media_type: str, as_sql: bool
) -> None:
    reader = client.with_headers(Accept=media_type)

    def page(cursor: str | None) -> Response:
        if as_sql:
            return reader.query(EVERYTHING, limit=1, cursor=cursor)
        return reader.get(f"{job.path}/views/samples/rows", _limit=1, _cursor=cursor)

    first = page(None)
    assert first.headers["Thawline-Truncated"] == "true"
    assert first.headers["Thawline-Position"] == job.read("samples").json()["position"]
    assert int(first.headers["Thawline-Staleness-Ms"]) >= 0
    last = page(first.headers["Thawline-Next-Cursor"])
    assert last.headers["Thawline-Truncated"] == "false"
    assert "Thawline-Next-Cursor" not in last.headers
    assert sorted(row["id"] for p in (first, last) for row in rows_of(p, media_type)) == [1, 2]
    reader.query("SELECT absent FROM samples").error(400, "invalid_sql")
