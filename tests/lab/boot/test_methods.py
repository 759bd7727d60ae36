"""The ways to the live system: the minimal ISO, and the boots that need no virtual media."""

import pytest

from boot import network
from boot.server import BOOTED, HOST_URL, NewServer, Server, rootfs_url
from labkit import paths


def assert_installed_from_the_network(server: Server) -> None:
    enrollment = server.wait_for("ready")
    assert server.node_is_ready()
    live, installed = server.kernel_arguments()
    assert rootfs_url(live).startswith(f"{HOST_URL}/r/")
    assert not any(argument.startswith("coreos.liveiso=") for argument in live)
    assert not rootfs_url(installed)
    assert (enrollment["iso"]["kind"], enrollment["attempt"]) == ("minimal", 1)
    rootfs_size = paths.cached("boot-images/tree/images/pxeboot/rootfs.img").stat().st_size
    assert enrollment["rootfs_bytes_read"] == enrollment["iso"]["rootfs_size"] == rootfs_size
    assert server.is_untouched(server.decoy)
    server.wait_for_cleanup()


@pytest.mark.full
def test_the_minimal_iso_fetches_its_rootfs_over_a_static_bond_with_a_vlan(new_server: NewServer) -> None:
    server = new_server(vlan=100)
    bond = {"ports": server.hardware.macs, "mode": "active-backup"}
    # The tests share one service, where an earlier host keeps the address that it declared.
    server.enroll(network={"addresses": ["192.0.2.51/24"], "gateways": [network.GATEWAY], "bond": bond, "vlan": 100})

    assert_installed_from_the_network(server)
    assert server.node_addresses() == ["192.0.2.51"]
    assert server.bmc.image is None


@pytest.mark.full
def test_uefi_http_boot_installs_and_its_ram_disk_is_no_install_disk(new_server: NewServer) -> None:
    server = new_server(boot="http")
    server.rehearse()
    [ram_disk] = [disk for disk in server.wait_for("ready")["inspection"]["disks"] if disk["name"] == "/dev/pmem0"]
    assert "RAM disk" in ram_disk["notes"][0]
    server.wait_for_cleanup()
    server.machine.clear_console()

    server.enroll()
    assert_installed_from_the_network(server)
    assert "Insert" not in server.bmc.actions
    assert server.bmc.http_boot_uri == ""


@pytest.mark.full
def test_ipxe_installs_and_then_lets_the_host_boot_on(new_server: NewServer) -> None:
    # This firmware then asks iPXE at every boot, and tries the disks in their order afterwards.
    server = new_server(boot="ipxe", decoy_first=False)
    server.bmc.override_sticks = True
    note = 'lab.note="a && shell ; b #c"'
    server.enroll(live_kernel_args=[*server.INSTALLER_ARGUMENTS, note])

    assert_installed_from_the_network(server)
    assert note in " ".join(server.kernel_arguments()[0])
    assert "Insert" not in server.bmc.actions
    _, after_the_install, _ = server.machine.console().split(BOOTED)
    assert "boot.ipxe" in after_the_install


@pytest.mark.full
def test_an_initramfs_that_reaches_nothing_leads_to_the_full_iso(new_server: NewServer) -> None:
    server = new_server()
    server.relay.turns_away = "initramfs"
    server.enroll(timeouts={"booting": 150})

    enrollment = server.wait_for("ready")
    assert (enrollment["iso"]["kind"], enrollment["attempt"]) == ("full", 2)
    assert [bool(rootfs_url(boot)) for boot in server.kernel_arguments()] == [True, False, False]
    assert server.image_server.downloads == 1
