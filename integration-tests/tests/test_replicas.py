"""Servers that share a checkpoint URL serve the same jobs."""

from concurrent.futures import ThreadPoolExecutor

from harness.fleet import BOOTSTRAPPED, RESTORED, Fleet, await_ready, checkpoint, lose_disk, on
from harness.job import Job, script, submit
from harness.proxy import Fault, Proxy
from harness.source import Source
from harness.waiting import wait_until
from models.orders import SPEND, assert_exact, place, spend, spend_of, unshared


def owner_first(*jobs: Job) -> list[Job]:
    wait_until(lambda: sum(job.status()["is_owner"] for job in jobs) == 1, "one owner")
    return sorted(jobs, key=lambda job: not job.status()["is_owner"])


def pair(fleet: Fleet, orders: Source) -> list[Job]:
    """A live job on two replicas, its owner first."""
    place(orders, 20)
    orders.archive()
    one, other = fleet.start(), fleet.start()
    job = submit(one, SPEND, orders)
    jobs = [job, on(other, job)]
    for job in jobs:
        assert_exact(job)
    return owner_first(*jobs)


def await_heartbeats(proxy: Proxy, count: int) -> None:
    def beats() -> int:
        return sum("control/nodes/" in path for path, _ in proxy.uploads)

    goal = beats() + count
    wait_until(lambda: beats() >= goal, "heartbeats")


def await_absence(job: Job) -> None:
    wait_until(lambda: job.server.client.get(job.path).status == 404, "the job to go")


def test_one_replica_bootstraps_and_both_follow(fleet: Fleet, orders: Source) -> None:
    owner, other = pair(fleet, orders)
    assert BOOTSTRAPPED in owner.server.log()
    assert BOOTSTRAPPED not in other.server.log()
    assert RESTORED in other.server.log()
    place(orders, 10)
    assert_exact(owner)
    position = owner.read("spend").json()["position"]
    answer = other.read("spend", _wait_for=position).json()
    assert (answer["position"], spend_of(answer["rows"])) == (position, spend(orders.topic.records))


def test_any_replica_pauses_resumes_and_deletes_for_all(fleet: Fleet, orders: Source) -> None:
    owner, other = pair(fleet, orders)
    other.pause()
    owner.wait_for_state("paused")
    applied = spend(orders.topic.records)
    place(orders, 10)
    late = fleet.join(owner)
    await_ready(late.server)
    for job in (owner, other, late):
        job.read("spend", _wait_for=orders.topic.positions(), _timeout_ms=100).error(
            503, "too_stale"
        )
        assert spend_of(job.rows_now("spend")) == applied
    late.resume()
    for job in (owner, other, late):
        assert_exact(job)
    other.delete()
    for job in (owner, other, late):
        await_absence(job)
    wait_until(lambda: not fleet.store.list("state/"), "the checkpoints to go")


def test_a_replica_that_was_down_learns_of_a_deletion(fleet: Fleet, orders: Source) -> None:
    owner, other = pair(fleet, orders)
    other.server.kill()
    owner.delete()
    other.server.start()
    await_absence(other)
    assert owner.server.client.get("/v1/jobs").json()["jobs"] == []


def test_a_name_used_again_has_none_of_the_old_state(fleet: Fleet, orders: Source) -> None:
    owner, other = pair(fleet, orders)
    other.server.kill()
    owner.delete()
    submit(owner.server, "CREATE MATERIALIZED VIEW ids AS SELECT id FROM orders;", orders)
    other.server.start()
    wait_until(lambda: other.read("ids").status == 200, "the new job")
    assert other.values("ids") == [(n,) for n in range(20)]
    other.read("spend").error(404, "not_found")


def test_a_checkpoint_may_be_asked_of_any_replica(fleet: Fleet, orders: Source) -> None:
    owner, other = pair(fleet, orders)
    place(orders, 10)
    checkpoint(other)
    orders.lake.destroy()
    orders.topic.delete_records(before=30)
    assert_exact(fleet.join(owner))


def test_concurrent_submissions_end_with_one_script(fleet: Fleet, orders: Source) -> None:
    place(orders, 10)
    jobs = [Job(fleet.start(), "shop", [orders]) for _ in range(3)]

    def put(tag: int) -> int:
        view = f"CREATE MATERIALIZED VIEW tagged AS SELECT {tag} AS tag, COUNT(*) AS n FROM orders;"
        return jobs[tag % len(jobs)].server.client.submit("shop", script(view, orders)).status

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(put, range(6))) == [200] * 5 + [201]

    def agreed() -> set[tuple[int, ...]] | None:
        answers = {row for job in jobs for row in on(job.server, job).values("tagged")}
        is_settled = len(answers) == 1 and not any(job.status()["change"] for job in jobs)
        return answers if is_settled else None

    # A new replica reads the last revision, whichever the others have yet to hear of.
    jobs.append(fleet.join(jobs[0]))
    ((_, count),) = wait_until(agreed, "every replica to serve one script")
    assert count == 10


