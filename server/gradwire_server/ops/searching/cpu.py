from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import INT64, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import FLAG, SIZE, reads, writes
from gradwire_server.cpu.scalars import like, sort_key
from gradwire_server.device.interface import Workspace

_KEY_OF_NAN = 2**63 - 1
_MATRIX = writes(types.int64, 2)


def true_places(space: Workspace, flags: Array) -> Array:
    space.charge(8 * int(np.count_nonzero(flags)))
    return np.flatnonzero(flags)


def top_places(space: Workspace, rows: Array, places: Array) -> None:
    keys, work = space.scratch(places.shape, INT64), 4 * rows.shape[1] + 64 * places.shape[1]
    space.launch(len(rows), max(1, jit.STEP // work), _top_places, rows, keys, places)


def bisect(space: Workspace, after_ties: bool, rows: Array, values: Array, places: Array) -> None:
    step = jit.STEP // (8 + 8 * rows.shape[1].bit_length())
    arguments = rows, values.ravel(), places.ravel(), values.shape[1], after_ties
    space.launch(values.size, step, _bisect, *arguments)


@jit.inlined_exactly
def _key(value: Any) -> Any:
    """Adding 0 makes the two zeros tie."""
    return np.int64(sort_key(like(value + 0, value))) if value == value else _KEY_OF_NAN


@jit.inlined_exactly
def _loses(key: int, place: int, other_key: int, other_place: int) -> bool:
    return (key < other_key) | ((key == other_key) & (place > other_place))


@jit.helper
def _sink(keys: Array, places: Array, size: int, hole: int, key: int, place: int) -> None:
    """Puts an entry in a heap whose root loses to all others, at the hole or below it."""
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size:
            child += _loses(keys[child + 1], places[child + 1], keys[child], places[child])
        if _loses(key, place, keys[child], places[child]):
            break
        keys[hole], places[hole] = keys[child], places[child]
        hole = child
    keys[hole], places[hole] = key, place


@jit.shared((reads(t, 2), _MATRIX, _MATRIX) for t in (*jit.WIDE_FLOAT_TYPES, *jit.INDEX_TYPES))
def _top_places(rows: Array, all_keys: Array, all_places: Array, start: int, stop: int) -> None:
    k = all_places.shape[1]
    for at in range(start, stop):
        row, keys, places = rows[at], all_keys[at], all_places[at]
        for i in range(k - 1, -1, -1):
            _sink(keys, places, k, i, _key(row[i]), i)
        for i in range(k, len(row)):
            key = _key(row[i])
            if key > keys[0]:
                _sink(keys, places, k, 0, key, i)
        for size in range(k - 1, 0, -1):
            least = places[0]
            _sink(keys, places, size, 0, keys[size], places[size])
            places[size] = least


@jit.shared(
    (reads(t, 2), reads(t), writes(types.int64), SIZE, FLAG)
    for t in (*jit.WIDE_FLOAT_TYPES, *jit.INDEX_TYPES)
)
def _bisect(
    rows: Array, values: Array, places: Array, count: int, after_ties: bool, start: int, stop: int
) -> None:
    for at in range(start, stop):
        row, key = rows[at // count], _key(values[at])
        low, high = 0, len(row)
        while low < high:
            middle = (low + high) // 2
            met = _key(row[middle])
            if (met < key) | (after_ties & (met == key)):
                low = middle + 1
            else:
                high = middle
        places[at] = low
