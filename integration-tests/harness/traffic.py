"""Steady work beside a test, and the positions that answers report."""

import base64
import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from harness.client import Json
from harness.server import Server

Position = dict[str, list[int]]


@contextmanager
def repeating(step: Callable[[], object], pause: float = 0.002) -> Iterator[Future[None]]:
    """Repeat `step` on a thread until the block ends, and then raise its error, if any."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(pause):
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield running
        finally:
            stop.set()
            running.result()


@contextmanager
def slowed(server: Server) -> Iterator[None]:
    """Let the process run for a tenth of the time, so that a little work outlasts its timers."""
    process = server.process

    def freeze() -> None:
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.045)
        process.send_signal(signal.SIGCONT)

    with repeating(freeze, pause=0.005):
        yield


def position_of(answer: Json) -> Position:
    """The next offset of each partition, by the hash of its topic."""
    position: Position = json.loads(base64.urlsafe_b64decode(answer["position"] + "=="))
    return position


def is_behind(position: Position, earlier: Position) -> bool:
    return any(
        now < then
        for topic in earlier
        for now, then in zip(position[topic], earlier[topic], strict=True)
    )
