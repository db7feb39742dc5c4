"""A small matrix is one call of LAPACK. A large one is factored a panel of columns at a time, so
that the workers can share it and its call can be cancelled.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import FLOAT64, INT32, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import FLAG, SIZE, reads, writes
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.linear_algebra.cpu_lapack import address, call

_PANEL = 128
# In elements: the cost of a bare call of the library. And the products that cost as much as one.
_CALL_COST, _PRODUCTS_PER_ELEMENT = 512, 8
_STACK, _PIVOTS, _VECTOR = writes(types.float64, 3), writes(types.int32, 2), writes(types.float64)
_LEFT, _RIGHT, _LOWER, _UPPER, _PLAIN, _TRANSPOSED, _UNIT, _NOT_UNIT = np.frombuffer(
    b"LRLUNTUN", np.uint8
)


def screen(space: Workspace, stack: Array, triangle: int) -> Array:
    spoilers: Array = space.scratch((len(stack),), FLOAT64)
    space.launch(len(stack), max(1, jit.STEP // stack[0].size), _screen, stack, spoilers, triangle)
    return spoilers


def factor(space: Workspace, stack: Array) -> Array:
    count, side, _ = stack.shape
    pivots: Array = space.scratch((count, side), INT32)
    updates = [address(name) for name in ("dlaswp", "dtrsm", "dgemm")]
    step = _step(side * min(side, _PANEL) ** 2)
    for first in range(0, side, _PANEL):
        space.launch(count, step, _factor_panel, address("dgetrf"), stack, pivots, first)
        if side > _PANEL:
            space.launch(count * _panels(side), step, _eliminate, *updates, stack, pivots, first)
    return pivots


def cholesky(space: Workspace, stack: Array, refusal: Callable[[int], Exception]) -> None:
    count, side, _ = stack.shape
    failures, step = space.scratch((count,), INT32), _step(side * min(side, _PANEL) ** 2)
    for first in range(0, side, _PANEL):
        space.launch(count, step, _root_of_corner, address("dpotrf"), stack, failures, first)
        if first + _PANEL < side:
            for routine, kernel in (("dtrsm", _divide_panel), ("dgemm", _subtract_panel)):
                space.launch(count * _panels(side), step, kernel, address(routine), stack, first)
    try:
        space.launch(count, jit.STEP, _require_zeros, failures)
    except IndexError:
        raise refusal(int(np.argmax(failures != 0))) from None


def require_diagonal(space: Workspace, stack: Array, refusal: Callable[[int], Exception]) -> None:
    try:
        space.launch(len(stack), max(1, jit.STEP // stack.shape[1]), _require_diagonal, stack)
    except IndexError:
        raise refusal(int(np.argmin(stack.diagonal(0, 1, 2).all(1)))) from None


def solve(space: Workspace, stack: Array, pivots: Array, columns: Array, adjoint: bool) -> None:
    _by_panels(space, _solve, "dgetrs", stack, columns, pivots, adjoint)


def solve_triangular(
    space: Workspace, stack: Array, columns: Array, is_lower: bool, adjoint: bool
) -> None:
    _by_panels(space, _solve_triangular, "dtrsm", stack, columns, is_lower, adjoint)


def log_determinants(space: Workspace, stack: Array, pivots: Array, *vectors: Array) -> None:
    step = max(1, jit.STEP // (32 * stack.shape[1]))
    space.launch(len(stack), step, _log_determinants, stack, pivots, *vectors)


def _by_panels(
    space: Workspace, kernel: Any, routine: str, stack: Array, columns: Array, *rest: Any
) -> None:
    count, width, side = columns.shape
    size, step = count * _panels(width), _step(side**2 * min(width, _PANEL))
    space.launch(size, step, kernel, address(routine), stack, columns, *rest)


def _panels(columns: int) -> int:
    return -(-columns // _PANEL)


def _step(products: int) -> int:
    return max(1, jit.STEP // (_CALL_COST + products // _PRODUCTS_PER_ELEMENT))


@jit.inlined_exactly
def _panel_at(stack: Array, number: int) -> tuple[int, int, int]:
    """Its matrix, its first column and its width."""
    columns = stack.shape[1]
    at, panel = divmod(number, -(-columns // _PANEL))
    return at, panel * _PANEL, min(_PANEL, columns - panel * _PANEL)


@jit.shared([(_STACK, _VECTOR, SIZE)])
def _screen(stack: Array, spoilers: Array, triangle: int, start: int, stop: int) -> None:
    _, columns, rows = stack.shape
    for at in range(start, stop):
        a, is_finite = stack[at], True
        for j in range(columns):
            for i in range(rows):
                a[j, i] = a[j, i] if (i - j) * triangle >= 0 else 0.0
                is_finite &= abs(a[j, i]) < math.inf
        spoilers[at] = 0.0 if is_finite else math.nan
        for j in range(0 if is_finite else columns):
            for i in range(rows):
                a[j, i] = i == j


@jit.shared([(SIZE, _STACK, _PIVOTS, SIZE)])
def _factor_panel(
    getrf: int, stack: Array, pivots: Array, first: int, start: int, stop: int
) -> None:
    side = stack.shape[1]
    width = min(_PANEL, side - first)
    for at in range(start, stop):
        call(getrf, (side - first, width, stack[at, first, first:], side, pivots[at, first:], 0))
        for j in range(first, first + width):
            pivots[at, j] += first


@jit.shared([(SIZE, SIZE, SIZE, _STACK, _PIVOTS, SIZE)])
def _eliminate(
    laswp: int, trsm: int, gemm: int, stack: Array, pivots: Array, first: int, start: int, stop: int
) -> None:
    """Every other panel follows the swaps of the one just factored. Later ones lose its part."""
    side = stack.shape[1]
    end = min(side, first + _PANEL)
    for number in range(start, stop):
        at, own, width = _panel_at(stack, number)
        a = stack[at]
        if own != first:
            call(laswp, (width, a[own], side, first + 1, end, pivots[at], 1))
        if own > first:
            corner, top = (a[first, first:], side), (a[own, first:], side)
            call(trsm, (_LEFT, _LOWER, _PLAIN, _UNIT, _PANEL, width, 1.0, *corner, *top))
            below, rest = (a[first, end:], side), (a[own, end:], side)
            call(gemm, (_PLAIN, _PLAIN, side - end, width, _PANEL, -1.0, *below, *top, 1.0, *rest))


@jit.shared([(SIZE, _STACK, writes(types.int32), SIZE)])
def _root_of_corner(
    potrf: int, stack: Array, failures: Array, first: int, start: int, stop: int
) -> None:
    side = stack.shape[1]
    width = min(_PANEL, side - first)
    for at in range(start, stop):
        if first == 0 or failures[at] == 0:
            call(potrf, (_LOWER, width, stack[at, first, first:], side, failures[at:]))


@jit.shared([(SIZE, _STACK, SIZE)])
def _divide_panel(trsm: int, stack: Array, first: int, start: int, stop: int) -> None:
    side = stack.shape[1]
    for number in range(start, stop):
        at, own, height = _panel_at(stack, number)
        if own > first:
            corner, rows = (stack[at, first, first:], side), (stack[at, first, own:], side)
            call(
                trsm, (_RIGHT, _LOWER, _TRANSPOSED, _NOT_UNIT, height, _PANEL, 1.0, *corner, *rows)
            )


@jit.shared([(SIZE, _STACK, SIZE)])
def _subtract_panel(gemm: int, stack: Array, first: int, start: int, stop: int) -> None:
    side = stack.shape[1]
    for number in range(start, stop):
        at, own, width = _panel_at(stack, number)
        if own > first:
            rows, rest = (stack[at, first, own:], side), (stack[at, own, own:], side)
            sizes = side - own, width, _PANEL
            call(gemm, (_PLAIN, _TRANSPOSED, *sizes, -1.0, *rows, *rows, 1.0, *rest))


@jit.shared([(reads(types.int32),)])
def _require_zeros(failures: Array, start: int, stop: int) -> None:
    for at in range(start, stop):
        if failures[at]:
            raise IndexError


@jit.shared([(_STACK,)])
def _require_diagonal(stack: Array, start: int, stop: int) -> None:
    for at in range(start, stop):
        for i in range(stack.shape[1]):
            if stack[at, i, i] == 0:
                raise IndexError


@jit.shared([(SIZE, _STACK, _STACK, _PIVOTS, FLAG)])
def _solve(
    getrs: int, stack: Array, columns: Array, pivots: Array, adjoint: bool, start: int, stop: int
) -> None:
    side, how = stack.shape[1], _TRANSPOSED if adjoint else _PLAIN
    for number in range(start, stop):
        at, own, width = _panel_at(columns, number)
        call(getrs, (how, side, width, stack[at], side, pivots[at], columns[at, own], side, 0))


@jit.shared([(SIZE, _STACK, _STACK, FLAG, FLAG)])
def _solve_triangular(
    trsm: int, stack: Array, columns: Array, is_lower: bool, adjoint: bool, start: int, stop: int
) -> None:
    side = stack.shape[1]
    how = _LEFT, _LOWER if is_lower else _UPPER, _TRANSPOSED if adjoint else _PLAIN, _NOT_UNIT
    for number in range(start, stop):
        at, own, width = _panel_at(columns, number)
        call(trsm, (*how, side, width, 1.0, stack[at], side, columns[at, own], side))


@jit.shared([(_STACK, _PIVOTS, _VECTOR, _VECTOR, _VECTOR)])
def _log_determinants(
    stack: Array, pivots: Array, spoilers: Array, signs: Array, logs: Array, start: int, stop: int
) -> None:
    for at in range(start, stop):
        sign, total = 1.0, 0.0
        for i in range(stack.shape[1]):
            pivot = stack[at, i, i]
            if pivot == 0:
                sign, total = 0.0, -math.inf
                break
            # Fortran counts rows from 1.
            sign = -sign if (pivot < 0) != (pivots[at, i] != i + 1) else sign
            total += math.log(abs(pivot))
        signs[at], logs[at] = sign + spoilers[at], total + spoilers[at]
