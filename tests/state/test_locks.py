"""Turns at variables and remembered replies, against plain models of their promises."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwire._shared.errors import AbortedError
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.locks import Claim, Locks
from gradwire_server.state.receipts import Numbered, Receipt, Receipts

NAMES = st.sets(st.sampled_from("abc"))
READS = st.tuples(NAMES | st.none(), st.just(()), st.booleans())
UPDATES = st.tuples(NAMES, NAMES.filter(bool), st.booleans())
# A number moves one of the running calls on: an update to its commit, and the others to their end.
EVENTS = st.lists(READS | UPDATES | st.integers(0, 9), max_size=40)


class Calls:
    def __init__(self):
        self.locks, self.turns, self.sealing = Locks(), {}, set()

    def enter(self, reads, writes, is_long=False):
        claim = Claim(reads, writes, is_long=is_long)
        self.turns[claim] = self.locks.enter(claim)
        return claim

    def running(self):
        return [claim for claim, turn in self.turns.items() if turn is None or turn.done()]

    def move_on(self, claim):
        if claim.writes and claim not in self.sealing:
            self.sealing.add(claim)
            self.turns[claim] = None if self.locks.try_seal(claim) else self.locks.seal(claim)
        else:
            self.locks.leave(claim)
            del self.turns[claim]


def touches(claim):
    return set("abc") if claim.reads is None else claim.reads | claim.writes


@settings(max_examples=400)
@given(EVENTS)
def test_commits_are_alone_and_no_short_read_waits_for_a_long_one(events):
    async def main():
        calls = Calls()
        for event in events:
            if isinstance(event, tuple):
                calls.enter(*event)
            elif running := calls.running():
                calls.move_on(running[event % len(running)])
            running = calls.running()
            readers = [x for x in running if not x.writes]
            updates = [x for x in calls.turns if x.writes and (x in running or x in calls.sealing)]
            for update in updates:
                assert not any(update.writes & touches(x) for x in updates if x is not update)
                if update in running and update in calls.sealing:
                    assert not any(update.writes & touches(x) for x in readers)
            # A short read waits only for a commit that runs, or that only short reads hold up.
            for read in (x for x in calls.turns if not (x.writes or x.is_long or x in running)):
                assert any(
                    update.writes & touches(read)
                    and not any(x.is_long and update.writes & touches(x) for x in readers)
                    for update in calls.sealing.intersection(calls.turns)
                )
        while calls.turns:
            calls.move_on(calls.running()[0])

    asyncio.run(main())


@pytest.mark.parametrize("is_long", [False, True])
def test_overlapping_reads_do_not_starve_an_update(is_long):
    async def main():
        calls = Calls()
        first = calls.enter("a", (), is_long)
        calls.move_on(update := calls.enter((), "a"))
        second = calls.enter("a", (), is_long)
        assert calls.running() == [first, second]
        calls.move_on(first)
        third = calls.enter("a", (), is_long)
        calls.move_on(second)
        assert calls.running() == [update]
        calls.move_on(update)
        assert calls.running() == [third]

    asyncio.run(main())


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3), st.booleans()), max_size=40))
def test_however_little_is_remembered_no_request_is_applied_twice_or_refused_at_first(attempts):
    async def main():
        receipts, sent, applied = Receipts(Limits(max_replies=2)), dict.fromkeys("abc", 0), []
        for client, age, is_lost in attempts:
            is_retry = 0 < age <= sent[client]
            sent[client] += not is_retry
            number = sent[client] + 1 - age if is_retry else sent[client]
            request = Numbered(client.encode(), number, 0, is_retry, 0)
            if is_lost:
                continue
            try:
                earlier = await receipts.begin(request)
            except AbortedError:
                assert is_retry
                continue
            if earlier is None:
                receipts.end(request, Receipt([]))
                applied.append((client, number))
            assert (client, number) in applied
        assert len(set(applied)) == len(applied)

    asyncio.run(main())
