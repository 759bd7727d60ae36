"""Boots that must leave the machine as it was."""

import pytest

from boot import network
from boot.server import BOOTED, PATIENCE, NewServer
from labkit import wait


def test_a_rehearsal_reports_the_machine_and_changes_no_byte(new_server: NewServer) -> None:
    server = new_server(old_var=True)
    server.rehearse(wipe_disks=[{"wwn": server.decoy.wwn}])

    found = server.wait_for("ready")["inspection"]
    notes = {disk["serial"]: disk["notes"][0] for disk in found["disks"] if disk["notes"]}
    assert (notes[server.target.serial], notes[server.decoy.serial]) == ("would be erased", "would be wiped")
    [interface] = found["interfaces"]
    assert (interface["mac"], interface["has_link"]) == (server.hardware.macs[0], True)
    assert f"{network.DHCP_ADDRESS}/24" in interface["addresses"]
    assert {"api_server", "registry"} <= {check["name"] for check in found["checks"] if check["outcome"] == "passed"}

    server.wait_for_cleanup()
    assert not server.machine.is_on()
    assert server.bmc.image is None
    assert server.image_server.downloads == 0
    assert server.is_untouched(server.target)
    assert server.is_untouched(server.decoy)


@pytest.mark.full
def test_a_reinstall_with_a_mistyped_disk_leaves_the_same_node_ready(new_server: NewServer) -> None:
    # Booting the CD makes this firmware sort its entries by device, which only an install would put right.
    server = new_server(decoy_first=False)
    server.enroll()
    server.wait_for("ready")
    server.wait_for_cleanup()
    uid, first_boot = server.node()["metadata"]["uid"], server.node()["status"]["nodeInfo"]["bootID"]

    server.reinstall(install_disk={"serial": "TARGTE"})
    enrollment = server.wait_for("failed")
    assert (enrollment["error"]["code"], enrollment["disk_state"]) == ("disk_not_found", "untouched")
    server.wait_for_cleanup()
    server.wait_for_console(BOOTED, times=4)
    wait.until("the old kubelet", lambda: server.node()["status"]["nodeInfo"]["bootID"] != first_boot, PATIENCE)
    wait.until("a Ready node", server.node_is_ready, PATIENCE)
    assert server.node()["metadata"]["uid"] == uid
    assert not server.node()["spec"].get("unschedulable")
    assert server.image_server.downloads == 1
    assert server.is_untouched(server.decoy)
