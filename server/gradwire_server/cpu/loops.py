"""Loops and stores that generated kernels share."""

from collections.abc import Callable, Iterator, Sequence

from gradwire_server.cpu.generated import Memory
from gradwire_server.cpu.lanes import INT32, INT64, Lanes, where
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.cpu.scalars import LINE_BYTES


def in_vectors(start: Lanes, stop: Lanes, lengths: Sequence[int]) -> Iterator[tuple[Lanes, int]]:
    """Emits a loop for each length, which takes over what the one before has left.

    The caller emits each body, given its position and its length. The last length should be 1.
    """
    position = Local(start)
    for length in lengths:
        with count(position.get(), stop - (length - 1), length) as at:
            yield at, length
            position.set(at + length)


def in_bands(start: Lanes, stop: Lanes, span: Lanes) -> Iterator[tuple[Lanes, Lanes, Lanes]]:
    """For a launch in which each band of columns takes up `span` positions.

    Emits a loop over the slice's bands, and gives a band's number, and its own start and stop.
    """
    with count(start / span, (stop + span - 1) / span) as number:
        before = number * span
        yield number, (start - before).intrinsic("smax", 0), (stop - before).intrinsic("smin", span)


def first_where(is_reached: Callable[[Lanes], Lanes], length: Lanes) -> Lanes:
    """A binary search in range(length). It gives `length` if no position is reached."""
    low, high = Local(length.like(0)), Local(length)
    with repeat(length.code, lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        reached = is_reached(middle)
        low.set(where(reached, low.get(), middle + 1))
        high.set(where(reached, middle, high.get()))
    return low.get()


def store_uncached(place: Memory, value: Lanes, is_wanted: Lanes | None = None) -> None:
    """Writes a vector past the caches if it is aligned, and otherwise as usual."""
    code, alignment = place.code, min((value.count or 1) * place.dtype.itemsize, LINE_BYTES)
    streams = value.wrap(code.ptrtoint(place.raw, INT64)) & (alignment - 1) == 0
    streams = streams if is_wanted is None else streams & is_wanted
    with code.if_else(streams.raw) as (streaming, caching):
        with streaming:
            pointer = code.bitcast(place.raw, value.raw.type.as_pointer())
            store = code.store(value.raw, pointer, align=alignment)
            store.set_metadata("nontemporal", code.module.add_metadata([INT32(1)]))
        with caching:
            place.store(value)
