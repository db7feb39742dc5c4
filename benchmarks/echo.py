"""The floor: a bare, tuned gRPC server that moves a workload's bytes and computes nothing."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np

from gradwire_server.device.host import tune_allocator

_CHUNK = 1 << 20
_MOST_BYTES = 128 << 20
_OPTIONS = [
    ("grpc.http2.lookahead_bytes", 16 << 20),
    ("grpc.http2.max_frame_size", (16 << 20) - 1),
    ("grpc.http2.bdp_probe", 0),
]


def _chunks(source: memoryview) -> Iterator[bytes]:
    return (bytes(source[start : start + _CHUNK]) for start in range(0, len(source), _CHUNK))


def _drain(messages: Iterator[bytes], target: memoryview) -> None:
    offset = 0
    for message in messages:
        target[offset : offset + len(message)] = message
        offset += len(message)


@contextlib.contextmanager
def channel() -> Iterator[grpc.Channel]:
    command = [sys.executable, "-m", "benchmarks.echo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with grpc.insecure_channel(server.stdout.readline().strip(), _OPTIONS) as opened:
                yield opened
        finally:
            server.kill()


def floor(opened: grpc.Channel, up: int, down: int) -> Callable[[], Any]:
    if up < _CHUNK:
        unary, message = opened.unary_unary("/echo/Unary"), bytes(up)
        return lambda: unary(message)
    source, target = np.ones(up, np.uint8).data, np.ones(down, np.uint8).data
    stream = opened.stream_stream("/echo/Stream")
    return lambda: _drain(stream(_chunks(source), metadata=[("down", str(down))]), target)


def _serve() -> None:
    tune_allocator(trim_threshold=1 << 30)
    source, target = np.ones(_MOST_BYTES, np.uint8).data, np.ones(_MOST_BYTES, np.uint8).data

    def stream(messages: Iterator[bytes], context: Any) -> Iterator[bytes]:
        _drain(messages, target)
        return _chunks(source[: int(dict(context.invocation_metadata())["down"])])

    handlers = {
        "Unary": grpc.unary_unary_rpc_method_handler(lambda message, context: message),
        "Stream": grpc.stream_stream_rpc_method_handler(stream),
    }
    service = grpc.method_handlers_generic_handler("echo", handlers)
    server = grpc.server(ThreadPoolExecutor(4), [service], options=_OPTIONS)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    _serve()
