"""GradientService. Handlers take and return bytes, so that a malformed message is a clear error."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gradwire
from gradwire._shared.declarations import OPS
from gradwire._shared.errors import BusyError, FailedPreconditionError, NotFoundError
from gradwire._shared.tensors import Array
from gradwire.v1 import service_pb2 as messages
from gradwire_server.codec import programs, replies
from gradwire_server.codec.segments import SegmentRegistry
from gradwire_server.rpc import requests
from gradwire_server.rpc.call_record import CallRecord
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.decoding import Decoder
from gradwire_server.rpc.front import Method
from gradwire_server.rpc.functions import Functions
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.stream import StreamTransfer, send_again
from gradwire_server.rpc.unary import UnaryTransfer
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.job import Job
from gradwire_server.scheduling.clients import CURRENT_CLIENT, FairLimit
from gradwire_server.state.receipts import AlreadyDone

# Value lists take about a millisecond to fill for this many bytes.
_MOST_INLINE_LIST_BYTES = 64 << 10


class Servicer:
    def __init__(
        self, engine: Engine, callers: Callers, segments: SegmentRegistry, functions: Functions
    ) -> None:
        self._engine = engine
        self._limits = engine.limits
        self._callers = callers
        self._decoder = Decoder(engine, callers)
        self._reader = requests.RequestReader(engine, self._decoder, functions)
        self._functions = functions
        self._segments = segments
        self._streams = FairLimit(self._limits.max_streams, spare=self._limits.max_streams // 4)

    def methods(self) -> dict[str, Method]:
        unary: dict[str, Any] = {
            "Run": self._run,
            "RenewLease": self._renew_lease,
            "Free": self._free,
            "OpenSegment": self._open_segment,
            "GetInfo": self._get_info,
            "Call": self._call,
            "CreateVariable": partial(self._run_as_program, programs.read_creation),
            "ReadVariable": partial(self._run_as_program, programs.read_reading),
            **{name: partial(self._run_op, name) for name in OPS},
        }
        methods = [Method(handle, name) for name, handle in unary.items()]
        methods.append(Method(self._run_stream, "RunStream", streams=True))
        return {method.path: method for method in methods}

    async def _decoded(self, peer: Peer, name: str, read: Callable[[Any], Any] = bool) -> Any:
        return await self._decoder.receive(peer, name, read)

    async def _run(self, record: CallRecord) -> bytes:
        peer = record.peer
        try:
            job, max_result_bytes = await self._reader.read_run(
                await self._callers.receive_request(peer), record
            )
            with record.following(job):
                transfer = await self._compute(job, peer, max_result_bytes)

                def encode() -> bytes:
                    return replies.fetched_part(transfer.results) + replies.details(
                        job, self._limits
                    )

                return await self._engine.offload(encode) if job.program.is_long else encode()
        except AlreadyDone as done:
            results, rest = done.results, replies.repeated_details(done, self._limits)
        await self._make_room_again(peer, results, len(rest))
        return replies.fetched_part(results) + rest

    async def _call(self, record: CallRecord) -> bytes:
        peer = record.peer
        request, has_content = await self._decoded(peer, "Call", requests.read_call)
        try:
            job = await self._reader.job_of(request, record)
            del request
            with record.following(job):
                transfer = await self._compute(job, peer)
                return self._call_reply(job.result_names, transfer.results, has_content)
        except AlreadyDone as done:
            names, results = done.names, done.results
        await self._make_room_again(peer, results, sum([len(x.encode()) for x in names]))
        return self._call_reply(names, results, has_content)

    def _call_reply(self, names: Sequence[str], results: list[Array], has_content: bool) -> bytes:
        if not has_content and sum([x.nbytes for x in results]) <= _MOST_INLINE_LIST_BYTES:
            reply = replies.call_reply(names, results, as_lists=True)
            # Value lists can be longer than their bytes, and it is too late to refuse the call.
            if len(reply) <= self._limits.max_message_size:
                return reply
        return replies.call_reply(names, results, as_lists=False)

    async def _make_room_again(self, peer: Peer, results: list[Array], more: int) -> None:
        """For the results of an earlier attempt, which may have been a stream."""
        size = more + sum([replies.HEADER_BYTES + array.nbytes for array in results])
        UnaryTransfer(peer, self._engine.backend, "", self._limits.max_message_size).require_fit(
            size
        )
        await self._callers.make_room_for_reply(peer, 2 * size)

    async def _run_as_program(self, read: Callable[..., Any], record: CallRecord) -> bytes:
        """For an RPC whose response has what the program fetches as its first field."""
        peer = record.peer
        parsed = await self._decoded(peer, str(record.op), partial(read, self._limits))
        with self._reader.job(parsed, [], [], peer) as record.job:
            return replies.fetched_part((await self._compute(record.job, peer)).results)

    async def _run_op(self, name: str, record: CallRecord) -> bytes:
        peer = record.peer
        parsed = await self._decoded(peer, name, partial(programs.read_op_request, self._limits))
        job, as_lists = self._reader.job(parsed, [], [], peer), not parsed.has_content
        del parsed
        with record.following(job):
            transfer = await self._compute(job, peer)
            encode = partial(replies.op_reply, name, transfer.results, as_lists)
            slow = as_lists and transfer.result_bytes > _MOST_INLINE_LIST_BYTES
            reply = await self._engine.offload(encode) if slow else encode()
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
        if not self._streams.try_take(client := CURRENT_CLIENT.get()):
            self._engine.note_refusal()
            raise BusyError(
                f"the limit of {self._limits.max_streams} open streams is reached (--max-streams)"
            )
        peer = record.peer
        peer.is_stream = True
        try:
            job = await self._reader.read_start(await self._callers.receive(peer) or b"", record)
            with record.following(job):
                transfer = StreamTransfer(peer, self._engine, self._segments, job.program)
                await job.run(transfer)
                await transfer.send(job, self._callers)
        except AlreadyDone as done:
            await send_again(done, peer, self._callers, self._limits)
        finally:
            self._streams.give_back(client)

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
        if handles is None:
            # Its client is closing, so its calls will not come again.
            self._engine.recent_calls.forget(lease)
        if unknown := residents.free(lease, handles):
            raise NotFoundError(f"handles has {unknown[0]!r:.40}, which this lease does not hold")
        return b""

    async def _open_segment(self, record: CallRecord) -> bytes:
        await self._decoded(record.peer, "OpenSegment")
        if not (self._segments.listening and record.peer.context.peer().startswith("unix")):
            raise FailedPreconditionError("shared memory needs a connection to the --unix socket")
        return messages.OpenSegmentResponse(segment=self._segments.invite()).SerializeToString()

    async def _get_info(self, record: CallRecord) -> bytes:
        await self._decoded(record.peer, "GetInfo")
        engine, group = self._engine, self._engine.groups[record.peer.caller.group]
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
            resident_bytes=engine.residents.bytes,
            max_message_size=self._limits.max_message_size,
            shared_bytes=self._segments.mapped_bytes,
            group=group.name,
            variables=len(group.variables),
            functions=len(self._functions.of(group.name)),
            group_bytes=group.bytes,
            stateless=self._limits.stateless,
            resumed_from=engine.groups.resumed_from,
        ).SerializeToString()
