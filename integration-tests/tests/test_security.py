"""Keys, the listening address, Kafka properties and secrets."""

import base64
from pathlib import Path

import pytest

from harness.client import Client
from harness.job import Job, script, submit
from harness.kafka import Kafka
from harness.scenario import Scenario
from harness.server import Server
from harness.source import Source
from models.orders import SPEND, assert_exact, place

SECRET = "correct-horse-battery-staple"
ADMIN_KEY = f"admin:{SECRET}"


def basic(key: str) -> str:
    return f"Basic {base64.b64encode(key.encode()).decode()}"


def assert_secret_is_not_shown(server: Server, *answers: str) -> None:
    paths = ["/v1/jobs", "/v1/jobs/shop", "/v1/jobs/shop/views/spend/rows", "/metrics", "/readyz"]
    shown = [*answers, *(server.client.get(path).text for path in paths), server.log()]
    assert [text for text in shown if SECRET in text] == []


@pytest.fixture
def keyed_server(unstarted_server: Server) -> Server:
    unstarted_server.environment["THAWLINE_ADMIN_KEY"] = ADMIN_KEY
    unstarted_server.start()
    return unstarted_server


@pytest.fixture
def server_with_secret(unstarted_server: Server) -> Server:
    unstarted_server.environment["THAWLINE_SECRET_PASSWORD"] = SECRET
    unstarted_server.start()
    return unstarted_server


def test_the_admin_key_works_as_bearer_and_as_basic(keyed_server: Server) -> None:
    for authorization in (f"Bearer {ADMIN_KEY}", basic(ADMIN_KEY)):
        assert Client(keyed_server.url, authorization).get("/v1/jobs").json() == {"jobs": []}


def test_every_call_needs_the_key(keyed_server: Server, orders: Source) -> None:
    place(orders, 5)
    job = submit(keyed_server, SPEND, orders)
    calls = [
        ("GET", "/v1/jobs"),
        ("GET", job.path),
        ("GET", f"{job.path}/views/spend/rows"),
        ("PUT", "/v1/jobs/other"),
        ("POST", "/v1/explain"),
        ("POST", f"{job.path}/pause"),
        ("DELETE", job.path),
    ]
    wrong_keys = ["admin:wrong", "admin:", f"other:{SECRET}", ADMIN_KEY[:-1], SECRET]
    refusals = []
    for authorization in [
        None,
        "Basic !",
        basic("admin:wrong"),
        *(f"Bearer {k}" for k in wrong_keys),
    ]:
        for method, path in calls:
            answer = Client(keyed_server.url, authorization).request(method, path)
            answer.error(401, "unauthorized")
            refusals.append(answer.text)
    assert_exact(job)
    assert_secret_is_not_shown(keyed_server, *refusals)


def test_probes_need_no_key(keyed_server: Server) -> None:
    anonymous = Client(keyed_server.url)
    assert (anonymous.get("/healthz").status, anonymous.get("/readyz").status) == (200, 200)


def assert_refuses_to_start(server: Server) -> None:
    server.spawn()
    assert server.first_line() == ""
    assert server.process.wait(timeout=10) > 0
    assert "key" in server.log().lower()


def test_without_a_key_it_refuses_to_listen_beyond_loopback(unstarted_server: Server) -> None:
    unstarted_server.listen = "0.0.0.0:0"
    assert_refuses_to_start(unstarted_server)


def test_a_malformed_admin_key_stops_the_start_and_is_not_echoed(unstarted_server: Server) -> None:
    unstarted_server.environment["THAWLINE_ADMIN_KEY"] = SECRET
    assert_refuses_to_start(unstarted_server)
    assert SECRET not in unstarted_server.log()


@pytest.mark.parametrize(
    "name",
    ["plugin.library.paths", "sasl.kerberos.kinit.cmd", "ssl.engine.location", "no.such.property"],
)
def test_properties_off_the_allow_list_are_refused(
    server: Server, orders: Source, tmp_path: Path, name: str
) -> None:
    orders.options[f"properties.{name}"] = str(tmp_path / "absent")
    error = server.client.submit("shop", script(SPEND, orders)).json(400)["error"]
    assert error["code"] in ("invalid_sql", "unsupported")
    assert name in error["message"]
    assert server.client.get("/v1/jobs").json() == {"jobs": []}


