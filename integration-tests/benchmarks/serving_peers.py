"""The same accounts in Redis, and in Kafka Streams behind an HTTP server."""

import csv
import socket
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import load, tools
from benchmarks.broker import loadgen
from benchmarks.datasets import PARTITIONS
from benchmarks.load import KEY, Request, Store
from benchmarks.processes import Child, output_of, running
from benchmarks.report import Measurement, progress
from benchmarks.testbed import Testbed
from benchmarks.usage import peak_resident_bytes
from harness.client import Client
from harness.environment import LOOPBACK, free_ports
from harness.waiting import wait_until

LOAD_TIMEOUT_SECONDS = 3600
REDIS_REQUESTS_PER_RUN = 300_000


def kafka_streams(testbed: Testbed, topic: str) -> list[Measurement]:
    """The first measurement is the throughput of lookups."""
    classpath = tools.jvm_classpath("streams")
    progress("Kafka Streams: reading the topic")
    (port,) = free_ports(1)
    store = Store("Kafka Streams", f"http://{LOOPBACK}:{port}", Request(f"/accounts/{KEY}"), topic)
    with testbed.scratch() as directory:
        java = [tools.program("java", "default-jdk-headless"), "-Xms1g", "-Xmx1g", "-cp", classpath]
        arguments = [testbed.broker.address, topic, str(PARTITIONS), str(directory), str(port)]
        command = [*java, f"-Djava.io.tmpdir={directory}", "thawline.bench.AccountServer"]
        with running(command + arguments, directory / "streams.log") as server:
            _await_last_accounts(server, store, load.account_count(testbed))
            lookups = load.throughput(testbed, store, "key lookup", store.lookup)
            latencies = list(load.latency(testbed, store))
            peak = peak_resident_bytes(server.pid)
    note = "interactive queries on RocksDB behind Vert.x, no authentication"
    return [replace(lookups, peak_resident_bytes=peak, note=note), *latencies]


def redis(testbed: Testbed) -> Iterator[Measurement]:
    (port,) = free_ports(1)
    store = Store("Redis", f"redis://{LOOPBACK}:{port}", Request(KEY))
    accounts = load.account_count(testbed)
    with testbed.scratch() as directory:
        command = [tools.program("redis-server", "redis-server"), "--bind", LOOPBACK]
        command += ["--port", str(port), "--dir", str(directory), "--save", "", "--logfile", "log"]
        with running(command, directory / "redis.log") as server:
            progress("Redis: loading")
            wait_until(lambda: _is_listening(server, port), "Redis to listen")
            output_of(loadgen("seed", url=store.url, count=accounts))
            rates = [_redis_gets_per_second(port, accounts) for _ in range(testbed.runs)]
            peak = peak_resident_bytes(server.pid)
            note = "redis-benchmark, no pipelining, no persistence"
            yield Measurement("Redis, GET", rates, "requests/s", None, None, peak, note)
            yield from load.latency(testbed, store)


def _await_last_accounts(server: Child, store: Store, accounts: int) -> None:
    """The accounts were written in order, so each partition's last one vouches for the rest."""
    port = int(store.url.rpartition(":")[2])
    last = [store.lookup.path.replace(KEY, str(accounts - 1 - i)) for i in range(PARTITIONS)]

    def is_loaded() -> bool:
        client = Client(store.url)
        return _is_listening(server, port) and all(client.get(p).status == 200 for p in last)

    wait_until(is_loaded, f"{store.name} to read its topic", LOAD_TIMEOUT_SECONDS)


def _is_listening(server: Child, port: int) -> bool:
    server.check_alive()
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _redis_gets_per_second(port: int, accounts: int) -> float:
    command = [tools.program("redis-benchmark", "redis-tools"), "-h", LOOPBACK, "-p", str(port)]
    command += ["-c", str(load.CONNECTIONS), "-n", str(REDIS_REQUESTS_PER_RUN), "-r", str(accounts)]
    output = output_of([*command, "--csv", "GET", "account:__rand_int__"])
    return float(next(csv.DictReader(output.splitlines()))["rps"])
