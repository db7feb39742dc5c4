"""A stable radix sort that the workers share. Its cost follows the number of keys, not their range.

Each key travels in one word with its position. The top digit deals the words into buckets that fit
the first cache, and one worker then sorts each bucket. NumPy's sort takes several times as long.
"""

import numpy as np

from gradwire._shared.tensors import INT64, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes, where
from gradwire_server.cpu.native import Local, count
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import checked, first_outside, least_index, within
from gradwire_server.ops.products.cpu_tile import least

_LONGEST_DIGIT = 10
# A bucket should have about two to this power of words.
_BUCKET_BITS = 11
# Each worker deals one part of the keys. Every part reads the counts of all the others.
_SHORTEST_PART, _MOST_PARTS = 1 << 15, 16


def sort(
    space: Workspace,
    name: str,
    indices: Array,
    limit: int,
    ordered: Array,
    order: Array,
    *,
    drops: bool = False,
) -> None:
    """Fills `ordered` with what `checked` would give, sorted, and `order` with where each was."""
    size, least_key = indices.size, least_index(drops)
    key_bits, position_bits = max(0, limit - (not drops)).bit_length(), size.bit_length()
    if key_bits + position_bits > 63:
        keys = checked(space, name, indices, limit, drops=drops)
        space.charge(16 * size)
        order[:] = np.argsort(keys, kind="stable")
        ordered[:] = keys[order]
        return
    top_bits = max(0, min(key_bits, _LONGEST_DIGIT, position_bits - _BUCKET_BITS))
    # One more bit here may save each bucket a whole pass.
    top_bits += 0 < top_bits < _LONGEST_DIGIT and (key_bits - top_bits) % _LONGEST_DIGIT == 1
    buckets, rest = 1 << top_bits, key_bits - top_bits
    parts = min(space.workers, _MOST_PARTS, -(-size // _SHORTEST_PART))
    counts = space.scratch((parts + 1, buckets + 1), INT64)
    layout = size, parts, position_bits, rest, buckets
    try:
        space.launch(parts, 1, _pack(), order, counts, layout, indices, least_key, limit)
    except IndexError:
        raise first_outside(name, indices, least_key, limit) from None
    space.launch(parts, 1, _deal(), order, counts, layout, ordered)
    passes = -(-rest // _LONGEST_DIGIT)
    digits, step = (
        (passes, -(-rest // max(1, passes))),
        max(1, jit.STEP * buckets // (8 * size + 1)),
    )
    space.launch(buckets * bool(size), step, _finish(), order, counts, layout, ordered, digits)


def _ends(part: Lanes, size: Lanes, parts: Lanes) -> tuple[Lanes, Lanes]:
    length = (size + parts - 1) / parts
    return part * length, least((part + 1) * length, size)


def _zeroed(counts: Memory, length: Lanes) -> Memory:
    with count(length.like(0), length) as at:
        counts[at] = at.like(0)
    return counts


def _scatter(
    words: Memory, ends: tuple[Lanes, Lanes], shift: Lanes, mask: Lanes, places: Memory, to: Memory
) -> None:
    with count(*ends) as at:
        word = words[at]
        place = places[digit := word >> shift & mask]
        to[place], places[digit] = word, place + 1


@generated
def _pack(
    words: Memory,
    counts: Memory,
    layout: tuple[Lanes, ...],
    indices: Memory,
    least_key: Lanes,
    limit: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    """Each part makes its words, and counts how many it has for each bucket."""
    size, parts, position_bits, rest, buckets = layout
    with count(start, stop) as part:
        own = _zeroed(counts + part * (buckets + 1), buckets)
        with count(*_ends(part, size, parts)) as at:
            key = within(indices[at], least_key, limit)
            words[at] = key << position_bits | at
            own[key >> rest] += 1


@generated
def _deal(
    words: Memory,
    counts: Memory,
    layout: tuple[Lanes, ...],
    dealt: Memory,
    start: Lanes,
    stop: Lanes,
) -> None:
    """The row after the parts' counts gets each bucket's start, and the last one's end."""
    size, parts, position_bits, rest, buckets = layout
    code, zero, starts = size.code, size.like(0), counts + parts * (buckets + 1)
    places = Memory.on_stack(code, INT64, 1 << _LONGEST_DIGIT)
    with count(start, stop) as part:
        before = Local(zero)
        with count(zero, buckets) as bucket, count(zero, parts) as other:
            with code.if_then((other == part).raw):
                places[bucket] = before.get()
            before.set(before.get() + counts[other * (buckets + 1) + bucket])
        with code.if_then((part == 0).raw):
            with count(zero, buckets) as bucket:
                starts[bucket] = places[bucket]
            starts[buckets] = size
        _scatter(words, _ends(part, size, parts), position_bits + rest, buckets - 1, places, dealt)


@generated
def _finish(
    order: Memory,
    counts: Memory,
    layout: tuple[Lanes, ...],
    ordered: Memory,
    digits: tuple[Lanes, Lanes],
    start: Lanes,
    stop: Lanes,
) -> None:
    """A bucket's words start in `ordered`, and go to and fro between that and `order`."""
    (size, parts, position_bits, _, buckets), (passes, digit_bits) = layout, digits
    code, one, starts = size.code, size.like(1), counts + parts * (buckets + 1)
    places, mask = Memory.on_stack(code, INT64, 1 << _LONGEST_DIGIT), (one << digit_bits) - 1

    def after(done: Lanes) -> Memory:
        return Memory(code, code.select((done & 1 == 0).raw, ordered.raw, order.raw), INT64)

    with count(start, stop) as bucket:
        ends = starts[bucket], starts[bucket + 1]
        needed = where(ends[1] - ends[0] > 1, passes, 0)
        with count(size.like(0), needed) as done:
            words, shift = after(done), position_bits + done * digit_bits
            _zeroed(places, mask + 1)
            with count(*ends) as at:
                places[words[at] >> shift & mask] += 1
            before = Local(ends[0])
            with count(size.like(0), mask + 1) as digit:
                found, places[digit] = places[digit], before.get()
                before.set(before.get() + found)
            _scatter(words, ends, shift, mask, places, after(done + 1))
        words = after(needed)
        with count(*ends) as at:
            word = words[at]
            ordered[at], order[at] = word >> position_bits, word & ((one << position_bits) - 1)
