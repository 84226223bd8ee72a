"""The chart against a real API server, with the binary run as its pods would run it."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from harness.certificates import Authority
from harness.client import Json
from harness.job import Job, script
from harness.kubernetes import CHART, Kubernetes, control_plane
from harness.proxy import Proxy
from harness.release import FULL_NAME, Release
from harness.s3 import S3
from harness.source import Source
from harness.stores import no_cloud
from harness.waiting import wait_until
from models.orders import SPEND, assert_exact, place, spend

ADMIN_KEY = "admin:a-secret-for-the-chart-tests"
# Jobs hold the release until a server runs, so they have tests of their own.
WITHOUT_JOBS = [
    file
    for file in [CHART / "values.yaml", *sorted(CHART.glob("ci/*-values.yaml"))]
    if not yaml.safe_load(file.read_text()).get("jobs")
]


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kubernetes]:
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


@pytest.fixture
def release(binary: Path, kubernetes: Kubernetes, tmp_path: Path) -> Iterator[Release]:
    namespace = kubernetes.namespace()
    namespace.secret("thawline-keys", {"admin-key": ADMIN_KEY})
    with Release(namespace, tmp_path / "release") as release:
        yield release


def scenario(name: str) -> tuple[Path, str, Path]:
    return CHART, "--values", CHART / f"ci/{name}-values.yaml"


def shop(orders: Source, statements: str = SPEND) -> Json:
    return {"jobs": {"shop": {"sql": script(statements, orders), "wait": True}}}


def shop_on(release: Release, ordinal: int, orders: Source) -> Job:
    server = release.pods[ordinal].server
    wait_until(lambda: server.client.get("/v1/jobs/shop").status == 200, "the job to be known")
    return Job(server, "shop", [orders])


@pytest.mark.parametrize("file", WITHOUT_JOBS, ids=lambda file: file.name)
def test_install_upgrade_and_uninstall(release: Release, file: Path, tmp_path: Path) -> None:
    namespace = release.namespace
    release.must("install", CHART, "--values", file)
    before = release.statefulset()["template"]["metadata"]["annotations"]["checksum/config"]

    newer = shutil.copytree(CHART, tmp_path / "newer")
    metadata = yaml.safe_load((newer / "Chart.yaml").read_text())
    (newer / "Chart.yaml").write_text(
        yaml.safe_dump(metadata | {"version": "99.0.0", "appVersion": "99.0.0"})
    )
    release.must("upgrade", newer, "--values", file, "--set", "config.memory=1GiB")
    pod = namespace.create("pods", release.pod_template(f"{FULL_NAME}-0"))
    assert pod["spec"]["containers"][0]["image"] == "thawline:99.0.0"
    assert pod["metadata"]["annotations"]["checksum/config"] != before

    services = [namespace.get("services", name) for name in (FULL_NAME, f"{FULL_NAME}-headless")]
    assert [len(namespace.all("pods", each["spec"]["selector"])) for each in services] == [1, 1]
    for monitor in namespace.all("servicemonitors"):
        assert len(namespace.all("services", monitor["spec"]["selector"]["matchLabels"])) == 1
    assert release.statefulset()["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Retain"
    release.must("uninstall")
    assert namespace.all("statefulsets") == []


def test_the_defaults_serve_once_the_secret_in_the_notes_exists(release: Release) -> None:
    assert f"create secret generic {FULL_NAME}-auth" in release.must("install", CHART)
    release.namespace.secret(f"{FULL_NAME}-auth", {"admin-key": ADMIN_KEY})
    release.roll_out()
    release.must("test")
    client = release.pods[0].client
    assert client.get("/v1/jobs").json() == {"jobs": []}
    client.with_key("admin:wrong").get("/v1/jobs").error(401, "unauthorized")


def test_a_job_in_values_is_submitted_tested_and_kept(release: Release, orders: Source) -> None:
    kafka = {"TOPIC": orders.topic.name, "BROKERS": orders.topic.kafka.address}
    release.namespace.secret("thawline-kafka", kafka)
    place(orders, 100)
    assert "thawline get 'shop.spend' 'customer=3'" in release.must("install", *scenario("jobs"))
    assert shop_on(release, 0, orders).status()["state"] == "live"
    release.must("test")
    assert str(spend(orders.topic.records)[3][2]) in release.hook_log
    selector = release.namespace.get("services", FULL_NAME)["spec"]["selector"]
    assert len(release.namespace.all("pods")) == 2
    assert release.namespace.all("pods", selector) == []

    first = release.pods[0]
    release.must("upgrade", *scenario("jobs"), "--set", "config.limits.queued_queries=7")
    assert release.pods[0] is not first
    place(orders, 50)
    job = shop_on(release, 0, orders)
    assert_exact(job)

    job.delete()
    assert release.helm("test").returncode != 0


def test_a_refused_script_fails_the_release_but_not_its_neighbour(
    release: Release, orders: Source
) -> None:
    values = shop(orders)
    values["jobs"]["broken"] = {"sql": script(SPEND.replace("cents", "cnts"), orders)}
    assert release.helm("install", *scenario("minimal"), values=values).returncode != 0
    assert "cnts" in release.hook_log
    assert shop_on(release, 0, orders).status()["state"] == "live"


def test_an_upgrade_changes_a_job_and_a_rollback_changes_it_back(
    release: Release, orders: Source
) -> None:
    place(orders, 100)
    release.must("install", *scenario("minimal"), values=shop(orders))
    pod, job = release.pods[0], shop_on(release, 0, orders)
    doubled = shop(orders, SPEND.replace("SUM(cents)", "2 * SUM(cents)"))
    release.must("upgrade", *scenario("minimal"), values=doubled)
    assert job.values("spend") == [(c, n, 2 * t) for c, n, t in spend(orders.topic.records)]
    release.must("rollback")
    assert_exact(job)
    assert release.pods[0] is pod


def test_keys_change_without_a_restart(release: Release) -> None:
    release.must("install", *scenario("minimal"))
    release.roll_out()
    pod = release.pods[0]
    scraper = pod.client.with_key("prometheus:its-secret")
    scraper.get("/metrics").error(401, "unauthorized")
    digest = hashlib.sha256(b"its-secret").hexdigest()
    key = {"id": "prometheus", "secret_sha256": digest, "role": "reader", "allow": ["*"]}
    release.must("upgrade", *scenario("minimal"), values={"config": {"keys": [key]}})
    release.roll_out()
    assert release.pods[0] is pod
    wait_until(lambda: scraper.get("/metrics").status == 200, "the key to be reloaded")


def test_probes_hook_and_test_speak_https(release: Release, orders: Source, tmp_path: Path) -> None:
    authority = Authority(tmp_path / "tls")
    identity = authority.issue("server")
    release.ca = authority.certificate
    files = {"tls.crt": identity.certificate, "tls.key": identity.key, "ca.crt": release.ca}
    release.namespace.secret("thawline-tls", {name: f.read_text() for name, f in files.items()})
    place(orders, 1)
    release.must("install", *scenario("tls"), values=shop(orders))
    assert release.pods[0].server.url.startswith("https://")
    release.must("test")
    assert str(spend(orders.topic.records)[0][2]) in release.hook_log


def test_replicas_share_a_job_and_scaling_restarts_none(
    release: Release, orders: Source, s3: S3
) -> None:
    namespace = release.namespace
    namespace.secret("thawline-s3", {k: v for k, v in s3.environment().items() if "KEY" in k})
    options = {"aws_endpoint": s3.endpoint, "aws_allow_http": "true", "aws_region": "us-east-1"}
    config = {"checkpoint_url": s3.bucket().url, "checkpoint_options": options}
    values = shop(orders) | {"config": config}
    place(orders, 100)
    release.must("install", *scenario("replicas"), "--set", "replicaCount=2", values=values)
    first = release.pods[0]
    release.must("upgrade", *scenario("replicas"), values=values)
    assert release.pods[0] is first
    place(orders, 50)
    for ordinal in range(3):
        assert_exact(shop_on(release, ordinal, orders))
    assert "restored a checkpoint" in release.pods[2].server.log()

    (rule,) = namespace.get("ingresses", FULL_NAME)["spec"]["rules"]
    names = [each["metadata"]["name"] for each in namespace.all("services")]
    names.append(f"{FULL_NAME}-2.{release.statefulset()['serviceName']}")
    suffixes = ["", *(f".{namespace.name}{end}" for end in ("", ".svc", ".svc.cluster.local"))]
    client = release.pods[2].client
    for host in [rule["host"], *(f"{name}{suffix}:8470" for name in names for suffix in suffixes)]:
        client.with_headers(Host=host).get("/v1/jobs").json()
    client.with_headers(Host="other.test").get("/v1/jobs").error(403, "forbidden")


def test_a_release_gains_a_store_and_a_replica(release: Release, orders: Source) -> None:
    place(orders, 100)
    shared = yaml.safe_load((CHART / "ci/ephemeral-values.yaml").read_text())
    del shared["persistence"]
    release.must("install", *scenario("minimal"), values=shop(orders))
    # The job is no longer in the values, so it can only come from the first pod's volume.
    release.must("upgrade", CHART, values=shared)
    release.roll_out()
    for ordinal in range(2):
        assert_exact(shop_on(release, ordinal, orders))


def test_pods_without_volumes_restore_their_jobs(release: Release, orders: Source) -> None:
    place(orders, 100)
    release.must("install", *scenario("ephemeral"), values=shop(orders))
    wait_until(lambda: shop_on(release, 0, orders).status()["checkpoint"], "a checkpoint")
    data_dir = release.pods[0].server.data_dir
    release.delete_pod(0)
    release.delete_pod(1)
    assert not data_dir.exists()
    place(orders, 50)
    release.roll_out()
    for ordinal, pod in release.pods.items():
        assert "restored a checkpoint" in pod.server.log()
        assert_exact(shop_on(release, ordinal, orders))


def selected(release: Release, labels: dict[str, str], kind: str = "pods") -> set[str]:
    """Those of this release go by the end of their names."""
    names = (each["metadata"]["name"] for each in release.namespace.all(kind, labels))
    return {name.removeprefix(f"{FULL_NAME}-") for name in names}


def create_pods_and_lookalikes(release: Release) -> None:
    """A pod of each kind, and for each a pod of another release and one of a hook."""
    server = release.pod_template(f"{FULL_NAME}-server")
    for pod in (server, release.cluster_pod("scheduler"), release.cluster_pod("executor")):
        release.namespace.create("pods", pod)
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        for key, value in {"instance": "other", "component": "submit"}.items():
            changed = labels | {f"app.kubernetes.io/{key}": value}
            metadata = {"name": f"{value}-{name}", "labels": changed}
            release.namespace.create("pods", pod | {"metadata": metadata})


def test_a_release_gains_a_cluster_that_the_servers_selectors_miss(release: Release) -> None:
    namespace = release.namespace
    release.must("install", *scenario("replicas"))
    release.must("upgrade", *scenario("replicas"), "--set", "bootstrapCluster.enabled=true")
    create_pods_and_lookalikes(release)

    servers = release.statefulset()
    anti_affinity = servers["template"]["spec"]["affinity"]["podAntiAffinity"]
    (apart,) = anti_affinity["preferredDuringSchedulingIgnoredDuringExecution"]
    for labels in (
        servers["selector"]["matchLabels"],
        apart["podAffinityTerm"]["labelSelector"]["matchLabels"],
        namespace.get("poddisruptionbudgets", FULL_NAME)["spec"]["selector"]["matchLabels"],
        namespace.get("services", FULL_NAME)["spec"]["selector"],
        namespace.get("services", f"{FULL_NAME}-headless")["spec"]["selector"],
    ):
        assert selected(release, labels) == {"server"}
    scraped = namespace.get("servicemonitors", FULL_NAME)["spec"]["selector"]["matchLabels"]
    assert selected(release, scraped, "services") == {"headless"}
    for component in ("scheduler", "executor"):
        selector = namespace.get("deployments", f"{FULL_NAME}-{component}")["spec"]["selector"]
        assert selected(release, selector["matchLabels"]) == {component}
    service = namespace.get("services", f"{FULL_NAME}-scheduler")["spec"]
    assert selected(release, service["selector"]) == {"scheduler"}

    release.must("upgrade", *scenario("replicas"))
    assert namespace.all("deployments") == namespace.all("networkpolicies") == []


def test_each_port_of_the_cluster_admits_only_its_callers(release: Release) -> None:
    release.must("install", *scenario("cluster"))
    create_pods_and_lookalikes(release)
    admitted: dict[tuple[str, str], set[str]] = {}
    for policy in release.namespace.all("networkpolicies"):
        spec = policy["spec"]
        assert spec["policyTypes"] == ["Ingress"]
        (component,) = selected(release, spec["podSelector"]["matchLabels"])
        (container,) = release.cluster_pod(component)["spec"]["containers"]
        names = {port["containerPort"]: port["name"] for port in container["ports"]}
        for rule in spec["ingress"]:
            (port,) = rule["ports"]
            callers = admitted.setdefault((component, names[port["port"]]), set())
            for peer in rule["from"]:
                # Any other field would reach beyond the namespace.
                assert peer.keys() == {"podSelector"}
                callers |= selected(release, peer["podSelector"]["matchLabels"])
    assert admitted == {
        ("scheduler", "scheduler"): {"server", "executor"},
        ("executor", "shuffle"): {"executor"},
        ("executor", "control"): {"scheduler"},
    }


def test_a_job_goes_live_through_the_bootstrap_cluster(
    release: Release, orders: Source, s3: S3, proxy: Proxy, refusing_address: str
) -> None:
    namespace, brokers = release.namespace, orders.topic.kafka.address
    credentials = {k: v for k, v in s3.environment().items() if "KEY" in k}
    namespace.secret("thawline-s3", no_cloud(refusing_address) | credentials)
    namespace.secret("thawline-kafka", {"BROKERS": brokers})
    options = {"aws_endpoint": s3.endpoint, "aws_allow_http": "true", "aws_region": "us-east-1"}
    values = {"config": {"checkpoint_url": s3.bucket().url, "checkpoint_options": options}}
    place(orders, 100)
    orders.archive()
    orders.expire_archived()
    place(orders, 50)
    # The executor can read the backlog only if it has the secret.
    sql = script(SPEND, orders).replace(brokers, "${secret:BROKERS}")
    jobs = {"jobs": {"shop": {"sql": sql, "wait": True}}}

    release.must("install", *scenario("cluster"), values=values)
    with release.scheduler(), release.executor({s3.endpoint: proxy.endpoint}):
        release.must("upgrade", *scenario("cluster"), values=values | jobs)
        job = shop_on(release, 0, orders)
        assert job.status()["state"] == "live"
        assert_exact(job)
    # Only the executor reaches the store through the proxy.
    assert proxy.uploads
    place(orders, 50)
    assert_exact(job)
