"""An open loop of LRNGrad calls, from a bare HTTP/2 client.

On two shared cores, gRPC's Python client would spend more on a refused call than the server does,
and the figure would be the generator's.
"""

import queue
import struct
import threading
import time
from collections import Counter
from typing import NamedTuple

import numpy as np

from benchmarks.timing import require_agreement
from gradwire import ops
from gradwire._shared import chunks
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.references import expected
from gradwire._shared.tensors import describe
from gradwire.v1.service_pb2 import RunRequest, RunStreamRequest
from harness import http2
from harness.servers import Server

_SERVICE = "/gradwire.v1.GradientService"
_DEADLINE_SECONDS = 1
_CLOSED_LOOP_CALLS = 8
_COMPARED_BYTES = 4096


class Rates(NamedTuple):
    offered: float
    # Of answers that were right and in time.
    goodput: float


class Flood:
    def __init__(self, server: Server, tensor_bytes: int, *, streams: bool) -> None:
        self._address, self._streams, self._size = server.address, streams, tensor_bytes
        x = np.random.default_rng(0).standard_normal((1, 1, tensor_bytes // 256, 64), np.float32)
        inputs = [x[..., ::-1].copy(), x, *expected(OPS["LRN"], {"input": x})]
        names = "input_grads", "input_image", "output_image"
        with server.client() as client:
            answer = client.run(ops.lrn_grad(*inputs))
        right = expected(OPS["LRNGrad"], dict(zip(names, inputs, strict=True)))
        require_agreement("LRNGrad", answer, right)
        # A server gives the same bits each time, and a reply ends with them.
        self._ending = answer.tobytes()[-_COMPARED_BYTES:]
        step = {"lrn_grad": {name: {"argument": index} for index, name in enumerate(names)}}
        request = RunRequest(program={"steps": [step], "fetch": [{"step_output": {}}]})
        if streams:
            request.arguments.extend([describe(x.dtype, x.shape, streamed=True)] * 3)
            self._first = http2.framed(RunStreamRequest(start=request).SerializeToString())
            parts = (chunks.message([array.data.cast("B")]) for array in inputs)
            self._upload = b"".join(map(http2.framed, parts))
        else:
            request.arguments.extend(
                describe(x.dtype, x.shape, tensor_content=array.tobytes()) for array in inputs
            )
            self._first = http2.framed(request.SerializeToString())

    def run(self, rate: float | None, seconds: float) -> Rates:
        """With no rate, the loop is closed."""
        with http2.Connection(self._address) as connection:
            session = _Session(connection, self._size, self._ending, self._streams)
            began = time.perf_counter()
            while (elapsed := time.perf_counter() - began) < seconds:
                is_due = (
                    session.count < elapsed * rate
                    if rate
                    else len(session.open) < _CLOSED_LOOP_CALLS
                )
                if session.uploads and connection.credit >= len(self._upload):
                    session.send(session.uploads.pop(0), self._upload, ends=True)
                elif is_due and connection.credit >= len(self._first):
                    session.send(session.begin(), self._first, ends=not self._streams)
                else:
                    session.catch_up(0.001)
                session.catch_up(0)
            session.stop()
        if session.outcomes["wrong"]:
            raise SystemExit("an answer was wrong")
        return Rates(session.count / seconds, session.outcomes["right"] / seconds)


class _Session:
    """One connection's calls. Another thread reads, so that sending never blocks the replies."""

    def __init__(
        self, connection: http2.Connection, size: int, ending: bytes, streams: bool
    ) -> None:
        self._connection, self._size, self._ending, self._streams = (
            connection,
            size,
            ending,
            streams,
        )
        self._frames: queue.SimpleQueue[http2.Frame] = queue.SimpleQueue()
        self._received: Counter[int] = Counter()
        self._tails: dict[int, bytes] = {}
        self._unacknowledged = 0
        self.open: dict[int, float] = {}
        self.uploads: list[int] = []
        self.outcomes: Counter[str] = Counter()
        self.count = 0
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def begin(self) -> int:
        path = f"{_SERVICE}/{'RunStream' if self._streams else 'Run'}"
        stream = self._connection.open_call(path, **{"grpc-timeout": f"{_DEADLINE_SECONDS}S"})
        self.open[stream], self.count = time.perf_counter(), self.count + 1
        return stream

    def send(self, stream: int, payload: bytes, *, ends: bool) -> None:
        self._connection.credit -= len(payload)
        self._connection.send(http2.DATA, http2.END_STREAM * ends, stream, payload)

    def catch_up(self, patience: float) -> None:
        try:
            self._handle(self._frames.get(patience > 0, patience or None))
            while True:
                self._handle(self._frames.get_nowait())
        except queue.Empty:
            return

    def stop(self) -> None:
        self._connection.socket.shutdown(2)
        self._reader.join()

    def _read(self) -> None:
        try:
            while True:
                self._frames.put(self._connection.receive())
        except OSError:
            return

    def _handle(self, frame: http2.Frame) -> None:
        kind, flags, stream, payload = frame
        if kind == http2.DATA:
            if self._streams and not self._received[stream]:
                self.uploads.append(stream)
            self._received[stream] += len(payload)
            tail = self._tails.get(stream, b"") + payload[-_COMPARED_BYTES:]
            self._tails[stream] = tail[-_COMPARED_BYTES:]
            self._unacknowledged += len(payload)
            if self._unacknowledged > 1 << 26:
                update, self._unacknowledged = struct.pack(">I", self._unacknowledged), 0
                self._connection.send(http2.WINDOW_UPDATE, 0, 0, update)
        elif kind == http2.WINDOW_UPDATE and stream == 0:
            self._connection.credit += int.from_bytes(payload)
        elif kind in (http2.SETTINGS, http2.PING) and not flags & http2.ACK:
            self._connection.send(kind, http2.ACK, 0, payload * (kind == http2.PING))
        elif frame.ends_call and stream in self.open:
            took = time.perf_counter() - self.open.pop(stream)
            tail, is_whole = (
                self._tails.pop(stream, b""),
                self._received.pop(stream, 0) > self._size,
            )
            if stream in self.uploads:
                self.uploads.remove(stream)
            if is_whole and took < _DEADLINE_SECONDS:
                self.outcomes["right" if tail == self._ending else "wrong"] += 1
