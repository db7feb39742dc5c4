import subprocess
import sys

import numpy as np
import pytest

import gradwire
from gradwire import NotFoundError, keep, ops
from gradwire.v1.service_pb2 import FreeRequest, RunRequest
from harness.servers import environment, wait_until
from tests import messages
from tests.reference import assert_same_bits, normal
from tests.servers import outlast_a_lease


def test_freeing_collecting_and_closing_each_release_a_tensor(server):
    with server.client() as client:
        freed, collected, closed = (client.put(normal((1000,))) for _ in range(3))
        assert server.info().resident_bytes == 12_000
        freed.free()
        freed.free()
        assert server.info().resident_tensors == 2
        with pytest.raises(NotFoundError, match="was freed"):
            freed.numpy()
        del collected
        wait_until(lambda: server.info().resident_tensors == 1)
    assert server.info().memory_in_use == 0
    closed.free()


def test_another_client_cannot_read_or_free_a_tensor(server, cpu, stub):
    mine = cpu.put([1.0])
    with server.client() as other, pytest.raises(NotFoundError, match="another client"):
        other.run(mine)
    read = RunRequest(program={"fetch": [{"resident": mine._handle}]})
    assert messages.refusal(stub.Run, read, metadata=messages.LEASE)[0] == "NOT_FOUND"
    free = FreeRequest(handles=[mine._handle])
    assert messages.refusal(stub.Free, free, metadata=messages.LEASE)[0] == "NOT_FOUND"
    assert mine.numpy() == 1


def test_freeing_a_tensor_that_a_call_is_using_is_safe(server, cpu, stub):
    values = normal((1, 1, 1000, 200))
    x = cpu.put(values)
    start, lease = messages.lrn_of({"resident": x._handle}), cpu._session.lease.name
    stream = messages.OpenStream(stub, start, metadata=[("gradwire-lease", lease)])
    stream.receive()
    x.free()
    overwriting = cpu.put(np.zeros_like(values))
    stream.close()
    assert b"".join(reply.chunk for reply in stream.call) == values.tobytes()
    overwriting.free()
    server.wait_until_empty()


def test_a_program_that_fails_keeps_nothing(server, cpu):
    good = ops.add_n([normal((9,))])
    with pytest.raises(gradwire.InvalidArgumentError, match=r"indices\[0\] is 9.* \(step 1\)"):
        cpu.run(keep([good, ops.sparse_segment_sum(good, [9], [0])]))
    assert server.info().memory_in_use == 0


def test_one_value_kept_twice_is_two_tensors(server, cpu):
    y = ops.add_n([[1.0, 2.0]])
    fetched, first, second = cpu.run([y, keep(y), keep(y)])
    third = cpu.run(keep(second))
    first.free()
    second.free()
    assert_same_bits(third.numpy(), fetched)
    assert server.info().memory_in_use == 8


def test_a_repeated_put_replaces_its_first_attempt(server, stub):
    program = {"keep": [messages.tensor(normal((10,)))]}
    for _ in range(3):
        stub.Run(
            RunRequest(program=program, keep_as=["a-handle-of-my-own"]), metadata=messages.LEASE
        )
    assert server.info().memory_in_use == 40
    stub.Free(FreeRequest(all=True), metadata=messages.LEASE)


DOOMED = """
import sys, time, numpy, gradwire
client = gradwire.Client(sys.argv[1])
tensor = client.put(numpy.ones(1 << 20))
print("ready", flush=True)
time.sleep(600)
"""


def test_a_lease_lasts_while_its_client_lives_and_no_longer(start):
    server = start("--lease-time=3")
    command = [sys.executable, "-c", DOOMED, server.unix]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as doomed:
        doomed.stdout.readline()
        outlast_a_lease(server)
        before = server.info()
        doomed.kill()
    assert (before.resident_bytes, before.shared_bytes > 0) == (8 << 20, True)
    wait_until(lambda: (info := server.info()).memory_in_use == info.shared_bytes == 0)
