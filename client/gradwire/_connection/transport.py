"""Moves one program and its results: in one message, in chunks or through shared memory."""

import contextlib
import math
import queue
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import TypeGuard

import numpy as np

from gradwire._connection import interrupts
from gradwire._connection.results import Outline, outline_of, read_unary
from gradwire._connection.rpcs import Connection
from gradwire._connection.segments import Segment, SegmentPool
from gradwire._graph.encoding import ArgumentNode, EncodedProgram
from gradwire._graph.nodes import Constant, InFile, Resident
from gradwire._shared import chunks, mapped, memfd, target_names, tensors
from gradwire._shared.buffers import BufferPool
from gradwire._shared.call import Call
from gradwire._shared.declarations.spec import MOST_KNOWN_VALUES
from gradwire._shared.errors import GradwireError, NeedsStreamError, ResourceExhaustedError
from gradwire._shared.sized_cache import SizedCache
from gradwire._shared.tensors import DTYPES, INTEGERS, Array, DType, Shape, bytes_of, shape_of
from gradwire._shared.wire import aligned, field
from gradwire.v1.service_pb2 import (
    GoAhead,
    RunRequest,
    RunResponse,
    RunStreamRequest,
    RunStreamResponse,
)
from gradwire.v1.tensor_pb2 import Tensor

# Below this, the stream's extra round trip and thread cost more than the copies that it saves.
_UNARY_BYTES = 1 << 20
_UNARY_LIMIT = RunRequest(max_result_bytes=_UNARY_BYTES).SerializeToString()
# A step's batch up to this size travels while the server plans. It fits the server's window.
_MOST_EAGER_BYTES = 3 << 20
_ARGUMENT = RunRequest.ARGUMENTS_FIELD_NUMBER
# Of shapes, axes and the like, in a stream's first message.
_MOST_EARLY_BYTES = 16 << 10
_SPARE_BYTES = 256 << 20
_MOST_REMEMBERED = 4096


