"""Going past bad records: by a table's option, or one at a time by an operator."""

import json
from pathlib import Path

import pytest

from harness.client import Response
from harness.fleet import Directory, Fleet, lose_disk
from harness.job import Job, script, submit
from harness.kafka import Record, Topic
from harness.published import consume
from harness.scenario import Scenario
from harness.server import run_cli
from harness.source import Encoding, Source, debezium
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, place, spend

SHARES = "CREATE MATERIALIZED VIEW shares AS SELECT id, 1000 / cents AS share FROM orders;"
FREE = {"id": -1, "customer": 1, "cents": 0}
both_sides = pytest.mark.parametrize("side", ["backlog", "live"])


def skipped(job: Job) -> list[tuple[int, int]]:
    return sorted((s["partition"], s["offset"]) for s in job.table("orders")["last_skipped"])


def await_skipped(job: Job, count: int) -> None:
    wait_until(lambda: job.table("orders")["skipped_records"] >= count, f"{count} skipped records")
    assert job.table("orders")["skipped_records"] == count


def skip(job: Job, record: str) -> Response:
    body = json.dumps({"record": record})
    return job.server.client.request("POST", f"{job.path}/skip", body, "application/json")


def dead_letters(scenario: Scenario, orders: Source) -> Topic:
    letters = scenario.kafka.topic("letters", 2)
    orders.options |= {"bad-records": "dead-letter", "bad-records.topic": letters.name}
    return letters


def origins(letters: Topic) -> set[int]:
    return {int(dict(r.headers or [])["thawline.offset"] or "") for r in consume(letters)}


@both_sides
def test_skipped_records_are_counted_once_and_the_latest_are_shown(
    scenario: Scenario, orders: Source, side: str
) -> None:
    orders.options["bad-records"] = "skip"
    job = scenario.live(SPEND, orders) if side == "live" else None
    good, bad = [], []
    for _ in range(7):
        good += place(orders, 20)
        bad += orders.produce([b"not json", {"customer": 1, "cents": "free"}])
    job = job or scenario.submit(SPEND, orders)
    for _ in range(2):
        assert job.values("spend") == spend(good)
        await_skipped(job, 14)
        assert skipped(job) == [(0, record.offset) for record in bad[-10:]]
        messages = {s["offset"]: s["message"] for s in job.table("orders")["last_skipped"]}
        assert "cents" in messages[bad[-1].offset]
        scenario.server.restart()


