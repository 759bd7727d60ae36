"""A BMC for a QEMU machine: the part of standard Redfish for inventory, power, virtual media and boot override."""

import base64
import json
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from boot.machine import DISK_MODEL, Hardware, Machine, QemuError
from boot.network import FIRMWARE_URL, serving

USERNAME = "operator"
PASSWORD = "lab-bmc-password"

ROOT = "/redfish/v1"
SYSTEM = f"{ROOT}/Systems/1"
MANAGER = f"{ROOT}/Managers/1"
SLOT = f"{SYSTEM}/VirtualMedia/CD1"
RESET = f"{SYSTEM}/Actions/ComputerSystem.Reset"
INSERT = f"{SLOT}/Actions/VirtualMedia.InsertMedia"
EJECT = f"{SLOT}/Actions/VirtualMedia.EjectMedia"
BELOW_SYSTEM = ["VirtualMedia", "SecureBoot", "Processors", "EthernetInterfaces", "SimpleStorage"]
BOOT_TARGETS = ["None", "Cd", "Pxe", "UefiHttp"]
RESET_TYPES = ["On", "ForceOff", "GracefulShutdown", "ForceRestart"]

Json = dict[str, Any]


class RefusalError(Exception):
    """An error reply, with a message id from the Base registry."""

    def __init__(self, status: HTTPStatus, message_id: str, text: str) -> None:
        super().__init__(text)
        self.status = status
        info = {"MessageId": f"Base.1.16.{message_id}", "Message": text}
        self.body = {"error": {"code": info["MessageId"], "message": text, "@Message.ExtendedInfo": [info]}}


def link(path: str) -> Json:
    return {"@odata.id": path}


def resource(path: str, schema: str, version: str, properties: Json) -> Json:
    name = {"Id": path.rpartition("/")[2], "Name": schema}
    return {**link(path), "@odata.type": f"#{schema}.{version}.{schema}", **name, **properties}


def collection(path: str, schema: str, version: str, members: Mapping[str, Json]) -> list[Json]:
    """A collection, and after it its members, which are given by id."""
    resources = [resource(f"{path}/{name}", schema, version, properties) for name, properties in members.items()]
    kind = {"@odata.type": f"#{schema}Collection.{schema}Collection", "Name": f"{schema} collection"}
    links = [link(each["@odata.id"]) for each in resources]
    return [{**link(path), **kind, "Members": links, "Members@odata.count": len(links)}, *resources]


def parts(hardware: Hardware) -> list[Json]:
    processor = {"ProcessorType": "CPU", "InstructionSet": "x86-64"}
    adapters = {f"NIC{port}": {"MACAddress": mac} for port, mac in enumerate(hardware.macs)}
    drives = [{"Name": d.serial, "Model": DISK_MODEL, "CapacityBytes": d.file.stat().st_size} for d in hardware.disks]
    return [
        resource(f"{SYSTEM}/SecureBoot", "SecureBoot", "v1_1_0", {"SecureBootEnable": False}),
        *collection(f"{SYSTEM}/Processors", "Processor", "v1_18_0", {"1": processor}),
        *collection(f"{SYSTEM}/EthernetInterfaces", "EthernetInterface", "v1_9_0", adapters),
        *collection(f"{SYSTEM}/SimpleStorage", "SimpleStorage", "v1_3_1", {"1": {"Devices": drives}}),
    ]


def one_of(name: str, value: object, allowed: list[str]) -> None:
    if value not in allowed:
        raise RefusalError(HTTPStatus.BAD_REQUEST, "PropertyValueNotInList", f"{name} cannot be {value}.")


