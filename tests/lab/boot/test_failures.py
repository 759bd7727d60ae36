"""Boots that must end in `failed`, with the cause."""

import re

import pytest

from boot import network
from boot.machine import DISK_MODEL
from boot.server import NewServer, Server
from labkit import wait

# With a key in the request, the ISO stays in after a failure, so the live system keeps its programs.
SSH_KEYS = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f lab"]


def failure_before_any_write(server: Server, code: str) -> str:
    enrollment = server.wait_for("failed")
    assert (enrollment["error"]["code"], enrollment["disk_state"]) == (code, "untouched")
    if server.machine.is_on():
        # Once the guest has given up, no late write can follow.
        server.wait_for_console("rackjoin will not install this machine")
        server.wait_for_console("Press Enter for maintenance")
    assert server.image_server.downloads == 0
    assert server.is_untouched(server.target)
    assert server.is_untouched(server.decoy)
    return str(enrollment["error"]["message"])


def test_a_serial_that_the_bmc_does_not_have_stops_the_enrollment_before_power_on(new_server: NewServer) -> None:
    server = new_server()
    server.enroll(serial="ANOTHER01")

    assert server.hardware.serial in failure_before_any_write(server, "serial_mismatch")
    assert server.bmc.actions == []


def test_a_machine_that_boots_with_the_wrong_serial_is_refused(new_server: NewServer) -> None:
    server = new_server()
    # A matching UUID would outrank the serial.
    server.bmc.serial, server.bmc.uuid = "ANOTHER01", None
    server.enroll(serial="ANOTHER01", ssh_keys=SSH_KEYS)

    message = failure_before_any_write(server, "host_identity_mismatch")
    assert "ANOTHER01" in message
    assert server.hardware.serial in message


@pytest.mark.full
def test_an_ambiguous_hint_is_refused_with_the_disks_seen(new_server: NewServer) -> None:
    server = new_server()
    server.enroll(install_disk={"model": DISK_MODEL}, ssh_keys=SSH_KEYS)

    message = failure_before_any_write(server, "disk_ambiguous")
    assert server.target.serial in message
    assert server.decoy.serial in message


@pytest.mark.full
def test_an_unreachable_api_server_is_named_and_the_old_data_stays(new_server: NewServer) -> None:
    server = new_server(reaches_api_server=False, old_var=True)
    server.enroll(ssh_keys=SSH_KEYS)

    message = failure_before_any_write(server, "api_server_unreachable")
    assert f"the API server at https://{network.SERVERS}:" in message
    assert "accepts no connection" in message
    assert server.has_old_var()


@pytest.mark.full
def test_an_installer_failure_arrives_with_its_log(new_server: NewServer) -> None:
    server = new_server()
    server.image_server.breaks_after = 8 << 20
    server.enroll()

    enrollment = server.wait_for("failed")
    assert enrollment["error"]["code"] == "install_failed"
    assert enrollment["error"]["message"].endswith("from connection: end of file before message length reached")
    assert "Resetting partition table" in enrollment["log"]
    [secret] = set(re.findall(r"rackjoin\.url=\S*/h/(\w+)/", server.machine.console()))
    assert secret not in str(enrollment)
    assert server.is_untouched(server.decoy)
    wait.until("the eject", lambda: server.bmc.image is None)
