"""Who may use one group's variables when.

Updates of a variable take turns. Kernels change nothing before the commit, so an update shuts
readers out only for that, and no read waits for an update that is itself waiting.
"""

import asyncio
import threading
from collections.abc import Iterable, Set


class Claim:
    """The names that one call reads and writes. None reads all, even those not yet made."""

    __slots__ = ("by_rows", "granted", "is_long", "reads", "writes")

    def __init__(
        self, reads: Iterable[str] | None, writes: Iterable[str] = (), *, is_long: bool = False
    ) -> None:
        self.reads = None if reads is None else set(reads)
        self.writes = set(writes)
        self.is_long = is_long
        # An update keeps the old rows of these for a save, and a save lets such updates be.
        self.by_rows: Set[str] = frozenset()
        # What the call waits for, or None if nothing.
        self.granted: asyncio.Future[None] | None = None

    def disturbs(self, reader: "Claim") -> bool:
        if reader.reads is None:
            return bool(self.writes)
        return not self.writes & reader.reads <= self.by_rows & reader.by_rows

    def conflicts_with(self, other: "Claim") -> bool:
        """For two updates."""
        return not (
            self.writes.isdisjoint(other.writes)
            and self.writes.isdisjoint(other.reads or ())
            and other.writes.isdisjoint(self.reads or ())
        )


class Locks:
    """A claim waits only for those that run or came before it, so none deadlocks or starves.

    Workers may call `try_seal` and `has_waiters`; the rest is for the event loop.
    """

    def __init__(self) -> None:
        self._updates: list[Claim] = []
        self._readers: list[Claim] = []
        # The updates that commit or wait to, each with the readers that were there first.
        self._commits: dict[Claim, set[Claim]] = {}
        self._lock = threading.Lock()

    @property
    def has_waiters(self) -> bool:
        return any(claim.granted for claim in self._readers + self._updates)

    def enter(self, claim: Claim) -> asyncio.Future[None] | None:
        """Gives what to wait for, if anything. `leave` must follow, however that wait ends."""
        with self._lock:
            (self._updates if claim.writes else self._readers).append(claim)
            return self._turn(claim)

    def try_seal(self, claim: Claim) -> bool:
        """Shuts readers out for an update's commit, unless it would have to wait for one."""
        with self._lock:
            if claim.writes and claim not in self._commits:
                if any(map(claim.disturbs, self._readers)):
                    return False
                self._commits[claim] = set()
            return True

    def seal(self, claim: Claim) -> asyncio.Future[None] | None:
        """The same, with what to wait for."""
        if not claim.writes:
            return None
        with self._lock:
            self._commits[claim] = set(self._readers)
            return self._turn(claim)

    def narrow(self, claim: Claim, reads: Iterable[str], by_rows: Iterable[str]) -> None:
        with self._lock:
            claim.reads, claim.by_rows = set(reads), set(by_rows)
            self._serve()

    def note_long(self, claim: Claim) -> None:
        with self._lock:
            claim.is_long = True
            self._serve()

    def leave(self, claim: Claim) -> None:
        with self._lock:
            (self._updates if claim.writes else self._readers).remove(claim)
            self._commits.pop(claim, None)
            self._serve()

    async def outlast_updates(self) -> None:
        """Returns once those that have come so far have left."""
        earlier = set(self._updates)
        while not earlier.isdisjoint(self._updates):
            await asyncio.sleep(0.005)

    def _turn(self, claim: Claim) -> asyncio.Future[None] | None:
        if not self._is_free(claim):
            claim.granted = asyncio.get_running_loop().create_future()
        return claim.granted

    def _serve(self) -> None:
        for claim in self._readers + self._updates:
            if (turn := claim.granted) is not None and self._is_free(claim):
                claim.granted = None
                if not turn.done():
                    turn.set_result(None)

    def _is_free(self, claim: Claim) -> bool:
        if not claim.writes:
            return all(self._may_pass(claim, commit) for commit in self._commits)
        if claim in self._commits:
            return not self._awaited_by(claim)
        return not any(map(claim.conflicts_with, self._updates[: self._updates.index(claim)]))

    def _awaited_by(self, commit: Claim) -> list[Claim]:
        first = self._commits[commit]
        return [
            x for x in self._readers if (x.granted is None or x in first) and commit.disturbs(x)
        ]

    def _may_pass(self, reader: Claim, commit: Claim) -> bool:
        """Readers that have passed hold a commit up in turn, so only short ones pass for those."""
        first = self._commits[commit]
        if reader in first or not commit.disturbs(reader):
            return True
        awaited = [x for x in self._awaited_by(commit) if x is not reader]
        return any(x in first or (x.is_long and not reader.is_long) for x in awaited)
