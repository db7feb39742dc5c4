"""Linear systems and factors of square matrices, which are computed in float64 as in NumPy."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations.determinants import as_matrices, square_shape
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Cost, Example, Input, Op, Ops, Output, Use
from gradwire._shared.declarations.products import PRODUCTS_PER_ELEMENT
from gradwire._shared.declarations.spec import (
    PartialShape,
    Spec,
    agree,
    broadcast,
    require_rank,
    wrong_shape,
)
from gradwire._shared.tensors import FLOAT32, FLOAT64, Array

_DTYPES = FLOAT32, FLOAT64
_MATRICES = [Input("input", "[..., n, n].")]
_SYSTEMS = [
    Input("matrix", "[..., n, n]."),
    Input("rhs", "[..., n, k]. The leading dimensions of the two broadcast."),
]
_SOLUTIONS = [Output("output", "[..., n, k].")]
_ADJOINT = Attr("adjoint", False, "Whether each matrix is transposed first.")
# Batches and sides. A GPU takes the last one by itself, with other routines.
_AWKWARD = ((2, 3), 2), ((), 5), ((3,), 1), ((2,), 0), ((0,), 3), ((), 33)
_TYPICAL_SIDE = 8


def _solution_shape(u: Use) -> PartialShape:
    *batch, rows, columns = square_shape("matrix", u.matrix)
    side = columns if rows is None else rows
    require_rank("rhs", u.rhs, 2, or_more=True)
    if not agree(side, u.rhs.shape[-2]):
        wanted = f"{side} rows like"
    elif (both := broadcast(tuple(batch), u.rhs.shape[:-2])) is None:
        wanted = "batch dimensions that broadcast with those of"
    else:
        return (*both, u.rhs.shape[-2] if side is None else side, u.rhs.shape[-1])
    raise wrong_shape("rhs", u.rhs, f"{wanted} matrix, which has shape {list(u.matrix.shape)}")


def _transposed(ops: Ops, x: Any) -> Any:
    *batch, rows, columns = range(ops.rank(x))
    return ops.transpose(x, [*batch, columns, rows])


def _depths(ops: Ops, x: Any) -> Any:
    """How far below the diagonal each place of a matrix is."""
    places = ops.range(np.int64(0), ops.dims(x)[-1], 1)
    return ops.expand_dims(places, 1) - places


def _by_matrix(ops: Ops, u: Use, by_rhs: Any) -> Any:
    left, right = (u.output, by_rhs) if u.adjoint else (by_rhs, u.output)
    return ops.batch_mat_mul_v2(-left, right, adj_y=True)


def _solve_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    by_rhs = ops.matrix_solve(u.matrix, g, adjoint=not u.adjoint)
    return {"matrix": _by_matrix(ops, u, by_rhs), "rhs": by_rhs}


def _triangular_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    by_rhs = ops.matrix_triangular_solve(u.matrix, g, lower=u.lower, adjoint=not u.adjoint)
    depths = _depths(ops, u.matrix)
    is_read = depths >= 0 if u.lower else depths <= 0
    return {"matrix": ops.select_v2(is_read, _by_matrix(ops, u, by_rhs), 0), "rhs": by_rhs}


def _inverse_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    right = ops.batch_mat_mul_v2(g, u.output, adj_x=u.adjoint, adj_y=not u.adjoint)
    return {"input": ops.batch_mat_mul_v2(u.output, -right, adj_x=not u.adjoint)}


def _cholesky_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    depths, product = _depths(ops, u.output), ops.batch_mat_mul_v2(u.output, g, adj_x=True)
    middle = ops.select_v2(depths > 0, product, ops.select_v2(depths == 0, product * 0.5, 0))
    half = ops.matrix_triangular_solve(u.output, middle, adjoint=True)
    whole = ops.matrix_triangular_solve(u.output, _transposed(ops, half), adjoint=True)
    return {"input": (whole + _transposed(ops, whole)) * 0.5}


def _log_determinant_gradient(ops: Ops, u: Use, _: Any, g: Any) -> dict[str, Any]:
    if g is None:
        return {}
    # A singular matrix has no slope, but must not fail the others of its batch.
    is_singular = as_matrices(ops, u.sign) == 0
    identity = ops.cast(_depths(ops, u.input) == 0, u.input.dtype)
    inverse = ops.matrix_inverse(ops.select_v2(is_singular, identity, u.input), adjoint=True)
    slope = ops.select_v2(is_singular, math.nan, inverse)
    return {"input": ops.mul_no_nan(slope, as_matrices(ops, g))}


def _screened(x: Array) -> tuple[Array, Array]:
    """The matrices with the identity for any that is not finite, and NaN for those, or else 0."""
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    return np.where(is_finite, x, np.eye(x.shape[-1])), np.where(is_finite, 0, np.nan)


def _solutions(matrix: Array, rhs: Array, adjoint: bool) -> Any:
    matrix, spoilers = _screened(matrix.swapaxes(-1, -2) if adjoint else matrix)
    # NumPy 1 would take a matrix of lower rank for a stack of vectors.
    found = np.linalg.solve(matrix, rhs.reshape((1,) * (matrix.ndim - rhs.ndim) + rhs.shape))
    return np.where(np.isfinite(rhs).all(-2, keepdims=True), found + spoilers, np.nan)


def _cholesky(u: Use) -> Any:
    matrices, spoilers = _screened(np.tril(u.input))
    return np.linalg.cholesky(matrices) + spoilers


def _log_determinants(u: Use) -> list[Any]:
    matrices, spoilers = _screened(u.input)
    return [part + spoilers[..., 0, 0] for part in np.linalg.slogdet(matrices)]


def _dominant(draw: Draw, *batch: int, side: int) -> Array:
    """Its diagonal outweighs the rest, so that it and both its triangles are far from singular."""
    diagonal = draw.random.choice([-2, 2], (*batch, 1, side)) * np.eye(side)
    return draw.of(diagonal + draw(*batch, side, side) / (2 * math.sqrt(side + 4)))


def _regular(draw: Draw, *batch: int, side: int) -> Array:
    """Its rows must be swapped."""
    return _dominant(draw, *batch, side=side)[..., draw.random.permutation(side), :].copy()


def _positive_definite(draw: Draw, *batch: int, side: int) -> Array:
    root = _dominant(draw, *batch, side=side)
    return root @ root.swapaxes(-1, -2)


def _stacks(make: Callable[..., Array], draw: Draw) -> Iterator[Array]:
    for batch, side in (((max(1, draw.size // _TYPICAL_SIDE**2),), _TYPICAL_SIDE), *_AWKWARD):
        yield make(draw, *batch, side=side)


def _examples(make: Callable[..., Array], draw: Draw) -> Iterator[Example]:
    return ({"input": matrices} for matrices in _stacks(make, draw))


def _inverse_examples(draw: Draw) -> Iterator[Example]:
    yield from _examples(_regular, draw)
    yield {"input": _regular(draw, 2, side=3), "adjoint": True}


def _solve_examples(make: Callable[..., Array], draw: Draw) -> Iterator[Example]:
    for matrix in _stacks(make, draw):
        yield {"matrix": matrix, "rhs": draw(*matrix.shape[:-1], 3)}
    for batch, side, columns in (((2,), 4, 1), ((), 33, 2), ((), 2, 0)):
        matrix = make(draw, *batch, side=side)
        yield {"matrix": matrix, "rhs": draw(*batch, side, columns), "adjoint": True}


def _triangular_examples(draw: Draw) -> Iterator[Example]:
    yield from _solve_examples(_dominant, draw)
    for turn, (first, second) in enumerate((((), (2,)), ((2, 1), (3,)), ((2,), ()))):
        inputs = {"matrix": _dominant(draw, *first, side=3), "rhs": draw(*second, 3, 2)}
        yield inputs | {"lower": False, "adjoint": turn == 1}
    yield {"matrix": _dominant(draw, side=33), "rhs": draw(33, 1), "lower": False}


def _cost(matrices: int, solutions: int, side: int | None, is_factored: bool = True) -> Cost:
    """By the elements of each. Both are laid out by columns in float64, and back again."""
    products = (matrices * is_factored // 3 + solutions) * (side or 0)
    return Cost(24 * (matrices + solutions), 4 * matrices + products // PRODUCTS_PER_ELEMENT)


def _solve_cost(is_factored: bool, u: Use) -> Cost:
    solutions = Spec(FLOAT64, _solution_shape(u))
    side = solutions.shape[-2] or 0
    matrices = solutions.size // (solutions.shape[-1] or 1) * side
    is_shared = u.matrix.size == side**2
    return _cost(side**2 if is_shared else matrices, solutions.size, side, is_factored)


OPS = [
    Op(
        "MatrixSolve",
        "The x for which `matrix @ x` is `rhs`. A singular matrix is an error.",
        _SYSTEMS,
        _SOLUTIONS,
        attrs=[_ADJOINT],
        dtypes=_DTYPES,
        shape=_solution_shape,
        gradient=_solve_gradient,
        examples=partial(_solve_examples, _regular),
        reference=lambda u: _solutions(u.matrix, u.rhs, u.adjoint),
        cost=partial(_solve_cost, True),
        broadcasts=True,
    ),
    Op(
        "MatrixTriangularSolve",
        "MatrixSolve for one triangle of each matrix. A 0 on the diagonal is an error.",
        _SYSTEMS,
        _SOLUTIONS,
        attrs=[Attr("lower", True, "Whether the lower triangle is read, or the upper."), _ADJOINT],
        dtypes=_DTYPES,
        shape=_solution_shape,
        gradient=_triangular_gradient,
        examples=_triangular_examples,
        reference=lambda u: _solutions(
            (np.tril if u.lower else np.triu)(u.matrix), u.rhs, u.adjoint
        ),
        cost=partial(_solve_cost, False),
        broadcasts=True,
    ),
    Op(
        "MatrixInverse",
        "The inverse of each matrix. A singular one is an error.",
        _MATRICES,
        [Output("output", "Shaped like input.")],
        attrs=[_ADJOINT],
        dtypes=_DTYPES,
        shape=lambda u: square_shape("input", u.input),
        gradient=_inverse_gradient,
        examples=_inverse_examples,
        reference=lambda u: _solutions(u.input, np.eye(u.input.shape[-1]), u.adjoint),
        cost=lambda u: _cost(u.input.size, u.input.size, u.input.shape[-1]),
    ),
    Op(
        "Cholesky",
        """The lower triangular L for which `L @ L.T` is each symmetric matrix.

        Only the lower triangle is read, and the gradient is symmetric. A matrix that is not
        positive definite is an error.
        """,
        _MATRICES,
        [Output("output", "Shaped like input, with zeros above the diagonal.")],
        dtypes=_DTYPES,
        shape=lambda u: square_shape("input", u.input),
        gradient=_cholesky_gradient,
        examples=partial(_examples, _positive_definite),
        reference=_cholesky,
        cost=lambda u: _cost(u.input.size, 0, u.input.shape[-1]),
    ),
    Op(
        "LogMatrixDeterminant",
        "The sign of each matrix's determinant, and the logarithm of its absolute value.",
        _MATRICES,
        [
            Output("sign", "Shaped like input, without its last two axes. 0 if it is singular."),
            Output("log_abs_determinant", "Like sign. Minus infinity if it is singular."),
        ],
        dtypes=_DTYPES,
        shape=lambda u: [square_shape("input", u.input)[:-2]] * 2,
        gradient=_log_determinant_gradient,
        examples=partial(_examples, _regular),
        reference=_log_determinants,
        cost=lambda u: _cost(u.input.size, 0, u.input.shape[-1]),
    ),
]
