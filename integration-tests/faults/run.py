"""Sets the system up, keeps writing and reading, and has faults dealt."""

import sys
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path

from faults.dealer import Dealer
from faults.replica import JOB, Replica
from harness.client import Json
from harness.cluster import Cluster
from harness.disk import SmallDisk, can_mount
from harness.fleet import BOOTSTRAPPED, RESTORED, Fleet
from harness.job import submit
from harness.lake import Lake
from harness.proxy import Proxy
from harness.s3 import S3
from harness.scenario import Scenario
from harness.traffic import repeating
from harness.waiting import TIMEOUT_SECONDS, wait_until
from models.sales import Sales, views

CUSTOMERS = 200
HISTORY_ROWS = 60_000
FAULTS_BETWEEN_RECOVERIES = 25
LOGGED_EVENTS = (BOOTSTRAPPED, RESTORED, "resuming the bootstrap", "caught up from the lake")


def run(directory: Path, faults: int, seed: int) -> Json:
    """Return the counts. Any wrong, failed or backward answer raises."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        cluster = stack.enter_context(Cluster(directory / "kafka"))
        s3 = stack.enter_context(S3(directory / "s3"))
        proxy = stack.enter_context(Proxy(s3.port, seed))
        settings = {"THAWLINE_CHECKPOINT_INTERVAL": "2s", "THAWLINE_MEMORY": "256MiB"}
        environment = s3.environment(proxy.endpoint) | settings
        fleet = stack.enter_context(Fleet(directory, s3.bucket(), environment))
        servers = [fleet.unstarted(), fleet.unstarted()]
        sales = _open_shop(Scenario(cluster, Lake(directory / "lake"), servers[0]), seed)
        disks = [stack.enter_context(SmallDisk(s)) if can_mount() else None for s in servers]
        replicas = [Replica(f"replica-{n}", servers[n], disks[n], sales) for n in range(2)]
        dealer = stack.enter_context(closing(Dealer(seed, replicas, cluster, proxy, sales)))
        for replica in replicas:
            replica.start()

        started = time.monotonic()
        with ExitStack() as traffic:
            threads = [
                traffic.enter_context(repeating(step, pause))
                for step, pause in [
                    (lambda: sales.place(10), 0.02),
                    (lambda: sales.move(1), 0.5),
                    *((replica.read, 0.01) for replica in replicas),
                ]
            ]
            submit(servers[0], views(1), *sales.sources, name=JOB)
            for number in range(1, faults + 1):
                print(f"{time.strftime('%H:%M:%S')} {number}: {dealer.deal()}", flush=True)
                _raise_failures(threads)
                if number % FAULTS_BETWEEN_RECOVERIES == 0 or number == faults:
                    _recover(dealer, replicas)
        for replica in replicas:
            sales.assert_exact(replica.job)

        log = "".join(server.log() for server in servers)
        assert "is damaged" not in log, "a checkpoint was damaged, or was taken for it"
        return {
            "seed": seed,
            "seconds": round(time.monotonic() - started),
            "faults": dealer.dealt.total(),
            "by_kind": dict(dealer.dealt.most_common()),
            "kills_by_phase": dict(dealer.killed_in.most_common()),
            "store_requests_spoilt": proxy.injected.total(),
            "records": sum(len(source.topic.records) for source in sales.sources),
            "reads": dict(sum((replica.reads for replica in replicas), Counter[str]())),
            "logged": {event: log.count(event) for event in LOGGED_EVENTS},
        }


def _open_shop(scenario: Scenario, seed: int) -> Sales:
    sales = Sales(scenario, CUSTOMERS, seed)
    sales.place(HISTORY_ROWS)
    sales.move(2 * CUSTOMERS)
    for source in sales.sources:
        source.archive(files=8)
        source.expire_archived()
    sales.place(HISTORY_ROWS // 4)
    return sales


def _raise_failures(threads: list[Future[None]]) -> None:
    for thread in threads:
        if thread.done():
            thread.result()


def _recover(dealer: Dealer, replicas: list[Replica]) -> None:
    """With no fault left, every replica must catch up, and take the last script, by itself."""
    dealer.mend()
    for replica in replicas:
        _await_recovery(replica, dealer.promised_version or 1)


def _await_recovery(replica: Replica, version: int) -> None:
    try:
        wait_until(
            lambda: replica.served.version >= version,
            f"{replica.name} to serve version {version}",
            2 * TIMEOUT_SECONDS,
        )
    except TimeoutError as error:
        error.add_note(f"status: {replica.status()}")
        raise
    replica.job.catch_up("spend")
