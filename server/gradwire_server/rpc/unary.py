"""The transfer of a call whose arguments and results each fit one message."""

from gradwire._shared.declarations import OPS
from gradwire._shared.errors import NeedsStreamError
from gradwire._shared.tensors import Array
from gradwire_server.codec import replies
from gradwire_server.compiler.plan import Plan
from gradwire_server.device.interface import DeviceArray
from gradwire_server.rpc.peer import Peer
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.job import Job
from gradwire_server.runtime.request import Request
from gradwire_server.scheduling.limits import format_size
from gradwire_server.state.receipts import Receipt

# Value lists take about a millisecond to fill for this many bytes.
_MOST_INLINE_LIST_BYTES = 64 << 10


class UnaryTransfer:
    is_stream = False

    def __init__(self, rpc: str, engine: Engine, peer: Peer, request: Request) -> None:
        self.time_remaining = peer.time_remaining
        self._rpc, self._engine, self._request = rpc, engine, request
        self._make_room = peer.make_room_for_reply
        self._header_bytes = replies.header_bytes(request)
        room = engine.limits.max_message_size - self._header_bytes
        self._most_bytes = min(room, request.max_result_bytes or room)
        self._results: list[Array] = []
        self._result_bytes = 0

    def expect(self, plan: Plan) -> None:
        self._require_fit(plan.result_bytes, self._most_bytes)

    async def receive(self, inputs: Inputs) -> None:
        """They came with the request."""

    def collect(self, fetched: list[DeviceArray]) -> None:
        self._result_bytes = sum([array.nbytes for array in fetched])
        self._require_fit(self._result_bytes, self._most_bytes)
        self._results = list(map(self._engine.backend.to_host, fetched))

    def clear(self) -> None:
        self._results = []

    async def encode(self, job: Job) -> bytes:
        # One copy is Python's, and one gRPC's. The call keeps its place while it waits.
        await self._make_room(2 * (self._header_bytes + self._result_bytes))

        def encode() -> bytes:
            return self._reply(job.receipt(self._results)) + replies.profile_part(job)

        has_lists = self._request.wants_value_lists and self._rpc in OPS
        has_long_lists = has_lists and self._result_bytes > _MOST_INLINE_LIST_BYTES
        is_slow = has_long_lists or replies.is_long(self._request)
        reply = await self._engine.scheduler.offload(encode) if is_slow else encode()
        if has_lists:
            # Value lists can be longer than the bytes that they stand for.
            self._require_fit(len(reply), self._most_bytes)
        return reply

    async def encode_again(self, earlier: Receipt) -> bytes:
        """The reply of an earlier attempt, which may have been a stream too large for this one."""
        limits, results = self._engine.limits, earlier.results or []
        self._result_bytes = sum([array.nbytes for array in results])
        headers = replies.HEADER_BYTES * len(results) + len(replies.details(earlier, limits))
        self._require_fit(headers + self._result_bytes, limits.max_message_size)
        await self._make_room(2 * (headers + self._result_bytes))
        return self._reply(earlier)

    def _reply(self, receipt: Receipt) -> bytes:
        results, limits = receipt.results or [], self._engine.limits
        as_lists = self._request.wants_value_lists
        if self._rpc in OPS:
            return replies.op_reply(self._rpc, results, as_lists)
        if self._rpc != "Call":
            return replies.fetched_part(results) + replies.details(receipt, limits)
        if as_lists and self._result_bytes <= _MOST_INLINE_LIST_BYTES:
            reply = replies.call_reply(receipt.names, results, as_lists=True)
            # If the lists are too long, it is too late to refuse a call that may have updated.
            if len(reply) <= limits.max_message_size:
                return reply
        return replies.call_reply(receipt.names, results, as_lists=False)

    def _require_fit(self, size: int, most_bytes: int) -> None:
        if size > most_bytes:
            raise NeedsStreamError(
                f"{self._request.program.name}: the results take {format_size(size)}, more than "
                f"the {format_size(most_bytes)} that fit one message (--max-message-size); "
                "use RunStream"
            )
