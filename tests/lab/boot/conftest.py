"""One control plane and one rackjoin for the suite, and a new server for each test."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from boot.server import NewServer, Server, Site, run_site
from labkit import paths


@pytest.fixture(scope="session")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    with run_site(tmp_path_factory.mktemp("site"), paths.cached("boot-images/isos")) as site:
        yield site


@pytest.fixture
def new_server(site: Site, tmp_path: Path) -> Iterator[NewServer]:
    with ExitStack() as stack:
        yield partial(Server, site, tmp_path, stack)