def test_a_pasted_group_is_never_committed_to(
    scenario: Scenario, kafka: Kafka, orders: Source
) -> None:
    group = f"flink-{orders.topic.name}"
    orders.options["properties.group.id"] = group
    job = scenario.live(SPEND, orders)
    place(orders, 10)
    assert_exact(job)
    assert scenario.server.terminate() == 0
    assert group not in [g.group_id for g in kafka.admin.list_consumer_groups().result().valid]


@pytest.mark.parametrize("from_file", [False, True], ids=["environment", "config-file"])
def test_a_secret_is_resolved(
    unstarted_server: Server, orders: Source, tmp_path: Path, from_file: bool
) -> None:
    address = orders.options["properties.bootstrap.servers"]
    if from_file:
        config = tmp_path / "thawline.toml"
        config.write_text(f'[secrets]\nBROKER = "{address}"\n')
        unstarted_server.arguments += ["--config", str(config)]
    else:
        unstarted_server.environment["THAWLINE_SECRET_BROKER"] = address
    unstarted_server.start()
    orders.options["properties.bootstrap.servers"] = "${secret:BROKER}"
    job = submit(unstarted_server, SPEND, orders)
    place(orders, 5)
    assert_exact(job)
    unstarted_server.restart()
    place(orders, 5)
    assert_exact(job)
    assert address not in unstarted_server.client.get(job.path).text + unstarted_server.log()


def test_an_unknown_secret_is_refused_by_name(server: Server, orders: Source) -> None:
    orders.options["properties.sasl.password"] = "${secret:ABSENT}"
    error = server.client.submit("shop", script(SPEND, orders)).json(400)["error"]
    assert "ABSENT" in error["message"]


JAAS = (
    'org.apache.kafka.common.security.plain.PlainLoginModule required username="u" password="{}";'
)


@pytest.mark.parametrize("password", [SECRET, "${secret:PASSWORD}"], ids=["typed", "referenced"])
@pytest.mark.parametrize("as_jaas", [False, True], ids=["librdkafka", "jaas"])
def test_a_password_is_not_shown(
    server_with_secret: Server, orders: Source, password: str, as_jaas: bool
) -> None:
    # The broker is plaintext, so the job runs and the credentials go unused.
    orders.options["properties.sasl.mechanism"] = "PLAIN"
    if as_jaas:
        orders.options["properties.sasl.jaas.config"] = JAAS.format(password)
    else:
        orders.options |= {"properties.sasl.username": "u", "properties.sasl.password": password}
    text = script(SPEND, orders)
    client = server_with_secret.client
    explained, submitted = client.explain(text), client.submit("shop", text)
    assert (explained.status, submitted.status) == (200, 201)
    changed = client.submit("shop", text.replace("SUM", "MAX"))
    job = Job(server_with_secret, "shop", [orders])
    place(orders, 5)
    assert_exact(job)
    orders.produce([b"not json"])
    job.wait_for_failure("bad_record")
    assert_secret_is_not_shown(server_with_secret, explained.text, submitted.text, changed.text)


@pytest.mark.parametrize(
    "options",
    [
        f"'properties.sasl.password' = '{SECRET}' 'format' = 'json'",
        f"'properties.sasl.password' '{SECRET}'",
        f"'properties.sasl.password' = '{SECRET}",
        f"'properties.sasl.pasword' = '{SECRET}'",
        f"'properties.sasl.jaas.config' = 'Unknown required password=\"{SECRET}\"'",
        "'scan.startup.mode' = '${secret:PASSWORD}'",
    ],
    ids=["no-comma", "no-equals", "unterminated", "misspelt", "bad-jaas", "bad-value"],
)
def test_a_refused_script_does_not_echo_its_secret(
    server_with_secret: Server, orders: Source, options: str
) -> None:
    text = orders.ddl().removesuffix("\n);") + f", {options});\n{SPEND}"
    answer = server_with_secret.client.submit("shop", text)
    assert answer.status == 400
    assert_secret_is_not_shown(server_with_secret, answer.text)


def test_a_failure_does_not_quote_a_secret(server_with_secret: Server, orders: Source) -> None:
    orders.archive()
    text = script(SPEND, orders).replace("catalog.db", "absent/${secret:PASSWORD}.db")
    server_with_secret.client.submit("shop", text).json(201)
    Job(server_with_secret, "shop").wait_for_state("failed")
    assert_secret_is_not_shown(server_with_secret)
