"""The tables of `spark/`, which Spark writes once into the cache, with its own reading of each."""

import json
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.client import Json
from harness.environment import LOOPBACK, REPOSITORY, child_environment
from harness.installs import digest, from_maven, from_pypi, once
from harness.sql import with_clause

ICEBERG_VERSION = "1.12.0"
SPARK_VERSION = "4.1.4"
SQLITE_JDBC = "org.xerial:sqlite-jdbc:3.50.3.0"
_SOURCES = REPOSITORY / "integration-tests/spark"


@dataclass(frozen=True)
class Reading:
    """What Spark found in one snapshot. `answers` has the rows of each query over `t`."""

    table: str
    options: dict[str, str]
    columns: list[str]
    answers: dict[str, list[Json]]
    metadata_file: str

    def ddl(self, options: dict[str, str] | None = None) -> str:
        located = {"connector": "iceberg", "table": f"lake.spark.{self.table}"}
        settings = located | self.options | (options or {})
        return f"CREATE TABLE t ({', '.join(self.columns)}) {with_clause(settings)};"

    def bare_ddl(self, root: str, properties: dict[str, str]) -> str:
        """For the table's export, once it has been uploaded to `root`."""
        path = self.metadata_file.partition("/warehouse/spark/")[2]
        return self.ddl({"table": f"{root}/{path}"} | properties)


@dataclass(frozen=True)
class SparkLake:
    """Tests only read it."""

    directory: Path

    def ddl(self) -> str:
        uri = f"jdbc:sqlite:{self.directory}/catalog.db"
        options = {"type": "iceberg", "catalog-type": "jdbc", "uri": uri}
        return f"CREATE CATALOG lake {with_clause(options)};"

    def readings(self, table: str) -> list[Reading]:
        listed = json.loads((self.directory / f"readings/{table}.json").read_text())
        return [Reading(**reading) for reading in listed]

    def export(self, scheme: str) -> dict[str, bytes]:
        """The objects of the tables that were rewritten for a store, by their keys."""
        root = self.directory / "exports" / scheme
        files = (path for path in root.rglob("*") if path.is_file())
        return {str(path.relative_to(root)): path.read_bytes() for path in files}


@cache
def spark_lake() -> SparkLake:
    sources = sorted(path for path in _SOURCES.iterdir() if path.is_file())
    version = digest(ICEBERG_VERSION, SPARK_VERSION, *(path.read_text() for path in sources))
    return SparkLake(once(f"spark-lake-{version}", write_tables))


def write_tables(directory: Path, *tables: str) -> None:
    """All of them, unless some are named."""
    runtime = f"org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:{ICEBERG_VERSION}"
    jars = from_maven(runtime, SQLITE_JDBC)
    python = from_pypi("pyspark", SPARK_VERSION) / "python"
    classes = directory / "classes"
    javac = ["javac", "-proc:none", "-cp", f"{jars}/*", "-d", str(classes)]
    subprocess.run([*javac, _SOURCES / "Delta.java"], check=True)
    settings = {
        "PYTHONPATH": str(_SOURCES.parent),
        "PYSPARK_PYTHON": str(python),
        "SPARK_LOCAL_IP": LOOPBACK,
        "TZ": "UTC",
        "LC_ALL": "C.UTF-8",
    }
    subprocess.run(
        [python, "-m", "spark", f"{classes}:{jars}/*", *tables],
        cwd=directory,
        env=child_environment(settings),
        stdin=subprocess.DEVNULL,
        check=True,
    )
