"""A release of the chart, whose pods run as local processes.

This stands in for the controllers and the kubelet. Commands, variables, files and probes all come
from the objects in the API server. Only the addresses and the paths of mounts are replaced.
"""

import base64
import os
import re
import shutil
import subprocess
import time
import tomllib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from harness.client import Client, Json
from harness.daemon import daemon, listening_on
from harness.environment import BINARY, LOOPBACK, child_environment, free_ports
from harness.kubernetes import Namespace, helm
from harness.server import Server
from harness.waiting import TIMEOUT_SECONDS, wait_until

NAME = "views"
FULL_NAME = f"{NAME}-thawline"


@dataclass(frozen=True)
class Pod:
    server: Server
    template: Json
    ca: Path | None

    @property
    def client(self) -> Client:
        return replace(self.server.client, ca=self.ca)

    def passes(self, probe: str) -> bool:
        """As the kubelet asks: by address, and without a key."""
        (container,) = self.template["spec"]["containers"]
        request = container[probe]["httpGet"]
        assert request["port"] in [port["name"] for port in container["ports"]]
        url = f"{request['scheme'].lower()}://{urlsplit(self.server.url).netloc}"
        return Client(url, ca=self.ca).get(request["path"]).status == 200


class Release:
    def __init__(self, namespace: Namespace, directory: Path) -> None:
        self.namespace = namespace
        self.pods: dict[int, Pod] = {}
        # The issuer of the server's certificate, if it has one.
        self.ca: Path | None = None
        # What the last hook or test printed.
        self.hook_log = ""
        # Addresses in the pods' arguments and files, and what stands in for each here.
        self.addresses: dict[str, str] = {}
        self._directory = directory
        self._hooks_run: set[str] = set()
        (directory / "bin").mkdir(parents=True)
        (directory / "bin/thawline").symlink_to(BINARY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pod in self.pods.values():
            pod.server.kill()
            print(pod.server.log_tail())

    def helm(
        self, verb: str, *arguments: str | Path, values: Json | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run Helm, and any hook that it waits for."""
        namespace = self.namespace
        command = [verb, NAME, *arguments, "--namespace", namespace.name, "--timeout", "2m"]
        with ThreadPoolExecutor() as pool:
            run = pool.submit(helm, *command, values=values, kubeconfig=namespace.kubeconfig)
            while not run.done():
                self._run_hooks()
                time.sleep(0.1)
        return run.result()

    def must(self, verb: str, *arguments: str | Path, values: Json | None = None) -> str:
        result = self.helm(verb, *arguments, values=values)
        assert result.returncode == 0, f"{result.stderr}\n{self.hook_log}"
        return result.stdout

    def statefulset(self) -> Json:
        spec: Json = self.namespace.get("statefulsets", FULL_NAME)["spec"]
        return spec

    def pod_template(self, name: str) -> Json:
        """The pod that the StatefulSet's controller would create."""
        statefulset = self.statefulset()
        pod: Json = statefulset["template"]
        pod["metadata"]["name"] = name
        for claim in statefulset.get("volumeClaimTemplates", []):
            volume = claim["metadata"]["name"]
            source = {"claimName": f"{volume}-{name}"}
            pod["spec"]["volumes"].append({"name": volume, "persistentVolumeClaim": source})
        return pod

    def cluster_pod(self, component: str) -> Json:
        """A pod of the scheduler's or the executors' Deployment."""
        name = f"{FULL_NAME}-{component}"
        pod: Json = self.namespace.get("deployments", name)["spec"]["template"]
        pod["metadata"]["name"] = name
        return pod

    @contextmanager
    def scheduler(self) -> Iterator[None]:
        """Run it. Pods that start later find it in place of its Service."""
        name = f"{FULL_NAME}-scheduler"
        host = f"{name}.{self.namespace.name}.svc"
        (port,) = self.namespace.get("services", name)["spec"]["ports"]
        with self._run_cluster_pod("scheduler", {host: LOOPBACK}) as ports:
            self.addresses[f"{host}:{port['port']}"] = f"{LOOPBACK}:{ports[port['targetPort']]}"
            yield

    @contextmanager
    def executor(self, addresses: dict[str, str]) -> Iterator[None]:
        """Run one, with `addresses` that are replaced for it alone."""
        with self._run_cluster_pod("executor", addresses):
            yield

    def roll_out(self) -> None:
        """Start each pod that is missing or whose template has changed, and refresh the mounts."""
        for ordinal in range(self.statefulset()["replicas"]):
            template, old = self.pod_template(f"{FULL_NAME}-{ordinal}"), self.pods.get(ordinal)
            if old and old.template == template:
                self._mount(template["metadata"]["name"], template["spec"])
                continue
            if old:
                self.delete_pod(ordinal)
            self._start(ordinal, template)

    def delete_pod(self, ordinal: int) -> None:
        pod = self.pods.pop(ordinal)
        assert pod.server.terminate() == 0
        shutil.rmtree(self._directory / pod.template["metadata"]["name"])

    def _start(self, ordinal: int, template: Json) -> None:
        name, (container,) = template["metadata"]["name"], template["spec"]["containers"]
        localize = self._mount(name, template["spec"])
        verb, *arguments = map(localize, container["args"])
        assert verb == "serve"
        config = tomllib.loads(Path(arguments[arguments.index("--config") + 1]).read_text())
        assert config["listen"] == f"0.0.0.0:{container['ports'][0]['containerPort']}"
        server = Server(self._directory / name, arguments, self._environment(container))
        server.data_dir = Path(config["data_dir"])
        assert server.data_dir.is_relative_to(self._directory), "the data is on no volume"
        pod = self.pods[ordinal] = Pod(server, template, self.ca)
        server.start()
        wait_until(lambda: pod.passes("startupProbe"), f"{name} to start")
        wait_until(lambda: pod.passes("readinessProbe"), f"{name} to be ready")
        assert pod.passes("livenessProbe")

    @contextmanager
    def _run_cluster_pod(
        self, component: str, addresses: dict[str, str]
    ) -> Iterator[dict[str, int]]:
        """Gives the loopback ports by their names in the pod, once every probe passes."""
        pod = self.cluster_pod(component)
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        declared = {port["name"]: port["containerPort"] for port in container["ports"]}
        ports = dict(zip(declared, free_ports(len(declared)), strict=True))
        environment = self._environment(container)
        addresses = addresses | {f"$({key})": value for key, value in environment.items()}
        for port, number in declared.items():
            addresses[f"=0.0.0.0:{number}"] = f"={LOOPBACK}:{ports[port]}"
            addresses[f"-port={number}"] = f"-port={ports[port]}"
        localize = self._mount(name, pod["spec"], addresses)
        (program,) = container["command"]
        command = [str(BINARY.with_name(program)), *map(localize, container["args"])]
        assert not re.search(r"0\.0\.0\.0|\.svc\b", " ".join(command)), "it would leave loopback"

        def passes(probe: Json) -> bool:
            if request := probe.get("httpGet"):
                client = Client(f"http://{LOOPBACK}:{ports[request['port']]}")
                return client.get(request["path"]).status == 200
            return listening_on(ports[probe["tcpSocket"]["port"]])()

        probes = [value for key, value in container.items() if key.endswith("Probe")]
        directory = self._directory / name
        with daemon(command, directory, lambda: all(map(passes, probes)), environment):
            try:
                yield ports
                assert all(map(passes, probes))
            finally:
                print((directory / f"{program}.log").read_text()[-4000:])

    def _run_hooks(self) -> None:
        for kind in ("jobs", "pods"):
            for hook in self.namespace.all(kind):
                metadata = hook["metadata"]
                is_hook = "helm.sh/hook" in metadata.get("annotations", {})
                if is_hook and metadata["uid"] not in self._hooks_run:
                    self._hooks_run.add(metadata["uid"])
                    self.namespace.set_status(kind, metadata["name"], self._outcome(hook))

    def _outcome(self, hook: Json) -> Json:
        template = hook["spec"].get("template")
        if not template:
            return {"phase": "Succeeded" if self._run_client(hook) else "Failed"}
        template["metadata"]["name"] = hook["metadata"]["uid"]
        self.namespace.create("pods", template)
        self.roll_out()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        if self._run_client(template):
            status, conditions = {"completionTime": now}, ["SuccessCriteriaMet", "Complete"]
        else:
            status, conditions = {}, ["FailureTarget", "Failed"]
        met = [{"type": condition, "status": "True"} for condition in conditions]
        return {"startTime": now, "conditions": met, **status}

    def _run_client(self, pod: Json) -> bool:
        (container,) = pod["spec"]["containers"]
        localize = self._mount("client", pod["spec"])
        environment = {name: localize(text) for name, text in self._environment(container).items()}
        environment["THAWLINE_URL"] = self._resolve(environment["THAWLINE_URL"])
        environment["PATH"] = f"{self._directory}/bin{os.pathsep}{os.environ['PATH']}"
        words = container["command"] + container["args"]
        result = subprocess.run(
            [localize(word.replace("$$", "$")) for word in words],
            env=child_environment(environment),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        self.hook_log = result.stdout
        return result.returncode == 0

    def _resolve(self, address: str) -> str:
        """A pod's address in place of the Service's, which the pod must answer to."""
        url, pod = urlsplit(address), self.pods[0]
        service = self.namespace.get("services", FULL_NAME)["spec"]
        assert url.netloc == f"{FULL_NAME}.{self.namespace.name}.svc:{service['ports'][0]['port']}"
        pod.client.with_headers(Host=url.netloc).get("/v1/jobs").json()
        return f"{url.scheme}://{LOOPBACK}:{urlsplit(pod.server.url).port}"

    def _secret(self, name: str) -> dict[str, str]:
        entries = self.namespace.get("secrets", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in entries.items()}

    def _environment(self, container: Json) -> dict[str, str]:
        variables = {
            source.get("prefix", "") + key: value
            for source in container.get("envFrom", [])
            for key, value in self._secret(source["secretRef"]["name"]).items()
        }
        for variable in container.get("env", []):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                variables[variable["name"]] = self._secret(source["name"])[source["key"]]
            elif field := variable.get("valueFrom", {}).get("fieldRef"):
                variables[variable["name"]] = {"status.podIP": LOOPBACK}[field["fieldPath"]]
            else:
                variables[variable["name"]] = variable["value"]
        return variables

    def _mount(
        self, pod: str, spec: Json, addresses: dict[str, str] | None = None
    ) -> Callable[[str], str]:
        """Write the volumes out, and give a function that maps the pod's paths and addresses."""
        volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
        mounts = {m["mountPath"]: m["name"] for m in spec["containers"][0].get("volumeMounts", [])}

        def place(name: str) -> Path:
            claim = volumes[name].get("persistentVolumeClaim")
            return self._directory / (f"claims/{claim['claimName']}" if claim else f"{pod}/{name}")

        def localize(text: str) -> str:
            for address, local in (self.addresses | (addresses or {})).items():
                text = text.replace(address, local)
            paths = f"({'|'.join(map(re.escape, mounts))})(?![\\w-])"
            return re.sub(paths, lambda m: str(place(mounts[m[1]])), text) if mounts else text

        for name, volume in volumes.items():
            place(name).mkdir(parents=True, exist_ok=True)
            for file, text in self._files(volume).items():
                (place(name) / ".new").write_text(localize(text))
                (place(name) / ".new").replace(place(name) / file)
        return localize

    def _files(self, volume: Json) -> dict[str, str]:
        if source := volume.get("configMap"):
            return dict(self.namespace.get("configmaps", source["name"])["data"])
        if source := volume.get("secret"):
            entries = self._secret(source["secretName"])
            chosen = {item["path"]: entries[item["key"]] for item in source.get("items", [])}
            return chosen or entries
        return {}
