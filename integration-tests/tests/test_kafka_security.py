"""TLS, mutual TLS and each SASL mechanism, against a broker that demands them."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.certificates import Authority
from harness.job import Job
from harness.kafka import Record
from harness.lake import Lake
from harness.published import UPSERT_JSON, Sink, upserted
from harness.scenario import Scenario
from harness.secure_kafka import (
    LIMITED_USER,
    MODULES,
    PASSWORD,
    SCOPE,
    USER,
    SecureKafka,
    secure_kafka,
)
from harness.server import Server
from harness.source import Source
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, assert_exact, place, spend

WRONG_PASSWORD = "not-the-pass-3Zk"
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


@pytest.fixture(scope="module")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SecureKafka]:
    with secure_kafka(tmp_path_factory.mktemp("secure-kafka")) as started:
        yield started


@pytest.fixture
def scenario(broker: SecureKafka, lake: Lake, server: Server) -> Scenario:
    return Scenario(broker, lake, server)


def tls(broker: SecureKafka, listener: str = "tls") -> dict[str, str]:
    return {
        "bootstrap.servers": broker.listeners[listener],
        "security.protocol": "SSL",
        "ssl.ca.location": str(broker.authority.certificate),
    }


def sasl(
    broker: SecureKafka, mechanism: str, dialect: str = "java", password: str = PASSWORD
) -> dict[str, str]:
    """Java's spelling is tried over TLS, and librdkafka's in the clear."""
    properties = {"sasl.mechanism": mechanism}
    if mechanism == "OAUTHBEARER":
        properties["sasl.oauthbearer.token.endpoint.url"] = f"{broker.tokens.url}/token"
        module = "oauthbearer.OAuthBearerLoginModule"
        entry = f'clientId="{USER}" clientSecret="{password}" scope="{SCOPE}"'
        java = {
            "sasl.login.callback.handler.class": (
                f"{MODULES}.oauthbearer.OAuthBearerLoginCallbackHandler"
            )
        }
        native = {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.client.id": USER,
            "sasl.oauthbearer.client.secret": password,
            "sasl.oauthbearer.scope": SCOPE,
        }
    else:
        module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
        entry = f'username="{USER}" password="{password}"'
        java, native = {}, {"sasl.username": USER, "sasl.password": password}
    if dialect == "java":
        java["sasl.jaas.config"] = f"{MODULES}.{module} required {entry};"
        return properties | tls(broker, "sasltls") | java | {"security.protocol": "SASL_SSL"}
    clear = {"bootstrap.servers": broker.listeners["sasl"], "security.protocol": "SASL_PLAINTEXT"}
    return properties | clear | native


def prefixed(properties: dict[str, str]) -> dict[str, str]:
    return {f"properties.{name}": value for name, value in properties.items()}


def orders_through(scenario: Scenario, properties: dict[str, str]) -> Source:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    orders.options |= prefixed(properties)
    place(orders, 20)
    return orders


def assert_reads(scenario: Scenario, properties: dict[str, str]) -> Job:
    orders = orders_through(scenario, properties)
    job = scenario.live(SPEND, orders)
    place(orders, 20)
    assert_exact(job)
    assert_hidden(job, PASSWORD)
    return job


def assert_turned_away(scenario: Scenario, properties: dict[str, str], *causes: str) -> None:
    """The status gives one of `causes`, and not merely that the broker is out of reach."""
    job = scenario.submit(SPEND, orders_through(scenario, properties))
    error = wait_until(lambda: job.status()["error"], "an error")
    assert any(cause in error["message"].lower() for cause in causes), error
    job.read("spend").error(503, "not_ready")
    assert_hidden(job, WRONG_PASSWORD)


def assert_hidden(job: Job, secret: str) -> None:
    assert secret not in json.dumps(job.status())
    assert secret not in job.server.log()


def test_tls(scenario: Scenario, broker: SecureKafka) -> None:
    assert_reads(scenario, tls(broker))


def test_a_broker_of_another_authority_is_not_trusted(
    scenario: Scenario, broker: SecureKafka, tmp_path: Path
) -> None:
    other = {"ssl.ca.location": str(Authority(tmp_path / "other").certificate)}
    assert_turned_away(scenario, tls(broker) | other, "certificate")


def test_a_missing_certificate_file_is_named(
    scenario: Scenario, broker: SecureKafka, tmp_path: Path
) -> None:
    absent = {"ssl.ca.location": str(tmp_path / "absent.pem")}
    assert_turned_away(scenario, tls(broker) | absent, "ssl.ca.location")


def test_mutual_tls_from_files_with_an_encrypted_key(
    scenario: Scenario, broker: SecureKafka
) -> None:
    own = broker.authority.issue(USER, password=PASSWORD)
    identity = {
        "ssl.certificate.location": str(own.certificate),
        "ssl.key.location": str(own.key),
        "ssl.key.password": PASSWORD,
    }
    assert_reads(scenario, tls(broker, "mtls") | identity)


def test_mutual_tls_from_pem_in_the_script(scenario: Scenario, broker: SecureKafka) -> None:
    own = broker.authority.issue(USER)
    properties = tls(broker, "mtls") | {
        "ssl.certificate.pem": own.certificate.read_text(),
        "ssl.key.pem": own.key.read_text(),
    }
    properties["ssl.ca.pem"] = Path(properties.pop("ssl.ca.location")).read_text()
    assert_hidden(assert_reads(scenario, properties), own.key.read_text().splitlines()[1])


def test_mutual_tls_without_a_certificate(scenario: Scenario, broker: SecureKafka) -> None:
    assert_turned_away(scenario, tls(broker, "mtls"), "certificate", "ssl")


@pytest.mark.parametrize("dialect", ["java", "librdkafka"])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_sasl(scenario: Scenario, broker: SecureKafka, mechanism: str, dialect: str) -> None:
    assert_reads(scenario, sasl(broker, mechanism, dialect))


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_a_wrong_password_is_explained_and_not_shown(
    scenario: Scenario, broker: SecureKafka, mechanism: str
) -> None:
    properties = sasl(broker, mechanism, password=WRONG_PASSWORD)
    assert_turned_away(scenario, properties, "authentication", "token")


def test_a_job_outlives_its_tokens(
    scenario: Scenario, broker: SecureKafka, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(broker.tokens, "lifetime_seconds", 5)
    job = assert_reads(scenario, sasl(broker, "OAUTHBEARER"))
    last_expiry = broker.tokens.expiries[-1]
    wait_until(lambda: time.time() > last_expiry + 1, "every token so far to expire")
    place(job.sources[0], 20)
    assert_exact(job)


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "OAUTHBEARER"])
def test_sinks_and_dead_letters_use_the_credentials_too(
    scenario: Scenario, broker: SecureKafka, mechanism: str
) -> None:
    properties = sasl(broker, mechanism)
    orders = orders_through(scenario, properties)
    expected = spend(orders.topic.records)
    letters = broker.topic("letters")
    orders.options |= {"bad-records": "dead-letter", "bad-records.topic": letters.name}
    orders.topic.produce([Record(b"not json")])
    columns = "customer BIGINT, n BIGINT, total BIGINT, PRIMARY KEY (customer) NOT ENFORCED"
    sink = Sink(broker, "totals", columns, UPSERT_JSON | prefixed(properties))
    job = scenario.live(f"{SPEND} {sink.ddl()} INSERT INTO totals SELECT * FROM spend;", orders)
    sink.wait_for(job, upserted, expected)
    wait_until(letters.retained_offsets, "the dead letter")
    assert_hidden(job, PASSWORD)


def limited(broker: SecureKafka) -> dict[str, str]:
    return sasl(broker, "PLAIN", "librdkafka") | {"sasl.username": LIMITED_USER}


def test_a_topic_that_the_user_may_not_read(scenario: Scenario, broker: SecureKafka) -> None:
    assert_turned_away(scenario, limited(broker), "authoriz")


def test_reading_needs_no_rights_on_any_group(scenario: Scenario, broker: SecureKafka) -> None:
    orders = orders_through(scenario, limited(broker))
    broker.grant("READ", "TOPIC", orders.topic.name)
    job = scenario.live(SPEND, orders)
    for _ in range(20):
        place(orders, 5)
        assert_exact(job)
    assert job.status()["error"] is None
    assert "authorization" not in scenario.server.log()


def test_publishing_needs_only_the_documented_rights(
    scenario: Scenario, broker: SecureKafka
) -> None:
    orders = orders_through(scenario, limited(broker))
    columns = "customer BIGINT, n BIGINT, total BIGINT, PRIMARY KEY (customer) NOT ENFORCED"
    sink = Sink(broker, "totals", columns, UPSERT_JSON | prefixed(limited(broker)))
    broker.grant("READ", "TOPIC", orders.topic.name)
    broker.grant("READ", "TOPIC", sink.topic.name)
    broker.grant("WRITE", "TOPIC", sink.topic.name)
    broker.grant("READ", "GROUP", "thawline-shop-", "PREFIXED")
    broker.grant("WRITE", "TRANSACTIONAL_ID", "thawline-shop-", "PREFIXED")
    job = scenario.live(f"{SPEND} {sink.ddl()} INSERT INTO totals SELECT * FROM spend;", orders)
    place(orders, 5)
    sink.wait_for(job, upserted, spend(orders.topic.records))
