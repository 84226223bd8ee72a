"""A replica that may be killed at any moment, and the reader that holds it to its promises."""

import itertools
import time
from collections import Counter
from dataclasses import dataclass
from http.client import HTTPException

from harness.client import Client, Json, Response
from harness.disk import SmallDisk
from harness.fleet import lose_disk
from harness.job import Job
from harness.server import Server
from harness.traffic import Position, is_behind, position_of
from models.sales import VIEWS, Sales

JOB = "shop"


@dataclass
class Served:
    """The last answer from one disk."""

    position: Position | None = None
    version: int = 0


@dataclass(frozen=True)
class Life:
    client: Client
    served: Served


class Replica:
    def __init__(self, name: str, server: Server, disk: SmallDisk | None, sales: Sales) -> None:
        self.server = server
        self.disk = disk
        self.job = Job(server, JOB, sales.sources)
        self.name = name
        self.served = Served()
        self.reads: Counter[str] = Counter()
        self._life: Life | None = None
        self._sales = sales
        self._requests = itertools.cycle(itertools.product((False, True), VIEWS))

    def start(self) -> None:
        self.server.start()
        self._life = Life(self.server.client, self.served)

    def kill(self) -> None:
        self._life = None
        self.server.kill()

    def terminate(self) -> None:
        self._life = None
        assert self.server.terminate() == 0

    def lose_disk(self) -> None:
        self.kill()
        if self.disk:
            self.disk.erase()
        else:
            lose_disk(self.server)
        self.served = Served()

    def status(self) -> Json | None:
        answer = self.server.client.get(self.job.path)
        return None if answer.status in (404, 503) else answer.json()

    def phase(self) -> str:
        status = self.status()
        if status is None:
            return "reading the store"
        prefix, warming = ("change: ", status["change"]) if status["change"] else ("", status)
        phase: str = warming["progress"]["phase"] if warming["progress"] else warming["state"]
        return prefix + phase.replace("_", " ")

    def linger(self, phase: str, seconds: float) -> None:
        """Give the replica so long to reach a phase."""
        deadline = time.monotonic() + seconds
        while phase not in self.phase() and time.monotonic() < deadline:
            time.sleep(0.005)

    def read(self) -> None:
        """Once a disk has answered, every read of it must succeed, and none may go back."""
        if not (life := self._life):
            return
        as_sql, view = next(self._requests)
        try:
            response = self._ask(life.client, view, as_sql)
        except (OSError, HTTPException):
            if self._life is life:
                raise
            self.reads["cut off by a kill"] += 1
            return
        served = life.served
        if served.position is None and response.status in (404, 503):
            self.reads["refused by an empty disk"] += 1
            return
        answer = response.json()
        position = position_of(answer)
        version = self._sales.check(view, answer["rows"], position)
        went_back = version < served.version or is_behind(position, served.position or {})
        assert not went_back, f"{self.name} went from {served} to {position}, version {version}"
        self.reads["checked"] += 1
        self.reads["at a new position"] += position != served.position
        self.reads["first of a new script"] += 0 < served.version < version
        served.position, served.version = position, version

    def _ask(self, client: Client, view: str, as_sql: bool) -> Response:
        if as_sql:
            return client.query(f"SELECT * FROM {JOB}.{view}")
        return client.get(f"{self.job.path}/views/{view}/rows")