class Bmc:
    def __init__(self, machine: Machine) -> None:
        self.address = ""
        # What this BMC claims, which a test may set apart from the machine's own.
        self.serial = machine.hardware.serial
        self.uuid: str | None = machine.hardware.uuid
        # Makes a one-time override last until it is cleared, as on firmware that prefers the CD.
        self.override_sticks = False
        self.image: str | None = None
        self.http_boot_uri = ""
        self.boot = {"BootSourceOverrideTarget": "None", "BootSourceOverrideEnabled": "Disabled"}
        # What it did to the machine, in order: reset types, "Insert" and "Eject".
        self.actions: list[str] = []
        self.before_reset: Callable[[], object] = lambda: None
        self._machine = machine
        self._lock = threading.Lock()

    def handle(self, method: str, path: str, body: Json) -> Json | None:
        writes = {
            ("PATCH", SYSTEM): self._set_override,
            ("POST", RESET): self._reset,
            ("POST", INSERT): self._insert,
            ("POST", EJECT): self._eject,
        }
        with self._lock:
            if write := writes.get((method, path)):
                write(body)
                return None
            found = next((each for each in self._resources() if each["@odata.id"] == path), None)
        if found is None:
            raise RefusalError(HTTPStatus.NOT_FOUND, "InvalidURI", f"The URI {path} was not found.")
        if method != "GET":
            raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, "OperationNotAllowed", f"{method} is not allowed here.")
        return found

    def _resources(self) -> list[Json]:
        hardware = self._machine.hardware
        root = {"RedfishVersion": "1.17.0", "Systems": link(f"{ROOT}/Systems"), "Managers": link(f"{ROOT}/Managers")}
        system = {
            "SystemType": "Physical",
            "Manufacturer": "Lab",
            "Model": "QEMU q35",
            "UUID": self.uuid,
            "SerialNumber": self.serial,
            "PowerState": "On" if self._machine.is_on() else "Off",
            "Boot": {
                **self.boot,
                "BootSourceOverrideMode": hardware.firmware,
                "BootSourceOverrideTarget@Redfish.AllowableValues": BOOT_TARGETS,
                "HttpBootUri": self.http_boot_uri,
            },
            **{name: link(f"{SYSTEM}/{name}") for name in BELOW_SYSTEM},
            "Links": {"ManagedBy": [link(MANAGER)]},
            "Actions": {"#ComputerSystem.Reset": {"target": RESET, "ResetType@Redfish.AllowableValues": RESET_TYPES}},
        }
        manager = {"ManagerType": "BMC", "FirmwareVersion": "1.0", "Links": {"ManagerForServers": [link(SYSTEM)]}}
        slot = {
            "MediaTypes": ["CD", "DVD"],
            "Image": self.image,
            "Inserted": self.image is not None,
            "ConnectedVia": "URI" if self.image else "NotConnected",
            "WriteProtected": True,
            "Actions": {"#VirtualMedia.InsertMedia": {"target": INSERT}, "#VirtualMedia.EjectMedia": {"target": EJECT}},
        }
        return [
            resource(ROOT, "ServiceRoot", "v1_15_0", root),
            *collection(f"{ROOT}/Systems", "ComputerSystem", "v1_20_0", {"1": system}),
            *collection(f"{ROOT}/Managers", "Manager", "v1_17_0", {"1": manager}),
            *collection(f"{SYSTEM}/VirtualMedia", "VirtualMedia", "v1_6_0", {"CD1": slot}),
            *parts(hardware),
        ]

    def _override(self) -> str:
        return "None" if self.boot["BootSourceOverrideEnabled"] == "Disabled" else self.boot["BootSourceOverrideTarget"]

    def _set_override(self, body: Json) -> None:
        boot = {"BootSourceOverrideMode": self._machine.hardware.firmware, **self.boot, **body.pop("Boot", {})}
        one_of("BootSourceOverrideMode", boot.pop("BootSourceOverrideMode"), [self._machine.hardware.firmware])
        one_of("BootSourceOverrideTarget", boot["BootSourceOverrideTarget"], BOOT_TARGETS)
        uri = boot.pop("HttpBootUri", self.http_boot_uri)
        if uri and not uri.startswith(f"{FIRMWARE_URL}/"):
            raise RefusalError(HTTPStatus.BAD_REQUEST, "PropertyValueFormatError", "HttpBootUri must be the lab's.")
        one_of("BootSourceOverrideEnabled", boot["BootSourceOverrideEnabled"], ["Disabled", "Once", "Continuous"])
        if others := [*body, *boot.keys() - self.boot.keys()]:
            raise RefusalError(HTTPStatus.BAD_REQUEST, "PropertyNotWritable", f"{others[0]} is read-only.")
        self.boot, self.http_boot_uri = boot, uri
        target = self._override()
        self._machine.prefer("cd" if target == "Cd" else "nic0" if target == "Pxe" else None)

    def _reset(self, body: Json) -> None:
        kind = body.get("ResetType", "")
        one_of("ResetType", kind, RESET_TYPES)
        self.actions.append(kind)
        self.before_reset()
        if kind == "ForceOff":
            self._machine.power_off()
        elif kind == "GracefulShutdown":
            if self._machine.is_on():
                self._machine.press_power_button()
        elif kind == "ForceRestart" or not self._machine.is_on():
            if self._override() == "UefiHttp":
                self._machine.boot_next_from(self.http_boot_uri)
            self._machine.power_on()
            if self.boot["BootSourceOverrideEnabled"] == "Once" and not self.override_sticks:
                self._set_override({"Boot": {"BootSourceOverrideEnabled": "Disabled"}})

    def _insert(self, body: Json) -> None:
        if self.image is not None:
            raise RefusalError(HTTPStatus.CONFLICT, "ResourceInUse", "The slot holds an image already.")
        url = str(body.get("Image"))
        if not url.startswith("http://127.0.0.1:"):
            raise RefusalError(HTTPStatus.BAD_REQUEST, "ActionParameterValueError", "Image must be HTTP on loopback.")
        try:
            self._machine.insert(url)
        except QemuError as error:
            raise RefusalError(HTTPStatus.BAD_REQUEST, "CouldNotEstablishConnection", str(error)) from error
        self.image = url
        self.actions.append("Insert")

    def _eject(self, _body: Json) -> None:
        self._machine.eject()
        self.image = None
        self.actions.append("Eject")


@contextmanager
def run_bmc(machine: Machine, tls: ssl.SSLContext) -> Iterator[Bmc]:
    bmc = Bmc(machine)
    login = "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            path = self.path.rstrip("/")
            try:
                if path != ROOT and self.headers.get("Authorization") != login:
                    raise RefusalError(HTTPStatus.UNAUTHORIZED, "NoValidSession", "Log in first.")
                reply = bmc.handle(self.command, path, body)
                status = HTTPStatus.OK if reply else HTTPStatus.NO_CONTENT
            except RefusalError as refusal:
                status, reply = refusal.status, refusal.body
            content = json.dumps(reply).encode() if reply else b""
            self.send_response(status)
            self.send_header("OData-Version", "4.0")
            if status == HTTPStatus.UNAUTHORIZED:
                self.send_header("WWW-Authenticate", 'Basic realm="Redfish"')
            if content:
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PATCH = do_DELETE = answer

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    with serving(server) as port:
        bmc.address = f"redfish-virtualmedia://127.0.0.1:{port}"
        yield bmc
