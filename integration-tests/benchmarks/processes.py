"""Child processes: their lifetime, and the lines that they exchange with us."""

import json
import select
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.client import Json
from harness.environment import child_environment

MIB = 1 << 20
Command = Sequence[str | Path]


class Child:
    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self._process = process
        self._log = log
        self.pid = process.pid

    def tell(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)

    def line(self, timeout: float | None = None) -> str:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            raise TimeoutError
        if not (line := self._process.stdout.readline()):
            raise self._failure()
        return str(line)

    def report(self, timeout: float | None = None) -> Json:
        """Wait for the JSON object that the child prints as its next line."""
        report: Json = json.loads(self.line(timeout))
        return report

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise self._failure()

    def _failure(self) -> RuntimeError:
        status = self._process.wait()
        tail = self._log.read_text(errors="replace")[-6000:]
        return RuntimeError(f"{self._log.stem} exited with status {status}:\n{tail}")


@contextmanager
def running(
    command: Command, log: Path, environment: dict[str, str] | None = None
) -> Iterator[Child]:
    """Run a command until the block ends."""
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command,
            env=child_environment(environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            yield Child(process, log)
        finally:
            process.kill()


def output_of(command: Command) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
