"""What earlier builds stored still opens, answers the same, and can be built upon."""

import subprocess
from pathlib import Path

import pytest

from fixtures import shop
from harness.fleet import BOOTSTRAPPED, on
from harness.job import Job
from harness.kafka import Kafka, Topic
from harness.server import Server

FIXTURES = Path(shop.__file__).parent


def assert_answers(job: Job, rounds: int) -> None:
    expected = shop.expected(rounds)
    assert {view: job.values(view) for view in expected} == expected
    for customer, _, total, _ in expected["spend"]:
        assert customer in [row["customer"] for row in job.rows_now("spend", total=total)]


@pytest.mark.parametrize(
    "archive", sorted(str(path.relative_to(FIXTURES)) for path in FIXTURES.glob("*/*.tar.gz"))
)
def test_a_stored_job_serves_and_goes_on(unstarted_server: Server, archive: str) -> None:
    server = unstarted_server
    directory = server.data_dir.parent
    subprocess.run(
        ["tar", "-xmf", FIXTURES / archive, "--no-same-owner"], cwd=directory, check=True
    )
    if (directory / "store").exists():
        server.arguments += ["--checkpoint-url", (directory / "store").as_uri()]
    with Kafka(directory / "kafka") as kafka:
        orders, regions = (Topic(kafka, n, 1, {}) for n in (shop.ORDERS_TOPIC, shop.REGIONS_TOPIC))
        for topic in (orders, regions):
            topic.await_partitions()
            # What is stored is now the only place that answers can come from.
            topic.delete_records(before=topic.end())
        server.environment |= shop.secrets(kafka.address)
        server.start()
        job = on(server, Job(server, "shop"))
        assert_answers(job, shop.STORED_ROUNDS)
        shop.produce(orders, regions, shop.STORED_ROUNDS)
        job.read("spend", _wait_for=orders.positions() + regions.positions()).json()
        assert_answers(job, shop.STORED_ROUNDS + 1)
        server.client.submit(job.name, shop.SCRIPT).json(200)
    assert BOOTSTRAPPED not in server.log()
