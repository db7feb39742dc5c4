"""The RunStream conversation: start, go-ahead, upload, results, download."""

import itertools

from gradwire import _chunks
from gradwire._errors import InvalidArgumentError
from gradwire.v1.service_pb2 import GoAhead, RunRequest, RunStreamRequest, RunStreamResponse
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.job import Job
from gradwire_server.rpc import programs, replies
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.segments import SegmentRegistry

_CHUNK_BYTES = 1 << 20
_CHUNK_FRAMING = 16


async def read_start(peer: Peer) -> RunRequest:
    part, request = _parse(await peer.read())
    if part != "start":
        raise InvalidArgumentError(f"the stream begins with {part}, expected start")
    return request.start


async def converse(engine: Engine, segments: SegmentRegistry, peer: Peer, job: Job) -> None:
    chunk_bytes = min(_CHUNK_BYTES, engine.limits.max_message_size - _CHUNK_FRAMING)
    await job.check()
    await job.admit(peer.time_remaining(), streams=True)
    go_ahead = GoAhead(chunk_bytes=chunk_bytes, segment_bytes=job.segment_bytes)
    await peer.write(RunStreamResponse(go_ahead=go_ahead).SerializeToString())
    await _upload(segments, peer, job)
    await job.run()
    job.shrink()
    results = replies.stream_results(job, engine.limits)
    await peer.write(RunStreamResponse(results=results).SerializeToString())
    pieces = itertools.chain.from_iterable(
        engine.backend.read(job.fetched[index])
        for index, tensor in enumerate(results.fetched)
        if tensor.streamed
    )
    await peer.write_all(_chunks.pack(pieces, chunk_bytes))


async def _upload(segments: SegmentRegistry, peer: Peer, job: Job) -> None:
    message = await peer.read()
    if message is not None and _chunks.unpack(message) is None:
        part, request = _parse(message)
        if part == "segment":
            job.use_segment(segments.find(request.segment))
            if await peer.read() is not None:
                raise InvalidArgumentError("the stream goes on after its segment, expected its end")
            return

    job.begin_upload()
    splitter = _chunks.Splitter([spec.nbytes for _, spec in job.streamed])
    expected = splitter.missing
    while message is not None:
        chunk = _chunk_of(message)
        if len(chunk) > splitter.missing:
            came = expected - splitter.missing + len(chunk)
            raise InvalidArgumentError(_wrong_length(job, f"at least {came}", expected))
        for index, offset, piece in splitter.split(chunk):
            job.write(index, offset, piece)
        message = await peer.read()
    if splitter.missing:
        raise InvalidArgumentError(
            _wrong_length(job, f"only {expected - splitter.missing}", expected)
        )


def _wrong_length(job: Job, came: str, expected: int) -> str:
    return (
        f"{job.program.name}: the stream's chunks hold {came} bytes, "
        f"expected {expected} for the streamed arguments"
    )


def _chunk_of(message: bytes) -> memoryview:
    chunk = _chunks.unpack(message)
    if chunk is not None:
        return chunk
    part, request = _parse(message)
    if part != "chunk":
        raise InvalidArgumentError(f"the stream goes on with {part}, expected a chunk")
    return memoryview(request.chunk)


def _parse(message: bytes | None) -> tuple[str, RunStreamRequest]:
    request: RunStreamRequest = programs.parse(RunStreamRequest, message or b"")
    programs.refuse_unknown_fields(request, "the stream's message")
    return request.WhichOneof("part") or "nothing", request
