import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gradwire
from gradwire import ops
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from tests.messages import OpenStream, lrn_of, refusal, shaped
from tests.reference import assert_same_bits, normal
from tests.servers import Server, wait_until
from tests.workloads import endless

# It needs 48 MiB.
LARGE = lrn_of(shaped([1, 6, 1024, 1024], streamed=True))


@pytest.fixture(scope="module")
def small():
    flags = "--workers=1", "--queue=8", "--memory-limit=64MiB", "--idle-timeout=12"
    with Server(*flags) as server, grpc.insecure_channel(server.address) as channel:
        yield server, GradientServiceStub(channel), channel


def test_a_burst_waits_for_memory_in_order_and_a_full_queue_refuses(small):
    server, stub, _ = small
    streams = []
    for count in range(1, 10):
        streams.append(OpenStream(stub, LARGE))
        wait_until(lambda count=count: server.info().active_calls == count)
    refused = OpenStream(stub, LARGE)
    assert "the queue is full" in refusal(refused.receive)[1]
    assert "grpc-retry-pushback-ms" in dict(refused.call.trailing_metadata())
    for stream in streams:
        assert stream.receive().HasField("go_ahead")
        assert server.info().memory_in_use == 48 << 20
        stream.call.cancel()
    server.wait_until_empty()


def test_a_call_that_would_expire_halfway_gives_its_turn_away(start):
    server = start("--memory-limit=64MiB", "--idle-timeout=600")
    another_op = RunRequest(
        program={"steps": [{"add_n": {"inputs": [{"argument": 0}]}}]}, arguments=LARGE.arguments
    )
    with grpc.insecure_channel(server.address) as channel:
        stub, streams = GradientServiceStub(channel), []
        for request, timeout in [(LARGE, 60), (LARGE, 8), (another_op, 8), (LARGE, 60)]:
            streams.append(OpenStream(stub, request, timeout=timeout))
            wait_until(lambda: server.info().active_calls == len(streams))
        slow, hurried, unknown, patient = streams
        # The first call shows that an LRN takes longer than the second has left.
        time.sleep(4.1)
        slow.call.cancel()
        code, details = refusal(hurried.receive)
        assert (code, "left to the deadline" in details) == ("RESOURCE_EXHAUSTED", True)
        assert "grpc-retry-pushback-ms" in dict(hurried.call.trailing_metadata())
        for stream in (unknown, patient):
            assert stream.receive().HasField("go_ahead")
            stream.call.cancel()
    server.wait_until_empty()


def test_slow_uploads_do_not_keep_others_waiting(server, stub):
    streams = [OpenStream(stub, LARGE, timeout=10) for _ in range(16)]
    assert all(stream.receive().HasField("go_ahead") for stream in streams)
    for stream in streams:
        stream.call.cancel()
    server.wait_until_empty()


def test_calls_that_learn_their_size_late_do_not_deadlock(small):
    # Each uploads 12 MiB, and then finds that it needs 40 MiB more.
    data = normal((3 << 20,))
    with small[0].client() as client, ThreadPoolExecutor(8) as threads:
        calls = [
            threads.submit(client.run, ops.sparse_segment_sum(data, [n], [10 << 20]))
            for n in range(8)
        ]
        assert [call.result()[-1] for call in calls] == data[:8].tolist()
    small[0].wait_until_empty()


def test_small_calls_get_past_a_large_one_on_the_only_worker(small):
    server, x = small[0], normal((100_000,))
    with server.client() as busy, server.client() as client, ThreadPoolExecutor(2) as threads:
        blockers = [threads.submit(busy.run, endless())]
        wait_until(lambda: server.info().active_calls)
        for _ in range(20):
            assert client.run(ops.add_n([1, 2])) == 3
            assert_same_bits(client.run(ops.add_n([x, x])), 2 * x)
        assert not any(blocker.done() for blocker in blockers)
        busy.close()
    server.wait_until_empty()


def test_stalled_streams_starve_nobody(small):
    server, stub, channel = small
    silent = [OpenStream(stub) for _ in range(498)]
    holding = [OpenStream(stub, LARGE) for _ in range(2)]
    wait_until(lambda: server.info().active_calls == 2)
    assert (
        health_pb2_grpc.HealthStub(channel)
        .Check(health_pb2.HealthCheckRequest(), timeout=10)
        .status
        == 1
    )
    with server.client() as client:
        assert client.run(ops.add_n([1, 2])) == 3
        x = normal((5 << 20,))
        assert_same_bits(client.run(ops.add_n([x])), x)
    for stream in holding:
        assert "while other calls were waiting" in refusal(list, stream.call)[1]
    for stream in silent:
        stream.call.cancel()
    server.wait_until_empty()


def test_the_bits_depend_on_neither_workers_nor_load(small, start):
    random, x = np.random.default_rng(0), normal((8, 20, 40, 96))
    entries = random.zipf(1.2, 100_000) % 9000, random.integers(0, 8, 100_000)
    program = [
        ops.lrn_grad(x, x, ops.lrn(x, beta=0.6), beta=0.6),
        ops.quantize_and_dequantize_v4(x, 0, 0, axis=3),
        ops.sparse_segment_sqrt_n_grad(x[:, 0, 0], *entries, 9000),
        ops.sparse_fill_empty_rows_grad(entries[0], x.ravel()).d_default_value,
    ]
    outcomes = set()
    for each in (small[0], start("--workers=2"), start("--workers=8")):
        with gradwire.Client(each.address) as client, ThreadPoolExecutor(6) as threads:
            idle, loaded = client.run(program), threads.map(client.run, [program] * 6)
            outcomes |= {b"".join(map(np.ndarray.tobytes, results)) for results in (idle, *loaded)}
    assert len(outcomes) == 1
