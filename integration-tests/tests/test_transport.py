"""Host and Origin checks, which keep web pages away from a local server, and TLS."""

import json
import ssl
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness.client import INITIALIZE, Client
from harness.environment import LOOPBACK
from harness.server import Server, run_cli

SETTINGS = """allowed_hosts = ["thawline.test"]
allowed_origins = ["https://app.test"]
"""
UNDOCUMENTED_ROUTES = [
    ("GET", "/"),
    ("GET", "/console/absent.js"),
    ("GET", "/healthz"),
    ("GET", "/readyz"),
    ("GET", "/metrics"),
    ("GET", "/openapi.json"),
    ("GET", "/mcp"),
    ("POST", "/mcp"),
    ("OPTIONS", "/v1/query"),
    ("GET", "/absent"),
]


def configured(directory: Path, settings: str) -> Server:
    config = directory / "thawline.toml"
    config.write_text(settings)
    return Server(directory, ["--config", str(config)])


@pytest.fixture(scope="module")
def client(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Client]:
    with configured(tmp_path_factory.mktemp("transport"), SETTINGS) as server:
        yield server.client


def with_header(client: Client, name: str, template: str) -> Client:
    return client.with_headers(**{name: template.format(port=urlsplit(client.url).port)})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Host", "other.test"),
        ("Host", "other.test:{port}"),
        ("Host", "localhost.other.test"),
        ("Host", "127.0.0.1.other.test:{port}"),
        ("Host", "sub.thawline.test"),
        ("Origin", "https://other.test"),
        ("Origin", "null"),
        ("Origin", "http://app.test"),
        ("Origin", "https://app.test:8443"),
        ("Origin", "https://app.test.other.test"),
        ("Origin", "http://127.0.0.1:1"),
    ],
)
def test_a_foreign_host_or_origin_is_refused_on_every_route(
    client: Client, name: str, value: str
) -> None:
    documented = [
        (method.upper(), path.format(job="shop", view="spend"))
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        for method in operations
    ]
    assert ("POST", "/v1/query") in documented
    for method, path in documented + UNDOCUMENTED_ROUTES:
        answer = with_header(client, name, value).request(method, path)
        assert answer.status == 403, (method, path)
        assert f"allowed_{name.lower()}s" in answer.error(403, "forbidden")["hint"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Host", "localhost:{port}"),
        ("Host", "[::1]:{port}"),
        ("Host", "192.0.2.1"),
        ("Host", "thawline.test"),
        ("Host", "Thawline.TEST:8470"),
        ("Origin", "http://127.0.0.1:{port}"),
        ("Origin", "https://app.test"),
    ],
)
def test_own_and_allowed_names_reach_rest_and_mcp(client: Client, name: str, value: str) -> None:
    caller = with_header(client, name, value)
    assert caller.get("/v1/jobs").json() == {"jobs": []}
    agent = caller.with_headers(Accept="application/json, text/event-stream")
    answer = agent.request("POST", "/mcp", json.dumps(INITIALIZE), "application/json")
    assert answer.status == 200, answer.text
    assert "serverInfo" in answer.text


def openssl_certificate(directory: Path, name: str, *options: str | Path) -> tuple[Path, Path]:
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    subprocess.run(
        [*command.split(), "-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *options],
        capture_output=True,
        check=True,
    )
    return certificate, key


@pytest.mark.usefixtures("binary")
def test_tls(tmp_path: Path) -> None:
    ca, ca_key = openssl_certificate(tmp_path, "authority")
    certificate, key = openssl_certificate(
        tmp_path,
        "server",
        *("-CA", ca, "-CAkey", ca_key),
        *("-addext", f"subjectAltName=IP:{LOOPBACK}", "-addext", "basicConstraints=CA:FALSE"),
    )
    with configured(tmp_path, f'[tls]\ncertificate = "{certificate}"\nkey = "{key}"\n') as server:
        assert server.url.startswith("https://")
        with pytest.raises(ssl.SSLCertVerificationError):
            server.client.get("/healthz")
        with pytest.raises((HTTPException, ConnectionError)):
            Client(server.url.replace("https", "http")).get("/healthz")

        trusting = replace(server.client, ca=ca)
        # A caller that never starts its handshake must not keep others waiting.
        silent = Client(server.url.replace("https", "http")).connect()
        silent.connect()
        assert trusting.with_headers(Origin=server.url).get("/v1/jobs").json() == {"jobs": []}
        silent.close()

        command = ("job", "list", "--json", "--url", server.url)
        assert json.loads(run_cli(*command, "--ca", ca).stdout) == {"jobs": []}
        distrusting = run_cli(*command)
        assert distrusting.returncode > 0
        assert "certificate" in distrusting.stderr.lower()


@pytest.mark.usefixtures("binary")
def test_a_missing_certificate_stops_the_start(tmp_path: Path) -> None:
    absent = tmp_path / "absent.pem"
    server = configured(tmp_path, f'[tls]\ncertificate = "{absent}"\nkey = "{absent}"\n')
    with pytest.raises(RuntimeError, match=r"absent\.pem"):
        server.start()
