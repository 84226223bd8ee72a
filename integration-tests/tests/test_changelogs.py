"""Tables whose rows change: upserts, Debezium and FROM_CHANGELOG."""

import pytest

from harness.job import script
from harness.kafka import Record
from harness.scenario import Scenario
from harness.source import Encoding, Layout, Source, debezium, upsert

ACCOUNTS = "id INT, region STRING, balance INT, PRIMARY KEY (id) NOT ENFORCED"
VIEWS = """
CREATE MATERIALIZED VIEW balances AS SELECT id, region, balance FROM accounts;
CREATE MATERIALIZED VIEW regions AS
SELECT region, COUNT(*) AS n, SUM(balance) AS total, AVG(balance) AS mean, MIN(balance) AS low,
  MAX(balance) AS high
FROM accounts GROUP BY region;"""

Change = tuple[int, str, int] | int


class Accounts:
    """Writes changes in either encoding: a row sets an account, and a bare id deletes it."""

    def __init__(self, scenario: Scenario, encoding: Encoding) -> None:
        self.source = scenario.source("accounts", ACCOUNTS, encoding)
        self._rows: dict[int, dict[str, object]] = {}

    def write(self, *changes: Change) -> list[Record]:
        return self.source.topic.produce([self.record(change) for change in changes])

    def record(self, change: Change) -> Record:
        key = change if isinstance(change, int) else change[0]
        before = self._rows.pop(key, None)
        if not isinstance(change, int):
            self._rows[key] = dict(zip(("id", "region", "balance"), change, strict=True))
        if self.source.encoding is Encoding.UPSERT:
            return upsert({"id": key}, self._rows.get(key))
        return debezium(before, self._rows.get(key))


@pytest.mark.parametrize(
    ("encoding", "layout"),
    [
        (encoding, layout)
        for encoding in (Encoding.UPSERT, Encoding.DEBEZIUM)
        for layout in (None, *Layout)
        if (encoding, layout) != (Encoding.UPSERT, Layout.PAYLOADS)
    ],
    ids=lambda value: value.name.lower() if value else "no_lake",
)
def test_live_changes_retract_rows_from_history(
    scenario: Scenario, encoding: Encoding, layout: Layout | None
) -> None:
    accounts = Accounts(scenario, encoding)
    accounts.write((1, "eu", 10), (2, "eu", 20), (3, "us", 30), (4, "us", 40), 3, (5, "eu", 1))
    # The last deletion leaves no trace among current rows, so their seam falls before it.
    accounts.write((1, "eu", 90), (3, "asia", 5), 5)
    if layout:
        accounts.source.archive(layout=layout)
        accounts.source.expire_archived()
    job = scenario.live(VIEWS, accounts.source)
    assert job.values("balances") == [(1, "eu", 90), (2, "eu", 20), (3, "asia", 5), (4, "us", 40)]

    accounts.write(1, (4, "eu", 41))
    assert job.values("regions") == [("asia", 1, 5, 5, 5, 5), ("eu", 2, 61, 30, 20, 41)]
    scenario.server.restart()
    accounts.write(3, (5, "us", 7), (2, "eu", 50))
    assert job.values("regions") == [("eu", 2, 91, 45, 41, 50), ("us", 1, 7, 7, 7, 7)]
    assert job.rows("balances", id=3) == []
    assert job.view("balances")["key"] == ["id"]


def test_a_tombstone_for_an_absent_key_changes_nothing(scenario: Scenario) -> None:
    accounts = Accounts(scenario, Encoding.UPSERT)
    accounts.write(9, (1, "eu", 10), (2, "eu", 20))
    job = scenario.live(VIEWS, accounts.source)
    accounts.write(8, 2, 2)
    assert job.values("regions") == [("eu", 1, 10, 10, 10, 10)]


def test_an_upsert_value_may_leave_out_the_key(scenario: Scenario) -> None:
    source = scenario.source("accounts", ACCOUNTS, Encoding.UPSERT)
    source.options["value.fields-include"] = "EXCEPT_KEY"
    source.topic.produce([Record({"region": "eu", "balance": 10}, {"id": 1})])
    assert scenario.live(VIEWS, source).values("balances") == [(1, "eu", 10)]


def test_an_upsert_table_needs_a_primary_key(scenario: Scenario) -> None:
    source = scenario.source("accounts", "id INT, region STRING, balance INT", Encoding.UPSERT)
    error = scenario.server.client.submit("shop", script(VIEWS, source)).error(400, "invalid_sql")
    assert "PRIMARY KEY" in error["message"].upper()


def test_a_filter_sees_only_the_latest_version(scenario: Scenario) -> None:
    accounts = Accounts(scenario, Encoding.UPSERT)
    accounts.write((1, "eu", 10), (2, "us", 20), (1, "us", 10), (2, "eu", 20))
    accounts.source.archive(files=4)
    view = "CREATE MATERIALIZED VIEW europe AS SELECT id FROM accounts WHERE region = 'eu';"
    job = scenario.live(view, accounts.source)
    assert job.values("europe") == [(2,)]
    accounts.write((2, "us", 20))
    assert job.values("europe") == []


def test_debezium_with_its_schema_envelope(scenario: Scenario) -> None:
    accounts = Accounts(scenario, Encoding.DEBEZIUM)
    accounts.source.options["debezium-json.schema-include"] = "true"

    def write(*changes: Change) -> None:
        extras = {"source": {"connector": "postgresql"}, "ts_ms": 1, "transaction": None}
        accounts.source.produce(
            {
                "schema": {"type": "struct", "fields": []},
                "payload": accounts.record(c).value | extras,
            }
            for c in changes
        )

    write((1, "eu", 10), (2, "eu", 20))
    job = scenario.live(VIEWS, accounts.source)
    write((1, "us", 11), 2)
    assert job.values("balances") == [(1, "us", 11)]


