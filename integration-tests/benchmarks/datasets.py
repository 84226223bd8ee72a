"""Generated tables, which DuckDB computes and PyIceberg writes once into the cache.

Row number `seq` of a table lies at offset `seq // PARTITIONS` of partition `seq % PARTITIONS`.
"""

import hashlib
import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks import tools
from benchmarks.report import progress
from harness.lake import NAMESPACE, Lake
from harness.sql import physical_columns

PARTITIONS = 4
DATA = tools.BENCH_CACHE / "data"


@dataclass(frozen=True)
class Table:
    """`columns` is Flink DDL. `generator` is a DuckDB query that gives those columns and `seq`.

    A table with a `primary_key` is an upsert topic, whose lake holds every version.
    """

    name: str
    columns: str
    generator: str
    primary_key: str | None = None

    def select(self, *extra: str) -> str:
        """A DuckDB query for the declared columns, in their declared types."""
        casts = []
        for column in physical_columns(self.columns):
            sizes = str(column.type.sizes) if column.type.name == "DECIMAL" else ""
            casts.append(f"CAST({column.name} AS {column.type.name}{sizes}) AS {column.name}")
        return f"SELECT {', '.join([*casts, *extra])} FROM ({self.generator})"


@dataclass(frozen=True)
class StoredTable:
    """An Iceberg table with a Parquet file per Kafka partition, in offset order."""

    table: Table
    rows: int
    metadata_location: str
    parquet_directory: str


def stored(table: Table) -> StoredTable:
    query = table.select(
        f"CAST(seq % {PARTITIONS} AS INT) AS kafka_partition",
        f"CAST(seq // {PARTITIONS} AS BIGINT) AS kafka_offset",
    )
    directory = DATA / f"{table.name}-{hashlib.sha256(query.encode()).hexdigest()[:12]}"
    receipt = directory / "complete.json"
    if not receipt.exists():
        progress(f"generating {directory}")
        shutil.rmtree(directory, ignore_errors=True)
        receipt.write_text(json.dumps(_write(table.name, query, Lake(directory))))
    return StoredTable(table, *json.loads(receipt.read_text()))


def in_one_file(table: Table) -> str:
    """The path of a Parquet file with all rows in order, which a watermark can follow."""
    query = f"{table.select()} ORDER BY seq"
    path = DATA / f"{table.name}-{hashlib.sha256(query.encode()).hexdigest()[:12]}.parquet"
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".partial")
        with connect() as database:
            database.execute(f"COPY ({query}) TO '{unfinished}' (FORMAT parquet, COMPRESSION zstd)")
        unfinished.rename(path)
    return str(path)


def write_json_lines(table: Table, rows: range, path: Path) -> None:
    query = f"{table.select()} WHERE seq >= {rows.start} AND seq < {rows.stop}"
    with connect() as database:
        database.execute(f"COPY ({query}) TO '{path}' (FORMAT json)")


def tpch(name: str, scale_factor: float) -> str:
    """A DuckDB query for a TPC-H table and `seq`."""
    directory = DATA / f"tpch-{scale_factor:g}"
    path = directory / f"{name}.parquet"
    if not path.exists():
        options = [f"--scale-factor={scale_factor}", f"--tables={name}", "--quiet"]
        subprocess.run([tools.tpchgen(), "parquet", "-o", directory, *options], check=True)
    return f"SELECT *, file_row_number AS seq FROM read_parquet('{path}', file_row_number = true)"


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"temp_directory": str(tools.BENCH_CACHE / "duckdb-spill")})
    database.execute("SET enable_progress_bar = false")
    return database


def _write(name: str, query: str, lake: Lake) -> tuple[int, str, str]:
    rows = 0
    # Flink keeps the order within a file but not between files, so a partition must not be split.
    one_file = {"write.target-file-size-bytes": str(1 << 40)}
    with connect() as database:
        schema = database.sql(query).limit(0).to_arrow_table().schema
        iceberg = lake.catalog.create_table((NAMESPACE, name), schema, properties=one_file)
        for partition in range(PARTITIONS):
            part = database.sql(f"{query} WHERE seq % {PARTITIONS} = {partition}").to_arrow_table()
            iceberg.append(part)
            rows += len(part)
    return rows, iceberg.metadata_location, f"{iceberg.location().removeprefix('file://')}/data"
