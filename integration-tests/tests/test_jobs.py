"""Managing jobs over REST, and the endpoints that operators watch."""

import json

import pytest

from harness.job import Job, script
from harness.scenario import Scenario
from harness.server import Server
from harness.source import Source
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, assert_exact, place, spend, spend_of


def job_names(server: Server) -> list[str]:
    return sorted(job["name"] for job in server.client.get("/v1/jobs").json()["jobs"])


def test_the_same_script_again_changes_nothing(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    job = scenario.live(SPEND, orders)
    status = scenario.server.client.submit(job.name, script(SPEND, orders)).json(200)
    assert (status["name"], status["state"]) == (job.name, "live")
    assert_exact(job)


def test_a_script_that_cannot_be_planned_changes_nothing(
    scenario: Scenario, orders: Source
) -> None:
    job = scenario.live(SPEND, orders)
    scenario.server.client.submit(job.name, "CREATE NONSENSE").error(400, "invalid_sql")
    assert job.status()["change"] is None
    place(orders, 10)
    assert_exact(job)


@pytest.mark.parametrize("content_type", ["text/plain; charset=utf-8", "application/json"])
def test_a_script_may_be_plain_text_or_json(
    server: Server, orders: Source, content_type: str
) -> None:
    place(orders, 10)
    body = script(SPEND, orders)
    if content_type == "application/json":
        body = json.dumps({"sql": body})
    server.client.request("PUT", "/v1/jobs/shop", body, content_type).json(201)
    assert_exact(Job(server, "shop", [orders]))


@pytest.mark.parametrize("body", ["{", '{"script": "SELECT 1"}'])
def test_a_malformed_json_body(server: Server, body: str) -> None:
    answer = server.client.request("PUT", "/v1/jobs/shop", body, "application/json")
    answer.error(400, "bad_request")


@pytest.mark.parametrize("name", ["a%2Fb", "a%20b", "x" * 300], ids=["slash", "space", "long"])
def test_a_job_name_that_cannot_be_one(server: Server, orders: Source, name: str) -> None:
    server.client.submit(name, script(SPEND, orders)).error(400, "bad_request")
    assert job_names(server) == []


def test_status_describes_tables_and_views(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    orders.archive()
    job = scenario.live(SPEND, orders)
    place(orders, 2)
    job.catch_up("spend")
    wait_until(lambda: job.table("orders")["partitions"][0]["position"] == 12, "the position")
    wait_until(lambda: job.table("orders")["lag"] == 0, "no lag")
    status = job.status()
    assert (status["error"], status["progress"], status["warnings"]) == (None, None, [])
    table = {
        "topic": orders.topic.name,
        "history": orders.options["history.table"],
        "snapshot": str(scenario.lake.snapshot_id(orders.lake_name)),
        "history_rows": 10,
        "duplicate_rows": 0,
        "missing_offsets": 0,
        "partitions": [
            {"partition": 0, "seam": 10, "position": 12, "end": 12, "lag": 0, "watermark": None}
        ],
    }
    assert {field: job.table("orders")[field] for field in table} == table
    view = job.view("spend")
    assert (view["key"], view["rows"]) == (["customer"], 5)
    assert [(column["name"], column["type"]) for column in view["columns"]] == [
        ("customer", "BIGINT"),
        ("orders", "BIGINT NOT NULL"),
        ("total", "BIGINT"),
    ]


def test_progress_is_shown_until_live(scenario: Scenario, many_orders: Source) -> None:
    job = scenario.submit(SPEND, many_orders)
    seen = []
    while (status := job.status())["state"] in ("bootstrapping", "catching_up"):
        seen.append(status["progress"])
    assert (status["state"], status["progress"]) == ("live", None)
    assert seen, "the job was live before its first status"
    assert all(progress["phase"] and 0 <= (progress["fraction"] or 0) <= 1 for progress in seen)


def test_a_paused_job_serves_but_applies_nothing_even_after_a_restart(
    scenario: Scenario, orders: Source
) -> None:
    applied = spend(place(orders, 10))
    job = scenario.live(SPEND, orders)
    job.pause()
    place(orders, 10)
    scenario.server.restart()
    assert job.status()["state"] == "paused"
    job.read("spend", _wait_for=orders.topic.positions(), _timeout_ms=300).error(503, "too_stale")
    assert spend_of(job.rows_now("spend")) == applied
    job.resume()
    assert_exact(job)
    job.wait_for_state("live")


def test_pausing_while_warming(scenario: Scenario, many_orders: Source) -> None:
    job = scenario.submit(SPEND, many_orders)
    job.pause()
    job.resume()
    assert_exact(job)


def test_a_deleted_job_stays_gone_and_its_name_starts_afresh(
    scenario: Scenario, orders: Source
) -> None:
    place(orders, 10)
    job = scenario.live(SPEND, orders)
    assert job.delete() == {"deleted": "shop"}
    job.read("spend").error(404, "not_found")
    scenario.server.restart()
    assert job_names(scenario.server) == []
    other = scenario.source("orders", COLUMNS)
    place(other, 3)
    assert_exact(scenario.submit(SPEND, other))


def test_deleting_while_warming(scenario: Scenario, many_orders: Source, orders: Source) -> None:
    scenario.submit(SPEND, many_orders).delete()
    place(orders, 3)
    assert_exact(scenario.submit(SPEND, orders))


def test_an_unknown_job(server: Server) -> None:
    for method, suffix in [("GET", ""), ("DELETE", ""), ("POST", "/pause"), ("POST", "/resume")]:
        server.client.request(method, f"/v1/jobs/absent{suffix}").error(404, "not_found")


def test_jobs_are_independent_even_on_one_topic(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    orders.archive()
    broken_source = scenario.source("orders", COLUMNS)
    first, second, paused = (scenario.live(SPEND, orders, name=n) for n in ("a", "b", "c"))
    broken = scenario.live(SPEND, broken_source, name="d")
    paused.pause()
    broken_source.produce([b"not json"])
    broken.wait_for_failure("bad_record")
    place(orders, 10)
    assert_exact(first)
    first.delete()
    scenario.server.restart()
    place(orders, 10)
    assert_exact(second)
    assert job_names(scenario.server) == ["b", "c", "d"]


def test_a_failed_job_leaves_the_server_healthy(scenario: Scenario, orders: Source) -> None:
    client = scenario.server.client
    assert (client.get("/healthz").status, client.get("/readyz").status) == (200, 200)
    orders.produce([b"not json"])
    scenario.submit(SPEND, orders).wait_for_failure("bad_record")
    assert client.get("/healthz").status == 200


def test_metrics_are_prometheus_text_labelled_by_job(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    assert_exact(scenario.live(SPEND, orders))
    answer = scenario.server.client.get("/metrics")
    assert answer.status == 200
    samples = dict(
        line.rsplit(" ", 1) for line in answer.text.splitlines() if line and line[0] != "#"
    )
    values = [float(value) for name, value in samples.items() if '"shop"' in name]
    assert values, answer.text


def test_two_servers_cannot_share_a_data_directory(scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    second = Server(scenario.server.data_dir.parent)
    second.spawn()
    try:
        assert second.first_line() == ""
        assert second.process.wait(timeout=10) > 0
    finally:
        second.kill()
    place(orders, 5)
    assert_exact(job)
