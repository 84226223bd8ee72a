"""What a process uses while it works: time, CPU, resident memory and disk."""

import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.daemon import used_cpu_seconds

DISK_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_resident_bytes: int
    peak_disk_bytes: int


class Meter:
    """Watches a process and its directory for a `with` block, after which `usage` is set."""

    usage: Usage

    def __init__(self, pid: int, directory: Path) -> None:
        self._pid = pid
        self._directory = directory
        self._peak_disk_bytes = 0
        self._has_ended = threading.Event()
        self._sampler = threading.Thread(target=self._sample_disk)

    def __enter__(self) -> Self:
        # Writing back what the set-up left in the page cache is not this work's cost.
        os.sync()
        # Lowers the high-water mark to what is resident now.
        Path(f"/proc/{self._pid}/clear_refs").write_text("5")
        self._sampler.start()
        self._cpu_at_start = cpu_seconds(self._pid)
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        seconds = time.perf_counter() - self._start
        cpu = cpu_seconds(self._pid) - self._cpu_at_start
        self._has_ended.set()
        self._sampler.join()
        disk = max(self._peak_disk_bytes, disk_bytes(self._directory))
        self.usage = Usage(seconds, cpu, peak_resident_bytes(self._pid), disk)

    def _sample_disk(self) -> None:
        while not self._has_ended.wait(DISK_SAMPLE_SECONDS):
            self._peak_disk_bytes = max(self._peak_disk_bytes, disk_bytes(self._directory))


def cpu_seconds(pid: int) -> float:
    """0 for a process that is gone."""
    with suppress(FileNotFoundError):
        return used_cpu_seconds(pid)
    return 0


def peak_resident_bytes(pid: int) -> int:
    """The kernel's high-water mark. Unlike rusage's, it leaves out the parent's size at fork."""
    with suppress(FileNotFoundError):
        if match := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024
    return 0


def disk_bytes(directory: Path) -> int:
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            # A compaction may delete a file at any moment.
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total
