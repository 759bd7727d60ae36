"""What lies between the guest and the lab's servers. It reaches the forwarded loopback ports and nothing else."""

import select
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, TCPServer, ThreadingTCPServer

from boot.machine import Cabling

SUBNET = "192.0.2.0/24"
GATEWAY = "192.0.2.2"
DHCP_ADDRESS = "192.0.2.15"
# Where the guest finds every server of the lab.
SERVERS = "192.0.2.100"
FIRMWARE_PORT = 8081
FIRMWARE_URL = f"http://{SERVERS}:{FIRMWARE_PORT}"


@contextmanager
def serving(server: TCPServer) -> Iterator[int]:
    """Runs the server in a thread, and gives its port."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            server.shutdown()


def user_network(name: str, forwards: Mapping[int, int]) -> list[str]:
    """QEMU's own DHCP server and TCP stack, with ports of SERVERS forwarded to loopback ports."""
    rules = [f"guestfwd=tcp:{SERVERS}:{guest}-cmd:busybox nc 127.0.0.1 {host}" for guest, host in forwards.items()]
    dhcp = f"net={SUBNET},bootfile={FIRMWARE_URL}/boot.ipxe"
    return ["-netdev", ",".join([f"user,id={name},restrict=on,ipv6=off,{dhcp}", *rules])]


def plain_cable(forwards: Mapping[int, int]) -> Cabling:
    return Cabling(user_network("port0", forwards))


class VlanSwitch:
    """Two trunk ports that pass one tagged VLAN and drop all else, so only a rightly configured guest gets through."""

    def __init__(self, vlan: int, forwards: Mapping[int, int]) -> None:
        # The port from which the last frame of the VLAN came.
        self.active_port: int | None = None
        self._tag = struct.pack("!HH", 0x8100, vlan)
        self._wires = {name: socket.socketpair() for name in ("port0", "port1", "uplink")}
        arguments = user_network("user", forwards)
        for name, (_, qemu_end) in self._wires.items():
            arguments += ["-netdev", f"socket,id={name},fd={qemu_end.fileno()}"]
        for name in ("user", "uplink"):
            arguments += ["-netdev", f"hubport,id=hub-{name},hubid=0,netdev={name}"]
        self.cabling = Cabling(arguments, [qemu_end.fileno() for _, qemu_end in self._wires.values()])
        self._uplink_lock = threading.Lock()
        threading.Thread(target=self._to_guest, daemon=True).start()
        for port in (0, 1):
            threading.Thread(target=self._from_guest, args=(port,), daemon=True).start()

    def close(self) -> None:
        for ours, qemu_end in self._wires.values():
            qemu_end.close()
            ours.close()

    def _frames(self, wire: str) -> Iterator[bytes]:
        with suppress(OSError), self._wires[wire][0].makefile("rb") as stream:
            while length := stream.read(4):
                yield stream.read(int.from_bytes(length))

    def _send(self, wire: str, frame: bytes) -> None:
        with suppress(OSError):
            self._wires[wire][0].sendall(len(frame).to_bytes(4) + frame)

    def _from_guest(self, port: int) -> None:
        for frame in self._frames(f"port{port}"):
            if frame[12:16] == self._tag:
                self.active_port = port
                with self._uplink_lock:
                    self._send("uplink", frame[:12] + frame[16:])

    def _to_guest(self) -> None:
        for frame in self._frames("uplink"):
            self._send(f"port{self.active_port or 0}", frame[:12] + self._tag + frame[12:])


class Relay(ThreadingTCPServer):
    """Carries the guest's connections to rackjoin, and can lose them or answer in rackjoin's place."""

    daemon_threads = True

    def __init__(self, service_port: int) -> None:
        super().__init__(("127.0.0.1", 0), BaseRequestHandler)
        # While set, connections are closed unanswered and counted in `lost`.
        self.cut = False
        self.lost = 0
        # When set, the first connection of each TLS client meets this certificate instead of rackjoin's.
        self.impostor: ssl.SSLContext | None = None
        # Whether each of those clients accepted it.
        self.fooled: dict[str, bool] = {}
        # The TLS client whose connections are all closed.
        self.turns_away: str | None = None
        self._service_port = service_port

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        if self.cut:
            self.lost += 1
            return
        if not (hello := request.recv(4096, socket.MSG_PEEK)):
            return
        # curl offers application protocols in its hello, and the installer does not. The initramfs offers no AES.
        has_aes = b"\x13\x02\x13\x03\x13\x01" in hello
        client = ("curl" if has_aes else "initramfs") if b"http/1.1" in hello else "coreos-installer"
        if client == self.turns_away:
            return
        if self.impostor and client not in self.fooled:
            self.fooled[client] = False
            with suppress(OSError), self.impostor.wrap_socket(request, server_side=True) as impostor:
                self.fooled[client] = bool(impostor.recv(1))
            return
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._service_port)) as service:
            other = {request: service, service: request}
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)


class ImageServer(ThreadingHTTPServer):
    """Serves the image that the installer writes, which a real ISO carries itself, and answers a registry's ping."""

    PATH = "/metal.raw"

    def __init__(self, image: Path) -> None:
        self.registry_is_up = True
        self.downloads = 0
        # Pings of the registry before the first download, which only the live system's probe makes.
        self.probes = 0
        # When set, a download breaks off after this many bytes.
        self.breaks_after: int | None = None
        self.before_download: Callable[[], object] = lambda: None
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if self.path == server.PATH:
                    self.send_image()
                elif self.path == "/v2/":
                    server.probes += server.downloads == 0
                    self.send_response(HTTPStatus.OK if server.registry_is_up else HTTPStatus.SERVICE_UNAVAILABLE)
                    self.end_headers()
                else:
                    self.send_error(HTTPStatus.NOT_FOUND)

            def send_image(self) -> None:
                server.downloads += 1
                server.before_download()
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Length", str(image.stat().st_size))
                self.end_headers()
                with suppress(ConnectionError), image.open("rb") as content:
                    self.request.sendfile(content, count=server.breaks_after)

            def log_message(self, *_: object) -> None:
                pass

        super().__init__(("127.0.0.1", 0), Handler)
