"""Every test talks to a real server process. `client` runs a test once on each device."""

import contextlib
import gc
import importlib.util
import os

import grpc
import pytest

from gradwire.v1.service_pb2_grpc import GradientServiceStub
from tests import devices
from tests.servers import Server, forget_everything

# These need frameworks or other programs, so they run only when named; see the Makefile.
collect_ignore = ["conformance", "deploy", "frameworks", "releases"]

# On some CPUs TensorFlow swaps its own kernels for oneDNN's, which treat NaN differently.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        max_examples=40,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--devices", help=f"some of {','.join(devices.NAMES)}; the default is all")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--devices")
        chosen = "cpu" if metafunc.definition.get_closest_marker("on_cpu") else chosen
        metafunc.parametrize(
            "device", chosen.split(",") if chosen else devices.NAMES, scope="session"
        )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keeps a device's tests in one process, so that one server compiles its kernels."""
    for item in items:
        device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        if device == "emulated" and item.get_closest_marker("slow_when_emulated"):
            item.add_marker(pytest.mark.slow)
        if config.pluginmanager.hasplugin("xdist"):
            # The compiler's tests have servers of their own.
            group = device and device + "-compiler" * (item.path.parent.name == "compiler")
            item.add_marker(pytest.mark.xdist_group(group or item.path.stem))


def pytest_collection_finish():
    # Otherwise each full collection would walk thousands of tests and all that they import.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def device_server(device, request):
    if device == "cpu":
        yield request.getfixturevalue("server")
        return
    if reason := devices.why_missing(device):
        # A device that was asked for by name must not pass by being skipped.
        (pytest.fail if request.config.getoption("--devices") else pytest.skip)(reason)
    with devices.start(device, "--memory-limit=1GiB") as server:
        yield server


@pytest.fixture(scope="session")
def client(device_server):
    with device_server.client(timeout=300) as client:
        yield client


@pytest.fixture
def trainer(client):
    """The device's client, for a test that makes variables. They go with the test."""
    yield client
    forget_everything(client)


@pytest.fixture(scope="session")
def server():
    """One CPU server for all the tests that need no flags of their own."""
    with Server("--memory-limit=1GiB") as server:
        yield server


@pytest.fixture
def cpu(server):
    with server.client() as client:
        yield client


@pytest.fixture
def start():
    """Starts servers that stop with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Server(*flags, **options))


@pytest.fixture(scope="session")
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture(scope="session")
def stub(channel):
    return GradientServiceStub(channel)


@pytest.fixture
def owner(cpu):
    """A client of the shared CPU server, whose variables and functions go with the test."""
    yield cpu
    forget_everything(cpu)
