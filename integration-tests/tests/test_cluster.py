"""A bootstrap on a cluster gives what a local one does, whichever of its parts is lost."""

import random
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from functools import partial
from pathlib import Path

import pytest

from harness.bootstrap_cluster import CLUSTER_BINARY, BootstrapCluster
from harness.client import Client, Json
from harness.daemon import kill
from harness.environment import LOOPBACK, child_environment
from harness.job import Job, submit
from harness.kafka import Kafka, Record
from harness.proxy import Proxy
from harness.s3 import S3, Bucket
from harness.scenario import Scenario
from harness.seeds import seeds
from harness.server import Server, run_cli
from harness.source import Encoding, Source
from harness.waiting import TIMEOUT_SECONDS, wait_until
from models.orders import COLUMNS, SPEND, assert_exact, order, place, spend, spend_of
from models.sales import LAKE_ORDERS, Sales, views

FILES_BEFORE_THE_GATE = 3


@pytest.fixture
def where() -> str:
    return "cluster"


@dataclass
class Held:
    """A job whose bootstrap is partly uploaded, and goes no further until `gate` is set."""

    job: Job
    cluster: BootstrapCluster
    bucket: Bucket
    gate: threading.Event

    def attempts(self) -> set[str]:
        return {key.split("/")[-2] for key in self.stored() if key.endswith("/orders")}

    def stored(self) -> list[str]:
        return [key for key in self.bucket.list() if "/bootstrap/" in key]

    def await_tidiness(self) -> None:
        wait_until(lambda: not self.stored(), "the store to be cleaned")
        wait_until(lambda: not self.cluster.leftovers(), "the executors to clean up")


@pytest.fixture
def held(binary: Path, sales: Sales, s3: S3, proxy: Proxy, tmp_path: Path) -> Iterator[Held]:
    bucket, gate, files = s3.bucket(), threading.Event(), []

    def hold_uploads(target: str, _: Message) -> None:
        if "/files/" in target:
            files.append(target)
            gate.wait(TIMEOUT_SECONDS if len(files) > FILES_BEFORE_THE_GATE else 0)

    proxy.intercept = hold_uploads
    cluster = BootstrapCluster(tmp_path / "cluster", store_url=bucket.url)
    cluster.environment = s3.environment(proxy.endpoint)
    server = Server(tmp_path / "server", cluster.server_arguments, s3.environment())
    with cluster, server:
        job = submit(server, views(1), *sales.sources)
        wait_until(lambda: len(files) > FILES_BEFORE_THE_GATE, "the first uploads")
        yield Held(job, cluster, bucket, gate)
        gate.set()
    print(server.log_tail(), cluster.log()[-6000:])
    assert "panicked at" not in cluster.log() + server.log()


def trouble(job: Job, words: str) -> Json:
    """Wait for a fault that is being retried, while the job shows no rows."""

    def shown() -> Json | None:
        status = job.status()
        return status if words in str(status["error"]) else None

    status = wait_until(shown, words)
    error: Json = status["error"]
    assert (status["state"], error["code"]) == ("bootstrapping", "unavailable")
    job.read("spend").error(503, "not_ready")
    return error


def test_the_status_equals_that_of_a_local_bootstrap(
    server: Server, sales: Sales, cluster: BootstrapCluster, tmp_path: Path
) -> None:
    def figures(job: Job) -> object:
        sales.assert_exact(job)
        status = job.status()
        operators = [(each["rows"], each["bytes"]) for each in status["operators"]]
        return status["records"], status["tables"], status["views"], operators

    with Server(tmp_path / "local") as local:
        expected = figures(submit(local, views(1), *sales.sources))
    assert figures(submit(server, views(1), *sales.sources)) == expected
    assert all(cluster.finished_tasks(f"executor-{number}") for number in range(2))
    wait_until(lambda: not cluster.leftovers(), "the cluster to clean up")


def test_rows_that_several_tasks_read_count_once(scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=3)
    records, rng = place(orders, 9000), random.Random(1)
    kept = [record for record in records if record.offset != 7]
    orders.archive(kept + kept[2000:8000] + rng.choices(kept, k=500), files=7, rng=rng)
    job = scenario.live(SPEND, orders)
    table = job.table("orders")
    assert (table["history_rows"], table["duplicate_rows"]) == (8997, 6500)
    assert table["missing_offsets"] == 3
    assert sum(row["orders"] for row in job.rows("spend")) == 8997


