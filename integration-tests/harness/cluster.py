"""Three Kafka brokers that replicate every partition."""

import os
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from confluent_kafka import ElectionType, KafkaException, TopicPartition

from harness.environment import LOOPBACK, REPOSITORY, free_ports
from harness.kafka import Kafka, Topic
from harness.waiting import TIMEOUT_SECONDS, wait_until

NODES = (1, 2, 3)
ALTER_PARTITION_REASSIGNMENTS = 45


class Cluster(Kafka):
    """Each node is a broker and a controller, so one at a time may be down."""

    replication = len(NODES)

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        ports = free_ports(2 * len(NODES))
        self._ports = dict(zip(NODES, ports[: len(NODES)], strict=True))
        self._controller_ports = dict(zip(NODES, ports[len(NODES) :], strict=True))
        self._directory = directory
        self.address = ",".join(f"{LOOPBACK}:{port}" for port in self._ports.values())

    def settings(self) -> dict[str, Any]:
        # Lost connections are expected, and not worth a line each.
        return super().settings() | {"log_level": 0, "reconnect.backoff.max.ms": 500}

    def node(self, node: int, command: str) -> None:
        """`command` is start, stop or kill."""
        voters = (f"{n}@{LOOPBACK}:{port}" for n, port in self._controller_ports.items())
        environment = {
            "THAWLINE_STACK_DIR": str(self._directory / str(node)),
            "THAWLINE_KAFKA_PORT": str(self._ports[node]),
            "THAWLINE_KAFKA_CONTROLLER_PORT": str(self._controller_ports[node]),
            "THAWLINE_KAFKA_NODE": str(node),
            "THAWLINE_KAFKA_VOTERS": ",".join(voters),
            "THAWLINE_KAFKA_CLUSTER_ID": "ThawlineTestClusterIdA",
        }
        subprocess.run(
            [REPOSITORY / "scripts/stack", command],
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def await_replicas(self, topic: Topic) -> None:
        def are_in_sync() -> bool:
            partitions = self._partitions(topic)
            return bool(partitions) and all(len(p.isrs) == len(NODES) for p in partitions.values())

        wait_until(are_in_sync, f"the replicas of {topic.name}", 2 * TIMEOUT_SECONDS)

    def move_leader(self, topic: Topic, partition: int) -> None:
        """Make another broker lead the partition. Every broker must be up."""
        old = wait_until(lambda: self._partitions(topic).get(partition), "metadata").leader
        new = old % len(NODES) + 1

        def has_moved() -> bool:
            self._reassign(topic, partition, sorted(NODES, key=lambda node: node != new))
            chosen = [TopicPartition(topic.name, partition)]
            self.admin.elect_leaders(ElectionType.PREFERRED, chosen).result()
            now = self._partitions(topic).get(partition)
            return now is not None and now.leader == new

        wait_until(has_moved, f"broker {new} to lead {topic.name} partition {partition}")

    def _partitions(self, topic: Topic) -> dict[int, Any]:
        try:
            return dict(self.admin.list_topics(topic.name, 5).topics[topic.name].partitions)
        except KafkaException:
            return {}

    def _reassign(self, topic: Topic, partition: int, replicas: list[int]) -> None:
        """librdkafka lacks this request. Its lengths are one more than the count, then tags."""
        name = topic.name.encode()
        request = struct.pack(">hhihb", ALTER_PARTITION_REASSIGNMENTS, 0, 0, -1, 0)
        request += struct.pack(">ibb", 10_000, 2, len(name) + 1) + name
        request += struct.pack(f">bib{len(replicas)}i", 2, partition, len(replicas) + 1, *replicas)
        request += bytes(3)
        with socket.create_connection((LOOPBACK, self._ports[1]), TIMEOUT_SECONDS) as broker:
            broker.sendall(struct.pack(">i", len(request)) + request)
            assert broker.recv(4096), "the broker refused the reassignment"

    def _stack(self, command: str) -> None:
        # No node finishes starting until a majority is up.
        with ThreadPoolExecutor(len(NODES)) as pool:
            starts = [
                pool.submit(self.node, node, "kill" if command == "stop" else command)
                for node in NODES
            ]
        if command == "start" and any(start.exception() for start in starts):
            self.stop()
        for start in starts:
            start.result()
