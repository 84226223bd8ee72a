"""What a table may declare, and that it means the same in the lake and in Kafka."""

from typing import Any

import pytest

from harness.client import Json
from harness.kafka import Record
from harness.scenario import Scenario
from harness.source import Source
from models.orders import SPEND, assert_exact, place, spend

# Type: (the value in Kafka, the value in an answer).
NOTATIONS: dict[str, tuple[Any, Any]] = {
    "BOOLEAN": (True, True),
    "TINYINT": (-128, -128),
    "SMALLINT": (32767, 32767),
    "INT": (-(2**31), -(2**31)),
    "BIGINT": (2**63 - 1, 2**63 - 1),
    "FLOAT": (1.5, 1.5),
    "DOUBLE": ("-Infinity", "-Infinity"),
    "DECIMAL(12, 2)": (17.5, "17.50"),
    "DECIMAL(38, 10)": ("1234567890123456789012345678.0123456789",) * 2,
    "STRING": ('é "\\\n\x00😀',) * 2,
    "VARCHAR(5)": ("abc", "abc"),
    "BYTES": ("AP8=", "AP8="),
    "DATE": ("1969-12-31", "1969-12-31"),
    "TIMESTAMP(3)": ("2025-03-01 10:00:00.5", "2025-03-01T10:00:00.500"),
    "TIMESTAMP(6)": ("2025-03-01 10:00:00.123456", "2025-03-01T10:00:00.123456"),
    "TIMESTAMP_LTZ(3)": ("2025-03-01 10:00:00Z", "2025-03-01T10:00:00.000Z"),
    "ARRAY<INT>": ([1, None], [1, None]),
    "MAP<STRING, DECIMAL(4, 1)>": ({"a": 1, "b": None}, {"a": "1.0", "b": None}),
    "ROW<`city` STRING, `zip` INT>": ({"city": "Oslo"}, {"city": "Oslo", "zip": None}),
    "ARRAY<ROW<`tags` ARRAY<STRING>>>": ([{"tags": []}, None], [{"tags": []}, None]),
}


def on_both_sides(scenario: Scenario, columns: str, query: str, row: Json) -> list[Json]:
    """The query's rows after `row` has come once from the lake and once from Kafka."""
    source = scenario.source("t", columns)
    source.produce([row])
    source.archive()
    source.expire_archived()
    job = scenario.live(f"CREATE MATERIALIZED VIEW v AS {query};", source)
    source.produce([row])
    return job.rows("v")


@pytest.mark.parametrize("present", [True, False], ids=["values", "missing-fields"])
def test_every_type(scenario: Scenario, present: bool) -> None:
    # PyIceberg writes a NULL list of structs as an empty one.
    kinds = [kind for kind in NOTATIONS if present or not kind.startswith("ARRAY<ROW")]
    names = {kind: f"c{number}" for number, kind in enumerate(kinds)}
    columns = ", ".join(f"{name} {kind}" for kind, name in names.items())
    row = {names[kind]: sent for kind, (sent, _) in NOTATIONS.items() if present}
    expected = {names[kind]: NOTATIONS[kind][1] if present else None for kind in kinds}
    rows = on_both_sides(scenario, columns, "SELECT * FROM t", row | {"undeclared": [{"x": 1}]})
    assert rows == [expected] * 2


def test_nested_fields_and_computed_columns(scenario: Scenario) -> None:
    rows = on_both_sides(
        scenario,
        """qty INT, item ROW(price INT, tags ARRAY<STRING>), labels MAP<STRING, STRING>,
        cost AS qty * item.price""",
        "SELECT cost, t.item.tags[2] AS tag, labels['size'] AS size FROM t",
        {"qty": 3, "item": {"price": 7, "tags": ["a", "b"]}, "labels": {"size": "L"}},
    )
    assert rows == [{"cost": 21, "tag": "b", "size": "L"}] * 2


def test_identifiers_keep_their_case_and_may_be_quoted(scenario: Scenario) -> None:
    row = {"userId": 1, "select": 2, "unit price": 3}
    columns = "userId INT, `select` INT, `unit price` INT"
    query = "SELECT userId, `select`, `unit price` FROM t"
    assert on_both_sides(scenario, columns, query, row) == [row] * 2


