"""A reader of a view's `changes` stream, which folds the events into the rows they describe."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPResponse

from harness.client import Client, Json


def multiset(rows: Iterable[Json]) -> Counter[str]:
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


class ChangeStream:
    """Reads only when asked, so a test decides how slow a reader it is."""

    def __init__(self, answer: HTTPResponse) -> None:
        self.rows: Counter[str] = Counter()
        self.position: str | None = None
        self._answer = answer

    def next_event(self) -> tuple[str, Json] | None:
        """Read and apply one event; None once the server has closed the stream."""
        name, data = "message", ""
        while line := self._answer.readline().decode():
            field, _, value = line.rstrip("\r\n").partition(":")
            if field == "event":
                name = value.strip()
            elif field == "data":
                data += value
            elif not line.strip() and data:
                event = json.loads(data)
                self._apply(name, event)
                return name, event
        return None

    def read_until_ready(self) -> None:
        while self.position is None:
            self._expect("rows", "ready")

    def read_until_equal(self, rows: Iterable[Json]) -> None:
        expected = multiset(rows)
        self.read_until_ready()
        while self.rows != expected:
            self._expect("changes")

    def read_until_closed(self) -> Json:
        """Return the error, which must be the last event."""
        events = list(iter(self.next_event, None))
        assert events, "the stream was closed without a reason"
        name, last = events[-1]
        assert name == "error", f"the stream was closed after {name!r}, without a reason"
        error: Json = last["error"]
        return error

    def _expect(self, *names: str) -> None:
        event = self.next_event()
        assert event, f"the stream was closed before {names}"
        assert event[0] in names, f"expected {names}, got {event}"

    def _apply(self, name: str, event: Json) -> None:
        if name == "rows":
            self.rows += multiset(event["rows"])
        elif name == "changes":
            for change in event["changes"]:
                assert change["weight"] != 0, change
                (row,) = multiset([change["row"]])
                self.rows[row] += change["weight"]
            assert not -self.rows, f"retracted rows that were never sent: {-self.rows}"
            self.rows = +self.rows
        self.position = event.get("position", self.position)


@contextmanager
def changes(client: Client, job: str, view: str) -> Iterator[ChangeStream]:
    with closing(client.connect()) as http:
        answer = client.send(http, "GET", f"/v1/jobs/{job}/views/{view}/changes")
        assert answer.status == 200, answer.read()
        assert answer.headers.get_content_type() == "text/event-stream"
        with answer:
            yield ChangeStream(answer)
