"""A throwaway PostgreSQL server.

`python -m labkit.postgres [--durable] COMMAND...` runs a command with the server's URL in RACKJOIN_TEST_DATABASE_URL.
"""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from labkit.pki import KeyPair
from labkit.process import Process, free_port, run

NOBODY = 65534


@contextmanager
def postgres(durable: bool = False, defaults: Sequence[str] = (), tls: KeyPair | None = None) -> Iterator[str]:
    """Yields the URL of a superuser's connection."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])).parent
    port, password = free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="rackjoin-postgres.", dir="/tmp") as temporary:
        folder = Path(temporary)
        (folder / "password").write_text(password)
        user = []
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        login = ["--username=lab", "--auth=password", f"--pwfile={folder}/password"]
        run(*user, programs / "initdb", "-D", folder / "data", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = [
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--max_connections=300",
            f"--fsync={'on' if durable else 'off'}",
            *defaults,
        ]
        if tls:
            for name, source in {"server.crt": tls.certificate, "server.key": tls.key}.items():
                run(*user, "install", "-m", "600", "/dev/null", folder / "data" / name)
                (folder / "data" / name).write_bytes(source.read_bytes())
            settings.append("--ssl=on")
        command = [*user, f"{programs}/postgres", "-D", f"{folder}/data", f"--port={port}", *settings]
        server = Process(command, folder / "postgres.log")
        try:
            server.wait_until("PostgreSQL to be ready", lambda: "ready to accept connections" in server.tail())
            yield f"postgres://lab:{password}@127.0.0.1:{port}/postgres"
        finally:
            server.stop(signal.SIGINT)


if __name__ == "__main__":
    is_durable = sys.argv[1] == "--durable"
    with postgres(is_durable) as url:
        status = subprocess.call(sys.argv[1 + is_durable :], env={**os.environ, "RACKJOIN_TEST_DATABASE_URL": url})
    sys.exit(status)
