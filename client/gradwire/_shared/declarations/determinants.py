"""Determinants of square matrices."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Cost, Example, Input, Op, Ops, Output, Use
from gradwire._shared.declarations.spec import PartialShape, Spec, agree, require_rank, wrong_shape
from gradwire._shared.tensors import Array

_MATRICES = [Input("input", "[..., n, n].")]


def square_shape(name: str, matrices: Spec) -> PartialShape:
    require_rank(name, matrices, 2, or_more=True)
    if not agree(*matrices.shape[-2:]):
        raise wrong_shape(name, matrices, "square matrices on the last two axes")
    return matrices.shape


def as_matrices(ops: Ops, x: Any) -> Any:
    return ops.expand_dims(ops.expand_dims(x, -1), -1)


def _determinant_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    return {"input": ops.mul_no_nan(ops.matrix_cofactors(u.input), as_matrices(ops, g))}


def _cofactors_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    along = u.output * ops.sum(u.output * g, [-2, -1], keep_dims=True)
    across = ops.batch_mat_mul_v2(u.output, g, adj_y=True) @ u.output
    return {"input": (along - across) / as_matrices(ops, ops.matrix_determinant(u.input))}


def _determinants(x: Array) -> Array:
    return np.where(np.isfinite(x).all((-2, -1)), np.linalg.det(x.astype("f8")), np.nan)


def _cofactors(u: Use) -> Array:
    found = np.empty(u.input.shape)
    for i, j in np.ndindex(u.input.shape[-2:]):
        minor = np.delete(np.delete(u.input, i, -2), j, -1)
        found[..., i, j] = (-1) ** (i + j) * _determinants(minor)
    return np.where(np.isfinite(u.input).all((-2, -1), keepdims=True), found, np.nan)


def _examples(draw: Draw) -> Iterator[Example]:
    for shape in ((max(1, draw.size // 16), 4, 4), (2, 3, 2, 2), (5, 5), (3, 1, 1), (2, 0, 0)):
        yield {"input": draw(*shape)}


def _cost(u: Use) -> Cost:
    return Cost(32 * u.input.size, u.input.size * (4 + (u.input.shape[-1] or 0)))


OPS = [
    Op(
        "MatrixDeterminant",
        "The determinant of each matrix, computed in float64. An infinity in one gives NaN.",
        _MATRICES,
        [Output("output", "Shaped like input, without its last two axes.")],
        shape=lambda u: square_shape("input", u.input)[:-2],
        gradient=_determinant_gradient,
        examples=_examples,
        reference=lambda u: _determinants(u.input),
        cost=_cost,
    ),
    Op(
        "MatrixCofactors",
        """The derivative of each matrix's determinant by its elements, also where it is singular.

        Its own gradient divides by the determinant, and so is not finite there.
        """,
        _MATRICES,
        [Output("output", "Shaped like input.")],
        shape=lambda u: square_shape("input", u.input),
        gradient=_cofactors_gradient,
        examples=_examples,
        reference=_cofactors,
        cost=_cost,
        own=True,
    ),
]
