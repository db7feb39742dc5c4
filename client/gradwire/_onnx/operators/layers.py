"""Products, and softmax with its kin."""

from collections.abc import Callable
from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.operators.shapes import flattened
from gradwire._onnx.operators.table import OPERATORS, Flag, Operator, Takes, Use, operator
from gradwire._onnx.tensors import Tensor, vector
from gradwire._shared.declarations.spec import require, require_axis


def _matrices(x: Tensor, is_flipped: bool) -> tuple[Expression, bool]:
    """A product reads transposed matrices as they are."""
    order = list(range(x.rank))
    is_swapped = x.order[-1] == x.rank - 2
    if is_swapped:
        order[-2:] = order[:-3:-1]
    return x.arranged(order), is_swapped != is_flipped


def product_of(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Expression:
    (x, flip_x), (y, flip_y) = _matrices(a, flip_a), _matrices(b, flip_b)
    if a.rank == b.rank == 2:
        return ops.mat_mul(x, y, transpose_a=flip_x, transpose_b=flip_y)
    return ops.batch_mat_mul_v2(x, y, adj_x=flip_x, adj_y=flip_y)


@operator("MatMul", Takes.TENSORS)
def _mat_mul(a: Tensor, b: Tensor) -> Expression:
    return a.plain @ b.plain if min(a.rank, b.rank) < 2 else product_of(a, b)


@operator("Gemm", Takes.TENSORS, widens=True)
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Expression:
    require(b.rank == 2, "the rank of B", b.rank, "2")
    if a.rank < 2:
        y = a.plain @ b.arranged((1, 0) if transB else (0, 1))
    else:
        y = product_of(a, b, bool(transA), bool(transB))
    y = y if alpha == 1 else alpha * y
    if c is None or beta == 0:
        return y
    require(c.rank <= a.rank, "the rank of C", c.rank, f"at most {a.rank} like A")
    return y + (c.plain if beta == 1 else beta * c.plain)


def _softmax(builder: Callable[[Expression], Expression]) -> Operator:
    def normalize(x: Tensor, *, axis: int | None = None, use: Use) -> Any:
        usual = -1 if use.opset >= 13 else 1
        axis = require_axis("axis", usual if axis is None else axis, x.rank)
        if use.opset < 13 and axis != x.rank - 1:
            # All the axes from there on count as one.
            return ops.reshape(builder(flattened(x, axis)), vector(x.dims))
        order = *(other for other in x.order if other != axis), axis
        return Tensor(builder(x.arranged(order)), order)

    return Operator(normalize, Takes.TENSORS, widens=True)


OPERATORS |= {"Softmax": _softmax(ops.softmax), "LogSoftmax": _softmax(ops.log_softmax)}
