"""The MCP tools, through the official Python and TypeScript clients, over HTTP and stdio."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pytest

from harness.client import Json
from harness.job import Job
from harness.kafka import Kafka
from harness.mcp_clients import (
    Call,
    Endpoint,
    Session,
    answer_of,
    python_session,
    typescript_session,
)
from harness.scenario import shared_scenario
from harness.server import Server
from models.shop import open_shop

KEY = "admin:open-sesame-0123456789"
Converse = Callable[[Sequence[Call]], Session]


@pytest.fixture(scope="module")
def shop(binary: Path, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Job]:
    server = Server(tmp_path_factory.mktemp("mcp"), environment={"THAWLINE_ADMIN_KEY": KEY})
    with shared_scenario(kafka, server) as scenario:
        yield open_shop(scenario)


@pytest.fixture(params=["python-http", "python-stdio", "typescript-http", "typescript-stdio"])
def converse(request: pytest.FixtureRequest, shop: Job) -> Converse:
    language, transport = request.param.split("-")
    session = python_session if language == "python" else typescript_session
    return partial(session, Endpoint(shop.server.url, KEY, over_stdio=transport == "stdio"))


def timeless(answer: Json) -> Json:
    """Staleness differs from one call to the next, so only its presence is compared."""
    return answer | {"staleness_ms": "staleness_ms" in answer}


def test_tools_answer_what_http_answers(shop: Job, converse: Converse) -> None:
    http = shop.server.client
    joined = (
        "SELECT name, total FROM spend JOIN people ON id = customer WHERE total > $1 ORDER BY 1"
    )
    cursor = shop.read("spend", _limit=2).json()["next_cursor"]
    written = shop.sources[0].topic.positions()
    cases: list[tuple[str, Json, Json]] = [
        ("list_views", {}, http.get("/v1/views").json()),
        (
            "describe_view",
            {"job": "shop", "view": "spend"},
            http.get(f"{shop.path}/views/spend").json(),
        ),
        ("describe_view", {"view": "shop.people"}, http.get(f"{shop.path}/views/people").json()),
        (
            "lookup",
            {"job": "shop", "view": "spend", "where": {"customer": 1}},
            shop.read("spend", customer=1).json(),
        ),
        (
            "lookup",
            {"view": "shop.people", "where": {"name": ["Ada", "Di's"]}, "wait_for": written},
            shop.read("people", name=["Ada", "Di's"]).json(),
        ),
        (
            "lookup",
            {"view": "shop.spend", "limit": 2, "cursor": cursor, "max_staleness_ms": 60_000},
            shop.read("spend", _limit=2, _cursor=cursor).json(),
        ),
        ("query", {"sql": joined, "params": [100]}, http.query(joined, 100).json()),
        (
            "query",
            {"sql": joined, "params": [0], "limit": 1},
            http.query(joined, 0, limit=1).json(),
        ),
    ]
    session = converse([(name, arguments) for name, arguments, _ in cases])
    for (name, arguments, expected), result in zip(cases, session.results, strict=True):
        assert timeless(answer_of(result)) == timeless(expected), (name, arguments)

    tools = {tool["name"]: tool for tool in session.tools}
    assert set(tools) == {"list_views", "describe_view", "lookup", "query"}
    assert all(tool["description"] for tool in tools.values())
    assert all(tool["annotations"]["readOnlyHint"] for tool in tools.values())
    assert tools["query"]["inputSchema"]["required"] == ["sql"]


def test_errors_carry_a_hint_to_act_on(shop: Job, converse: Converse) -> None:
    unwritten = f"{shop.sources[0].topic.name}:0:99"
    misspelt = "SELECT totl FROM shop.spend"
    cases: list[tuple[str, Json, str, str]] = [
        ("query", {"sql": misspelt}, "invalid_sql", "total"),
        ("query", {"sql": "SELECT * FROM shop.spnd"}, "not_found", "spend"),
        (
            "query",
            {"sql": "SELECT 1 FROM spend", "wait_for": unwritten, "timeout_ms": 20},
            "too_stale",
            "",
        ),
        ("query", {}, "bad_request", "sql"),
        ("describe_view", {"view": "shop.spnd"}, "not_found", "spend"),
        ("lookup", {"view": "shp.spend"}, "not_found", "shop"),
        ("lookup", {"view": "shop.spend", "where": {"custmer": 1}}, "bad_request", "customer"),
        ("lookup", {"view": "shop.spend", "where": {"customer": "x"}}, "bad_request", "BIGINT"),
        ("lookup", {"view": "shop.spend", "customer": 1}, "bad_request", "where"),
    ]
    results = converse([(name, arguments) for name, arguments, _, _ in cases]).results
    errors = [answer_of(result, is_error=True)["error"] for result in results]
    for (_, arguments, code, advice), error in zip(cases, errors, strict=True):
        assert error["code"] == code, (arguments, error)
        assert error["hint"], (arguments, error)
        assert advice in error["message"] + error["hint"], (arguments, error)
    assert errors[0] == shop.server.client.query(misspelt).error(400, "invalid_sql")


def test_a_description_is_enough_to_ask_well(shop: Job) -> None:
    http = shop.server.client
    calls = [("describe_view", {"view": f"shop.{view}"}) for view in ("spend", "people", "amounts")]
    endpoint = Endpoint(shop.server.url, KEY)
    results = python_session(endpoint, calls).results
    spend, people, amounts = map(answer_of, results)
    assert spend["comment"] == "What each customer has paid"
    assert (spend["key"], spend["indexes"], spend["rows"]) == (["customer"], [["total"]], 5)
    assert spend["staleness_ms"] >= 0
    assert people["columns"][2] == {"name": "region", "type": "STRING", "comment": "Sales area"}
    assert not amounts["key"]
    examples = [view["example"] for view in (spend, people, amounts)]
    lookups = python_session(endpoint, [("lookup", e["lookup"]) for e in examples]).results
    for example, lookup in zip(examples, lookups, strict=True):
        assert example["row"] in answer_of(lookup)["rows"]
        assert example["row"] in http.query(example["sql"], *example["params"]).json()["rows"]
