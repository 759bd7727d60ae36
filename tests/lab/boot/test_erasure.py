"""Erasing disks, judged by the bytes of their files."""

from pathlib import Path
from typing import Any

import pytest
import requests

from boot.machine import NVME_SERIAL, Disk
from boot.server import PATIENCE, NewServer, Server, Site
from labkit import wait

MARKER = b"a secret that was planted here"
MIB = 1 << 20


def plant(disk: Disk) -> None:
    """In every MiB, at a place that varies, and in the last bytes. The first MiB keeps its partition table."""
    size = disk.file.stat().st_size
    with disk.file.open("r+b") as content:
        for place in [*(start + start // MIB * 997 for start in range(MIB, size - MIB, MIB)), size - len(MARKER)]:
            content.seek(place)
            content.write(MARKER)


def markers(disk: Disk) -> int:
    return disk.file.read_bytes().count(MARKER)


def namespace(folder: Path, number: int) -> Disk:
    disk = Disk(folder / f"namespace-{number}.raw", f"NS{number}", wwn="")
    disk.file.write_bytes(bytes(64 * MIB))
    plant(disk)
    return disk


def start(site: Site, server: Server, **fields: object) -> str:
    serial = site.service.post("/machines", {"bmc": server.bmc_settings()})["serial"]
    return f"/erasures/{site.service.post(f'/machines/{serial}/erase', {'confirm': serial} | fields)['id']}"


def outcome(site: Site, erasure: str) -> Any:
    wait.until("the erasure's end", lambda: site.service.get(erasure)["state"] != "running", PATIENCE)
    return site.service.get(erasure)


@pytest.mark.full
def test_only_the_named_disks_are_erased_and_only_once(site: Site, new_server: NewServer, tmp_path: Path) -> None:
    named, neighbour = namespace(tmp_path, 1), namespace(tmp_path, 2)
    server = new_server(old_var=True, namespaces=[named, neighbour])
    plant(server.target)
    assert markers(named) > 60
    assert markers(server.target) > 500
    erasure = start(site, server, disks=["/dev/nvme0n1", {"serial": server.target.serial}], iso="full")
    wait.until("the ISO", lambda: server.bmc.image, PATIENCE)
    copy = tmp_path / "erasure.iso"
    copy.write_bytes(requests.get(str(server.bmc.image), timeout=PATIENCE).content)

    record = outcome(site, erasure)
    assert (record["state"], record["serial"]) == ("done", server.hardware.serial), record
    assert sorted((disk["serial"], disk["result"], disk["method"]) for disk in record["disks"]) == [
        ("DECOY", "kept", None),
        (NVME_SERIAL, "erased", "nvme_format"),
        (NVME_SERIAL, "kept", None),
        ("TARGET", "erased", "overwrite"),
    ]
    assert not server.machine.is_on()
    assert server.bmc.image is None
    for disk in (named, server.target):
        assert (markers(disk), len(disk.file.read_bytes().strip(b"\0"))) == (0, 0)
    assert server.is_untouched(neighbour)
    assert server.is_untouched(server.decoy)

    for disk in (named, server.target):
        plant(disk)
    before = [(markers(disk), server.machine.bytes_written(disk)) for disk in (named, server.target)]
    server.machine.clear_console()
    server.machine.insert_file(copy)
    server.machine.prefer("cd")
    server.machine.power_on()
    server.wait_for_console("its enrollment has ended")
    assert [(markers(disk), server.machine.bytes_written(disk)) for disk in (named, server.target)] == before
    copy.unlink()


@pytest.mark.full
def test_a_quick_erasure_removes_signatures_and_leaves_the_data(site: Site, new_server: NewServer) -> None:
    server = new_server(old_var=True)
    plant(server.target)
    record = outcome(site, start(site, server, disks="all", method="quick"))
    assert [disk["result"] for disk in record["disks"]] == ["signatures_removed"] * 2, record
    assert not server.has_old_var()
    for disk in (server.decoy, server.target):
        content = disk.file.read_bytes()
        assert [content[512:520], content[-512:-504]] == [bytes(8)] * 2, "a partition table is left"
    assert markers(server.target) > 500