class Transport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._buffers = BufferPool(_SPARE_BYTES)
        # The server's, if the last stream got a go-ahead. So a busy one gets no bytes early.
        self._chunk_bytes = 0
        self._large_results: SizedCache[bool] = SizedCache(_MOST_REMEMBERED)
        path = target_names.unix_path(connection.address)
        self._segments = SegmentPool(connection, path) if path and memfd.AVAILABLE else None

    def run(
        self, program: EncodedProgram, extra: bytes, call: Call, lease: str | None
    ) -> tuple[list[Array], Outline]:
        """`extra` holds further serialized fields of the RunRequest."""
        if sum(map(_inline_bytes, program.arguments)) > _UNARY_BYTES:
            return self._stream(program, extra, call, lease)
        if not (self._large_results and self._large_results.get(_outline_key(program))):
            parts = chain.from_iterable(map(_inline, program.arguments))
            request = b"".join((program.encoded, *parts, extra, _UNARY_LIMIT))
            try:
                return read_unary(self._connection.unary("Run", request, call, lease))
            except NeedsStreamError:
                pass
        # Only the server knows how large the results are, so remember it for the next such call.
        arrays, outline = self._stream(program, extra, call, lease)
        if sum(array.nbytes for array in arrays) <= _UNARY_BYTES:
            self._large_results.discard(_outline_key(program))
        else:
            self._large_results.put(_outline_key(program), True)
        return arrays, outline

    def close(self) -> None:
        self._buffers.trim(0)
        if self._segments is not None:
            self._segments.clear()

    def _stream(
        self, program: EncodedProgram, extra: bytes, call: Call, lease: str | None
    ) -> tuple[list[Array], Outline]:
        _warm_allocator()
        start, streamed = _stream_start(program, extra)
        is_small = sum(map(_inline_bytes, streamed)) <= _MOST_EAGER_BYTES
        is_eager = program.may_update and is_small and self._segments is None
        early, self._chunk_bytes = self._chunk_bytes * is_eager, 0
        try:
            return interrupts.off_main_thread(
                lambda: self._converse(start, streamed, call, lease, early), call.cancel
            )
        except NeedsStreamError as error:
            if early:
                # The server may have started again with a lower limit.
                self._chunk_bytes = 0
                return self._stream(program, extra, call, lease)
            sizes = re.search(r"vs\. (\d+)", str(error))
            limit = f"limit of {sizes[1]}" if sizes else "limit"
            raise ResourceExhaustedError(
                f"the program has {len(program.steps)} steps and {len(program.arguments)} inputs, "
                f"which take {len(start)} bytes without their values: more than the server's "
                f"{limit} (--max-message-size; see also --max-steps)"
            ) from None

    def _converse(
        self,
        start: bytes,
        streamed: list[Constant | InFile],
        call: Call,
        lease: str | None,
        early_chunk_bytes: int,
    ) -> tuple[list[Array], Outline]:
        upload: queue.SimpleQueue[Iterable[bytes]] = queue.SimpleQueue()
        if early_chunk_bytes:
            upload.put(_as_chunks(streamed, early_chunk_bytes))

        def requests() -> Iterator[bytes]:
            yield start
            yield from upload.get()

        replies = self._connection.stream(requests(), call, lease)
        with contextlib.ExitStack() as cleanup:
            # gRPC's sending thread must not wait for ever for an upload that will not come.
            cleanup.callback(upload.put, ())
            cleanup.enter_context(contextlib.closing(replies))
            # A retry gets its results at once if they are at hand.
            reply, segment = _expect(replies, "go_ahead", "results"), None
            if reply.HasField("go_ahead"):
                self._chunk_bytes = reply.go_ahead.chunk_bytes
                if not early_chunk_bytes:
                    segment = self._upload(streamed, reply.go_ahead, upload, call)
                reply = _expect(replies, "results")
            response = reply.results
            arrays = self._download(response, replies, segment)
        # After a failure the server may still be writing to the segment, so it is not reused.
        if segment and self._segments:
            self._segments.release(segment)
        return arrays, outline_of(response)

    def _upload(
        self,
        streamed: list[Constant | InFile],
        go_ahead: GoAhead,
        upload: queue.SimpleQueue[Iterable[bytes]],
        call: Call,
    ) -> Segment | None:
        arrays = [tensor for tensor in streamed if isinstance(tensor, Constant)]
        # A file is never all in memory.
        has_file = len(arrays) < len(streamed) or any(mapped.file_of(x.array) for x in arrays)
        segments = None if has_file else self._segments
        if segment := segments.acquire(go_ahead.segment_bytes, call) if segments else None:
            _fill(segment, arrays)
            upload.put([RunStreamRequest(segment=segment.name).SerializeToString()])
        else:
            upload.put(_as_chunks(streamed, go_ahead.chunk_bytes))
        return segment

    def _download(
        self, response: RunResponse, replies: Iterator[bytes], segment: Segment | None
    ) -> list[Array]:
        arrays, targets = [], []
        for tensor in response.fetched:
            array = self._buffers.empty(shape_of(tensor), DTYPES[tensor.dtype])
            arrays.append(array)
            if tensor.streamed:
                targets.append(bytes_of(array))
            elif segment:
                array[...] = np.ndarray(
                    array.shape, array.dtype, segment.memory, tensor.segment_offset
                )
        splitter = chunks.Splitter([len(target) for target in targets])
        for reply in replies:
            chunk = chunks.unpack(reply) or memoryview(RunStreamResponse.FromString(reply).chunk)
            if len(chunk) > splitter.missing:
                raise GradwireError("the server sent more bytes than its results hold")
            for index, offset, piece in splitter.split(chunk):
                targets[index][offset : offset + len(piece)] = piece
        if splitter.missing:
            raise GradwireError(f"the server's results ended {splitter.missing} bytes short")
        return arrays


