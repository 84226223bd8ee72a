"""A submitted job: its status, and its views once they have caught up with the sources."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from harness.client import Json, Response
from harness.server import Server
from harness.source import Source
from harness.waiting import TIMEOUT_SECONDS, T, wait_until

PAGE_ROWS_MAX = 100_000
# Long waits are cut into slices, so that a job that fails meanwhile is noticed.
WAIT_SLICE_MS = 500


def script(statements: str, *sources: Source) -> str:
    """Put the catalog and the sources' tables before `statements`."""
    lakes = {source.lake.ddl() for source in sources if "history.table" in source.options}
    return "\n".join([*lakes, *(source.ddl() for source in sources), statements])


class Job:
    """Follows its server through restarts."""

    def __init__(self, server: Server, name: str, sources: Sequence[Source] = ()) -> None:
        self.server = server
        self.name = name
        self.sources = sources
        self.path = f"/v1/jobs/{name}"

    def status(self) -> Json:
        return self.server.client.get(self.path).json()

    def table(self, name: str) -> Json:
        return _named(self.status()["tables"], name)

    def view(self, name: str) -> Json:
        return _named(self.status()["views"], name)

    def seams(self, table: str) -> dict[int, int]:
        return {p["partition"]: p["seam"] for p in self.table(table)["partitions"]}

    def pause(self) -> None:
        self.server.client.request("POST", f"{self.path}/pause").json()
        self.wait_for_state("paused")

    def resume(self) -> None:
        self.server.client.request("POST", f"{self.path}/resume").json()

    def delete(self) -> Json:
        return self.server.client.request("DELETE", self.path).json()

    def wait_for_state(self, *states: str, timeout: float = TIMEOUT_SECONDS) -> Json:
        """Return the status. An unexpected failure ends the wait at once."""

        def reached() -> Json | None:
            status = self.status()
            if status["state"] in states:
                return status
            assert status["state"] != "failed", f"{self.name} failed: {status['error']}"
            return None

        return self._wait(reached, f"to be {' or '.join(states)}", timeout)

    def wait_for_failure(self, code: str) -> Json:
        """Return the error, which must have this code."""
        error: Json = self.wait_for_state("failed")["error"]
        assert error["code"] == code, f"expected {code}, got {error}"
        return error

    def read(self, view: str, /, **query: Any) -> Response:
        """One request, as it is answered right now."""
        return self.server.client.get(f"{self.path}/views/{view}/rows", **query)

    def catch_up(self, view: str, timeout: float = TIMEOUT_SECONDS) -> None:
        """Wait until every record produced to the sources so far is applied."""
        positions = [p for source in self.sources for p in source.topic.positions()]

        def is_applied() -> bool:
            answer = self.read(view, _limit=1, _wait_for=positions, _timeout_ms=WAIT_SLICE_MS)
            if answer.status == 503:
                status = self.status()
                assert status["state"] != "failed", f"{self.name} failed: {status['error']}"
                return False
            return "rows" in answer.json()

        self._wait(is_applied, f"to apply {positions}", timeout)

    def rows_now(self, view: str, /, **equal: Any) -> list[Json]:
        """Every page, without waiting for anything."""
        rows: list[Json] = []
        cursor = None
        while True:
            page = self.read(view, _limit=PAGE_ROWS_MAX, _cursor=cursor, **equal).json()
            rows += page["rows"]
            if (cursor := page["next_cursor"]) is None:
                return rows

    def rows(self, view: str, /, **equal: Any) -> list[Json]:
        """Every page, once caught up."""
        self.catch_up(view)
        return self.rows_now(view, **equal)

    def values(self, view: str) -> list[tuple[Any, ...]]:
        """The caught-up rows as sorted tuples, in the view's column order."""
        rows = self.rows(view)
        names = [column["name"] for column in self.view(view)["columns"]]
        return sorted_rows(tuple(row[name] for name in names) for row in rows)

    def _wait(self, probe: Callable[[], T | None], what: str, timeout: float) -> T:
        try:
            return wait_until(probe, f"{self.name} {what}", timeout)
        except TimeoutError as error:
            error.add_note(f"status: {self.status()}")
            raise


def submit(server: Server, statements: str, *sources: Source, name: str = "shop") -> Job:
    """Create a job from the sources' tables and `statements`, without waiting for it."""
    server.client.submit(name, script(statements, *sources)).json(201)
    return Job(server, name, sources)


def sorted_rows(rows: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Ascending, with NULL first."""
    return sorted(rows, key=lambda row: [(value is not None, value) for value in row])


def _named(items: list[Json], name: str) -> Json:
    return {item["name"]: item for item in items}[name]
