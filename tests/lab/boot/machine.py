"""A server made of one QEMU process, with the controls that a BMC has."""

import json
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from labkit.process import run

QEMU = ["qemu-system-x86_64", "-machine", "q35,sata=off,smm=off", "-nodefaults", "-display", "none"]
# Always emulated: some nested hypervisors offer a KVM that cannot boot this firmware.
PROCESSOR = ["-accel", "tcg", "-cpu", "qemu64,+rdrand"]
FIRMWARE = Path("/usr/share/OVMF")
UEFI_CODE = ["-drive", f"if=pflash,format=raw,readonly=on,file={FIRMWARE}/OVMF_CODE_4M.fd"]
IPXE_ROM = "/usr/lib/ipxe/qemu/efi-virtio.rom"
DISK_MODEL = "LAB-DISK"
NVME_SERIAL = "LAB-NVME"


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
    has_ipxe: bool = False
    memory: int = 640 << 20
    cores: int = 1
    # Of one NVMe controller. Linux ignores the WWNs that QEMU gives those.
    namespaces: Sequence[Disk] = ()


@dataclass(frozen=True)
class Cabling:
    """QEMU arguments that define the backends `port0`, `port1`, ..., and the descriptors that they name."""

    arguments: Sequence[str]
    descriptors: Sequence[int] = ()


class Machine:
    """Powered off at first. A paused QEMU stands for a machine without power."""

    def __init__(self, hardware: Hardware, cabling: Cabling, folder: Path) -> None:
        self.hardware = hardware
        # What QEMU fetches beyond each read of the next CD. After a large read it fetches that part again.
        self.read_ahead = 256 << 10
        self._cabling = cabling
        self._folder = folder
        self._console = folder / "console.log"
        self._console_start = 0
        self._lock = threading.RLock()
        self._was_reset = False
        self._qemu = ExitStack()
        self._start_qemu()

    def _start_qemu(self) -> None:
        monitor, qemu_end = socket.socketpair()
        with qemu_end:
            command = qemu_command(self.hardware, self._cabling, self._folder)
            command += ["-chardev", f"file,id=console,append=on,path={self._console}", "-serial", "chardev:console"]
            command += ["-chardev", f"socket,id=qmp,fd={qemu_end.fileno()}", "-mon", "chardev=qmp,mode=control"]
            qemu = subprocess.Popen(command, pass_fds=[qemu_end.fileno(), *self._cabling.descriptors])
        self._qemu.enter_context(monitor)
        self._qemu.enter_context(qemu)
        self._qemu.callback(qemu.kill)
        self._monitor = monitor.makefile("rw")
        self._monitor.readline()
        self._execute("qmp_capabilities")

    def close(self) -> None:
        self._qemu.close()
        if self._console.exists():
            print(f"end of {self._console}:", *self.console().splitlines()[-80:], sep="\n")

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
        return self._console.read_text(errors="replace")[self._console_start :]

    def clear_console(self) -> None:
        self._console_start += len(self.console())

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

    def prefer(self, first: Literal["cd", "nic0"] | None) -> None:
        """Takes effect at the next reset. Without it, the firmware follows the boot order in its own variables."""
        # The disks are listed too, since this firmware deletes the entries of every device that is not.
        disks = [f"disk-{disk.serial}" for disk in self.hardware.disks]
        order = [first, *disks] if first else []
        for device, index in [*((each, -1) for each in ["cd", "nic0", *disks]), *zip(order, range(9), strict=False)]:
            self._execute("qom-set", {"path": device, "property": "bootindex", "value": index})

    def boot_next_from(self, url: str) -> None:
        """For a machine that is off. QEMU reads the firmware's variables only when it starts, so it starts anew."""
        variables = str(self._folder / "OVMF_VARS_4M.fd")
        with self._lock:
            self._qemu.close()
            run(Path(sys.executable).with_name("virt-fw-vars"), "--inplace", variables, "--set-boot-uri", url)
            self._start_qemu()

    def throttle_cd(self, bytes_per_second: int) -> None:
        unlimited = dict.fromkeys(["bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"], 0)
        self._execute("block_set_io_throttle", {"id": "cd", "bps": bytes_per_second, **unlimited})

    def insert(self, url: str) -> None:
        remote = {"driver": url.partition(":")[0], "url": url, "timeout": 300, "readahead": self.read_ahead}
        source = {"driver": "raw", "file": remote}
        self._execute("blockdev-change-medium", {"id": "cd", "filename": f"json:{json.dumps(source)}", "force": True})

    def insert_file(self, iso: Path) -> None:
        self._execute("blockdev-change-medium", {"id": "cd", "filename": str(iso), "format": "raw", "force": True})

    def eject(self) -> None:
        self._execute("eject", {"id": "cd", "force": True})

    def pull_cable(self, port: int) -> None:
        self._execute("set_link", {"name": f"nic{port}", "up": False})

    def bytes_written(self, disk: Disk) -> int:
        """Counts discarded ranges too."""
        (stats,) = [each["stats"] for each in self._execute("query-blockstats") if each["device"] == disk.serial]
        return int(stats["wr_bytes"] + stats["unmap_bytes"])


