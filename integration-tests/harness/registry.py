"""Apicurio Registry, through its Confluent-compatible API, and a gateway to put before it."""

import json
import re
import subprocess
import tarfile
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from confluent_kafka.schema_registry import SchemaRegistryClient

from harness.certificates import Identity
from harness.client import Client
from harness.daemon import JAVA, daemon
from harness.endpoint import Request, endpoint
from harness.environment import CACHE, LOOPBACK, free_ports

VERSION = "2.3.1.Final"
API = "/apis/ccompat/v6"


class Registry:
    """Keeps its schemas in memory, and its log under `directory`."""

    def __init__(self, directory: Path) -> None:
        (self._port,) = free_ports(1)
        self._directory = directory
        self.http = Client(f"http://{LOOPBACK}:{self._port}")
        self.url = self.http.url + API

    def __enter__(self) -> Self:
        command = [
            *JAVA,
            f"-Dquarkus.http.host={LOOPBACK}",
            f"-Dquarkus.http.port={self._port}",
            "-Dquarkus.oidc.tenant-enabled=false",
            *("-jar", str(_installed_jar())),
        ]
        self._running = daemon(command, self._directory, self._answers, timeout=120)
        self._running.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.__exit__(None, None, None)

    def client(self) -> SchemaRegistryClient:
        return SchemaRegistryClient({"url": self.url})

    def _answers(self) -> bool:
        return self.http.get(f"{API}/subjects").status == 200


class Gateway:
    """Adds what Confluent's registry has and this one lacks: credentials, TLS and GUIDs.

    While `is_down`, it answers as a load balancer with nothing behind it.
    """

    def __init__(self, registry: Registry, authorization: str | None) -> None:
        self.url = ""
        self.is_down = False
        self.paths: list[str] = []
        self._registry = registry
        self._authorization = authorization

    def answer(self, request: Request) -> tuple[int, bytes]:
        self.paths.append(request.path)
        if self.is_down:
            return 503, b"no healthy upstream"
        if request.headers.get("Authorization") != self._authorization:
            return 401, json.dumps({"error_code": 401, "message": "Unauthorized"}).encode()
        path = re.sub(
            r"^/schemas/guids/([-0-9a-f]{36})",
            lambda match: f"/schemas/ids/{uuid.UUID(match[1]).int}",
            request.path,
        )
        answer = self._registry.http.request(
            request.method, API + path, request.body or None, request.headers["Content-Type"]
        )
        return answer.status, answer.body


@contextmanager
def gateway(
    registry: Registry, authorization: str | None = None, identity: Identity | None = None
) -> Iterator[Gateway]:
    front = Gateway(registry, authorization)
    with endpoint(front.answer, identity) as front.url:
        yield front


def guid_of(schema_id: int) -> uuid.UUID:
    """The GUID under which a gateway knows a schema."""
    return uuid.UUID(int=schema_id)


def _installed_jar() -> Path:
    home = CACHE / f"apicurio-{VERSION}"
    if not home.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as staging:
            command = [
                *("mvn", "--batch-mode", "--quiet"),
                "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy",
                f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all",
                f"-DoutputDirectory={staging}",
            ]
            subprocess.run(command, cwd=staging, check=True)
            with tarfile.open(next(Path(staging).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(staging) / "unpacked", filter="data")
            (Path(staging) / "unpacked").rename(home)
    return next(home.glob("*-runner.jar"))
