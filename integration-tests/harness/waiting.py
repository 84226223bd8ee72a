"""Waiting on a condition, so that no test depends on how long something takes."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT_SECONDS = 60.0
LONGEST_PAUSE_SECONDS = 0.05


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = TIMEOUT_SECONDS) -> T:
    """Return the first true value that `probe` gives. It is asked at least once."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
    return result
