"""The RunStream conversation after its start: go-ahead, upload, results, download."""

import asyncio
from collections.abc import Iterator

from gradwire._shared import chunks
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import bytes_of
from gradwire._shared.wire import aligned
from gradwire.v1.service_pb2 import GoAhead, RunStreamRequest, RunStreamResponse
from gradwire_server.codec import programs, replies
from gradwire_server.codec.item_counts import is_quick
from gradwire_server.codec.segment_layout import SegmentLayout
from gradwire_server.codec.segments import SegmentRegistry
from gradwire_server.compiler.plan import Plan
from gradwire_server.device.interface import CHUNK_BYTES, DeviceArray
from gradwire_server.rpc.peer import Peer
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.job import Job
from gradwire_server.runtime.request import Request
from gradwire_server.runtime.workspace import Placement
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.receipts import Receipt

_CHUNK_FRAMING = 16
# One chunk is being made while Python and gRPC each hold the one before.
CHUNKS_IN_FLIGHT = 3
# A chunk may hold very many small tensors. Other calls get a turn after this many.
_PIECES_PER_TURN = 256
_MOST_FIELDS_AFTER_START = 128


def chunk_bytes(limits: Limits) -> int:
    return min(CHUNK_BYTES, limits.max_message_size - _CHUNK_FRAMING)


class StreamTransfer:
    is_stream = True

    def __init__(
        self, segments: SegmentRegistry, engine: Engine, peer: Peer, request: Request
    ) -> None:
        self.time_remaining = peer.time_remaining
        self._peer = peer
        self._engine = engine
        self._segments = segments
        self._program = request.program
        self._chunk_bytes = chunk_bytes(engine.limits)
        self._layout: SegmentLayout | None = None
        self._fetched: list[DeviceArray] = []

    def expect(self, plan: Plan) -> None:
        """Results of any size can be streamed."""
        self._program = plan.program

    async def receive(self, inputs: Inputs) -> Placement | None:
        specs, peer = [spec for _, spec in inputs.awaited], self._peer
        segment_bytes = (
            sum([aligned(spec.nbytes) for spec in specs]) + inputs.plan.aligned_result_bytes
        )
        go_ahead = GoAhead(chunk_bytes=self._chunk_bytes, segment_bytes=segment_bytes)
        await peer.write(RunStreamResponse(go_ahead=go_ahead).SerializeToString())
        part = _part_of(await peer.read())
        if not isinstance(part, str):
            await self._receive_chunks(inputs, part)
            return None
        self._layout = layout = SegmentLayout(self._segments.find(part), self._program)
        await inputs.borrow(map(layout.next_argument, specs))
        if await peer.read() is not None:
            raise InvalidArgumentError("the stream goes on after its segment, expected its end")
        return layout.place_result

    def collect(self, fetched: list[DeviceArray]) -> None:
        self._fetched = fetched
        if self._layout is not None:
            for slot, array in zip(self._program.fetch, fetched, strict=True):
                self._layout.deliver(slot, array, self._engine.backend)

    def clear(self) -> None:
        self._layout, self._fetched = None, []

    async def encode(self, job: Job) -> None:
        placed = {} if self._layout is None else self._layout.offsets
        offsets, peer = [placed.get(slot) for slot in self._program.fetch], self._peer
        arrays = [array for array, at in zip(self._fetched, offsets, strict=True) if at is None]
        in_flight = min(sum([array.nbytes for array in arrays]), self._chunk_bytes)
        await peer.make_room_for_reply(
            CHUNKS_IN_FLIGHT * in_flight + 2 * replies.header_bytes(job.request)
        )

        def encode() -> bytes:
            rest = replies.details(job.receipt([]), self._engine.limits) + replies.profile_part(job)
            return replies.stream_results(self._fetched, offsets, rest)

        is_long = replies.is_long(job.request)
        await peer.write(await self._engine.scheduler.offload(encode) if is_long else encode())
        await peer.write_all(self._chunks_of(arrays))

    async def encode_again(self, earlier: Receipt) -> None:
        """Sends the results of an earlier attempt, whether or not this one has had its go-ahead."""
        results, most, peer = earlier.results or [], self._chunk_bytes, self._peer
        sizes, offsets = [array.nbytes for array in results], [None] * len(results)
        # The receipt may be dropped meanwhile, and then only this call holds them.
        await peer.make_room_for_reply(sum(sizes) + CHUNKS_IN_FLIGHT * min(sum(sizes), most))
        rest = replies.details(earlier, self._engine.limits)
        await peer.write(replies.stream_results(results, offsets, rest))
        await peer.write_all(
            chunks.message([bytes_of(results[i])[at : at + size] for i, at, size in pieces])
            for pieces in chunks.cut(sizes, most, _PIECES_PER_TURN)
        )

    async def _receive_chunks(self, inputs: Inputs, part: memoryview | str | None) -> None:
        await inputs.begin_upload()
        splitter = chunks.Splitter([spec.nbytes for _, spec in inputs.awaited])
        expected = splitter.missing
        while part is not None:
            if isinstance(part, str):
                raise InvalidArgumentError("the stream goes on with segment, expected a chunk")
            if len(part) > splitter.missing:
                came = expected - splitter.missing + len(part)
                raise self._wrong_length(f"at least {came}", expected)
            for count, (index, offset, piece) in enumerate(splitter.split(part), 1):
                inputs.write(index, offset, piece)
                if count % _PIECES_PER_TURN == 0:
                    await asyncio.sleep(0)
            part = _part_of(await self._peer.read())
        if splitter.missing:
            raise self._wrong_length(f"only {expected - splitter.missing}", expected)
        inputs.end_upload()

    def _wrong_length(self, came: str, expected: int) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{self._program.name}: the stream's chunks hold {came} bytes, "
            f"expected {expected} for the streamed arguments"
        )

    def _chunks_of(self, arrays: list[DeviceArray]) -> Iterator[bytes]:
        sizes = [array.nbytes for array in arrays]
        for pieces in chunks.cut(sizes, self._chunk_bytes, _PIECES_PER_TURN):
            located = [(arrays[index], offset, size) for index, offset, size in pieces]
            yield chunks.message(self._engine.backend.read(located))


def _part_of(message: bytes | None) -> memoryview | str | None:
    """A chunk's bytes, a segment's id, or None at the end of the upload."""
    if message is None:
        return None
    chunk = chunks.unpack(message)
    if chunk is not None:
        return chunk
    part = "start"
    if is_quick(message, RunStreamRequest.DESCRIPTOR, _MOST_FIELDS_AFTER_START):
        request: RunStreamRequest = programs.parse(RunStreamRequest, message)
        part = programs.part_of(request)
        if part in ("chunk", "segment"):
            return memoryview(request.chunk) if part == "chunk" else request.segment
    raise InvalidArgumentError(f"the stream goes on with {part}, expected a chunk")
