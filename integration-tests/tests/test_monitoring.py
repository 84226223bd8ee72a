"""The alert rules and the dashboard in config/, against promtool and a real Prometheus."""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from harness.client import Client, Json
from harness.daemon import daemon
from harness.environment import LOOPBACK, REPOSITORY, free_ports
from harness.fleet import checkpoint
from harness.job import script
from harness.kafka import Kafka
from harness.scenario import shared_scenario
from harness.server import Server
from harness.tools import conda_program, promtool
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, place

ALERTS = REPOSITORY / "config/alerts.yaml"
CASES = Path(__file__).with_name("alert_cases.yaml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((REPOSITORY / "config/grafana-dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
VARIABLES = {"$job": ".+", "$instance": ".+", "$__rate_interval": "1m"}
SELECTOR = r"\b(?:thawline_\w+|process_\w+|up\b)(?:{[^}]*})?"


@dataclass(frozen=True)
class Watched:
    server: Server
    prometheus: Client

    def series(self, expression: str) -> list[Json]:
        for variable, value in VARIABLES.items():
            expression = expression.replace(variable, value)
        answer = self.prometheus.get("/api/v1/query", query=expression).json()
        found: list[Json] = answer["data"]["result"]
        return found


@pytest.fixture(scope="module")
def watched(
    binary: Path, kafka: Kafka, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Watched]:
    """A job with a checkpoint and a failed change, scraped as config/alerts.yaml says to."""
    directory = tmp_path_factory.mktemp("monitoring")
    server = Server(directory / "server", ["--checkpoint-url", (directory / "store").as_uri()])
    with shared_scenario(kafka, server) as scenario:
        orders = scenario.source("orders", COLUMNS)
        place(orders, 10)
        job = scenario.live(SPEND, orders)
        checkpoint(job)
        failing = SPEND.replace("SUM(cents)", "SUM(cents / customer)")
        server.client.submit("shop", script(failing, orders)).json()
        wait_until(lambda: job.status()["change"]["state"] == "failed", "the change to fail")

        scrape = {
            "job_name": "thawline",
            "honor_labels": True,
            "scrape_interval": "500ms",
            "static_configs": [{"targets": [server.url.removeprefix("http://")]}],
        }
        (directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        address = f"{LOOPBACK}:{free_ports(1)[0]}"
        command = [str(conda_program("prometheus", "prometheus")), "--web.listen-address", address]
        watched = Watched(server, Client(f"http://{address}"))
        with daemon(command, directory, lambda: watched.prometheus.get("/-/ready").status == 200):
            wait_until(lambda: watched.series("sum_over_time(up[1m]) > 2"), "enough for a rate")
            yield watched


def run_promtool(*arguments: str | Path, text: str = "") -> None:
    result = subprocess.run(
        [promtool(), *arguments], input=text, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_alerts_fire_when_they_should() -> None:
    run_promtool("check", "rules", ALERTS)
    run_promtool("test", "rules", CASES)


@pytest.mark.parametrize("alert", [rule["alert"] for rule in RULES])
def test_an_alert_has_a_case_and_a_runbook_entry(alert: str) -> None:
    assert f"alertname: {alert}\n" in CASES.read_text()
    assert f"`{alert}`" in (REPOSITORY / "docs/runbook.md").read_text()


def test_the_metrics_follow_the_conventions(watched: Watched) -> None:
    run_promtool("check", "metrics", text=watched.server.client.get("/metrics").text)


def test_all_that_the_alerts_name_is_exported(watched: Watched) -> None:
    for rule in RULES:
        selectors = re.findall(SELECTOR, rule["expr"])
        assert [each for each in selectors if not watched.series(each)] == []
        labels = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
        assert labels <= watched.series(selectors[0])[0]["metric"].keys(), rule["alert"]


def test_only_the_failed_change_meets_its_condition(watched: Watched) -> None:
    met = {rule["alert"] for rule in RULES if watched.series(rule["expr"])}
    # These depend on the machine, and on the reads that waited for the job.
    assert met - {"ThawlineDiskFilling", "ThawlineRequestsFailing"} == {"ThawlineChangeFailed"}


def test_every_panel_has_data_and_the_labels_of_its_legend(watched: Watched) -> None:
    assert TARGETS
    assert [target["expr"] for target in TARGETS if not watched.series(target["expr"])] == []
    for target in TARGETS:
        labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert labels <= watched.series(target["expr"])[0]["metric"].keys(), target["expr"]
    for variable in DASHBOARD["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
            assert match[2] in watched.series(match[1])[0]["metric"]
