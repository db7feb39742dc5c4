"""No request crashes the server, hangs it, or leaks its memory. `make fuzz` runs many more."""

import os
import random
from collections import Counter

import grpc
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from gradwire.v1.service_pb2 import FreeRequest
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from tests.messages import LEASE
from tests.servers import forget_everything
from tests.wire.fuzzing import STATE_RPCS, Fuzzer

BATCH = 50
REQUESTS = int(os.environ.get("FUZZ_REQUESTS", 1500))
ALLOWED = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"}
# For a made-up epoch, or a request number that is long past.
ALLOWED |= {"ABORTED"}


def status_of(channel, name, message, metadata):
    path, options = f"/gradwire.v1.GradientService/{name}", {"timeout": 60, "metadata": metadata}
    try:
        if name == "RunStream":
            list(channel.stream_stream(path)(iter(message), **options))
        elif name == "SaveVariables":
            list(channel.unary_stream(path)(message, **options))
        else:
            channel.unary_unary(path)(message, **options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_malformed_and_extreme_requests(device_server):
    statuses, served = Counter(), Counter()
    with grpc.insecure_channel(device_server.address) as channel:

        @settings(max_examples=REQUESTS // BATCH, phases=[Phase.generate])
        @given(st.integers(0, 2**64))
        def batch(seed):
            fuzzer = Fuzzer(random.Random(seed))
            for _ in range(BATCH):
                name, message = fuzzer.call()
                status = status_of(channel, name, message, LEASE if fuzzer.chance(0.95) else None)
                assert status in ALLOWED, f"{name} {message!r:.2000}\n{device_server.log[-3000:]}"
                statuses[status] += 1
                served[name] += status == "OK"

        batch()
        GradientServiceStub(channel).Free(FreeRequest(all=True), metadata=LEASE)
    with device_server.client() as client:
        forget_everything(client)
    device_server.wait_until_empty()
    print(dict(statuses), {name: served[name] for name in STATE_RPCS})
    assert statuses.total() == REQUESTS
    # A fuzzer whose requests are all refused would test no kernel.
    assert statuses["OK"] > REQUESTS / 5
    assert all(served[name] for name in STATE_RPCS)
