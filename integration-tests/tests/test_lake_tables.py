"""Tables that Spark and PyIceberg wrote are read exactly, or refused by name."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.typedef import Record as Partition

import spark
from harness.events import multiset
from harness.job import submit
from harness.lake import Lake
from harness.readings import answer, assert_reads_as_spark
from harness.scenario import Scenario
from harness.server import Server
from harness.source import Encoding, Source, upsert
from harness.spark import spark_lake
from harness.sql import with_clause
from models.orders import COLUMNS, SPEND, assert_exact, place, spend
from spark.table import EVERYTHING

# The first test to need Spark's tables may have to install Spark and write them.
pytestmark = pytest.mark.timeout(900)

COPY = f"CREATE MATERIALIZED VIEW copied AS {EVERYTHING};"


@pytest.fixture(scope="module")
def reader(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with Server(tmp_path_factory.mktemp("reader")) as server:
        yield server
    assert "panicked at" not in server.log(), server.log_tail()


@pytest.mark.parametrize("table", [write.__name__ for write in spark.READABLE])
def test_a_table_reads_as_in_spark(reader: Server, table: str) -> None:
    for reading in spark_lake().readings(table):
        assert_reads_as_spark(reader, spark_lake().ddl() + reading.ddl(), reading)


@pytest.mark.parametrize("table", ["types_v1", "deletion_vectors", "branches_and_tags"])
def test_a_metadata_file_needs_no_catalog(reader: Server, table: str) -> None:
    for reading in spark_lake().readings(table):
        for location in (reading.metadata_file, reading.metadata_file.removeprefix("file:")):
            assert_reads_as_spark(reader, reading.ddl({"table": location}), reading)


def test_a_metadata_file_as_history(scenario: Scenario, orders: Source) -> None:
    orders.archive(place(orders, 20)[:15])
    orders.expire_archived()
    orders.options["history.table"] = scenario.lake.table(orders.lake_name).metadata_location
    job = scenario.live(orders.ddl() + SPEND)
    job.sources = [orders]
    assert_exact(job)


@pytest.mark.parametrize(
    ("table", "code", "named"),
    [
        ("mixed_first", "unsupported", "orc"),
        ("mixed_second", "unsupported", "avro"),
        ("mixed_deletes", "unsupported", "avro"),
        ("lost_delete_file", "storage", ".parquet"),
        ("damaged_deletion_vector", "storage", ".puffin"),
    ],
)
def test_a_file_that_cannot_be_read_fails_the_job_by_name(
    server: Server, table: str, code: str, named: str
) -> None:
    job = submit(server, spark_lake().ddl() + spark_lake().readings(table)[0].ddl() + COPY)
    message = job.wait_for_failure(code)["message"]
    assert table in message
    assert named in message.lower()
    job.read("copied").error(503, "not_ready")


@pytest.mark.parametrize("table", ["mixed_first", "mixed_second"])
def test_a_snapshot_from_before_another_format_is_read(reader: Server, table: str) -> None:
    reading = spark_lake().readings(table)[1]
    assert_reads_as_spark(reader, spark_lake().ddl() + reading.ddl(), reading)


def static_table(name: str, columns: str) -> str:
    return f"CREATE TABLE t ({columns}) {with_clause({'connector': 'iceberg', 'table': name})};"


@pytest.mark.parametrize("column", ["payload STRING", "payload BYTES", "nest ROW<v STRING>"])
def test_a_variant_is_refused_only_if_a_view_reads_it(server: Server, column: str) -> None:
    definitions = spark_lake().ddl() + static_table(
        "lake.spark.unread_variant", f"id INT, {column}"
    )
    assert answer(server, definitions, "SELECT id FROM t") == multiset([{"id": 1}])
    message = submit(server, definitions + COPY).wait_for_failure("unsupported")["message"]
    assert column.split()[0] in message
    assert "variant" in message.lower().replace("unread_variant", "")


def test_a_file_listed_twice_is_read_once_without_positions(reader: Server, lake: Lake) -> None:
    rows = pa.table({"id": [1, 1, 2]})
    definitions = lake.ddl() + static_table(lake.create_table("t", rows.schema, [rows]), "id INT")
    add_file(lake, next(iter(lake.table("t").scan().plan_files())).file)
    assert answer(reader, definitions, EVERYTHING) == multiset(rows.to_pylist())


def add_file(lake: Lake, file: DataFile) -> None:
    with lake.table("t").transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def table_of_another_type(lake: Lake, kind: pa.DataType, values: pa.Array) -> str:
    """A table whose column `v` is of `kind`, with a file that holds `values` under its id."""
    name = lake.create_table("t", pa.schema({"v": kind}))
    field = pa.field("v", values.type, metadata={"PARQUET:field_id": "1"})
    path = Path(lake.table("t").location().removeprefix("file://"), f"{uuid.uuid4()}.parquet")
    pq.write_table(pa.table([values], pa.schema([field])), path, store_schema=False)
    file = DataFile.from_args(
        content=0,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Partition(),
        record_count=len(values),
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    add_file(lake, file)
    return name


@pytest.mark.parametrize(
    "stored", [pa.timestamp("us"), pa.timestamp("ms", "UTC"), pa.timestamp("ns", "UTC")], ids=str
)
def test_a_timestamp_stored_another_way_keeps_its_value(
    reader: Server, lake: Lake, stored: pa.DataType
) -> None:
    values = pa.array([datetime(2024, 2, 29, 1, 2, 3, 456000, UTC)], stored)
    name = table_of_another_type(lake, pa.timestamp("us", "UTC"), values)
    definitions = lake.ddl() + static_table(name, "v TIMESTAMP_LTZ(3)")
    for query in (EVERYTHING, f"{EVERYTHING} WHERE v > TO_TIMESTAMP_LTZ(1709168523455, 3)"):
        assert answer(reader, definitions, query) == multiset([{"v": "2024-02-29T01:02:03.456Z"}])


def test_a_file_of_an_impossible_type_is_not_read_as_null(server: Server, lake: Lake) -> None:
    name = table_of_another_type(lake, pa.int64(), pa.array([[1]]))
    job = submit(server, lake.ddl() + static_table(name, "v BIGINT") + COPY)
    assert "`v`" in job.wait_for_state("failed")["error"]["message"]


def with_spark_history(source: Source, table: str) -> str:
    source.options |= {
        "history.table": f"lake.spark.{table}",
        "history.offset-column": "kafka_offset",
    }
    return spark_lake().ddl() + source.ddl()


def test_the_seam_comes_from_the_rows_that_deletes_leave(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    records = place(orders, 50)
    job = scenario.live(with_spark_history(orders, "orders_with_deletes") + SPEND)
    job.sources = [orders]
    assert job.seams("orders") == {0: 20, 1: 17}
    assert job.table("orders")["missing_offsets"] == 2
    assert job.values("spend") == spend(record for record in records if record.offset != 5)


def test_an_upsert_topic_goes_on_from_a_table_of_equality_deletes(scenario: Scenario) -> None:
    columns = "item INT, amount INT, PRIMARY KEY (item) NOT ENFORCED"
    stock = scenario.source("t", columns, Encoding.UPSERT)
    stock.topic.produce(
        upsert({"item": n % 4}, None if n in (6, 11) else {"amount": n}) for n in range(13)
    )
    stock.topic.delete_records(before=11)
    job = scenario.live(with_spark_history(stock, "upserted_stock") + COPY)
    job.sources = [stock]
    assert job.seams("t") == {0: 11}
    assert job.values("copied") == [(0, 12), (1, 9), (2, 10)]
