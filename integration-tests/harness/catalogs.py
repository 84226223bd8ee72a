"""Catalogs that are servers: Iceberg's reference REST catalog, and PostgreSQL."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.daemon import JAVA, daemon, listening_on
from harness.environment import LOOPBACK, REPOSITORY, free_ports
from harness.installs import from_maven
from harness.s3 import Bucket
from harness.spark import ICEBERG_VERSION, SQLITE_JDBC
from harness.stores import s3_properties


@contextmanager
def rest_catalog(directory: Path, bucket: Bucket) -> Iterator[str]:
    """Give its URL. It asks for no credentials, and keeps new tables in `bucket`."""
    jars = from_maven(
        f"org.apache.iceberg:iceberg-core:{ICEBERG_VERSION}",
        f"org.apache.iceberg:iceberg-core:{ICEBERG_VERSION}:tests",
        f"org.apache.iceberg:iceberg-aws:{ICEBERG_VERSION}",
        f"org.apache.iceberg:iceberg-aws-bundle:{ICEBERG_VERSION}",
        "org.eclipse.jetty.ee10:jetty-ee10-servlet:12.0.22",
        "org.slf4j:slf4j-simple:2.0.17",
        SQLITE_JDBC,
    )
    (port,) = free_ports(1)
    properties = s3_properties(bucket.s3) | {
        "uri": f"jdbc:sqlite:{directory}/catalog.db",
        "clients": "1",
        "warehouse": bucket.url,
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "s3.path-style-access": "true",
    }
    source = Path(__file__).with_name("RestCatalog.java")
    command = [*JAVA, "-cp", f"{jars}/*", str(source), LOOPBACK, str(port)]
    command += (f"{key}={value}" for key, value in properties.items())
    with daemon(command, directory, listening_on(port), bucket.s3.environment()):
        yield f"http://{LOOPBACK}:{port}"


@dataclass(frozen=True)
class Postgres:
    """`database` is `host:port/name`."""

    database: str
    user: str
    password: str


@contextmanager
def postgres() -> Iterator[Postgres]:
    (port,) = free_ports(1)
    # The password has characters that a URL must escape.
    server = Postgres(f"{LOOPBACK}:{port}/postgres", "lake", f"p@ss/{secrets.token_hex(8)}")
    # PostgreSQL does not run as root, and another account can read neither root's cache nor
    # pytest's directories. So root installs it anew, from micromamba's own cache.
    account = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="thawline-postgres-") as name:
        directory = Path(name)
        (directory / "password").write_text(server.password)
        environment = dict(os.environ)
        if account:
            shutil.chown(directory, account)
            environment["THAWLINE_CACHE"] = name
        tool = [str(REPOSITORY / "scripts/tool"), "postgresql"]
        programs = Path(subprocess.check_output(tool, env=environment, text=True).strip())

        def run(program: str, *arguments: str) -> None:
            command = [str(programs / program), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=name, user=account, stdout=subprocess.DEVNULL, check=True)

        login = [f"--username={server.user}", "--pwfile=password", "--auth=scram-sha-256"]
        run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", *login)
        run("pg_ctl", "--log=log", f"--options=-F -k '' -h {LOOPBACK} -p {port}", "start")
        try:
            yield server
        finally:
            run("pg_ctl", "--mode=immediate", "stop")
