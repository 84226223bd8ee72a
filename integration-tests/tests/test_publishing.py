"""INSERT INTO a Kafka table: which records come out, and on which partitions."""

import json
import random

import pytest
from confluent_kafka.admin._config import ConfigResource

from harness.job import Job, script
from harness.published import (
    APPEND_JSON,
    DEBEZIUM_JSON,
    UPSERT_JSON,
    Sink,
    appended,
    compacted,
    consume,
    java_partition,
    json_rows,
    replayed,
    upserted,
)
from harness.scenario import Scenario
from harness.source import Encoding, Source, debezium, upsert
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, place, spend

TOTALS = "customer BIGINT, orders BIGINT, total BIGINT"
KEYED_TOTALS = f"{TOTALS}, PRIMARY KEY (customer) NOT ENFORCED"
PER_CUSTOMER = "SELECT customer, COUNT(*), SUM(cents) FROM orders GROUP BY customer"


def publish(scenario: Scenario, sink: Sink, query: str, *sources: Source) -> Job:
    return scenario.live(f"{sink.ddl()} INSERT INTO {sink.name} {query};", *sources)


def order_rows(orders: Source) -> list[tuple[int, ...]]:
    return sorted(tuple(record.value.values()) for record in orders.topic.records)


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_bootstrapped_rows_come_first_and_then_only_changes(
    scenario: Scenario, orders: Source, guarantee: str
) -> None:
    place(orders, 100)
    orders.archive()
    orders.expire_archived()
    place(orders, 20)
    options = UPSERT_JSON | {"sink.delivery-guarantee": guarantee}
    sink = Sink(scenario.kafka, "totals", KEYED_TOTALS, options)
    job = scenario.live(f"{SPEND} {sink.ddl()} INSERT INTO totals SELECT * FROM spend;", orders)
    before = sink.wait_for(job, upserted, spend(orders.topic.records))
    assert appended(before) == spend(orders.topic.records)
    orders.produce([{"customer": 3, "cents": 1}])
    (change,) = sink.wait_for(job, upserted, spend(orders.topic.records))[len(before) :]
    assert json.loads(change.key) == {"customer": 3}
    assert json_rows([change]) == job.rows("spend", customer=3)
    drained = [{"name": "totals", "topic": sink.topic.name, "pending_records": 0}]
    wait_until(lambda: job.status()["sinks"] == drained, "nothing to be pending")
    assert job.status()["warnings"] == []


def test_an_appending_query_keeps_equal_rows(scenario: Scenario, orders: Source) -> None:
    place(orders, 50)
    orders.archive()
    place(orders, 50)
    sink = Sink(scenario.kafka, "buyers", "customer BIGINT", APPEND_JSON, partitions=3)
    job = publish(scenario, sink, "SELECT customer FROM orders WHERE cents > 300", orders)
    place(orders, 50)
    expected = sorted((customer,) for _, customer, cents in order_rows(orders) if cents > 300)
    assert {record.key for record in sink.wait_for(job, appended, expected)} == {None}


def test_live_records_of_one_key_keep_their_order(scenario: Scenario, orders: Source) -> None:
    options = APPEND_JSON | {"key.format": "json", "key.fields": "customer"}
    sink = Sink(scenario.kafka, "copy", "cents BIGINT, customer BIGINT, id BIGINT", options, 3)
    job = publish(scenario, sink, "SELECT cents, customer, id FROM orders", orders)
    place(orders, 500)
    rows = json_rows(sink.wait_for(job, len, 500))
    for customer in range(5):
        ids = [row["id"] for row in rows if row["customer"] == customer]
        assert ids == list(range(customer, 500, 5))


def test_a_row_that_leaves_the_result_becomes_a_tombstone(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 5)
    sink = Sink(scenario.kafka, "totals", KEYED_TOTALS, UPSERT_JSON)
    job = publish(scenario, sink, f"{PER_CUSTOMER} HAVING COUNT(*) = 1", orders)
    first = spend(orders.topic.records)
    sink.wait_for(job, upserted, first)
    orders.produce([{"customer": 0, "cents": 1}])
    (last,) = sink.wait_for(job, upserted, first[1:])[5:]
    assert (json.loads(last.key), last.value) == ({"customer": 0}, None)


