"""One broker for the whole run; a lake and a server for each test."""

import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.bootstrap_cluster import BootstrapCluster
from harness.environment import BINARY, LOOPBACK
from harness.fleet import Fleet
from harness.kafka import Kafka
from harness.lake import Lake
from harness.proxy import Proxy
from harness.registry import Registry
from harness.s3 import S3
from harness.scenario import Scenario, shared_scenario
from harness.server import Server
from harness.source import Encoding, Source
from harness.stores import no_cloud
from models import orders as model
from models.sales import LAKE_MOVES, LAKE_ORDERS, Sales

LONG_HISTORY_ROWS = 200_000
LONG_BACKLOG_ROWS = 40_000


@pytest.fixture(scope="session")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    directory = tmp_path_factory.mktemp("kafka")
    with Kafka(directory) as broker:
        yield broker
    shutil.rmtree(directory / "data")


@pytest.fixture(scope="session")
def s3(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3]:
    directory = tmp_path_factory.mktemp("s3")
    with S3(directory) as server:
        yield server
    shutil.rmtree(directory / "data")


@pytest.fixture(scope="session")
def registry(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Registry]:
    with Registry(tmp_path_factory.mktemp("registry")) as started:
        yield started


@pytest.fixture(scope="session")
def binary() -> Path:
    if not BINARY.is_file():
        pytest.exit(f"{BINARY} does not exist: build it, or set THAWLINE_BIN", returncode=1)
    return BINARY


@pytest.fixture
def lake(tmp_path: Path) -> Lake:
    return Lake(tmp_path / "lake")


@pytest.fixture
def where() -> str:
    """Where bootstraps run. `everywhere` overrides it for a test."""
    return os.environ.get("THAWLINE_TEST_WHERE", "local")


@pytest.fixture
def cluster(binary: Path, tmp_path: Path) -> Iterator[BootstrapCluster]:
    with BootstrapCluster(tmp_path / "cluster") as cluster:
        yield cluster
    print(cluster.log()[-4000:])
    assert "panicked at" not in cluster.log()


@pytest.fixture
def unstarted_server(
    binary: Path, tmp_path: Path, where: str, request: pytest.FixtureRequest
) -> Iterator[Server]:
    """For tests that choose the server's settings."""
    server = Server(tmp_path / "server")
    if where == "cluster":
        request.getfixturevalue("cluster").serve(server)
    yield server
    server.kill()
    print(server.log_tail())
    assert "panicked at" not in server.log()


@pytest.fixture
def server(unstarted_server: Server) -> Server:
    unstarted_server.start()
    return unstarted_server


@pytest.fixture
def proxy(s3: S3) -> Iterator[Proxy]:
    with Proxy(s3.port) as proxy:
        yield proxy


@pytest.fixture
def fleet(binary: Path, s3: S3, proxy: Proxy, tmp_path: Path) -> Iterator[Fleet]:
    """Replicas that reach a new bucket through `proxy`."""
    with Fleet(tmp_path, s3.bucket(), s3.environment(proxy.endpoint)) as fleet:
        yield fleet


@pytest.fixture
def cloudless_server(unstarted_server: Server, refusing_address: str) -> Server:
    """Not started yet. It has no credentials of its own, and cannot look for any."""
    unstarted_server.environment |= no_cloud(refusing_address)
    return unstarted_server


@pytest.fixture
def scenario(server: Server, kafka: Kafka, lake: Lake) -> Scenario:
    return Scenario(kafka, lake, server)


@pytest.fixture
def orders(kafka: Kafka, lake: Lake) -> Source:
    """An empty table of orders with one partition."""
    return Source("orders", model.COLUMNS, kafka.topic("orders"), lake, Encoding.APPEND)


@pytest.fixture(scope="session")
def many_orders(kafka: Kafka, tmp_path_factory: pytest.TempPathFactory) -> Source:
    """Enough history and backlog that a test can act while a job warms. Tests only append."""
    lake = Lake(tmp_path_factory.mktemp("many-orders") / "lake")
    source = Source("orders", model.COLUMNS, kafka.topic("orders", 4), lake, Encoding.APPEND)
    model.place(source, LONG_HISTORY_ROWS, customers=20_000)
    source.archive(files=8)
    source.expire_archived(overlap=100)
    model.place(source, LONG_BACKLOG_ROWS, customers=20_000)
    return source


@pytest.fixture(scope="session")
def sales(kafka: Kafka, binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sales]:
    """Two long histories with backlogs, which tests only read."""
    with shared_scenario(kafka, Server(tmp_path_factory.mktemp("sales"))) as scenario:
        sales = Sales(scenario, customers=50_000)
        sales.place(LAKE_ORDERS)
        sales.move(LAKE_MOVES)
        for source in sales.sources:
            source.archive(files=24)
            source.expire_archived(overlap=100)
        sales.place(200_000)
        sales.move(20_000)
        yield sales


@pytest.fixture
def refusing_address() -> Iterator[str]:
    """A port that the test holds and that refuses connections."""
    with socket.socket() as held:
        held.bind((LOOPBACK, 0))
        yield f"{LOOPBACK}:{held.getsockname()[1]}"
