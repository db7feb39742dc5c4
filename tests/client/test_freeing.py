"""What a client has dropped goes promptly, and what it holds stays."""

import asyncio
import contextlib
import gc
import signal
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradwire
from gradwire import keep, ops
from gradwire._connection import lease
from gradwire._graph import encoding
from gradwire._shared.sized_cache import SizedCache
from harness.relays import Relay
from harness.servers import wait_until
from tests.servers import Server, outlast_a_lease
from tests.workloads import endless

MIB = 1 << 20


@pytest.fixture(scope="module")
def cramped():
    with Server("--memory-limit=64MiB", "--max-resident=5000") as server:
        yield server


@pytest.fixture
def no_background_freeing(monkeypatch):
    monkeypatch.setattr(lease.Lease, "_tend", lambda lease: None)


@pytest.mark.parametrize("wanted", [keep, lambda x: x], ids=["under the lease", "stateless"])
def test_the_next_call_has_the_room_of_what_was_dropped(cramped, no_background_freeing, wanted):
    x = np.ones(10 * MIB, np.float32)
    with cramped.client() as client:
        client.put(x)
        assert client.run(wanted(gradwire.constant(x))).shape == x.shape


@pytest.mark.slow
def test_a_call_does_not_overtake_another_that_is_freeing(cramped, no_background_freeing):
    x = np.ones(10 * MIB, np.float32)
    with cramped.client() as client:
        big, transport = client.put(x), client._session._transport
        del big
        send = transport.run

        def overtaken(*arguments):
            transport.run = send
            assert client.put(x).shape == x.shape
            return send(*arguments)

        transport.run = overtaken
        assert client.put(1.0).numpy() == 1


def test_thousands_of_dropped_tensors_go_before_the_next_are_kept(cramped, no_background_freeing):
    wanted = [keep(gradwire.constant(1.0)) for _ in range(4000)]
    with cramped.client() as client:
        for _ in range(3):
            assert len(client.run(wanted)) == 4000


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("size", [1, 300_000], ids=["unary", "stream"])
@pytest.mark.parametrize("ending", ["invalid", "too large", "expired"])
@pytest.mark.parametrize("kind", [gradwire.Client, gradwire.AsyncClient])
def test_a_failed_call_holds_on_to_nothing(cramped, no_collector, kind, ending, size):
    async def done(result):
        return await result if kind is gradwire.AsyncClient else result

    async def fail(client):
        tensor = await done(client.put(np.ones(4, np.float32)))
        last = {
            "invalid": ops.lrn(tensor),
            "too large": ops.sparse_segment_sum(tensor, [0], [2**40]),
            "expired": endless(),
        }[ending]
        wanted = [keep(ops.add_n([tensor])), last, keep(np.ones(size))]
        with pytest.raises(gradwire.GradwireError):
            await done(client.run(wanted, timeout=0.3 if ending == "expired" else None))

    async def main():
        client = kind(cramped.address)
        await fail(client)
        await asyncio.to_thread(wait_until, lambda: cramped.info().memory_in_use == 0, 10)
        await done(client.close())

    asyncio.run(main())


@pytest.fixture(scope="module")
def forgetful():
    with Server("--lease-time=3") as server:
        yield server


@pytest.mark.parametrize("megabytes", [2, 64], ids=["in the sockets", "still being sent"])
def test_a_first_tensor_outlasts_a_slow_download(forgetful, megabytes):
    large = ops.sparse_segment_sum([1.0], [0], [0], num_segments=megabytes * MIB // 4)
    with contextlib.ExitStack() as stack:
        thread = stack.enter_context(ThreadPoolExecutor(1))
        relay = stack.enter_context(Relay(forgetful.address))
        client = stack.enter_context(gradwire.Client(relay.address))
        relay.bytes_until_pause = MIB
        call = thread.submit(client.run, [keep(ops.add_n([7.0])), large])
        relay.paused.wait()
        outlast_a_lease(forgetful)
        relay.resume.set()
        assert call.result()[0].numpy() == 7


def test_a_pause_of_the_server_ends_no_lease(forgetful, no_background_freeing):
    with forgetful.client() as client:
        tensor = client.put(7.0)
        forgetful.process.send_signal(signal.SIGSTOP)
        time.sleep(4)
        forgetful.process.send_signal(signal.SIGCONT)
        forgetful.info()
        assert tensor.numpy() == 7


def test_the_program_cache_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(encoding, "_encodings", SizedCache(MIB))
    chain = [gradwire.constant(np.ones((1, 1, 1, 4), np.float32))]
    for _ in range(530):
        chain.append(ops.lrn(chain[-1]))
    tracemalloc.start()
    try:
        for end in chain[500:]:
            encoding.encode_program([end])
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1.5 * MIB
    finally:
        tracemalloc.stop()
