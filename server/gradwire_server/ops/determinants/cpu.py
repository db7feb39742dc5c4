from numba import types

from gradwire._shared.tensors import FLOAT64, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import FLAG, SIZE, writes
from gradwire_server.device.interface import Workspace


def eliminate(
    space: Workspace, matrices: Array, partners: Array, results: Array, gives_cofactors: bool
) -> None:
    count, side, _ = matrices.shape
    arguments = matrices, partners, space.scratch((count,), FLOAT64), results, gives_cofactors

    def take_steps(first: int, end: int) -> None:
        step = max(1, jit.STEP // ((end - first) * side**2))
        space.launch(count, step, _eliminate, *arguments, first, end)

    # A large matrix takes a few pivots at a time, so that its call can be cancelled.
    jit.in_order(space, side, take_steps, max(1, jit.SLICE // side**2))


@jit.helper
def _choose(a: Array, column_of: Array, row_of: Array) -> tuple[int, int, int]:
    """The next pivot's row and column, and the sign that its place gives."""
    row, column, best = -1, -1, 0.0
    for i in range(len(a)):
        for j in range(len(a) if column_of[i] < 0 else 0):
            if row_of[j] < 0 and (row < 0 or abs(a[i, j]) > best):
                row, column, best = i, j, abs(a[i, j])
    passed = 0
    for i in range(len(a)):
        passed += (i < row and column_of[i] < 0) + (i < column and row_of[i] < 0)
    return row, column, 1 - passed % 2 * 2


@jit.helper
def _sweep(a: Array, row: int, column: int, kept: float, divisor: float) -> None:
    for i in range(len(a)):
        if i != row:
            factor = a[i, column] / divisor
            for j in range(len(a)):
                a[i, j] = kept * a[i, j] - factor * a[row, j]
            a[i, column] = -factor
    a[row, column] = 1
    for j in range(len(a)):
        a[row, j] /= divisor


@jit.shared(
    [
        (
            *(writes(types.float64, 3), writes(types.int64, 3)),
            *(writes(types.float64), writes(types.float64, 2), FLAG, SIZE, SIZE),
        )
    ]
)
def _eliminate(
    matrices: Array,
    partners: Array,
    scales: Array,
    results: Array,
    gives_cofactors: bool,
    first: int,
    end: int,
    start: int,
    stop: int,
) -> None:
    side = matrices.shape[1]
    for at in range(start, stop):
        a, column_of, row_of = matrices[at], partners[at, 0], partners[at, 1]
        if first == 0:
            scales[at] = 1
            for i in range(side):
                column_of[i], row_of[i] = -1, -1
                # Anything that is not finite makes it NaN.
                for j in range(side):
                    scales[at] += 0 * a[i, j]
        for turn in range(first, end):
            row, column, sign = _choose(a, column_of, row_of)
            column_of[row], row_of[column], pivot = column, row, a[row, column]
            if turn < side - 1:
                scales[at] *= sign * pivot
                _sweep(a, row, column, 1.0, pivot if pivot != 0 else 1.0)
            elif gives_cofactors:
                _sweep(a, row, column, pivot, 1.0)
                for i in range(side):
                    for j in range(side):
                        results[at, i * side + j] = scales[at] * a[row_of[j], column_of[i]]
            else:
                results[at, 0] = scales[at] * pivot
