"""Object stores as homes for lakes: Iceberg's properties for MinIO, Azurite and a GCS emulator."""

import base64
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import pyarrow.fs

from harness.client import Client
from harness.daemon import daemon, listening_on
from harness.environment import LOOPBACK, free_ports
from harness.installs import from_npm, from_pypi
from harness.s3 import REGION, S3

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
def gcs_emulator(directory: Path, bucket: str, objects: dict[str, bytes]) -> Iterator[str]:
    """Give its URL. It checks no credentials."""
    (port,) = free_ports(1)
    program = from_pypi("gcp-storage-emulator", "2026.7.19") / "gcp-storage-emulator"
    command = [str(program), "start", "--host", LOOPBACK, "--port", str(port), "--in-memory"]
    with daemon([*command, "--default-bucket", bucket], directory, listening_on(port)):
        client = Client(f"http://{LOOPBACK}:{port}")
        for name, content in objects.items():
            query = urlencode({"uploadType": "media", "name": name})
            path = f"/upload/storage/v1/b/{bucket}/o?{query}"
            client.request("POST", path, content, "application/octet-stream").json()
        yield client.url
