"""Reader-writer locks on one group's variables. Used on the event loop only."""

import asyncio
from collections.abc import Iterable


class Claim:
    """The names that one call reads and writes. None reads all, even those not yet made."""

    __slots__ = ("granted", "reads", "writes")

    def __init__(self, reads: Iterable[str] | None, writes: Iterable[str] = ()) -> None:
        self.reads = None if reads is None else set(reads)
        self.writes = set(writes)
        # What the call waits for, or None once it holds its locks.
        self.granted: asyncio.Future[None] | None = None

    def conflicts_with(self, other: "Claim") -> bool:
        return self._overwrites(other) or other._overwrites(self)

    def _overwrites(self, other: "Claim") -> bool:
        return bool(self.writes) and (
            other.reads is None
            or not self.writes.isdisjoint(other.writes)
            or not self.writes.isdisjoint(other.reads)
        )


class Locks:
    """A claim gets all its names at once, after each earlier claim that conflicts with it.

    So there is no deadlock, and neither readers nor writers starve.
    """

    def __init__(self) -> None:
        self._line: list[Claim] = []

    def enter(self, claim: Claim) -> asyncio.Future[None] | None:
        """Gives what to wait for, if anything. `leave` must follow, however that wait ends."""
        if not self._is_free(claim, len(self._line)):
            claim.granted = asyncio.get_running_loop().create_future()
        self._line.append(claim)
        return claim.granted

    def narrow(self, claim: Claim, reads: Iterable[str]) -> None:
        claim.reads = set(reads)
        self._serve()

    def leave(self, claim: Claim) -> None:
        self._line.remove(claim)
        self._serve()

    def _serve(self) -> None:
        for position, claim in enumerate(self._line):
            if (turn := claim.granted) is not None and self._is_free(claim, position):
                claim.granted = None
                if not turn.done():
                    turn.set_result(None)

    def _is_free(self, claim: Claim, position: int) -> bool:
        return not any(map(claim.conflicts_with, self._line[:position]))
