"""Buffers get places in an arena."""

from hypothesis import given
from hypothesis import strategies as st

from gradwire_server.compiler.passes.place import Lifetime, place


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 20), st.integers(0, 8))))
def test_buffers_that_are_alive_at_once_never_overlap(drawn):
    buffers = [Lifetime(size, first, first + length) for size, first, length in drawn]
    offsets, size = place(buffers, 64)
    assert size <= sum(x.size + 63 for x in buffers)
    for moment in range(30):
        spans = sorted(
            (at, at + x.size)
            for at, x in zip(offsets, buffers, strict=True)
            if x.size and x.first <= moment <= x.last
        )
        ends = [0, *(end for span in spans for end in span), size]
        assert ends == sorted(ends)
        assert all(start % 64 == 0 for start, _ in spans)


def test_an_arena_reuses_what_is_freed():
    assert place([Lifetime(1000, at, at + 1) for at in range(50)], 64)[1] == 2 * 1024
