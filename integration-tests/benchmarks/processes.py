"""Child processes: their lifetime, their reports and their memory."""

import json
import re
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

    def report(self) -> Json:
        """Wait for the JSON object that the child prints as its first line."""
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise self._failure()
        report: Json = json.loads(line)
        return report

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise self._failure()

    def _failure(self) -> RuntimeError:
        status = self._process.wait()
        tail = self._log.read_text(errors="replace")[-6000:]
        return RuntimeError(f"{self._log.stem} exited with status {status}:\n{tail}")


@contextmanager
def running(command: Command, log: Path) -> Iterator[Child]:
    """Run a command until the block ends."""
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command,
            env=child_environment(),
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


def peak_resident_bytes(pid: int) -> int:
    """The kernel's high-water mark. Unlike rusage's, it leaves out the parent's size at fork."""
    match = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert match, f"process {pid} has exited"
    return int(match[1]) * 1024