def test_progress_is_shown(held: Held) -> None:
    progress = wait_until(
        lambda: (now := held.job.status()["progress"])["phase"] == "building state" and now,
        "the building phase",
    )
    assert progress["rows"] == progress["total_rows"] > LAKE_ORDERS
    assert 0.5 <= progress["fraction"] < 1
    assert progress["seconds_left"] > 0


def test_a_killed_executor_costs_only_its_tasks(held: Held, sales: Sales) -> None:
    attempts = held.attempts()
    spared = [(task["stage"], task["task"]) for task in held.cluster.finished_tasks("executor-1")]
    assert spared
    kill(held.cluster.executors[0])
    held.gate.set()
    sales.assert_exact(held.job)
    tasks = held.cluster.finished_tasks()
    assert {task["attempt"] for task in tasks} == attempts
    survivor = held.cluster.finished_tasks("executor-1")
    runs = Counter((task["stage"], task["task"]) for task in survivor)
    assert [runs[task] for task in spared] == [1] * len(spared)
    held.await_tidiness()


@pytest.mark.parametrize("seed", seeds(1))
def test_executors_come_and_go(
    server: Server, sales: Sales, cluster: BootstrapCluster, seed: int
) -> None:
    rng, job = random.Random(seed), submit(server, views(1), *sales.sources)

    def has_run(tasks: int) -> bool:
        return len(cluster.finished_tasks()) >= tasks or job.status()["state"] == "live"

    for _ in range(3):
        wait_until(partial(has_run, len(cluster.finished_tasks()) + rng.randint(1, 7)), "tasks")
        kill(rng.choice([each for each in cluster.executors if each.poll() is None]))
        cluster.start_executor()
    sales.assert_exact(job)
    assert len({task["attempt"] for task in cluster.finished_tasks()}) == 1


def test_a_lost_scheduler_costs_the_attempt(held: Held, sales: Sales) -> None:
    first = held.attempts()
    kill(held.cluster.scheduler)
    assert "bootstrap_cluster" in trouble(held.job, "the bootstrap cluster gave no answer")["hint"]
    held.cluster.start_scheduler()
    wait_until(lambda: held.attempts() - first, "a new attempt")
    held.gate.set()
    sales.assert_exact(held.job)
    held.await_tidiness()


def test_a_killed_server_takes_the_attempt_up_again(held: Held, sales: Sales) -> None:
    attempts = held.attempts()
    held.job.server.restart()
    held.gate.set()
    sales.assert_exact(held.job)
    assert {task["attempt"] for task in held.cluster.finished_tasks()} == attempts
    held.await_tidiness()


def test_a_damaged_file_is_never_adopted(held: Held, sales: Sales) -> None:
    key = wait_until(lambda: next((k for k in held.stored() if "/files/" in k), None), "a file")
    held.bucket.put(key, held.bucket.get(key)[::-1])
    held.gate.set()
    sales.assert_exact(held.job)
    assert "fails its checksum" in held.job.server.log()
    held.await_tidiness()


def test_deleting_the_job_cancels_its_work(held: Held) -> None:
    held.job.delete()
    wait_until(lambda: "cancelled" in held.cluster.log("scheduler"), "the cancellation")
    last_stage = max(task["stage"] for task in held.cluster.finished_tasks())
    held.gate.set()
    held.await_tidiness()
    assert max(task["stage"] for task in held.cluster.finished_tasks()) <= last_stage + 1


def test_a_job_waits_for_the_scheduler_and_then_for_executors(
    binary: Path, orders: Source, tmp_path: Path
) -> None:
    place(orders, 10)
    cluster = BootstrapCluster(tmp_path / "cluster", executors=0)
    with Server(tmp_path / "server", cluster.server_arguments) as server:
        job = submit(server, SPEND, orders)
        trouble(job, "the bootstrap cluster gave no answer")
        with cluster:
            trouble(job, "has no executors")
            cluster.start_executor("--checkpoint-url", (tmp_path / "another").as_uri())
            assert "--checkpoint-url" in trouble(job, "cannot find the bootstrap")["hint"]
            cluster.executors[0].terminate()
            assert cluster.executors[0].wait(TIMEOUT_SECONDS) == 0
            cluster.start_executor()
            assert_exact(job)
        assert job.status()["error"] is None


