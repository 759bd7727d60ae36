"""A HostedCluster on platform Agent, with API servers of its own. The lab marks Nodes as Cluster API would."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from kubernetes import csr
from kubernetes.machine import NETWORKS, Machine
from kubernetes.rack import Rack
from labkit import wait
from labkit.hypershift import POOL_PATH, HostedCluster, hosted_cluster
from labkit.service import Service


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[HostedCluster]:
    with hosted_cluster(tmp_path_factory.mktemp("agent"), NETWORKS, platform="Agent") as running:
        yield running


@pytest.fixture(scope="module")
def service(tmp_path_factory: pytest.TempPathFactory, cluster: HostedCluster, iso_dir: Path) -> Iterator[Service]:
    with Service(tmp_path_factory.mktemp("service"), iso_dir) as running:
        running.post("/clusters", cluster.spec())
        yield running


@pytest.fixture(scope="module")
def worker(service: Service, rack: Rack) -> Iterator[Machine]:
    machine = rack.unused.pop(0)
    rack.enroll(service, machine)
    yield machine
    machine.power_off()


def test_a_host_joins_a_pool_of_no_replicas(cluster: HostedCluster, service: Service, worker: Machine) -> None:
    assert cluster.management.get(POOL_PATH)["spec"]["platform"]["type"] == "Agent"
    assert service.get(f"/hosts/{worker.hostname}")["node"]["ready"]
    signer = cluster.hosted.signer.certificate
    wait.until("the kubelet's certificate", lambda: worker.serving_certificate(signer, worker.hostname))


def test_a_changed_pool_configuration_shows_as_lag(cluster: HostedCluster, service: Service, worker: Machine) -> None:
    def lagging() -> list[Any]:
        return [(host["hostname"], host["lags_reason"]) for host in service.get("/hosts?lagging=true")["items"]]

    assert service.get(f"/hosts/{worker.hostname}")["lags"] is False
    assert lagging() == []
    cluster.change_pool_config()
    assert wait.until("the lag", lagging) == [(worker.hostname, "configuration")]


def test_a_machines_node_is_left_to_others(cluster: HostedCluster, service: Service, worker: Machine) -> None:
    metadata = {"name": "theirs", "annotations": {"cluster.x-k8s.io/machine": "workers-abc12"}}
    cluster.hosted.call("POST", "/api/v1/nodes", {"metadata": metadata, "spec": {"providerID": "agent://1"}})
    refused = service.request("POST", "/api/v1/hosts", {"cluster": "hosted0", "hostname": "theirs"})
    assert (refused.status_code, refused.json()["code"]) == (409, "node_has_machine")

    theirs = csr.file_serving(cluster, "theirs", ["theirs"])
    ours = csr.file_serving(cluster, worker.hostname, ["another.example.test"])
    csr.wait_until_held(service, cluster, ours)
    assert [held["name"] for held in service.get("/csrs")["items"]] == [ours]
    assert csr.status(cluster, theirs) == {}