def test_a_global_aggregate_begins_with_its_first_row(scenario: Scenario, orders: Source) -> None:
    sink = Sink(scenario.kafka, "counted", "n BIGINT", DEBEZIUM_JSON)
    job = publish(scenario, sink, "SELECT COUNT(*) FROM orders", orders)
    for count in (3, 6):
        place(orders, 3)
        sink.wait_for(job, replayed, [(count,)])


def test_debezium_events_replay_to_the_result_and_feed_another_job(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, Encoding.DEBEZIUM)
    rows = [{"id": n, "customer": n % 3, "cents": 10} for n in range(6)]
    orders.topic.produce(debezium(None, row) for row in rows)
    sink = Sink(scenario.kafka, "totals", TOTALS, DEBEZIUM_JSON)
    job = publish(scenario, sink, PER_CUSTOMER, orders)
    sink.wait_for(job, replayed, [(0, 2, 20), (1, 2, 20), (2, 2, 20)])
    orders.topic.produce([debezium(rows[0], None), debezium(rows[3], rows[3] | {"customer": 1})])
    expected = [(1, 3, 30), (2, 2, 20)]
    sink.wait_for(job, replayed, expected)
    reader = f"{sink.ddl()} CREATE MATERIALIZED VIEW v AS SELECT * FROM totals;"
    assert scenario.live(reader, name="reader").values("v") == expected


@pytest.mark.parametrize("connector", ["kafka", "upsert-kafka"])
def test_keys_go_where_javas_producer_would_put_them(
    scenario: Scenario, orders: Source, connector: str
) -> None:
    place(orders, 300)
    if connector == "kafka":
        columns, options = "k STRING, id BIGINT", APPEND_JSON | {"key.fields": "k"}
    else:
        columns, options = "k STRING, id BIGINT, PRIMARY KEY (k) NOT ENFORCED", UPSERT_JSON
    sink = Sink(scenario.kafka, "spread", columns, options | {"key.format": "raw"}, partitions=7)
    query = "SELECT REPEAT('é', CAST(customer AS INT)) || CAST(id AS STRING), id FROM orders"
    job = publish(scenario, sink, query, orders)
    place(orders, 300)
    records = sink.wait_for(job, lambda records: len(compacted(records)), 600)
    assert [r.partition for r in records] == [java_partition(r.key, 7) for r in records]
    assert {r.key.decode() for r in records} == {"é" * (n % 5) + str(n) for n in range(600)}


def test_a_sink_key_other_than_the_querys_gives_the_right_rows_and_a_warning(
    scenario: Scenario,
) -> None:
    """Two users hold an address in turn. The first giving it up must not erase the second."""
    columns = "id INT, email STRING, PRIMARY KEY ({}) NOT ENFORCED"
    users = scenario.source("users", columns.format("id"), Encoding.UPSERT)
    sink = Sink(scenario.kafka, "by_email", columns.format("email"), UPSERT_JSON, partitions=3)

    def change(*emails: tuple[int, str | None]) -> None:
        users.topic.produce(upsert({"id": n}, {"email": to} if to else None) for n, to in emails)

    change((1, "a"), (2, "b"))
    job = publish(scenario, sink, "SELECT id, email FROM users", users)
    assert any("by_email" in warning for warning in job.status()["warnings"])
    sink.wait_for(job, upserted, [(1, "a"), (2, "b")])
    change((1, "b"), (2, "a"))
    sink.wait_for(job, upserted, [(1, "b"), (2, "a")])
    change((3, "a"), (9, "marker"))
    sink.wait_for(job, lambda records: (9, "marker") in upserted(records), True)
    scenario.server.restart()
    change((2, "c"))
    sink.wait_for(job, upserted, [(1, "b"), (2, "c"), (3, "a"), (9, "marker")])
    change((4, "a"), (9, None))
    sink.wait_for(job, lambda records: (9, "marker") in upserted(records), False)
    change((4, None), (1, None))
    sink.wait_for(job, upserted, [(2, "c"), (3, "a")])


