"""The server does what its OpenAPI description says, as schemathesis finds."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from harness.environment import LOOPBACK, child_environment
from harness.job import Job, script
from harness.kafka import Kafka
from harness.scenario import shared_scenario
from harness.seeds import seeds
from harness.server import Server
from models.orders import SPEND
from models.shop import open_shop

KEY = "admin:open-sesame-0123456789"
EXAMPLES = 25
# Apart, because administration deletes the job that reads need.
OPERATIONS = {
    "reads": ["--include-method", "GET", "--include-path", "/v1/query"],
    "administration": ["--exclude-method", "GET", "--exclude-path", "/v1/query"],
}
SETTINGS = """
# A job and a view that exist, so that the schemas of real answers are checked.
[parameters]
job = "shop"
view = "spend"
_timeout_ms = 20

[checks]
# 503 is the documented answer to a read that cannot be fresh enough.
not_a_server_error.expected-statuses = ["2xx", "4xx", "503"]
# A schema cannot say which strings are SQL, cursors or positions.
positive_data_acceptance.enabled = false
"""


def with_own_examples(node: Any, own: str) -> Any:
    """Examples name brokers and columns that are not the test's, so its own take their place."""
    if isinstance(node, dict):
        return {key: with_own_examples(value, own) for key, value in node.items()}
    if isinstance(node, list):
        return [with_own_examples(value, own) for value in node]
    if isinstance(node, str) and node.startswith("SELECT "):
        return "SELECT * FROM shop.spend"
    return own if isinstance(node, str) and "'connector'" in node else node


def run_schemathesis(
    job: Job, directory: Path, operations: str, seed: int
) -> subprocess.CompletedProcess[str]:
    description = job.server.client.get("/openapi.json").json()
    own = script(SPEND, job.sources[0])
    (directory / "openapi.json").write_text(json.dumps(with_own_examples(description, own)))
    (directory / "schemathesis.toml").write_text(SETTINGS)
    return subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"),
            *("--url", job.server.url, "--header", f"Authorization: Bearer {KEY}"),
            *OPERATIONS[operations],
            *("--exclude-path-regex", "/changes$", "--phases", "coverage,fuzzing"),
            *("--seed", str(seed), "--max-examples", str(EXAMPLES), "--max-redirects", "0"),
            *("--generation-database", "none", "--suppress-health-check", "all", "--no-color"),
        ],
        cwd=directory,
        env=child_environment({"NO_PROXY": LOOPBACK}),
        capture_output=True,
        text=True,
        check=False,
    )


def test_every_route_is_described(server: Server) -> None:
    paths = server.client.get("/openapi.json").json()["paths"]
    job, view = "/v1/jobs/{job}", "/v1/jobs/{job}/views/{view}"
    assert set(paths[job]) == {"get", "put", "delete"}
    assert set(paths) >= {
        *("/v1/jobs", "/v1/views", "/v1/query", "/v1/explain"),
        *(f"{job}/{action}" for action in ("pause", "resume", "plan", "checkpoints")),
        *(view, f"{view}/rows", f"{view}/changes"),
    }


@pytest.mark.parametrize("operations", OPERATIONS)
@pytest.mark.parametrize("seed", seeds(1))
def test_answers_conform_to_the_description(
    unstarted_server: Server, kafka: Kafka, tmp_path: Path, operations: str, seed: int
) -> None:
    unstarted_server.environment["THAWLINE_ADMIN_KEY"] = KEY
    with shared_scenario(kafka, unstarted_server) as scenario:
        result = run_schemathesis(open_shop(scenario), tmp_path, operations, seed)
    assert result.returncode == 0, result.stdout + result.stderr
