"""Request ids whose replies are gone, beside a plain model of them."""

import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from gradwire_server.state.used_ids import UsedIds

SECONDS = 80


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["", "tick", "copy"])), max_size=40))
def test_an_id_stays_for_its_time_and_at_most_an_eighth_more(events):
    used, made, now = UsedIds(SECONDS), [], 0.5
    for pause, action in events:
        now += pause
        used.add(str(len(made)), now)
        made.append(now)
        if action == "tick":
            used.expire(now - SECONDS)
            assert not any(str(n) in used for n, at in enumerate(made) if now - at > 90)
        elif action == "copy":
            periods, used = used.periods(), UsedIds(SECONDS)
            for period in periods.items():
                used.add_period(*period)
        assert all(str(n) in used for n, at in enumerate(made) if now - at <= SECONDS)
        assert str(len(made)) not in used


def test_an_id_takes_about_eight_bytes():
    used, count = UsedIds(SECONDS), 20_000
    tracemalloc.start()
    try:
        for number in range(count):
            used.add(f"{number:0128}", number * SECONDS / count)
        used.expire(0)
        assert tracemalloc.get_traced_memory()[0] < 10 * count
    finally:
        tracemalloc.stop()
