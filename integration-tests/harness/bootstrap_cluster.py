"""A Ballista scheduler and executors, each of which can be killed."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pytest

from harness.client import Json
from harness.daemon import kill, listening_on, start_daemon
from harness.environment import BINARY, LOOPBACK, free_ports
from harness.server import Server

CLUSTER_BINARY = BINARY.with_name("thawline-cluster")
everywhere = pytest.mark.parametrize("where", ["local", "cluster"])


class BootstrapCluster:
    """Its checkpoint store is a directory of its own, unless `store_url` names another."""

    def __init__(self, directory: Path, executors: int = 2, store_url: str = "") -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.store = directory / "store"
        self.store_url = store_url or self.store.as_uri()
        (self.port,) = free_ports(1)
        self.address = f"{LOOPBACK}:{self.port}"
        self.environment: dict[str, str] = {}
        self.scheduler: subprocess.Popen[bytes] | None = None
        self.executors: list[subprocess.Popen[bytes]] = []
        self._directory = directory
        self._first_executors = executors

    def __enter__(self) -> Self:
        try:
            self.start_scheduler()
            for _ in range(self._first_executors):
                self.start_executor()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in [self.scheduler, *self.executors]:
            kill(process)

    @property
    def server_arguments(self) -> list[str]:
        return ["--checkpoint-url", self.store_url, "--bootstrap-cluster", self.address]

    def serve(self, server: Server) -> None:
        """From the server's next start."""
        server.arguments += self.server_arguments

    def start_scheduler(self) -> None:
        command = [str(CLUSTER_BINARY), "scheduler", "--listen", self.address]
        self.scheduler = self._spawn("scheduler", command, self.port)

    def start_executor(self, *arguments: str, launcher: Sequence[str] = ()) -> None:
        """With one task at a time."""
        name, (port, control_port) = f"executor-{len(self.executors)}", free_ports(2)
        command = [*launcher, str(CLUSTER_BINARY), "executor", "--scheduler", self.address]
        command += ["--listen", f"{LOOPBACK}:{port}", "--control-port", str(control_port)]
        command += ["--data-dir", str(self._directory / name), "--tasks", "1"]
        command += arguments or ["--checkpoint-url", self.store_url]
        # It opens this port once it has registered.
        self.executors.append(self._spawn(name, command, port))

    def log(self, name: str = "*") -> str:
        return "".join(path.read_text() for path in sorted(self._directory.glob(f"{name}.log")))

    def finished_tasks(self, name: str = "executor-*") -> list[Json]:
        """Each with its `attempt`, `stage`, `task` and `sent_bytes`."""
        lines = [line for line in self.log(name).splitlines() if '"a task is done"' in line]
        return [json.loads(line)["fields"] for line in lines]

    def leftovers(self) -> list[Path]:
        """What bootstraps have left in the store and on the executors that still run."""
        running = [number for number, each in enumerate(self.executors) if each.poll() is None]
        roots = [self.store, *(self._directory / f"executor-{number}" for number in running)]
        # Unlike a glob, a walk passes over directories that vanish meanwhile.
        files = [
            Path(place, name)
            for root in roots
            for place, _, names in os.walk(root)
            for name in names
        ]
        return [file for file in files if re.search("/(bootstrap|cluster-\\w+)/", str(file))]

    def _spawn(self, name: str, command: list[str], port: int) -> subprocess.Popen[bytes]:
        environment = self.environment | {"THAWLINE_LOG_FORMAT": "json"}
        log = self._directory / f"{name}.log"
        return start_daemon(command, log, listening_on(port), environment)
