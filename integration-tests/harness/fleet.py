"""Replicas that share a checkpoint store, and what that store holds."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.client import Json
from harness.job import Job
from harness.s3 import Bucket
from harness.server import Server
from harness.waiting import wait_until

RESTORED = "restored a checkpoint"
BOOTSTRAPPED = "history is loaded"


@dataclass(frozen=True)
class Directory:
    """A file:// store, with the methods of a bucket."""

    path: Path

    @property
    def url(self) -> str:
        return self.path.as_uri()

    def list(self, prefix: str = "") -> dict[str, int]:
        while True:
            try:
                files = (path for path in (self.path / prefix).rglob("*") if path.is_file())
                return {str(path.relative_to(self.path)): path.stat().st_size for path in files}
            except FileNotFoundError:
                # A server removed something meanwhile.
                continue

    def get(self, key: str) -> bytes:
        return (self.path / key).read_bytes()

    def put(self, key: str, content: bytes) -> None:
        (self.path / key).write_bytes(content)

    def delete(self, key: str) -> None:
        (self.path / key).unlink()


class Fleet:
    """Checkpoints are taken only at going live and on request, unless a test sets an interval."""

    def __init__(
        self, directory: Path, store: Bucket | Directory, environment: dict[str, str] | None = None
    ) -> None:
        self.store = store
        self.environment = {"THAWLINE_CHECKPOINT_INTERVAL": "1h"} | (environment or {})
        self.servers: list[Server] = []
        self._directory = directory

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        for server in self.servers:
            print(f"--- {server.data_dir}\n{server.log_tail()}")
        assert not any("panicked at" in server.log() for server in self.servers)

    def unstarted(self) -> Server:
        directory = self._directory / f"replica-{len(self.servers)}"
        server = Server(directory, ["--checkpoint-url", self.store.url], dict(self.environment))
        self.servers.append(server)
        return server

    def start(self) -> Server:
        """A new replica, with an empty disk."""
        server = self.unstarted()
        server.start()
        return server

    def join(self, job: Job) -> Job:
        """The job on a new replica."""
        return on(self.start(), job)

    def kill(self) -> None:
        for server in self.servers:
            server.kill()

    def manifests(self) -> list[str]:
        """The keys of the checkpoints, oldest first within a generation."""
        keys = self.store.list("state/")
        return sorted(key for key in keys if re.search(r"/checkpoints/\d{20}$", key))

    def files_of(self, manifest: str) -> set[str]:
        files = json.loads(self.store.get(manifest).split(b"\n", 1)[1])["files"]
        generation = manifest.split("/checkpoints/")[0]
        return {f"{generation}/files/{file['object']}" for file in files}

    def files(self) -> set[str]:
        return {key for key in self.store.list("state/") if "/files/" in key}


def on(server: Server, job: Job) -> Job:
    """The job on another replica, once that has heard of it."""
    wait_until(lambda: server.client.get(job.path).status == 200, f"{job.name} to be known")
    return Job(server, job.name, job.sources)


def checkpoint(job: Job) -> Json:
    """Store a checkpoint that holds every record produced so far."""
    job.catch_up(job.wait_for_state("live")["views"][0]["name"])
    return job.server.client.request("POST", f"{job.path}/checkpoints").json()


def lose_disk(server: Server) -> None:
    server.kill()
    shutil.rmtree(server.data_dir)


def await_ready(server: Server) -> None:
    wait_until(lambda: server.client.get("/readyz").status == 200, "readiness")


def metric(server: Server, name: str) -> float:
    """The sum of a metric's samples, of which there must be one."""
    samples = re.findall(rf"(?m)^{name}(?:{{.*}})? (\S+)$", server.client.get("/metrics").text)
    assert samples, f"{name} is not exported"
    return sum(map(float, samples))
