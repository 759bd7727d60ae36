"""A hosted cluster and its management cluster: two real API servers, with the lab playing HyperShift's operator.

rackjoin gets one ServiceAccount in each, holding the RBAC in deploy/ and nothing else.
"""

import base64
import json
import secrets
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from labkit import ignition, paths, wait, web
from labkit.kube import ApiServer, encode, etcd, program
from labkit.pki import Authority
from labkit.process import run

NAMESPACE, NAME, POOL = "clusters", "hosted0", "workers"
CONTROL_PLANE = f"{NAMESPACE}-{NAME}"
ADMIN_SECRET = f"{NAME}-admin-kubeconfig"
GROUP = "hypershift.openshift.io"
HOSTED_CLUSTER_PATH = f"/apis/{GROUP}/v1beta1/namespaces/{NAMESPACE}/hostedclusters/{NAME}"
POOL_PATH = f"/apis/{GROUP}/v1beta1/namespaces/{NAMESPACE}/nodepools/{POOL}"
SECRETS_PATH = f"/api/v1/namespaces/{CONTROL_PLANE}/secrets"
# The same name in both clusters, though neither accepts the other's token.
RACKJOIN_USER = "system:serviceaccount:rackjoin:rackjoin"
MCO = "openshift-machine-config-operator"
BOOTSTRAPPER = f"system:serviceaccount:{MCO}:node-bootstrapper"


def manifests(folder: str | Path) -> list[Any]:
    """What `kubectl apply -k FOLDER` would apply. A relative folder is one in deploy/."""
    return list(yaml.safe_load_all(run(program("kubectl"), "kustomize", paths.CHECKOUT / "deploy" / folder)))


def _objects(file_name: str) -> list[Any]:
    return list(yaml.safe_load_all(Path(__file__).with_name(file_name).read_text()))


def _secret(name: str, data: Mapping[str, str], annotations: Mapping[str, str] | None = None) -> dict[str, Any]:
    return {"metadata": {"name": name, "annotations": annotations}, "data": {k: encode(v) for k, v in data.items()}}


def _condition(kind: str, status: str = "True", message: str = "") -> dict[str, str]:
    changed = "2026-01-01T00:00:00Z"
    return {"type": kind, "status": status, "reason": "AsExpected", "message": message, "lastTransitionTime": changed}