@pytest.mark.parametrize("side", ["lake", "backlog", "live"])
def test_a_record_on_which_an_expression_fails_is_left_out_of_every_view(
    scenario: Scenario, orders: Source, side: str
) -> None:
    orders.options["bad-records"] = "skip"
    job = scenario.live(SPEND + SHARES, orders) if side == "live" else None
    good = place(orders, 30)
    orders.produce([FREE])
    good += place(orders, 30)
    if side == "lake":
        orders.archive()
    job = job or scenario.submit(SPEND + SHARES, orders)
    assert job.values("shares") == [(r.value["id"], 1000 // r.value["cents"]) for r in good]
    assert job.values("spend") == spend(good)
    await_skipped(job, 1)
    assert skipped(job) == [(0, 30)]


def test_half_of_an_update_is_never_applied(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, Encoding.DEBEZIUM)
    orders.options["bad-records"] = "skip"
    row = {"id": 1, "customer": 1, "cents": 10}
    orders.topic.produce([debezium(None, row)])
    job = scenario.live(SPEND + SHARES, orders)
    orders.topic.produce(debezium(row, row | {"cents": cents}) for cents in ("free", 0))
    assert job.values("spend") == [(1, 1, 10)]
    assert job.values("shares") == [(1, 100)]
    await_skipped(job, 2)


def test_a_failure_computed_from_state_still_fails_the_job(
    scenario: Scenario, orders: Source
) -> None:
    orders.options["bad-records"] = "skip"
    job = scenario.live(SPEND, orders)
    orders.produce({"customer": 4711, "cents": 2**62} for _ in range(2))
    assert "4711" in job.wait_for_failure("bad_record")["message"]


def test_only_the_table_that_opts_in_skips(scenario: Scenario, orders: Source) -> None:
    orders.options["bad-records"] = "skip"
    strict = scenario.source("refunds", "id BIGINT")
    view = "CREATE MATERIALIZED VIEW refunded AS SELECT id FROM refunds;"
    job = scenario.live(SPEND + view, orders, strict)
    orders.produce([b"not json"])
    await_skipped(job, 1)
    strict.produce([b"not json"])
    assert strict.topic.name in job.wait_for_failure("bad_record")["message"]


@both_sides
@pytest.mark.parametrize(
    ("value", "cause"),
    [(b"\xff\x00 not json", b""), (json.dumps(FREE, indent=1).encode(), b"zero")],
    ids=["undecodable", "expression"],
)
def test_a_dead_letter_is_the_original_record_and_says_why(
    scenario: Scenario, side: str, value: bytes, cause: bytes
) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    letters = dead_letters(scenario, orders)
    job = scenario.live(SPEND + SHARES, orders) if side == "live" else None
    good = place(orders, 10)
    orders.topic.produce([Record(value, b"key\x00", partition=1, headers=[("trace", b"\x01")])])
    good += place(orders, 10)
    job = job or scenario.submit(SPEND + SHARES, orders)
    assert job.values("spend") == spend(good)
    await_skipped(job, 1)
    (letter,) = wait_until(lambda: consume(letters), "the dead letter")
    assert (letter.key, letter.value) == (b"key\x00", value)
    headers = dict(letter.headers or [])
    reason = headers.pop("thawline.error")
    assert isinstance(reason, bytes)
    assert reason
    assert cause in reason
    assert headers == {
        "trace": b"\x01",
        "thawline.topic": orders.topic.name.encode(),
        "thawline.partition": b"1",
        "thawline.offset": b"5",
    }


def test_no_dead_letter_is_lost_in_crashes(scenario: Scenario, orders: Source) -> None:
    letters = dead_letters(scenario, orders)
    job = scenario.live(SPEND, orders)
    good, bad = [], []
    for _ in range(5):
        good += place(orders, 200)
        bad += orders.produce([b"not json"] * 20)
        scenario.server.restart()
    assert job.values("spend") == spend(good)
    await_skipped(job, len(bad))
    assert origins(letters) == {record.offset for record in bad}


def test_nothing_moves_past_a_record_whose_dead_letter_cannot_be_written(
    scenario: Scenario, orders: Source
) -> None:
    letters = dead_letters(scenario, orders)
    job = scenario.live(SPEND, orders)
    letters.delete()
    orders.produce([b"not json"])
    good = place(orders, 5)
    assert letters.name in wait_until(lambda: job.status()["error"], "an error")["message"]
    assert job.rows_now("spend") == []
    scenario.kafka.create([letters])
    job.resume()
    assert job.values("spend") == spend(good)
    assert origins(letters) == {0}


@pytest.mark.parametrize(
    "options",
    [{"bad-records": "ignore"}, {"bad-records": "dead-letter"}, {"bad-records.topic": "letters"}],
    ids=["unknown-mode", "no-topic", "no-mode"],
)
def test_options_that_do_not_add_up(
    scenario: Scenario, orders: Source, options: dict[str, str]
) -> None:
    orders.options |= options
    error = scenario.server.client.explain(script(SPEND, orders)).json(400)["error"]
    assert "bad-records" in error["message"]


def test_dead_letters_may_not_go_back_into_the_table(scenario: Scenario, orders: Source) -> None:
    orders.options |= {"bad-records": "dead-letter", "bad-records.topic": orders.topic.name}
    error = scenario.server.client.explain(script(SPEND, orders)).json(400)["error"]
    assert "bad-records.topic" in error["message"]


@both_sides
def test_an_operator_steps_over_one_record_at_a_time(
    scenario: Scenario, orders: Source, side: str
) -> None:
    job = scenario.live(SPEND + SHARES, orders) if side == "live" else None
    good = place(orders, 137)
    orders.produce([b"not json", FREE])
    good += place(orders, 10)
    job = job or scenario.submit(SPEND + SHARES, orders)
    first, second = (f"{orders.topic.name}:0:{offset}" for offset in (137, 138))
    assert first in job.wait_for_failure("bad_record")["hint"]
    skip(job, first).json()
    wait_until(lambda: "offset 138" in str(job.status()["error"]), "the next bad record")
    stepped = run_cli("job", "skip", job.name, second, "--url", job.server.url)
    assert stepped.returncode == 0, stepped.stderr
    for _ in range(2):
        assert job.values("spend") == spend(good)
        await_skipped(job, 2)
        assert skipped(job) == [(0, 137), (0, 138)]
        scenario.server.restart()


def test_a_skip_that_names_no_record_of_the_job(scenario: Scenario, orders: Source) -> None:
    orders.produce([b"not json"])
    job = scenario.submit(SPEND, orders)
    job.wait_for_failure("bad_record")
    for record in ("", "0", f"{orders.topic.name}:0", f"{orders.topic.name}:0:-1", "other:0:0"):
        assert 400 <= skip(job, record).status < 500, record
    assert job.status()["state"] == "failed"
    skip(Job(job.server, "absent"), f"{orders.topic.name}:0:0").error(404, "not_found")


def test_a_job_that_has_not_failed_skips_nothing(scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    skip(job, f"{orders.topic.name}:0:3").error(409, "conflict")
    good = place(orders, 5)
    assert job.values("spend") == spend(good)


@pytest.mark.usefixtures("binary")
def test_a_skip_reaches_every_replica_and_outlives_their_disks(
    orders: Source, tmp_path: Path
) -> None:
    with Fleet(tmp_path, Directory(tmp_path / "store")) as fleet:
        good = place(orders, 5)
        first = submit(fleet.start(), SPEND, orders)
        second = fleet.join(first)
        second.wait_for_state("live")
        orders.produce([b"not json"])
        good += place(orders, 5)
        for job in (first, second):
            job.wait_for_failure("bad_record")
        skip(second, f"{orders.topic.name}:0:5").json()
        wait_until(
            lambda: first.status()["state"] == second.status()["state"] == "live", "the skip"
        )
        for job in (first, second):
            assert job.values("spend") == spend(good)
            lose_disk(job.server)
        assert fleet.join(first).values("spend") == spend(good)