def test_a_join_that_updates_is_published_by_its_left_key(
    scenario: Scenario, orders: Source
) -> None:
    columns = "id BIGINT, tier STRING, PRIMARY KEY (id) NOT ENFORCED"
    customers = scenario.source("customers", columns, Encoding.UPSERT)
    place(orders, 20, customers=2)
    sink = Sink(scenario.kafka, "tiers", columns, UPSERT_JSON, partitions=2)
    query = "SELECT o.id, c.tier FROM orders o LEFT JOIN customers c ON o.customer = c.id"
    job = publish(scenario, sink, query, orders, customers)
    for tier in ("gold", "tin", None):
        customers.topic.produce([upsert({"id": 1}, {"tier": tier} if tier else None)])
        records = sink.wait_for(job, upserted, [(n, tier if n % 2 else None) for n in range(20)])
    assert all(record.value is not None for record in records)


def test_a_statement_set_with_column_lists_and_two_inserts_into_one_table(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    totals = Sink(scenario.kafka, "totals", KEYED_TOTALS, UPSERT_JSON)
    notes = Sink(scenario.kafka, "notes", "kind STRING, id BIGINT, unset INT", APPEND_JSON)
    job = scenario.live(
        f"""{totals.ddl()} {notes.ddl()}
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO totals {PER_CUSTOMER};
          INSERT INTO notes (id, kind) SELECT id, 'first' FROM orders WHERE customer = 0;
          INSERT INTO notes (kind, id) SELECT 'second', CAST(id AS INT) FROM orders WHERE id = 11;
        END;""",
        orders,
    )
    place(orders, 5)
    totals.wait_for(job, upserted, spend(orders.topic.records))
    expected = [("first", 0, None), ("first", 5, None), ("first", 10, None), ("second", 11, None)]
    notes.wait_for(job, appended, expected)


def test_two_jobs_share_a_sink_topic(scenario: Scenario, orders: Source) -> None:
    sink = Sink(scenario.kafka, "copy", COLUMNS, APPEND_JSON)
    statements = f"{sink.ddl()} INSERT INTO copy SELECT * FROM orders;"
    jobs = [scenario.live(statements, orders, name=name) for name in ("one", "two")]
    for _ in range(2):
        place(orders, 10)
        sink.wait_for(jobs[0], appended, sorted(order_rows(orders) * 2))


def test_a_job_that_is_deleted_and_submitted_again_publishes_afresh(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    sink = Sink(scenario.kafka, "copy", COLUMNS, APPEND_JSON)
    for copies in (1, 2):
        job = publish(scenario, sink, "SELECT * FROM orders", orders)
        sink.wait_for(job, appended, sorted(order_rows(orders) * copies))
        job.delete()


def test_a_changed_script_must_publish_to_a_new_topic(scenario: Scenario, orders: Source) -> None:
    place(orders, 20)
    old, new = (Sink(scenario.kafka, "totals", KEYED_TOTALS, UPSERT_JSON) for _ in range(2))
    job = publish(scenario, old, PER_CUSTOMER, orders)
    old.wait_for(job, upserted, spend(orders.topic.records))
    doubled = f"INSERT INTO totals {PER_CUSTOMER.replace('(cents)', '(cents * 2)')};"
    client = scenario.server.client
    client.submit(job.name, script(old.ddl() + doubled, orders)).error(409, "conflict")
    client.submit(job.name, script(new.ddl() + doubled, orders)).json(200)
    wait_until(lambda: job.status()["sinks"][0]["topic"] == new.topic.name, "the takeover")
    before = spend(orders.topic.records)
    place(orders, 20)
    new.wait_for(job, upserted, [(c, n, 2 * total) for c, n, total in spend(orders.topic.records)])
    assert upserted(consume(old.topic)) == before


def test_a_keyed_debezium_update_takes_the_old_row_away_first(
    scenario: Scenario, orders: Source
) -> None:
    options = DEBEZIUM_JSON | {"key.format": "json", "key.fields": "customer"}
    sink = Sink(scenario.kafka, "totals", KEYED_TOTALS, options, partitions=2)
    job = publish(
        scenario,
        sink,
        "SELECT customer, -COUNT(*), SUM(cents) FROM orders GROUP BY customer",
        orders,
    )
    for _ in range(3):
        place(orders, 5)
        expected = [(c, -n, total) for c, n, total in spend(orders.topic.records)]
        records = sink.wait_for(job, replayed, expected)
    assert {json.loads(value)["op"] for value in compacted(records).values()} == {"c"}
    reader = f"{sink.ddl()} CREATE MATERIALIZED VIEW v AS SELECT * FROM totals;"
    assert scenario.live(reader, name="reader").values("v") == expected


def test_a_paused_job_publishes_nothing_until_resumed(scenario: Scenario, orders: Source) -> None:
    sink = Sink(scenario.kafka, "copy", COLUMNS, APPEND_JSON)
    job = publish(scenario, sink, "SELECT * FROM orders", orders)
    place(orders, 10)
    sink.wait_for(job, appended, order_rows(orders))
    job.pause()
    place(orders, 10)
    assert len(consume(sink.topic)) == 10
    job.resume()
    sink.wait_for(job, appended, order_rows(orders))


def test_a_missing_sink_topic_is_named_and_loses_nothing(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    sink = Sink(scenario.kafka, "copy", COLUMNS, APPEND_JSON)
    sink.topic.delete()
    job = scenario.submit(f"{sink.ddl()} INSERT INTO copy SELECT * FROM orders;", orders)
    assert sink.topic.name in wait_until(lambda: job.status()["error"], "an error")["message"]
    scenario.kafka.create([sink.topic])
    job.resume()
    sink.wait_for(job, appended, order_rows(orders))


def test_a_record_too_large_for_the_topic_is_reported_and_not_dropped(scenario: Scenario) -> None:
    source = scenario.source("t", "line STRING")
    sink = Sink(scenario.kafka, "long_lines", "line STRING", APPEND_JSON)
    sink.topic.config = {"max.message.bytes": "200"}
    sink.topic.recreate()
    job = publish(scenario, sink, "SELECT line FROM t", source)
    lines = ["a", random.Random(0).randbytes(1000).hex(), "b"]
    source.produce({"line": line} for line in lines)
    assert "max.message.bytes" in job.wait_for_failure("bad_record")["hint"]
    roomier = ConfigResource("topic", sink.topic.name, {"max.message.bytes": "100000"})
    scenario.kafka.admin.alter_configs([roomier])[roomier].result()

    def has_gone_on() -> bool:
        # The broker applies the new limit a moment after it has answered.
        job.resume()
        return len(consume(sink.topic)) >= len(lines)

    wait_until(has_gone_on, "the job to go on")
    assert json_rows(consume(sink.topic)) == [{"line": line} for line in lines]


@pytest.mark.parametrize(
    ("columns", "options", "insert", "named"),
    [
        (TOTALS, APPEND_JSON, PER_CUSTOMER, "upsert-kafka"),
        (TOTALS, UPSERT_JSON, PER_CUSTOMER, "PRIMARY KEY"),
        ("id BIGINT", APPEND_JSON, "SELECT id, cents FROM orders", "column"),
        ("placed DATE", APPEND_JSON, "SELECT id FROM orders", "placed"),
        ("id BIGINT", APPEND_JSON, "(absent) SELECT id FROM orders", "absent"),
        ("id BIGINT, n INT NOT NULL", APPEND_JSON, "(id) SELECT id FROM orders", "NOT NULL"),
        (COLUMNS, APPEND_JSON | {"topic": "a;b"}, "SELECT * FROM orders", "topic"),
        (
            COLUMNS,
            APPEND_JSON | {"sink.delivery-guarantee": "twice"},
            "SELECT * FROM orders",
            "at-least-once",
        ),
    ],
    ids=["updates", "no-key", "count", "type", "name", "unset", "topics", "guarantee"],
)
def test_an_insert_that_cannot_work_is_refused(
    scenario: Scenario,
    orders: Source,
    columns: str,
    options: dict[str, str],
    insert: str,
    named: str,
) -> None:
    sink = Sink(scenario.kafka, "target", columns, options)
    text = script(f"{sink.ddl()} INSERT INTO target {insert};", orders)
    error = scenario.server.client.submit("shop", text).json(400)["error"]
    assert named in f"{error['message']} {error['hint']}"