def test_retention_may_pass_while_a_job_waits_for_executors(
    binary: Path, kafka: Kafka, orders: Source, tmp_path: Path
) -> None:
    recent = Source("orders", COLUMNS, kafka.topic("recent"), orders.lake, Encoding.APPEND)
    place(recent, 10)
    place(orders, 10)
    orders.archive()
    # The end that the server fixes lies behind a marker, for which the lake has no row.
    with orders.topic.transaction([Record(order(n)) for n in range(10, 20)], commit=True):
        pass
    cluster = BootstrapCluster(tmp_path / "cluster", executors=0)
    with cluster, Server(tmp_path / "server", cluster.server_arguments) as server:
        healed, shortened = submit(server, SPEND, orders), submit(server, SPEND, recent, name="new")
        for job in (healed, shortened):
            trouble(job, "has no executors")
        place(orders, 10)
        orders.archive_more()
        orders.expire_archived()
        recent.topic.delete_records(before=4)
        cluster.start_executor()
        assert_exact(healed)
        assert spend_of(shortened.rows("spend")) == spend(recent.topic.records[4:])
        assert len({task["attempt"] for task in cluster.finished_tasks()}) == 2


def test_another_release_is_refused_by_name(
    binary: Path, orders: Source, cluster: BootstrapCluster, tmp_path: Path
) -> None:
    scheduler = Client(f"http://{cluster.address}")

    def claim_another_release(target: str, _: Message) -> tuple[int, bytes]:
        route, _release, *names = target.split("/")[1:]
        return 200, scheduler.request("PUT", "/".join(["", route, "0.0.9", *names])).body

    with Proxy(cluster.port) as proxy:
        proxy.intercept = claim_another_release
        cluster.address = proxy.endpoint.removeprefix("http://")
        with Server(tmp_path / "server", cluster.server_arguments) as server:
            error = trouble(submit(server, SPEND, orders), "version mismatch: the server is 0.0.9")
    assert "same release" in error["hint"]
    assert not cluster.finished_tasks()


def test_executors_use_their_own_secrets(
    unstarted_server: Server, orders: Source, cluster: BootstrapCluster
) -> None:
    place(orders, 10)
    brokers = orders.options["properties.bootstrap.servers"]
    orders.options["properties.bootstrap.servers"] = "${secret:brokers}"
    unstarted_server.environment["THAWLINE_SECRET_BROKERS"] = brokers
    unstarted_server.start()
    job = submit(unstarted_server, SPEND, orders)
    assert "`brokers`" in trouble(job, "on an executor")["message"]
    stored = [path.read_bytes() for path in cluster.store.glob("control/jobs/*/*")]
    for executor in cluster.executors:
        executor.terminate()
    cluster.environment["THAWLINE_SECRET_BROKERS"] = brokers
    cluster.start_executor()
    assert_exact(job)
    assert brokers not in f"{stored}{cluster.log()}"


def test_a_bad_record_is_named_and_can_be_stepped_over(scenario: Scenario, orders: Source) -> None:
    place(orders, 5)
    orders.produce([b"{not json"])
    job = scenario.submit(SPEND, orders)
    error = job.wait_for_failure("bad_record")
    assert f"topic `{orders.topic.name}` partition 0 offset 5" in error["message"]
    skip = ["job", "skip", job.name, f"{orders.topic.name}:0:5"]
    assert run_cli(*skip, environment={"THAWLINE_URL": scenario.server.url}).returncode == 0
    assert sum(row["orders"] for row in job.rows("spend")) == 5
    assert job.table("orders")["skipped_records"] == 1


def test_the_cluster_listens_on_loopback_unless_told(binary: Path) -> None:
    for role in ("scheduler", "executor"):
        shown = subprocess.check_output([CLUSTER_BINARY, role, "--help"], text=True)
        assert f"[default: {LOOPBACK}:5005" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve", "--bootstrap-cluster", f"{LOOPBACK}:1"], "needs a checkpoint store"),
        (["serve", "--bootstrap-cluster", "scheduler"], "HOST:PORT"),
        (["serve", "--bootstrap-cluster", "http://scheduler:50050"], "HOST:PORT"),
        (["executor", "--scheduler", f"{LOOPBACK}:1"], "needs a checkpoint store"),
        (["executor", "--scheduler", "scheduler"], "HOST:PORT"),
    ],
)
def test_wrong_settings_are_named(
    binary: Path, tmp_path: Path, arguments: list[str], words: str
) -> None:
    program = binary if arguments[0] == "serve" else CLUSTER_BINARY
    refused = subprocess.run(
        [program, *arguments, "--listen", f"{LOOPBACK}:0", "--data-dir", tmp_path / "data"],
        env=child_environment(),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert refused.returncode == 1
    assert words in refused.stderr
