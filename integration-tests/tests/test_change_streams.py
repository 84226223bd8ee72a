"""The `changes` event stream: the rows now, then every change to them."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from harness.events import changes, multiset
from harness.job import submit
from harness.kafka import Kafka
from harness.scenario import Scenario, shared_scenario
from harness.server import Server
from harness.source import Encoding, Source
from harness.waiting import wait_until
from models.orders import SPEND, place
from models.streams import RandomStream

VIEWS = {
    "keyed": "SELECT * FROM items",
    "repeating": "SELECT k FROM items",
    "grouped": "SELECT k, COUNT(*) AS n, MAX(b) AS top FROM items GROUP BY k",
}
pytestmark = pytest.mark.timeout(90)


def test_folded_events_equal_the_view(scenario: Scenario) -> None:
    model = RandomStream(random.Random(0), Encoding.UPSERT, partitions=2)
    items = scenario.source("items", model.columns, model.encoding, model.partitions)
    items.topic.produce(model.changes(20))
    job = scenario.live(
        "".join(f"CREATE MATERIALIZED VIEW {v} AS {query};" for v, query in VIEWS.items()), items
    )
    client = scenario.server.client
    with ExitStack() as stack:
        streams = {view: stack.enter_context(changes(client, job.name, view)) for view in VIEWS}
        for view, stream in streams.items():
            stream.read_until_ready()
            assert stream.rows == multiset(job.rows(view))
            assert stream.position == job.read(view).json()["position"]
        for count in [1, 1, 2, 30] * 5:
            items.topic.produce(model.changes(count))
            for view, stream in streams.items():
                stream.read_until_equal(job.rows(view))
                assert job.read(view, _wait_for=stream.position, _timeout_ms=100).status == 200


def test_a_stream_opened_while_records_arrive_misses_and_repeats_nothing(
    scenario: Scenario, orders: Source
) -> None:
    customers = 3000
    place(orders, customers, customers)
    job = scenario.live(SPEND, orders)
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        streams = []
        for _ in range(6):
            writing = pool.submit(lambda: [place(orders, 3, customers) for _ in range(10)])
            streams.append(stack.enter_context(changes(scenario.server.client, job.name, "spend")))
            writing.result()
        rows = job.rows("spend")
        for stream in streams:
            stream.read_until_equal(rows)


def test_a_slow_reader_is_dropped_with_a_reason_and_the_job_goes_on(
    unstarted_server: Server, kafka: Kafka
) -> None:
    unstarted_server.limit(change_backlog_bytes="1MiB")
    with shared_scenario(kafka, unstarted_server) as scenario:
        notes = scenario.source("notes", "body STRING")
        job = scenario.live("CREATE MATERIALIZED VIEW latest AS SELECT body FROM notes;", notes)
        client = scenario.server.client
        with (
            changes(client, job.name, "latest") as slow,
            changes(client, job.name, "latest") as quick,
        ):
            slow.read_until_ready()
            quick.read_until_ready()
            # Several times what the backlog and the kernel's socket buffers hold together.
            for number in range(100):
                notes.produce([{"body": f"{number}{'x' * 200_000}"}])
                assert quick.next_event()
                assert quick.rows.total() == number + 1
            error = slow.read_until_closed()
        assert error["code"] == "overloaded"
        assert error["hint"]
        assert job.status()["state"] == "live"


def test_open_streams_are_limited_and_a_closed_one_frees_its_place(
    unstarted_server: Server, orders: Source
) -> None:
    unstarted_server.limit(change_streams=1)
    unstarted_server.start()
    job = submit(unstarted_server, SPEND, orders)
    job.wait_for_state("live")
    client = unstarted_server.client

    def status_of_another() -> int:
        with closing(client.connect()) as http:
            return client.send(http, "GET", f"{job.path}/views/spend/changes").status

    with changes(client, job.name, "spend") as stream:
        stream.read_until_ready()
        assert status_of_another() == 429
    wait_until(lambda: status_of_another() == 200, "the place to be free", timeout=20)


def test_deleting_the_job_ends_its_streams(scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    scenario.server.client.get(f"{job.path}/views/absent/changes").error(404, "not_found")
    with changes(scenario.server.client, job.name, "spend") as stream:
        stream.read_until_ready()
        job.delete()
        assert stream.read_until_closed()["message"]


def test_an_open_stream_does_not_hold_up_a_shutdown(scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    with changes(scenario.server.client, job.name, "spend") as stream:
        stream.read_until_ready()
        assert scenario.server.terminate() == 0
