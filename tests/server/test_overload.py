import json
import random
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gradwire
from gradwire import ops
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from harness.servers import ROOT, wait_until
from tests import docs
from tests.messages import OpenStream, lrn_of, refusal, shaped
from tests.reference import assert_same_bits, normal
from tests.servers import Server
from tests.workloads import endless

# It needs 48 MiB.
LARGE = lrn_of(shaped([1, 6, 1024, 1024], streamed=True))


@pytest.fixture(scope="module")
def small():
    flags = (
        "--workers=1",
        "--queue=8",
        "--memory-limit=64MiB",
        "--idle-timeout=3600",
        "--slow-call=1h",
    )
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


def test_slow_uploads_do_not_keep_others_waiting(server, stub):
    streams = [OpenStream(stub, LARGE) for _ in range(16)]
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
        server.wait_until_computing()
        for _ in range(20):
            assert client.run(ops.add_n([1, 2])) == 3
            assert_same_bits(client.run(ops.add_n([x, x])), 2 * x)
        assert not any(blocker.done() for blocker in blockers)
        busy.close()
    server.wait_until_empty()


def test_stalled_streams_starve_nobody(start):
    # A stream that stalls for a sixth of this while others wait is ended, long before the whole.
    server = start("--memory-limit=64MiB", "--idle-timeout=30")
    channel = grpc.insecure_channel(server.address)
    stub = GradientServiceStub(channel)
    holding = [OpenStream(stub, LARGE)]
    holding[0].receive()
    silent = [OpenStream(stub) for _ in range(498)]
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    with server.client() as client:
        assert client.run(ops.add_n([1, 2])) == 3
        x = normal((5 << 20,))
        assert_same_bits(client.run(ops.add_n([x])), x)
    for stream in holding:
        assert "while other calls were waiting" in refusal(list, stream.call)[1]
    channel.close()
    assert all(stream.call.code() for stream in silent)
    server.wait_until_empty()


def test_the_bits_depend_on_neither_workers_nor_load(small, start):
    chance, x = np.random.default_rng(0), normal((8, 20, 40, 96))
    entries = chance.zipf(1.2, 100_000) % 9000, chance.integers(0, 8, 100_000)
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


@pytest.mark.parametrize("steps", ["one long step", "many short steps"])
def test_small_calls_get_past_a_program_whose_size_shows_late(small, steps):
    server, x = small[0], normal((100_000,))
    if steps == "one long step":
        y = ops.sparse_segment_sum(np.ones((1, 1000), np.float32), [0], [2047])
        # Its index tensors are made on the server too, so the request stays small.
        entries = ops.sparse_fill_empty_rows([[0]], [0], [100_000], 0).output_values
        for _ in range(2000):
            y = ops.sparse_segment_sum(y, entries, entries)
    else:
        y = ops.sparse_segment_sum(np.ones((1, 1, 1, 1000), np.float64), [0], [249])
        for _ in range(16_000):
            y = ops.lrn(y, beta=0.7, depth_radius=30)
    with server.client() as busy, server.client() as client, ThreadPoolExecutor(1) as thread:
        blocker = thread.submit(busy.run, ops.sparse_segment_sum(y, [], []), 3600)
        server.wait_until_computing()
        assert_same_bits(client.run(ops.add_n([x, x])), 2 * x)
        # It has given up its place among the small calls.
        streams = [OpenStream(small[1], lrn_of(shaped([1] * 4, streamed=True))) for _ in range(9)]
        assert all(stream.receive().HasField("go_ahead") for stream in streams)
        assert not blocker.done()
        for stream in streams:
            stream.call.cancel()
        busy.close()
    server.wait_until_empty()


def burst(server, call, count):
    """The server finds all these calls waiting at once."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        return [call() for _ in range(count)]
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_a_burst_is_shed_with_a_status_that_the_manuals_policy_retries(small):
    policy = docs.blocks(ROOT / "docs" / "wire.md", "json")[-1]
    (retried,) = (each["retryPolicy"] for each in json.loads(policy)["methodConfig"])
    server, tiny, seen = small[0], lrn_of(shaped([1] * 4)), Counter()
    for options in ([], [("grpc.service_config", policy)]):
        with grpc.insecure_channel(server.address, options) as channel:
            run = GradientServiceStub(channel).Run
            run(tiny)
            if options:
                assert burst(server, lambda run=run: run.future(tiny), 40)[-1].result().fetched
            else:
                calls = burst(server, lambda run=run: run.future(tiny), 1000)
                seen.update(call.code().name for call in calls)
    assert seen.pop("OK") >= 32
    assert seen
    assert set(seen) <= set(retried["retryableStatusCodes"])


def test_the_client_retries_what_was_shed(small):
    with small[0].client() as client, ThreadPoolExecutor(200) as threads:
        client.run(ops.add_n([0]))
        calls = burst(small[0], lambda: threads.submit(client.run, ops.add_n([1, 2])), 200)
        assert [call.result() for call in calls] == [3] * 200


def test_callers_that_leave_at_any_moment_put_nothing_in_the_log(small):
    (server, stub, _), chance = small, random.Random(0)
    before, wanted = server.log, lrn_of(shaped([1, 1, 500, 500]))
    # The timeouts close in on the time that a call takes, whatever that is here.
    timeout, seen = 0.01, Counter()
    for _ in range(1500):
        code = stub.Run.future(wanted, timeout=timeout * chance.uniform(0.7, 1.3)).code().name
        timeout *= 0.95 if code == "OK" else 1.05
        seen[code] += 1
    assert min(seen["OK"], seen["DEADLINE_EXCEEDED"]) > 300
    server.wait_until_empty()
    assert server.log == before