def test_a_submission_whose_answer_the_store_lost_is_made_once(
    fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    place(orders, 10)
    server = fleet.start()
    with proxy.failing(Fault.LATE_ERROR, Fault.LOST_ANSWER, share=0.5, path="control/jobs/shop/"):
        wait_until(
            lambda: server.client.submit("shop", script(SPEND, orders)).status < 300, "a PUT"
        )
    job = on(server, Job(server, "shop", [orders]))
    assert_exact(job)
    assert job.status()["change"] is None
    assert_exact(fleet.join(job))


def test_another_replica_checkpoints_once_the_owner_is_dead(fleet: Fleet, orders: Source) -> None:
    fleet.environment["THAWLINE_CHECKPOINT_INTERVAL"] = "1s"
    owner, other = pair(fleet, orders)
    owner.server.kill()
    last = fleet.manifests()[-1]
    place(orders, 10)
    assert_exact(other)
    wait_until(lambda: other.status()["is_owner"], "the takeover")
    wait_until(lambda: fleet.manifests()[-1] > last, "a checkpoint")
    owner.server.start()
    assert_exact(owner)
    owner_first(owner, other)
    orders.lake.destroy()
    orders.topic.delete_records(before=30)
    assert_exact(fleet.join(other))


def test_another_replica_bootstraps_once_the_owner_is_dead(
    fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    place(orders, 10)
    one, two = fleet.start(), fleet.start()
    with proxy.failing(Fault.ERROR, path="/files/"):
        job = submit(one, SPEND, orders)
        owner, other = owner_first(job, on(two, job))
        wait_until(
            lambda: other.status()["progress"]["phase"] == "waiting for another replica", "the wait"
        )
        assert other.server.client.get("/readyz").status == 200
        lose_disk(owner.server)
    assert_exact(other)
    assert BOOTSTRAPPED in other.server.log()


def test_a_replica_is_not_ready_until_it_has_restored(
    fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    place(orders, 10)
    first = submit(fleet.start(), SPEND, orders)
    checkpoint(first)
    place(orders, 10)
    applied = spend(orders.topic.records)
    with proxy.failing(Fault.ERROR, path="/files/"):
        job = fleet.join(first)
        wait_until(lambda: proxy.injected.total(), "a download")
        assert job.status()["progress"]["phase"] == "restoring"
        assert job.server.client.get("/readyz").status == 503
        assert job.server.client.get("/healthz").status == 200
        job.read("spend").error(503, "not_ready")
    await_ready(job.server)
    assert spend_of(job.rows_now("spend")) == applied


def test_an_empty_replica_is_not_ready_until_it_has_read_the_store(
    fleet: Fleet, proxy: Proxy
) -> None:
    with proxy.failing(Fault.DROP):
        server = fleet.start()
        wait_until(lambda: proxy.injected.total() > 1, "a retry")
        assert server.client.get("/readyz").status == 503
        assert server.client.get("/healthz").status == 200
    await_ready(server)


def test_a_warming_job_takes_no_replica_out_of_service(
    fleet: Fleet, orders: Source, refusing_address: str
) -> None:
    orders.options["properties.bootstrap.servers"] = refusing_address
    job = submit(fleet.start(), SPEND, orders)
    for replica in (job, fleet.join(job)):
        await_ready(replica.server)
        assert replica.status()["state"] == "bootstrapping"


def test_a_job_that_was_never_shared_outlasts_its_namesake_in_the_store(
    fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    own = unshared(fleet, orders)
    place(orders, 2)
    shared = submit(fleet.start(), "CREATE MATERIALIZED VIEW ids AS SELECT id FROM orders;", orders)
    checkpoint(shared)
    for _ in range(2):
        own.server.restart()
        await_heartbeats(proxy, 3)
        assert_exact(own)
    assert "the checkpoint store has another job of this name" in own.server.log()
    shared.read("spend").error(404, "not_found")
    own.delete()
    wait_until(lambda: own.read("ids").status == 200, "the store's job")
    assert own.values("ids") == shared.values("ids") == [(10,), (11,)]


def test_a_newly_shared_job_is_left_to_its_server_until_it_has_a_checkpoint(
    fleet: Fleet, proxy: Proxy, orders: Source
) -> None:
    first = unshared(fleet, orders)
    with proxy.failing(Fault.ERROR, path="/files/"):
        first.server.restart()
        other = fleet.join(first)
        first.server.terminate()
        # Long enough for the last heartbeat to expire, even if it was not withdrawn.
        await_heartbeats(proxy, 7)
        status = other.status()
        assert not status["is_owner"]
        assert status["progress"]["phase"] == "waiting for another replica"
    first.server.start()
    assert_exact(other)
    assert BOOTSTRAPPED not in other.server.log()
