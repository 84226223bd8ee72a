"""What the benchmarks of one invocation share: their settings, scratch space and a broker."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks import tools
from benchmarks.broker import Broker


@dataclass
class Testbed:
    """`systems` are those to time. All that is started lasts until `cleanup` closes."""

    cleanup: ExitStack
    systems: set[str]
    scale: float = 1
    runs: int = 3
    peer_runs: int = 1
    peer_timeout_seconds: float | None = None
    checks_answers: bool = True

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A directory in the cache, because /tmp may be memory."""
        tools.BENCH_CACHE.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix="scratch-", dir=tools.BENCH_CACHE))
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    @cached_property
    def broker(self) -> Broker:
        return Broker(self.cleanup)
