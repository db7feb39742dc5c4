"""Each op lays its matrices out as LAPACK and cuSOLVER take them: in float64, column by column.

So `stack[at, j, i]` is row i of column j. The libraries differ on what is not finite, so they never
see it: `screen` swaps such a matrix for the identity, and its spoiler, a NaN, is added at the end.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT64, Shape
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.formulas import OF_OP
from gradwire_server.ops.elementwise.kernels import cast_into, converted, evaluate
from gradwire_server.ops.faults import position_in
from gradwire_server.ops.shapes.kernels import copy, zeroed

# Which elements of a matrix are read: those whose row less their column, times this, is 0 or more.
_LOWER, _WHOLE, _UPPER = 1, 0, -1
_SINGULAR = "is singular, expected an invertible matrix"


def _by_columns(space: Workspace, x: DeviceArray, batch: Shape) -> DeviceArray:
    rows, columns = x.shape[-2:]
    stack = space.scratch((*batch, columns, rows), FLOAT64)
    with space.scratch_scope():
        copy(space, converted(space, x, FLOAT64).swapaxes(-1, -2), stack)
    return stack.reshape(-1, columns, rows)


def _result(space: Workspace, stack: DeviceArray, spoilers: DeviceArray) -> tuple[DeviceArray]:
    """There is a spoiler for each column or for each matrix."""
    output = space.result()
    *batch, rows, columns = output.shape
    spoiled = _sum(space, stack.reshape(spoilers.size, -1), spoilers.reshape(-1, 1))
    by_rows = converted(space, spoiled, output.dtype).reshape(*batch, columns, rows)
    return (copy(space, by_rows.swapaxes(-1, -2), output),)


def _sum(space: Workspace, x: DeviceArray, y: DeviceArray) -> DeviceArray:
    return evaluate(space, OF_OP["AddV2"], [x, y], space.scratch(x.shape, FLOAT64))


def _refusal(name: str, own: Shape, batch: Shape, fault: str, at: int) -> InvalidArgumentError:
    """For the matrix at that place of a batch, to which the input's own has been broadcast."""
    source = np.broadcast_to(np.arange(math.prod(own)).reshape(own), batch).flat[at]
    return InvalidArgumentError(f"{name}{position_in(own, int(source))} {fault}")


def _solve(
    space: Workspace, matrix: DeviceArray, rhs: DeviceArray, triangle: int, adjoint: bool
) -> tuple[DeviceArray]:
    output, device = space.result(), part("linear_algebra", space.kind)
    if output.size == 0:
        return (output,)
    own, side = matrix.shape[:-2], matrix.shape[-1]
    # A lone matrix is factored once, and takes the whole batch as its columns.
    batch = own if math.prod(own) == 1 else output.shape[:-2]
    stack = _by_columns(space, matrix, batch)
    columns = _by_columns(space, rhs, output.shape[:-2]).reshape(len(stack), -1, side)
    spoilers = _sum(
        space,
        device.screen(space, columns.reshape(-1, 1, side), _WHOLE).reshape(len(stack), -1),
        device.screen(space, stack, triangle).reshape(-1, 1),
    )
    if triangle == _WHOLE:
        pivots = device.factor(space, stack)
        device.require_diagonal(space, stack, partial(_refusal, "matrix", own, batch, _SINGULAR))
        device.solve(space, stack, pivots, columns, adjoint)
    else:
        fault = "has a 0 on its diagonal, expected an invertible matrix"
        device.require_diagonal(space, stack, partial(_refusal, "matrix", own, batch, fault))
        device.solve_triangular(space, stack, columns, triangle == _LOWER, adjoint)
    return _result(space, columns, spoilers)


def _inverse(space: Workspace, input: DeviceArray, attrs: Any) -> tuple[DeviceArray]:
    if input.size == 0:
        return (space.result(),)
    device, batch, side = part("linear_algebra", space.kind), input.shape[:-2], input.shape[-1]
    stack = _by_columns(space, input, batch)
    spoilers = device.screen(space, stack, _WHOLE)
    pivots = device.factor(space, stack)
    device.require_diagonal(space, stack, partial(_refusal, "input", batch, batch, _SINGULAR))
    columns = zeroed(space, space.scratch(stack.shape, FLOAT64))
    copy(space, space.upload(np.ones(())), columns.reshape(len(stack), -1)[:, :: side + 1])
    device.solve(space, stack, pivots, columns, attrs.adjoint)
    return _result(space, columns, spoilers)


def _cholesky(space: Workspace, input: DeviceArray, attrs: Any) -> tuple[DeviceArray]:
    if input.size == 0:
        return (space.result(),)
    device, batch = part("linear_algebra", space.kind), input.shape[:-2]
    stack = _by_columns(space, input, batch)
    spoilers = device.screen(space, stack, _LOWER)
    fault = "is not positive definite, expected every eigenvalue above 0"
    device.cholesky(space, stack, partial(_refusal, "input", batch, batch, fault))
    # Again, since the other triangle has served as scratch.
    return _result(space, stack, _sum(space, spoilers, device.screen(space, stack, _LOWER)))


def _log_determinant(space: Workspace, input: DeviceArray, attrs: Any) -> tuple[DeviceArray, ...]:
    outputs = space.result(0), space.result(1)
    if input.size == 0:
        return copy(space, space.upload(np.ones((), input.dtype)), outputs[0]), zeroed(
            space, outputs[1]
        )
    device, stack = part("linear_algebra", space.kind), _by_columns(space, input, input.shape[:-2])
    spoilers = device.screen(space, stack, _WHOLE)
    found = [space.scratch(spoilers.shape, FLOAT64) for _ in outputs]
    device.log_determinants(space, stack, device.factor(space, stack), spoilers, *found)
    for wide, output in zip(found, outputs, strict=True):
        cast_into(space, wide.reshape(output.shape), output)
    return outputs


KERNELS = {
    "MatrixSolve": lambda space, matrix, rhs, attrs: _solve(
        space, matrix, rhs, _WHOLE, attrs.adjoint
    ),
    "MatrixTriangularSolve": lambda space, matrix, rhs, attrs: _solve(
        space, matrix, rhs, _LOWER if attrs.lower else _UPPER, attrs.adjoint
    ),
    "MatrixInverse": _inverse,
    "Cholesky": _cholesky,
    "LogMatrixDeterminant": _log_determinant,
}
