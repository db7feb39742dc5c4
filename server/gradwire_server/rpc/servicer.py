"""GradientService. Handlers take and return bytes, so that a malformed message is a clear error."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf import message_factory

import gradwire
from gradwire._errors import (
    BusyError,
    DeadlineExceededError,
    InvalidArgumentError,
    NeedsStreamError,
    NotFoundError,
)
from gradwire._wire import SERVICE
from gradwire.v1 import service_pb2 as messages
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.job import Job
from gradwire_server.ops import OPS
from gradwire_server.rpc import programs, replies, requests, stream
from gradwire_server.rpc.call_record import CallRecord
from gradwire_server.rpc.peer import Peer, ending_stalls
from gradwire_server.rpc.segments import SegmentRegistry
from gradwire_server.rpc.status import FailedPreconditionError, status_of

_Handler = Callable[[Any, Any, CallRecord], Awaitable[bytes | None]]

# gRPC rounds a timeout up on the wire.
_DEADLINE_SLACK = 1.02
# Larger per-op requests may hold long value lists, which are read off the event loop.
_MOST_INLINE_BYTES = 64 << 10


class Servicer:
    def __init__(
        self,
        engine: Engine,
        segments: SegmentRegistry,
        on_call_end: Callable[[CallRecord, Any], None] | None = None,
    ) -> None:
        self._engine = engine
        self._limits = engine.limits
        self._reader = requests.RequestReader(engine)
        self._segments = segments
        self._on_call_end = on_call_end
        self._streams = 0
        self.draining = False

    def handlers(self) -> Any:
        unary: dict[str, _Handler] = {
            "Run": self._run,
            "RenewLease": self._renew_lease,
            "Free": self._free,
            "OpenSegment": self._open_segment,
            "GetInfo": self._get_info,
            **{name: partial(self._run_op, name) for name in OPS},
        }
        handlers: dict[str, Any] = {
            name: grpc.unary_unary_rpc_method_handler(self._answering(name, handler))
            for name, handler in unary.items()
        }
        run_stream = self._answering("RunStream", self._run_stream)
        handlers["RunStream"] = grpc.stream_stream_rpc_method_handler(run_stream)
        return grpc.method_handlers_generic_handler(SERVICE, handlers)

    def _answering(self, name: str, handler: _Handler) -> Any:
        """Gives a handler its deadline, its status and its line in the metrics."""
        longest = self._limits.max_deadline
        request_type = message_factory.GetMessageClass(programs.METHODS[name].input_type)

        async def answer(data: Any, context: Any) -> bytes | None:
            record = CallRecord(name)
            try:
                remaining = context.time_remaining()
                if remaining is not None and remaining > longest * _DEADLINE_SLACK:
                    raise InvalidArgumentError(
                        f"the deadline is {remaining:.0f} s away, expected at most the limit of "
                        f"{longest:g} s (--max-deadline)"
                    )
                if name != "RunStream":
                    record.bytes_received = len(data)
                    # Run can often skip the parse.
                    data = data if name == "Run" else programs.parse(request_type, data)
                work = handler(data, context, record)
                reply = await (work if remaining is not None else _within(longest, work))
                record.status = "OK"
                record.bytes_sent += len(reply or b"")
                return reply
            except Exception as error:
                status = status_of(error)
                record.status = (
                    "USE_STREAM" if isinstance(error, NeedsStreamError) else status.code.name
                )
            finally:
                if self._on_call_end is not None:
                    self._on_call_end(record, context)
            # Only now that the call's memory is free: this blocks while the client is not reading.
            del data
            await context.abort(*status)
            return None

        return answer

    async def _run(self, data: bytes, context: Any, record: CallRecord) -> bytes:
        job, max_result_bytes = await self._reader.read_run(data, context)
        with record.following(job):
            results = await self._compute(job, context, max_result_bytes)
            return replies.run_reply(job, results, self._limits)

    async def _run_op(self, name: str, request: Any, context: Any, record: CallRecord) -> bytes:
        read = partial(programs.read_op_request, request, self._limits.max_steps)
        parsed = (
            read() if record.bytes_received <= _MOST_INLINE_BYTES else await asyncio.to_thread(read)
        )
        job = self._reader.job(parsed, [], [], context)
        with record.following(job):
            results = await self._compute(job, context)
            reply = replies.op_reply(name, results, not parsed.has_content)
        # Value lists can be longer than the bytes that they stand for.
        job.require_results_fit(len(reply))
        return reply

    async def _compute(self, job: Job, context: Any, wanted_limit: int = 0) -> list[Any]:
        room = replies.room_for_results(job, self._limits)
        job.result_limit = min(room, wanted_limit or room)
        await job.check()
        await job.admit(context.time_remaining())
        await job.run()
        return list(map(self._engine.backend.to_host, job.fetched))

    async def _run_stream(self, _: object, context: Any, record: CallRecord) -> None:
        if self._streams >= self._limits.max_streams:
            self._engine.note_refusal()
            raise BusyError(f"the limit of {self._streams} open streams is reached (--max-streams)")
        record.peer = peer = Peer(context)
        self._streams += 1
        try:
            async with ending_stalls(peer, self._limits.idle_timeout, self._under_pressure):
                job = await self._reader.read_start(await stream.read_start(peer), context)
                with record.following(job):
                    await stream.converse(self._engine, self._segments, peer, job)
        finally:
            self._streams -= 1

    def _under_pressure(self) -> bool:
        return self.draining or self._engine.under_pressure

    async def _renew_lease(self, request: Any, context: Any, record: CallRecord) -> bytes:
        count = self._engine.store.renew(requests.lease_of(context))
        return messages.RenewLeaseResponse(
            lease_seconds=self._limits.lease_time, resident_tensors=count
        ).SerializeToString()

    async def _free(self, request: messages.FreeRequest, context: Any, record: CallRecord) -> bytes:
        store, lease = self._engine.store, requests.lease_of(context)
        store.renew(lease)
        if unknown := store.free(lease, None if request.all else request.handles):
            raise NotFoundError(f"handles has {unknown[0]!r:.40}, which this lease does not hold")
        return b""

    async def _open_segment(self, request: Any, context: Any, record: CallRecord) -> bytes:
        if not (self._segments.listening and context.peer().startswith("unix")):
            raise FailedPreconditionError("shared memory needs a connection to the --unix socket")
        return messages.OpenSegmentResponse(segment=self._segments.invite()).SerializeToString()

    async def _get_info(self, request: Any, context: Any, record: CallRecord) -> bytes:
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
            resident_tensors=engine.store.count,
            resident_bytes=engine.budget.resident,
            max_message_size=self._limits.max_message_size,
            shared_bytes=self._segments.mapped_bytes,
        ).SerializeToString()


async def _within(seconds: float, work: Awaitable[bytes | None]) -> bytes | None:
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        raise DeadlineExceededError(
            f"the call ran past the limit of {seconds:g} s (--max-deadline)"
        ) from None
