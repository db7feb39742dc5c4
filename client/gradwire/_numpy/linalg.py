"""Norms, and the functions of square matrices."""

import math
import numbers
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import cast
from gradwire._graph.rule_kit import dims, rank, shape_of
from gradwire._numpy import dtypes
from gradwire._numpy.axes import integer, require_rank, some_axes, with_lengths
from gradwire._numpy.elementwise import root
from gradwire._numpy.reductions import min_of
from gradwire._numpy.shapes import diagonal_numbers, matrix_transpose
from gradwire._numpy.table import implements, require_choice
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOAT64

_AT_ZERO = "The gradient at 0 is 0."
_SINGULAR = "A singular matrix fails the run."


class SlogdetResult(NamedTuple):
    sign: Expression
    logabsdet: Expression


def _vector_norm(x: Expression, order: Any, axes: list[int]) -> Expression:
    """It keeps the axes."""
    require(isinstance(order, numbers.Real), "ord", order, "a number for vectors")
    if order == 2:
        return root(ops.sum(ops.square(x), axes, keep_dims=True))
    sizes = ops.abs(x)
    if order == math.inf:
        return ops.maximum(ops.max(sizes, axes, keep_dims=True), 0)
    if order == -math.inf:
        return min_of(sizes, axes, keepdims=True)
    if order in (0, 1):
        return ops.sum(sizes if order else cast(x != 0, x.dtype), axes, keep_dims=True)
    # The slope of a power below 1 is infinite at 0.
    powers = ops.select_v2(x == 0, 0 if order > 0 else math.inf, sizes ** float(order))
    return root(ops.sum(powers, axes, keep_dims=True), float(order))


def _matrix_norm(x: Expression, order: Any, axes: list[int]) -> Expression:
    require_choice("ord", order, ("fro", 1, -1, math.inf, -math.inf))
    if order == "fro":
        return _vector_norm(x, 2, axes)
    summed, compared = axes if order in (1, -1) else axes[::-1]
    return _vector_norm(_vector_norm(x, 1, [summed]), math.copysign(math.inf, order), [compared])


def _norm_by(
    rule: Callable[..., Expression], value: Any, order: Any, axis: Any, keepdims: bool
) -> Expression:
    x = dtypes.floating(value)
    axes = some_axes(axis, rank(x))
    found = cast(rule(dtypes.widened(x), order, axes), x.dtype)
    return ops.squeeze(found, axis=axes) if axes and not keepdims else found


@implements("linalg.norm", f"{_AT_ZERO} For matrices, `ord` is not 2, -2 or 'nuc'.")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Expression:
    count = len(some_axes(axis, rank(dtypes.tensor(x))))
    is_plain = ord is None and axis is None
    require(is_plain or count in (1, 2), "the count of axes", count, "1 or 2")
    rule = _matrix_norm if count == 2 and ord is not None else _vector_norm
    return _norm_by(rule, x, 2 if ord is None else ord, axis, keepdims)


@implements("linalg.vector_norm", _AT_ZERO)
def _any_vector_norm(
    x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Expression:
    return _norm_by(_vector_norm, x, ord, axis, keepdims)


@implements("linalg.matrix_norm", "As `linalg.norm`.")
def _any_matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Expression:
    require_rank("x", dtypes.tensor(x), 2)
    return _norm_by(_matrix_norm, x, ord, (-2, -1), keepdims)


def _square(a: Any) -> Expression:
    x = dtypes.tensor(a)
    require_rank("a", x, 2)
    return with_lengths("a", x, {rank(x) - 1: dims(x)[-2]})


def _in_32_bits_or_more(builder: Callable[..., Expression], *values: Any) -> Expression:
    operands = dtypes.promoted(values, FLOAT64)
    return cast(builder(*map(dtypes.widened, operands)), operands[0].dtype)


@implements("linalg.det")
def _det(a: Any) -> Expression:
    return ops.matrix_determinant(dtypes.floating(a))


@implements("linalg.slogdet")
def _slogdet(a: Any) -> SlogdetResult:
    x = dtypes.floating(a)
    return SlogdetResult(*[cast(y, x.dtype) for y in ops.log_matrix_determinant(dtypes.widened(x))])


@implements("linalg.inv", _SINGULAR)
def _inv(a: Any) -> Expression:
    return _in_32_bits_or_more(ops.matrix_inverse, a)


@implements("linalg.solve", _SINGULAR)
def _solve(a: Any, b: Any) -> Expression:
    def solved(matrix: Expression, rhs: Expression) -> Expression:
        if rank(rhs) == 1:
            return ops.matrix_solve(matrix, rhs[:, None])[..., 0]
        return ops.matrix_solve(matrix, rhs)

    return _in_32_bits_or_more(solved, a, b)


@implements(
    "linalg.cholesky",
    "A matrix that is not positive definite fails the run. The gradient is symmetric.",
)
def _cholesky(a: Any, /, *, upper: bool = False) -> Expression:
    if upper:
        return matrix_transpose(_cholesky(matrix_transpose(a)))
    return _in_32_bits_or_more(ops.cholesky, a)


@implements("linalg.matrix_power")
def _matrix_power(a: Any, n: int) -> Expression:
    x, left = _square(a), abs(integer("n", n))
    if not left:
        side = dims(x)[-1]
        return ops.broadcast_to(cast(diagonal_numbers(side, side) == 0, x.dtype), shape_of(x))
    squares = [_inv(x) if n < 0 else x]
    for _ in range(left.bit_length() - 1):
        squares.append(squares[-1] @ squares[-1])
    return reduce(operator.matmul, [y for bit, y in enumerate(squares) if left >> bit & 1])
