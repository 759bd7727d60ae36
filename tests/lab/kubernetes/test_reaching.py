"""The ways in which rackjoin reaches the two clusters. Each test has a service of its own."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import pytest

from kubernetes.machine import INSTALL_DISK, NETWORKS, NewMachine
from kubernetes.rack import Rack
from labkit import wait, web
from labkit.hypershift import MCO, NAME, HostedCluster, hosted_cluster, manifests
from labkit.service import Service


@pytest.fixture
def fresh_service(tmp_path: Path, iso_dir: Path) -> Iterator[Service]:
    with Service(tmp_path / "service", iso_dir) as running:
        yield running


def test_a_management_token_that_is_refused_is_not_stored(cluster: HostedCluster, fresh_service: Service) -> None:
    spec = cluster.spec()
    spec["hypershift"]["kubeconfig"] = cluster.management.kubeconfig(cluster.hosted.token("rackjoin", "rackjoin"))
    refused = fresh_service.request("POST", "/api/v1/clusters", spec)
    assert refused.status_code == 409
    assert "management" in refused.json()["detail"]
    assert fresh_service.get("/clusters")["items"] == []


def test_a_hosted_token_that_is_refused_is_not_stored(
    cluster: HostedCluster, fresh_service: Service, new_machine: NewMachine
) -> None:
    spec = cluster.spec()
    wrong = cluster.hosted.kubeconfig(cluster.management.token("rackjoin", "rackjoin"))
    spec["hypershift"]["hosted_kubeconfig"] = wrong
    refused = fresh_service.request("POST", "/api/v1/clusters", spec)
    assert refused.status_code == 409
    assert "the hosted cluster rejected" in refused.json()["detail"]
    assert fresh_service.get("/clusters")["items"] == []

    spec["hypershift"]["hosted_kubeconfig"] = cluster.hosted.kubeconfig(cluster.hosted.token("rackjoin", "rackjoin"))
    fresh_service.post("/clusters", spec)
    assert fresh_service.post("/checks", new_machine().request())["error"] is None


def test_a_reissued_kubeconfig_is_read_again(
    cluster: HostedCluster, fresh_service: Service, new_machine: NewMachine
) -> None:
    request = new_machine().request()
    cluster.publish_kubeconfig(cluster.hosted.kubeconfig("lapsed"))
    try:
        fresh_service.post("/clusters", cluster.spec())
        assert not fresh_service.post("/checks", request)["ok"]
    finally:
        cluster.publish_kubeconfig(cluster.hosted_kubeconfig())
    wait.until("the check to pass", lambda: fresh_service.post("/checks", request)["ok"])


def test_with_no_iso_at_hand_the_clusters_own_is_downloaded(
    cluster: HostedCluster, iso_dir: Path, new_machine: NewMachine, tmp_path: Path
) -> None:
    image = (iso_dir / "fixture.iso").read_bytes()
    digest = hashlib.sha256(image).hexdigest()
    with web.serve(lambda _: (200, image)) as port, Service(tmp_path, tmp_path / "no-isos") as service:
        disk = {"location": f"http://127.0.0.1:{port}/rhcos-live-iso.x86_64.iso", "sha256": digest}
        stream = {"architectures": {"x86_64": {"artifacts": {"metal": {"formats": {"iso": {"disk": disk}}}}}}}
        config_map = {"metadata": {"name": "coreos-bootimages"}, "data": {"stream": json.dumps(stream)}}
        config_maps = f"/api/v1/namespaces/{MCO}/configmaps"
        cluster.hosted.call("POST", config_maps, config_map)
        try:
            service.post("/clusters", cluster.spec())
            enrollment = service.post("/enrollments", new_machine().request())["id"]
            service.wait_for_iso(enrollment)
            assert service.post(f"/enrollments/{enrollment}/cancel")["image"] == digest
        finally:
            cluster.hosted.call("DELETE", f"{config_maps}/coreos-bootimages")


def test_the_command_line_enrolls_over_ipv6_in_a_cluster_that_nobody_prepared(
    iso_dir: Path, rack: Rack, new_machine: NewMachine, tmp_path: Path
) -> None:
    machine = new_machine()
    service = Service(tmp_path / "service", iso_dir)
    service.env |= {
        "RACKJOIN_ADVERTISE": "::1",
        "RACKJOIN_BOOT_LISTEN": f"[::1]:{service.boot_port}",
        "RACKJOIN_BOOT_TLS_LISTEN": f"[::1]:{service.boot_tls_port}",
    }
    with hosted_cluster(tmp_path, NETWORKS, as_administrator=True) as cluster, service:
        added = service.cli("cluster", "add", NAME, "--kubeconfig", cluster.management.admin_kubeconfig)
        assert added.returncode == 0, added.stderr
        bmc = rack.bmc(machine)
        login = {"RACKJOIN_BMC_USERNAME": bmc["username"], "RACKJOIN_BMC_PASSWORD": bmc["password"]}
        where = ("--bmc", bmc["address"], "--disk", INSTALL_DISK, "--timeout", "booting=5m")
        enrolled = service.cli("enroll", machine.hostname, *where, "--no-live-checks", "--wait", env=login)
        rack.raise_faults()
        assert enrolled.returncode == 0, enrolled.stdout + enrolled.stderr

        assert cluster.node(machine.hostname)
        assert machine.installs[0].argument("coreos.inst.ignition_url").startswith("https://[::1]:")
        # What rackjoin made for itself is what deploy/hosted makes for it.
        made = cluster.hosted.get("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/rackjoin-bootstrap")
        [shipped] = [
            item
            for item in manifests("hosted")
            if "roleRef" in item and item["metadata"] == {"name": "rackjoin-bootstrap"}
        ]
        assert (made["roleRef"], made["subjects"]) == (shipped["roleRef"], shipped["subjects"])
