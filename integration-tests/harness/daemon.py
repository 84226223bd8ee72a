"""A helper process that lasts as long as a `with` block."""

import os
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.environment import LOOPBACK, child_environment
from harness.waiting import TIMEOUT_SECONDS, wait_until

# Starts quickly rather than runs fast.
JAVA = ("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def listening_on(port: int) -> Callable[[], bool]:
    def accepts() -> bool:
        with socket.create_connection((LOOPBACK, port)):
            return True

    return accepts


def start_daemon(
    command: Sequence[str | Path],
    log: Path,
    is_ready: Callable[[], bool],
    environment: dict[str, str] | None = None,
    timeout: float = 3 * TIMEOUT_SECONDS,
) -> subprocess.Popen[bytes]:
    """Runs beside its log. `is_ready` may raise while nothing listens."""
    with log.open("a") as output:
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env=child_environment(environment),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def has_started() -> bool:
        assert process.poll() is None, f"{log.stem} exited:\n{log.read_text()[-2000:]}"
        with suppress(OSError):
            return is_ready()
        return False

    try:
        wait_until(has_started, f"{log.stem} to start", timeout)
    except BaseException:
        kill(process)
        raise
    return process


def used_cpu_seconds(pid: int) -> float:
    """User and system time of all threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def kill(process: subprocess.Popen[bytes] | None) -> None:
    """kill -9."""
    if process:
        process.kill()
        process.wait()


@contextmanager
def daemon(
    command: Sequence[str | Path],
    directory: Path,
    is_ready: Callable[[], bool],
    environment: dict[str, str] | None = None,
    timeout: float = 3 * TIMEOUT_SECONDS,
) -> Iterator[None]:
    """Runs in `directory`, and logs there."""
    log = directory / f"{Path(command[0]).name}.log"
    process = start_daemon(command, log, is_ready, environment, timeout)
    try:
        yield
    finally:
        kill(process)
