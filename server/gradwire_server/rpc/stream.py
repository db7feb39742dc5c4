"""The RunStream conversation after its start: go-ahead, upload, results, download."""

import asyncio
from collections.abc import Iterator
from functools import partial

from gradwire import _chunks
from gradwire._errors import InvalidArgumentError
from gradwire.v1.service_pb2 import GoAhead, RunStreamRequest, RunStreamResponse
from gradwire_server.backends.base import CHUNK_BYTES, DeviceArray
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.job import Job
from gradwire_server.rpc import programs, replies
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.census import is_quick
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.segments import SegmentRegistry

_CHUNK_FRAMING = 16
# One chunk is being made while Python and gRPC each hold the one before.
_CHUNKS_IN_FLIGHT = 3
# A chunk may hold very many small tensors. Other calls get a turn after this many.
_PIECES_PER_TURN = 256
_MOST_FIELDS_AFTER_START = 128


class Streams:
    def __init__(self, engine: Engine, callers: Callers, segments: SegmentRegistry) -> None:
        self._engine = engine
        self._callers = callers
        self._segments = segments
        self._chunk_bytes = min(CHUNK_BYTES, engine.limits.max_message_size - _CHUNK_FRAMING)

    async def converse(self, peer: Peer, job: Job) -> None:
        await job.check()
        await job.admit(peer.time_remaining(), streams=True)
        go_ahead = GoAhead(chunk_bytes=self._chunk_bytes, segment_bytes=job.segment_bytes)
        await peer.write(RunStreamResponse(go_ahead=go_ahead).SerializeToString())
        await self._upload(peer, job)
        await job.run()
        job.shrink()
        await self._download(peer, job)

    async def _upload(self, peer: Peer, job: Job) -> None:
        part = _part_of(await peer.read())
        if isinstance(part, str):
            await job.use_segment(self._segments.find(part))
            if await peer.read() is not None:
                raise InvalidArgumentError("the stream goes on after its segment, expected its end")
            return

        await job.begin_upload()
        splitter = _chunks.Splitter([spec.nbytes for _, spec in job.streamed])
        expected = splitter.missing
        while part is not None:
            if isinstance(part, str):
                raise InvalidArgumentError("the stream goes on with segment, expected a chunk")
            if len(part) > splitter.missing:
                came = expected - splitter.missing + len(part)
                raise InvalidArgumentError(_wrong_length(job, f"at least {came}", expected))
            for count, (index, offset, piece) in enumerate(splitter.split(part), 1):
                job.write(index, offset, piece)
                if count % _PIECES_PER_TURN == 0:
                    await asyncio.sleep(0)
            part = _part_of(await peer.read())
        if splitter.missing:
            raise InvalidArgumentError(
                _wrong_length(job, f"only {expected - splitter.missing}", expected)
            )

    async def _download(self, peer: Peer, job: Job) -> None:
        offsets = job.segment_offsets
        arrays = [array for array, at in zip(job.fetched, offsets, strict=True) if at is None]
        in_flight = min(sum([array.nbytes for array in arrays]), self._chunk_bytes)
        await self._callers.make_room_for_reply(
            peer, _CHUNKS_IN_FLIGHT * in_flight + 2 * replies.header_bytes(job)
        )
        encode = partial(replies.stream_results, job, job.fetched, offsets, self._engine.limits)
        await peer.write(await self._engine.aside(encode) if job.program.is_long else encode())
        await peer.write_all(self._chunks_of(arrays))

    def _chunks_of(self, arrays: list[DeviceArray]) -> Iterator[bytes]:
        sizes = [array.nbytes for array in arrays]
        for pieces in _chunks.cut(sizes, self._chunk_bytes, _PIECES_PER_TURN):
            located = [(arrays[index], offset, size) for index, offset, size in pieces]
            yield _chunks.message(self._engine.backend.read(located))


def _wrong_length(job: Job, came: str, expected: int) -> str:
    return (
        f"{job.program.name}: the stream's chunks hold {came} bytes, "
        f"expected {expected} for the streamed arguments"
    )


def _part_of(message: bytes | None) -> memoryview | str | None:
    """A chunk's bytes, a segment's id, or None at the end of the upload."""
    if message is None:
        return None
    chunk = _chunks.unpack(message)
    if chunk is not None:
        return chunk
    part = "start"
    if is_quick(message, RunStreamRequest.DESCRIPTOR, _MOST_FIELDS_AFTER_START):
        request: RunStreamRequest = programs.parse(RunStreamRequest, message)
        part = programs.part_of(request)
        if part in ("chunk", "segment"):
            return memoryview(request.chunk) if part == "chunk" else request.segment
    raise InvalidArgumentError(f"the stream goes on with {part}, expected a chunk")
