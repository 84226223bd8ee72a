"""An Iceberg catalog in SQLite, with tables that PyIceberg writes to local files."""

import random
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import ArrowProjectionVisitor, write_file
from pyiceberg.table import Table, Transaction, WriteTask

from harness.sql import with_clause

CATALOG = "lake"
NAMESPACE = "shop"


class Lake:
    """`properties` put the catalog or the files elsewhere. `options` is the WITH clause."""

    def __init__(self, directory: Path, properties: dict[str, str] | None = None) -> None:
        directory.mkdir(parents=True)
        self._directory = directory
        settings = {
            "type": "sql",
            "uri": f"sqlite:///{directory}/catalog.db",
            "warehouse": (directory / "warehouse").as_uri(),
        } | (properties or {})
        kind = settings.pop("type")
        client = RestCatalog if kind == "rest" else SqlCatalog
        self.catalog: Catalog = client(CATALOG, **settings)
        self.catalog.create_namespace_if_not_exists(NAMESPACE)
        self.options = {"type": "iceberg", "catalog-type": kind} | settings

    def ddl(self) -> str:
        return f"CREATE CATALOG {CATALOG} {with_clause(self.options)};"

    def create_table(self, name: str, schema: pa.Schema, files: Sequence[pa.Table] = ()) -> str:
        """Return the table's name in SQL. Without files it has no snapshot."""
        with self.catalog.create_table_transaction((NAMESPACE, name), schema) as transaction:
            if files:
                _append(transaction, files)
        return f"{CATALOG}.{NAMESPACE}.{name}"

    def append(self, name: str, files: Sequence[pa.Table]) -> None:
        with self.table(name).transaction() as transaction:
            _append(transaction, files)

    def table(self, name: str) -> Table:
        return self.catalog.load_table((NAMESPACE, name))

    def snapshot_id(self, name: str) -> int:
        snapshot = self.table(name).current_snapshot()
        assert snapshot, f"{name} has no snapshot"
        return snapshot.snapshot_id

    def destroy(self) -> None:
        """Remove the catalog and every file."""
        self.catalog.close()
        shutil.rmtree(self._directory)


def shuffled_files(rows: pa.Table, count: int, rng: random.Random) -> list[pa.Table]:
    """Deal rows into at most `count` files, in no order."""
    order = list(range(len(rows)))
    rng.shuffle(order)
    return [rows.take(order[i::count]) for i in range(min(count, len(rows)))]


def _append(transaction: Transaction, files: Sequence[pa.Table]) -> None:
    """One snapshot with exactly these data files, empty ones too, which `Table.append` drops."""
    metadata = transaction.table_metadata
    write_id = uuid.uuid4()
    tasks = (
        WriteTask(write_id, index, metadata.schema(), [_one_batch(rows)])
        for index, rows in enumerate(files)
    )
    with (
        mock.patch.object(ArrowProjectionVisitor, "list", _list_with_its_nulls),
        transaction.update_snapshot().fast_append() as snapshot,
    ):
        for data_file in write_file(transaction._table.io, metadata, tasks):
            snapshot.append_data_file(data_file)


_project_list = ArrowProjectionVisitor.list


def _list_with_its_nulls(
    visitor: ArrowProjectionVisitor, kind: Any, lists: Any, values: Any
) -> Any:
    """PyIceberg writes a NULL list of structs as an empty one, which the topic does not hold."""
    projected = _project_list(visitor, kind, lists, values)
    if projected is None or projected.null_count == lists.null_count:
        return projected
    return type(projected).from_arrays(
        projected.offsets, projected.values, type=projected.type, mask=lists.is_null()
    )


def _one_batch(rows: pa.Table) -> pa.RecordBatch:
    batches = rows.combine_chunks().to_batches()
    return batches[0] if batches else pa.RecordBatch.from_pylist([], rows.schema)