def test_a_watermark_is_accepted_where_nothing_uses_it(scenario: Scenario) -> None:
    columns = "ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"
    row = {"ts": "2025-03-01 10:00:00"}
    assert on_both_sides(scenario, columns, "SELECT COUNT(ts) AS n FROM t", row) == [{"n": 2}]


def test_metadata_columns(scenario: Scenario) -> None:
    source = scenario.source(
        "t",
        """id INT, `topic` STRING METADATA VIRTUAL, part INT METADATA FROM 'partition' VIRTUAL,
        `offset` BIGINT METADATA VIRTUAL, sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp'""",
        partitions=2,
    )
    source.topic.produce([Record({"id": 1}, partition=1, timestamp_ms=1_740_823_200_001)])
    source.archive()
    source.expire_archived()
    job = scenario.live("CREATE MATERIALIZED VIEW v AS SELECT * FROM t;", source)
    source.topic.produce([Record({"id": 2}, partition=1, timestamp_ms=1_740_823_200_002)])
    assert job.values("v") == [
        (1, source.topic.name, 1, 0, "2025-03-01T10:00:00.001Z"),
        (2, source.topic.name, 1, 1, "2025-03-01T10:00:00.002Z"),
    ]


def test_iso_8601_timestamps(scenario: Scenario) -> None:
    source = scenario.source("t", "ts TIMESTAMP(3)")
    source.options["json.timestamp-format.standard"] = "ISO-8601"
    source.produce([{"ts": "2025-03-01T10:00:00.123"}])
    job = scenario.live("CREATE MATERIALIZED VIEW v AS SELECT ts FROM t;", source)
    assert job.values("v") == [("2025-03-01T10:00:00.123",)]


def test_lake_columns_match_by_name_and_may_be_narrower(scenario: Scenario, orders: Source) -> None:
    declared = orders.columns
    orders.columns = "note STRING, cents INT, customer INT, id BIGINT"
    place(orders, 10)
    orders.archive()
    orders.expire_archived()
    orders.columns = declared
    assert_exact(scenario.live(SPEND, orders))


def test_a_tombstone_in_an_append_topic_is_passed_over(scenario: Scenario, orders: Source) -> None:
    before = place(orders, 3)
    orders.produce([None])
    job = scenario.live(SPEND, orders)
    after = place(orders, 3)
    orders.produce([None])
    assert job.values("spend") == spend(before + after)


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({"scan.startup.mode": "earliest-offset"}, 0),
        ({"scan.startup.mode": "latest-offset"}, 10),
        (
            {
                "scan.startup.mode": "specific-offsets",
                "scan.startup.specific-offsets": "partition:0,offset:4",
            },
            4,
        ),
    ],
    ids=["earliest", "latest", "specific"],
)
def test_startup_modes(
    scenario: Scenario, orders: Source, options: dict[str, str], first: int
) -> None:
    place(orders, 10)
    orders.options |= options
    job = scenario.live(SPEND, orders)
    scenario.server.kill()
    place(orders, 5)
    scenario.server.start()
    assert job.values("spend") == spend(orders.topic.records[first:])


def test_views_build_on_views_and_only_materialized_ones_are_served(
    scenario: Scenario, orders: Source
) -> None:
    orders.produce({"customer": 1, "cents": cents} for cents in (5, 500, 700))
    job = scenario.live(
        """CREATE VIEW big AS SELECT * FROM orders WHERE cents >= 100;
        CREATE MATERIALIZED TABLE per_customer COMMENT 'Big orders' AS
        SELECT customer, COUNT(*) AS n FROM big GROUP BY customer;
        CREATE MATERIALIZED VIEW histogram AS
        SELECT n, COUNT(*) AS customers FROM per_customer GROUP BY n;""",
        orders,
    )
    orders.produce([{"customer": 2, "cents": 100}, {"customer": 1, "cents": 100}])
    assert job.values("per_customer") == [(1, 3), (2, 1)]
    assert job.values("histogram") == [(1, 1), (3, 1)]
    assert job.view("per_customer")["comment"] == "Big orders"
    job.read("big").error(404, "not_found")
