"""The faults. Some last while others are dealt, so that they overlap."""

import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing

from faults.replica import JOB, Replica
from harness.cluster import NODES, Cluster
from harness.job import script
from harness.proxy import Fault, Proxy
from models.sales import Sales, views

LINGER_SECONDS = 1.5
CHANGE_PHASES = ("reading history", "building state", "restoring", "catching", "waiting")
FAILING_VIEW = "CREATE MATERIALIZED VIEW bad AS SELECT SUM(id / (cents - cents)) AS n FROM orders;"


class Dealer:
    """The seed chooses the faults and their targets. Where they land also depends on timing."""

    def __init__(
        self, seed: int, replicas: list[Replica], cluster: Cluster, proxy: Proxy, sales: Sales
    ) -> None:
        self.dealt: Counter[str] = Counter()
        self.killed_in: Counter[str] = Counter()
        # The script that every replica must end with, unless the last change is in doubt.
        self.promised_version: int | None = 1
        self._version = 1
        self._rng = random.Random(seed)
        self._replicas = replicas
        self._cluster = cluster
        self._proxy = proxy
        self._sales = sales
        self._deck: list[Callable[[Replica], None]] = [self.kill_during_the_bootstrap]
        self._lasting: dict[object, tuple[int, ExitStack]] = {}
        self._broker_thread = ThreadPoolExecutor(1)
        self._broker_restart: Future[None] | None = None

    def deal(self) -> str:
        """Faults come from a shuffled deck, so that even a short run has every kind."""
        if not self._deck:
            self._deck = self._new_deck()
        fault, replica = self._deck.pop(), self._rng.choice(self._replicas)
        for target, (until, _) in list(self._lasting.items()):
            if until <= self.dealt.total():
                self._end(target)
        fault(replica)
        name = fault.__name__.replace("_", " ")
        self.dealt[name] += 1
        time.sleep(self._rng.uniform(0.1, 0.7))
        return f"{name} ({replica.name})"

    def mend(self) -> None:
        for target in list(self._lasting):
            self._end(target)
        self._await_brokers()

    def close(self) -> None:
        """A broker that is still starting would outlive the cluster."""
        self._broker_thread.shutdown()

    def _new_deck(self) -> list[Callable[[Replica], None]]:
        deck: list[Callable[[Replica], None]] = [
            *[self.kill, self.kill_during_a_change, self.leader_change] * 3,
            *[self.change, self.store_errors, self.kill_during_a_checkpoint] * 2,
            *(self.kill_while_starting, self.kill_during_a_restore, self.kill_both, self.sigterm),
            *(self.lost_disk, self.failing_change, self.store_outage, self.retention),
            self._rng.choice([self.broker_kill, self.broker_stop]),
        ]
        if all(replica.disk for replica in self._replicas):
            deck += [self.full_disk] * 2
        self._rng.shuffle(deck)
        return deck

    def kill(self, replica: Replica) -> None:
        self._kill(replica)
        replica.start()

    def kill_both(self, _: Replica) -> None:
        for replica in self._replicas:
            self._kill(replica)
        for replica in self._replicas:
            replica.start()

    def kill_while_starting(self, replica: Replica) -> None:
        self._kill(replica)
        replica.server.spawn()
        time.sleep(self._rng.uniform(0, 0.1))
        self._kill(replica, "opening the disk")
        replica.start()

    def kill_during_a_checkpoint(self, replica: Replica) -> None:
        owners = (r for r in self._replicas if (r.status() or {}).get("is_owner"))
        owner, uploads = next(owners, replica), len(self._proxy.uploads)
        with closing(owner.server.client.connect()) as http:
            http.request("POST", f"/v1/jobs/{JOB}/checkpoints")
            deadline = time.monotonic() + LINGER_SECONDS
            while not self._has_uploaded_since(uploads) and time.monotonic() < deadline:
                time.sleep(0.001)
            self._kill(owner, "uploading" if self._has_uploaded_since(uploads) else None)
        owner.start()

    def kill_during_the_bootstrap(self, _: Replica) -> None:
        submitter = self._replicas[0]
        submitter.linger(self._rng.choice(["reading history", "building state"]), LINGER_SECONDS)
        self.kill(submitter)

    def kill_during_a_restore(self, replica: Replica) -> None:
        self.lost_disk(replica)
        replica.linger("restoring", LINGER_SECONDS)
        self.kill(replica)

    def kill_during_a_change(self, replica: Replica) -> None:
        self.change(self._rng.choice(self._replicas))
        replica.linger(f"change: {self._rng.choice(CHANGE_PHASES)}", LINGER_SECONDS)
        self.kill(replica)

    def sigterm(self, replica: Replica) -> None:
        replica.terminate()
        replica.start()

    def lost_disk(self, replica: Replica) -> None:
        replica.lose_disk()
        replica.start()

    def full_disk(self, replica: Replica) -> None:
        assert replica.disk
        self._begin(replica, replica.disk.full())

    def change(self, replica: Replica) -> None:
        self._version += 1
        is_stored = self._submit(replica, views(self._version))
        self.promised_version = self._version if is_stored else None

    def failing_change(self, replica: Replica) -> None:
        self._submit(replica, views(self._version) + FAILING_VIEW)
        self.promised_version = None

    def store_outage(self, _: Replica) -> None:
        self._begin(self._proxy, self._proxy.failing(self._rng.choice([Fault.DROP, Fault.ERROR])))

    def store_errors(self, _: Replica) -> None:
        self._begin(self._proxy, self._proxy.failing(*Fault, share=self._rng.uniform(0.1, 0.5)))

    def retention(self, _: Replica) -> None:
        """Kafka keeps nothing that the lake has, which overtakes checkpoints and slow replicas."""
        self._await_brokers()
        for source in self._sales.sources:
            source.archive_more(list(source.topic.records))
            source.expire_archived()

    def leader_change(self, _: Replica) -> None:
        topic = self._rng.choice(self._sales.sources).topic
        partition = self._rng.randrange(topic.partitions)
        self._await_brokers()
        self._cluster.move_leader(topic, partition)

    def broker_kill(self, _: Replica) -> None:
        self._restart_broker("kill")

    def broker_stop(self, _: Replica) -> None:
        self._restart_broker("stop")

    def _restart_broker(self, how: str) -> None:
        node = self._rng.choice(NODES)

        def restart() -> None:
            self._cluster.node(node, how)
            self._cluster.node(node, "start")
            for source in self._sales.sources:
                self._cluster.await_replicas(source.topic)

        self._await_brokers()
        self._broker_restart = self._broker_thread.submit(restart)

    def _await_brokers(self) -> None:
        if self._broker_restart:
            self._broker_restart.result()

    def _kill(self, replica: Replica, phase: str | None = None) -> None:
        self.killed_in[phase or replica.phase()] += 1
        replica.kill()

    def _submit(self, replica: Replica, statements: str) -> bool:
        answer = replica.server.client.submit(JOB, script(statements, *self._sales.sources))
        assert answer.status in (200, 503), answer.text
        return answer.status == 200

    def _has_uploaded_since(self, count: int) -> bool:
        return any("/files/" in path for path, _ in self._proxy.uploads[count:])

    def _begin(self, target: object, fault: AbstractContextManager[None]) -> None:
        self._end(target)
        stack = ExitStack()
        stack.enter_context(fault)
        self._lasting[target] = (self.dealt.total() + self._rng.randint(1, 4), stack)

    def _end(self, target: object) -> None:
        if lasting := self._lasting.pop(target, None):
            lasting[1].close()
