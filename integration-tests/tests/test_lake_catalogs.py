"""REST catalogs with each way of signing in, and the SQL catalog on PostgreSQL."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from email.message import Message
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from minio.credentials.providers import AssumeRoleProvider

from harness.catalog_front import Answer, CatalogFront, OAuth, SigV4, refusal
from harness.catalogs import Postgres, postgres, rest_catalog
from harness.client import Json
from harness.endpoint import Request, endpoint
from harness.job import submit
from harness.kafka import Kafka
from harness.lake import NAMESPACE, Lake
from harness.proxy import Proxy
from harness.readings import assert_hidden
from harness.s3 import REGION, S3
from harness.server import Server
from harness.source import Encoding, Source
from harness.stores import s3_properties
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, assert_exact, place

FILES = 24


def archived_orders(kafka: Kafka, lake: Lake, files: int = 3) -> Source:
    source = Source("orders", COLUMNS, kafka.topic("orders"), lake, Encoding.APPEND)
    source.archive(place(source, 60)[:50], files=files)
    source.expire_archived()
    return source


@pytest.fixture
def server(cloudless_server: Server) -> Server:
    cloudless_server.start()
    return cloudless_server


@pytest.fixture(scope="module")
def catalog(s3: S3, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with rest_catalog(tmp_path_factory.mktemp("rest"), s3.bucket()) as url:
        yield url


@pytest.fixture
def orders(kafka: Kafka, s3: S3, catalog: str, tmp_path: Path) -> Source:
    lake = Lake(tmp_path / "lake", {"type": "rest", "uri": catalog} | s3_properties(s3))
    del lake.options["warehouse"]
    return archived_orders(kafka, lake, FILES)


@pytest.fixture
def front(catalog: str, orders: Source) -> Iterator[CatalogFront]:
    """Stands between the job and the catalog."""
    answer = CatalogFront(catalog)
    with endpoint(answer) as url:
        orders.lake.options["uri"] = url
        yield answer


@pytest.fixture
def oauth(front: CatalogFront, orders: Source) -> OAuth:
    front.guard = guard = OAuth()
    orders.lake.options["credential"] = guard.credential
    return guard


def test_the_reference_catalog(server: Server, orders: Source) -> None:
    job = submit(server, SPEND, orders)
    assert_exact(job)
    assert job.table("orders")["snapshot"] == str(orders.lake.snapshot_id(orders.lake_name))


def move_to_nested_namespace(orders: Source) -> None:
    namespace = (orders.lake_name, "żółw-1")
    orders.lake.catalog.create_namespace(namespace)
    orders.lake.catalog.rename_table((NAMESPACE, orders.lake_name), (*namespace, "a$b"))
    orders.options["history.table"] = ".".join(["lake", *namespace, "a$b"])


def test_a_nested_namespace(server: Server, orders: Source) -> None:
    move_to_nested_namespace(orders)
    assert_exact(submit(server, SPEND, orders))


@pytest.mark.parametrize("name", ["lake.shop.absent", "lake.absent.orders"])
def test_a_missing_table(server: Server, orders: Source, name: str) -> None:
    orders.options["history.table"] = name
    assert name in submit(server, SPEND, orders).wait_for_failure("not_found")["message"]


def test_warehouse_prefix_and_headers(server: Server, orders: Source, front: CatalogFront) -> None:
    front.prefix = "catalogs/123"
    orders.lake.options |= {"warehouse": "a b&c/d", "header.X-Tenant": "tenant-key-1234"}
    orders.lake.options["uri"] += "/"
    assert_exact(submit(server, SPEND, orders))
    assert parse_qs(urlsplit(front.requests[0].path).query) == {"warehouse": ["a b&c/d"]}
    assert {request.headers["X-Tenant"] for request in front.requests} == {"tenant-key-1234"}


def test_a_job_outlasts_an_outage_of_the_catalog(
    server: Server, orders: Source, front: CatalogFront
) -> None:
    front.guard = lambda _: refusal(503, "upgrading")
    job = submit(server, SPEND, orders)
    assert wait_until(lambda: job.status()["error"], "the outage to show")["code"] == "unavailable"
    front.guard = lambda _: None
    assert_exact(job)


def test_a_fixed_token(server: Server, orders: Source, oauth: OAuth) -> None:
    del orders.lake.options["credential"]
    token = orders.lake.options["token"] = oauth.issue()
    assert_exact(submit(server, SPEND, orders))
    oauth.revoke_all()
    refused = submit(server, SPEND, orders, name="refused")
    assert "401" in refused.wait_for_failure("forbidden")["message"]
    assert_hidden(refused, token)


def test_client_credentials(server: Server, orders: Source, oauth: OAuth) -> None:
    job = submit(server, SPEND, orders)
    assert_exact(job)
    assert (oauth.forms[0]["scope"], oauth.refused) == ("catalog", 0)
    assert_hidden(job, oauth.secret, *oauth.expiries)


def test_a_separate_token_server(server: Server, orders: Source, front: CatalogFront) -> None:
    oauth = OAuth("/realm/token")
    front.guard = oauth
    asked = {"scope": "PRINCIPAL_ROLE:ALL read", "audience": "lake", "resource": "urn:lake"}
    with endpoint(lambda request: oauth(request) or refusal(404, "no catalog here")) as url:
        settings = {"credential": oauth.credential, "oauth2-server-uri": f"{url}/realm/token"}
        orders.lake.options |= settings | asked
        assert_exact(submit(server, SPEND, orders))
    assert asked.items() <= oauth.forms[0].items()
    assert {request.method for request in front.requests} == {"GET"}


def test_a_revoked_token_is_replaced(
    server: Server, orders: Source, front: CatalogFront, oauth: OAuth
) -> None:
    def revoke_the_first(request: Request) -> Answer | None:
        if "/tables/" in request.path and not oauth.refused:
            oauth.revoke_all()
        return oauth(request)

    front.guard = revoke_the_first
    job = submit(server, SPEND, orders)
    assert_exact(job)
    assert oauth.refused == 1
    assert_hidden(job, oauth.secret, *oauth.expiries)


def test_a_token_is_replaced_before_it_is_refused(
    server: Server, orders: Source, front: CatalogFront, oauth: OAuth
) -> None:
    def outlast_the_first(request: Request) -> Answer | None:
        answer = oauth(request)
        if request.path.startswith("/v1/config") and len(oauth.expiries) == 1:
            oauth.lifetime_seconds = 3600
            wait_until(lambda: time.time() > max(oauth.expiries.values()), "the token to expire")
        return answer

    oauth.lifetime_seconds = 3
    front.guard = outlast_the_first
    assert_exact(submit(server, SPEND, orders))
    assert len(oauth.expiries) > 1
    assert oauth.refused == 0


def test_a_wrong_client_secret(server: Server, orders: Source, oauth: OAuth) -> None:
    orders.lake.options["credential"] = f"{oauth.client_id}:wrong-secret-1234"
    job = submit(server, SPEND, orders)
    assert job.wait_for_failure("forbidden")["hint"]
    assert_hidden(job, "wrong-secret-1234")


def test_an_issued_token_that_the_catalog_quotes_is_not_shown(
    server: Server, orders: Source, oauth: OAuth
) -> None:
    oauth.lifetime_seconds = 0
    job = submit(server, SPEND, orders)
    job.wait_for_failure("forbidden")
    assert_hidden(job, oauth.secret, *oauth.expiries)


class Vendor:
    """Vends sessions from MinIO's STS. They last at least 15 minutes, so `proxy` ends them."""

    def __init__(self, s3: S3, proxy: Proxy) -> None:
        self.sessions: list[dict[str, str]] = []
        self.first_expiry_ms: int | None = None
        self._s3 = s3
        self._proxy = proxy

    def session(self) -> dict[str, str]:
        s3 = self._s3
        keys = AssumeRoleProvider(
            sts_endpoint=s3.endpoint,
            access_key=s3.access_key,
            secret_key=s3.secret_key,
            region=REGION,
        ).retrieve()
        session = {
            "s3.access-key-id": keys.access_key,
            "s3.secret-access-key": keys.secret_key,
            "s3.session-token": keys.session_token or "",
        }
        if self.first_expiry_ms and not self.sessions:
            session["s3.session-token-expires-at-ms"] = str(self.first_expiry_ms)
        self.sessions.append(session)
        return session

    def in_config(self) -> Json:
        return {"config": self._location() | self.session()}

    def by_prefix(self) -> Json:
        """The longest prefix that fits wins, over `config` too."""
        wrong = {"s3.access-key-id": "wrong", "s3.secret-access-key": "wrong"}
        prefixes = {"s3": wrong, "s3://bucket-": self.session(), "s3://another-bucket/table": wrong}
        listed = [{"prefix": prefix, "config": config} for prefix, config in prefixes.items()]
        return {"config": self._location() | wrong, "storage-credentials": listed}

    def on_data_read(self, react: Callable[[str], Answer | None]) -> None:
        """`react` is given the access key of each request for a data file, one at a time."""
        lock = threading.Lock()

        def intercept(target: str, headers: Message) -> Answer | None:
            (key,) = re.findall(r"Credential=(\w+)", headers["Authorization"])
            with lock:
                return react(key) if target.endswith(".parquet") else None

        self._proxy.intercept = intercept

    def secrets(self) -> list[str]:
        names = ("s3.secret-access-key", "s3.session-token")
        return [session[name] for session in self.sessions for name in names]

    def _location(self) -> dict[str, str]:
        return {"s3.endpoint": self._proxy.endpoint, "client.region": REGION}


