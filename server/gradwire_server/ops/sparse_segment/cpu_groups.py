"""Groups a segment op's entries by the output row that they add to, keeping their order."""

from typing import NamedTuple

import numpy as np
from numba import types

from gradwire._shared.tensors import INT64, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import INDEX_TYPES, SIZE, reads, writes
from gradwire_server.device.interface import Workspace

_LONGEST_DIGIT = 12
# Sorted keys that are skipped at one look, if the last of them belongs to the run so far.
_STRETCH = 8
_VECTOR = writes(types.int64)


class Groups(NamedTuple):
    """Output row keys[g] is the sum of the source rows sources[offsets[g] : offsets[g + 1]]."""

    keys: Array
    offsets: Array
    sources: Array


def of_sorted(space: Workspace, keys: Array, sources: Array) -> Groups:
    found = space.scratch((2, keys.size + 1), INT64)
    count = _find_runs(keys, 0, found[0], found[1])
    return Groups(found[0, :count], found[1, : count + 1], sources)


def of_unsorted(space: Workspace, keys: Array, sources: Array) -> Groups:
    """A radix sort, whose cost follows the number of entries and not the range of the keys.

    NumPy's sort takes twice as long with AVX2, and nine times as long on a Zen 4.
    """
    source_bits = int(sources.max(initial=0)).bit_length()
    key_bits = int(keys.max(initial=0)).bit_length()
    if key_bits + source_bits > 63:
        # A pair does not fit one word. Such keys are rare enough for NumPy's slower sort.
        space.charge(32 * keys.size)
        order = np.argsort(keys, kind="stable")
        return of_sorted(space, keys[order], sources[order])

    pairs, spare = space.scratch((2, keys.size), INT64)
    _pack(keys, sources, source_bits, pairs)
    passes = -(-key_bits // _LONGEST_DIGIT)
    for done in range(passes):
        digit_bits = -(-key_bits // passes)
        counts = np.zeros(1 << digit_bits, INT64)
        _sort_by_digit(pairs, spare, counts, source_bits + done * digit_bits)
        pairs, spare = spare, pairs
    offsets = space.scratch((keys.size + 1,), INT64)
    count = _find_runs(pairs, source_bits, spare, offsets)
    pairs &= (1 << source_bits) - 1
    return Groups(spare[:count], offsets[: count + 1], pairs)


def of_kept(space: Workspace, ids: Array) -> Groups:
    """The sources are positions among the ids. A negative id is left out."""
    space.charge(17 * ids.size)
    kept = np.flatnonzero(ids >= 0)
    return of_unsorted(space, ids if kept.size == ids.size else ids[kept], kept)


@jit.kernel((reads(a), reads(b), SIZE, _VECTOR) for a in INDEX_TYPES for b in INDEX_TYPES)
def _pack(keys: Array, sources: Array, source_bits: int, pairs: Array) -> None:
    for i in range(keys.size):
        pairs[i] = np.int64(keys[i]) << source_bits | sources[i]


@jit.kernel([(reads(types.int64), _VECTOR, _VECTOR, SIZE)])
def _sort_by_digit(pairs: Array, result: Array, counts: Array, shift: int) -> None:
    mask = counts.size - 1
    for pair in pairs:
        counts[np.uint64(pair >> shift & mask)] += 1
    start = 0
    for digit in range(counts.size):
        counts[digit], start = start, start + counts[digit]
    for pair in pairs:
        slot = np.uint64(pair >> shift & mask)
        result[np.uint64(counts[slot])] = pair
        counts[slot] += 1


@jit.kernel((reads(t), SIZE, _VECTOR, _VECTOR) for t in INDEX_TYPES)
def _find_runs(ordered: Array, shift: int, keys: Array, offsets: Array) -> int:
    count, previous = 0, -1
    for at in range(0, ordered.size, _STRETCH):
        stretch = ordered[at : at + _STRETCH]
        if stretch[stretch.size - 1] >> shift == previous:
            continue
        for i in range(stretch.size):
            # Always written, and kept only at a new key: a branch here would be unpredictable.
            key = stretch[i] >> shift
            keys[np.uint64(count)], offsets[np.uint64(count)] = key, at + i
            count += key != previous
            previous = key
    offsets[count] = ordered.size
    return count
