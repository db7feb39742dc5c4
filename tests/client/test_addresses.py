"""URLs, proxies, and targets with several servers."""

import contextlib
import socket
import subprocess
import sys
import threading

import pytest

import gradwire
from gradwire import ops
from gradwire._connection import routes
from gradwire._shared import target_names
from harness.relays import Relay
from harness.servers import environment, wait_until
from tests.servers import Server


@pytest.mark.parametrize("form", ["grpc://{}", "http://{}", "HTTP://{}/"])
def test_a_url_is_an_address(server, form):
    with gradwire.Client(form.format(server.address), token="for-this-host") as client:
        assert client.run(ops.add_n([1, 2])) == 3


def test_a_url_with_no_port_has_its_schemes():
    targets = map(target_names.without_url_scheme, ["http://host", "http://[::1]", "https://host"])
    assert list(targets) == [("host:80", False), ("[::1]:80", False), ("host", True)]


@pytest.mark.parametrize("variable", ["http_proxy", "https_proxy", "grpc_proxy"])
@pytest.mark.parametrize("form", ["127.0.0.1:{}", "dns:///localhost:{}"])
def test_a_call_to_this_host_goes_past_any_proxy(server, monkeypatch, variable, form):
    for exemption in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(exemption, raising=False)
    with Relay(server.address) as proxy:
        monkeypatch.setenv(variable, f"http://{proxy.address}")
        with gradwire.Client(form.format(server.port), token="secret") as client:
            assert client.run(ops.add_n([client.put(1), client.run(ops.add_n([2]))])) == 3
        assert proxy.connections == 0


@pytest.fixture(scope="module")
def second():
    with Server() as server:
        yield server


def test_a_lease_stays_with_its_server_when_connections_end(server, second):
    with contextlib.ExitStack() as stack:
        relays = [stack.enter_context(Relay(each.address)) for each in (server, second)]
        target = f"ipv4:{relays[0].address},{relays[1].address}"
        client = stack.enter_context(gradwire.Client(target))
        tensor = client.put(7)
        (own,) = (relay for relay in relays if relay.connections)
        for _ in range(4):
            own.refusing, before = True, own.connections
            own.cut()
            reopen = lambda before=before: (  # noqa: E731
                wait_until(lambda: own.connections > before + 1),
                setattr(own, "refusing", False),
            )
            threading.Thread(target=reopen).start()
            assert tensor.numpy() == 7
        assert [relay.connections > 0 for relay in relays].count(True) == 1

        # In the end it gives up on a server that stays away.
        own.refusing, client._session.connection.lease_patience = True, 0.1
        own.cut()
        with pytest.raises(gradwire.NotFoundError):
            tensor.numpy()
        assert client.put(8).numpy() == 8
    # The first server would otherwise hold the tensor until its lease ends.
    for each in (server, second):
        with each.client() as sweeper:
            session = sweeper._session
            session.connection.unary(
                "Free", b"\x10\x01", session.call(None), client._session.lease.name
            )


def test_a_new_lease_passes_over_addresses_where_nothing_listens(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        target = f"ipv4:127.0.0.1:{unused.getsockname()[1]},{server.address}"
        for _ in range(6):
            with gradwire.Client(target) as client:
                assert client.put(7).numpy() == 7


def test_a_name_is_looked_up_again_while_its_connections_last(server, monkeypatch):
    monkeypatch.setattr(routes, "_LOOK_UP_SECONDS", 0.05)
    with Relay(server.address) as relay, gradwire.Client(f"dns:///{relay.address}") as client:
        tensor = client.put(7)
        # Only a new channel, which looks the name up, makes a new connection.
        wait_until(lambda: client.run(ops.add_n([1, 2])) == 3 and relay.connections > 4)
        assert tensor.numpy() == 7


LIKE_WINDOWS = """
import ctypes, mmap, os, socket, sys
import grpc, numpy
sys.modules["fcntl"] = sys.modules["resource"] = None
del os.fork, os.register_at_fork, os.posix_fallocate, socket.AF_UNIX, mmap.MAP_POPULATE
ctypes.CDLL = None
import gradwire
with gradwire.Client(sys.argv[1]) as client:
    print(int(client.put(numpy.ones(10**6, "f")).numpy().sum()))
sys.platform = "win32"
try:
    gradwire.local()
except gradwire.UnavailableError as error:
    print(error)
"""


def test_the_client_needs_nothing_that_windows_lacks(server):
    command = [sys.executable, "-c", LIKE_WINDOWS, server.address]
    total, refusal = subprocess.check_output(command, env=environment(), text=True).splitlines()
    assert (total, "needs Linux" in refusal) == ("1000000", True)
