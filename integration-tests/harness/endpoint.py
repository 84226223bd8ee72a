"""A loopback HTTP server inside the test's process, whose answers a function gives."""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.certificates import Identity
from harness.environment import LOOPBACK


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


@contextmanager
def endpoint(
    answer: Callable[[Request], tuple[int, bytes]], identity: Identity | None = None
) -> Iterator[str]:
    """Give the server's URL. `answer` returns a status and JSON; `identity` turns on TLS."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = answer(Request(self.command, self.path, self.headers, sent))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self) -> None:
            self.do_GET()

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.certificate, identity.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if identity else 'http'}://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
