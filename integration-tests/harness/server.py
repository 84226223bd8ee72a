"""A `thawline serve` process that can be killed and started again on the same data."""

import re
import select
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from harness.client import Client
from harness.environment import BINARY, LOOPBACK, child_environment
from harness.waiting import TIMEOUT_SECONDS


class Server:
    """Keeps its data and log under `directory`. Each start picks a new port."""

    def __init__(
        self,
        directory: Path,
        arguments: Sequence[str] = (),
        environment: dict[str, str] | None = None,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.data_dir = directory / "data"
        self.arguments = list(arguments)
        self.environment = environment or {}
        self.listen = f"{LOOPBACK}:0"
        self.url = ""
        # A command that executes the server in its own place, such as nsenter.
        self.launcher: list[str] = []
        self._log_path = directory / "server.log"
        self._log_path.touch()
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def client(self) -> Client:
        """A client for the current port, with the admin key if there is one."""
        assert self.url, "the server has not been started"
        key = self.environment.get("THAWLINE_ADMIN_KEY")
        return Client(self.url, key and f"Bearer {key}")

    @property
    def process(self) -> subprocess.Popen[str]:
        assert self._process, "the server has not been started"
        return self._process

    def limit(self, **limits: str | int) -> None:
        """Set keys of the `[limits]` table for the next start."""
        for name, value in limits.items():
            self.environment[f"THAWLINE_LIMITS__{name.upper()}"] = str(value)

    def log(self) -> str:
        """Everything that every start has written to stderr."""
        return self._log_path.read_text(errors="replace")

    def log_tail(self, lines: int = 40) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def spawn(self) -> None:
        """Start the process without waiting for it to listen."""
        command = [str(BINARY), "serve", "--listen", self.listen, "--data-dir", str(self.data_dir)]
        with self._log_path.open("a") as log:
            self._process = subprocess.Popen(
                self.launcher + command + self.arguments,
                env=child_environment(self.environment),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def first_line(self) -> str:
        """The first line on stdout; empty if the process exits or stays silent."""
        stdout = self.process.stdout
        assert stdout
        return stdout.readline() if select.select([stdout], [], [], TIMEOUT_SECONDS)[0] else ""

    def start(self) -> None:
        self.spawn()
        line = self.first_line()
        if not (match := re.fullmatch(r"listening on (https?://\S+)\n", line)):
            self.kill()
            raise RuntimeError(f"the server did not start; stdout: {line!r}\n{self.log_tail()}")
        self.url = match[1]

    def kill(self) -> None:
        """kill -9."""
        if self._process:
            with self._process:
                self._process.kill()

    def terminate(self) -> int:
        """Ask for an orderly shutdown, and return the exit status."""
        self.process.terminate()
        self.process.communicate(timeout=TIMEOUT_SECONDS)
        return self.process.returncode

    def restart(self) -> None:
        """kill -9, then start on the same data."""
        self.kill()
        self.start()


def run_cli(
    *arguments: str | Path, environment: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [BINARY, *arguments],
        env=child_environment(environment),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
