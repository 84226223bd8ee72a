"""A reader reaches its own views and learns nothing of others, whichever way it asks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.client import Client
from harness.events import changes
from harness.job import Job
from harness.kafka import Kafka
from harness.keys import create_key
from harness.mcp_clients import Call, Endpoint, answer_of, python_session
from harness.scenario import shared_scenario
from harness.server import Server, run_cli
from models.shop import open_shop

GRANTS = {"one-view": "shop.spend", "whole-job": "shop"}
READABLE = {"one-view": ["spend"], "whole-job": ["amounts", "people", "spend"]}
# The other job's name starts with the granted one's, which must not be enough.
OTHER_JOB = "shop_private"
FORBIDDEN = {
    "one-view": ["shop.people", "shop.absent", f"{OTHER_JOB}.spend", "absent.spend"],
    "whole-job": [f"{OTHER_JOB}.spend", f"{OTHER_JOB}.absent", "absent.spend"],
}


@dataclass(frozen=True)
class Site:
    shop: Job
    keys: dict[str, str]

    def client(self, reader: str) -> Client:
        return self.shop.server.client.with_key(self.keys[reader])


@pytest.fixture(scope="module")
def site(binary: Path, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    directory = tmp_path_factory.mktemp("roles")
    config = directory / "thawline.toml"
    config.touch()
    keys = {reader: create_key(config, reader, grant) for reader, grant in GRANTS.items()}
    admin = {"THAWLINE_ADMIN_KEY": "admin:open-sesame-0123456789"}
    with shared_scenario(kafka, Server(directory, ["--config", str(config)], admin)) as scenario:
        open_shop(scenario, OTHER_JOB)
        yield Site(open_shop(scenario), keys)


def path_of(qualified_view: str) -> str:
    return "/v1/jobs/{}/views/{}".format(*qualified_view.split("."))


def tool_calls(qualified_view: str) -> list[Call]:
    return [
        ("describe_view", {"view": qualified_view}),
        ("lookup", {"view": qualified_view}),
        ("query", {"sql": f"SELECT * FROM {qualified_view}"}),
    ]


@pytest.mark.parametrize("reader", GRANTS)
def test_a_reader_reads_its_views(site: Site, reader: str) -> None:
    client = site.client(reader)
    for view in READABLE[reader]:
        rows = site.shop.rows(view)
        assert client.get(path_of(f"shop.{view}")).json()["rows"] == len(rows)
        assert client.get(f"{path_of(f'shop.{view}')}/rows").json()["rows"] == rows
        # The other job's view of this name makes nothing ambiguous for one who cannot see it.
        assert client.query(f"SELECT * FROM {view}").json()["rows"] == rows
        with changes(client, "shop", view) as stream:
            stream.read_until_equal(rows)


@pytest.mark.parametrize("reader", GRANTS)
def test_other_views_are_forbidden_whether_they_exist_or_not(site: Site, reader: str) -> None:
    client = site.client(reader)
    # A statement that an admin has just run must not be served from its prepared plan.
    for view in FORBIDDEN[reader]:
        site.shop.server.client.query(f"SELECT * FROM {view}")
        client.query(f"SELECT * FROM {view}").error(403, "forbidden")
        for suffix in ("", "/rows", "/rows?no_such_column=1", "/changes"):
            client.get(path_of(view) + suffix).error(403, "forbidden")
    for job in (OTHER_JOB, "absent"):
        client.get(f"/v1/jobs/{job}").error(403, "forbidden")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT name FROM shop.spend JOIN shop.people ON id = customer",
        "SELECT total FROM shop.spend WHERE customer IN (SELECT id FROM shop.people)",
        "SELECT (SELECT MAX(name) FROM shop.people) FROM shop.spend",
        "SELECT customer FROM shop.spend UNION ALL SELECT id FROM shop.people",
        "WITH spend AS (SELECT * FROM shop.people) SELECT * FROM spend",
        "SELECT * FROM shop.people AS spend",
        "SELECT nme FROM shop.people",
    ],
)
def test_no_part_of_a_query_reaches_another_view(site: Site, sql: str) -> None:
    site.shop.server.client.query(sql)
    site.client("one-view").query(sql).error(403, "forbidden")


def test_a_bare_name_is_sought_only_among_readable_views(site: Site) -> None:
    site.shop.server.client.query("SELECT * FROM people")
    hidden, absent = (
        site.client("one-view").query(f"SELECT * FROM {v}") for v in ("people", "peple")
    )
    absent.error(404, "not_found")
    assert "people" not in absent.text
    assert hidden.text == absent.text.replace("peple", "people")


def test_hints_do_not_name_what_a_reader_cannot_see(site: Site) -> None:
    client = site.client("one-view")
    for answer in (
        client.query("SELECT * FROM shop.peple"),
        client.query("SELECT * FROM shop_privat.spend"),
        client.get("/v1/jobs/shop/views/peple/rows"),
        client.get("/v1/jobs/shop_privat"),
    ):
        answer.error(403, "forbidden")
        assert "people" not in answer.text
        assert OTHER_JOB not in answer.text


@pytest.mark.parametrize("reader", GRANTS)
def test_mcp_enforces_the_same_role(site: Site, reader: str) -> None:
    allowed = [("list_views", {}), *tool_calls("shop.spend")]
    refused = [call for view in FORBIDDEN[reader] for call in tool_calls(view)]
    endpoint = Endpoint(site.shop.server.url, site.keys[reader])
    results = python_session(endpoint, allowed + refused).results
    listing, _, looked_up, queried = map(answer_of, results[: len(allowed)])
    assert listing == site.client(reader).get("/v1/views").json()
    assert looked_up["rows"] == queried["rows"] == site.shop.rows("spend")
    codes = {answer_of(r, is_error=True)["error"]["code"] for r in results[len(allowed) :]}
    assert codes == {"forbidden"}


@pytest.mark.parametrize("reader", GRANTS)
def test_listings_show_only_what_may_be_read(site: Site, reader: str) -> None:
    client = site.client(reader)
    views = client.get("/v1/views").json()["views"]
    assert sorted((v["job"], v["name"]) for v in views) == [("shop", v) for v in READABLE[reader]]
    (listed,) = client.get("/v1/jobs").json()["jobs"]
    for status in (listed, client.get("/v1/jobs/shop").json()):
        assert sorted(view["name"] for view in status["views"]) == READABLE[reader]
        for detail in ("tables", "operators"):
            assert bool(status.get(detail)) == (reader == "whole-job")


def test_metrics_show_only_what_may_be_read(site: Site) -> None:
    assert OTHER_JOB in site.shop.server.client.get("/metrics").text
    whole_job, one_view = (site.client(r).get("/metrics") for r in ("whole-job", "one-view"))
    assert (whole_job.status, one_view.status) == (200, 200)
    assert '"shop"' in whole_job.text
    assert OTHER_JOB not in whole_job.text + one_view.text
    assert '"people"' not in one_view.text
    assert '"customers' not in one_view.text


@pytest.mark.parametrize("reader", GRANTS)
def test_a_reader_administers_nothing(site: Site, reader: str) -> None:
    for method, path in [
        ("PUT", "/v1/jobs/shop"),
        ("PUT", "/v1/jobs/new"),
        ("DELETE", "/v1/jobs/shop"),
        ("POST", "/v1/jobs/shop/pause"),
        ("POST", "/v1/jobs/shop/resume"),
        ("POST", "/v1/explain"),
        ("GET", "/v1/jobs/shop/plan"),
    ]:
        site.client(reader).request(method, path).error(403, "forbidden")
    assert site.shop.status()["state"] == "live"


def test_the_sql_command_has_its_key_s_role(site: Site) -> None:
    command = ("sql", "--url", site.shop.server.url, "SELECT name FROM shop.people", "--key")
    assert "Ada" in run_cli(*command, site.keys["whole-job"]).stdout
    refused = run_cli(*command, site.keys["one-view"])
    assert (refused.returncode, refused.stdout) == (1, "")
