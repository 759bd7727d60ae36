"""The playbook in deploy/ansible, against the demo."""

import json
import re
import subprocess
from pathlib import Path

from labkit import paths
from labkit.demo import Demo
from labkit.service import clean_environment


def play(demo: Demo, home: Path, *flags: str, **variables: object) -> int:
    """Returns how many tasks changed something."""
    variables |= {"rackjoin_command": str(paths.binary()), "rackjoin_flags": ["--credential", "demo"]}
    command = [str(paths.cached("clients/bin/ansible-playbook")), "--extra-vars", json.dumps(variables), *flags]
    command.append(str(paths.CHECKOUT / "deploy/ansible/hosts-from-file.yaml"))
    own = {"HOME": str(home), "LC_ALL": "C.UTF-8", "RACKJOIN_SERVER": demo.url, "RACKJOIN_TOKEN": demo.token}
    done = subprocess.run(command, env=clean_environment() | own, input="", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    (changed,) = re.findall(r"changed=(\d+)", done.stdout)
    return int(changed)


def test_a_second_run_changes_nothing(tmp_path: Path) -> None:
    with Demo(tmp_path / "demo", hosts=0, spares=3) as demo:
        file = tmp_path / "my rack.json"

        def write(rack: str) -> None:
            shared = {"install_disk": "/dev/sda", "labels": {"rack": rack}}
            rows = [{"hostname": it["hostname"], "bmc": {"address": it["bmc"]}, **shared} for it in demo.spares[:2]]
            file.write_text(json.dumps(rows))

        def racks() -> list[str]:
            return [host["settings"]["labels"]["rack"] for host in demo.get("/hosts")["items"]]

        def run(*flags: str, **variables: object) -> int:
            return play(demo, tmp_path, *flags, rackjoin_file=str(file), **variables)

        write("7")
        assert (run(), racks()) == (0, [])
        assert (run(rackjoin_enroll_new=True), racks()) == (1, ["7", "7"])
        assert run(rackjoin_enroll_new=True) == 0

        write("8")
        assert (run("--check"), racks()) == (0, ["7", "7"])
        assert (run(), racks()) == (1, ["8", "8"])
        assert run() == 0
        assert len(demo.get("/events?type=disk.erased")["items"]) == 2
