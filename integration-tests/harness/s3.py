"""A private MinIO server, and its buckets."""

import io
import itertools
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from minio import Minio

from harness.client import Client
from harness.daemon import daemon
from harness.environment import LOOPBACK, REPOSITORY, free_ports
from harness.waiting import TIMEOUT_SECONDS

REGION = "us-east-1"


class S3:
    """MinIO on a free loopback port, with its files under `directory`."""

    def __init__(self, directory: Path) -> None:
        self.port, self._console_port = free_ports(2)
        self.endpoint = f"http://{LOOPBACK}:{self.port}"
        self.access_key = "thawline"
        self.secret_key = secrets.token_hex(16)
        self.client = Minio(
            f"{LOOPBACK}:{self.port}",
            access_key=self.access_key,
            secret_key=self.secret_key,
            secure=False,
            region=REGION,
        )
        self._directory = directory
        self._serials = itertools.count()

    def __enter__(self) -> Self:
        tools = subprocess.check_output([REPOSITORY / "scripts/tool", "minio-server"], text=True)
        (self._directory / "data").mkdir(parents=True, exist_ok=True)
        command = [f"{tools.strip()}/minio", "server", "data", "--certs-dir", "certs", "--quiet"]
        command += ["--address", f"{LOOPBACK}:{self.port}"]
        command += ["--console-address", f"{LOOPBACK}:{self._console_port}"]
        settings = {
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        self._running = daemon(command, self._directory, self._is_ready, settings, TIMEOUT_SECONDS)
        self._running.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.__exit__(None, None, None)

    def bucket(self, name: str = "") -> "Bucket":
        """Create an empty bucket."""
        name = name or f"bucket-{next(self._serials)}"
        self.client.make_bucket(name)
        return Bucket(self, name)

    def environment(self, endpoint: str | None = None) -> dict[str, str]:
        """The variables that lead an S3 client here, or to a proxy at `endpoint`."""
        return {
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
        }

    def _is_ready(self) -> bool:
        return Client(self.endpoint).get("/minio/health/cluster").status == 200


@dataclass(frozen=True)
class Bucket:
    s3: S3
    name: str

    @property
    def url(self) -> str:
        return f"s3://{self.name}"

    def list(self, prefix: str = "") -> dict[str, int]:
        """The size of each object, by its key."""
        objects = self.s3.client.list_objects(self.name, prefix, recursive=True)
        return {o.object_name or "": o.size or 0 for o in objects}

    def get(self, key: str) -> bytes:
        with self.s3.client.get_object(self.name, key) as answer:
            return answer.read()

    def put(self, key: str, content: bytes) -> None:
        self.s3.client.put_object(self.name, key, io.BytesIO(content), len(content))

    def delete(self, key: str) -> None:
        self.s3.client.remove_object(self.name, key)
