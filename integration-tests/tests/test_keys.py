"""Keys in the config file: made by the command line, reloaded and revoked without a restart."""

import base64
import hashlib
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.client import Client
from harness.events import changes
from harness.job import script
from harness.keys import create_key
from harness.server import Server, run_cli
from harness.source import Source
from harness.waiting import wait_until
from models.orders import SPEND, place

RELOAD_SECONDS = 5
pytestmark = [pytest.mark.usefixtures("binary"), pytest.mark.timeout(90)]


@dataclass(frozen=True)
class KeyedServer:
    server: Server
    config: Path
    admin_key: str

    def status_for(self, key: str, path: str = "/v1/views") -> int:
        return self.server.client.with_key(key).get(path).status

    def wait_for_status(self, key: str, status: int, path: str = "/v1/views") -> None:
        wait_until(lambda: self.status_for(key, path) == status, f"{status}", RELOAD_SECONDS)


@pytest.fixture
def config(tmp_path: Path) -> Path:
    path = tmp_path / "thawline.toml"
    path.write_text('# Kept as written.\nlog_format = "text"\n')
    return path


@pytest.fixture
def keyed(unstarted_server: Server, config: Path) -> KeyedServer:
    admin_key = create_key(config, "root", role="admin")
    unstarted_server.arguments += ["--config", str(config)]
    unstarted_server.start()
    return KeyedServer(unstarted_server, config, admin_key)


def test_a_created_key_is_stored_only_as_a_hash(config: Path) -> None:
    before = config.read_text()
    name, secret = create_key(config, "agent", "shop.spend", "other").split(":")
    assert name == "agent"
    assert len(secret) >= 22
    assert config.read_text().startswith(before)
    assert tomllib.loads(config.read_text())["keys"] == [
        {
            "id": "agent",
            "secret_sha256": hashlib.sha256(secret.encode()).hexdigest(),
            "role": "reader",
            "allow": ["shop.spend", "other"],
        }
    ]
    assert secret not in config.read_text() + create_key(config, "second", "shop")


def test_without_a_file_the_entry_is_printed() -> None:
    result = run_cli("key", "create", "agent", "--allow", "shop")
    secret = result.stdout.strip().removeprefix("agent:")
    assert hashlib.sha256(secret.encode()).hexdigest() in result.stderr
    assert secret not in result.stderr


@pytest.mark.parametrize("name", ["taken", "with:colon", ""])
def test_an_unusable_id_is_refused(config: Path, name: str) -> None:
    create_key(config, "taken", "shop")
    before = config.read_text()
    result = run_cli("key", "create", name, "--allow", "shop", "--config", config)
    assert result.returncode > 0
    assert (result.stdout, config.read_text()) == ("", before)


def test_a_key_works_as_basic_and_as_bearer(keyed: KeyedServer) -> None:
    key = keyed.admin_key
    encoded = base64.b64encode(key.encode()).decode()
    for authorization in (f"Bearer {key}", f"bearer {key}", f"Basic {encoded}"):
        assert Client(keyed.server.url, authorization).get("/v1/views").json() == {"views": []}
    stored_hash = tomllib.loads(keyed.config.read_text())["keys"][0]["secret_sha256"]
    for wrong in (key[:-1], f"{key}x", f"root:{stored_hash}", key.replace("root", "other", 1)):
        assert keyed.status_for(wrong) == 401
    assert key.removeprefix("root:") not in keyed.server.log()


def test_only_probes_and_static_files_need_no_key(keyed: KeyedServer) -> None:
    anonymous = keyed.server.client
    for path in ("/healthz", "/readyz", "/openapi.json", "/"):
        assert anonymous.get(path).status == 200
    for method, path in [
        ("GET", "/metrics"),
        ("GET", "/v1/views"),
        ("GET", "/v1/jobs/shop/plan"),
        ("GET", "/v1/jobs/shop/views/spend"),
        ("GET", "/v1/jobs/shop/views/spend/changes"),
        ("POST", "/v1/query"),
        ("POST", "/mcp"),
        ("GET", "/mcp"),
    ]:
        answer = anonymous.request(method, path)
        answer.error(401, "unauthorized")
        assert answer.headers["WWW-Authenticate"].startswith("Bearer")


@pytest.mark.parametrize("revoke", [True, False], ids=["revoked", "narrowed"])
def test_access_is_given_and_taken_without_a_restart(
    keyed: KeyedServer, orders: Source, revoke: bool
) -> None:
    rows = "/v1/jobs/shop/views/spend/rows"
    admin = keyed.server.client.with_key(keyed.admin_key)
    admin.submit("shop", script(SPEND, orders)).json(201)
    without_agent = keyed.config.read_text()
    key = create_key(keyed.config, "agent", "shop.spend")
    keyed.wait_for_status(key, 200, rows)
    agent = keyed.server.client.with_key(key)
    assert agent.select("SELECT * FROM shop.spend") == []

    with changes(agent, "shop", "spend") as ended, changes(admin, "shop", "spend") as kept:
        ended.read_until_ready()
        narrowed = keyed.config.read_text().replace("shop.spend", "shop.other")
        keyed.config.write_text(without_agent if revoke else narrowed)
        status, code = (401, "unauthorized") if revoke else (403, "forbidden")
        keyed.wait_for_status(key, status, rows)
        agent.query("SELECT * FROM shop.spend").error(status, code)
        place(orders, 1)
        assert ended.read_until_closed()["code"] in ("unauthorized", "forbidden")
        assert not ended.rows
        kept.read_until_equal(admin.get(rows, _wait_for=orders.topic.positions()).json()["rows"])


def test_a_broken_file_keeps_the_keys_and_is_logged(keyed: KeyedServer) -> None:
    logged = keyed.server.log()
    keyed.config.write_text(keyed.config.read_text() + "[[keys\n")
    wait_until(lambda: keyed.server.log() != logged, "a complaint", RELOAD_SECONDS)
    assert keyed.status_for(keyed.admin_key) == 200
    keyed.server.client.get("/v1/views").error(401, "unauthorized")


def test_revoking_the_last_key_does_not_open_the_server(keyed: KeyedServer) -> None:
    keyed.config.write_text('log_format = "text"\n')
    keyed.wait_for_status(keyed.admin_key, 401)
    keyed.server.client.get("/v1/views").error(401, "unauthorized")
