"""One table over several topics, by list or by pattern."""

import uuid

import pyarrow as pa
import pytest

from harness.client import Json
from harness.job import Job, script
from harness.kafka import Record
from harness.scenario import Scenario
from harness.source import Encoding, Source, upsert
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, place, spend

BY_TOPIC = """CREATE MATERIALIZED VIEW by_topic AS
SELECT origin, COUNT(*) AS n FROM orders GROUP BY origin;"""
both_ways = pytest.mark.parametrize("way", ["list", "pattern"])


class Family:
    """Topics whose names share a prefix that no other test's have."""

    def __init__(self, scenario: Scenario, columns: str = COLUMNS) -> None:
        self.prefix = f"shop{uuid.uuid4().hex[:8]}"
        self.members: list[Source] = []
        self._scenario = scenario
        self._columns = f"origin STRING METADATA FROM 'topic' VIRTUAL, {columns}"

    def add(self, partitions: int = 1, encoding: Encoding = Encoding.APPEND) -> Source:
        topic = self._scenario.kafka.topic(self.prefix, partitions)
        self.members.append(Source("orders", self._columns, topic, self._scenario.lake, encoding))
        return self.members[-1]

    def submit(self, way: str, statements: str = SPEND + BY_TOPIC) -> Job:
        """The table has the first member's options."""
        options = self.members[0].options
        if way == "list":
            options["topic"] = ";".join(member.topic.name for member in self.members)
        else:
            del options["topic"]
            options["topic-pattern"] = rf"{self.prefix}-\d+"
        server = self._scenario.server
        server.client.submit("shop", script(statements, self.members[0])).json(201)
        return Job(server, "shop", self.members)

    def archive(self, kept: dict[Source, list[Record]], prefix: str = "kafka_") -> None:
        """One lake table for all of these, with position columns behind `prefix`."""
        files = []
        for member, records in kept.items():
            rows = member.history_rows(records)
            rows = rows.append_column("kafka_topic", pa.array([member.topic.name] * len(rows)))
            files.append(
                rows.rename_columns([n.replace("kafka_", prefix) for n in rows.schema.names])
            )
        options = self.members[0].options
        options["history.table"] = self._scenario.lake.create_table("all", files[0].schema, files)
        if prefix == "kafka_":
            options |= {
                f"history.{n}-column": f"kafka_{n}" for n in ("topic", "partition", "offset")
            }

    def assert_exact(self, job: Job) -> None:
        topics = [member.topic for member in self.members]
        wait_until(lambda: set(entries(job)) == {topic.name for topic in topics}, "every topic")
        assert job.values("spend") == spend(record for topic in topics for record in topic.records)
        assert job.values("by_topic") == sorted(
            (t.name, len(t.records)) for t in topics if t.records
        )


def entries(job: Job) -> dict[str, Json]:
    status = job.status()
    assert status["state"] != "failed", status["error"]
    return {table["topic"]: table for table in status["tables"]}


@pytest.fixture
def family(scenario: Scenario) -> Family:
    return Family(scenario)


@both_ways
def test_each_topic_is_read_once_through_a_crash(
    scenario: Scenario, family: Family, way: str
) -> None:
    members = [family.add(1), family.add(3), family.add(2)]
    place(members[0], 7)
    place(members[1], 20)
    job = family.submit(way)
    family.assert_exact(job)
    for member in members:
        place(member, 11)
    scenario.server.restart()
    for member in members:
        place(member, 5)
    family.assert_exact(job)
    assert [len(entries(job)[member.topic.name]["partitions"]) for member in members] == [1, 3, 2]


def test_a_pattern_matches_whole_names(scenario: Scenario, family: Family) -> None:
    place(family.add(), 5)
    for prefix in (f"old-{family.prefix}", f"{family.prefix}-1-retries"):
        scenario.kafka.topic(prefix).produce([Record(b"not json")])
    family.assert_exact(family.submit("pattern"))


def test_a_topic_that_appears_later_is_read_from_its_start(
    scenario: Scenario, family: Family
) -> None:
    family.add().options["scan.startup.mode"] = "latest-offset"
    job = family.submit("pattern")
    job.wait_for_state("live")
    place(family.add(2), 9)
    family.assert_exact(job)
    scenario.server.kill()
    place(family.add(), 4)
    place(family.members[1], 3)
    scenario.server.start()
    family.assert_exact(job)


