"""PostgreSQL servers that are not set up as the default one is."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from labkit import paths
from labkit.pki import Authority
from labkit.postgres import postgres
from labkit.process import run
from labkit.service import Service, clean_environment

# A trigger runs in the writer's own session, and so sees its settings.
SPY = """
CREATE TABLE seen (isolation TEXT, durability TEXT);
CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO seen VALUES (current_setting('transaction_isolation'), current_setting('synchronous_commit'));
    RETURN NULL;
END $$;
CREATE TRIGGER spy AFTER INSERT ON tokens EXECUTE FUNCTION spy();
"""


@pytest.mark.parametrize(
    ("isolation", "durability", "expected"),
    [("repeatable read", "off", "on"), ("serializable", "remote_apply", "remote_apply")],
)
def test_the_servers_defaults_cost_no_write(tmp_path: Path, isolation: str, durability: str, expected: str) -> None:
    key = tmp_path / "key"
    key.write_bytes(run(paths.binary(), "key", "generate"))
    with postgres(
        defaults=[f"--default_transaction_isolation={isolation}", f"--synchronous_commit={durability}"]
    ) as url:
        env = {"RACKJOIN_DATABASE_URL": url, "RACKJOIN_KEY_FILE": str(key), "RACKJOIN_ADMIN_TOKEN": "a" * 40}
        with Service(tmp_path / "a", tmp_path, env=env) as one, Service(tmp_path / "b", tmp_path, env=env) as other:
            one.token = other.token = env["RACKJOIN_ADMIN_TOKEN"]
            run("psql", url, "--command", SPY)

            def write(service: Service, prefix: str) -> None:
                for number in range(100):
                    service.post("/tokens", {"name": f"{prefix}{number}", "role": "viewer"})

            with ThreadPoolExecutor() as threads:
                list(threads.map(write, [one, other], "ab"))
        seen = run("psql", url, "-At", "--command", "SELECT *, COUNT(*) FROM seen GROUP BY 1, 2")
        assert seen.decode() == f"read committed|{expected}|200\n"


def test_its_certificate_is_checked_against_the_system_and_the_ca_file(tmp_path: Path) -> None:
    authority, other = Authority(tmp_path, "database-ca"), Authority(tmp_path, "other-ca")
    with postgres(tls=authority.server("database", ["127.0.0.1"])) as plain:
        url = f"{plain}?sslmode=verify-full"
        env = {"RACKJOIN_DATABASE_URL": url, "RACKJOIN_CA_FILE": str(authority.certificate)}
        with Service(tmp_path / "service", tmp_path, env=env) as service:
            service.post("/tokens", {"name": "over-tls", "role": "viewer"})

        def back_up(url: str, **trust: Path) -> str:
            env = clean_environment() | {name: str(path) for name, path in trust.items()}
            command = [str(paths.binary()), "backup", "-", "--database-url", url]
            done = subprocess.run(command, env=env, capture_output=True, timeout=300, check=False)
            return done.stderr.decode() if done.returncode else "ok"

        assert "UnknownIssuer" in back_up(url)
        assert "UnknownIssuer" in back_up(url, RACKJOIN_CA_FILE=other.certificate)
        assert back_up(url, RACKJOIN_CA_FILE=authority.certificate) == "ok"
        assert back_up(url, SSL_CERT_FILE=authority.certificate) == "ok"
        assert back_up(url, SSL_CERT_FILE=authority.certificate, RACKJOIN_CA_FILE=other.certificate) == "ok"
        assert back_up(f"{url}&sslrootcert={authority.certificate}", RACKJOIN_CA_FILE=other.certificate) == "ok"
