"""config/thawline.toml names every setting, and each can be set by its variable."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

import pytest

from harness.client import Json
from harness.environment import LOOPBACK, REPOSITORY
from harness.fleet import checkpoint
from harness.job import submit
from harness.s3 import S3
from harness.server import Server, run_cli
from harness.source import Source
from models.orders import SPEND

FILE = REPOSITORY / "config/thawline.toml"
WITH_EXAMPLES = tomllib.loads(re.sub(r"(?m)^# (\w+ = |\[+\w+\]+$)", r"\1", FILE.read_text()))
# These have variables of another form, which test_security.py covers.
OWN_VARIABLES = {"secrets", "keys"}


def flattened(table: Json, prefix: str = "") -> dict[str, Any]:
    settings: Json = {}
    for key, value in table.items():
        if isinstance(value, dict):
            settings |= flattened(value, f"{prefix}{key}.")
        else:
            settings[prefix + key] = value
    return settings


SETTINGS = flattened({k: v for k, v in WITH_EXAMPLES.items() if k not in OWN_VARIABLES})


def variable(key: str) -> str:
    return "THAWLINE_" + key.upper().replace(".", "__")


def refusal(directory: Path, text: str, environment: dict[str, str]) -> str:
    """What the server says of a configuration. A budget that it refuses keeps it from starting."""
    (directory / "thawline.toml").write_text(text)
    arguments = ["--memory", "1B", "--listen", f"{LOOPBACK}:0", "--data-dir", str(directory)]
    result = run_cli(
        "serve", "--config", directory / "thawline.toml", *arguments, environment=environment
    )
    assert result.returncode != 0
    return result.stderr


def test_the_file_works_as_it_is(unstarted_server: Server) -> None:
    unstarted_server.arguments += ["--config", str(FILE)]
    unstarted_server.start()
    assert unstarted_server.client.get("/v1/jobs").json() == {"jobs": []}


@pytest.mark.usefixtures("binary")
@pytest.mark.parametrize("table", ["", "limits", "tls"])
def test_the_file_names_every_key(table: str, tmp_path: Path) -> None:
    message = refusal(tmp_path, f"{table and table + '.'}no_such_key = 1", {})
    expected = set(re.findall(r"`(\w+)`", message.split("expected")[1].split("\n")[0]))
    assert expected == set(WITH_EXAMPLES[table] if table else WITH_EXAMPLES)


@pytest.mark.usefixtures("binary")
@pytest.mark.parametrize("key", [k for k in SETTINGS if not k.startswith("checkpoint_options")])
def test_a_variable_overrides_the_file(key: str, tmp_path: Path) -> None:
    # No setting takes a list of lists, so the file is refused unless the variable replaces it.
    text = "\n".join(f"{k} = {json.dumps([[]] if k == key else v)}" for k, v in SETTINGS.items())
    assert f"wrong at `{key}" in refusal(tmp_path, text, {})
    value = SETTINGS[key]
    environment = {variable(key): value if isinstance(value, str) else json.dumps(value)}
    assert "budget of 1 B is too small" in refusal(tmp_path, text, environment)


def test_variables_override_the_options_of_the_store(
    unstarted_server: Server, s3: S3, orders: Source, refusing_address: str, tmp_path: Path
) -> None:
    config = tmp_path / "thawline.toml"
    config.write_text(f'checkpoint_options.aws_endpoint = "http://{refusing_address}"')
    unstarted_server.arguments += ["--config", str(config)]
    bucket = s3.bucket()
    settings = {
        "log_format": "json",
        "checkpoint_url": bucket.url,
        "checkpoint_options.aws_endpoint": s3.endpoint,
        # A variable's text can look like a boolean or a number.
        "checkpoint_options.aws_allow_http": "true",
        "checkpoint_options.pool_max_idle_per_host": "4",
    }
    unstarted_server.environment |= {k: v for k, v in s3.environment().items() if "KEY" in k}
    unstarted_server.environment |= {variable(key): value for key, value in settings.items()}
    unstarted_server.start()
    checkpoint(submit(unstarted_server, SPEND, orders))
    assert bucket.list("state/")
    assert unstarted_server.terminate() == 0
    events = [json.loads(line) for line in unstarted_server.log().splitlines()]
    assert events
    assert all({"timestamp", "level"} <= event.keys() for event in events)
