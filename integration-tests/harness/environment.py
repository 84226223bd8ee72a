"""Where things are on this machine, and what child processes inherit."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path

LOOPBACK = "127.0.0.1"
REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("THAWLINE_CACHE") or Path.home() / ".cache/thawline")
BINARY = Path(os.environ.get("THAWLINE_BIN") or CACHE / "target/release/thawline").resolve()


def child_environment(extra: dict[str, str] | None = None) -> dict[str, str]:
    """The caller's environment without their own Thawline settings, such as a URL or a key."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("THAWLINE_")}
    return inherited | {"AWS_EC2_METADATA_DISABLED": "true"} | (extra or {})


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [s.getsockname()[1] for s in sockets]
