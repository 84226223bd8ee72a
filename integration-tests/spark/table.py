"""One table in the making, and what Spark reads in it."""

import base64
import csv
import json
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Row = dict[str, Any]

EVERYTHING = "SELECT * FROM t"
MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}
SMALL_ROW_GROUPS = {
    "write.parquet.row-group-size-bytes": "2048",
    "write.parquet.page-size-bytes": "512",
}
# Where the exported tables say that they are.
STORES = {
    "s3": "s3://exported",
    "s3a": "s3a://exported-hadoop",
    "gs": "gs://google",
    "abfss": "abfss://exported@thawline.dfs.core.windows.net",
}
_FLINK_TYPES = {
    "binary": "BYTES",
    "timestamp": "TIMESTAMP_LTZ(6)",
    "timestamp_ntz": "TIMESTAMP(6)",
}


class Delta:
    """The files of one commit, from Iceberg's Java writers. Rows are in Iceberg's JSON notation."""

    def __init__(self, java: Any) -> None:
        self._java = java

    def insert(self, *rows: Row, partition: Row | None = None, without: str = "") -> None:
        """`without` is a column to leave out of the file."""
        self._java.insert(json.dumps(rows), json.dumps(partition), without)

    def delete(
        self,
        *keys: Row,
        partition: Row | None = None,
        by: Sequence[str] = (),
        kind: str = "parquet",
    ) -> None:
        """An equality delete file, global without a partition. `by` defaults to all it has."""
        columns = list(_paths(keys[0]))
        names = ",".join(columns), ",".join(by or columns)
        self._java.delete(json.dumps(keys), json.dumps(partition), *names, kind)

    def delete_position(self, position: int) -> None:
        """Of the file that was inserted last."""
        self._java.deletePosition(position)


class Table:
    def __init__(self, session: Any, name: str) -> None:
        self.session = session
        self.name = name
        self.identifier = f"lake.spark.{name}"
        self.iceberg = session._jvm.org.apache.iceberg
        self.readings: list[Row] = []

    def create(
        self,
        columns: str,
        version: int = 2,
        partitioned_by: str = "",
        properties: dict[str, str] | None = None,
    ) -> None:
        settings = {"format-version": str(version)} | (properties or {})
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in settings.items())
        partitions = partitioned_by and f"PARTITIONED BY ({partitioned_by})"
        self.sql(f"CREATE TABLE $t ({columns}) USING iceberg {partitions} TBLPROPERTIES ({listed})")

    def sql(self, *statements: str) -> None:
        """`$t` stands for this table."""
        for statement in statements:
            self.session.sql(statement.replace("$t", self.identifier))

    def insert(self, rows: str) -> None:
        self.sql(f"INSERT INTO $t {rows}")

    def alter(self, *changes: str) -> None:
        self.sql(*(f"ALTER TABLE $t {change}" for change in changes))

    def call(self, procedure: str, arguments: str = "") -> Any:
        listed = ", ".join(filter(None, [f"table => '{self.identifier}'", arguments]))
        return self.session.sql(f"CALL lake.system.{procedure}({listed})").first()

    def scalar(self, query: str) -> Any:
        return self.session.sql(query.replace("$t", self.identifier)).first()[0]

    def java(self) -> Any:
        spark = self.session._jsparkSession
        return self.iceberg.spark.Spark3Util.loadIcebergTable(spark, self.identifier)

    def add_column(self, path: str, kind: str, default: Any = None, required: bool = False) -> None:
        """For what Spark's SQL cannot say: Iceberg's own types, and defaults."""
        self.session._jvm.Delta.addColumn(self.java(), path, kind, json.dumps(default), required)

    @contextmanager
    def delta(self) -> Iterator[Delta]:
        java = self.session._jvm.Delta(self.java())
        yield Delta(java)
        java.commit()

    def read(
        self,
        *queries: str,
        ids: Sequence[int] | None = None,
        whole: bool = True,
        **chosen: str,
    ) -> None:
        """Record Spark's answers. `ids` are the rows that the table was meant to have."""
        (version,) = chosen.values() or [None]
        as_of = f"VERSION AS OF '{version}'" if version else ""
        # A copy, so that the answers owe nothing to Iceberg's filtering and projection.
        rows = self.session.sql(f"SELECT * FROM {self.identifier} {as_of}").localCheckpoint()
        rows.createOrReplaceTempView("t")
        answers = {query: self._answer(query) for query in [EVERYTHING] * whole + list(queries)}
        if ids is not None:
            found = sorted(row["id"] for row in answers[EVERYTHING])
            assert found == list(ids), f"Spark reads {found} in {self.name}"
        columns = [f"`{field.name}` {_flink_type(field.dataType)}" for field in rows.schema]
        self.record(columns, answers, {k.replace("_", "-"): v for k, v in chosen.items()})

    def record(
        self,
        columns: list[str],
        answers: dict[str, list[Row]],
        options: dict[str, str] | None = None,
    ) -> None:
        self.readings.append(
            {
                "table": self.name,
                "options": options or {},
                "columns": columns,
                "answers": answers,
                "metadata_file": self.java().operations().current().metadataFileLocation(),
            }
        )

    def export(self) -> None:
        """Have Iceberg rewrite the table's paths for each store, and gather the files to upload."""
        source = self.java().location()
        for scheme, root in STORES.items():
            staging = Path.cwd() / "staging" / scheme / self.name
            arguments = f"source_prefix => '{source}', target_prefix => '{root}/{self.name}'"
            done = self.call("rewrite_table_path", f"{arguments}, staging_location => '{staging}'")
            with Path(done.file_list_location.removeprefix("file:")).open() as listed:
                for origin, url in csv.reader(listed):
                    target = Path("exports", scheme, url.removeprefix(f"{root}/"))
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(origin.removeprefix("file:"), target)

    def _answer(self, query: str) -> list[Row]:
        result = self.session.sql(query)
        return [_served(row, result.schema) for row in result.collect()]


def _paths(row: Row, prefix: str = "") -> Iterator[str]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _paths(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def _flink_type(kind: Any) -> str:
    match kind.typeName():
        case "struct":
            return f"ROW<{', '.join(f'`{f.name}` {_flink_type(f.dataType)}' for f in kind)}>"
        case "array":
            return f"ARRAY<{_flink_type(kind.elementType)}>"
        case "map":
            return f"MAP<{_flink_type(kind.keyType)}, {_flink_type(kind.valueType)}>"
        case name:
            return _FLINK_TYPES.get(name) or str(kind.simpleString()).upper()


def _served(value: Any, kind: Any) -> Any:
    """A value as Thawline's API writes it."""
    if value is None:
        return None
    match kind.typeName():
        case "struct":
            return {field.name: _served(value[field.name], field.dataType) for field in kind}
        case "array":
            return [_served(item, kind.elementType) for item in value]
        case "map":
            return {str(key): _served(item, kind.valueType) for key, item in value.items()}
        case "binary":
            return base64.b64encode(value).decode()
        case "decimal":
            return f"{value:f}"
        case "date":
            return value.isoformat()
        case "timestamp" | "timestamp_ntz" as name:
            return value.isoformat(timespec="microseconds") + "Z" * (name == "timestamp")
        case "float" | "double" if not math.isfinite(value):
            return json.dumps(value)
    return value
