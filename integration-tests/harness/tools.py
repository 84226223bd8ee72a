"""Programs that are installed into the cache when a test first needs them."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from harness.environment import CACHE, REPOSITORY


@cache
def conda_program(package: str, name: str) -> Path:
    directory = subprocess.check_output([REPOSITORY / "scripts/tool", package], text=True)
    return Path(directory.strip()) / name


def promtool() -> Path:
    """conda-forge's Prometheus lacks it. Debian's is unpacked, since installing starts a daemon."""
    program = CACHE / "tools/promtool"
    if program.exists():
        return program
    program.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=program.parent) as name:
        scratch = Path(name)
        (scratch / "partial").mkdir()
        # Lists of its own need no root.
        options = [f"-oDir::State::Lists={scratch}", f"-oDir::Cache={scratch}"]

        def run(*command: str | Path) -> bytes:
            return subprocess.check_output(command, cwd=scratch)

        run("apt-get", *options, "update")
        is_separate = run("apt-cache", *options, "pkgnames", "promtool")
        run("apt-get", *options, "download", "promtool" if is_separate else "prometheus")
        run("dpkg-deb", "--extract", *scratch.glob("*.deb"), "unpacked")
        (scratch / "unpacked/usr/bin/promtool").rename(program)
    return program
