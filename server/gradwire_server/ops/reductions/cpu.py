"""Floats are summed in float64. A long reduction is cut into parts, which are reduced again."""

from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import SIZE, reads, writes
from gradwire_server.cpu.scalars import (
    add_in_any_order,
    from_sort_key,
    larger,
    like,
    smaller,
    sort_key,
    zero_of_sum,
)
from gradwire_server.cpu.vectors import on_stack
from gradwire_server.device.interface import Workspace

_TYPES = (*jit.WIDE_FLOAT_TYPES, *jit.INDEX_TYPES)
# Columns whose running results stay in the L1 cache.
_BAND = 1024
_new_band = on_stack(_BAND)


def _in_blocks(space: Workspace, kernel: Any, length: int, values: Array, *rest: Any) -> None:
    """A block is one band of one part of that length, at one place on the outer axis."""
    outer, count, inner = values.shape
    blocks = outer * -(-count // length) * -(-inner // _BAND)
    space.launch(blocks, max(1, jit.STEP // (length * min(inner, _BAND))), kernel, values, *rest)


def _reduce(space: Workspace, values: Array, output: Array, kernel: Any, *options: int) -> None:
    """`options` has the kernel's option, if it takes one, in an early pass, and in the last one."""
    outer, count, inner = values.shape
    length = min(count, jit.STEP // min(inner, _BAND))
    parts = -(-count // length)
    results = output[:, None] if parts == 1 else space.scratch((outer, parts, inner), values.dtype)
    _in_blocks(
        space,
        kernel,
        length,
        values,
        results,
        length,
        *(options[1:] if parts == 1 else options[:1]),
    )
    if parts > 1:
        _reduce(space, results, output, kernel, *options)


def total(space: Workspace, values: Array, output: Array, divisor: int) -> None:
    _reduce(space, values, output, _sum, 1, divisor)


def product(space: Workspace, values: Array, output: Array) -> None:
    _reduce(space, values, output, _product)


def extreme(space: Workspace, values: Array, output: Array, least: bool) -> None:
    _reduce(space, values, output, _extreme, -least, -least)


def arg_max(space: Workspace, values: Array, places: Array) -> None:
    _in_blocks(space, _arg_max, values.shape[1], values, places)


@jit.inlined_exactly
def _locate(block: int, parts: int, inner: int) -> tuple[int, int, int]:
    """A block's place on the outer axis, its part, and its first column."""
    bands = (inner + _BAND - 1) // _BAND
    if parts * bands == 1:
        return block, 0, 0
    return block // bands // parts, block // bands % parts, block % bands * _BAND


@jit.inlined_exactly
def _divided(total: Any, divisor: int) -> Any:
    if divisor == 1:
        return total
    if like(0.5, total) != 0:
        return like(total / divisor, total)
    whole = np.int64(total)
    return like(-(-whole // divisor) if whole < 0 else whole // divisor, total)


@jit.shared((reads(t, 3), writes(t, 3), SIZE, SIZE) for t in _TYPES)
def _sum(values: Array, results: Array, length: int, divisor: int, start: int, stop: int) -> None:
    zero, inner = zero_of_sum(values), values.shape[2]
    sums = _new_band(zero)
    for block in range(start, stop):
        outer, part, column = _locate(block, results.shape[1], inner)
        rows = values[outer][part * length : (part + 1) * length]
        target, width = results[outer][part][column:], min(_BAND, inner - column)
        if inner == 1:
            total = zero
            for i in range(len(rows)):
                total = add_in_any_order(total, rows.flat[i])
            target[0] = _divided(total, divisor)
            continue
        for i in range(width):
            sums[i] = 0
        # Four rows to a pass over the sums.
        for at in range(0, len(rows) - 3, 4):
            a, b = rows[at][column:], rows[at + 1][column:]
            c, d = rows[at + 2][column:], rows[at + 3][column:]
            for i in range(width):
                sums[i] = sums[i] + a[i] + b[i] + c[i] + d[i]
        for at in range(len(rows) // 4 * 4, len(rows)):
            a = rows[at][column:]
            for i in range(width):
                sums[i] += a[i]
        for i in range(width):
            target[i] = _divided(sums[i], divisor)


@jit.shared((reads(t, 3), writes(t, 3), SIZE) for t in _TYPES)
def _product(values: Array, results: Array, length: int, start: int, stop: int) -> None:
    products, (_, count, inner) = _new_band(zero_of_sum(values)), values.shape
    for block in range(start, stop):
        outer, part, column = _locate(block, results.shape[1], inner)
        width = min(_BAND, inner - column)
        for i in range(width):
            products[i] = 1
        for at in range(part * length, min(count, (part + 1) * length)):
            for i in range(width):
                products[i] *= values[outer, at, column + i]
        for i in range(width):
            results[outer, part, column + i] = products[i]


@jit.inlined_exactly
def _top(key: Any) -> Any:
    """The greatest integer of its type."""
    return like((1 << 31) - 1 if like(1 << 32, key) == 0 else (1 << 63) - 1, key)


@jit.inlined_exactly
def _rank(value: Any, flip: Any) -> Any:
    """A NaN beats everything. `flip` is -1 to turn the order round."""
    key = sort_key(value)
    return like(key ^ flip, key) if value == value else _top(key)


@jit.shared((reads(t, 3), writes(t, 3), SIZE, SIZE) for t in _TYPES)
def _extreme(values: Array, results: Array, length: int, order: int, start: int, stop: int) -> None:
    sample, inner = values[0, 0, 0], values.shape[2]
    flip = like(order, sort_key(sample))
    keys, bottom = _new_band(flip), like(~_top(flip), flip)
    for block in range(start, stop):
        outer, part, column = _locate(block, results.shape[1], inner)
        rows = values[outer][part * length : (part + 1) * length]
        target, width = results[outer][part][column:], min(_BAND, inner - column)
        if inner == 1:
            # A NaN sorts to either end. A test for one in this loop would stop it vectorising.
            most, least = bottom, _top(flip)
            for i in range(len(rows)):
                key = sort_key(rows.flat[i])
                most, least = larger(most, key), smaller(least, key)
            ends = from_sort_key(most, sample), from_sort_key(least, sample)
            keys[0] = larger(_rank(ends[0], flip), _rank(ends[1], flip))
        else:
            for i in range(width):
                keys[i] = bottom
            for at in range(len(rows)):
                terms = rows[at][column:]
                for i in range(width):
                    keys[i] = larger(keys[i], _rank(terms[i], flip))
        for i in range(width):
            target[i] = from_sort_key(keys[i] ^ flip, sample)


@jit.inlined_exactly
def _place_rank(value: Any) -> Any:
    """The two zeros tie, and so do a NaN and minus infinity."""
    if like(0.5, value) == 0:
        return sort_key(value)
    return sort_key(like(value + like(0, value), value) if value == value else like(-np.inf, value))


@jit.shared((reads(t, 3), writes(types.int64, 2)) for t in _TYPES)
def _arg_max(values: Array, places: Array, start: int, stop: int) -> None:
    _, count, inner = values.shape
    keys = _new_band(sort_key(values[0, 0, 0]))
    for block in range(start, stop):
        outer, _, column = _locate(block, 1, inner)
        target, width = places[outer][column:], min(_BAND, inner - column)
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
