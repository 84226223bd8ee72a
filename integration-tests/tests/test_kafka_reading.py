"""What a record carries besides its value, how it is compressed, and where reading starts."""

from datetime import datetime

import pytest
from confluent_kafka import Producer, TopicPartition

from harness.decoding import decoded, decoded_values, table
from harness.kafka import Record
from harness.scenario import Scenario
from harness.source import Source
from models.orders import COLUMNS, SPEND, assert_exact, order, place, spend

MARCH_MS = 1_740_823_200_000


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
@pytest.mark.parametrize("compressor", ["producer", "broker"])
def test_every_compression_codec(scenario: Scenario, codec: str, compressor: str) -> None:
    """The broker compresses as Java producers do, which frame Snappy differently."""
    by_broker = compressor == "broker"
    config = {"compression.type": codec if by_broker else "producer"}
    orders = scenario.source("orders", COLUMNS, config=config)
    settings = {"compression.type": "none" if by_broker else codec, "enable.idempotence": True}
    producer = Producer(scenario.kafka.settings() | settings)
    orders.topic.produce((Record(order(n)) for n in range(2000)), producer)
    job = scenario.live(SPEND, orders)
    orders.topic.produce((Record(order(n)) for n in range(2000)), producer)
    assert_exact(job)


def test_headers_as_bytes(scenario: Scenario) -> None:
    source = table(scenario, "id INT, headers MAP<STRING, BYTES> METADATA VIRTUAL")
    records = [
        Record({"id": 1}, headers=[("trace", b"\x00\xff"), ("empty", b""), ("absent", None)]),
        Record({"id": 2}),
        Record({"id": 3}, headers=[("try", b"1"), ("try", b"2")]),
    ]
    assert decoded_values(scenario, source, records) == [
        (1, {"trace": "AP8=", "empty": "", "absent": None}),
        (2, {}),
        (3, {"try": "Mg=="}),
    ]


def test_a_view_groups_by_a_header(scenario: Scenario) -> None:
    source = table(scenario, "id INT, h MAP<STRING, STRING> METADATA FROM 'headers' VIRTUAL")
    source.topic.produce([Record({"id": 1}, headers=[("tenant", "blå")]), Record({"id": 2})])
    job = scenario.live(
        """CREATE MATERIALIZED VIEW v AS
        SELECT h['tenant'] AS tenant, COUNT(*) AS n FROM t GROUP BY h['tenant'];""",
        source,
    )
    source.topic.produce([Record({"id": 3}, headers=[("other", "x"), ("tenant", "blå")])])
    assert job.values("v") == [(None, 1), ("blå", 2)]


def test_the_timestamp_and_its_type(scenario: Scenario) -> None:
    columns = """id INT, sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL,
        kind STRING METADATA FROM 'timestamp-type' VIRTUAL"""
    record = Record({"id": 1}, timestamp_ms=MARCH_MS)
    assert decoded(scenario, table(scenario, columns), [record]) == [
        {"id": 1, "sent": "2025-03-01T10:00:00.000Z", "kind": "CreateTime"}
    ]
    stamped = scenario.source("t", columns, config={"message.timestamp.type": "LogAppendTime"})
    stamped.topic.produce([record])
    (row,) = scenario.live("CREATE MATERIALIZED VIEW v AS SELECT * FROM t;", stamped).rows("v")
    assert row["kind"] == "LogAppendTime"
    assert datetime.fromisoformat(row["sent"]).timestamp() * 1000 > MARCH_MS


@pytest.fixture
def ten_each(scenario: Scenario) -> Source:
    """Two partitions of ten orders. Offset n was written n seconds into March in both."""
    orders = scenario.source("orders", COLUMNS, partitions=2)
    orders.topic.produce(
        Record(order(n), partition=n % 2, timestamp_ms=MARCH_MS + n // 2 * 1000) for n in range(20)
    )
    return orders


def assert_starts_at(scenario: Scenario, orders: Source, *first: int) -> None:
    """The start is chosen once: it holds through a crash, and for later records of any time."""
    job = scenario.live(SPEND, orders)
    scenario.server.kill()
    place(orders, 4)
    orders.topic.produce([Record(order(99), timestamp_ms=MARCH_MS)])
    scenario.server.start()
    wanted = [record for record in orders.topic.records if record.offset >= first[record.partition]]
    assert job.values("spend") == spend(wanted)


@pytest.mark.parametrize(("after_ms", "first"), [(-1, 0), (4000, 4), (4001, 5), (60_000, 10)])
def test_starting_at_a_timestamp(
    scenario: Scenario, ten_each: Source, after_ms: int, first: int
) -> None:
    ten_each.options["scan.startup.mode"] = "timestamp"
    ten_each.options["scan.startup.timestamp-millis"] = str(MARCH_MS + after_ms)
    assert_starts_at(scenario, ten_each, first, first)


def test_starting_at_an_offset_for_each_partition(scenario: Scenario, ten_each: Source) -> None:
    offsets = "partition:1,offset:10;partition:0,offset:3"
    ten_each.options["scan.startup.mode"] = "specific-offsets"
    ten_each.options["scan.startup.specific-offsets"] = offsets
    assert_starts_at(scenario, ten_each, 3, 10)


def use_group(orders: Source, committed: dict[int, int]) -> None:
    group = f"readers-of-{orders.topic.name}"
    orders.options |= {"scan.startup.mode": "group-offsets", "properties.group.id": group}
    consumer = orders.topic.kafka.consumer(group)
    offsets = [TopicPartition(orders.topic.name, *position) for position in committed.items()]
    consumer.commit(offsets=offsets, asynchronous=False)
    consumer.close()


def test_starting_at_a_groups_offsets(scenario: Scenario, ten_each: Source) -> None:
    use_group(ten_each, {0: 7, 1: 2})
    assert_starts_at(scenario, ten_each, 7, 2)


@pytest.mark.parametrize(("reset", "first"), [("earliest", 0), ("latest", 10)])
def test_a_partition_without_a_group_offset_follows_the_reset_policy(
    scenario: Scenario, ten_each: Source, reset: str, first: int
) -> None:
    use_group(ten_each, {0: 7})
    ten_each.options["properties.auto.offset.reset"] = reset
    assert_starts_at(scenario, ten_each, 7, first)


def test_a_partition_without_a_group_offset_or_a_policy(
    scenario: Scenario, ten_each: Source
) -> None:
    use_group(ten_each, {0: 7})
    error = scenario.submit(SPEND, ten_each).wait_for_failure("seam_unknown")
    assert "partition 1" in error["message"]


@pytest.mark.parametrize("is_in_lake", [True, False])
def test_the_headers_of_history_come_from_a_lake_column(
    scenario: Scenario, is_in_lake: bool
) -> None:
    source = table(scenario, "id INT, h MAP<STRING, STRING>" if is_in_lake else "id INT")
    source.produce([{"id": 1, "h": {"tenant": "a"}}])
    source.archive()
    source.columns = "id INT, h MAP<STRING, STRING> METADATA FROM 'headers' VIRTUAL"
    source.topic.produce([Record({"id": 2}, headers=[("tenant", "b")])])
    job = scenario.submit("CREATE MATERIALIZED VIEW v AS SELECT id, h['tenant'] FROM t;", source)
    if is_in_lake:
        assert job.values("v") == [(1, "a"), (2, "b")]
    else:
        assert "`h`" in job.wait_for_failure("history_mismatch")["message"]
