"""Bounds on what callers hold outside the tensor budget: bytes of messages, and places to wait."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

_Holder = TypeVar("_Holder")

# Not counted, so that health checks, renewals and tiny calls never wait. Places bound their number.
_FREE_BYTES = 128 << 10


class Allowance:
    """Bytes, granted in arrival order. A request past the limit is granted when it is alone.

    Each method that takes bytes returns how many to give back.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.in_use = 0
        self._line: deque[tuple[int, asyncio.Future[None]]] = deque()

    @property
    def waiting(self) -> int:
        return len(self._line)

    def try_take(self, size: int) -> int | None:
        if size <= _FREE_BYTES:
            return 0
        if self._line or not self._fits(size):
            return None
        self.in_use += size
        return size

    async def take(self, size: int) -> int:
        if (taken := self.try_take(size)) is not None:
            return taken
        turn = asyncio.get_running_loop().create_future()
        self._line.append((size, turn))
        try:
            await turn
        except asyncio.CancelledError:
            if (size, turn) in self._line:
                self._line.remove((size, turn))
            self.give_back(0 if turn.cancelled() else size)
            raise
        return size

    def give_back(self, size: int) -> None:
        self.in_use -= size
        while self._line and self._fits(self._line[0][0]):
            wanted, turn = self._line.popleft()
            if not turn.cancelled():
                self.in_use += wanted
                turn.set_result(None)

    def _fits(self, size: int) -> bool:
        return self.in_use == 0 or self.in_use + size <= self.limit


class Places(Generic[_Holder]):
    """A fixed number of places. When all are taken, a newcomer evicts the holder in the middle.

    Nothing tells a slow caller from a stalled one. This way the older half are never evicted, so
    some slow callers always finish, and a quick caller is done before its turn to go comes.
    """

    def __init__(self, count: int, evict: Callable[[_Holder], None]) -> None:
        self._count = count
        self._evict = evict
        self._holders: dict[_Holder, None] = {}

    def enter(self, holder: _Holder) -> None:
        if holder not in self._holders and len(self._holders) >= self._count:
            evicted = list(self._holders)[self._count // 2]
            del self._holders[evicted]
            self._evict(evicted)
        self._holders[holder] = None

    def leave(self, holder: _Holder) -> None:
        self._holders.pop(holder, None)
