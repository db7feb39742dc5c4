"""Retries, deadlines, fork and close. The scripted server says exactly what each test needs."""

import contextlib
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

import gradwire
from gradwire import ops
from gradwire._shared import call
from gradwire.v1.service_pb2 import RunRequest, RunResponse
from harness.servers import environment
from tests import messages
from tests.reference import normal
from tests.workloads import endless

Code = grpc.StatusCode
PUSHBACK = (("grpc-retry-pushback-ms", "10"),)


@pytest.fixture
def scripted():
    """A client, the failures that its server will answer with in turn, and the requests it got."""
    failures, requests = [], []

    def run(data, context):
        requests.append(RunRequest.FromString(data))
        if failures:
            code, trailers = failures.pop(0)
            context.set_trailing_metadata(trailers)
            context.abort(code, "scripted")
        tensors = "kept" if requests[-1].keep_as else "fetched"
        return RunResponse(**{tensors: [messages.tensor(normal(()))]}).SerializeToString()

    handlers = {"Run": grpc.unary_unary_rpc_method_handler(run)}
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("gradwire.v1.GradientService", handlers)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with gradwire.Client(f"127.0.0.1:{port}") as client:
        yield client, failures, requests
    server.stop(0)


def test_an_absent_or_busy_server_is_tried_again_with_the_same_handle(scripted):
    client, failures, requests = scripted
    failures += [(Code.UNAVAILABLE, ()), (Code.RESOURCE_EXHAUSTED, PUSHBACK), (Code.CANCELLED, ())]
    assert client.put(1.0).shape == ()
    assert len(requests) == 4
    assert requests[0] == requests[3]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (Code.RESOURCE_EXHAUSTED, gradwire.ResourceExhaustedError),
        (Code.INVALID_ARGUMENT, gradwire.InvalidArgumentError),
        (Code.UNAUTHENTICATED, gradwire.UnauthenticatedError),
        (Code.INTERNAL, gradwire.GradwireError),
    ],
)
def test_anything_else_is_not_tried_again(scripted, code, error):
    client, failures, requests = scripted
    failures.append((code, ()))
    with pytest.raises(error, match="scripted"):
        client.run(ops.add_n([1.0]))
    assert len(requests) == 1


def test_retries_end_at_the_deadline_with_their_cause(scripted, monkeypatch):
    client, failures, requests = scripted
    failures += [(Code.RESOURCE_EXHAUSTED, PUSHBACK)] * 100
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append)
    monkeypatch.setattr(call, "time", clock)
    monkeypatch.setattr(call, "_FIRST_BACKOFF", 30)
    monkeypatch.setattr(call, "_LONGEST_BACKOFF", 600)
    with pytest.raises(gradwire.ResourceExhaustedError, match="scripted"):
        client.run(ops.add_n([1.0]), timeout=600)
    # They double from 30 s, give or take a half, and leave time for the last attempt.
    assert 3 <= len(pauses) == len(requests) - 1 <= 5
    assert sum(pauses) < 570


@pytest.mark.parametrize(("faults", "attempts"), [(1, 2), (9, 2)])
def test_a_call_that_met_a_gpu_fault_is_tried_once_more(scripted, faults, attempts):
    client, failures, requests = scripted
    failures += [(Code.UNAVAILABLE, (("gradwire-device-lost", "1"),))] * faults
    with contextlib.nullcontext() if faults == 1 else pytest.raises(gradwire.UnavailableError):
        client.run(ops.add_n([1.0]))
    assert len(requests) == attempts


def test_an_address_where_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with (
            gradwire.Client(address, timeout=None) as client,
            pytest.raises(gradwire.UnavailableError, match=address),
        ):
            client.run(ops.add_n([1]))


def test_an_expired_call_stops_using_the_server(server, cpu):
    # On a busy machine a call may expire before its kernel starts, which would show nothing.
    for timeout in (1, 2, 4, 8, 16, 32):
        before = server.cpu_seconds()
        with pytest.raises(gradwire.DeadlineExceededError, match=f"timeout {timeout} s"):
            cpu.run(endless(), timeout=timeout)
        if server.cpu_seconds() > before + 0.5:
            break
    else:
        pytest.fail("the kernel never ran")
    server.wait_until_empty()


def test_closing_ends_running_calls_and_refuses_new_ones(server, cpu):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(cpu.run, endless())
        server.wait_until_computing()
        cpu.close()
        with pytest.raises(gradwire.GradwireError, match="the client is closed"):
            running.result(20)
    with pytest.raises(gradwire.GradwireError, match="the client is closed"):
        cpu.put(1.0)
    server.wait_until_empty()


FORKS = """
import os, signal, sys, gradwire
client = gradwire.Client(sys.argv[1])
kept = client.put(7)
if os.fork() == 0:
    signal.alarm(20)
    for use in (kept.numpy, lambda: gradwire.Client(sys.argv[1]).run(gradwire.constant(7))):
        try:
            print(use(), flush=True)
        except gradwire.GradwireError as error:
            print("fork" in str(error), flush=True)
    kept.free()
    client.close()
    os._exit(0)
print(os.wait()[1], kept.numpy())
client.close()
"""


def test_a_forked_child_gets_a_clear_error_and_harms_nothing(server):
    output = subprocess.check_output(
        [sys.executable, "-c", FORKS, server.address], env=environment(), text=True
    )
    assert output.split() == ["True", "True", "0", "7"]
