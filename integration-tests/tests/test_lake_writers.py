"""Tables as Kafka-to-Iceberg writers lay them out need no option but their name."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.exceptions import NoSuchTableError

from harness.client import Json
from harness.connect import iceberg_sink
from harness.kafka import Record, Topic
from harness.lake import Lake
from harness.scenario import Scenario
from harness.source import Encoding, Source, upsert
from harness.waiting import TIMEOUT_SECONDS, wait_until
from models.orders import COLUMNS, SPEND, assert_exact, place, spend

HEADERS = [{"key": "trace", "value": b"1"}]


def position(record: Record) -> Json:
    return {"partition": record.partition, "offset": record.offset}


def instant(record: Record) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=record.timestamp_ms or 0)


def connect(topic: str, record: Record) -> Json:
    return {"topic": topic, **position(record), "timestamp": record.timestamp_ms}


def tableflow(topic: str, record: Record) -> Json:
    return connect(topic, record) | {
        "timestamp": instant(record),
        "timestamp-type": "CREATE_TIME",
        "leader-epoch": 0,
        "headers": HEADERS,
        "raw-key": b"",
    }


def prefixed(prefix: str, fields: Json) -> Json:
    return {prefix + name: value for name, value in fields.items()}


# The columns beside a record's own. Only the first of these writers is also run, further down.
WRITERS: dict[str, Callable[[str, Record], Json]] = {
    "connect": lambda t, r: prefixed("_kafka_metadata_", connect(t, r)),
    "connect-nested": lambda t, r: {"_kafka_metadata": connect(t, r)},
    "tableflow": lambda t, r: prefixed("$$", tableflow(t, r)),
    "tableflow-portable": lambda t, r: {
        f"cflt_metadata_{name.replace('-', '_')}": value for name, value in tableflow(t, r).items()
    },
    "redpanda": lambda _, r: {
        "redpanda": position(r) | {"timestamp": instant(r), "headers": HEADERS, "key": b""}
    },
    "redpanda-old": lambda _, r: {
        "redpanda": position(r) | {"timestamp": instant(r).replace(tzinfo=None), "key": b""}
    },
    "automq-flat": lambda _, r: {"_kafka_metadata": position(r) | {"timestamp": r.timestamp_ms}},
    "automq": lambda _, r: {
        "_kafka_key": "",
        "_kafka_metadata": position(r) | {"timestamp": r.timestamp_ms},
    },
    "bufstream": lambda _, r: {"kafka": position(r) | {"ingest_timestamp": instant(r)}},
    "aiven": lambda _, r: {
        "kafka": position(r) | {"timestamp": r.timestamp_ms, "batch_base_offset": 0},
        "headers": HEADERS,
        "value_raw": b"",
    },
}
NAMING_THE_TOPIC = ["connect", "connect-nested", "tableflow", "tableflow-portable"]
# These keep the record's own fields in a struct.
RECORD_STRUCTS = {"automq": "_kafka_value", "bufstream": "val", "aiven": "value"}


def written_by(writer: str, lake: Lake, records: Iterable[tuple[Topic, Record]]) -> str:
    struct = RECORD_STRUCTS.get(writer)
    rows = pa.Table.from_pylist(
        [
            ({struct: r.value} if struct else r.value) | WRITERS[writer](t.name, r)
            for t, r in records
        ]
    )
    return lake.create_table("written", rows.schema, [rows])


def archive(writer: str, *parts: tuple[Source, int]) -> None:
    """Put the first offsets of each source in one table, and take them out of Kafka."""
    kept = [(s.topic, r) for s, seam in parts for r in s.topic.records if r.offset < seam]
    table = written_by(writer, parts[0][0].lake, kept)
    for source, seam in parts:
        source.options["history.table"] = table
        source.seams = dict.fromkeys(range(source.topic.partitions), seam)
        source.expire_archived()


@pytest.mark.parametrize("writer", WRITERS)
def test_positions_are_recognised(scenario: Scenario, writer: str) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    place(orders, 30)
    archive(writer, (orders, 10))
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert job.seams("orders") == orders.seams
    assert job.table("orders")["is_seam_asserted"] is False


@pytest.mark.parametrize("writer", [name for name in WRITERS if name != "bufstream"])
def test_timestamps_are_recognised(scenario: Scenario, writer: str) -> None:
    columns = f"{COLUMNS}, sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp'"
    orders = scenario.source("orders", columns)
    records = place(orders, 6)
    archive(writer, (orders, 4))
    job = scenario.live("CREATE MATERIALIZED VIEW times AS SELECT id, sent FROM orders;", orders)
    times = [(number, datetime.fromisoformat(sent)) for number, sent in job.values("times")]
    assert times == [(record.value["id"], instant(record)) for record in records]


def two_topics(scenario: Scenario) -> tuple[Source, Source]:
    """Their names agree in the 16 characters that a manifest keeps of a string."""
    first, second = scenario.kafka.topics(["shop.production.events"] * 2, partitions=2)
    return (
        Source("orders", COLUMNS, first, scenario.lake, Encoding.APPEND),
        Source("refunds", COLUMNS, second, scenario.lake, Encoding.APPEND),
    )


@pytest.mark.parametrize("writer", NAMING_THE_TOPIC)
def test_each_topic_of_a_shared_table_has_its_own_seam(scenario: Scenario, writer: str) -> None:
    orders, refunds = two_topics(scenario)
    place(orders, 30)
    place(refunds, 50, customers=7)
    archive(writer, (orders, 6), (refunds, 20))
    for source in (orders, refunds):
        job = scenario.live(SPEND.replace("FROM orders", f"FROM {source.name}"), source)
        assert_exact(job)
        assert job.seams(source.name) == source.seams
        assert job.table(source.name)["duplicate_rows"] == 0
        job.delete()


def test_a_topic_list_over_a_shared_table(scenario: Scenario) -> None:
    orders, refunds = two_topics(scenario)
    records = place(orders, 30) + place(refunds, 50, customers=7)
    archive("connect", (orders, 6), (refunds, 20))
    orders.options["topic"] += f";{refunds.topic.name}"
    job = scenario.live(SPEND, orders)
    job.sources = [orders, refunds]
    assert job.values("spend") == spend(records)


def test_a_topic_list_over_a_table_that_names_no_topic_is_refused(scenario: Scenario) -> None:
    orders, refunds = two_topics(scenario)
    place(orders, 10)
    archive("redpanda", (orders, 3))
    orders.options["topic"] += f";{refunds.topic.name}"
    scenario.submit(SPEND, orders).wait_for_failure("seam_unknown")


def commits(lake: Lake) -> int:
    try:
        return len(lake.table("sunk").snapshots())
    except NoSuchTableError:
        return 0


@pytest.mark.timeout(900)
def test_the_real_connect_sink(scenario: Scenario, tmp_path: Path) -> None:
    lake = scenario.lake
    orders, refunds = two_topics(scenario)
    columns = "item BIGINT, amount BIGINT, PRIMARY KEY (item) NOT ENFORCED"
    stock = scenario.source("stock", columns, Encoding.UPSERT)
    stock.topic.produce(upsert({"item": item}, {"amount": 1}) for item in (1, 2))
    stock.topic.produce([upsert({"item": 1}, None), upsert({"item": 2}, {"amount": 5})])
    sources = [orders, refunds, stock]
    for source in sources:
        source.options["history.table"] = "lake.shop.sunk"

    def keep_producing_until(condition: Callable[[], object], what: str) -> None:
        def step() -> object:
            place(orders, 7)
            place(refunds, 11, customers=3)
            return condition()

        wait_until(step, what, 3 * TIMEOUT_SECONDS)

    with iceberg_sink(tmp_path, scenario.kafka, lake, [s.topic for s in sources], "sunk"):
        keep_producing_until(lambda: commits(lake) >= 3, "the sink's third commit")
        # Only the lake can supply these.
        for partition in (0, 1):
            orders.topic.delete_records(before=3, partition=partition)
        job = scenario.submit(SPEND, orders)
        seen = commits(lake)
        keep_producing_until(lambda: commits(lake) > seen, "the sink to commit past the job")
        assert_exact(job)

    # The seam is that of the rows, and owes nothing to the offsets in the snapshot's summary.
    status = job.table("orders")
    table = lake.table("sunk")
    snapshot = table.snapshot_by_id(int(status["snapshot"]))
    assert snapshot
    assert snapshot.summary
    assert any(
        k.startswith("kafka.connect.offsets") for k in snapshot.summary.additional_properties
    )
    rows = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow().to_pylist()
    rows = [row for row in rows if row["_kafka_metadata_topic"] == orders.topic.name]
    assert job.seams("orders") == {
        p: 1 + max(r["_kafka_metadata_offset"] for r in rows if r["_kafka_metadata_partition"] == p)
        for p in (0, 1)
    }

    copy = "CREATE MATERIALIZED VIEW copied AS SELECT * FROM stock;"
    refused = scenario.submit(copy, stock, name="refused")
    assert "tombstones" in refused.wait_for_failure("unsupported")["message"]
    stock.options["history.allow-missing-tombstones"] = "true"
    # The sink has dropped the tombstone of item 1.
    assert scenario.live(copy, stock, name="allowed").values("copied") == [(1, 1), (2, 5)]
