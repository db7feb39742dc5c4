"""Retries, deadlines, fork and close. The scripted server says exactly what each test needs."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import gradwire
from gradwire import ops
from gradwire.v1.service_pb2 import RunRequest, RunResponse
from tests import messages
from tests.reference import normal
from tests.servers import environment, wait_until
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
    failures += [(Code.UNAVAILABLE, ()), (Code.RESOURCE_EXHAUSTED, PUSHBACK)]
    assert client.put(1.0).shape == ()
    assert len(requests) == 3
    assert requests[0] == requests[2]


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


def test_retries_end_at_the_deadline_with_their_cause(scripted):
    client, failures, requests = scripted
    failures += [(Code.RESOURCE_EXHAUSTED, PUSHBACK)] * 100
    with pytest.raises(gradwire.ResourceExhaustedError):
        client.run(ops.add_n([1.0]), timeout=1)
    assert 2 <= len(requests) <= 7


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
    with pytest.raises(gradwire.DeadlineExceededError, match=r"timeout 0\.5 s"):
        cpu.run(endless(), timeout=0.5)
    server.wait_until_empty()


def test_closing_ends_running_calls_and_refuses_new_ones(server, cpu):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(cpu.run, endless())
        wait_until(lambda: server.info().active_calls)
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
