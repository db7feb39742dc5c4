"""Normalizations that use no moving statistics."""

from collections.abc import Sequence
from typing import Any, Literal

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype, product
from gradwire._onnx.operators.reductions import euclidean_norm
from gradwire._onnx.operators.shapes import padded, with_length
from gradwire._onnx.operators.table import Takes, Use, operator
from gradwire._onnx.tensors import Tensor, distinct_axes, quotient, vector
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.tensors import FLOAT32, FLOATS

# Any float: the statistics are computed in float32, or in float64 for inputs of that dtype.
_Stash = Literal[1, 10, 11, 16]
_FIRST_WITH_SCALE_BY_CHANNEL = 21


def _require_floats(x: Tensor, least_rank: int = 0) -> None:
    require(x.dtype in FLOATS, "the dtype of X", x.dtype.name, "a float")
    require(x.rank >= least_rank, "the rank of X", x.rank, f"{least_rank} or more")


def _axes_from(x: Tensor, axis: int) -> list[int]:
    _require_floats(x)
    return list(range(require_axis("axis", axis, x.rank), x.rank))


def _standardized(x: Expression, axes: list[int], epsilon: float) -> list[Expression]:
    """With a mean of 0 and a variance of 1. Then the mean that it had, and 1 over its deviation."""
    centered = x - (mean := ops.mean(x, axes, keep_dims=True))
    inverse = ops.rsqrt(ops.mean(ops.square(centered), axes, keep_dims=True) + epsilon)
    return [centered * inverse, mean, inverse]


@operator("LayerNormalization", Takes.TENSORS, widens=True)
def _layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    use: Use,
) -> list[Expression]:
    y, *statistics = _standardized(x.plain, _axes_from(x, axis), epsilon)
    y = y * scale.plain if bias is None else y * scale.plain + bias.plain
    return [y] if use.outputs == 1 else [y, *(as_dtype(found, FLOAT32) for found in statistics)]


@operator("RMSNormalization", Takes.TENSORS)
def _rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: _Stash = 1
) -> Tensor:
    axes, wide, gain = _axes_from(x, axis), x.widened.plain, scale.widened.plain
    y = wide * ops.rsqrt(ops.mean(ops.square(wide), axes, keep_dims=True) + epsilon)
    return Tensor(as_dtype(y, gain.dtype) * gain).rounded(scale.dtype)


def _scaled(y: Expression, scale: Tensor, bias: Tensor) -> Expression:
    """Along axis 1."""
    x = Tensor(y)

    def spread(given: Tensor, label: str) -> Expression:
        require(given.rank == 1, f"the rank of {label}", given.rank, "1")
        checked = with_length(given, 0, x.dims[1], label).stored
        return ops.reshape(checked, vector([x.dims[1], *[1] * (x.rank - 2)]))

    return y * spread(scale, "scale") + spread(bias, "the bias")


@operator("InstanceNormalization", Takes.TENSORS, widens=True)
def _instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Expression:
    _require_floats(x, 2)
    return _scaled(_standardized(x.plain, [*range(2, x.rank)], epsilon)[0], scale, bias)


@operator("GroupNormalization", Takes.TENSORS, widens=True)
def _group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: _Stash = 1,
    use: Use,
) -> Expression:
    _require_floats(x, 2)
    is_valid = num_groups > 0 and (x.shape[1] or 0) % num_groups == 0
    require(is_valid, "num_groups", num_groups, "a divisor of the count of channels")
    size = product([quotient(x.dims[1], num_groups), *x.dims[2:]])
    y = _standardized(ops.reshape(x.plain, vector([x.dims[0], num_groups, size])), [2], epsilon)[0]
    if use.opset < _FIRST_WITH_SCALE_BY_CHANNEL:
        return ops.reshape(_scaled(y, scale, bias), vector(x.dims))
    return _scaled(ops.reshape(y, vector(x.dims)), scale, bias)


def _root(squares: Expression) -> Expression:
    """With a gradient of 0 at 0, like PyTorch's norms."""
    is_zero = ops.equal(squares, 0)
    return ops.select_v2(is_zero, 0, ops.sqrt(ops.select_v2(is_zero, 1, squares)))


@operator("LpNormalization", Takes.TENSORS, limits="Zeros stay zeros.", widens=True)
def _lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    _require_floats(x)
    values, place = x.stored, x.place(axis)
    norm = (
        euclidean_norm(values, place) if p == 2 else ops.sum(ops.abs(values), place, keep_dims=True)
    )
    return x.like(ops.div_no_nan(values, norm))


@operator("MeanVarianceNormalization", Takes.TENSORS, widens=True)
def _mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    """The older function body subtracts two squares, which loses the variance of large values."""
    _require_floats(x)
    places = [*map(x.place, distinct_axes(axes, x.rank) or range(x.rank))]
    centered = x.stored - ops.mean(x.stored, places, keep_dims=True)
    deviation = _root(ops.mean(ops.square(centered), places, keep_dims=True))
    return x.like(centered / (deviation + epsilon))


@operator("LRN", Takes.TENSORS, widens=True)
def _lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    _require_floats(x, 2)
    require(size > 0, "size", size, "1 or more")
    order = x.channels_last
    y, dims = x.arranged(order), [x.dims[axis] for axis in order]
    if x.rank != 4 or size % 2 == 0:
        y = ops.reshape(y, vector([1, 1, product(dims[:-1]), dims[-1]]))
    if size % 2:
        attrs: dict[str, Any] = {"alpha": alpha / size, "beta": beta, "bias": bias}
        y = ops.lrn(y, depth_radius=size // 2, **attrs)
    else:
        # The op has only windows with a middle.
        squares = padded(Tensor(ops.square(y)), {3: (size // 2 - 1, size // 2)}, y.dtype.type(0))
        means = ops.avg_pool(squares.stored, [1, 1, 1, size], [1] * 4, "VALID", data_format="NCHW")
        y = y * ops.pow(bias + alpha * means, -beta)
    return Tensor(y if x.rank == 4 and size % 2 else ops.reshape(y, vector(dims)), order)