@pytest.fixture
def vendor(s3: S3, orders: Source, front: CatalogFront) -> Iterator[Vendor]:
    for key in s3_properties(s3):
        del orders.lake.options[key]
    with Proxy(s3.port) as proxy:
        vending = Vendor(s3, proxy)
        front.vend = vending.in_config
        yield vending


@pytest.mark.parametrize("form", ["in_config", "by_prefix"])
def test_vended_credentials(
    server: Server, orders: Source, front: CatalogFront, vendor: Vendor, form: str
) -> None:
    front.vend = getattr(vendor, form)
    job = submit(server, SPEND, orders)
    assert_exact(job)
    assert_hidden(job, *vendor.secrets())


def s3_refusal(status: int, code: str, token: str = "") -> Answer:
    """S3 quotes the token that it refuses."""
    return status, f"<Error><Code>{code}</Code><Token-0>{token}</Token-0></Error>".encode()


@pytest.mark.parametrize(("status", "code"), [(400, "ExpiredToken"), (403, "InvalidAccessKeyId")])
def test_credentials_that_end_during_a_read_are_replaced(
    server: Server, orders: Source, oauth: OAuth, vendor: Vendor, status: int, code: str
) -> None:
    reads: list[str] = []

    def end_the_first_session(key: str) -> Answer | None:
        reads.append(key)
        if len(reads) == FILES // 2:
            oauth.revoke_all()
        has_ended = key == reads[0] and len(reads) >= FILES // 2
        return s3_refusal(status, code) if has_ended else None

    vendor.on_data_read(end_the_first_session)
    assert_exact(submit(server, SPEND, orders))
    assert reads[-1] != reads[0]