def test_debezium_tombstones_are_passed_over(scenario: Scenario) -> None:
    accounts = Accounts(scenario, Encoding.DEBEZIUM)
    accounts.write((1, "eu", 10), (2, "eu", 20), (3, "eu", 30), 1)
    accounts.source.topic.produce([Record(None, {"id": 1})])
    job = scenario.live(VIEWS, accounts.source)
    accounts.write(2)
    accounts.source.topic.produce([Record(None, {"id": 2})])
    assert job.values("regions") == [("eu", 1, 30, 30, 30, 30)]


@pytest.mark.parametrize(
    "setting", ["", "SET 'table.exec.source.cdc-events-duplicate' = 'true';"], ids=["plain", "set"]
)
def test_debezium_events_delivered_twice_count_once_under_a_primary_key(
    scenario: Scenario, setting: str
) -> None:
    accounts = Accounts(scenario, Encoding.DEBEZIUM)

    def write_twice(*changes: Change) -> None:
        accounts.source.topic.produce([Record(r.value, r.key) for r in accounts.write(*changes)])

    write_twice((1, "eu", 10), (2, "eu", 20), (3, "eu", 30))
    write_twice((1, "eu", 11), 3)
    accounts.source.archive()
    job = scenario.live(setting + VIEWS, accounts.source)
    assert job.values("regions") == [("eu", 2, 31, 15, 11, 20)]
    write_twice((1, "us", 12), 2, (4, "us", 2))
    assert job.values("regions") == [("us", 2, 14, 7, 2, 12)]


def test_an_unknown_debezium_op_is_a_bad_record(scenario: Scenario) -> None:
    source = scenario.source("accounts", ACCOUNTS, Encoding.DEBEZIUM)
    source.produce([{"before": None, "after": {"id": 1}, "op": "zap"}])
    assert "zap" in scenario.submit(VIEWS, source).wait_for_failure("bad_record")["message"]


@pytest.fixture
def log(scenario: Scenario) -> Source:
    return scenario.source("stock_log", "id INT, op STRING, qty INT")


def write_log(log: Source, *entries: tuple[int, str | None, int | None]) -> None:
    log.produce({"id": key, "op": op, "qty": qty} for key, op, qty in entries)


def stock(arguments: str) -> str:
    return f"""CREATE MATERIALIZED VIEW stock AS
    SELECT id, qty FROM FROM_CHANGELOG(input => TABLE stock_log{arguments});
    CREATE MATERIALIZED VIEW overall AS SELECT SUM(qty) AS total FROM stock;"""


UPSERT_MAPPING = "op_mapping => MAP['c', 'INSERT', 'u', 'UPDATE_AFTER', 'd', 'DELETE']"


def test_from_changelog_upserts_by_its_partition_key(scenario: Scenario, log: Source) -> None:
    write_log(log, (1, "c", 5), (2, "c", 7), (1, "u", 6), (3, "c", 1), (3, "d", None), (1, "u", 8))
    log.archive()
    log.expire_archived()
    job = scenario.live(stock(f" PARTITION BY id, op => DESCRIPTOR(op), {UPSERT_MAPPING}"), log)
    assert job.values("stock") == [(1, 8), (2, 7)]
    scenario.server.restart()
    write_log(log, (2, "d", None), (1, "u", 9), (4, "u", 2))
    assert job.values("stock") == [(1, 9), (4, 2)]
    assert job.values("overall") == [(11,)]


def test_from_changelog_upserts_need_a_partition_key(scenario: Scenario, log: Source) -> None:
    answer = scenario.server.client.submit("shop", script(stock(f", {UPSERT_MAPPING}"), log))
    assert "PARTITION BY" in answer.error(400, "invalid_sql")["message"]


@pytest.mark.parametrize("op", ["MERGE", None])
@pytest.mark.parametrize("arguments", ["", ", error_handling => 'FAIL'"], ids=["default", "fail"])
def test_from_changelog_fails_on_an_unknown_code(
    scenario: Scenario, log: Source, arguments: str, op: str | None
) -> None:
    write_log(log, (1, "INSERT", 5))
    job = scenario.live(stock(arguments), log)
    write_log(log, (2, op, 7))
    assert log.topic.name in job.wait_for_failure("bad_record")["message"]
    assert job.rows_now("stock") == [{"id": 1, "qty": 5}]


def test_from_changelog_can_skip_unknown_codes(scenario: Scenario, log: Source) -> None:
    write_log(log, (1, "INSERT", 5), (2, "MERGE", 7), (3, None, 1))
    log.archive()
    job = scenario.live(stock(", error_handling => 'SKIP'"), log)
    write_log(log, (1, "MERGE", 5), (4, "INSERT", 2), (5, None, 1))
    assert job.values("stock") == [(1, 5), (4, 2)]


def test_to_changelog_puts_partition_keys_first(scenario: Scenario) -> None:
    source = scenario.source("items", "qty INT, id INT")
    source.produce([{"qty": 5, "id": 1}])
    view = """CREATE MATERIALIZED VIEW changes AS
    SELECT * FROM TO_CHANGELOG(input => TABLE items PARTITION BY id);"""
    assert scenario.live(view, source).values("changes") == [(1, "INSERT", 5)]
