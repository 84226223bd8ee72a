"""A broker with a listener for each way of securing one, and the token service that it trusts."""

import base64
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs

import jwt
from confluent_kafka.admin._acl import AclBinding, AclBindingFilter
from confluent_kafka.admin._scram import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialAlteration,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from harness.certificates import Authority
from harness.endpoint import Request, endpoint
from harness.environment import LOOPBACK, free_ports
from harness.kafka import Kafka
from harness.waiting import wait_until

# May do anything, by any mechanism. The other user has only PLAIN, and what a test grants.
USER = "thawline"
LIMITED_USER = "limited"
PASSWORD = "kafka-pass-7Qx"
SCOPE = "orders.read"
MODULES = "org.apache.kafka.common.security"
PROTOCOLS = {"tls": "SSL", "mtls": "SSL", "sasl": "SASL_PLAINTEXT", "sasltls": "SASL_SSL"}


class TokenService:
    """OAuth2's client credentials grant, for USER, PASSWORD and SCOPE."""

    def __init__(self) -> None:
        self.url = ""
        self.lifetime_seconds = 3600
        self.expiries: list[int] = []
        self._key = rsa.generate_private_key(public_exponent=65537, key_size=2048)

    def key_set(self) -> str:
        public = RSAAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        return json.dumps({"keys": [public | {"kid": "only", "alg": "RS256"}]})

    def answer(self, request: Request) -> tuple[int, bytes]:
        form = {name: values[0] for name, values in parse_qs(request.body.decode()).items()}
        basic = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {basic}":
            return 401, b'{"error": "invalid_client"}'
        if form != {"grant_type": "client_credentials", "scope": SCOPE}:
            return 400, b'{"error": "invalid_request"}'
        now = int(time.time())
        self.expiries.append(now + self.lifetime_seconds)
        claims = {"sub": USER, "aud": "kafka", "scope": SCOPE, "iat": now, "exp": self.expiries[-1]}
        token = jwt.encode(claims, self._key, "RS256", headers={"kid": "only"})
        body = {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime_seconds}
        return 200, json.dumps(body).encode()


class SecureKafka(Kafka):
    """`address` stays in the clear, for the test. `listeners` has the addresses for jobs."""

    def __init__(self, directory: Path, tokens: TokenService) -> None:
        super().__init__(directory)
        self.tokens = tokens
        self.authority = Authority(directory / "certificates")
        ports = free_ports(len(PROTOCOLS))
        self.listeners = {n: f"{LOOPBACK}:{p}" for n, p in zip(PROTOCOLS, ports, strict=True)}
        own = self.authority.issue("broker")
        key_store, key_set = directory / "broker.pem", directory / "jwks.json"
        key_store.write_text(own.key.read_text() + own.certificate.read_text())
        key_set.write_text(tokens.key_set())
        self._stack_environment |= {
            "THAWLINE_KAFKA_PROPERTIES": self._properties(key_store, key_set),
            "JAVA_TOOL_OPTIONS": (
                f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={key_set.as_uri()}"
            ),
        }

    def start(self) -> None:
        super().start()
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            credential = ScramCredentialInfo(mechanism, 4096)
            changes: list[UserScramCredentialAlteration] = [
                UserScramCredentialUpsertion(USER, credential, PASSWORD.encode())
            ]
            self.admin.alter_user_scram_credentials(changes)[USER].result()

    def grant(self, operation: str, kind: str, name: str, pattern: str = "LITERAL") -> None:
        terms = (kind, name, pattern, f"User:{LIMITED_USER}", "*", operation, "ALLOW")
        rule, same = AclBinding(*terms), AclBindingFilter(*terms)
        self.admin.create_acls([rule])[rule].result()
        wait_until(lambda: self.admin.describe_acls(same).result(), "the broker to know it")

    def _properties(self, key_store: Path, key_set: Path) -> str:
        controller = self._stack_environment["THAWLINE_KAFKA_CONTROLLER_PORT"]
        listeners = [f"PLAINTEXT://{self.address}"]
        listeners += (f"{name.upper()}://{address}" for name, address in self.listeners.items())
        protocols = {"plaintext": "PLAINTEXT", "controller": "PLAINTEXT"} | PROTOCOLS
        settings = {
            "listeners": ",".join([*listeners, f"CONTROLLER://{LOOPBACK}:{controller}"]),
            "advertised.listeners": ",".join(listeners),
            "listener.security.protocol.map": ",".join(
                f"{name.upper()}:{protocol}" for name, protocol in protocols.items()
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER};User:CN={USER}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": key_store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.certificate,
            "listener.name.mtls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": key_set.as_uri(),
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.clock.skew.seconds": 0,
            # With any limit, a connection also ends when its token expires.
            "connections.max.reauth.ms": 3_600_000,
        }
        modules = {
            "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}" '
            f'user_{LIMITED_USER}="{PASSWORD}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required",
        }
        for listener in ("listener.name.sasl", "listener.name.sasltls"):
            for mechanism, module in modules.items():
                settings[f"{listener}.{mechanism}.sasl.jaas.config"] = f"{MODULES}.{module};"
            settings[f"{listener}.oauthbearer.sasl.server.callback.handler.class"] = (
                f"{MODULES}.oauthbearer.OAuthBearerValidatorCallbackHandler"
            )
        return "\n".join(f"{key}={value}" for key, value in settings.items())


@contextmanager
def secure_kafka(directory: Path) -> Iterator[SecureKafka]:
    tokens = TokenService()
    with endpoint(tokens.answer) as tokens.url, SecureKafka(directory, tokens) as broker:
        yield broker
