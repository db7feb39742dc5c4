"""Whatever a caller can make the server hold has a bound and a time limit."""

import contextlib
import ctypes
import socket
import time
from collections import Counter

import grpc
import numpy as np
import pytest

from gradwire import ops
from gradwire._shared.wire import field
from gradwire.v1.service_pb2 import RunRequest, RunStreamRequest
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from harness import http2
from harness.servers import Server, wait_until
from tests.messages import LEASE, OpenStream, refusal, request, shaped, to_array
from tests.reference import assert_same_bits, normal

SERVICE = "/gradwire.v1.GradientService"
MIB = 1 << 20
# A few bytes that ask for a reply of 4 MB.
ONES = RunRequest(program={"fetch": [{"argument": 0}]}, arguments=[shaped([10**6], float_val=[1])])


@pytest.fixture(scope="module")
def patient():
    with Server("--memory-limit=128MiB", "--idle-timeout=600", "--slow-call=1h") as server:
        yield server


@pytest.fixture(scope="module")
def impatient():
    with Server("--memory-limit=128MiB", "--idle-timeout=1", "--slow-call=1h") as server:
        yield server


@contextlib.contextmanager
def growing_by_at_most(server, most_bytes):
    before = server.reset_peak()
    yield
    assert server.peak_bytes() - before < most_bytes


def send_half(connection, path, size=4_000_000):
    stream = connection.open_call(path)
    connection.send(http2.DATA, 0, stream, http2.framed(bytes(size))[:-1])
    return stream


