"""A second client that holds a server's ISO. It calls from the address that the guest's calls come from."""

import json
import re
import ssl
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

import requests

from labkit import ignition, iso
from labkit.process import run


class Stranger:
    def __init__(self, folder: Path, service_port: int) -> None:
        # The status of each call that it has made, by when it made them.
        self.statuses: dict[str, set[int]] = {}
        self._folder = folder
        self._service_port = service_port
        self._path = ""

    def read_iso(self, url: str) -> None:
        reply = requests.get(url, timeout=600)
        reply.raise_for_status()
        image, initrd = self._folder / "stolen.iso", self._folder / "stolen.img"
        image.write_bytes(reply.content)
        run("xorriso", "-osirrox", "on", "-indev", image, "-extract", "/images/ignition.img", initrd)
        image.unlink()
        files = ignition.files_of(json.loads(iso.live_config(initrd)))
        (self._folder / "stolen.pem").write_bytes(files["/etc/rackjoin/ca.pem"])
        [path] = set(re.findall(rb"rackjoin\.url=https://[^/\s]+(/h/\w+/)", reply.content))
        self._path = path.decode()

    def _call(self, method: str, route: str, body: object = None) -> int:
        trust = ssl.create_default_context(cafile=self._folder / "stolen.pem")
        # The certificate is for the address at which the guest finds this port.
        trust.check_hostname = False
        with closing(HTTPSConnection("127.0.0.1", self._service_port, timeout=120, context=trust)) as connection:
            connection.request(method, self._path + route, None if body is None else json.dumps(body).encode())
            return connection.getresponse().status

    def is_heard(self) -> bool:
        return self._call("POST", "report", {"boot_id": "stranger", "event": "warning"}) == 204

    def ask_for_the_ignition(self, when: str) -> None:
        self.statuses.setdefault(when, set()).update(self._call(method, "ignition") for method in ("GET", "POST"))

    def claim_a_first_boot(self, when: str) -> None:
        report = {"boot_id": "stranger", "event": "first_boot"}
        self.statuses.setdefault(when, set()).add(self._call("POST", "report", report))
