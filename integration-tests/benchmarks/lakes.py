"""What S3 and equality deletes add to warming the same view from plain local files."""

from collections.abc import Iterator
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

from benchmarks import datasets, duckdb_peer, thawline, workloads
from benchmarks.answers import Answer
from benchmarks.report import Goal, Measurement, against
from benchmarks.testbed import THAWLINE, Testbed
from benchmarks.warm import History, time_warming
from benchmarks.workloads import scaled
from harness.lake import NAMESPACE, Lake
from harness.s3 import S3
from harness.stores import s3_properties

DELETES_OVER_NONE = Goal("at most", 2)
DELETE_FILES = 100
ROWS_PER_DELETE = 20


def from_s3(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    rows, keys = scaled(20_000_000, testbed.scale), scaled(5_000_000, testbed.scale)
    history = History(testbed, workloads.group_by(rows, keys))
    local = history.warm("Thawline, local files").time
    yield local
    with testbed.scratch() as directory, S3(directory / "s3") as s3:
        bucket = s3.bucket()
        lake = Lake(directory / "lake", {"warehouse": bucket.url} | s3_properties(s3))
        table, files = _empty_copy(history, lake)
        uploaded = []
        for file in files:
            path = Path(file.file_path.removeprefix("file://"))
            s3.client.fput_object(bucket.name, path.name, str(path))
            uploaded.append(_parquet(f"{bucket.url}/{path.name}", path))
        _commit(table, uploaded)
        remote = _warm(history, "Thawline, from S3", lake, history.answer)
    yield against(remote, local, "x the local time")


def equality_deletes(testbed: Testbed) -> Iterator[Measurement]:
    if THAWLINE not in testbed.systems:
        return
    count = scaled(1_000_000, testbed.scale)
    history = History(testbed, workloads.scan(count * ROWS_PER_DELETE))
    plain = history.warm("Thawline, no deletes").time
    yield plain
    (stored,) = history.tables
    rows = f"FROM '{stored.parquet_directory}/*.parquet'"
    # Each partition's last row stays, so the seam does not move.
    doomed = f"kafka_offset % {ROWS_PER_DELETE} = 1"
    _, answer = duckdb_peer.run(
        testbed, history.workload, {stored.table.name: f"{rows} WHERE NOT {doomed}"}
    )
    with datasets.connect() as database:
        keys = database.sql(f"SELECT payment_id {rows} WHERE {doomed}").to_arrow_table()
    with testbed.scratch() as directory:
        lake = Lake(directory / "lake")
        table, files = _empty_copy(history, lake)
        _commit(table, files)
        _delete(table, keys, directory)
        deleted = _warm(history, f"Thawline, {len(keys):,} equality deletes", lake, answer)
    yield against(deleted, plain, "x the time without", DELETES_OVER_NONE)


def _empty_copy(history: History, lake: Lake) -> tuple[Table, list[DataFile]]:
    """A table in `lake` with the schema of the cached one, and the latter's files."""
    (stored,) = history.tables
    cached = StaticTable.from_metadata(stored.metadata_location)
    table = lake.catalog.create_table((NAMESPACE, stored.table.name), cached.schema())
    return table, [task.file for task in cached.scan().plan_files()]


def _warm(history: History, subject: str, lake: Lake, answer: Answer) -> Measurement:
    testbed, workload, (stored,) = history.testbed, history.workload, history.tables
    topic = testbed.filled_topic(stored.table.name, stored.rows)
    name = f"lake.{NAMESPACE}.{stored.table.name}"
    definitions = [lake.ddl(), thawline.table_ddl(stored.table, testbed.kafka.address, topic, name)]
    sql = thawline.script(definitions, workload.query)
    return time_warming(testbed, subject, sql, workload.key, answer).time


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
