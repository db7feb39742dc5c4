import contextlib
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gradwire
from gradwire import ops
from gradwire._connection import routes
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from harness.servers import environment, wait_until
from tests.messages import OpenStream, lrn_of, shaped
from tests.reference import assert_same_bits, normal
from tests.workloads import slow

INTERRUPTED = """
import sys, time, grpc
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from tests.messages import OpenStream, lrn_of, shaped
stub = GradientServiceStub(grpc.insecure_channel(sys.argv[1]))
image = shaped([1, 32, 1024, 1024], streamed=sys.argv[2] == "upload" or None)
stream = OpenStream(stub, lrn_of(image))
stream.receive()
if sys.argv[2] == "upload":
    stream.send(chunk=bytes(1 << 20))
else:
    stream.close()
    stream.receive(), stream.receive()
print(flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize("moment", ["upload", "download"])
def test_a_client_killed_in_the_middle(server, moment):
    command = [sys.executable, "-c", INTERRUPTED, server.address, moment]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as client:
        client.stdout.readline()
        held = server.info().memory_in_use
        client.kill()
    assert held == {"upload": 256 << 20, "download": 128 << 20}[moment]
    server.wait_until_empty()


@contextlib.contextmanager
def steady_load(clients):
    """Calls of two sizes on each client, none of which may fail. Gives the list of those done."""
    stop, done = threading.Event(), []

    def call(client, x):
        while not stop.is_set():
            assert_same_bits(client.run(ops.add_n([x, x])), 2 * x)
            done.append(client)

    with ThreadPoolExecutor(2 * len(clients)) as threads:
        loops = [
            threads.submit(call, client, normal((size,)))
            for client in clients
            for size in (9, 10**6)
        ]
        try:
            yield done
        finally:
            stop.set()
        for loop in loops:
            loop.result()


def test_a_server_killed_and_restarted_under_load(start):
    server = start()
    with server.client() as tcp, gradwire.Client(server.unix) as shared:
        handle = tcp.put(1.0)
        with steady_load([tcp, shared]) as done:
            wait_until(lambda: done.count(shared) > 10)
            server.restart()
            done.clear()
            wait_until(lambda: min(done.count(tcp), done.count(shared)) > 10)
        with pytest.raises(gradwire.NotFoundError, match="or the server restarted"):
            handle.numpy()


def test_sigterm_loses_no_accepted_call(start):
    server = start(
        "--http-port=0", "--memory-limit=8MiB", "--idle-timeout=3600", "--shutdown-grace=300"
    )
    payload = normal((1 << 19,)).tobytes()
    with (
        server.client() as client,
        grpc.insecure_channel(server.address) as channel,
        ThreadPoolExecutor(3) as threads,
    ):
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        uploading = OpenStream(
            GradientServiceStub(channel), lrn_of(shaped([1, 1, 512, 1024], streamed=True))
        )
        uploading.receive()
        # These wait for the memory that the upload holds.
        running = [threads.submit(client.run, slow()) for _ in range(3)]
        wait_until(lambda: server.info().active_calls == 4)
        assert server.probe("/readyz") == 200
        server.process.terminate()
        assert [reply.status for reply in watch] == [1, 2]
        probes = "/readyz", "/readyz?drain=404", "/healthz"
        assert list(map(server.probe, probes)) == [503, 404, 200]
        uploading.send(chunk=payload)
        uploading.close()
        assert b"".join(reply.chunk for reply in uploading.call) == payload
        assert all((call.result() == 100_000).all() for call in running)
    assert server.process.wait(20) == 0
    assert not os.path.exists(f"{server.folder}/grpc.sock.shm")


def test_sigterm_gives_unavailable_to_calls_that_are_on_their_way(start):
    # A longer wait for quiet, so that callers on a slow machine are not taken for gone.
    patient = (
        "import gradwire_server.rpc.server as s, gradwire_server.cli as c; s._QUIET_SECONDS = 2"
    )
    server = start(command=[sys.executable, "-c", f"{patient}; c.main()"])
    wanted, answered = lrn_of(shaped([1, 1, 64, 64])), set()

    def until_refused(stub):
        while (code := stub.Run.future(wanted).code().name) == "OK":
            answered.add(threading.get_ident())
        return code

    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(32) as threads:
        codes = threads.map(until_refused, [GradientServiceStub(channel)] * 32)
        wait_until(lambda: len(answered) == 32)
        server.process.terminate()
        assert set(codes) == {"UNAVAILABLE"}
    assert server.process.wait() == 0


def test_keepalive_finds_a_silent_server(start, monkeypatch):
    for option in ("keepalive_time_ms", "keepalive_timeout_ms", "http2.ping_timeout_ms"):
        assert f"grpc.{option}" in routes.OPTIONS
        monkeypatch.setitem(routes.OPTIONS, f"grpc.{option}", 1000)
    monkeypatch.setitem(routes.OPTIONS, "grpc.min_reconnect_backoff_ms", 200)
    server = start()
    with server.client(timeout=None) as client:
        assert client.run(ops.add_n([1, 2])) == 3
        # A stopped process keeps its connections open and answers nothing.
        server.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(gradwire.UnavailableError, match=r"(?i)ping|keepalive"):
                client._session.connection.unary("GetInfo", b"", client._session.call(None))
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert client.run(ops.add_n([1, 2])) == 3
