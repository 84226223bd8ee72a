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
CLUSTER = ("--values", CHART / "ci/cluster-values.yaml")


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
    values = {"fullnameOverride": "n" * 80, "jobs": {"shop": {"sql": "x"}}}
    objects = render(*CLUSTER, values=values)
    assert len(objects["StatefulSet"][0]["metadata"]["name"]) <= 52
    names = [(kind, each["metadata"]["name"]) for kind in objects for each in objects[kind]]
    assert len(set(names)) == len(names)
    assert max(len(name) for _, name in names) <= 63


def named(objects: dict[str, list[Json]], kind: str, suffix: str) -> Json:
    (found,) = (each for each in objects[kind] if each["metadata"]["name"].endswith(suffix))
    return found


def pod_of(objects: dict[str, list[Json]], component: str) -> Json:
    template: Json = named(objects, "Deployment", component)["spec"]["template"]
    return template


def file_of(objects: dict[str, list[Json]], suffix: str) -> Json:
    return tomllib.loads(named(objects, "ConfigMap", suffix)["data"]["thawline.toml"])


def test_there_is_no_cluster_unless_asked_for() -> None:
    assert not {"Deployment", "NetworkPolicy"} & render().keys()
    assert "bootstrap_cluster" not in config_of(render())
    elsewhere = {"checkpoint_url": "s3://bucket", "bootstrap_cluster": "scheduler.example:50050"}
    objects = render(values={"config": elsewhere})
    assert "Deployment" not in objects
    assert elsewhere.items() <= config_of(objects).items()


def test_the_policies_can_be_switched_off() -> None:
    objects = render(*CLUSTER, "--set", "bootstrapCluster.networkPolicy.enabled=false")
    assert "NetworkPolicy" not in objects


def test_executors_get_what_the_server_has_except_its_keys() -> None:
    key = {"id": "agent", "secret_sha256": "ab" * 32, "role": "admin"}
    log = {"name": "THAWLINE_LOG", "value": "debug"}
    keys = [{"name": f"THAWLINE_{name}", "value": "hidden"} for name in ("KEYS", "TLS__KEY")]
    items = [{"key": "ca.crt", "path": "ca.crt"}]
    volume = {"name": "ca", "secret": {"secretName": "certificate", "items": items}}
    mount = {"name": "ca", "mountPath": "/etc/ca"}
    values = {
        "config": {"keys": [key]},
        "tls": {"existingSecret": "certificate"},
        "extraEnv": [log, *keys],
        "extraVolumes": [volume],
        "extraVolumeMounts": [mount, {"name": "tls", "mountPath": "/etc/again"}],
        "podLabels": {
            "azure.workload.identity/use": "true",
            "app.kubernetes.io/component": "server",
        },
    }
    objects = render(*CLUSTER, values=values)
    server = objects["StatefulSet"][0]["spec"]["template"]["spec"]
    executor, scheduler = pod_of(objects, "executor"), pod_of(objects, "scheduler")

    shared = ("checkpoint_url", "checkpoint_options", "log_format")
    settings = file_of(objects, "thawline")
    assert file_of(objects, "executor") == {name: settings[name] for name in shared}
    (container,) = executor["spec"]["containers"]
    assert container["env"][1:] == [log]
    assert container["envFrom"] == server["containers"][0]["envFrom"]
    assert container["volumeMounts"][3:] == [mount]
    config, _, _, *extra = executor["spec"]["volumes"]
    assert config["configMap"]["name"] == "views-thawline-executor"
    assert extra == [volume]
    assert executor["spec"]["serviceAccountName"] == server["serviceAccountName"]
    assert executor["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert executor["metadata"]["labels"]["app.kubernetes.io/component"] == "executor"
    assert "thawline-keys" not in json.dumps(executor)

    assert not {"env", "envFrom"} & scheduler["spec"]["containers"][0].keys()
    assert scheduler["spec"]["volumes"] == [{"name": "tmp", "emptyDir": {}}]
    assert "serviceAccountName" not in scheduler["spec"]


def test_executors_restart_only_for_settings_that_they_read() -> None:
    def executor(setting: str) -> Json:
        return pod_of(render(*CLUSTER, "--set", setting), "executor")

    before = executor("bootstrapCluster.executor.replicaCount=0")
    assert executor("config.memory=1GiB") == before
    assert executor("config.checkpoint_options.aws_region=us-east-1") != before


@pytest.mark.parametrize(("size", "expected"), [("", {}), ("10Gi", {"sizeLimit": "10Gi"})])
def test_scratch_without_a_claim_is_an_empty_dir(size: str, expected: Json) -> None:
    values = {"bootstrapCluster": {"executor": {"scratch": {"claim": False, "size": size}}}}
    pod = pod_of(render(*CLUSTER, values=values), "executor")
    assert {"name": "data", "emptyDir": expected} in pod["spec"]["volumes"]


@pytest.mark.parametrize(
    ("store", "is_shared"),
    [
        ("/mnt/shared", True),
        ("/mnt/shared/deeper/", True),
        ("/mnt/shared-not", False),
        ("/mnt/shared/own/checkpoints", False),
        ("/mnt/read-only", False),
        ("/var/lib/thawline/checkpoints", False),
    ],
)
def test_a_file_store_must_be_one_that_executors_share(store: str, is_shared: bool) -> None:
    values = {
        "config": {"checkpoint_url": f"file://{store}"},
        "extraVolumes": [
            {"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}},
            {"name": "own", "emptyDir": {}},
        ],
        "extraVolumeMounts": [
            {"name": "own", "mountPath": "/mnt/shared/own"},
            {"name": "shared", "mountPath": "/mnt/shared/"},
            {"name": "shared", "mountPath": "/mnt/read-only", "readOnly": True},
        ],
    }
    result = helm("template", "views", CHART, *CLUSTER, values=values)
    assert (result.returncode == 0) == is_shared, result.stderr
    assert is_shared or "executors cannot share" in result.stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("config.checkpoint_url=", "needs config.checkpoint_url"),
        ("config.bootstrap_cluster=elsewhere:50050", "only one of them"),
        ("config.bootstrap_cluster=http://elsewhere", "bootstrap_cluster"),
        ("bootstrapCluster.executor.replicas=3", "replicas"),
        ("bootstrapCluster.executor.tasks=0", "tasks"),
        ("bootstrapCluster.executor.memory=3GiB", "executor.resources.limits.memory"),
        ("bootstrapCluster.executor.scratch.size=", "scratch.size"),
        ("secrets.existingSecret=thawline-keys", 'give executors "admin-key"'),
        ("extraEnvFrom[0].secretRef.name=thawline-keys", 'give executors "admin-key"'),
        (
            "extraEnv[0].valueFrom.secretKeyRef.name=thawline-keys,"
            "extraEnv[0].valueFrom.secretKeyRef.key=metrics-key",
            'give executors "metrics-key"',
        ),
        ("tls.existingSecret=pair,extraVolumes[0].secret.secretName=pair", 'executors "tls.key"'),
        (
            "extraVolumes[0].projected.sources[0].secret.name=thawline-keys",
            'give executors "admin-key"',
        ),
    ],
)
def test_a_mistake_in_the_cluster_is_refused(setting: str, message: str) -> None:
    result = helm("template", "views", CHART, *CLUSTER, "--set", setting)
    assert result.returncode != 0
    assert message in result.stderr
