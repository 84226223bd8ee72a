"""An HTTP proxy on loopback that makes the server behind it look faulty."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from email.message import Message
from enum import Enum
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from harness.environment import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS

DELAY_SECONDS = 0.2
ERROR_BODY = b"<Error><Code>InternalError</Code><Message>injected</Message></Error>"


class Fault(Enum):
    DROP = "the connection closes, and the request has no effect"
    ERROR = "500 or 503, and the request has no effect"
    LOST_ANSWER = "the request takes effect, and the connection closes"
    LATE_ERROR = "the request takes effect, and is answered with 500 or 503"
    CUT_ANSWER = "the request takes effect, and half of the answer arrives"
    DELAY = "the request is held up"


class Proxy:
    """`injected` counts the faults dealt, and `uploads` lists each PUT's path and size."""

    def __init__(self, upstream_port: int, seed: int = 0) -> None:
        self.upstream_port = upstream_port
        self.injected: Counter[Fault] = Counter()
        self.uploads: list[tuple[str, int]] = []
        self.rng = random.Random(seed)
        # Sees each request's target and headers first, and may answer with a status and a body.
        self.intercept: Callable[[str, Message], tuple[int, bytes] | None] = lambda *_: None
        self._plan: tuple[tuple[Fault, ...], float, str] = ((), 0.0, "")
        self._server = _Server(self)
        self.endpoint = f"http://{LOOPBACK}:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def failing(self, *faults: Fault, share: float = 1.0, path: str = "") -> Iterator[None]:
        """Give one of `faults` to this share of the requests whose target contains `path`."""
        self._plan = (faults, share, path)
        try:
            yield
        finally:
            self._plan = ((), 0.0, "")

    def fault_for(self, target: str) -> Fault | None:
        faults, share, path = self._plan
        if path not in target or self.rng.random() >= share:
            return None
        fault = self.rng.choice(faults)
        self.injected[fault] += 1
        return fault


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, proxy: Proxy) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.proxy = proxy


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        # Clients are killed in the middle of requests.
        with suppress(OSError, HTTPException):
            super().handle()

    def relay(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if intercepted := self.server.proxy.intercept(self.path, self.headers):
            status, answer = intercepted[0], b"" if self.command == "HEAD" else intercepted[1]
            self._answer(status, {"content-length": str(len(answer))}, answer)
            return
        fault = self.server.proxy.fault_for(self.path)
        if len(body) < length or fault is Fault.DROP:
            self.close_connection = True
            return
        if fault is Fault.ERROR:
            self._refuse()
            return
        if fault is Fault.DELAY:
            time.sleep(DELAY_SECONDS)
        status, headers, answer = self._forward(body)
        if fault is Fault.LATE_ERROR:
            self._refuse()
        elif fault is Fault.LOST_ANSWER:
            self.close_connection = True
        elif fault is Fault.CUT_ANSWER:
            self._answer(status, headers, answer[: len(answer) // 2])
            self.close_connection = True
        else:
            self._answer(status, headers, answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, body: bytes) -> tuple[int, dict[str, str], bytes]:
        """Headers pass unchanged, Host too, because the request's signature covers them."""
        proxy = self.server.proxy
        with closing(HTTPConnection(LOOPBACK, proxy.upstream_port, TIMEOUT_SECONDS)) as upstream:
            upstream.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
            for name, value in self.headers.items():
                upstream.putheader(name, value)
            upstream.endheaders()
            # A server may refuse a conditional write before it has read the body.
            with suppress(ConnectionError):
                upstream.send(body)
            response = upstream.getresponse()
            answer = response.read()
        if self.command == "PUT" and response.status == 200:
            proxy.uploads.append((self.path, len(body)))
        headers = {name.lower(): value for name, value in response.getheaders()}
        if headers.pop("transfer-encoding", None):
            headers["content-length"] = str(len(answer))
        return response.status, headers, answer

    def _refuse(self) -> None:
        status = self.server.proxy.rng.choice([500, 503])
        body = b"" if self.command == "HEAD" else ERROR_BODY
        self._answer(status, {"content-length": str(len(body))}, body)

    def _answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
