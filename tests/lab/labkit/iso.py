"""Reads what a machine would boot from a CoreOS ISO, with xorriso, zlib and GNU cpio: none of rackjoin's code."""

import json
import re
import shlex
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit import ignition
from labkit.process import run


@dataclass(frozen=True)
class LiveSystem:
    kernel_args: list[str]
    config: Any

    def argument(self, name: str) -> str:
        [value] = [word.removeprefix(f"{name}=") for word in self.kernel_args if word.startswith(f"{name}=")]
        return value

    def installer_authority(self) -> bytes:
        """The certificates that the installer's unit is told to trust."""
        [unit] = [unit for unit in self.config["systemd"]["units"] if unit["name"] == "coreos-installer.service"]
        settings = "\n".join(dropin["contents"] for dropin in unit["dropins"])
        [path] = re.findall(r"^Environment=SSL_CERT_FILE=(.+)$", settings, re.MULTILINE)
        return ignition.files_of(self.config)[path]


def read(iso: Path) -> LiveSystem:
    with tempfile.TemporaryDirectory() as temporary:
        grub, initrd = Path(temporary, "grub.cfg"), Path(temporary, "ignition.img")
        extract = ("-extract", "/EFI/fedora/grub.cfg", grub, "-extract", "/images/ignition.img", initrd)
        run("xorriso", "-osirrox", "on", "-indev", iso, *extract)
        [line] = [line for line in grub.read_text().splitlines() if line.split()[:1] == ["linux"]]
        return LiveSystem(shlex.split(line)[2:], json.loads(live_config(initrd)))


def live_config(initrd: Path) -> bytes:
    # The area is one gzip stream, then zeros.
    archive = zlib.decompressobj(wbits=31).decompress(initrd.read_bytes())
    return run("cpio", "--extract", "--to-stdout", "config.ign", stdin=archive)