def test_credentials_are_replaced_when_they_say_that_they_expire(
    server: Server, orders: Source, vendor: Vendor
) -> None:
    expiry_ms = vendor.first_expiry_ms = int(time.time() + 3) * 1000
    reads: list[str] = []

    def outlast_the_first_session(key: str) -> None:
        wait_until(lambda: time.time() * 1000 > expiry_ms, "the session to expire")
        reads.append(key)

    vendor.on_data_read(outlast_the_first_session)
    assert_exact(submit(server, SPEND, orders))
    assert set(reads) - {vendor.sessions[0]["s3.access-key-id"]}


def test_vended_credentials_that_never_work_fail_the_job_and_are_not_shown(
    server: Server, orders: Source, vendor: Vendor
) -> None:
    def refuse(key: str) -> Answer:
        (session,) = (s for s in vendor.sessions if s["s3.access-key-id"] == key)
        return s3_refusal(403, "InvalidToken", session["s3.session-token"])

    vendor.on_data_read(refuse)
    job = submit(server, SPEND, orders)
    job.wait_for_failure("forbidden")
    assert_hidden(job, *vendor.secrets())


def sign_for(service: str, orders: Source, front: CatalogFront) -> dict[str, str]:
    """Return the catalog's options that hold the keys."""
    front.guard = guard = SigV4(service, "eu-west-1")
    orders.lake.options |= {
        "rest.sigv4-enabled": "true",
        "rest.signing-name": service,
        "rest.signing-region": "eu-west-1",
    }
    keys = guard.credentials
    return {
        "rest.access-key-id": keys.access_key,
        "rest.secret-access-key": keys.secret_key,
        "rest.session-token": keys.token,
    }


