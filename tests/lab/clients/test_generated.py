"""Clients that openapi-python-client generates, which refuse any value that their document does not allow."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from labkit import paths
from labkit.demo import Demo
from labkit.process import run
from labkit.service import clean_environment


@pytest.fixture(scope="module")
def demo(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Demo]:
    with Demo(tmp_path_factory.mktemp("demo"), hosts=0, spares=3) as demo:
        yield demo


def enroll(demo: Demo, spare: Any, document: Any, folder: Path) -> str:
    (folder / "openapi.json").write_text(json.dumps(document))
    (folder / "config.json").write_text('{"post_hooks": []}')
    options = ["--path", folder / "openapi.json", "--config", folder / "config.json", "--meta", "none"]
    run(
        paths.cached("clients/bin/openapi-python-client"),
        "generate",
        *map(str, options),
        "--output-path",
        folder / "generated",
    )

    bmc = {"address": spare["bmc"], "credential": "demo"}
    request = {"cluster": "hosted0", "hostname": spare["hostname"], "bmc": bmc, "install_disk": {"path": "/dev/sda"}}
    script, env = Path(__file__).with_name("enroll.py"), clean_environment() | {"PYTHONPATH": str(folder)}
    return run(paths.cached("clients/bin/python"), script, demo.url, demo.token, json.dumps(request), env=env).decode()


def test_one_from_the_first_release_enrolls_a_host(demo: Demo, tmp_path: Path) -> None:
    document = json.loads(gzip.decompress((paths.CHECKOUT / "tests/upgrade/0.1.0/openapi.json.gz").read_bytes()))
    # Its snapshot has no version.
    document["info"]["version"] = "0.1.0"
    # That release closed this set, although its manual said that it grows.
    del document["components"]["schemas"]["Step"]["enum"]
    assert enroll(demo, demo.spares[0], document, tmp_path) == "ready\n"


def test_one_from_this_release_enrolls_a_host_and_takes_a_new_step(demo: Demo, tmp_path: Path) -> None:
    assert enroll(demo, demo.spares[1], demo.get("/openapi.json"), tmp_path) == "ready\n"
