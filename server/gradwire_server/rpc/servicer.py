"""GradientService. Handlers take and return bytes, so that a malformed message is a clear error."""

from collections.abc import Callable
from functools import partial
from typing import Any

from google.protobuf import message_factory

import gradwire
from gradwire._base.errors import BusyError, NotFoundError
from gradwire._base.wire import SERVICE
from gradwire._declarations import OPS
from gradwire.v1 import service_pb2 as messages
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.job import Job
from gradwire_server.rpc import programs, replies, requests
from gradwire_server.rpc.call_record import CallRecord
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.decoding import Decoder
from gradwire_server.rpc.front import Method
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.regions import RegionRegistry
from gradwire_server.rpc.status import FailedPreconditionError
from gradwire_server.rpc.stream import StreamTransfer
from gradwire_server.rpc.unary import UnaryTransfer

# Value lists take about a millisecond to fill for this many bytes.
_MOST_INLINE_LIST_BYTES = 64 << 10


class Servicer:
    def __init__(self, engine: Engine, callers: Callers, regions: RegionRegistry) -> None:
        self._engine = engine
        self._limits = engine.limits
        self._callers = callers
        self._decoder = Decoder(engine, callers)
        self._reader = requests.RequestReader(engine, self._decoder)
        self._regions = regions
        self._open_streams = 0

    def methods(self) -> dict[str, Method]:
        unary: dict[str, Any] = {
            "Run": self._run,
            "RenewLease": self._renew_lease,
            "Free": self._free,
            "OpenSegment": self._open_segment,
            "GetInfo": self._get_info,
            **{name: partial(self._run_op, name) for name in OPS},
        }
        methods = [Method(handle, name) for name, handle in unary.items()]
        methods.append(Method(self._run_stream, "RunStream", streams=True))
        return {f"/{SERVICE}/{method.name}": method for method in methods}

    async def _decoded(self, peer: Peer, name: str, read: Callable[[Any], Any] = bool) -> Any:
        message_type = message_factory.GetMessageClass(programs.METHODS[name].input_type)
        data = await self._callers.receive_request(peer)
        return await self._decoder.decode(peer, data, message_type, read)

    async def _run(self, record: CallRecord) -> bytes:
        peer = record.peer
        job, max_result_bytes = await self._reader.read_run(
            await self._callers.receive_request(peer), peer
        )
        with record.following(job):
            transfer = await self._compute(job, peer, max_result_bytes)
            encode = partial(replies.run_reply, job, transfer.results, self._limits)
            return await self._engine.aside(encode) if job.program.is_long else encode()

    async def _run_op(self, name: str, record: CallRecord) -> bytes:
        peer = record.peer
        parsed = await self._decoded(peer, name, partial(programs.read_op_request, self._limits))
        job, as_lists = self._reader.job(parsed, [], [], peer), not parsed.has_content
        del parsed
        with record.following(job):
            transfer = await self._compute(job, peer)
            encode = partial(replies.op_reply, name, transfer.results, as_lists)
            slow = as_lists and transfer.result_bytes > _MOST_INLINE_LIST_BYTES
            reply = await self._engine.aside(encode) if slow else encode()
        # Value lists can be longer than the bytes that they stand for.
        transfer.require_fit(len(reply))
        return reply

    async def _compute(self, job: Job, peer: Peer, wanted_limit: int = 0) -> UnaryTransfer:
        """Returns once there is room for the reply."""
        headers = replies.header_bytes(job)
        room = self._limits.max_message_size - headers
        most_bytes = min(room, wanted_limit or room)
        transfer = UnaryTransfer(peer, self._engine.backend, job.program.name, most_bytes)
        await job.run(transfer)
        # One copy is Python's, and one gRPC's. The call keeps its place while it waits.
        await self._callers.make_room_for_reply(peer, 2 * (headers + transfer.result_bytes))
        return transfer

    async def _run_stream(self, record: CallRecord) -> None:
        if self._open_streams >= self._limits.max_streams:
            self._engine.note_refusal()
            raise BusyError(
                f"the limit of {self._open_streams} open streams is reached (--max-streams)"
            )
        peer = record.peer
        peer.is_stream = True
        self._open_streams += 1
        try:
            job = await self._reader.read_start(await self._callers.receive(peer) or b"", peer)
            with record.following(job):
                transfer = StreamTransfer(peer, self._engine, self._regions, job.program)
                await job.run(transfer)
                await transfer.send(job, self._callers)
        finally:
            self._open_streams -= 1

    async def _renew_lease(self, record: CallRecord) -> bytes:
        await self._decoded(record.peer, "RenewLease")
        count = self._engine.residents.renew(requests.lease_of(record.peer))
        return messages.RenewLeaseResponse(
            lease_seconds=self._limits.lease_time, resident_tensors=count
        ).SerializeToString()

    async def _free(self, record: CallRecord) -> bytes:
        handles = await self._decoded(
            record.peer, "Free", lambda request: None if request.all else list(request.handles)
        )
        residents, lease = self._engine.residents, requests.lease_of(record.peer)
        residents.renew(lease)
        if unknown := residents.free(lease, handles):
            raise NotFoundError(f"handles has {unknown[0]!r:.40}, which this lease does not hold")
        return b""

    async def _open_segment(self, record: CallRecord) -> bytes:
        await self._decoded(record.peer, "OpenSegment")
        if not (self._regions.listening and record.peer.context.peer().startswith("unix")):
            raise FailedPreconditionError("shared memory needs a connection to the --unix socket")
        return messages.OpenSegmentResponse(segment=self._regions.invite()).SerializeToString()

    async def _get_info(self, record: CallRecord) -> bytes:
        await self._decoded(record.peer, "GetInfo")
        engine = self._engine
        return messages.GetInfoResponse(
            version=gradwire.__version__,
            device=engine.backend.description,
            ops=sorted(OPS),
            workers=engine.pool.workers,
            queue_limit=self._limits.queue,
            active_calls=engine.active_calls,
            memory_limit=engine.budget.limit,
            memory_in_use=engine.budget.in_use,
            resident_tensors=engine.residents.count,
            resident_bytes=engine.budget.resident,
            max_message_size=self._limits.max_message_size,
            shared_bytes=self._regions.mapped_bytes,
        ).SerializeToString()
