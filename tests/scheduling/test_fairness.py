"""What is kept for other clients and groups, against the rules as the manual gives them."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradwire._shared.errors import BusyError, ResourceExhaustedError
from gradwire_server.scheduling.budget import Reservation
from gradwire_server.scheduling.clients import ClientId, FairLimit
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.groups import Groups
from gradwire_server.state.recent_calls import RecentCalls


def groups_of(names, **limits):
    groups = Groups(Limits(**limits), 1200, RecentCalls(1200, lambda lease: 0))
    groups.reachable = set(names)
    return groups


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 900)), max_size=30))
def test_whatever_the_others_store_a_group_has_its_share(stores):
    groups = groups_of("abc")
    for name, size in stores:
        with contextlib.suppress(ResourceExhaustedError):
            groups[name].take(size)
    assert groups["a"].bytes + groups["b"].bytes <= 1000
    groups["c"].take(200)


@pytest.mark.parametrize(
    ("names", "limits", "most"),
    [("ab", {}, 900), ("abc", {}, 800), ("ab", {"group_memory": 1100}, 1100)],
)
def test_one_group_may_take_all_but_the_others_shares(names, limits, most):
    group = groups_of(names, **limits)["a"]
    group.take(most)
    with pytest.raises(ResourceExhaustedError, match="--group-memory"):
        group.take(1)


@pytest.mark.parametrize(("peak", "protected"), [(100, 100), (900, 500)])
def test_a_calls_memory_is_kept_for_a_while_and_up_to_a_half(peak, protected):
    recent = RecentCalls(1000, lambda lease: 0)
    recent.note(ClientId("b", "1"), "", Reservation("step", peak=peak))
    recent.note(ClientId("b", "2"), "", Reservation("creation", peak=600, stored=1))
    for _ in range(2):
        recent.require_room("a", 1000 - protected, 1000, 1000)
        # What does not fit anyway is no reason to refuse.
        recent.require_room("a", 1, protected - 1, 1000)
        with pytest.raises(BusyError):
            recent.require_room("a", 1001 - protected, 1000, 1000)
        recent.pass_time(20)
    recent.require_room("a", 999, 1000, 1000)


@given(st.lists(st.sampled_from("abcd") | st.integers(0, 9), max_size=40))
def test_spare_places_go_only_to_clients_that_hold_none(events):
    places, held = FairLimit(3, spare=2), []
    for event in events:
        if isinstance(event, str):
            is_due = len(held) < 3 or (len(held) < 5 and event not in held)
            assert places.try_take(ClientId(event)) == is_due
            held += [event] * is_due
        elif held:
            places.give_back(ClientId(held.pop(event % len(held))))
        assert places.taken == len(held)
