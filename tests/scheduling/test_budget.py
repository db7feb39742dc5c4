"""The memory budget by itself, under seeded traffic."""

import asyncio
import random

import pytest

from gradwire._shared.errors import BusyError, ResourceExhaustedError
from gradwire_server.scheduling.budget import Budget, Reservation
from tests.scheduling.turns import settle, take_turns

MIB = 1 << 20


@pytest.mark.parametrize("seed", range(20))
def test_calls_that_grow_and_leave_never_pass_the_limit_or_wait_for_ever(seed):
    chance, budget, held, outcomes = random.Random(seed), Budget(64 * MIB), set(), []

    async def call():
        held.add(reservation := Reservation("call"))
        try:
            for size in sorted(chance.randrange(40 * MIB) for _ in range(chance.randint(1, 3))):
                await budget.grow(reservation, size)
                assert reservation.size == size
                assert budget.in_use == sum(each.size for each in held) <= 64 * MIB
                await take_turns(chance.randrange(4))
            outcomes.append("done")
        except BusyError:
            outcomes.append("busy")
        finally:
            budget.shrink(reservation)

    async def main():
        calls = [asyncio.create_task(call()) for _ in range(60)]
        for victim in chance.sample(calls, 15):
            await take_turns(chance.randrange(5))
            victim.cancel()
        await settle(calls)

    asyncio.run(main())
    assert (budget.in_use, budget.waiting) == (0, 0)
    assert len(outcomes) >= 45
    assert "done" in outcomes


def test_memory_is_granted_in_arrival_order_but_small_calls_go_past():
    async def main():
        budget, first, granted = Budget(64 * MIB), Reservation("first"), []
        await budget.grow(first, 40 * MIB)

        async def call(size):
            await budget.grow(Reservation("later"), size)
            granted.append(size)

        calls = [asyncio.create_task(call(size)) for size in (50 * MIB, MIB, 1000)]
        await take_turns(5)
        assert granted == [1000]
        budget.shrink(first)
        await settle(calls)
        assert granted == [1000, 50 * MIB, MIB]

    asyncio.run(main())


def test_of_two_calls_that_wait_for_each_other_one_is_refused():
    async def main():
        budget, pair = Budget(64 * MIB), [Reservation("a"), Reservation("b")]
        for reservation in pair:
            await budget.grow(reservation, 30 * MIB)
        first = asyncio.create_task(budget.grow(pair[0], 50 * MIB))
        await take_turns(3)
        with pytest.raises(BusyError, match="calls that are waiting for more memory"):
            await budget.grow(pair[1], 50 * MIB)
        budget.shrink(pair[1])
        await settle([first])
        assert budget.in_use == 50 * MIB

    asyncio.run(main())


def test_a_waiting_call_is_refused_once_residents_leave_it_no_room():
    async def main():
        budget, keeper = Budget(64 * MIB), Reservation("keeper")
        await budget.grow(keeper, 40 * MIB)
        waiting = asyncio.create_task(budget.grow(Reservation("late"), 40 * MIB))
        await take_turns(3)
        budget.make_resident(keeper, 40 * MIB)
        with pytest.raises(ResourceExhaustedError, match="resident tensors hold 40 MiB"):
            await waiting

    asyncio.run(main())


def test_many_small_grants_ask_for_room_too():
    asked = []
    budget = Budget(64 * MIB, lambda in_use, granted: asked.append(in_use >> 20))
    for _ in range(30):
        assert budget.try_grow(Reservation("small"), MIB // 10 + 1)
    assert asked == [1, 2, 3]
