"""A small file system that only one server sees, and that a test can fill."""

import errno
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from harness.server import Server

PAGE_BYTES = 4096
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


def can_mount() -> bool:
    """Some systems deny user namespaces."""
    command = [*UNSHARE, "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


class SmallDisk:
    """A tmpfs for the server's data. It lives in a private mount namespace, and outlasts kills."""

    def __init__(self, server: Server, mebibytes: int = 512) -> None:
        self._server = server
        self._mebibytes = mebibytes

    def __enter__(self) -> Self:
        mount = self._server.data_dir.with_name("disk")
        mount.mkdir()
        hold = f'mount -t tmpfs -o size={self._mebibytes}m tmpfs "$0" && echo mounted && exec cat'
        self._holder = subprocess.Popen(
            [*UNSHARE, "sh", "-c", hold, mount], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout
        assert self._holder.stdout.readline(), "could not mount a tmpfs"
        pid = self._holder.pid
        self._root = Path(f"/proc/{pid}/root{mount}")
        self._server.data_dir = mount / "data"
        self._server.launcher = ["nsenter", f"-t{pid}", "-U", "-m", "--preserve-credentials"]
        return self

    def __exit__(self, *_: object) -> None:
        self._server.kill()
        self._holder.communicate()

    @contextmanager
    def full(self) -> Iterator[None]:
        self.fill()
        try:
            yield
        finally:
            (self._root / "ballast").unlink()

    def fill(self) -> None:
        """Take every free page, also those that the server has given back since the last time."""
        with (self._root / "ballast").open("ab") as ballast:
            while free := shutil.disk_usage(self._root).free:
                size = os.fstat(ballast.fileno()).st_size
                try:
                    os.posix_fallocate(ballast.fileno(), size, max(PAGE_BYTES, free // 2))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise

    def erase(self) -> None:
        shutil.rmtree(self._root / "data")
