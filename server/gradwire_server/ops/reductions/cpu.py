"""Floats are summed in float64. A long reduction is cut into parts, which are reduced again."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from gradwire._base.tensors import FLOAT64, INT64, INTEGERS, Array
from gradwire_server.backends.base import Workspace
from gradwire_server.toolkit import jit
from gradwire_server.toolkit.jit import SIZE, reads, writes
from gradwire_server.toolkit.scalars import add_in_any_order, from_sort_key, larger, like, sort_key

_TYPES = (*jit.WIDE_FLOAT_TYPES, *jit.INDEX_TYPES)
# Where to start and stop on the middle axis, then on the outer one, and the first column.
_BLOCK = types.UniTuple(SIZE, 5)
_SLICE = jit.SLICE // 2
# Columns whose running results stay in the L1 cache.
_WIDEST_BAND = 2048


def _key_type(element: Any) -> Any:
    return types.Integer.from_bitwidth(element.bitwidth)


def _in_blocks(
    space: Workspace, values: Array, length: int, run: Callable[[int, int, tuple[int, ...]], None]
) -> None:
    """Calls run(part, columns, block) for parts of that length."""
    outer, count, inner = values.shape
    band = min(inner, _WIDEST_BAND)
    rows = max(1, _SLICE // (length * band))
    parts, bands = -(-count // length), -(-inner // band)

    def run_one(number: int) -> None:
        rest, column = divmod(number, bands)
        first, part = divmod(rest, parts)
        middle = part * length, min(count, (part + 1) * length)
        block = *middle, first * rows, min(outer, (first + 1) * rows), column * band
        run(part, min(band, inner - column * band), block)

    space.parallel(-(-outer // rows) * parts * bands, run_one)


def _reduce(
    space: Workspace, values: Array, output: Array, kernel: Any, dtype: Any, *last: Any
) -> None:
    """`last` is the kernel's option in an early pass, and in the last one."""
    outer, count, inner = values.shape
    length = min(count, _SLICE // min(inner, _WIDEST_BAND))
    parts = -(-count // length)
    results = output[:, None] if parts == 1 else space.scratch((outer, parts, inner), values.dtype)

    def run(part: int, columns: int, block: tuple[int, ...]) -> None:
        kernel(values, results, np.empty(columns, dtype), part, block, last[parts == 1])

    _in_blocks(space, values, length, run)
    if parts > 1:
        _reduce(space, results, output, kernel, dtype, *last)


def total(space: Workspace, values: Array, output: Array, divisor: int) -> None:
    _reduce(space, values, output, _sum, INT64 if values.dtype in INTEGERS else FLOAT64, 1, divisor)


def extreme(space: Workspace, values: Array, output: Array, least: bool) -> None:
    _reduce(space, values, output, _extreme, f"i{values.itemsize}", -least, -least)


def arg_max(space: Workspace, values: Array, places: Array) -> None:
    def run(part: int, columns: int, block: tuple[int, ...]) -> None:
        _arg_max(values, places, np.empty(columns, f"i{values.itemsize}"), block)

    _in_blocks(space, values, values.shape[1], run)


@jit.inlined_exactly
def _divided(total: Any, divisor: int) -> Any:
    if divisor == 1:
        return total
    if like(0.5, total) != 0:
        return like(total / divisor, total)
    whole = np.int64(total)
    return like(-(-whole // divisor) if whole < 0 else whole // divisor, total)


@jit.kernel(
    (
        reads(t, 3),
        writes(t, 3),
        writes(types.int64 if t in jit.INDEX_TYPES else types.float64),
        SIZE,
        _BLOCK,
        SIZE,
    )
    for t in _TYPES
)
def _sum(values: Array, results: Array, sums: Array, part: int, block: Any, divisor: int) -> None:
    start, stop, first, last, column = block
    for outer in range(first, last):
        target = results[outer][part][column:]
        if values.shape[2] == 1:
            row, total = values[outer][start:stop], like(0, sums[0])
            for i in range(len(row)):
                total = add_in_any_order(total, row.flat[i])
            target[0] = _divided(total, divisor)
            continue
        for i in range(sums.size):
            sums[i] = 0
        for middle in range(start, stop):
            terms = values[outer][middle][column:]
            for i in range(sums.size):
                sums[i] += terms[i]
        for i in range(sums.size):
            target[i] = _divided(sums[i], divisor)


@jit.inlined_exactly
def _top(key: Any) -> Any:
    """The greatest integer of its type."""
    return like((1 << 31) - 1 if like(1 << 32, key) == 0 else (1 << 63) - 1, key)


@jit.inlined_exactly
def _rank(value: Any, flip: Any) -> Any:
    """A NaN beats everything. `flip` is -1 to turn the order round."""
    key = sort_key(value)
    return like(key ^ flip, key) if value == value else _top(key)


@jit.kernel(
    (reads(t, 3), writes(t, 3), writes(_key_type(t)), SIZE, _BLOCK, _key_type(t)) for t in _TYPES
)
def _extreme(values: Array, results: Array, keys: Array, part: int, block: Any, flip: Any) -> None:
    start, stop, first, last, column = block
    bottom = like(~_top(flip), flip)
    for outer in range(first, last):
        if values.shape[2] == 1:
            row, best = values[outer][start:stop], bottom
            for i in range(len(row)):
                best = larger(best, _rank(row.flat[i], flip))
            keys[0] = best
        else:
            for i in range(keys.size):
                keys[i] = bottom
            for middle in range(start, stop):
                terms = values[outer][middle][column:]
                for i in range(keys.size):
                    keys[i] = larger(keys[i], _rank(terms[i], flip))
        target = results[outer][part][column:]
        for i in range(keys.size):
            target[i] = from_sort_key(keys[i] ^ flip, target[i])


@jit.inlined_exactly
def _place_rank(value: Any) -> Any:
    """The two zeros tie, and so do a NaN and minus infinity."""
    if like(0.5, value) == 0:
        return sort_key(value)
    return sort_key(like(value + like(0, value), value) if value == value else like(-np.inf, value))


@jit.kernel((reads(t, 3), writes(types.int64, 2), writes(_key_type(t)), _BLOCK) for t in _TYPES)
def _arg_max(values: Array, places: Array, keys: Array, block: Any) -> None:
    _, count, first, last, column = block
    for outer in range(first, last):
        target = places[outer][column:]
        if values.shape[2] == 1:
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
        for i in range(keys.size):
            keys[i], target[i] = _place_rank(values[outer][0][column + i]), 0
        for middle in range(1, count):
            terms = values[outer][middle][column:]
            for i in range(keys.size):
                key = _place_rank(terms[i])
                target[i] = middle if key > keys[i] else target[i]
                keys[i] = larger(keys[i], key)