class HostedCluster:
    def __init__(self, folder: Path, node_api_address: str) -> None:
        self.management = ApiServer(folder / "management")
        self.hosted = ApiServer(folder / "hosted", [node_api_address])
        self.node_api_address = node_api_address
        self.pull_secret = secrets.token_hex(24)
        self.shared_bootstrap = self.hosted.signer.client(
            "bootstrap", BOOTSTRAPPER, [f"system:serviceaccounts:{MCO}", "system:serviceaccounts"]
        )
        bootstrap = self.hosted.kubeconfig(self.shared_bootstrap, f"https://{node_api_address}:{self.hosted.port}")
        self.ignition = ignition.IgnitionServer(
            files=[
                ignition.file("/etc/kubernetes/kubeconfig", bootstrap),
                ignition.file("/etc/kubernetes/kubelet-ca.crt", self.hosted.authority.certificate.read_text()),
                ignition.file(
                    "/var/lib/kubelet/config.json", json.dumps({"auths": {"lab": {"auth": self.pull_secret}}})
                ),
            ],
            units=[],
        )
        self.ignition_authority = Authority(folder / "ignition", "ignition-root-ca")
        self.ignition_endpoint = ""
        self.config_hash = ""

    def management_kubeconfig(self) -> str:
        return self.management.kubeconfig(self.management.token("rackjoin", "rackjoin"))

    def hosted_kubeconfig(self) -> str:
        secret = "/api/v1/namespaces/rackjoin/secrets/rackjoin-token"
        token = wait.until("the account's token", lambda: self.hosted.get(secret).get("data", {}).get("token"))
        return self.hosted.kubeconfig(base64.b64decode(token).decode())

    def spec(self, name: str = NAME) -> dict[str, Any]:
        """The body for `POST /api/v1/clusters`."""
        access = {"kubeconfig": self.management_kubeconfig(), "namespace": NAMESPACE, "name": NAME}
        return {"name": name, "hypershift": access}

    def node(self, name: str) -> Any:
        return self.hosted.find(f"/api/v1/nodes/{name}")

    def refusals(self) -> dict[str, str]:
        """What either API server has forbidden rackjoin, by audit id. The lab's own probes are left out."""
        return {
            event["auditID"]: f"{server.folder.name}: {event['verb']} {event['requestURI']}"
            for server in (self.management, self.hosted)
            for event in server.audited()
            if event["user"]["username"] == RACKJOIN_USER
            and event["responseStatus"]["code"] == 403
            and not event.get("userAgent", "").startswith("python-requests/")
        }

    def set_pool_conditions(self, *unhealthy: tuple[str, str, str]) -> None:
        """Makes the pool healthy, except for each (type, status, message) given."""
        good = ("ValidReleaseImage", "ValidMachineConfig", "UpdateManagementEnabled", "ValidArchPlatform")
        conditions = {kind: _condition(kind) for kind in (*good, "ValidGeneratedPayload", "SupportedVersionSkew")}
        # With no Machines on platform None, these two never turn true.
        conditions |= {kind: _condition(kind, "False") for kind in ("AllMachinesReady", "AllNodesHealthy")}
        conditions |= {condition[0]: _condition(*condition) for condition in unhealthy}
        status = {"version": "4.21.0", "conditions": list(conditions.values())}
        self.management.call("PATCH", f"{POOL_PATH}/status", {"status": status})

    def change_pool_config(self) -> None:
        """Publishes the payload under a new hash and token, and withdraws the old ones."""
        if self.config_hash:
            self.management.call("DELETE", f"{SECRETS_PATH}/user-data-{POOL}-{self.config_hash}")
        self.config_hash, token = secrets.token_hex(4), str(uuid.uuid4())
        self.ignition.tokens = [token]
        owner = {f"{GROUP}/nodePool": f"{NAMESPACE}/{POOL}"}
        for kind, data in self._pool_secrets(token).items():
            self.management.call("POST", SECRETS_PATH, _secret(f"{kind}-{POOL}-{self.config_hash}", data, owner))
        annotations = {f"{GROUP}/nodePoolCurrentConfigVersion": self.config_hash}
        self.management.call("PATCH", POOL_PATH, {"metadata": {"annotations": annotations}})

    def rotate_ignition_token(self) -> None:
        """Rewrites the Secrets in place. The token before the previous one stops working."""
        token = str(uuid.uuid4())
        self.ignition.tokens = [*self.ignition.tokens[-1:], token]
        for kind, data in self._pool_secrets(token).items():
            name = f"{kind}-{POOL}-{self.config_hash}"
            self.management.call("PATCH", f"{SECRETS_PATH}/{name}", {"data": _secret(name, data)["data"]})

    def _pool_secrets(self, token: str) -> dict[str, dict[str, str]]:
        headers = {
            "Authorization": f"Bearer {encode(token)}",
            "NodePool": f"{NAMESPACE}/{POOL}",
            "TargetConfigVersionHash": self.config_hash,
        }
        source = {
            "source": f"https://{self.ignition_endpoint}/ignition",
            "httpHeaders": [{"name": name, "value": value} for name, value in headers.items()],
        }
        authority = {"source": f"data:text/plain;base64,{encode(self.ignition_authority.certificate.read_bytes())}"}
        pointer = {
            "version": "3.2.0",
            "config": {"merge": [source]},
            "security": {"tls": {"certificateAuthorities": [authority]}},
        }
        return {
            "user-data": {"value": json.dumps({"ignition": pointer}), "disableTemplating": "true"},
            "token": {"token": token, "release-version": "4.21.0", "os-stream": "rhel-9"},
        }

    def publish_kubeconfig(self, kubeconfig: str) -> None:
        """Puts a kubeconfig where HyperShift keeps the hosted cluster's administrator's."""
        secret = _secret(ADMIN_SECRET, {"kubeconfig": kubeconfig})
        self.management.request("DELETE", f"/api/v1/namespaces/{NAMESPACE}/secrets/{ADMIN_SECRET}")
        self.management.call("POST", f"/api/v1/namespaces/{NAMESPACE}/secrets", secret)

    def populate(self, machine_networks: Sequence[str], as_administrator: bool, platform: str) -> None:
        self.hosted.apply(*_objects("hosted.yaml"), *([] if as_administrator else manifests("hosted")))

        definitions = sorted(paths.data("hypershift").glob("*.crd.yaml"))
        self.management.kubectl("apply", "--server-side", *(f"--filename={path}" for path in definitions))
        self.management.kubectl("wait", "--for=condition=Established", "--timeout=300s", "crd", "--all")
        *namespaces, cluster, pool = _objects("management.yaml")
        cluster["spec"]["networking"]["machineNetwork"] = [{"cidr": network} for network in machine_networks]
        if platform == "Agent":
            cluster["spec"]["platform"] = {"type": platform, "agent": {"agentNamespace": "agents"}}
            pool["spec"]["platform"] = {"type": platform, "agent": {}}
        self.management.apply(*namespaces, cluster, pool, *manifests("base"), *manifests("cluster-access"))

        self.publish_kubeconfig(
            self.hosted.admin_kubeconfig.read_text() if as_administrator else self.hosted_kubeconfig()
        )
        status = {
            "kubeconfig": {"name": ADMIN_SECRET},
            "ignitionEndpoint": self.ignition_endpoint,
            "controlPlaneEndpoint": {"host": self.node_api_address, "port": self.hosted.port},
            "payloadArch": "AMD64",
            "conditions": [_condition("Available"), _condition("IgnitionEndpointAvailable")],
        }
        self.management.call("PATCH", f"{HOSTED_CLUSTER_PATH}/status", {"status": status})
        self.change_pool_config()
        self.set_pool_conditions()


@contextmanager
def hosted_cluster(
    folder: Path,
    machine_networks: Sequence[str],
    node_api_address: str = "127.0.0.1",
    certificate_lifetime: str = "17520h",
    as_administrator: bool = False,
    platform: str = "None",
) -> Iterator[HostedCluster]:
    """Everything listens on 127.0.0.1. Nodes are sent to `node_api_address` for the hosted API, on the same port.

    With `as_administrator`, deploy/hosted is not applied and rackjoin finds the administrator's kubeconfig instead.
    """
    with ExitStack() as stack:
        store = stack.enter_context(etcd(folder / "etcd"))
        cluster = HostedCluster(folder, node_api_address)
        servers = [
            (server, stack.enter_context(server.start(store))) for server in (cluster.hosted, cluster.management)
        ]
        for server, process in servers:
            process.wait_until(f"the {server.folder.name} API server to be ready", server.is_ready)
        stack.enter_context(cluster.hosted.start_controllers(certificate_lifetime))
        certificate = cluster.ignition_authority.server("ignition-server", ["127.0.0.1"])
        cluster.ignition_endpoint = f"127.0.0.1:{stack.enter_context(web.serve(cluster.ignition.answer, certificate))}"
        cluster.populate(machine_networks, as_administrator, platform)
        yield cluster
