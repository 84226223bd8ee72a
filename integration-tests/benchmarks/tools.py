"""The programs that the benchmarks need, installed or built in the cache on first use."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from harness.environment import CACHE
from harness.installs import digest

SOURCES = Path(__file__).parent
BENCH_CACHE = CACHE / "bench"
FLINK_VERSION = "2.3.0"
TPCHGEN_VERSION = "4.0.0"


def program(name: str, debian_package: str) -> str:
    """The path of a system program. Only root gets a missing one installed."""
    if not shutil.which(name):
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            raise RuntimeError(f"{name} is needed (Debian: apt-get install {debian_package})")
        _run("apt-get", "update")
        _run("apt-get", "install", "--yes", debian_package)
    return shutil.which(name) or name


@cache
def loadgen() -> Path:
    # Named for its sources, since another checkout may share the cache.
    sources = sorted((SOURCES / "loadgen").iterdir())
    binary = BENCH_CACHE / f"loadgen-{digest(*map(Path.read_text, sources))}"
    if binary.exists():
        return binary
    # Debian 12's Go is too old to fetch the toolchain that go.mod names.
    if not shutil.which("go"):
        raise RuntimeError("Go 1.21 or later is needed to build the load generator")
    _run("go", "-C", SOURCES / "loadgen", "build", "-buildvcs=false", "-o", binary)
    return binary


def tpchgen() -> Path:
    venv = BENCH_CACHE / f"tpchgen-cli-{TPCHGEN_VERSION}"
    return _from_pypi(venv, f"tpchgen-cli=={TPCHGEN_VERSION}", "bin/tpchgen-cli")


def java(classpath: str, temporary: Path) -> list[str]:
    """A JVM set for throughput."""
    options = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", f"-Djava.io.tmpdir={temporary}"]
    return [program("java", "default-jdk-headless"), *options, "-cp", classpath]


def flink_classpath() -> str:
    dist = f"lib/python*/site-packages/pyflink/lib/flink-dist-{FLINK_VERSION}.jar"
    jar = _from_pypi(CACHE / "flink-venv", f"apache-flink=={FLINK_VERSION}", dist)
    return f"{jar.parent}/*:{jvm_classpath('flink')}"


@cache
def jvm_classpath(module: str) -> str:
    """Compile a module of jvm/pom.xml, and return its classes and their dependencies."""
    root = BENCH_CACHE / "jvm"
    maven = [program("mvn", "maven"), "--batch-mode", "--quiet", f"-Dbuild.root={root}"]
    _run(*maven, "--file", SOURCES / "jvm" / module / "pom.xml", "compile")
    return f"{root / module / 'classes'}:{(root / module / 'classpath').read_text()}"


def _from_pypi(venv: Path, requirement: str, wanted_glob: str) -> Path:
    if not any(venv.glob(wanted_glob)):
        _run(sys.executable, "-m", "venv", venv)
        _run(venv / "bin/pip", "install", "--quiet", requirement)
    return next(venv.glob(wanted_glob))


def _run(*command: str | Path) -> None:
    # Standard output is kept for the table.
    subprocess.run(command, stdout=sys.stderr, check=True)
