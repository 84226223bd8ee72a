"""What the chart renders and what it refuses, without a cluster."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import yaml

from harness.client import Json
from harness.environment import REPOSITORY
from harness.kubernetes import CHART, HELM_3, HELM_4, helm

SCENARIOS = [CHART / "values.yaml", *sorted(CHART.glob("ci/*-values.yaml"))]


def render(
    *arguments: str | Path, values: Json | None = None, package: str = HELM_4
) -> dict[str, list[Json]]:
    """The objects by kind."""
    result = helm("template", "views", CHART, *arguments, values=values, package=package)
    assert result.returncode == 0, result.stderr
    objects: dict[str, list[Json]] = {}
    for each in filter(None, yaml.safe_load_all(result.stdout)):
        objects.setdefault(each["kind"], []).append(each)
    return objects


def config_of(objects: dict[str, list[Json]]) -> Json:
    return tomllib.loads(objects["ConfigMap"][0]["data"]["thawline.toml"])


@pytest.mark.parametrize("file", SCENARIOS, ids=lambda file: file.name)
def test_helm_3_and_4_lint_and_render_alike(file: Path) -> None:
    for package in (HELM_3, HELM_4):
        result = helm("lint", "--strict", CHART, "--values", file, package=package)
        assert result.returncode == 0, result.stdout
    assert render("--values", file, package=HELM_3) == render("--values", file)


def test_the_defaults_need_a_key_and_make_none() -> None:
    objects = render()
    assert "Secret" not in objects
    (container,) = objects["StatefulSet"][0]["spec"]["template"]["spec"]["containers"]
    source = {"secretKeyRef": {"name": "views-thawline-auth", "key": "admin-key"}}
    assert container["env"] == [{"name": "THAWLINE_ADMIN_KEY", "valueFrom": source}]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    workspace = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]
    assert container["image"] == f"thawline:{workspace['package']['version']}"


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("replicas=2", "replicas"),
        ("auth.existingSecrets=keys", "existingSecrets"),
        ("image.pullPolicy=Sometimes", "pullPolicy"),
        ("config.memroy=1GiB", "memroy"),
        ("config.memory=plenty", "memory"),
        ("config.limits.querytime=1s", "querytime"),
        ("config.checkpoints_kept=1", "checkpoints_kept"),
        ("config.checkpoint_url=bucket/prefix", "checkpoint_url"),
        ("config.secrets.PASSWORD=plain", "secrets"),
        ("config.keys[0].id=agent", "secret_sha256"),
        ("jobs.shop.wait=true", "sql"),
        ("jobs.two words.sql=x", "two words"),
        ("readinessProbe.period=3", "period"),
        ("ingress.enabled=true", "ingress.hosts"),
        ("replicaCount=2", "config.checkpoint_url"),
        ("config.memory=3GiB", "resources.limits.memory"),
        ("resources.limits.memory=2000M", "resources.limits.memory"),
    ],
)
def test_a_mistake_is_refused_by_name(setting: str, named: str) -> None:
    result = helm("template", "views", CHART, "--set", setting)
    assert result.returncode != 0
    assert named in result.stderr


def test_every_value_has_a_comment() -> None:
    lines = (CHART / "values.yaml").read_text().splitlines()
    explained_at = None
    for before, line in zip(["", *lines], lines, strict=False):
        if not (key := re.match(r"( *)\w+:( .)?", line)):
            continue
        # The comment on a block of Kubernetes' own fields covers them all.
        if before.lstrip().startswith("#"):
            explained_at = len(key[1])
        elif explained_at is None or len(key[1]) <= explained_at:
            explained_at = None
            assert not key[2], f"no comment on {line}"


def test_the_config_block_has_the_keys_of_the_server() -> None:
    defaults = tomllib.loads((REPOSITORY / "config/thawline.toml").read_text())
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]["config"]
    assert defaults.keys() - schema["properties"].keys() == {"listen", "data_dir", "secrets"}
    assert defaults["limits"].keys() <= schema["properties"]["limits"]["properties"].keys()


def test_values_reach_the_file_unchanged() -> None:
    config = {
        "checkpoint_url": 's3://bucket/a "b" <c> \\ é',
        "checkpoint_options": {"a.dotted key": "line\nbreak", "aws_allow_http": "true"},
        "limits": {"queued_queries": 0, "change_streams": 10_000_000},
    }
    rendered = config_of(render(values={"config": config}))
    assert json.dumps({k: rendered[k] for k in config}, sort_keys=True) == json.dumps(
        config, sort_keys=True
    )


def test_the_test_looks_up_the_first_view() -> None:
    sql = """-- CREATE MATERIALIZED VIEW old, which isn't used
    /* CREATE MATERIALIZED VIEW older */ create materialized view `first one` AS SELECT 1;
    CREATE MATERIALIZED VIEW second AS SELECT 2;"""
    (pod,) = render(values={"jobs": {"shop": {"sql": sql}}})["Pod"]
    assert "thawline get 'shop.first one' --limit 1" in pod["spec"]["containers"][0]["args"][0]


def test_a_long_name_leaves_room_for_suffixes() -> None:
    objects = render(values={"fullnameOverride": "n" * 80, "jobs": {"shop": {"sql": "x"}}})
    assert len(objects["StatefulSet"][0]["metadata"]["name"]) <= 52
    names = [(kind, each["metadata"]["name"]) for kind in objects for each in objects[kind]]
    assert len(set(names)) == len(names)
    assert max(len(name) for _, name in names) <= 63
