"""Products of vectors, matrices and tensors."""

from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import cast
from gradwire._graph.rule_kit import dims, rank
from gradwire._numpy import dtypes
from gradwire._numpy.axes import (
    flat,
    integer,
    listed,
    moved_back,
    moved_last,
    one_axis,
    require_rank,
    some_axes,
    with_lengths,
)
from gradwire._numpy.einsum import Term, multiplied
from gradwire._numpy.reductions import sum_of
from gradwire._numpy.shapes import diagonal, with_rank
from gradwire._numpy.table import implements
from gradwire._shared.declarations.spec import require


@implements("matmul linalg.matmul")
def matmul(x1: Any, x2: Any, /) -> Expression:
    """A vector is a row on the left and a column on the right."""
    operands = dtypes.promoted([x1, x2])
    a, b = map(dtypes.countable, operands)
    row, column = rank(a) == 1, rank(b) == 1
    a, b = ops.expand_dims(a, 0) if row else a, ops.expand_dims(b, 1) if column else b
    product = (ops.batch_mat_mul_v2 if max(rank(a), rank(b)) > 2 else ops.mat_mul)(a, b)
    added = [-2] * row + [-1] * column
    return cast(ops.squeeze(product, axis=added) if added else product, operands[0].dtype)


@implements("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Expression:
    x, y = dtypes.promoted([a, b])
    if not isinstance(axes, (list, tuple)):
        count = integer("axes", axes)
        require(count >= 0, "axes", count, "0 or more")
        axes = range(-count, 0), range(count)
    require(len(axes) == 2, "axes", axes, "a count, or the axes of a and those of b")
    ours, theirs = (
        some_axes(listed(i), rank(z), "axes") for i, z in zip(axes, (x, y), strict=True)
    )
    require(len(ours) == len(theirs), "axes", axes, "as many of a as of b")
    partners, sizes = dict(zip(theirs, ours, strict=True)), dims(x)
    y = with_lengths("b", y, {j: sizes[i] for j, i in partners.items()})
    left = [f"a{i}" for i in range(rank(x))]
    right = [left[partners[j]] if j in partners else f"b{j}" for j in range(rank(y))]
    found = multiplied(Term(dtypes.countable(x), left), Term(dtypes.countable(y), right), ())
    return cast(found.tensor, x.dtype)


@implements("dot")
def _dot(a: Any, b: Any) -> Expression:
    x, y = dtypes.promoted([a, b])
    if not rank(x) or not rank(y):
        return x * y
    return matmul(x, y) if rank(y) <= 2 else _tensordot(x, y, (-1, -2))


@implements("inner")
def _inner(a: Any, b: Any, /) -> Expression:
    x, y = dtypes.promoted([a, b])
    return _tensordot(x, y, (-1, -1)) if rank(x) and rank(y) else x * y


@implements("vdot")
def _vdot(a: Any, b: Any, /) -> Expression:
    return matmul(*map(flat, dtypes.promoted([a, b])))


@implements("vecdot linalg.vecdot")
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Expression:
    x, y = (moved_last(z, [one_axis(axis, rank(z))]) for z in dtypes.promoted([x1, x2]))
    y = with_lengths("x2, with its axis last,", y, {rank(y) - 1: dims(x)[-1]})
    return sum_of(dtypes.widened(x) * dtypes.widened(y), -1).astype(x.dtype)


@implements("outer")
def _outer(a: Any, b: Any) -> Expression:
    x, y = map(flat, dtypes.promoted([a, b]))
    return x[:, None] * y


@implements("kron")
def _kron(a: Any, b: Any) -> Expression:
    x, y = dtypes.promoted([a, b])
    count = max(rank(x), rank(y))
    x, y = with_rank(x, count), with_rank(y, count)
    blocks = x[(slice(None), None) * count] * y[(None, slice(None)) * count]
    return ops.reshape(blocks, [m * n for m, n in zip(dims(x), dims(y), strict=True)])


@implements("cross linalg.cross", "Vectors of length 3.")
def _cross(a: Any, b: Any, *, axis: int = -1) -> Expression:
    operands = dtypes.promoted([a, b])
    x, y = (
        moved_last(with_lengths(name, z, {(i := one_axis(axis, rank(z))): 3}), [i])
        for name, z in zip("ab", map(dtypes.widened, operands), strict=True)
    )
    found = x[..., [1, 2, 0]] * y[..., [2, 0, 1]] - x[..., [2, 0, 1]] * y[..., [1, 2, 0]]
    return cast(moved_back(found, one_axis(axis, rank(found))), operands[0].dtype)


@implements("trace")
def _trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Expression:
    require_rank("a", dtypes.tensor(a), 2)
    return sum_of(diagonal(a, offset, axis1, axis2), -1, dtype)
