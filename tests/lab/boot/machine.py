"""A server made of one QEMU process, with the controls that a BMC has."""

import json
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

QEMU = ["qemu-system-x86_64", "-machine", "q35,sata=off,smm=off", "-nodefaults", "-display", "none"]
# Always emulated: some nested hypervisors offer a KVM that cannot boot this firmware.
PROCESSOR = ["-accel", "tcg", "-cpu", "qemu64,+rdrand"]
FIRMWARE = Path("/usr/share/OVMF")
UEFI_CODE = ["-drive", f"if=pflash,format=raw,readonly=on,file={FIRMWARE}/OVMF_CODE_4M.fd"]
MEMORY = 640 << 20
DISK_MODEL = "LAB-DISK"


class QemuError(Exception):
    """QEMU refused a command."""


@dataclass(frozen=True)
class Disk:
    file: Path
    serial: str
    wwn: str


@dataclass(frozen=True)
class Hardware:
    uuid: str
    serial: str
    macs: Sequence[str]
    # Firmware that has no boot order of its own tries them in this order.
    disks: Sequence[Disk]
    firmware: Literal["UEFI", "Legacy"] = "UEFI"
    clock: str = "utc"


@dataclass(frozen=True)
class Cabling:
    """QEMU arguments that define the backends `port0`, `port1`, ..., and the descriptors that they name."""

    arguments: Sequence[str]
    descriptors: Sequence[int] = ()


class Machine:
    """Powered off at first. A paused QEMU stands for a machine without power."""

    def __init__(self, hardware: Hardware, monitor: socket.socket, console: Path) -> None:
        self.hardware = hardware
        self._console = console
        self._monitor = monitor.makefile("rw")
        self._lock = threading.Lock()
        self._was_reset = False
        self._monitor.readline()
        self._execute("qmp_capabilities")

    def _execute(self, command: str, arguments: Mapping[str, object] | None = None) -> Any:
        with self._lock:
            print(json.dumps({"execute": command, "arguments": arguments or {}}), file=self._monitor, flush=True)
            for line in self._monitor:
                message = json.loads(line)
                self._was_reset |= message.get("event") == "RESET"
                if "error" in message:
                    raise QemuError(message["error"]["desc"])
                if "return" in message:
                    return message["return"]
        raise QemuError("QEMU has ended")

    def console(self) -> str:
        return self._console.read_text(errors="replace")

    def is_on(self) -> bool:
        return bool(self._execute("query-status")["running"])

    def power_off(self) -> None:
        self._execute("stop")

    def press_power_button(self) -> None:
        """Only tells the guest, through ACPI. The machine is off once the guest has shut itself down."""
        self._execute("system_powerdown")

    def power_on(self) -> None:
        self.power_off()
        self._was_reset = False
        self._execute("system_reset")
        # The reset happens in QEMU's main loop. It reads the boot order, so it must be over before that changes.
        while not self._was_reset:
            self._execute("query-status")
        self._execute("cont")

    def prefer_cd(self, prefer: bool) -> None:
        """Takes effect at the next reset. Without it, the firmware follows the boot order in its own variables."""
        # The disks are listed too, since this firmware deletes the entries of every device that is not.
        for index, device in enumerate(["cd", *(f"disk-{disk.serial}" for disk in self.hardware.disks)]):
            self._execute("qom-set", {"path": device, "property": "bootindex", "value": index if prefer else -1})

    def insert(self, url: str) -> None:
        source = {"driver": "raw", "file": {"driver": url.partition(":")[0], "url": url, "timeout": 300}}
        self._execute("blockdev-change-medium", {"id": "cd", "filename": f"json:{json.dumps(source)}", "force": True})

    def eject(self) -> None:
        self._execute("eject", {"id": "cd", "force": True})

    def pull_cable(self, port: int) -> None:
        self._execute("set_link", {"name": f"nic{port}", "up": False})

    def bytes_written(self, disk: Disk) -> int:
        """Counts discarded ranges too."""
        (stats,) = [each["stats"] for each in self._execute("query-blockstats") if each["device"] == disk.serial]
        return int(stats["wr_bytes"] + stats["unmap_bytes"])


def clear_on_reset(folder: Path) -> list[str]:
    """Zeroes memory. QEMU 7.2 crawls for minutes if the firmware's stack lies where the last boot had code."""
    above_bios = 1 << 20
    with (folder / "zeros").open("wb") as zeros:
        zeros.truncate(MEMORY - above_bios)
    return ["-device", f"loader,file={zeros.name},addr={above_bios},force-raw=on"]


@contextmanager
def run_machine(hardware: Hardware, cabling: Cabling, folder: Path) -> Iterator[Machine]:
    """Starts with factory firmware settings. The console goes to `console.log` in `folder`."""
    folder.mkdir()
    console = folder / "console.log"
    monitor, qemu_end = socket.socketpair()
    command = [*QEMU, *PROCESSOR, "-m", f"{MEMORY}B", "-S", "-no-shutdown", "-serial", f"file:{console}"]
    command += ["-chardev", f"socket,id=qmp,fd={qemu_end.fileno()}", "-mon", "chardev=qmp,mode=control"]
    command += ["-uuid", hardware.uuid, "-smbios", f"type=1,manufacturer=Lab,serial={hardware.serial}"]
    command += ["-rtc", f"base={hardware.clock}", "-boot", "menu=on,splash-time=0", *cabling.arguments]
    if hardware.firmware == "UEFI":
        variables = shutil.copy(FIRMWARE / "OVMF_VARS_4M.fd", folder)
        command += [*UEFI_CODE, "-drive", f"if=pflash,format=raw,cache=unsafe,file={variables}"]
        command += clear_on_reset(folder)
    for port, mac in enumerate(hardware.macs):
        command += ["-device", f"virtio-net-pci,id=nic{port},netdev=port{port},mac={mac},romfile="]
    # Each drive has its own controller, since this firmware finds only the first drive of one.
    for disk in hardware.disks:
        identity = f"serial={disk.serial},wwn={disk.wwn},product={DISK_MODEL}"
        command += ["-drive", f"if=none,id={disk.serial},format=raw,cache=unsafe,file={disk.file}"]
        command += ["-device", f"virtio-scsi-pci,id=hba-{disk.serial}"]
        command += ["-device", f"scsi-hd,id=disk-{disk.serial},bus=hba-{disk.serial}.0,drive={disk.serial},{identity}"]
    # One read at a time, as over a BMC's USB. With several in flight, QEMU 7.2 has been seen to leave one unanswered.
    command += ["-device", "virtio-scsi-pci,id=hba-cd,cmd_per_lun=1"]
    command += ["-drive", "if=none,id=medium,media=cdrom,readonly=on"]
    command += ["-device", "scsi-cd,id=cd,bus=hba-cd.0,drive=medium"]

    with monitor, subprocess.Popen(command, pass_fds=[qemu_end.fileno(), *cabling.descriptors]) as qemu:
        qemu_end.close()
        try:
            yield Machine(hardware, monitor, console)
        finally:
            qemu.kill()
            if console.exists():
                print(f"end of {console}:", *console.read_text(errors="replace").splitlines()[-80:], sep="\n")
