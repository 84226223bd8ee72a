"""The command line, against a running server and on its own."""

import json
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from harness.job import Job, script
from harness.server import Server, run_cli
from harness.source import Source
from models.orders import SPEND, place, spend, spend_of

Cli = Callable[..., CompletedProcess[str]]


@pytest.fixture
def cli(server: Server) -> Cli:
    return lambda *arguments: run_cli(*arguments, environment={"THAWLINE_URL": server.url})


@pytest.fixture
def script_file(orders: Source, tmp_path: Path) -> Path:
    place(orders, 20)
    orders.archive()
    path = tmp_path / "shop.sql"
    path.write_text(script(SPEND, orders))
    return path


def output(result: CompletedProcess[str]) -> str:
    assert result.returncode == 0, result.stderr
    return result.stdout


def complaint(result: CompletedProcess[str]) -> str:
    assert result.returncode > 0, result.stdout
    assert "panicked" not in result.stderr
    return result.stderr


def test_a_job_from_submit_to_delete(
    cli: Cli, server: Server, orders: Source, script_file: Path
) -> None:
    job = Job(server, "shop", [orders])
    output(cli("job", "submit", "shop", script_file, "--wait"))
    assert job.status()["state"] == "live"
    assert "shop" in output(cli("job", "list"))
    assert "live" in output(cli("job", "show", "shop"))
    assert json.loads(output(cli("job", "show", "shop", "--json")))["state"] == "live"

    expected = spend(orders.topic.records)
    assert spend_of(json.loads(output(cli("get", "shop.spend", "--json")))["rows"]) == expected
    one = json.loads(output(cli("get", "shop.spend", "customer=3", "--json")))
    assert spend_of(one["rows"]) == [expected[3]]
    assert str(expected[3][2]) in output(cli("get", "shop.spend", "customer=3"))

    output(cli("job", "pause", "shop"))
    job.wait_for_state("paused")
    output(cli("job", "resume", "shop"))
    job.wait_for_state("live")
    output(cli("job", "delete", "shop"))
    assert json.loads(output(cli("job", "list", "--json"))) == {"jobs": []}


def test_explain_prints_the_plan(cli: Cli, script_file: Path) -> None:
    assert "aggregate" in output(cli("job", "explain", script_file)).lower()


def test_submit_with_wait_fails_with_the_job(cli: Cli, orders: Source, script_file: Path) -> None:
    place(orders, 5)
    orders.topic.delete_records(before=23)
    assert orders.topic.name in complaint(cli("job", "submit", "shop", script_file, "--wait"))


def test_mistakes_exit_non_zero_and_name_the_cause(cli: Cli, script_file: Path) -> None:
    assert "absent.sql" in complaint(cli("job", "submit", "x", script_file.with_name("absent.sql")))
    assert "absent" in complaint(cli("job", "show", "absent"))
    assert "absent" in complaint(cli("get", "absent.spend"))
    script_file.write_text(script_file.read_text().replace("SUM(cents)", "SUM(cent)"))
    assert "cent" in complaint(cli("job", "submit", "shop", script_file))


def test_the_key_comes_from_a_flag_or_the_environment(unstarted_server: Server) -> None:
    key = "admin:open-sesame-0123456789"
    unstarted_server.environment["THAWLINE_ADMIN_KEY"] = key
    unstarted_server.start()
    command = ("job", "list", "--url", unstarted_server.url)
    assert "key" in complaint(run_cli(*command)).lower()
    output(run_cli(*command, "--key", key))
    output(run_cli(*command, environment={"THAWLINE_KEY": key}))


@pytest.mark.usefixtures("binary")
def test_an_unreachable_server_is_named(refusing_address: str) -> None:
    result = run_cli("job", "list", "--url", f"http://{refusing_address}")
    assert refusing_address in complaint(result)


@pytest.mark.usefixtures("binary")
def test_the_demo_runs_with_nothing_external_and_exits_by_itself() -> None:
    printed = output(run_cli("demo", "--exit-after", "3s", "--listen", "127.0.0.1:0"))
    assert "curl" in printed
    assert "http://127.0.0.1:" in printed
    assert "http://127.0.0.1:0/" not in printed
