"""What the server works out once, what it works out ahead, and what it compiles when."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import constant, keep, ops
from gradwire._graph.encoding import encode_program
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from harness.servers import wait_until
from tests import messages
from tests.reference import assert_same_bits, normal
from tests.servers import Server

NOTING = """
import os, sys, time
from gradwire_server.cli import main
from gradwire_server.compiler import compiler
from gradwire_server.runtime import execution
from gradwire_server.cpu import generated
from gradwire_server.codec import program_cache

def note(module, name, word):
    function = getattr(module, name)
    def noted(*arguments):
        print(word, file=sys.stderr, flush=True)
        while word == "compiles" and os.path.exists(os.environ["HOLD"]):
            time.sleep(0.02)
        return function(*arguments)
    setattr(module, name, noted)

note(program_cache, "read_program", "parses")
note(compiler, "make_plan", "plans")
note(execution, "check", "rechecks")
note(generated, "_Compiled", "compiles")
main()
"""


@pytest.fixture(scope="module")
def noting(tmp_path_factory):
    hold = tmp_path_factory.mktemp("compiler") / "hold"
    flags = "--workers=1", "--memory-limit=64MiB"
    with Server(*flags, command=[sys.executable, "-c", NOTING], env={"HOLD": str(hold)}) as server:
        server.hold = hold
        yield server


def noted(server, function):
    before = server.log
    function()
    return [server.log[len(before) :].count(word) for word in ("parses", "plans", "rechecks")]


def chain(x, steps):
    x = constant(x)
    for _ in range(steps):
        x = ops.reshape(x + 1, [ops.shape(x)[0] * 1, -1])
    return x


@pytest.mark.parametrize("width", [2, 300_000], ids=["unary", "streamed"])
def test_a_long_program_is_read_once_and_planned_once_for_each_size(noting, width):
    steps = 300 if width == 2 else 80
    assert len(encode_program([chain(np.zeros((1, 1), np.float32), steps)]).encoded) > 8192

    def run(rows):
        x = np.zeros((rows, width), np.float32)
        assert_same_bits(client.run(chain(x, steps)), x + steps)

    with noting.client() as client, grpc.insecure_channel(noting.address) as channel:
        assert noted(noting, lambda: run(3)) == [1, 1, 0]
        assert noted(noting, lambda: run(4)) == [0, 1, 0]
        request = messages.request("Neg", x=messages.shaped([2]))
        for _ in range(600 if width == 2 else 0):
            GradientServiceStub(channel).Neg(request)
        assert noted(noting, lambda: (run(3), run(4))) == [0, 0, 0]


def test_a_known_program_that_a_later_field_extends_is_read_again(stub, channel):
    request = messages.lrn_of(messages.tensor(normal((1, 1, 1, 2))))
    more = RunRequest(program={"fetch": [{"argument": 0}]}).SerializeToString()
    assert len(stub.Run(request).fetched) == 1
    run = channel.unary_unary(
        "/gradwire.v1.GradientService/Run", None, type(stub.Run(request)).FromString
    )
    assert len(run(request.SerializeToString() + more).fetched) == 2
    del request.arguments[:]
    assert "refers to argument 0" in messages.refusal(stub.Run, request)[1]


def test_other_calls_go_on_while_a_kernel_compiles(noting):
    large = normal((1 << 20,))
    with noting.client() as client, ThreadPoolExecutor(2) as threads:
        client.run(ops.neg(large))
        before = noting.log.count("compiles")
        noting.hold.touch()
        try:
            waiting = [threads.submit(client.run, ops.abs(x)) for x in (large, large[:3])]
            wait_until(lambda: noting.log.count("compiles") > before)
            assert_same_bits(client.run(ops.neg(large)), -large)
            assert not any(call.done() for call in waiting)
        finally:
            noting.hold.unlink()
        assert_same_bits(waiting[0].result(), abs(large))
        assert_same_bits(waiting[1].result(), abs(large[:3]))
    assert noting.log.count("compiles") == before + 1


def test_a_view_costs_nothing_and_keeps_its_buffer_charged(noting):
    with noting.client() as client:
        views = [ops.fill([10 << 20], 1.0)]
        views += [ops.reshape(views[0], [2**n, -1]) for n in range(1, 5)]
        assert client.run(ops.add_n([view[0, 0] for view in views[1:]])) == 4
        # The view outlives its source, and with the second tensor is past the limit.
        with pytest.raises(gradwire.ResourceExhaustedError, match="needs 80 MiB"):
            client.run([views[1], ops.fill([10 << 20], 2.0)])
    noting.wait_until_empty()


def test_a_kept_view_does_not_lie_in_shared_memory(server):
    x = normal((600, 1000))
    with gradwire.Client(server.unix) as client:
        doubled = 2 * constant(x)
        kept, _ = client.run([keep([ops.reshape(x, [-1]), ops.expand_dims(doubled, 0)]), doubled])
        client.run(ops.neg(np.zeros_like(x)))
        assert_same_bits(kept[0].numpy(), x.ravel())
        assert_same_bits(kept[1].numpy(), 2 * x[None])
