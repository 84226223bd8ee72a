"""Lookups, paging, and reads that wait."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from harness.client import Json
from harness.job import Job
from harness.scenario import Scenario
from harness.source import Source
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, place, spend, spend_of


def pages(job: Job, view: str, **query: Any) -> list[list[Json]]:
    answers = [job.read(view, **query).json()]
    while cursor := answers[-1]["next_cursor"]:
        answers.append(job.read(view, _cursor=cursor, **query).json())
    return [answer["rows"] for answer in answers]


def test_lookup_by_key(scenario: Scenario, orders: Source) -> None:
    orders.produce(
        [{"customer": 42, "cents": 500}, {"customer": 42, "cents": 250}, {"customer": 7}]
    )
    job = scenario.live(SPEND, orders)
    answer = job.read("spend", customer=42).json()
    assert answer["rows"] == [{"customer": 42, "orders": 2, "total": 750}]
    assert (answer["next_cursor"], answer["truncated"]) == (None, False)
    assert isinstance(answer["position"], str)
    assert answer["staleness_ms"] >= 0
    assert job.read("spend", customer=43).json()["rows"] == []


def test_lookup_by_any_part_of_a_composite_key(scenario: Scenario) -> None:
    visits = scenario.source("visits", "site STRING, visited DATE")
    site = "a b&c=é/+"
    pairs = [(site, "2025-03-01"), (site, "2025-03-02"), (f"{site}x", "2025-03-01")]
    visits.produce({"site": s, "visited": d} for s, d in pairs)
    job = scenario.live(
        """CREATE MATERIALIZED VIEW daily AS
        SELECT site, visited, COUNT(*) AS n FROM visits GROUP BY site, visited;""",
        visits,
    )

    def found(**equal: str) -> list[tuple[str, str]]:
        return sorted((row["site"], row["visited"]) for row in job.rows("daily", **equal))

    assert found(site=site, visited="2025-03-02") == [pairs[1]]
    assert found(site=site) == pairs[:2]
    assert found(visited="2025-03-01") == pairs[::2]


def test_an_index_follows_updates(scenario: Scenario, orders: Source) -> None:
    orders.produce({"customer": customer, "cents": 100} for customer in (1, 2))
    job = scenario.live(f"{SPEND} CREATE INDEX ON spend (total);", orders)
    assert job.view("spend")["indexes"] == [["total"]]
    assert spend_of(job.rows("spend", total=100)) == [(1, 1, 100), (2, 1, 100)]
    orders.produce([{"customer": 1, "cents": 50}])
    assert spend_of(job.rows("spend", total=100)) == [(2, 1, 100)]
    assert spend_of(job.rows("spend", total=150)) == [(1, 2, 150)]


def test_pages_cover_a_view_once_in_key_order(scenario: Scenario, orders: Source) -> None:
    expected = spend(place(orders, 2500, customers=2500))
    job = scenario.live(SPEND, orders)
    by_default = pages(job, "spend")
    assert [len(page) for page in by_default] == [1000, 1000, 500]
    assert [row["customer"] for page in by_default for row in page] == list(range(2500))
    assert spend_of(row for page in pages(job, "spend", _limit=500) for row in page) == expected


def test_pages_may_split_equal_rows(scenario: Scenario, orders: Source) -> None:
    place(orders, 20, customers=2)
    job = scenario.live("CREATE MATERIALIZED VIEW buyers AS SELECT customer FROM orders;", orders)
    everything = pages(job, "buyers", _limit=3)
    assert max(map(len, everything)) == 3
    assert sorted(row["customer"] for page in everything for row in page) == [0] * 10 + [1] * 10
    assert sum(map(len, pages(job, "buyers", _limit=3, customer=1))) == 10


def test_malformed_reads_are_refused(scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    queries: list[Json] = [
        {"custmer": 1},
        {"customer": "forty-two"},
        {"_limit": "many"},
        {"_limit": -1},
        {"_cursor": "!"},
        {"_wait_for": f"{orders.topic.name}:zero:1"},
        {"_wait_for": "unrelated:0:1"},
    ]
    for query in queries:
        job.read("spend", **query).error(400, "bad_request")
    too_many = job.read("spend", _limit=100_001).json(400)
    assert too_many["error"]["code"] in ("limit_exceeded", "bad_request")
    job.read("absent").error(404, "not_found")


def test_wait_for_gives_read_your_writes(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    job = scenario.live(SPEND, orders)
    for _ in range(30):
        place(orders, 3)
        answer = job.read("spend", _wait_for=orders.topic.positions()).json()
        assert spend_of(answer["rows"]) == spend(orders.topic.records)
    assert job.read("spend", _wait_for=answer["position"]).json()["rows"] == answer["rows"]


def test_wait_for_holds_a_read_until_the_record_exists(scenario: Scenario, orders: Source) -> None:
    place(orders, 3)
    job = scenario.live(SPEND, orders)
    fourth = f"{orders.topic.name}:0:3"
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(job.read, "spend", _wait_for=fourth)
        job.read("spend", _wait_for=fourth, _timeout_ms=200).error(503, "too_stale")
        assert not held.done()
        place(orders, 1)
        assert spend_of(held.result().json()["rows"]) == spend(orders.topic.records)


def test_staleness_grows_while_paused_and_can_be_bounded(
    scenario: Scenario, orders: Source
) -> None:
    job = scenario.live(SPEND, orders)
    job.pause()
    wait_until(lambda: job.read("spend").json()["staleness_ms"] > 300, "staleness to grow")
    job.read("spend", _max_staleness_ms=200, _timeout_ms=100).error(503, "too_stale")
    assert job.read("spend", _max_staleness_ms=600_000).status == 200
    job.resume()
    wait_until(lambda: job.read("spend").json()["staleness_ms"] < 300, "staleness to fall")


def test_a_warming_view_is_not_ready_and_its_first_answer_is_whole(
    scenario: Scenario, many_orders: Source
) -> None:
    expected = spend(r for r in many_orders.topic.records if r.value["customer"] == 77)
    job = scenario.submit(SPEND, many_orders)
    refusals = 0
    while (answer := job.read("spend", customer=77)).status != 200:
        refusals += 1
        answer.error(503, "not_ready")
        assert int(answer.headers["Retry-After"]) >= 0
        assert "progress" in answer.text
        assert job.status()["state"] != "failed"
    assert refusals, "the job was live before the first read"
    assert spend_of(answer.json()["rows"]) == expected


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_that_never_reached_its_broker_is_not_ready(
    scenario: Scenario, orders: Source, refusing_address: str, restart: bool
) -> None:
    place(orders, 5)
    orders.archive()
    orders.options["properties.bootstrap.servers"] = refusing_address
    job = scenario.submit(SPEND, orders)
    if restart:
        scenario.server.restart()
    job.read("spend", customer=1).error(503, "not_ready")
