"""The pacer, the allowances and the places, under seeded traffic."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from gradwire_server.scheduling import pacing
from gradwire_server.scheduling.allowance import Allowance, Places
from tests.scheduling.turns import settle, take_turns

MIB = 1 << 20


def crowd(seed, visit):
    """Runs 50 visits, and cancels some at any stage."""
    chance = random.Random(seed)

    async def main():
        visits = [asyncio.create_task(visit(number, chance)) for number in range(50)]
        for victim in chance.sample(visits, 15):
            await take_turns(chance.randrange(3))
            victim.cancel()
        await settle(visits)

    asyncio.run(main())


@pytest.fixture
def clocks(monkeypatch):
    """The pacer's clocks, which stand still unless a test moves them."""
    clocks = SimpleNamespace(wall=0.0, cpu=0.0)
    fake = SimpleNamespace(monotonic=lambda: clocks.wall, thread_time=lambda: clocks.cpu)
    monkeypatch.setattr(pacing, "time", fake)
    return clocks


@pytest.mark.parametrize("seed", range(20))
def test_the_pacer_lets_four_in_at_a_time_in_order(seed, clocks):
    gate, inside, entered, most = pacing.Pacer(), set(), [], []

    async def visit(number, chance):
        await gate.enter()
        inside.add(number)
        entered.append(number)
        most.append(len(inside))
        try:
            await take_turns(chance.randint(1, 4))
        finally:
            inside.remove(number)
            gate.leave()

    crowd(seed, visit)
    assert (max(most), entered, gate.waiting) == (4, sorted(entered), 0)
    assert len(entered) >= 35


@pytest.mark.parametrize(("wall", "cpu", "more"), [(0.5, 0.0, 4), (0.5, 0.5, 0), (2.0, 2.0, 1)])
def test_more_go_in_when_the_loop_is_idle_or_the_line_has_stood(clocks, wall, cpu, more):
    async def main():
        gate = pacing.Pacer()
        visits = [asyncio.create_task(gate.enter()) for _ in range(12)]
        await take_turns(2)
        clocks.wall, clocks.cpu = wall, cpu
        # Timers fire in order, so the pacer's comes first.
        await asyncio.sleep(2 * pacing._TICK_SECONDS)
        await take_turns(2)
        assert sum(visit.done() for visit in visits) == 4 + more

    asyncio.run(main())


@pytest.mark.parametrize("seed", range(20))
def test_an_allowance_is_passed_only_by_a_request_that_is_alone(seed):
    allowance, held, granted = Allowance(10 * MIB), {}, []

    async def visit(number, chance):
        held[number] = await allowance.take(chance.choice([1, 3, 6, 25]) * MIB)
        granted.append(number)
        try:
            assert sum(held.values()) <= 10 * MIB or len(held) == 1
            await take_turns(chance.randint(1, 4))
        finally:
            allowance.give_back(held.pop(number))

    crowd(seed, visit)
    assert (allowance.in_use, allowance.waiting, granted) == (0, 0, sorted(granted))
    assert len(granted) >= 35


def test_a_full_allowance_still_takes_small_messages():
    allowance = Allowance(MIB)
    assert [allowance.try_take(size) for size in (MIB, MIB, 1000)] == [MIB, None, 0]


def test_the_older_half_keep_their_places_and_newcomers_get_a_try():
    evicted = []
    places = Places(4, evicted.append)
    for holder in "abcdef":
        places.enter(holder)
    places.leave("a")
    for holder in "gh":
        places.enter(holder)
    assert evicted == ["c", "d", "f"]
