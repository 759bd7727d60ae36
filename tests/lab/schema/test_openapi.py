"""schemathesis makes requests from the OpenAPI document, and judges the replies by it."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import requests

from labkit import paths, wait
from labkit.demo import Demo

HERE = Path(__file__).parent
SECONDS = 600 if os.environ.get("RACKJOIN_LAB_FULL") else 120
NOWHERE = "http://127.0.0.1:9/"


def valid_bodies(demo: Demo) -> dict[str, object]:
    """FRESH stands for a name that has not been used."""
    bmc = {"address": demo.spares[0]["bmc"], "credential": "demo"}
    enrollment = {"cluster": "hosted0", "hostname": "FRESH", "bmc": bmc}
    bmc_ip, bmc_port = bmc["address"].removeprefix("https://").split(":")
    confirmed = {"confirm": "worker-0.example.com"}
    devices = {"filter": "role=worker", "cluster": "hosted0", "credential": {"field": "site", "default": "demo"}}
    return {
        "POST /enrollments": enrollment,
        "POST /checks": enrollment,
        "POST /clusters": {"name": "FRESH", "hypershift": {"namespace": "clusters", "name": "FRESH"}},
        "PATCH /clusters/{name}": {"node_networks": ["10.0.0.0/8"]},
        "POST /hosts": {"cluster": "hosted0", "hostname": "FRESH"},
        "PATCH /hosts/{id}": {"addresses": []},
        **{f"POST /hosts/{{id}}/{action}": confirmed for action in ("checks", "reinstall", "replace")},
        "POST /plans/import": {"file": f"name,bmc,cluster,credential\nFRESH,{NOWHERE},hosted0,demo\n"},
        "POST /adoptions": {"file": "name,cluster\nFRESH,hosted0\n"},
        "POST /plans/{id}/update": {"skip_problems": True},
        "POST /support-bundles": {"hostname": "worker-0.example.com"},
        "POST /credentials/{name}/test": {"address": bmc["address"]},
        "POST /discoveries": {"networks": [bmc_ip], "port": int(bmc_port), "credentials": ["demo"]},
        "POST /machines": {"bmc": bmc},
        "PATCH /machines/{id}": {"spare": True, "labels": {"rack": "FRESH"}},
        "POST /machines/{id}/power": {"action": "off", "confirm": demo.spares[0]["serial"]},
        "POST /machines/{id}/erase": {"disks": "all", "confirm": demo.spares[0]["serial"]},
        "POST /plans/spares": {"count": 1},
        "POST /plans/reinstall": {"cluster": "hosted0", "all": True},
        "POST /plans/{id}/apply": {"confirm": 1, "skip_problems": True},
        "PATCH /batches/{id}": {"max_in_flight": 2},
        "POST /credentials": {"name": "FRESH", "username": "u", "password": "p", "networks": ["127.0.0.0/8"]},
        "POST /images": {"url": f"{NOWHERE}FRESH.iso", "sha256": "0" * 64},
        "POST /tokens": {"name": "FRESH", "role": "viewer"},
        "POST /webhooks": {"name": "FRESH", "url": NOWHERE},
        "POST /sources": {"name": "FRESH", "netbox": {"url": NOWHERE, "token": "t"}, "devices": devices},
        "PATCH /sources/{name}": {"devices": {"journal": False}},
        "POST /sources/{name}/pull": {},
    }


def plans(demo: Demo) -> list[str]:
    """One that is applied and one that is not, each with a sound row and a failed one."""

    def plan(spare: int) -> str:
        rows = f"name,bmc,disk\nrack-{spare},{demo.spares[spare]['bmc']},/dev/sda\nbad,{demo.spares[-1]['bmc']},\n"
        form = {"file": ("rack.csv", rows), "options": (None, '{"cluster": "hosted0", "credential": "demo"}')}
        login = {"Authorization": f"Bearer {demo.token}"}
        made = requests.post(f"{demo.url}/api/v1/plans/import", files=form, headers=login, timeout=300).json()["id"]
        wait.until("the plan", lambda: demo.get(f"/plans/{made}")["state"] == "ready")
        return str(made)

    applied, waiting = plan(1), plan(2)
    demo.post(f"/plans/{applied}/apply", {"confirm": 1, "skip_problems": True})
    return [applied, waiting]


def furnish(demo: Demo) -> object:
    """Makes one of each thing, so that replies with real content are judged too. Returns what hooks.py needs."""
    wait.until("the demo's enrollments", lambda: len(demo.get("/enrollments")["items"]) == 2)
    bodies = valid_bodies(demo)
    bmc = {"address": demo.spares[-1]["bmc"], "credential": "demo"}
    demo.post("/enrollments", {"cluster": "hosted0", "hostname": "faulty", "bmc": bmc})
    for path in ("/webhooks", "/sources", "/credentials"):
        demo.post(path, json.loads(json.dumps(bodies[f"POST {path}"]).replace("FRESH", "lab")))
    for enrollment in demo.get("/enrollments")["items"]:
        demo.wait_for(enrollment["id"], "ready", "failed")

    keys = {name: ["lab"] for name in ("webhooks", "sources", "credentials")}
    keys |= {"clusters": ["hosted0"], "images": ["simulated-live.iso"], "plans": plans(demo)}
    machine = f"/machines/{demo.post('/machines', bodies['POST /machines'])['id']}"
    action = demo.post(f"{machine}/power", bodies["POST /machines/{id}/power"])["id"]
    wait.until("the power action", lambda: demo.get(f"/power-actions/{action}")["state"] == "done")
    demo.post(f"{machine}/erase", bodies["POST /machines/{id}/erase"])
    demo.post("/discoveries", bodies["POST /discoveries"])
    keys["power-actions"] = [action]
    for name in ("enrollments", "hosts", "batches", "machines", "erasures", "discoveries"):
        keys[name] = [item["id"] for item in demo.get(f"/{name}")["items"]]
    [leaving] = demo.get("/hosts?hostname=worker-1.example.com")["items"]
    demo.post(f"/hosts/{leaving['id']}/remove", {"confirm": leaving["hostname"]})
    return {"keys": keys, "bodies": {label.replace(" /", " /api/v1/"): body for label, body in bodies.items()}}


def test_no_request_gets_a_server_error_or_a_reply_that_breaks_the_schema(tmp_path: Path) -> None:
    assert [name for _, name in socket.if_nameindex() if name != "lo"] == [], "start this suite with tests/lab/run"
    for name in ("schemathesis.toml", "hooks.py"):
        shutil.copy(HERE / name, tmp_path)
    with Demo(tmp_path / "demo", hosts=2, spares=4) as demo:
        (tmp_path / "known.json").write_text(json.dumps(furnish(demo)))
        command = [str(paths.cached("schema/bin/schemathesis")), "run", f"{demo.url}/api/v1/openapi.json"]
        command += ["--seed", os.environ["RACKJOIN_LAB_SEED"], "--max-time", str(SECONDS)]
        env = os.environ | {"LAB_TOKEN": demo.token, "HOME": str(tmp_path)}
        assert subprocess.call(command, cwd=tmp_path, env=env) == 0, "schemathesis's findings are in the output"

        assert demo.get("/enrollments")["items"], "the token must have worked to the end"
        assert "panicked" not in demo.log.read_text()
        replies = [line.split(" ", 1) for line in (tmp_path / "statuses").read_text().splitlines()]
        tried, served = {label for _, label in replies}, {label for status, label in replies if status < "300"}
        print("never answered with a success:", *sorted(tried - served), sep="\n  ")
        assert len(served) > len(tried) / 2
