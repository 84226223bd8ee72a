"""`thawline inspect` tells where the seam would be, and prints a script that runs."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pytest

from harness.client import Json
from harness.job import Job
from harness.kafka import Kafka, Topic
from harness.lake import Lake
from harness.readings import answer
from harness.s3 import S3
from harness.scenario import Scenario
from harness.server import Server, run_cli
from harness.source import Encoding, Source, upsert
from harness.spark import spark_lake
from harness.stores import s3_properties
from models.orders import COLUMNS, SPEND, assert_exact, place
from spark.table import EVERYTHING

pytestmark = pytest.mark.usefixtures("binary")


def arguments(table: str, catalog: dict[str, str], topic: Topic) -> list[str]:
    settings = [f"--catalog={key}={value}" for key, value in catalog.items() if key != "type"]
    kafka = ["--topic", topic.name, "--bootstrap-servers", topic.kafka.address]
    return ["inspect", "--table", table, *settings, *kafka]


def of(source: Source) -> list[str]:
    return arguments(source.options["history.table"], source.lake.options, source.topic)


def report(source: Source) -> Json:
    done = run_cli(*of(source), "--json")
    found: Json = json.loads(done.stdout)
    assert (done.returncode == 0) == (found["problem"] is None), done
    return found


def archive(source: Source, seams: dict[int, int], skipped: int = -1, twice: int = -1) -> None:
    """As Kafka Connect would, in a table named as the source is."""
    kept = [r for r in source.topic.records if skipped != r.offset < seams[r.partition]]
    rows = source.history_rows(kept + [record for record in kept if record.offset == twice])
    rows = rows.rename_columns(
        [re.sub("^kafka_", "_kafka_metadata_", n) for n in rows.column_names]
    )
    source.options["history.table"] = source.lake.create_table(source.name, rows.schema, [rows])


def run_printed(server: Server, printed: str, source: Source) -> Job:
    server.client.submit("shop", printed + "\n" + SPEND).json(201)
    return Job(server, "shop", [source])


def test_the_findings_are_those_of_a_job(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=3)
    place(orders, 60)
    archive(orders, {0: 12, 1: 7, 2: 0}, skipped=2, twice=5)
    orders.topic.delete_records(before=8, partition=0)
    orders.topic.delete_records(before=7, partition=1)
    found = report(orders)
    assert found["partitions"] == [
        {"partition": 0, "seam": 12, "earliest": 8, "end": 20, "overlap": 4, "gap": 0},
        {"partition": 1, "seam": 7, "earliest": 7, "end": 20, "overlap": 0, "gap": 0},
        {"partition": 2, "seam": 0, "earliest": 0, "end": 20, "overlap": 0, "gap": 0},
    ]
    assert (found["rows"], found["duplicate_rows"], found["missing_offsets"]) == (17, 2, 2)
    assert found["snapshot"] == str(scenario.lake.snapshot_id("orders"))

    job = run_printed(scenario.server, found["sql"], orders)
    job.wait_for_state("live")
    assert job.seams("orders") == {0: 12, 1: 7, 2: 0}
    for field in ("snapshot", "duplicate_rows", "missing_offsets"):
        assert job.table("orders")[field] == found[field]


def test_the_printed_script_runs_as_it_is(scenario: Scenario, orders: Source) -> None:
    place(orders, 20)
    archive(orders, {0: 13})
    orders.topic.delete_records(before=10)
    done = run_cli(*of(orders))
    assert done.returncode == 0, done.stderr
    assert re.search(r"^--.*\b13\b", done.stdout, re.MULTILINE)
    assert_exact(run_printed(scenario.server, done.stdout, orders))


def test_position_columns_of_no_known_writer_are_named_in_the_script(
    scenario: Scenario, orders: Source
) -> None:
    orders.lake_name = "orders"
    orders.archive(place(orders, 20)[:15])
    orders.expire_archived()
    assert_exact(run_printed(scenario.server, report(orders)["sql"], orders))


def test_fields_in_a_struct_become_the_columns(scenario: Scenario, orders: Source) -> None:
    records = place(orders, 20)[:15]
    rows = pa.Table.from_pylist(
        [{"val": r.value, "kafka": {"partition": 0, "offset": r.offset}} for r in records]
    )
    orders.options["history.table"] = orders.lake.create_table("orders", rows.schema, [rows])
    orders.topic.delete_records(before=15)
    assert_exact(run_printed(scenario.server, report(orders)["sql"], orders))


def test_identifier_fields_make_an_upsert_table(scenario: Scenario) -> None:
    stock = scenario.source("stock", "item BIGINT, amount BIGINT", Encoding.UPSERT)
    stock.topic.produce([upsert({"item": 1}, {"amount": 10}), upsert({"item": 2}, {"amount": 20})])
    rows = stock.history_rows(stock.topic.records)
    rows = rows.cast(rows.schema.set(0, rows.schema.field(0).with_nullable(False)))
    stock.options["history.table"] = stock.lake.create_table("stock", rows.schema, [rows])
    with stock.lake.table("stock").update_schema() as update:
        update.set_identifier_fields("item")
    stock.topic.produce([upsert({"item": 1}, None)])
    view = "CREATE MATERIALIZED VIEW copied AS SELECT * FROM stock;"
    job = scenario.live(report(stock)["sql"] + view)
    job.sources = [stock]
    assert job.values("copied") == [(2, 20)]


def test_a_gap_is_measured(orders: Source) -> None:
    place(orders, 20)
    archive(orders, {0: 10})
    orders.topic.delete_records(before=14)
    found = report(orders)
    assert found["problem"]["code"] == "seam_gap"
    assert found["partitions"] == [
        {"partition": 0, "seam": 10, "earliest": 14, "end": 20, "overlap": 0, "gap": 4}
    ]
    assert "CREATE TABLE" in found["sql"]


def test_a_lake_that_is_ahead_of_the_topic(orders: Source) -> None:
    place(orders, 20)
    archive(orders, {0: 20})
    orders.topic.recreate()
    assert report(orders)["problem"]["code"] == "topic_recreated"


def test_a_table_without_positions_still_gets_its_columns(orders: Source) -> None:
    rows = orders.history_rows(place(orders, 5)).select(["id", "cents"])
    orders.options["history.table"] = orders.lake.create_table("orders", rows.schema, [rows])
    found = report(orders)
    assert found["problem"]["code"] == "seam_unknown"
    assert "history.offset-column" in found["problem"]["hint"]
    assert "cents" in found["sql"]


@pytest.mark.parametrize("missing", ["table", "topic"])
def test_what_does_not_exist_is_named(orders: Source, missing: str) -> None:
    orders.archive()
    command = of(orders)
    command[command.index(f"--{missing}") + 1] += "_absent"
    done = run_cli(*command)
    assert done.returncode != 0
    assert "_absent" in done.stderr + done.stdout


def test_credentials_are_printed_as_references(
    cloudless_server: Server, kafka: Kafka, s3: S3, tmp_path: Path
) -> None:
    lake = Lake(tmp_path / "lake", {"warehouse": s3.bucket().url} | s3_properties(s3))
    orders = Source("orders", COLUMNS, kafka.topic("orders"), lake, Encoding.APPEND)
    place(orders, 20)
    archive(orders, {0: 15})
    orders.topic.delete_records(before=15)
    command = [*of(orders), "--property", "sasl.password=kafka-password-1234"]
    done = run_cli(*command, environment=cloudless_server.environment)
    assert done.returncode == 0, done.stderr
    given = lake.options | {"properties.sasl.password": "kafka-password-1234"}
    references = dict(re.findall(r"'([^']+)' = '\$\{secret:(\w+)\}'", done.stdout))
    assert {"s3.secret-access-key", "properties.sasl.password"} <= references.keys()
    for secret in (s3.secret_key, "kafka-password-1234"):
        assert secret not in done.stdout + done.stderr

    for option, name in references.items():
        cloudless_server.environment[f"THAWLINE_SECRET_{name}"] = given[option]
    cloudless_server.start()
    assert_exact(run_printed(cloudless_server, done.stdout, orders))


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "table", ["types_v3", "types_beyond_spark", "evolved_nested", "awkward_names", "unread_variant"]
)
def test_every_printed_column_can_be_read(server: Server, kafka: Kafka, table: str) -> None:
    lake = spark_lake()
    catalog = {"catalog-type": "jdbc", "uri": f"jdbc:sqlite:{lake.directory}/catalog.db"}
    command = arguments(f"lake.spark.{table}", catalog, kafka.topic("empty"))
    printed = json.loads(run_cli(*command, "--json").stdout)["sql"]
    # These tables hold no positions, so the seam is asserted.
    seam = "'history.seam' = 'specific-offsets', "
    seam += "'scan.startup.specific-offsets' = 'partition:0,offset:0', 'history.table'"
    rows = answer(server, printed.replace("'history.table'", seam) + "\n", f"SELECT * FROM {table}")
    expected = lake.readings(table)[0].answers[EVERYTHING]
    assert rows.total() == len(expected)
    left_out = set(re.findall(r'"(\w+)" holds a Variant', printed))
    assert left_out == ({"payload", "nest"} if table == "unread_variant" else set())
    assert all(json.loads(row).keys() == expected[0].keys() - left_out for row in rows)
