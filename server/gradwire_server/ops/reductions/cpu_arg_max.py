"""The place of the first greatest element along the middle axis."""

from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import reads, writes
from gradwire_server.cpu.scalars import larger, like, sort_key
from gradwire_server.cpu.vectors import on_stack

_TYPES = (*jit.WIDE_FLOAT_TYPES, *jit.INDEX_TYPES)
# Columns whose running results stay in the L1 cache.
BAND = 1024
_new_band = on_stack(BAND)


@jit.inlined_exactly
def _place_rank(value: Any) -> Any:
    """The two zeros tie, and so do a NaN and minus infinity."""
    if like(0.5, value) == 0:
        return sort_key(value)
    return sort_key(like(value + like(0, value), value) if value == value else like(-np.inf, value))


@jit.shared((reads(t, 3), writes(types.int64, 2)) for t in _TYPES)
def find_greatest(values: Array, places: Array, start: int, stop: int) -> None:
    """A block is one band, at one place on the outer axis."""
    _, count, inner = values.shape
    bands = (inner + BAND - 1) // BAND
    keys = _new_band(sort_key(values[0, 0, 0]))
    for block in range(start, stop):
        outer, column = block // bands, block % bands * BAND
        target, width = places[outer][column:], min(BAND, inner - column)
        if inner == 1:
            row = values[outer]
            best = _place_rank(row.flat[0])
            for i in range(count):
                best = larger(best, _place_rank(row.flat[i]))
            # A search that could stop early would not vectorise.
            from_end = 0
            for i in range(count):
                from_end = larger(from_end, count - i if _place_rank(row.flat[i]) == best else 0)
            # The values may be in shared memory, and have changed meanwhile.
            target[0] = count - max(from_end, 1)
            continue
        for i in range(width):
            keys[i], target[i] = _place_rank(values[outer][0][column + i]), 0
        for middle in range(1, count):
            terms = values[outer][middle][column:]
            for i in range(width):
                key = _place_rank(terms[i])
                target[i] = middle if key > keys[i] else target[i]
                keys[i] = larger(keys[i], key)
