"""Object stores as homes for lakes: MinIO, Azurite and an imitation of GCS."""

import base64
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

import pyarrow.fs

from harness.daemon import daemon, listening_on
from harness.environment import LOOPBACK, free_ports
from harness.installs import from_npm
from harness.proxy import Proxy
from harness.s3 import REGION, S3, Bucket

# PyIceberg runs the AWS SDK in this process.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def s3_properties(s3: S3) -> dict[str, str]:
    return {
        "s3.endpoint": s3.endpoint,
        "s3.region": REGION,
        "s3.access-key-id": s3.access_key,
        "s3.secret-access-key": s3.secret_key,
    }


def no_cloud(refusing_address: str) -> dict[str, str]:
    """Variables under which a client that falls back on a real cloud or its metadata fails here."""
    url = f"http://{refusing_address}"
    urls = ["AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "IDENTITY_ENDPOINT", "HTTPS_PROXY"]
    hosts = ["GCE_METADATA_HOST", "GCE_METADATA_IP"]
    return dict.fromkeys(urls, url) | dict.fromkeys(hosts, refusing_address)


@dataclass(frozen=True)
class Azure:
    endpoint: str
    account: str
    key: str


@contextmanager
def azurite(directory: Path, container: str, objects: dict[str, bytes]) -> Iterator[Azure]:
    """Azure's own emulator, which checks each request's signature."""
    (port,) = free_ports(1)
    account, key = "thawline", base64.b64encode(secrets.token_bytes(32)).decode()
    command = [str(from_npm("azurite", "3.37.0") / "azurite-blob"), "--disableTelemetry"]
    command += ["--blobHost", LOOPBACK, "--blobPort", str(port), "--inMemoryPersistence"]
    command += ["--skipApiVersionCheck"]
    with daemon(command, directory, listening_on(port), {"AZURITE_ACCOUNTS": f"{account}:{key}"}):
        files = pyarrow.fs.AzureFileSystem(
            account,
            account_key=key,
            blob_storage_authority=f"{LOOPBACK}:{port}",
            dfs_storage_authority=f"{LOOPBACK}:{port}",
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )
        files.create_dir(container)
        for name, content in objects.items():
            with files.open_output_stream(f"{container}/{name}", compression=None) as stream:
                stream.write(content)
        yield Azure(f"http://{LOOPBACK}:{port}/{account}", account, key)


@contextmanager
def gcs_imitation(bucket: Bucket, token: str) -> Iterator[str]:
    """Give a URL at which `token` can read the bucket. GCS's XML API reads objects as S3 does."""
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    statement["Resource"] = f"arn:aws:s3:::{bucket.name}/*"
    policy = {"Version": "2012-10-17", "Statement": [statement]}
    bucket.s3.client.set_bucket_policy(bucket.name, json.dumps(policy))

    def check_token(_: str, headers: Message) -> tuple[int, bytes] | None:
        if headers["Authorization"] != f"Bearer {token}":
            return 401, b""
        del headers["Authorization"]
        return None

    with Proxy(bucket.s3.port) as proxy:
        proxy.intercept = check_token
        yield proxy.endpoint
