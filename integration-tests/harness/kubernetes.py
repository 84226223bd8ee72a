"""A real kube-apiserver and etcd on loopback, with no controllers and no nodes, and Helm."""

import json
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.certificates import Authority
from harness.client import Client, Json
from harness.daemon import daemon
from harness.environment import LOOPBACK, REPOSITORY, child_environment, free_ports
from harness.tools import conda_program
from harness.waiting import wait_until

CHART = REPOSITORY / "helm/thawline"
HELM_3, HELM_4 = "kubernetes-helm=3.15.1", "kubernetes-helm=4.2.0"
GROUPS = {
    "deployments": "apis/apps/v1",
    "ingresses": "apis/networking.k8s.io/v1",
    "jobs": "apis/batch/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "servicemonitors": "apis/monitoring.coreos.com/v1",
    "statefulsets": "apis/apps/v1",
}
# It takes any content, so the operator's own schema is not checked.
SERVICE_MONITORS = {
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def helm(
    *arguments: str | Path,
    values: Json | None = None,
    package: str = HELM_4,
    kubeconfig: Path = Path("/dev/null"),
) -> subprocess.CompletedProcess[str]:
    """Never sees the caller's own cluster. `values` override those of any file."""
    inherited = {
        name: value
        for name, value in child_environment().items()
        if not name.startswith(("HELM_", "KUBERNETES_"))
    }
    return subprocess.run(
        [conda_program(package, "helm"), *arguments, *(["--values", "-"] if values else [])],
        env=inherited | {"KUBECONFIG": str(kubeconfig)},
        input=json.dumps(values),
        capture_output=True,
        text=True,
        check=False,
    )


@dataclass(frozen=True)
class Namespace:
    api: Client
    kubeconfig: Path
    name: str

    def path(self, kind: str, name: str = "") -> str:
        return f"/{GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{kind}/{name}".rstrip("/")

    def get(self, kind: str, name: str) -> Json:
        return self.api.get(self.path(kind, name)).json()

    def all(self, kind: str, labels: dict[str, str] | None = None) -> list[Json]:
        selector = ",".join(f"{key}={value}" for key, value in (labels or {}).items())
        items: list[Json] = self.api.get(self.path(kind), labelSelector=selector).json()["items"]
        return items

    def create(self, kind: str, content: Json) -> Json:
        return _create(self.api, self.path(kind), content)

    def secret(self, name: str, entries: dict[str, str]) -> None:
        self.create("secrets", {"metadata": {"name": name}, "stringData": entries})

    def set_status(self, kind: str, name: str, status: Json) -> None:
        path, body = f"{self.path(kind, name)}/status", json.dumps({"status": status})
        self.api.request("PATCH", path, body, "application/merge-patch+json").json()


@dataclass(frozen=True)
class Kubernetes:
    api: Client
    kubeconfig: Path

    def namespace(self) -> Namespace:
        """A new one, which admits only pods that meet the restricted security standard."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"generateName": "test-", "labels": labels}
        made = _create(self.api, "/api/v1/namespaces", {"metadata": metadata})
        namespace = Namespace(self.api, self.kubeconfig, made["metadata"]["name"])
        namespace.create("serviceaccounts", {"metadata": {"name": "default"}})
        return namespace


@contextmanager
def control_plane(directory: Path) -> Iterator[Kubernetes]:
    port, etcd_port, peer_port = free_ports(3)
    etcd_url, peer_url = (f"http://{LOOPBACK}:{each}" for each in (etcd_port, peer_port))
    authority, token = Authority(directory), secrets.token_hex(16)
    identity = authority.issue("apiserver")
    (directory / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    api = Client(f"https://{LOOPBACK}:{port}", f"Bearer {token}", ca=authority.certificate)
    etcd: list[str | Path] = [
        conda_program("etcd", "etcd"),
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]
    apiserver: list[str | Path] = [
        conda_program("kubernetes-server=1.34.3", "kube-apiserver"),
        f"--etcd-servers={etcd_url}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        # The default one refuses to advertise loopback.
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        f"--tls-cert-file={identity.certificate}",
        f"--tls-private-key-file={identity.key}",
        f"--service-account-issuer={api.url}",
        f"--service-account-key-file={identity.certificate}",
        f"--service-account-signing-key-file={identity.key}",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
    ]
    with (
        daemon(etcd, directory, lambda: Client(etcd_url).get("/health").status == 200),
        daemon(apiserver, directory, lambda: api.get("/readyz").status == 200),
    ):
        _create(api, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", SERVICE_MONITORS)
        wait_until(lambda: api.get(f"/{GROUPS['servicemonitors']}").status == 200, "the new kind")
        yield Kubernetes(api, _write_kubeconfig(directory, api, token))


def _create(api: Client, path: str, content: Json) -> Json:
    strictly = f"{path}?fieldValidation=Strict"
    return api.request("POST", strictly, json.dumps(content), "application/json").json(201)


def _write_kubeconfig(directory: Path, api: Client, token: str) -> Path:
    cluster = {"server": api.url, "certificate-authority": str(api.ca)}
    content = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path = directory / "kubeconfig"
    path.touch(0o600)
    path.write_text(json.dumps(content))
    return path
