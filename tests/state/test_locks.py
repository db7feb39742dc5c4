"""Turns at variables and remembered replies, against plain models of their promises."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from gradwire._shared.errors import AbortedError
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.locks import Claim, Locks
from gradwire_server.state.receipts import Numbered, Receipt, Receipts

NAMES = st.sets(st.sampled_from("abc"))
EVENTS = st.lists(st.tuples(NAMES | st.none(), NAMES) | st.integers(0, 9), max_size=30)


@settings(max_examples=200)
@given(EVENTS)
def test_a_claim_runs_once_no_earlier_one_is_at_odds_with_it(events):
    def touches(claim):
        return set("abc") if claim.reads is None else claim.reads | claim.writes

    async def main():
        locks, line = Locks(), []
        for event in events:
            if isinstance(event, tuple):
                line.append((claim := Claim(*event), locks.enter(claim)))
            elif line:
                locks.leave(line.pop(event % len(line))[0])
            for position, (claim, turn) in enumerate(line):
                earlier = [other for other, _ in line[:position]]
                is_free = not any(
                    x.writes & touches(claim) or claim.writes & touches(x) for x in earlier
                )
                assert (turn is None or turn.done()) == is_free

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