def clear_on_reset(folder: Path, memory: int) -> list[str]:
    """Zeroes memory. QEMU 7.2 crawls for minutes if the firmware's stack lies where the last boot had code."""
    above_bios = 1 << 20
    with (folder / "zeros").open("wb") as zeros:
        zeros.truncate(memory - above_bios)
    return ["-device", f"loader,file={zeros.name},addr={above_bios},force-raw=on"]


def qemu_command(hardware: Hardware, cabling: Cabling, folder: Path) -> list[str]:
    command = [*QEMU, *PROCESSOR, "-smp", str(hardware.cores), "-m", f"{hardware.memory}B", "-S", "-no-shutdown"]
    command += ["-uuid", hardware.uuid, "-smbios", f"type=1,manufacturer=Lab,serial={hardware.serial}"]
    command += ["-rtc", f"base={hardware.clock}", "-boot", "menu=on,splash-time=0", *cabling.arguments]
    if hardware.firmware == "UEFI":
        command += [*UEFI_CODE, "-drive", f"if=pflash,format=raw,cache=unsafe,file={folder}/OVMF_VARS_4M.fd"]
        command += clear_on_reset(folder, hardware.memory)
    rom = IPXE_ROM if hardware.has_ipxe else ""
    for port, mac in enumerate(hardware.macs):
        command += ["-device", f"virtio-net-pci,id=nic{port},netdev=port{port},mac={mac},romfile={rom}"]
    # Each drive has its own controller, since this firmware finds only the first drive of one.
    for disk in hardware.disks:
        identity = f"serial={disk.serial},wwn={disk.wwn},product={DISK_MODEL}"
        command += ["-drive", f"if=none,id={disk.serial},format=raw,cache=unsafe,file={disk.file}"]
        command += ["-device", f"virtio-scsi-pci,id=hba-{disk.serial}"]
        command += ["-device", f"scsi-hd,id=disk-{disk.serial},bus=hba-{disk.serial}.0,drive={disk.serial},{identity}"]
    if hardware.namespaces:
        command += ["-device", f"nvme,id=nvme,serial={NVME_SERIAL}"]
    for disk in hardware.namespaces:
        command += ["-drive", f"if=none,id={disk.serial},format=raw,cache=unsafe,file={disk.file}"]
        command += ["-device", f"nvme-ns,bus=nvme,drive={disk.serial}"]
    # One read at a time, as over a BMC's USB. With several in flight, QEMU 7.2 has been seen to leave one unanswered.
    command += ["-device", "virtio-scsi-pci,id=hba-cd,cmd_per_lun=1"]
    command += ["-drive", "if=none,id=medium,media=cdrom,readonly=on"]
    command += ["-device", "scsi-cd,id=cd,bus=hba-cd.0,drive=medium"]
    return command


@contextmanager
def run_machine(hardware: Hardware, cabling: Cabling, folder: Path) -> Iterator[Machine]:
    """Starts with factory firmware settings. The console goes to `console.log` in `folder`."""
    folder.mkdir()
    shutil.copy(FIRMWARE / "OVMF_VARS_4M.fd", folder)
    with closing(Machine(hardware, cabling, folder)) as machine:
        yield machine
