"""A small HTTP client that hides nothing: no retries, no redirects, no proxies."""

import json
import ssl
from contextlib import closing
from dataclasses import dataclass, field, replace
from email.message import Message
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from harness.waiting import TIMEOUT_SECONDS

Json = dict[str, Any]
# The message with which an MCP client begins.
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@dataclass(frozen=True)
class Response:
    status: int
    headers: Message
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self, status: int = 200) -> Json:
        """The body of an answer that must have this status."""
        assert self.status == status, f"expected {status}, got {self.status}: {self.text}"
        body: Json = json.loads(self.text)
        return body

    def error(self, status: int, code: str) -> Json:
        """The error of an answer that must be this refusal."""
        error: Json = self.json(status)["error"]
        assert error["code"] == code, f"expected {code}, got {error}"
        assert error["message"], f"an error without a message: {error}"
        assert "hint" in error, f"an error without the hint field: {error}"
        return error


@dataclass(frozen=True)
class Client:
    url: str
    authorization: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    ca: Path | None = None

    def with_key(self, key: str) -> "Client":
        return replace(self, authorization=f"Bearer {key}")

    def with_headers(self, **headers: str) -> "Client":
        return replace(self, headers=self.headers | headers)

    def connect(self) -> HTTPConnection:
        url = urlsplit(self.url)
        if url.scheme == "http":
            return HTTPConnection(url.netloc, timeout=TIMEOUT_SECONDS)
        trust = ssl.create_default_context(cafile=self.ca)
        return HTTPSConnection(url.netloc, timeout=TIMEOUT_SECONDS, context=trust)

    def send(
        self,
        http: HTTPConnection,
        method: str,
        path: str,
        body: str | bytes | None = None,
        content_type: str = "application/sql",
    ) -> HTTPResponse:
        """The answer with its body still unread."""
        headers = dict(self.headers)
        if self.authorization:
            headers["Authorization"] = self.authorization
        if body is not None:
            headers["Content-Type"] = content_type
        http.request(method, path, body.encode() if isinstance(body, str) else body, headers)
        return http.getresponse()

    def request(
        self,
        method: str,
        path: str,
        body: str | bytes | None = None,
        content_type: str = "application/sql",
    ) -> Response:
        with closing(self.connect()) as http:
            answer = self.send(http, method, path, body, content_type)
            return Response(answer.status, answer.headers, answer.read())

    def get(self, path: str, /, **query: Any) -> Response:
        """A list in `query` repeats its parameter, and None leaves it out."""
        encoded = urlencode({k: v for k, v in query.items() if v is not None}, doseq=True)
        return self.request("GET", f"{path}?{encoded}" if encoded else path)

    def submit(self, job: str, script: str | bytes) -> Response:
        return self.request("PUT", f"/v1/jobs/{job}", script)

    def explain(self, script: str) -> Response:
        return self.request("POST", "/v1/explain", script)

    def query(self, sql: str, /, *params: Any, **options: Any) -> Response:
        """None leaves an option out."""
        body = {"sql": sql, "params": params} | {k: v for k, v in options.items() if v is not None}
        return self.request("POST", "/v1/query", json.dumps(body), "application/json")

    def select(self, sql: str, /, *params: Any, **options: Any) -> list[tuple[Any, ...]]:
        """Every page of a query, as tuples in the order answered."""
        rows: list[tuple[Any, ...]] = []
        cursor = None
        while True:
            page = self.query(sql, *params, cursor=cursor, **options).json()
            rows += (tuple(row.values()) for row in page["rows"])
            assert page["truncated"] == (page["next_cursor"] is not None), page
            if page["next_cursor"] is None:
                return rows
            assert page["next_cursor"] != cursor, "the cursor does not advance"
            cursor = page["next_cursor"]
