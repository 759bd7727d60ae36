"""One server in the lab: a machine, its BMC and its network, and the requests that act on it."""

import hashlib
import itertools
import os
import re
import ssl
import subprocess
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from boot import network, redfish
from boot.machine import Disk, Hardware, Machine, run_machine
from labkit import ignition, paths, wait
from labkit.hypershift import NAME, HostedCluster, hosted_cluster
from labkit.pki import Authority
from labkit.process import run
from labkit.service import Service

PAYLOAD = Path(__file__).with_name("guest") / "payload"
HOST_PORT = 8443
HOST_URL = f"https://{network.SERVERS}:{HOST_PORT}"
IMAGE_URL = f"http://{network.SERVERS}{network.ImageServer.PATH}"
# An emulated boot takes half a minute on an idle core, and ten times that on a crowded one.
PATIENCE = 1200
# What the guest's initramfs and the decoy print.
BOOTED = "lab: kernel arguments:"
DECOY_BOOTED = "lab: the decoy has booted"
# The kernel's last line of an orderly shutdown.
SHUT_DOWN = "reboot: Power down"

# In MiB. It lies beyond the end of the image, so the installer by itself leaves it as it is.
OLD_VAR_START, OLD_VAR_SIZE = 448, 32

_numbers = itertools.count(1)


@dataclass(frozen=True)
class Site:
    """What all servers share. `stranger` has a certificate for the right address from an authority nobody trusts."""

    service: Service
    cluster: HostedCluster
    stranger: ssl.SSLContext


@contextmanager
def run_site(folder: Path, isos: Path) -> Iterator[Site]:
    pair = Authority(folder / "stranger", "stranger").server("server", ["127.0.0.1", network.SERVERS])
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    stranger.load_cert_chain(pair.certificate, pair.key)

    service = Service(folder / "service", isos, ["--host-url", HOST_URL, "--firmware-url", network.FIRMWARE_URL])
    service.arguments += ["--media-url", f"http://127.0.0.1:{service.boot_port}"]
    with hosted_cluster(folder / "cluster", [network.SUBNET], network.SERVERS) as cluster, service:
        for path in filter(Path.is_file, PAYLOAD.glob("files/**/*")):
            cluster.ignition.files.append(ignition.file(f"/{path.relative_to(PAYLOAD / 'files')}", path.read_text()))
        cluster.ignition.units += [ignition.unit(path.name, path.read_text()) for path in PAYLOAD.glob("units/*")]
        service.post("/clusters", cluster.spec())
        yield Site(service, cluster, stranger)


def rootfs_url(kernel_arguments: list[str]) -> str:
    """Empty if there is none."""
    return dict(argument.partition("=")[::2] for argument in kernel_arguments).get("coreos.live.rootfs_url", "")


def _digest(disk: Disk) -> bytes:
    with disk.file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def _make_old_var(disk: Disk) -> None:
    run("sgdisk", "-n", f"5:{OLD_VAR_START}M:+{OLD_VAR_SIZE}M", "-c", "5:var", disk.file)
    offset = f"offset={OLD_VAR_START << 20}"
    run("mke2fs", "-qF", "-t", "ext4", "-L", "var", "-E", offset, disk.file, f"{OLD_VAR_SIZE}M")


