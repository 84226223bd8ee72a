"""Tools that are fetched into the cache on first use."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness.environment import CACHE

_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>thawline</groupId><artifactId>tests</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>"""
_COORDINATES = ("groupId", "artifactId", "version", "classifier")


def once(name: str, make: Callable[[Path], object]) -> Path:
    """A directory of the cache, which `make` fills unless it has done so to the end before."""
    directory = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / ".complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            make(directory)
            (directory / ".complete").touch()
    return directory


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def from_maven(*artifacts: str) -> Path:
    """A directory with the jars of each `group:artifact:version[:classifier]` and all they need."""

    def fetch(directory: Path) -> None:
        dependencies = ""
        for artifact in artifacts:
            parts = zip(_COORDINATES, artifact.split(":"), strict=False)
            dependencies += (
                f"<dependency>{''.join(f'<{k}>{v}</{k}>' for k, v in parts)}</dependency>"
            )
        (directory / "pom.xml").write_text(_POM.format(dependencies))
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
        command = ["mvn", "--batch-mode", "--quiet", f"-DoutputDirectory={directory}", goal]
        subprocess.run(command, cwd=directory, check=True)

    return once(f"jars-{digest(*artifacts)}", fetch)


def from_pypi(package: str, version: str) -> Path:
    """The programs of a virtualenv that holds only this package."""

    def install(venv: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip = [str(venv / "bin/pip"), "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, f"{package}=={version}"], check=True)

    return once(f"{package}-{version}", install) / "bin"


def from_npm(package: str, version: str) -> Path:
    """The programs of this package."""

    def install(prefix: Path) -> None:
        npm = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
        subprocess.run([*npm, f"--prefix={prefix}", f"{package}@{version}"], check=True)

    return once(f"{package}-{version}", install) / "node_modules/.bin"
