"""For each device, a server that runs every pass and one that runs none."""

import pytest

from tests import devices
from tests.compiler.listings import last_listing
from tests.servers import Server, forget_everything


def _start(device, *flags):
    flags = "--memory-limit=1GiB", *flags
    if device == "cpu":
        return Server(*flags)
    if reason := devices.why_missing(device):
        pytest.skip(reason)
    return devices.start(device, *flags)


@pytest.fixture(scope="session")
def compiling_server(device):
    with _start(device, "--optimize=always", "--print-passes") as server:
        yield server


@pytest.fixture(scope="session")
def plain_server(device):
    with _start(device, "--optimize=never") as server:
        yield server


@pytest.fixture
def compiled(compiling_server):
    with compiling_server.client(timeout=300) as client:
        yield client
        forget_everything(client)


@pytest.fixture
def plain(plain_server):
    with plain_server.client(timeout=300) as client:
        yield client
        forget_everything(client)


@pytest.fixture
def last_ops(compiling_server):
    """Gives the names of the steps of the newest program that was compiled, after every pass."""

    def names():
        listing = last_listing(compiling_server).splitlines()[1:]
        return [x.split(" = ")[1].split("(")[0] for x in listing if x.startswith("  %")]

    return names
