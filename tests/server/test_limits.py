"""Each limit refuses at once and says which flag raises it."""

import contextlib

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import ResourceExhaustedError, ops
from gradwire.v1.service_pb2 import RunStreamRequest
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from gradwire_server.device import host
from harness import http2
from tests.messages import OpenStream, lrn_of, refusal, request, shaped
from tests.reference import assert_same_bits, normal
from tests.servers import Server
from tests.workloads import endless


@contextlib.contextmanager
def limited(flags):
    with (
        Server("--memory-limit=64MiB", *flags.split()) as server,
        server.client(timeout=None) as client,
        grpc.insecure_channel(server.address) as channel,
    ):
        yield server, client, GradientServiceStub(channel)


@pytest.fixture(scope="module")
def strict():
    with limited("--max-steps=50 --max-resident=3 --max-streams=2") as all_three:
        yield all_three


@pytest.mark.parametrize(
    "expression",
    [
        ops.sparse_segment_sum_grad([[1.0] * 9], [0], [0], 2**31 - 1),
        ops.sparse_segment_sum([1.0], [0], [2**62]),
        ops.sparse_fill_empty_rows([[0]], [1.0], [2**62], 0),
        ops.add_n([np.broadcast_to(np.float32(1), (2**50,))]),
    ],
)
def test_a_tiny_request_for_a_huge_tensor(client, expression):
    with pytest.raises(
        ResourceExhaustedError, match=r"more than the memory limit of 1 GiB \(--memory-limit\)"
    ):
        client.run(expression)


def test_a_scalar_with_a_giant_shape(stub):
    code, details = refusal(stub.LRN, request("LRN", input=shaped([2**14] * 4, float_val=[1])))
    assert (code, "--memory-limit" in details) == ("RESOURCE_EXHAUSTED", True)


def test_intermediates_go_after_their_last_use(strict):
    # 40 steps of 8 MiB each, in a budget of 64 MiB.
    x = total = gradwire.constant(np.ones(2 << 20, np.float32))
    for _ in range(40):
        total = ops.add_n([total, x])
    assert_same_bits(strict[1].run(total), 41 * x.array)


def test_steps(strict):
    with pytest.raises(
        ResourceExhaustedError, match=r"51 steps, more than the limit of 50 \(--max-steps\)"
    ):
        strict[1].run([ops.add_n([n]) for n in range(51)])


def test_resident_tensors(strict):
    client = strict[1]
    held = [client.put(normal((4 << 20,))) for _ in range(3)]
    with pytest.raises(ResourceExhaustedError, match=r"limit of 3 \(--max-resident\)"):
        client.put(1.0)
    with pytest.raises(ResourceExhaustedError, match="resident tensors hold 48 MiB"):
        client.run(ops.add_n([normal((4 << 20,))]))
    # What was collected is freed by the very next call that needs the room.
    del held[0]
    held.append(client.put(1.0))
    for tensor in held:
        tensor.free()


def test_open_streams(strict):
    server, _, stub = strict
    streams = [OpenStream(stub, lrn_of(shaped([1, 1, 1, 9], streamed=True))) for _ in range(2)]
    for stream in streams:
        stream.receive()
    assert (
        "limit of 2 open streams is reached (--max-streams)" in refusal(OpenStream(stub).receive)[1]
    )
    for stream in streams:
        stream.call.cancel()
    server.wait_until_empty()


def test_a_stream_that_stalls_either_way_loses_its_memory():
    with limited("--idle-timeout=1") as (server, _, stub):
        uploading = OpenStream(stub, lrn_of(shaped([1, 1, 1, 9], streamed=True)))
        assert "(--idle-timeout)" in refusal(list, uploading.call)[1]
        start = RunStreamRequest(start=lrn_of(shaped([1, 7, 1024, 1024]))).SerializeToString()
        with http2.Connection(server.address, window=1000) as connection:
            stream = connection.open_call("/gradwire.v1.GradientService/RunStream")
            connection.send(http2.DATA, http2.END_STREAM, stream, http2.framed(start))
            received = 0
            while received < 1000:
                frame = connection.receive()
                received += len(frame.payload) * (frame.kind == http2.DATA)
            server.wait_until_empty()


def test_the_longest_deadline():
    with limited("--max-deadline=2") as (_, client, _):
        with pytest.raises(gradwire.InvalidArgumentError, match=r"limit of 2 s \(--max-deadline\)"):
            client.run(ops.add_n([1]), timeout=600)
        with pytest.raises(gradwire.DeadlineExceededError, match="--max-deadline"):
            client.run(endless())


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/pod/app",
            {
                "pod/memory.max": "1048576",
                "pod/app/memory.max": "max",
                "pod/app/cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            {
                "memory/memory.limit_in_bytes": "1048576",
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_defaults_follow_the_cgroup(tmp_path, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert host.usable_memory(tmp_path, tmp_path / "own") == 1 << 20
    assert host.usable_cores(tmp_path, tmp_path / "own") == 1
