"""A small HTTP client that hides nothing: no retries, no redirects, no proxies."""

import json
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

from harness.waiting import TIMEOUT_SECONDS

Json = dict[str, Any]


@dataclass(frozen=True)
class Response:
    status: int
    headers: Message
    text: str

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

    def request(
        self,
        method: str,
        path: str,
        body: str | bytes | None = None,
        content_type: str = "application/sql",
    ) -> Response:
        headers = {"Authorization": self.authorization} if self.authorization else {}
        if body is not None:
            headers["Content-Type"] = content_type
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=TIMEOUT_SECONDS)) as http:
            http.request(method, path, body.encode() if isinstance(body, str) else body, headers)
            answer = http.getresponse()
            return Response(answer.status, answer.headers, answer.read().decode())

    def get(self, path: str, /, **query: Any) -> Response:
        """A list in `query` repeats its parameter, and None leaves it out."""
        encoded = urlencode({k: v for k, v in query.items() if v is not None}, doseq=True)
        return self.request("GET", f"{path}?{encoded}" if encoded else path)

    def submit(self, job: str, script: str | bytes) -> Response:
        return self.request("PUT", f"/v1/jobs/{job}", script)

    def explain(self, script: str) -> Response:
        return self.request("POST", "/v1/explain", script)