def _outline_key(program: EncodedProgram) -> int:
    """Batches of about one length share it."""
    sizes = [size.bit_length() for argument in program.arguments for size in argument.shape]
    return hash((program.encoded, *sizes))


def _inline_bytes(argument: ArgumentNode) -> float:
    if isinstance(argument, Constant):
        return argument.nbytes
    return math.inf if isinstance(argument, InFile) else 0


def _inline(argument: ArgumentNode) -> tuple[bytes | memoryview, ...]:
    assert not isinstance(argument, InFile)
    if isinstance(argument, Resident):
        return (field(_ARGUMENT, field(Tensor.RESIDENT_FIELD_NUMBER, argument._handle.encode())),)
    array = argument.array
    native = array if array.dtype is argument.dtype else array.astype(argument.dtype)
    return tensors.field_parts(_ARGUMENT, native)


@lru_cache(maxsize=256)
def _announce(dtype: DType, shape: Shape) -> bytes:
    return field(_ARGUMENT, tensors.describe(dtype, shape, streamed=True).SerializeToString())


def _stream_start(program: EncodedProgram, extra: bytes) -> tuple[bytes, list[Constant | InFile]]:
    parts: list[bytes | memoryview] = [program.encoded, extra]
    room = _MOST_EARLY_BYTES
    streamed: list[Constant | InFile] = []
    for argument in program.arguments:
        # Scalars, shapes and axes go at once, so that the server can plan with their values.
        if _may_be_sizes(argument) and room > 0:
            room -= argument.array.nbytes
            parts += _inline(argument)
        elif isinstance(argument, InFile) or (isinstance(argument, Constant) and argument.shape):
            streamed.append(argument)
            parts.append(_announce(argument.dtype, argument.shape))
        else:
            parts += _inline(argument)
    return field(RunStreamRequest.START_FIELD_NUMBER, b"".join(parts)), streamed


def _may_be_sizes(argument: ArgumentNode) -> TypeGuard[Constant]:
    return (
        isinstance(argument, Constant)
        and argument.dtype in INTEGERS
        and argument.array.size <= MOST_KNOWN_VALUES
    )


def _as_chunks(streamed: list[Constant | InFile], chunk_bytes: int) -> Iterator[bytes]:
    # A strided or byte-swapped array is copied, so only one at a time.
    @lru_cache(maxsize=1)
    def contiguous(constant: Constant) -> memoryview:
        return bytes_of(np.ascontiguousarray(constant.array, constant.dtype))

    def piece(index: int, offset: int, size: int) -> memoryview:
        if isinstance(tensor := streamed[index], InFile):
            return memoryview(tensor.read(offset, size))
        return contiguous(tensor)[offset : offset + size]

    for pieces in chunks.cut([tensor.nbytes for tensor in streamed], chunk_bytes):
        yield chunks.message([piece(*place) for place in pieces])
        for tensor in (streamed[index] for index, _, _ in pieces):
            if isinstance(tensor, Constant):
                mapped.release(tensor.array)


def _fill(segment: Segment, streamed: list[Constant]) -> None:
    offset = 0
    for constant in streamed:
        array = constant.array
        np.ndarray(array.shape, constant.dtype, segment.memory, offset)[...] = array
        offset = aligned(offset + constant.nbytes)


def _expect(replies: Iterator[bytes], *parts: str) -> RunStreamResponse:
    reply = RunStreamResponse.FromString(next(replies, b""))
    if reply.WhichOneof("part") not in parts:
        raise GradwireError(f"the server sent {reply.WhichOneof('part')}, expected {parts[0]}")
    return reply


@cache
def _warm_allocator() -> None:
    """Stops glibc from returning each chunk's memory to the kernel and faulting it in again.

    glibc raises its own thresholds once a block of just under 32 MiB has been freed, as happens in
    most programs that use NumPy. A library has no business calling mallopt.
    """
    np.empty(31 << 20, np.uint8)
