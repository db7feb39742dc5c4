"""Floats are summed in float64. A long reduction is cut into parts, which are reduced again."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.tensors import FLOAT64, INT64, Array, DType
from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import INT32, Lanes, where
from gradwire_server.cpu.native import Local, count
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.elementwise.cpu_functions import as_type
from gradwire_server.ops.elementwise.cpu_reductions import ranked, unranked
from gradwire_server.ops.reductions.cpu_arg_max import BAND, find_greatest

# The running results of a row, and the columns and the rows that go at once.
_LANES, _COLUMNS, _ROWS = 16, 8, 4


class _Fold(NamedTuple):
    """Each term is lifted to the running result's dtype, and that result is lowered at the end."""

    dtype: DType
    first: int
    lift: Callable[[Lanes], Lanes]
    combine: Callable[[Lanes, Lanes], Lanes]
    lower: Callable[[Lanes], Lanes]


def total(space: Workspace, values: Array, output: Array, divisor: int) -> None:
    _reduce(space, "Sum", values, output, divisor)


def product(space: Workspace, values: Array, output: Array) -> None:
    _reduce(space, "Prod", values, output, 1)


def extreme(space: Workspace, values: Array, output: Array, least: bool) -> None:
    _reduce(space, "Min" if least else "Max", values, output, 1)


def arg_max(space: Workspace, values: Array, places: Array) -> None:
    _in_blocks(space, find_greatest, values.shape[1], values, places)


def _in_blocks(space: Workspace, kernel: Any, length: int, values: Array, *rest: Any) -> None:
    """A block is one band of one part of that length, at one place on the outer axis."""
    outer, terms, inner = values.shape
    blocks = outer * -(-terms // length) * -(-inner // BAND)
    space.launch(blocks, max(1, jit.STEP // (length * min(inner, BAND))), kernel, values, *rest)


def _reduce(space: Workspace, name: str, values: Array, output: Array, divisor: int) -> None:
    outer, terms, inner = values.shape
    length = min(terms, jit.STEP // min(inner, BAND))
    parts = -(-terms // length)
    results = output if parts == 1 else space.scratch((outer, parts, inner), values.dtype)
    sizes = terms, inner, length, parts, divisor if parts == 1 else 1
    _in_blocks(space, (_rows if inner == 1 else _columns)(name), length, values, results, *sizes)
    if parts > 1:
        _reduce(space, name, results, output, divisor)


def _fold(name: str, dtype: DType, divisor: Lanes) -> _Fold:
    if name in ("Max", "Min"):
        flip, keys = -(name == "Min"), np.dtype(f"i{dtype.itemsize}")
        bottom = -(1 << 8 * dtype.itemsize - 1)
        unrank = partial(unranked, dtype.kind == "f", flip)
        return _Fold(keys, bottom, partial(ranked, flip), lambda a, b: where(a > b, a, b), unrank)
    wide = FLOAT64 if dtype.kind == "f" else INT64

    def lower(result: Lanes) -> Lanes:
        by = as_type(divisor, result.element)
        return as_type(
            result / (by.spread(result.count) if result.count else by), stored_type(dtype)
        )

    combine = operator.add if name == "Sum" else operator.mul
    return _Fold(wide, name == "Prod", partial(as_type, element=stored_type(wide)), combine, lower)


@generated
def _rows(name: str, values: Memory, results: Memory, *numbers: Lanes) -> None:
    terms, _, length, parts, divisor, start, stop = numbers
    fold, code = _fold(name, values.dtype, divisor), start.code
    nothing = start.wrap(stored_type(fold.dtype)(None)).like(fold.first)
    outer, part = Local(start / parts), Local(start % parts)
    with count(start, stop) as block:
        row = values + (outer.get() * terms + part.get() * length)
        width = length.intrinsic("smin", terms - part.get() * length)
        whole, result = width & -_LANES, Local(nothing)
        with code.if_then((whole > 0).raw):
            running = Local(nothing.spread(_LANES))
            with count(start.like(0), whole, _LANES) as at:
                running.set(fold.combine(running.get(), fold.lift((row + at).load(_LANES))))
            lanes = [
                start.wrap(code.extract_element(running.get().raw, INT32(i))) for i in range(_LANES)
            ]
            while half := len(lanes) // 2:
                lanes = list(map(fold.combine, lanes[:half], lanes[half:]))
            result.set(lanes[0])
        with count(whole, width) as at:
            result.set(fold.combine(result.get(), fold.lift(row[at])))
        results[block] = fold.lower(result.get())
        is_last = part.get() + 1 == parts
        outer.set(where(is_last, outer.get() + 1, outer.get()))
        part.set(where(is_last, 0, part.get() + 1))


@generated
def _columns(name: str, values: Memory, results: Memory, *numbers: Lanes) -> None:
    terms, inner, length, parts, divisor, start, stop = numbers
    fold, zero, bands = _fold(name, values.dtype, divisor), start.like(0), (inner + BAND - 1) / BAND
    running = Memory.on_stack(start.code, fold.dtype, BAND)
    with count(start, stop) as block:
        outer, part, column = block / bands / parts, block / bands % parts, block % bands * BAND
        corner = values + ((outer * terms + part * length) * inner + column)
        height = length.intrinsic("smin", terms - part * length)
        width = (inner - column).intrinsic("smin", BAND)
        whole = width & -_COLUMNS

        def take(row: Lanes, rows: int, at: Lanes, left: Lanes | None) -> None:
            lines = [(corner + ((row + i) * inner + at)).load(_COLUMNS, left) for i in range(rows)]
            before = (running + at).load(_COLUMNS)
            (running + at).store(reduce(fold.combine, map(fold.lift, lines), before))

        with count(zero, width, _COLUMNS) as at:
            (running + at).store((running + at).load(_COLUMNS).like(fold.first))
        for first, end, rows in (zero, height & -_ROWS, _ROWS), (height & -_ROWS, height, 1):
            with count(first, end, rows) as row:
                with count(zero, whole, _COLUMNS) as at:
                    take(row, rows, at, None)
                with start.code.if_then((whole < width).raw):
                    take(row, rows, whole, width - whole)
        target = results + (block / bands * inner + column)
        with count(zero, width, _COLUMNS) as at:
            (target + at).store(fold.lower((running + at).load(_COLUMNS)), width - at)
