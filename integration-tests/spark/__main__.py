"""Write the tables into the current directory: python -m spark CLASSPATH [TABLE...]"""

import json
import sys
from pathlib import Path

from pyspark.sql import SparkSession

from spark import ALL
from spark.table import Table

classpath, *wanted = sys.argv[1:]
here = Path.cwd()
settings = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.driver.extraClassPath": classpath,
    "spark.driver.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.default.parallelism": "1",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.lake.type": "jdbc",
    "spark.sql.catalog.lake.uri": f"jdbc:sqlite:{here}/catalog.db",
    "spark.sql.catalog.lake.warehouse": f"file:{here}/warehouse",
    "spark.sql.catalog.lake.cache-enabled": "false",
}
session = SparkSession.builder.config(map=settings).getOrCreate()
session.sql("CREATE NAMESPACE IF NOT EXISTS lake.spark")
(here / "readings").mkdir(exist_ok=True)
for write in ALL:
    if not wanted or write.__name__ in wanted:
        print(f"Spark writes {write.__name__}", flush=True)
        table = Table(session, write.__name__)
        write(table)
        (here / f"readings/{table.name}.json").write_text(json.dumps(table.readings))
session.stop()
