"""Resident tensors and their leases, beside a plain model of them."""

import random

import numpy as np
import pytest

from gradwire._shared.errors import BusyError, NotFoundError, ResourceExhaustedError
from gradwire_server.scheduling.budget import Budget, Reservation
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.groups import Group
from gradwire_server.state.residents import Residents


def keep(store, budget, lease, handle, size):
    reservation = Reservation("put")
    assert budget.try_grow(reservation, size)
    group = Group("", Limits(), lambda *_: None)
    store.keep(lease, [handle], [array := np.empty(size, np.uint8)], reservation, group)
    return array


@pytest.mark.parametrize("seed", range(20))
def test_the_budget_holds_exactly_what_is_kept_or_being_read(seed):
    chance, budget = random.Random(seed), Budget(1 << 30)
    store, model, pins = Residents(budget, Limits()), {}, []
    for _ in range(300):
        key, action = (chance.choice("AB"), chance.choice("abcd")), chance.randrange(4)
        if action == 0:
            model[key] = keep(store, budget, *key, chance.randrange(1000))
        elif action == 1:
            assert store.free(key[0], [key[1]]) == ([] if key in model else [key[1]])
            model.pop(key, None)
        elif action == 2 and key in model:
            pins.append(store.pin(*key, "x"))
            assert pins[-1].array is model[key]
        elif action == 2:
            with pytest.raises(NotFoundError):
                store.pin(*key, "x")
        elif pins:
            store.unpin(pins.pop(chance.randrange(len(pins))))
        kept = sum(array.nbytes for array in model.values())
        alive = {id(array): array.nbytes for array in [*model.values(), *(p.array for p in pins)]}
        assert (store.count, budget.in_use) == (len(model), sum(alive.values()))
        assert budget.resident - budget.leaving == kept
        assert store.bytes_of("A") == sum(x.nbytes for key, x in model.items() if key[0] == "A")


def test_a_lease_ages_only_between_its_calls():
    budget = Budget(1000)
    store = Residents(budget, Limits(lease_time=3))
    keep(store, budget, "silent", "a", 1)
    keep(store, budget, "busy", "a", 10)
    store.begin_call("busy")
    assert [store.pass_time(1) for _ in range(9)] == [0, 0, 0, 1, 0, 0, 0, 0, 0]
    store.end_call("busy")
    assert [store.pass_time(1) for _ in range(3)] == [0, 0, 0]
    assert store.renew("busy") == 1
    assert [store.pass_time(1) for _ in range(4)] == [0, 0, 0, 1]
    assert budget.in_use == 0


def test_a_freed_tensor_that_a_call_still_reads_only_makes_the_server_busy():
    budget = Budget(1000)
    store = Residents(budget, Limits())
    keep(store, budget, "lease", "a", 800)
    store.pin("lease", "a", "x")
    with pytest.raises(ResourceExhaustedError) as refusal:
        budget.require_possible("put", 800)
    assert not isinstance(refusal.value, BusyError)
    store.free("lease")
    with pytest.raises(BusyError):
        budget.require_possible("put", 800)
