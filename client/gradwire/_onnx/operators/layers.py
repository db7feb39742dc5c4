"""Products and normalizations."""

from collections.abc import Callable
from typing import Any, Literal

from gradwire._base.tensors import FLOAT32, FLOATS
from gradwire._declarations.spec import require, require_axis
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.operators.fusing import standardized
from gradwire._onnx.operators.shapes import flattened
from gradwire._onnx.operators.table import OPERATORS, Flag, Operator, Takes, Use, operator
from gradwire._onnx.tensors import Tensor, vector


def _matrices(x: Tensor, is_flipped: bool) -> tuple[Expression, bool]:
    """A product reads transposed matrices as they are."""
    order = list(range(x.rank))
    is_swapped = x.order[-1] == x.rank - 2
    if is_swapped:
        order[-2:] = order[:-3:-1]
    return x.arranged(order), is_swapped != is_flipped


def _product(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Expression:
    (x, flip_x), (y, flip_y) = _matrices(a, flip_a), _matrices(b, flip_b)
    if a.rank == b.rank == 2:
        return ops.mat_mul(x, y, transpose_a=flip_x, transpose_b=flip_y)
    return ops.batch_mat_mul_v2(x, y, adj_x=flip_x, adj_y=flip_y)


@operator("MatMul", Takes.TENSORS)
def _mat_mul(a: Tensor, b: Tensor) -> Expression:
    return a.plain @ b.plain if min(a.rank, b.rank) < 2 else _product(a, b)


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
        y = _product(a, b, bool(transA), bool(transB))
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


@operator("LayerNormalization", widens=True)
def _layer_normalization(
    x: Expression,
    scale: Expression,
    bias: Expression | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> list[Expression]:
    require(x.dtype in FLOATS, "the dtype of X", x.dtype.name, "a float")
    axes = list(range(require_axis("axis", axis, len(x.shape)), len(x.shape)))
    y = standardized(x, axes[0], epsilon) * scale
    # These run only if the graph uses them.
    mean = ops.mean(x, axes, keep_dims=True)
    inverse = ops.rsqrt(ops.mean(ops.square(x - mean), axes, keep_dims=True) + epsilon)
    return [y if bias is None else y + bias, as_dtype(mean, FLOAT32), as_dtype(inverse, FLOAT32)]


@operator("LRN", Takes.TENSORS, limits="Rank 4 and an odd `size`.")
def _lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(size > 0 and size % 2, "size", size, "an odd number")
    require(x.rank == 4, "the rank of X", x.rank, "4")
    attrs: dict[str, Any] = {"alpha": alpha / size, "beta": beta, "bias": bias}
    y = ops.lrn(x.arranged(x.channels_last), depth_radius=size // 2, **attrs)
    return Tensor(y, x.channels_last)
