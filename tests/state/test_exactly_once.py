"""Updates take turns, and each takes effect once however often it is sent."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import ops, optim
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from gradwire.v1.state_pb2 import (
    CallRequest,
    CreateVariableRequest,
    DeleteFunctionRequest,
    DeleteVariableRequest,
)
from harness.relays import Relay
from harness.servers import ROOT
from tests import docs
from tests.messages import OpenStream, refusal, shaped, tensor, to_array

CLIENTS, UPDATES = 8, 200
# Too large for one message.
STREAMED = np.ones(270_000, np.float32)
# How gRPC marks its own retries. Only a channel that makes none lets a test send that mark.
NO_RETRIES = [("grpc.enable_retries", 0)]
AGAIN = [("grpc-previous-rpc-attempts", "1")]


@pytest.mark.parametrize("cuts", [False, True], ids=["direct", "cut"])
@pytest.mark.parametrize("path", ["unary", "streamed"])
def test_eight_clients_lose_no_increment_and_repeat_none(owner, server, path, cuts):
    zeros = np.zeros(100_000, np.float32)
    replaced, changed = owner.variable("replaced", zeros), owner.variable("in place", zeros)
    dice, done = random.Random(12), threading.Event()

    def work(address):
        with gradwire.Client(address) as client:
            v, w = client.variable("replaced"), client.variable("in place")
            one = ops.max(STREAMED, 0) if path == "streamed" else 1
            updates = v.assign(v + one), optim.SGD(1).apply(0 * w - one, w)
            return [int(client.run((v[0], updates))[0]) for _ in range(UPDATES)]

    def read():
        seen = set()
        while not done.wait(0.002):
            first, second = owner.run([replaced, changed])
            assert first.min() == first.max() == second.min() == second.max()
            seen.add(first[0])
        return seen

    with Relay(server.address) as relay, ThreadPoolExecutor(CLIENTS + 1) as threads:
        relay.should_cut = lambda is_reply: dice.random() < (0.02 if is_reply else 0.002)
        reader = threads.submit(read)
        try:
            turns = list(threads.map(work, [(relay if cuts else server).address] * CLIENTS))
        finally:
            done.set()
        assert len(reader.result()) > 10
        assert relay.connections > 3 * CLIENTS or not cuts
    # Each call got the answer of its own turn, even if that came by a retry.
    assert sorted(np.concatenate(turns)) == list(range(CLIENTS * UPDATES))
    np.testing.assert_array_equal(owner.run([replaced, changed]), CLIENTS * UPDATES)


def increment(number=1, argument=None, **sequence):
    """Adds its argument to `v`, and fetches the value from before."""
    add = {"add_v2": {"x": {"variable": "v"}, "y": {"argument": 0}}}
    assign = {"variable": "v", "value": {"step_output": {}}}
    return RunRequest(
        program={"steps": [add], "fetch": [{"variable": "v"}], "assign": [assign]},
        arguments=[argument or tensor(np.float32(1))],
        sequence={"client": random.randbytes(16), "number": number} | sequence,
    )


def test_a_retry_by_either_path_gets_the_first_answer(owner, stub):
    v, request = owner.variable("v", np.float32(5)), increment()
    assert to_array(stub.Run(request).fetched[0]) == 5
    request.sequence.is_retry = True
    assert to_array(stub.Run(request).fetched[0]) == 5
    again = OpenStream(stub, request)
    assert again.receive().WhichOneof("part") == "results"
    assert again.receive().chunk == np.float32(5).tobytes()
    assert v.numpy() == 6


def test_an_upload_that_stalls_holds_no_variable_and_loses_to_its_retry(owner, stub):
    v, request = owner.variable("v", np.float32([5])), increment(1, shaped([1], streamed=True))
    stalled = OpenStream(stub, request)
    assert stalled.receive().HasField("go_ahead")
    retry = increment(client=request.sequence.client, is_retry=True)
    assert to_array(stub.Run(retry, timeout=20).fetched[0]) == 5
    stalled.send(chunk=np.float32(1).tobytes())
    stalled.close()
    assert [reply.chunk for reply in stalled.call][-1] == np.float32(5).tobytes()
    assert v.numpy() == 6


def test_a_retry_whose_answer_is_gone_is_aborted(start):
    server = start("--max-replies=2", "--reply-memory=2KiB")
    with server.client() as client, grpc.insecure_channel(server.address, NO_RETRIES) as channel:
        v, stub = client.variable("v", np.zeros(1000, np.float32)), GradientServiceStub(channel)
        stub.Run(first := increment())
        first.sequence.is_retry = True
        code, words = refusal(stub.Run, first)
        assert code == "ABORTED" and "--reply-memory" in words
        for _ in range(2):
            stub.Run(increment())
        code, words = refusal(stub.Run, first)
        assert code == "ABORTED" and "--max-replies" in words
        first.sequence.is_retry = False
        assert refusal(stub.Run, first, metadata=AGAIN)[0] == "ABORTED"
        # Its next request is known to be new.
        stub.Run(increment(2, client=first.sequence.client, is_retry=True))
        np.testing.assert_array_equal(v.numpy(), 4)


def test_a_callers_own_request_id(owner, stub):
    v = owner.variable("v", np.float32(0))
    owner.function(lambda by: {"before": v, "update": v.assign_add(by)}).publish("add", 1.0)

    def call(by, request_id):
        inputs = {"by": shaped([], float_val=[by])}
        reply = stub.Call(CallRequest(function="add", inputs=inputs, request_id=request_id))
        return to_array(reply.outputs["before"])

    mine = random.randbytes(8).hex()
    assert [call(2, mine), call(2, mine), call(2, ""), call(2, ""), call(2, mine)] == [
        0,
        0,
        2,
        4,
        0,
    ]
    code, words = refusal(call, 3, mine)
    assert code == "INVALID_ARGUMENT" and "which another request has used" in words
    assert v.numpy() == 6


@contextlib.contextmanager
def losing_one_reply(server, has_taken_effect):
    """A stub with the manual's retry policy, whose connection is cut once a call takes effect."""
    policy = docs.blocks(ROOT / "docs" / "wire.md", "json")[-1]
    with (
        Relay(server.address) as relay,
        grpc.insecure_channel(relay.address, [("grpc.service_config", policy)]) as channel,
    ):
        relay.should_cut = lambda is_reply: (
            is_reply and relay.connections == 1 and has_taken_effect()
        )
        yield GradientServiceStub(channel)
        assert relay.connections > 1


