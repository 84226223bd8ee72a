"""Generated tables, which DuckDB computes once into the cache: as Iceberg, Parquet and JSON.

Row number `seq` of a table lies at offset `seq // PARTITIONS` of partition `seq % PARTITIONS`.
"""

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks import tools
from benchmarks.report import progress
from harness.installs import digest
from harness.lake import NAMESPACE, Lake
from harness.sql import SqlType, physical_columns

PARTITIONS = 4
DATA = tools.BENCH_CACHE / "data"
END = "TIMESTAMP '2030-01-01 00:00:00'"


@dataclass(frozen=True)
class EventTime:
    """The table's last row in each partition is at END. It closes every window, and is hidden."""

    column: str
    delay_seconds: int

    @property
    def watermark(self) -> str:
        delay = f"INTERVAL '{self.delay_seconds}' SECOND"
        return f"WATERMARK FOR {self.column} AS {self.column} - {delay}"


@dataclass(frozen=True)
class Table:
    """`columns` is Flink DDL. `generator` is, or makes, a DuckDB query for those columns and `seq`.

    A table with a `primary_key` is an upsert topic, whose lake holds every version.
    """

    name: str
    columns: str
    generator: str | Callable[[], str]
    primary_key: str | None = None
    event_time: EventTime | None = None

    @property
    def log_name(self) -> str:
        """What a system declares. Queries read the `view` of it."""
        return f"{self.name}_log"

    @property
    def identity(self) -> str:
        """Changes whenever the rows do."""
        return f"{self.name}-{digest(self.select())}"

    def view(self, versions_by: str | None = None) -> str:
        """`versions_by` orders a key's versions, for a source that does not know of upserts."""
        names = ", ".join(column.name for column in physical_columns(self.columns))
        source = self.log_name
        if self.event_time:
            source += f" WHERE {self.event_time.column} < {END}"
        if self.primary_key and versions_by:
            age = f"ROW_NUMBER() OVER (PARTITION BY {self.primary_key} ORDER BY {versions_by} DESC)"
            source = f"(SELECT *, {age} AS age FROM {source}) WHERE age = 1"
        return f"CREATE VIEW {self.name} AS SELECT {names} FROM {source}"

    def select(self, *extra: str) -> str:
        """A DuckDB query for the declared columns, in their declared types."""
        columns = physical_columns(self.columns)
        casts = [f"CAST({c.name} AS {_duckdb_type(c.type)}) AS {c.name}" for c in columns]
        rows = self.generator if isinstance(self.generator, str) else self.generator()
        return f"SELECT {', '.join([*casts, *extra])} FROM ({rows})"


@dataclass(frozen=True)
class StoredTable:
    """An Iceberg table with a Parquet file per Kafka partition, in offset order."""

    rows: int
    metadata_location: str
    parquet_directory: str


def stored(table: Table) -> StoredTable:
    directory = DATA / table.identity
    receipt = directory / "complete.json"
    if not receipt.exists():
        progress(f"generating {directory}")
        shutil.rmtree(directory, ignore_errors=True)
        receipt.write_text(json.dumps(_write(table, Lake(directory))))
    return StoredTable(*json.loads(receipt.read_text()))


def in_one_file(table: Table) -> Path:
    """A Parquet file with all rows in order, which a watermark can follow."""
    return _copied(table.select(), f"{table.identity}.parquet", "FORMAT parquet")


def json_records(table: Table, rows: range | None = None) -> Path:
    """Zstandard lines, each a record's JSON value, after its key and a tab if it has one."""
    query = table.select()
    if rows is not None:
        query += f" WHERE seq >= {rows.start} AND seq < {rows.stop}"
    line = "CAST(to_json(record) AS VARCHAR)"
    if key := table.primary_key:
        line = f"CAST(json_object('{key}', {key}) AS VARCHAR) || chr(9) || {line}"
    query = f"SELECT {line} FROM ({query}) AS record"
    as_they_are = "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''"
    return _copied(query, f"{table.name}-{digest(query)}.jsonl.zst", as_they_are)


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


def _duckdb_type(kind: SqlType) -> str:
    match kind.name:
        case "ROW":
            fields = (f"{field.name} {_duckdb_type(field.type)}" for field in kind.children)
            return f"STRUCT({', '.join(fields)})"
        case "ARRAY":
            return f"{_duckdb_type(kind.children[0].type)}[]"
        case "DECIMAL":
            return f"DECIMAL{kind.sizes}"
        case name:
            return name


def _copied(query: str, name: str, options: str) -> Path:
    """DuckDB keeps the order in which a generator gives its rows."""
    path = DATA / name
    if not path.exists():
        progress(f"generating {path}")
        DATA.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"partial-{name}")
        with connect() as database:
            database.execute(f"COPY ({query}) TO '{unfinished}' ({options}, COMPRESSION zstd)")
        unfinished.rename(path)
    return path


def _write(table: Table, lake: Lake) -> tuple[int, str, str]:
    query = table.select(
        f"CAST(seq % {PARTITIONS} AS INT) AS kafka_partition",
        f"CAST(seq // {PARTITIONS} AS BIGINT) AS kafka_offset",
    )
    rows = 0
    # Flink keeps the order within a file but not between files, so a partition must not be split.
    one_file = {"write.target-file-size-bytes": str(1 << 40)}
    with connect() as database:
        schema = database.sql(query).limit(0).to_arrow_table().schema
        iceberg = lake.catalog.create_table((NAMESPACE, table.name), schema, properties=one_file)
        for partition in range(PARTITIONS):
            part = database.sql(f"{query} WHERE seq % {PARTITIONS} = {partition}").to_arrow_table()
            iceberg.append(part)
            rows += len(part)
    return rows, iceberg.metadata_location, f"{iceberg.location().removeprefix('file://')}/data"