@pytest.mark.parametrize(
    "path",
    [
        *(f"{SERVICE}/{name}" for name in ("Run", "RunStream", "LRN", "Free", "GetInfo")),
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
def test_a_half_sent_message_is_ended_on_every_rpc(impatient, path):
    with http2.Connection(impatient.address) as connection:
        send_half(connection, path, size=100)
        assert b"(--idle-timeout)" in connection.next_ending().payload


def test_half_sent_messages_are_few_and_keep_nobody_out(patient):
    with growing_by_at_most(patient, 600 * MIB), contextlib.ExitStack() as stack:
        connections = []
        for number in range(250):
            connections.append(stack.enter_context(http2.Connection(patient.address)))
            send_half(connections[-1], f"{SERVICE}/Run")
            if number >= 64 + 32:
                # The first 32 keep their places, and each later one makes way in its turn.
                assert b"still arriving" in connections[number - 64].next_ending().payload
        with patient.client() as client:
            assert client.run(ops.add_n([1, 2])) == 3


def test_a_message_past_the_limit_is_refused_by_its_length_alone(patient):
    with http2.Connection(patient.address) as connection:
        stream = connection.open_call(f"{SERVICE}/Run")
        connection.send(http2.DATA, 0, stream, b"\0" + (1 << 30).to_bytes(4) + bytes(1000))
        assert b"larger than max" in connection.next_ending().payload


def ask_for_ones(connection, count):
    for _ in range(count):
        stream = connection.open_call(f"{SERVICE}/Run")
        connection.send(
            http2.DATA, http2.END_STREAM, stream, http2.framed(ONES.SerializeToString())
        )


def test_unread_replies_wait_in_the_budget(patient):
    with growing_by_at_most(patient, 450 * MIB), http2.Connection(patient.address, 0) as connection:
        # 256 MiB hold both copies of 33 replies.
        for _ in range(33):
            ask_for_ones(connection, 1)
            while connection.receive().kind != http2.HEADERS:
                pass
        for waiting in range(1, 51):
            ask_for_ones(connection, 1)
            wait_until(lambda waiting=waiting: patient.info().active_calls == waiting)
        with patient.client() as client:
            assert client.run(ops.add_n([1, 2])) == 3
    patient.wait_until_empty()


@pytest.mark.parametrize("rpc", ["Run", "RunStream"])
def test_a_reply_that_is_not_asked_for_is_dropped_with_its_call_alone(impatient, rpc):
    message = ONES if rpc == "Run" else RunStreamRequest(start=ONES)
    # gRPC itself holds on to the first call and the newest.
    impatient.info()
    with http2.Connection(impatient.address, window=1000) as connection:
        for _ in range(2):
            stream = connection.open_call(f"{SERVICE}/{rpc}")
            connection.send(
                http2.DATA, http2.END_STREAM, stream, http2.framed(message.SerializeToString())
            )
            while connection.receive().stream != stream:
                pass
            impatient.info()
            while (frame := connection.next_ending()).stream != stream:
                pass
            assert frame.kind == http2.RESET or b"CANCELLED" in frame.payload
    impatient.wait_until_empty()


def is_closed(connection):
    try:
        connection.send(http2.WINDOW_UPDATE, 0, 0, (1).to_bytes(4))
    except OSError:
        return True


@pytest.mark.parametrize("address", ["address", "unix"])
def test_a_client_that_stops_reading_loses_its_connection(impatient, address):
    with http2.Connection(getattr(impatient, address)) as connection:
        ask_for_ones(connection, 20)
        wait_until(lambda: is_closed(connection), 15)
    impatient.wait_until_empty()


@pytest.mark.parametrize("address", ["address", "unix"])
def test_a_connection_that_is_being_read_outlasts_a_stalled_call(impatient, address):
    """The stalled call is another client's, or on the same connection as behind a proxy."""
    target, ended = getattr(impatient, address), Counter()
    with http2.Connection(target) as stalled, http2.Connection(target, 5 * MIB) as healthy:
        ask_for_ones(stalled, 20)
        # Its reply is twice its window, which is never widened.
        twice = RunRequest(program={"fetch": [{"argument": 0}] * 2}, arguments=ONES.arguments)
        stuck = healthy.open_call(f"{SERVICE}/RunStream")
        start = RunStreamRequest(start=twice).SerializeToString()
        healthy.send(http2.DATA, http2.END_STREAM, stuck, http2.framed(start))
        ask_for_ones(healthy, 4)
        while not (is_closed(stalled) and ended["stuck"]):
            frame = healthy.next_ending()
            if frame.stream == stuck:
                ended["stuck"] += 1
            else:
                # Meanwhile the buffer fills again.
                time.sleep(0.05)
                healthy.send(http2.WINDOW_UPDATE, 0, 0, (4_000_100).to_bytes(4))
                ask_for_ones(healthy, 1)
    impatient.wait_until_empty()


@pytest.mark.parametrize(
    ("rpc", "data", "words"),
    [
        ("Run", field(1, b"\x12\x00" * 2_000_000), "262144 tensors (8 times --max-steps)"),
        ("Run", field(1, b"\x0a\x00" * 2_000_000), "32768 steps (--max-steps)"),
        ("Run", b"\x22\x00" * 2_000_000, "handles (see --max-resident)"),
        ("RunStream", field(1, b"\x12\x00" * 2_000_000), "tensors"),
        ("AddN", b"\x0a\x00" * 2_000_000, "tensors"),
        ("LRN", field(1, b"\x18\x00" * 2_000_000), "unknown fields"),
        ("Free", b"\x0a\x00" * 2_000_000, "handles"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_millions_of_empty_entries_are_refused_unparsed(patient, rpc, data, words):
    with growing_by_at_most(patient, 60 * MIB), grpc.insecure_channel(patient.address) as channel:
        call = channel.stream_stream(f"{SERVICE}/{rpc}")(iter([data]), metadata=LEASE)
        code, details = refusal(list, call)
    assert (code, words in details) == ("RESOURCE_EXHAUSTED", True)


def test_a_second_start_is_not_parsed_either(patient):
    second = field(1, b"\x12\x00" * 2_000_000)
    with growing_by_at_most(patient, 60 * MIB), grpc.insecure_channel(patient.address) as channel:
        call = channel.stream_stream(f"{SERVICE}/RunStream")(iter([field(1, b""), second]))
        assert "goes on with start" in refusal(list, call)[1]


def test_very_many_results_and_long_value_lists_are_right(patient):
    with grpc.insecure_channel(patient.address) as channel:
        stub, pairs = GradientServiceStub(channel), np.arange(40_000, dtype=np.int32).reshape(-1, 2)
        start = RunRequest(
            program={"fetch": [{"argument": index} for index in reversed(range(len(pairs)))]},
            arguments=[shaped([2], "int32", streamed=True)] * len(pairs),
        )
        stream = OpenStream(stub, start)
        stream.send(chunk=pairs.tobytes())
        stream.close()
        assert b"".join(reply.chunk for reply in stream.call) == pairs[::-1].tobytes()

        values = normal((300_000,))
        listed = shaped(values.shape, float_val=values.tolist())
        reply = stub.AddN(request("AddN", inputs=[listed, listed]))
        assert_same_bits(to_array(reply.sum), 2 * values)


def test_waiting_unary_requests_are_bounded_in_bytes(patient):
    message = request("AddN", inputs=[shaped([10**6], tensor_content=bytes(4 * 10**6))])
    with grpc.insecure_channel(patient.address) as channel:
        stub = GradientServiceStub(channel)
        blocker = OpenStream(stub, RunRequest(arguments=[shaped([31 * MIB], streamed=True)]))
        blocker.receive()
        # 128 MiB hold 33 of them.
        waiting = []
        for count in range(2, 35):
            waiting.append(stub.AddN.future(message))
            wait_until(lambda count=count: patient.info().active_calls == count)
        refused = stub.AddN.future(message)
        assert "those before it hold" in refusal(refused.result)[1]
        assert "grpc-retry-pushback-ms" in dict(refused.trailing_metadata())
        blocker.call.cancel()
        assert Counter(call.code().name for call in waiting) == {"OK": 33}


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "malloc_trim"), reason="needs glibc")
def test_freed_memory_makes_way_for_tensors_of_another_size():
    with (
        Server("--memory-limit=1GiB") as server,
        server.client() as client,
        growing_by_at_most(server, (1024 + 128 + 400) * MIB),
    ):
        kept = []
        for size in (50 * MIB, 500 << 10, 50 * MIB):
            x = np.ones(size // 4, np.float32)
            held = [client.put(x) for _ in range(950 * MIB // size)]
            # A few stay, so that the heap cannot simply shrink.
            kept += held[50::100]
            del held
            wait_until(lambda: server.info().resident_tensors < 20)
        assert [tensor.numpy().sum() for tensor in kept] == [128_000] * 19


def test_connections_have_a_limit(start):
    server = start("--max-connections=2")
    with (
        http2.Connection(server.address),
        http2.Connection(server.address),
        pytest.raises(ConnectionError),
    ):
        http2.Connection(server.address)


def test_stalled_probers_keep_no_probe_out(start):
    server = start("--http-port=0")
    host, port = server.http.removeprefix("http://").split(":")
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection((host, port))).sendall(b"GET /")
        assert server.probe("/healthz") == 200
        assert server.threads() < 80
