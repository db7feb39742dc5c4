"""A stable radix sort that the workers share. Its cost follows the number of keys, not their range.

Each key travels in one word with its position. NumPy's sort takes several times as long.
"""

import numpy as np

from gradwire._shared.tensors import INT64, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.native import Variable, count
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.products.cpu_tile import least

_SHORTEST_DIGIT, _LONGEST_DIGIT = 6, 12
# Each worker takes one part of the keys. Every part reads the counts of all the others.
_SHORTEST_PART, _MOST_PARTS = 1 << 15, 8


def sort(space: Workspace, keys: Array, greatest: int, ordered: Array, order: Array) -> None:
    """Fills `ordered` with keys in [0, greatest], and `order` with where each one was.

    All three are vectors of int64, and the keys are overwritten.
    """
    size = keys.size
    key_bits, position_bits = max(1, greatest.bit_length()), size.bit_length()
    if key_bits + position_bits > 63:
        space.charge(16 * size)
        order[:] = np.argsort(keys, kind="stable")
        ordered[:] = keys[order]
        return
    passes = -(-key_bits // max(_SHORTEST_DIGIT, min(_LONGEST_DIGIT, position_bits)))
    digit_bits = -(-key_bits // passes)
    parts = max(1, min(space.workers, _MOST_PARTS, size // _SHORTEST_PART))
    counts, spare = space.scratch((parts, 1 << digit_bits), INT64), ordered
    for done in range(passes if size else 0):
        layout = size, parts, position_bits + done * digit_bits, 1 << digit_bits
        space.launch(parts, 1, _count_digits(), keys, counts, layout, int(done == 0))
        space.launch(parts, 1, _scatter(), keys, counts, layout, spare)
        keys, spare = spare, keys
    space.launch(size, jit.STEP // 2, _unpack(), keys, position_bits, ordered, order)


def _ends(part: Lanes, size: Lanes, parts: Lanes) -> tuple[Lanes, Lanes]:
    length = (size + parts - 1) / parts
    return part * length, least((part + 1) * length, size)


@generated
def _count_digits(
    words: Memory,
    counts: Memory,
    layout: tuple[Lanes, ...],
    packs: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    """If it `packs`, the words are bare keys, and it first adds their positions below `shift`."""
    size, parts, shift, digits = layout
    with count(start, stop) as part:
        own, ends = counts + part * digits, _ends(part, size, parts)
        with count(part.like(0), digits) as digit:
            own[digit] = digit.like(0)
        with part.code.if_else((packs != 0).raw) as branches:
            for branch, is_bare in zip(branches, (True, False), strict=True):
                with branch, count(*ends) as at:
                    word = words[at]
                    if is_bare:
                        words[at] = word = word << shift | at
                    digit = word >> shift & (digits - 1)
                    own[digit] += 1


@generated
def _scatter(
    words: Memory,
    counts: Memory,
    layout: tuple[Lanes, ...],
    result: Memory,
    start: Lanes,
    stop: Lanes,
) -> None:
    size, parts, shift, digits = layout
    places, zero = Memory.on_stack(size.code, INT64, 1 << _LONGEST_DIGIT), size.like(0)
    with count(start, stop) as part:
        before = Variable(zero)
        with count(zero, digits) as digit, count(zero, parts) as other:
            with part.code.if_then((other == part).raw):
                places[digit] = before.get()
            before.set(before.get() + counts[other * digits + digit])
        with count(*_ends(part, size, parts)) as at:
            word = words[at]
            digit = word >> shift & (digits - 1)
            place = places[digit]
            result[place], places[digit] = word, place + 1


@generated
def _unpack(
    words: Memory, bits: Lanes, keys: Memory, order: Memory, start: Lanes, stop: Lanes
) -> None:
    with count(start, stop) as at:
        word = words[at]
        keys[at], order[at] = word >> bits, word & ((bits.like(1) << bits) - 1)