class Server:
    """Has two disks of one model and size: a bootable decoy, and a target that is blank unless it has an old /var."""

    INSTALLER_ARGUMENTS = (f"coreos.inst.image_url={IMAGE_URL}", "coreos.inst.insecure")

    def __init__(
        self,
        site: Site,
        folder: Path,
        stack: ExitStack,
        *,
        firmware: Literal["UEFI", "Legacy"] = "UEFI",
        clock: str = "utc",
        vlan: int | None = None,
        decoy_first: bool = True,
        old_var: bool = False,
        reaches_api_server: bool = True,
        boot: str = "virtual_media",
        memory: int = Hardware.memory,
        cores: int = 1,
        namespaces: Sequence[Disk] = (),
    ) -> None:
        number = next(_numbers)
        self.hostname = f"worker-{number}.example.com"
        self._site = site
        self._boot = boot
        self._folder = folder
        self._enrollment_id = ""
        # The next server gets the same address, and no certificate for it while this one's Node shows it.
        stack.callback(site.cluster.hosted.kubectl, "delete", "node", self.hostname, "--ignore-not-found")

        self.decoy = Disk(folder / "decoy.raw", "DECOY", "0x5000c50000000001")
        self.target = Disk(folder / "target.raw", "TARGET", "0x5000c50000000002")
        for disk in (self.decoy, self.target):
            stack.callback(disk.file.unlink)
        run("cp", "--sparse=always", paths.cached("boot-images/decoy.raw"), self.decoy.file)
        self.target.file.touch()
        os.truncate(self.target.file, self.decoy.file.stat().st_size)
        if old_var:
            _make_old_var(self.target)
        self._digests = {disk: _digest(disk) for disk in (self.decoy, self.target, *namespaces)}

        self.relay = network.Relay(site.service.boot_tls_port)
        self.image_server = network.ImageServer(paths.cached("boot-images/metal.raw"))
        forwards = {
            HOST_PORT: stack.enter_context(network.serving(self.relay)),
            network.FIRMWARE_PORT: site.service.boot_port,
            80: stack.enter_context(network.serving(self.image_server)),
        }
        if reaches_api_server:
            forwards[site.cluster.hosted.port] = site.cluster.hosted.port
        self.switch = stack.enter_context(closing(network.VlanSwitch(vlan, forwards))) if vlan else None
        macs = [f"52:54:00:00:{number:02x}:{port:02x}" for port in range(2 if vlan else 1)]
        disks = [self.decoy, self.target] if decoy_first else [self.target, self.decoy]
        self.hardware = Hardware(
            str(uuid.uuid4()),
            f"LAB{number:04}",
            macs,
            disks,
            firmware,
            clock,
            boot == "ipxe",
            memory,
            cores,
            namespaces,
        )

        self._power = stack.enter_context(ExitStack())
        cabling = self.switch.cabling if self.switch else network.plain_cable(forwards)
        self.machine = self._power.enter_context(run_machine(self.hardware, cabling, folder / "machine"))
        self.bmc = stack.enter_context(redfish.run_bmc(self.machine, site.stranger))

    def enroll(self, **fields: object) -> None:
        self._start("/enrollments", fields)

    def rehearse(self, **fields: object) -> None:
        """From here on, the rehearsal is this server's enrollment."""
        self._start("/rehearsals", fields)

    def bmc_settings(self) -> dict[str, str]:
        login = {"username": redfish.USERNAME, "password": redfish.PASSWORD}
        return {"address": self.bmc.address, "boot": self._boot} | login

    def _start(self, route: str, fields: dict[str, object]) -> None:
        request = {
            "cluster": NAME,
            "hostname": self.hostname,
            "bmc": self.bmc_settings(),
            "install_disk": {"wwn": self.target.wwn},
            "live_kernel_args": self.INSTALLER_ARGUMENTS,
        }
        self._enrollment_id = self._site.service.post(route, request | fields)["id"]

    def enrollment(self) -> Any:
        return self._site.service.get(f"/enrollments/{self._enrollment_id}")

    def retry(self) -> None:
        self._site.service.post(f"/enrollments/{self._enrollment_id}/retry")

    def _host_path(self) -> str:
        return f"/hosts/{self.enrollment()['host']}"

    def reinstall(self, **fields: object) -> None:
        """From here on, the reinstall is this server's enrollment."""
        reinstall = self._site.service.post(f"{self._host_path()}/reinstall", {"confirm": self.hostname} | fields)
        self._enrollment_id = reinstall["id"]

    def remove(self) -> Any:
        """Returns the removal once it has ended."""
        service, host = self._site.service, self._host_path()
        service.post(f"{host}/remove", {"confirm": self.hostname})
        wait.until("the removal's end", lambda: service.get(f"{host}/removal")["state"] != "removing", PATIENCE)
        return service.get(f"{host}/removal")

    def wait_for(self, *states: str) -> Any:
        return self._site.service.wait_for(self._enrollment_id, *states, timeout=PATIENCE)

    def wait_for_cleanup(self) -> None:
        wait.until("the clean-up", lambda: self.enrollment()["cleanup"] == [], PATIENCE)

    def wait_for_console(self, text: str, times: int = 1) -> None:
        wait.until(f"{text!r} on the console", lambda: self.machine.console().count(text) >= times, PATIENCE)

    def kernel_arguments(self) -> list[list[str]]:
        """Those of each boot so far."""
        return [line.split() for line in re.findall(f"{BOOTED}(.*)", self.machine.console())]

    def is_untouched(self, disk: Disk) -> bool:
        return self.machine.bytes_written(disk) == 0 and _digest(disk) == self._digests[disk]

    def has_old_var(self) -> bool:
        """Whether blkid, which Ignition asks too, finds a filesystem where that partition began."""
        command = ["blkid", "--probe", "--offset", str(OLD_VAR_START << 20), str(self.target.file)]
        return 'LABEL="var"' in subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def node(self) -> Any:
        return self._site.cluster.node(self.hostname)

    def node_is_ready(self) -> bool:
        return any((each["type"], each["status"]) == ("Ready", "True") for each in self.node()["status"]["conditions"])

    def node_addresses(self) -> list[str]:
        return [each["address"] for each in self.node()["status"]["addresses"] if each["type"] == "InternalIP"]

    @contextmanager
    def with_factory_firmware(self) -> Iterator[Machine]:
        """Ends the machine, and gives one with the same disks whose firmware has forgotten its boot entries."""
        self._power.close()
        with run_machine(self.hardware, network.plain_cable({}), self._folder / "factory") as machine:
            yield machine


# Takes the keyword arguments of `Server`.
NewServer = Callable[..., Server]
