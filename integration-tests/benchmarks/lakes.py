"""What S3 and equality deletes add to warming the same view from plain local files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestWriterV2,
)
from pyiceberg.table import StaticTable, Table
from pyiceberg.table.update import snapshot as snapshots
from pyiceberg.typedef import Record

from benchmarks import datasets, thawline, warming
from benchmarks.report import Goal, Measurement, against
from benchmarks.results import THAWLINE
from benchmarks.testbed import Testbed
from benchmarks.workloads import state
from benchmarks.workloads.generators import generate, random_below, scaled
from benchmarks.workloads.model import Workload
from harness.lake import CATALOG, NAMESPACE, Lake
from harness.s3 import S3
from harness.stores import s3_properties

DELETES_OVER_NONE = Goal("at most", 2)
DELETE_FILES = 100
ROWS_PER_DELETE = 20


def from_s3(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    workload = state.workloads(testbed.scale)["group-by"]
    local = warming.warm(testbed, workload).as_measurement("Thawline, local files")
    yield local
    with testbed.scratch() as directory, S3(directory / "s3") as s3:
        bucket = s3.bucket()
        lake = Lake(directory / "lake", {"warehouse": bucket.url} | s3_properties(s3))
        table, files = _empty_copy(workload, lake)
        uploaded = []
        for file in files:
            path = Path(file.file_path.removeprefix("file://"))
            s3.client.fput_object(bucket.name, path.name, str(path))
            uploaded.append(_parquet(f"{bucket.url}/{path.name}", path))
        _commit(table, uploaded)
        remote = _warm(testbed, workload, lake, "Thawline, from S3")
    yield against(remote, local, "x the local time")


def equality_deletes(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    count = scaled(1_000_000, testbed.scale)
    workload = _scan(count * ROWS_PER_DELETE)
    plain = warming.warm(testbed, workload).as_measurement("Thawline, no deletes")
    yield plain
    rows = f"FROM '{datasets.stored(workload.tables[0]).parquet_directory}/*.parquet'"
    # Each partition's last row stays, so the seam does not move.
    doomed = f"kafka_offset % {ROWS_PER_DELETE} = 1"
    survivors = workload.query.replace("FROM payments", f"{rows} WHERE NOT {doomed}")
    workload = replace(workload, duckdb_query=survivors)
    with datasets.connect() as database:
        keys = database.sql(f"SELECT payment_id {rows} WHERE {doomed}").to_arrow_table()
    with testbed.scratch() as directory:
        lake = Lake(directory / "lake")
        table, files = _empty_copy(workload, lake)
        _commit(table, files)
        _delete(table, keys, directory)
        deleted = _warm(testbed, workload, lake, f"Thawline, {len(keys):,} equality deletes")
    yield against(deleted, plain, "x the time without", DELETES_OVER_NONE)


def _scan(rows: int) -> Workload:
    """So few groups that reading is nearly all of the work. Each `payment_id` occurs once."""
    payments = datasets.Table(
        "payments",
        "payment_id BIGINT, shop_id BIGINT, cents BIGINT",
        generate(
            rows,
            payment_id=f"{random_below('payment', 2**30)} * {rows} + seq",
            shop_id=random_below("shop", 1000),
            cents=random_below("cents", 100_000),
        ),
    )
    query = """
        SELECT shop_id, COUNT(*) AS payments, SUM(cents) AS total FROM payments GROUP BY shop_id"""
    return Workload([payments], query)


def _empty_copy(workload: Workload, lake: Lake) -> tuple[Table, list[DataFile]]:
    """A table in `lake` with the schema of the cached one, and the latter's files."""
    (source,) = workload.tables
    cached = StaticTable.from_metadata(datasets.stored(source).metadata_location)
    table = lake.catalog.create_table((NAMESPACE, source.name), cached.schema())
    return table, [task.file for task in cached.scan().plan_files()]


def _warm(testbed: Testbed, workload: Workload, lake: Lake, subject: str) -> Measurement:
    broker, (source,) = testbed.broker, workload.tables
    history = f"{CATALOG}.{NAMESPACE}.{source.name}"
    ddl = thawline.hybrid_table(source, broker.address, broker.seam_topic(source), history)
    sql = thawline.script([lake.ddl(), ddl], workload.query)
    return warming.warm(testbed, workload, sql=sql).as_measurement(subject)


def _parquet(location: str, path: Path, equality_ids: list[int] | None = None) -> DataFile:
    file = DataFile.from_args(
        content=DataFileContent.EQUALITY_DELETES if equality_ids else DataFileContent.DATA,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=pq.read_metadata(path).num_rows,
        file_size_in_bytes=path.stat().st_size,
        equality_ids=equality_ids,
    )
    file.spec_id = 0
    return file


def _commit(table: Table, files: list[DataFile]) -> None:
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        for file in files:
            snapshot.append_data_file(file)


def _delete(table: Table, keys: pa.Table, directory: Path) -> None:
    """PyIceberg writes no delete files, but its manifest writer can be told to list them."""
    schema = table.schema().select(*keys.column_names)
    files = []
    for number in range(DELETE_FILES):
        start, end = (len(keys) * n // DELETE_FILES for n in (number, number + 1))
        path = directory / f"deletes-{number}.parquet"
        pq.write_table(keys[start:end].cast(schema_to_pyarrow(schema)), path, compression="zstd")
        files.append(_parquet(path.as_uri(), path, sorted(schema.field_ids)))

    class DeleteManifestWriter(ManifestWriterV2):
        def content(self) -> ManifestContent:
            return ManifestContent.DELETES

        @property
        def _meta(self) -> dict[str, str]:
            return super()._meta | {"content": "deletes"}

    def writer(format_version: int, **arguments: Any) -> ManifestWriterV2:
        return DeleteManifestWriter(**arguments)

    with mock.patch.object(snapshots, "write_manifest", writer):
        _commit(table, files)
