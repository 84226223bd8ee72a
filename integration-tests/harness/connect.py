"""A standalone Kafka Connect worker that runs Apache Iceberg's sink."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.daemon import JAVA, daemon, listening_on
from harness.environment import LOOPBACK, free_ports
from harness.installs import from_maven
from harness.kafka import Kafka, Topic
from harness.lake import CATALOG, NAMESPACE, Lake
from harness.spark import ICEBERG_VERSION, SQLITE_JDBC

_ICEBERG_MODULES = ("kafka-connect", "kafka-connect-transforms", "parquet", "orc")


@contextmanager
def iceberg_sink(
    directory: Path, kafka: Kafka, lake: Lake, topics: Sequence[Topic], table: str
) -> Iterator[None]:
    """Copy the topics' JSON records, with their positions, to one table that the sink creates."""
    runtime = from_maven("org.apache.kafka:connect-runtime:4.1.1")
    plugin = from_maven(
        *(f"org.apache.iceberg:iceberg-{name}:{ICEBERG_VERSION}" for name in _ICEBERG_MODULES),
        "org.apache.hadoop:hadoop-client-api:3.4.2",
        "org.apache.hadoop:hadoop-client-runtime:3.4.2",
        "org.slf4j:slf4j-simple:1.7.36",
        SQLITE_JDBC,
    )
    (port,) = free_ports(1)
    worker = {
        "bootstrap.servers": kafka.address,
        "listeners": f"http://{LOOPBACK}:{port}",
        "plugin.discovery": "service_load",
        "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "offset.storage.file.filename": "offsets",
        # The sink sees its coordinator's requests only when the worker calls it.
        "offset.flush.interval.ms": "200",
    }
    sink = {
        "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
        "topics": ",".join(topic.name for topic in topics),
        "transforms": "position",
        "transforms.position.type": "org.apache.iceberg.connect.transforms.KafkaMetadataTransform",
        "iceberg.tables": f"{NAMESPACE}.{table}",
        "iceberg.tables.auto-create-enabled": "true",
        "iceberg.tables.evolve-schema-enabled": "true",
        "iceberg.control.topic": kafka.topic("control-iceberg").name,
        "iceberg.control.commit.interval-ms": "1000",
        "iceberg.control.commit.timeout-ms": "5000",
        "iceberg.catalog": CATALOG,
        "iceberg.catalog.type": "jdbc",
        "iceberg.catalog.uri": lake.options["uri"].replace("sqlite:///", "jdbc:sqlite:"),
        "iceberg.catalog.warehouse": lake.options["warehouse"],
    }
    (directory / "worker.properties").write_text("".join(f"{k}={v}\n" for k, v in worker.items()))
    (directory / "sink.json").write_text(json.dumps({"name": topics[0].name, "config": sink}))
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    # Iceberg comes first, since it needs the newer Jackson.
    command = [*JAVA, "-cp", f"{plugin}/*:{runtime}/*", main, "worker.properties", "sink.json"]
    with daemon(command, directory, listening_on(port)):
        yield
