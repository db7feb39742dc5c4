"""GradientService. Handlers take and return bytes, so that a malformed message is a clear error."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gradwire
from gradwire._shared.declarations import OPS
from gradwire._shared.errors import BusyError, FailedPreconditionError, NotFoundError
from gradwire.v1 import service_pb2 as messages
from gradwire_server.codec.decoding import decode_rpc
from gradwire_server.codec.requests import VARIABLE_RPCS, RequestDecoder
from gradwire_server.codec.segments import SegmentRegistry
from gradwire_server.rpc.front import Method
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.stream import StreamTransfer
from gradwire_server.rpc.unary import UnaryTransfer
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.job import Job
from gradwire_server.runtime.publishing import Publishing
from gradwire_server.scheduling.clients import CURRENT_CLIENT, FairLimit


class Servicer:
    def __init__(self, engine: Engine, segments: SegmentRegistry) -> None:
        self._engine = engine
        self._limits = engine.limits
        self._decoder = RequestDecoder(engine)
        self._segments = segments
        self._streams = FairLimit(self._limits.max_streams, spare=self._limits.max_streams // 4)

    def methods(self) -> dict[str, Method]:
        methods = [
            *(Method(partial(self._call, x), x) for x in ("Run", "Call", *VARIABLE_RPCS, *OPS)),
            Method(self._run_stream, "RunStream", streams=True),
            Method(self._renew_lease, "RenewLease"),
            Method(self._free, "Free"),
            Method(self._open_segment, "OpenSegment"),
            Method(self._get_info, "GetInfo"),
        ]
        return {method.path: method for method in methods}

    async def _call(self, rpc: str, peer: Peer) -> bytes | None:
        """Takes any RPC that computes through decode, compile, admit, run, commit and encode."""
        engine, record = self._engine, peer.record
        request = await self._decoder.decode(
            rpc, await peer.receive(is_required=not record.is_stream) or b"", peer
        )
        record.function = request.function_name if request.function else None
        transfer: StreamTransfer | UnaryTransfer = (
            StreamTransfer(self._segments, engine, peer, request)
            if record.is_stream
            else UnaryTransfer(rpc, engine, peer, request)
        )
        with (Job if request.bundle is None else Publishing)(engine, request, transfer) as job:
            record.job, record.op = job, rpc if rpc in VARIABLE_RPCS else job.sent.name
            if (earlier := await job.find_earlier_attempt()) is None:
                await job.compile()
                earlier = await job.admit()
            if earlier is None:
                await job.run()
                await job.commit()
                return await transfer.encode(job)
        # This is a retry of a call that has taken effect.
        return await transfer.encode_again(earlier)

    async def _run_stream(self, peer: Peer) -> None:
        if not self._streams.try_take(client := CURRENT_CLIENT.get()):
            self._engine.scheduler.note_refusal()
            raise BusyError(
                f"the limit of {self._limits.max_streams} open streams is reached (--max-streams)"
            )
        peer.record.is_stream = True
        try:
            await self._call("RunStream", peer)
        finally:
            self._streams.give_back(client)

    async def _decoded(self, peer: Peer, rpc: str, read: Callable[[Any], Any] = bool) -> Any:
        return await decode_rpc(self._engine, peer, rpc, await peer.receive_request(), read)

    async def _renew_lease(self, peer: Peer) -> bytes:
        await self._decoded(peer, "RenewLease")
        count = self._engine.residents.renew(peer.lease())
        return messages.RenewLeaseResponse(
            lease_seconds=self._limits.lease_time, resident_tensors=count
        ).SerializeToString()

    async def _free(self, peer: Peer) -> bytes:
        handles = await self._decoded(
            peer, "Free", lambda request: None if request.all else list(request.handles)
        )
        residents, lease = self._engine.residents, peer.lease()
        residents.renew(lease)
        if handles is None:
            # Its client is closing, so its calls will not come again.
            self._engine.recent_calls.forget(lease)
        if unknown := residents.free(lease, handles):
            raise NotFoundError(f"handles has {unknown[0]!r:.40}, which this lease does not hold")
        return b""

    async def _open_segment(self, peer: Peer) -> bytes:
        await self._decoded(peer, "OpenSegment")
        if not (self._segments.listening and peer.context.peer().startswith("unix")):
            raise FailedPreconditionError("shared memory needs a connection to the --unix socket")
        return messages.OpenSegmentResponse(segment=self._segments.invite()).SerializeToString()

    async def _get_info(self, peer: Peer) -> bytes:
        await self._decoded(peer, "GetInfo")
        engine, group = self._engine, self._engine.groups[peer.caller.group]
        return messages.GetInfoResponse(
            version=gradwire.__version__,
            device=engine.backend.description,
            ops=sorted(OPS),
            workers=engine.pool.workers,
            queue_limit=self._limits.queue,
            active_calls=engine.scheduler.active_calls,
            memory_limit=engine.budget.limit,
            memory_in_use=engine.budget.in_use,
            resident_tensors=engine.residents.count,
            resident_bytes=engine.residents.bytes,
            max_message_size=self._limits.max_message_size,
            shared_bytes=self._segments.mapped_bytes,
            group=group.name,
            variables=len(group.variables) + len(group.tables),
            functions=len(engine.functions.of(group.name)),
            group_bytes=group.bytes,
            stateless=self._limits.stateless,
            resumed_from=engine.groups.resumed_from,
        ).SerializeToString()
