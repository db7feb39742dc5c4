import mmap
import os
import socket

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import ops
from gradwire._shared import memfd
from gradwire.v1.service_pb2 import OpenSegmentRequest
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from harness.servers import wait_until
from tests import messages
from tests.reference import assert_same_bits, normal


@pytest.mark.parametrize("address", ["address", "unix"])
def test_results_and_residents_outlive_later_calls_and_the_client(server, address):
    inputs = [normal((1_000_000,), seed=seed) for seed in range(4)]
    with gradwire.Client(getattr(server, address)) as client:
        resident = client.put(inputs[0])
        # Only a view of each result survives.
        views = [client.run(ops.add_n([x, x]))[1:] for x in inputs]
        assert (server.info().shared_bytes > 0) == (address == "unix")
        assert_same_bits(resident.numpy(), inputs[0])
    for view, x in zip(views, inputs, strict=True):
        assert_same_bits(view, 2 * x[1:])
    wait_until(lambda: server.info().shared_bytes == 0)


def test_results_of_every_kind_come_through_a_segment(server):
    values, places = normal((400_000,)), np.arange(400_000)[:, None] * 2
    x = gradwire.constant(values)
    filled = ops.sparse_fill_empty_rows(places, x, [800_000], 0)
    with gradwire.Client(server.unix) as client:
        result, same, again, empty = client.run([filled, x, x, gradwire.constant(normal((0, 2)))])
    assert_same_bits(result.output_values[::2], values)
    assert_same_bits(result.reverse_index_map, places[:, 0])
    assert_same_bits(same, values)
    assert not np.shares_memory(same, again)
    assert empty.shape == (0, 2)


def test_the_client_streams_when_the_handshake_fails(server):
    side = f"{server.folder}/grpc.sock.shm"
    os.rename(side, f"{side}.away")
    try:
        with gradwire.Client(server.unix) as client:
            x = normal((1_000_000,))
            assert_same_bits(client.run(ops.add_n([x, x])), 2 * x)
            assert server.info().shared_bytes == 0
    finally:
        os.rename(f"{side}.away", side)


@pytest.fixture
def offer(server):
    """Passes a memfd to the server, and gives the stub, its id, its memory and the answer."""
    with grpc.insecure_channel(server.unix) as channel, socket.socket(socket.AF_UNIX) as link:
        stub = GradientServiceStub(channel)

        def offer(sealed=True, allocated=True, invited=True):
            name = stub.OpenSegment(OpenSegmentRequest()).segment if invited else "0" * 32
            with open(memfd.create(), "r+b") as file:
                file.truncate(4096)
                if allocated:
                    os.posix_fallocate(file.fileno(), 0, 4096)
                if sealed:
                    memfd.add_seals(file.fileno(), memfd.SEAL_SHRINK)
                link.connect(f"{server.folder}/grpc.sock.shm")
                socket.send_fds(link, [name.encode()], [file.fileno()])
                return stub, name, mmap.mmap(file.fileno(), 4096), link.recv(2)

        yield offer


@pytest.mark.parametrize("flaw", ["sealed", "allocated", "invited"])
def test_an_unsafe_segment_is_refused(offer, flaw):
    assert offer(**{flaw: False})[3] == b""


@pytest.mark.parametrize("count", [4, 2000])
def test_the_documented_handshake_and_layout(offer, count):
    stub, name, memory, answer = offer()
    assert answer == b"ok"
    memory[:16] = np.float32([1, 2, 3, 4]).tobytes()
    stream = messages.OpenStream(
        stub, messages.lrn_of(messages.shaped((1, 1, 1, count), streamed=True))
    )
    stream.receive()
    stream.send(segment=name)
    stream.close()
    if count == 4:
        assert stream.receive().results.fetched[0].segment_offset == 64
        assert memory[64:80] == memory[:16]
    else:
        assert (
            "the segment has 4096 bytes, expected at least 8000"
            in messages.refusal(stream.receive)[1]
        )


def test_shared_memory_is_not_offered_over_tcp(stub):
    assert messages.refusal(stub.OpenSegment, OpenSegmentRequest())[0] == "FAILED_PRECONDITION"
