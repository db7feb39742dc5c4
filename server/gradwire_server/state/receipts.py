"""What one group's updates answered, so that a retry gets that and is not applied again."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import AbortedError, InvalidArgumentError
from gradwire._shared.tensors import Array
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.used_ids import UsedIds

# About what an array takes beside its elements.
_ARRAY_BYTES = 256


class Numbered(NamedTuple):
    """The id that the Python client gives each update: `Sequence` in state.proto."""

    client: bytes
    number: int
    settled_below: int
    is_retry: bool
    epoch: int


class Named(NamedTuple):
    """A caller's own request id. The checksums show if it is reused for another request."""

    text: str
    # Of what runs, and of the arguments' names, dtypes and shapes.
    form_checksum: int
    # None if the values were streamed.
    values_checksum: int | None


RequestId = Numbered | Named


@dataclass(eq=False, slots=True)
class Receipt:
    """What a call answers."""

    # None once they have been dropped.
    results: list[Array] | None
    kept: Sequence[Spec] = ()
    handles: Sequence[str] = ()
    # Those of a published function's results.
    names: Sequence[str] = ()

    @property
    def nbytes(self) -> int:
        sizes = [array.nbytes for array in self.results or ()]
        return sum(sizes) + _ARRAY_BYTES * (len(sizes) + len(self.kept))


@dataclass(slots=True)
class ClientRecord:
    # The client was forgotten once, so a retry up to this number may have taken effect already.
    doubtful_through: int
    settled_below: int = 0
    receipts: dict[int, Receipt] = field(default_factory=dict)


class Receipts:
    """Used on the event loop only. Each dict has its oldest entries first."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.clients: dict[bytes, ClientRecord] = {}
        # The highest number of any request whose client has been forgotten.
        self.forgotten_through = 0
        # The newest of callers' own ids, with the time of day at which each was made.
        self.named: OrderedDict[str, tuple[Named, float, Receipt]] = OrderedDict()
        self.used_ids = UsedIds(limits.reply_time)
        self._numbered_count = 0
        self._with_results: OrderedDict[Receipt, None] = OrderedDict()
        self._result_bytes = 0
        self._running: dict[object, asyncio.Event] = {}

    def is_running(self, request: RequestId) -> bool:
        return _key(request) in self._running

    async def find(self, request: RequestId) -> Receipt | None:
        """That of an earlier attempt, if one took effect. Waits for any that is still running."""
        while (ended := self._running.get(_key(request))) is not None:
            await ended.wait()
        if isinstance(request, Named):
            receipt = self._find_named(request)
        else:
            receipt = self._find_numbered(request)
        if receipt is not None and receipt.results is None:
            raise AbortedError(
                "an earlier attempt at this call has taken effect, but the server no longer has "
                "its results (--reply-memory)"
            )
        # A copy, since the original may lose its results before they are sent.
        return None if receipt is None else replace(receipt)

    async def begin(self, request: RequestId) -> Receipt | None:
        """Like `find`. If there is none, later attempts wait for this one until `end`."""
        if (earlier := await self.find(request)) is None:
            self._running[_key(request)] = asyncio.Event()
        return earlier

    def end(self, request: RequestId, receipt: Receipt | None) -> None:
        """With no receipt, the attempt has changed nothing."""
        if receipt is not None and isinstance(request, Named):
            self.add_named(request, time.time(), receipt)
        elif receipt is not None and isinstance(request, Numbered):
            self._add_numbered(request, receipt)
        self._running.pop(_key(request)).set()

    def add_named(self, request: Named, made: float, receipt: Receipt) -> None:
        self.named[request.text] = request, made, receipt
        self._hold(receipt)
        if len(self.named) > self._limits.max_replies:
            text, (_, made, oldest) = self.named.popitem(last=False)
            self._drop_results(oldest)
            self.used_ids.add(text, made)

    def add_client(self, client: bytes, record: ClientRecord) -> None:
        self.clients[client] = record
        self._numbered_count += len(record.receipts)
        for receipt in record.receipts.values():
            self._hold(receipt)

    def expire(self) -> None:
        oldest = time.time() - self._limits.reply_time
        while self.named and next(iter(self.named.values()))[1] < oldest:
            self._drop_results(self.named.pop(next(iter(self.named)))[2])
        self.used_ids.expire(oldest)

    def _find_named(self, request: Named) -> Receipt | None:
        if request.text not in self.named:
            if request.text in self.used_ids:
                raise AbortedError(
                    f"an earlier call with the request_id {request.text!r} has taken effect, but "
                    "the server no longer has its results (--max-replies)"
                )
            return None
        first, _, receipt = self.named[request.text]
        values = {first.values_checksum, request.values_checksum} - {None}
        if first.form_checksum != request.form_checksum or len(values) > 1:
            raise InvalidArgumentError(
                f"request_id is {request.text!r}, which another request has used; "
                "expected a new id for each request"
            )
        return receipt

    def _find_numbered(self, request: Numbered) -> Receipt | None:
        record = self.clients.get(request.client) or ClientRecord(self.forgotten_through)
        if request.number in record.receipts:
            return record.receipts[request.number]
        if request.number < record.settled_below:
            raise AbortedError("the client has stopped waiting for this call")
        if request.is_retry and request.number <= record.doubtful_through:
            raise AbortedError(
                "an earlier attempt at this call may have taken effect, but the server has "
                "forgotten its client (--max-replies)"
            )
        return None

    def _add_numbered(self, request: Numbered, receipt: Receipt) -> None:
        doubtful = self.forgotten_through
        record = self.clients.pop(request.client, None) or ClientRecord(
            doubtful if request.is_retry else min(doubtful, request.number - 1)
        )
        self.clients[request.client] = record
        if request.settled_below > record.settled_below:
            record.settled_below = request.settled_below
            for number in [n for n in record.receipts if n < record.settled_below]:
                self._drop_results(record.receipts.pop(number))
                self._numbered_count -= 1
        record.receipts[request.number] = receipt
        self._numbered_count += 1
        self._hold(receipt)
        while self._numbered_count > self._limits.max_replies:
            forgotten = self.clients.pop(next(iter(self.clients)))
            self.forgotten_through = max(self.forgotten_through, *forgotten.receipts)
            self._numbered_count -= len(forgotten.receipts)
            for dropped in forgotten.receipts.values():
                self._drop_results(dropped)

    def _hold(self, receipt: Receipt) -> None:
        if receipt.nbytes:
            self._with_results[receipt] = None
            self._result_bytes += receipt.nbytes
            while self._result_bytes > self._limits.reply_memory:
                self._drop_results(next(iter(self._with_results)))

    def _drop_results(self, receipt: Receipt) -> None:
        if receipt in self._with_results:
            del self._with_results[receipt]
            self._result_bytes -= receipt.nbytes
            receipt.results, receipt.kept, receipt.handles, receipt.names = None, (), (), ()


def _key(request: RequestId) -> object:
    return request.text if isinstance(request, Named) else (request.client, request.number)