def test_a_pattern_that_matches_nothing_yet(family: Family) -> None:
    first = family.add()
    first.topic.delete()
    job = family.submit("pattern")
    job.wait_for_state("live")
    family.members.remove(first)
    place(family.add(), 6)
    family.assert_exact(job)


@pytest.mark.parametrize(("way", "prefix"), [("list", "kafka_"), ("pattern", "_kafka_metadata_")])
def test_each_topic_has_its_own_seam_in_a_shared_lake_table(
    scenario: Scenario, family: Family, way: str, prefix: str
) -> None:
    first, second, unarchived = family.add(), family.add(), family.add()
    stranger = scenario.source("refunds", COLUMNS)
    place(unarchived, 6)
    family.archive(
        {
            first: place(first, 20)[:15],
            second: place(second, 20)[:4],
            stranger: place(stranger, 50),
        },
        prefix,
    )
    first.topic.delete_records(15)
    second.topic.delete_records(2)
    job = family.submit(way)
    family.assert_exact(job)
    tables = [entries(job)[member.topic.name] for member in family.members]
    assert [table["partitions"][0]["seam"] for table in tables] == [15, 4, 0]
    assert [table["duplicate_rows"] for table in tables] == [0, 0, 0]
    place(second, 5)
    if way == "pattern":
        place(family.add(), 3)
    family.assert_exact(job)


def test_a_gap_names_its_topic(family: Family) -> None:
    first, second = family.add(), family.add()
    family.archive({first: place(first, 10), second: place(second, 10)[:4]})
    second.topic.delete_records(5)
    assert second.topic.name in family.submit("list").wait_for_failure("seam_gap")["message"]


@both_ways
def test_a_lake_that_does_not_say_which_topic_a_row_is_from(family: Family, way: str) -> None:
    first, _ = family.add(), family.add()
    place(first, 5)
    first.archive()
    error = family.submit(way).wait_for_failure("seam_unknown")
    assert "history.topic-column" in f"{error['message']} {error['hint']}"


def test_a_listed_topic_that_is_missing(family: Family) -> None:
    _, second = family.add(), family.add()
    second.topic.delete()
    assert second.topic.name in family.submit("list").wait_for_failure("not_found")["message"]


def test_a_key_moves_between_upsert_topics_in_the_order_of_time(scenario: Scenario) -> None:
    family = Family(scenario, "id INT, tier STRING, PRIMARY KEY (id) NOT ENFORCED")
    first, second = (family.add(encoding=Encoding.UPSERT) for _ in range(2))

    def put(source: Source, number: int, tier: str | None, timestamp_ms: int) -> None:
        record = upsert({"id": number}, None if tier is None else {"tier": tier})
        record.timestamp_ms = timestamp_ms
        source.topic.produce([record])

    put(first, 1, "old", 1000)
    put(second, 2, "old", 1000)
    put(second, 1, "new", 2000)
    put(first, 2, "new", 2000)
    job = family.submit("list", "CREATE MATERIALIZED VIEW v AS SELECT id, tier FROM orders;")
    assert job.values("v") == [(1, "new"), (2, "new")]
    put(first, 1, None, 3000)
    assert job.values("v") == [(2, "new")]


@pytest.mark.parametrize(
    "options",
    [{"topic-pattern": "orders-("}, {"topic-pattern": "orders-.*", "topic": "orders"}],
    ids=["malformed", "both"],
)
def test_a_bad_pattern(scenario: Scenario, orders: Source, options: dict[str, str]) -> None:
    del orders.options["topic"]
    orders.options |= options
    error = scenario.server.client.explain(script(SPEND, orders)).error(400, "invalid_sql")
    assert "topic-pattern" in error["message"]


def test_a_topic_listed_twice_counts_once(scenario: Scenario, orders: Source) -> None:
    orders.options["topic"] = f"{orders.topic.name}; {orders.topic.name}"
    records = place(orders, 5)
    assert scenario.live(SPEND, orders).values("spend") == spend(records)