ARN = "arn:aws:s3tables:eu-west-1:123456789012:bucket/lake"


@pytest.mark.parametrize(
    ("service", "warehouse", "prefix"),
    [("glue", "123456789012", "catalogs/123456789012"), ("s3tables", ARN, quote(ARN, safe=""))],
    ids=["glue", "s3tables"],
)
def test_sigv4(
    server: Server, orders: Source, front: CatalogFront, service: str, warehouse: str, prefix: str
) -> None:
    move_to_nested_namespace(orders)
    keys = sign_for(service, orders, front)
    orders.lake.options |= keys | {"warehouse": warehouse}
    front.prefix = prefix
    assert_exact(submit(server, SPEND, orders))
    orders.lake.options["rest.secret-access-key"] = "wrong-key-1234"
    refused = submit(server, SPEND, orders, name="refused")
    assert "403" in refused.wait_for_failure("forbidden")["message"]
    assert_hidden(
        refused, "wrong-key-1234", keys["rest.secret-access-key"], keys["rest.session-token"]
    )


def test_sigv4_with_keys_from_the_environment(
    cloudless_server: Server, orders: Source, front: CatalogFront
) -> None:
    for option, value in sign_for("glue", orders, front).items():
        cloudless_server.environment[option.replace("rest.", "aws_").replace("-", "_").upper()] = (
            value
        )
    cloudless_server.start()
    assert_exact(submit(cloudless_server, SPEND, orders))


@pytest.fixture(scope="module")
def database() -> Iterator[Postgres]:
    with postgres() as running:
        yield running


def login(scheme: str, database: Postgres, password: str) -> dict[str, str]:
    if scheme.startswith("jdbc"):
        uri = f"{scheme}://{database.database}"
        return {"uri": uri, "jdbc.user": database.user, "jdbc.password": password}
    return {"uri": f"{scheme}://{database.user}:{quote(password, safe='')}@{database.database}"}


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg2", "jdbc:postgresql"])
def test_postgresql(
    server: Server, kafka: Kafka, database: Postgres, tmp_path: Path, scheme: str
) -> None:
    lake = Lake(tmp_path / "lake", login("postgresql+psycopg2", database, database.password))
    orders = archived_orders(kafka, lake)
    lake.options |= login(scheme, database, database.password)
    assert_exact(submit(server, SPEND, orders))

    lake.options |= login(scheme, database, "wrong/password-1234")
    refused = submit(server, SPEND, orders, name="refused")
    assert "authentication" in refused.wait_for_failure("forbidden")["message"]
    assert_hidden(refused, "password-1234", database.password.partition("/")[2])