@pytest.mark.parametrize("rpc", ["Call", "Run"])
@pytest.mark.parametrize("has_id", [False, True])
def test_grpcs_own_retry_applies_an_update_once(owner, server, rpc, has_id):
    v = owner.variable("v", np.float32(0))
    owner.function(lambda: {"update": v.assign_add(1)}).publish("add")
    request = (CallRequest if rpc == "Call" else RunRequest)(function="add")
    request.request_id = random.randbytes(8).hex() * has_id
    with losing_one_reply(server, lambda: v.numpy() > 0) as stub:
        call = getattr(stub, rpc).future(request, timeout=60)
        assert call.code().name == ("OK" if has_id else "ABORTED")
    assert v.numpy() == 1


def test_every_change_that_grpc_sends_again_needs_an_id(owner, server):
    stub = GradientServiceStub(grpc.insecure_channel(server.address, NO_RETRIES))
    v = owner.variable("v", np.float32(0))
    owner.function(lambda: {"v": v}).publish("read")
    (bare := increment()).ClearField("sequence")
    deletions = [
        (stub.DeleteVariable, DeleteVariableRequest(name="v")),
        (stub.DeleteFunction, DeleteFunctionRequest(name="read")),
    ]
    assert refusal(OpenStream(stub, bare, metadata=AGAIN).receive)[0] == "ABORTED"
    for rpc, request in [(stub.Run, bare), *deletions]:
        code, words = refusal(rpc, request, metadata=AGAIN)
        assert code == "ABORTED" and "gRPC has sent this call again" in words
    # These come to the same however often they run.
    stub.CreateVariable(CreateVariableRequest(name="v", initial_value=shaped([])), metadata=AGAIN)
    assert to_array(stub.Call(CallRequest(function="read"), metadata=AGAIN).outputs["v"]) == 0
    for rpc, request in deletions:
        request.sequence.client, request.sequence.number = random.randbytes(16), 1
        rpc(request, metadata=AGAIN)
        rpc(request, metadata=AGAIN)
    assert (owner.info().variables, owner.info().functions) == (0, 0)


def test_after_a_deadline_an_update_is_whole_or_absent(owner):
    zeros = np.zeros((600, 600), np.float32)
    a, b = owner.variable("a", zeros), owner.variable("b", zeros)
    one = ops.max(a @ a * 0, [0, 1]) + 1
    updates, outcomes = (a.assign(a + one), optim.SGD(1).apply(0 * b - one, b)), []
    owner.run(updates)
    for timeout in np.geomspace(0.001, 2, 25):
        try:
            outcomes.append(bool(owner.run(updates, timeout)))
        except gradwire.DeadlineExceededError:
            outcomes.append(False)
    (count,) = np.unique(owner.run([a, b]))
    assert 0 < sum(outcomes) < count <= 26 and not all(outcomes)
