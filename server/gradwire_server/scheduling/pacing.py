"""Paces large transfers while the event loop is busy.

Dozens of uploads at once evict each other from the CPU's caches and all finish late, which costs
two fifths of the goodput. A fixed number would let a few slow links idle the server, so more are
let through whenever the loop has time to spare.
"""

import asyncio
import time
from collections import deque

_AT_ONCE = 4
_TICK_SECONDS = 0.05
# The share of a core under which the loop counts as idle.
_IDLE_SHARE = 0.15
# Whatever keeps the loop busy, the line moves this often.
_LONGEST_PAUSE_SECONDS = 1.0


class Pacer:
    def __init__(self) -> None:
        self._inside = 0
        self._line: deque[asyncio.Future[None]] = deque()
        self._watching = False
        self._moved_at = 0.0

    @property
    def waiting(self) -> int:
        return len(self._line)

    async def enter(self) -> None:
        if self._inside < _AT_ONCE and not self._line:
            self._inside += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._line.append(turn)
        if not self._watching:
            self._moved_at = time.monotonic()
            self._watch()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            elif turn in self._line:
                self._line.remove(turn)
            raise

    def leave(self) -> None:
        self._inside -= 1
        self._let_in(_AT_ONCE - self._inside)

    def _let_in(self, count: int) -> None:
        while count > 0 and self._line:
            turn = self._line.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                self._inside, self._moved_at, count = self._inside + 1, time.monotonic(), count - 1

    def _watch(self) -> None:
        self._watching = bool(self._line)
        if self._watching:
            clocks = time.monotonic(), time.thread_time()
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick, *clocks)

    def _tick(self, since: float, cpu_since: float) -> None:
        now = time.monotonic()
        if time.thread_time() - cpu_since < _IDLE_SHARE * (now - since):
            self._let_in(_AT_ONCE)
        elif now - self._moved_at > _LONGEST_PAUSE_SECONDS:
            self._let_in(1)
        self._watch()
