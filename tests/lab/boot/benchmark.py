"""Enrolls an emulated server by the full ISO and another by the minimal one, and prints a table of both."""

import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from boot.server import Server, Site, run_site
from labkit import paths, wait
from labkit.process import run

# The proportions of an RHCOS ISO, and an assumed speed for a BMC's virtual CD.
BOOT_BYTES = 110_000_000
ROOTFS_BYTES = 1_100_000_000
CD_BYTES_PER_SECOND = 5_000_000


@dataclass(frozen=True)
class Figures:
    through_bmc: int
    posts: int
    to_permit: float
    to_ready: float


def add_noise(file: Path, length: int) -> None:
    with file.open("ab") as content:
        for start in range(0, length, 1 << 20):
            content.write(os.urandom(min(1 << 20, length - start)))


def make_image(folder: Path) -> Path:
    """The lab's live ISO, padded to the proportions of a real one. Returns its folder."""
    tree, isos = shutil.copytree(paths.cached("boot-images/tree"), folder / "tree"), folder / "isos"
    rootfs, initrd = tree / "images/pxeboot/rootfs.img", tree / "images/pxeboot/initrd.img"
    to_boot = sum(file.stat().st_size for file in tree.rglob("*") if file.is_file() and file != rootfs)
    add_noise(folder / "padding", BOOT_BYTES - to_boot)
    run("sh", "-c", 'cd "$0" && echo padding | cpio --quiet --create --format=newc >>"$1"', folder, initrd)
    add_noise(rootfs, ROOTFS_BYTES - rootfs.stat().st_size)
    isos.mkdir()
    run(Path(__file__).with_name("guest") / "master-iso", tree, paths.cached("coreos-installer"), isos / "live.iso")
    shutil.rmtree(tree)
    return isos


def enroll(site: Site, folder: Path, iso: str) -> Figures:
    folder.mkdir()
    powered_on: list[float] = []
    with ExitStack() as stack:
        server = Server(site, folder, stack, memory=2 << 30, cores=2)
        server.machine.read_ahead = 0

        def before_power_on() -> None:
            server.machine.throttle_cd(CD_BYTES_PER_SECOND)
            powered_on.append(time.monotonic())

        server.bmc.before_reset = before_power_on
        server.enroll(iso=iso, live_kernel_args=[*server.INSTALLER_ARGUMENTS, "coreos.liveiso.fromram"])
        server.wait_for("installing")
        to_permit = time.monotonic() - powered_on[0]
        server.wait_for("ready")
        to_ready = time.monotonic() - powered_on[0]
        server.wait_for_cleanup()
        wait.until("a Ready node", server.node_is_ready)
        enrollment = server.enrollment()
        assert enrollment["iso_bytes_read"] + enrollment["rootfs_bytes_read"] > ROOTFS_BYTES
        return Figures(enrollment["iso_bytes_read"], len(server.kernel_arguments()), to_permit, to_ready)


def main() -> None:
    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory(prefix="rackjoin-boot.") as name:
        folder = Path(name)
        with run_site(folder, make_image(folder)) as site:
            full, minimal = (enroll(site, folder / iso, iso) for iso in ("full", "minimal"))
    share, gain = minimal.through_bmc / full.through_bmc, full.to_permit / minimal.to_permit
    verdict = {True: "yes", False: "**no**"}
    rows = [
        ["Emulated, with the CD at 5 MB/s", "Minimal ISO", "Full ISO", "Target", "Met"],
        ["---"] * 5,
        [
            "Bytes through the BMC",
            f"**{share:.1%}**: {minimal.through_bmc / 1e6:.0f} MB",
            f"{full.through_bmc / 1e6:.0f} MB",
            "12%",
            verdict[share <= 0.12],
        ],
        [
            "Power-on to the permit",
            f"**{gain:.2f} times as fast**: {minimal.to_permit:.0f} s",
            f"{full.to_permit:.0f} s",
            "2 times",
            verdict[gain >= 2],
        ],
        ["Power-on to Ready", f"{minimal.to_ready:.0f} s", f"{full.to_ready:.0f} s", "", ""],
        ["POSTs", str(minimal.posts), str(full.posts), "", ""],
    ]
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
