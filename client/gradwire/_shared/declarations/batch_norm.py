"""Batch normalization. For each channel, over its n values, with r = 1 / sqrt(variance + epsilon):

 y = (x - mean) * r * scale + offset
dx = (g - sum(g) / n - (x - mean) * r^2 * sum(g * (x - mean)) / n) * r * scale, in training
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradwire._shared.declarations.activations import channel_axis
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import (
    Attr,
    Cost,
    Example,
    Input,
    Op,
    Ops,
    Output,
    Role,
    Use,
    attr_values,
)
from gradwire._shared.declarations.spec import PartialShape, require_rank, require_shape, same_shape
from gradwire._shared.tensors import INT64, compute_dtype

# What the kernels are made of, besides sums.
PARTS = {
    "square": "(x - mean) * (x - mean)",
    "moved": "(1 - factor) * old + factor * (new * correction)",
    "corrected": "new * correction",
    "gain": "scale / sqrt(variance + epsilon)",
    "y": "(x - mean) * gain + offset",
    "along": "g * (x - mean)",
    "slope": "along_sum / ((variance + epsilon) * n)",
    "share": "g_sum / n",
    "dx": "(g - share - (x - mean) * slope) * gain",
}

_EPSILON = Attr("epsilon", 1e-4, "Added to the variance.")
_DATA_FORMAT = Attr(
    "data_format",
    "NHWC",
    "Channels are axis 1 in those that start with NC, and otherwise the last axis.",
    ("NHWC", "NCHW", "NDHWC", "NCDHW"),
)
_IS_TRAINING = Attr("is_training", True, "Whether to use the batch's own mean and variance.")
_MOVING = "[channels]. It is ignored, and may be empty, in training with a factor of 1."


def _channels(u: Use, names: str) -> PartialShape:
    require_rank("x", u.x, 2, or_more=True)
    channels: PartialShape = (u.x.shape[channel_axis(u.x.rank, u.data_format)],)
    for name in names.split():
        channels = require_shape(name, getattr(u, name), channels, "to match the channels of x")
    return channels


def _shapes(u: Use) -> list[PartialShape]:
    reads_moving = not u.is_training or u.exponential_avg_factor != 1
    channels = _channels(u, "scale offset" + " mean variance" * reads_moving)
    return [u.x.shape, *[channels] * 4, ()]


def _grad_shapes(u: Use) -> list[PartialShape]:
    channels = _channels(u, "scale reserve_space_1 reserve_space_2")
    return [same_shape([("x", u.x), ("y_backprop", u.y_backprop)]), channels, channels, (0,), (0,)]


def _cost(u: Use) -> Cost:
    widened = 12 * u.x.size if u.x.dtype.itemsize == 2 else 0
    return Cost(widened + u.x.nbytes // 16 + 8 * u.scale.nbytes, 4 * u.x.size)


class _Channels:
    """For gradient rules: moves between tensors like x and vectors, in the type computed in."""

    def __init__(self, ops: Ops, u: Use) -> None:
        self._ops, self.dtype, rank = ops, u.scale.dtype, ops.rank(u.x)
        axis = channel_axis(rank, u.data_format)
        self._others = [other for other in range(rank) if other != axis]
        self._trailing = [1] * (rank - 1 - axis)
        dims = ops.dims(u.x)
        size = ops.product([dims[other] for other in self._others])
        self.count = ops.cast(ops.maximum(size, INT64.type(1)), self.dtype)
        self.centered = self.wide(u.x) - self.spread(u.reserve_space_1)
        self.root = ops.rsqrt(u.reserve_space_2 + u.epsilon)

    def wide(self, x: Any) -> Any:
        return self._ops.as_dtype(x, self.dtype)

    def spread(self, vector: Any) -> Any:
        if not self._trailing:
            return vector
        return self._ops.reshape(vector, [*self._ops.dims(vector), *self._trailing])

    def total(self, x: Any) -> Any:
        return self._ops.sum(x, self._others)


def _gradient(ops: Ops, u: Use, g: Any, *statistics: Any) -> dict[str, Any]:
    terms: dict[str, list[Any]] = {x: [] for x in ("x", "scale", "offset", "mean", "variance")}
    by = _Channels(ops, u)
    if g is not None:
        reserves = u.reserve_space_1, u.reserve_space_2, u.reserve_space_3
        attrs = attr_values(u, [_EPSILON, _DATA_FORMAT, _IS_TRAINING])
        found = ops.fused_batch_norm_grad_v3(g, u.x, u.scale, *reserves, **attrs)
        for name, gradient in zip(terms, found[:3], strict=False):
            terms[name].append(gradient)
        if not u.is_training:
            terms["mean"].append(-u.scale * by.root * found.offset_backprop)
            terms["variance"].append(-0.5 * u.scale * by.root * by.root * found.scale_backprop)
    factor = u.exponential_avg_factor
    # Those for batch_mean and batch_variance, then for the same two as the op used them.
    for number, flowing in enumerate(statistics[:4]):
        name, is_moved = ("mean", "variance")[number % 2], number < 2
        if flowing is None:
            continue
        if not u.is_training:
            terms[name].append(flowing)
            continue
        if is_moved and factor != 1:
            terms[name].append((1 - factor) * flowing)
        count = ops.maximum(by.count - 1, 1) if is_moved and name == "variance" else by.count
        share = by.spread(flowing * (factor if is_moved else 1) / count)
        if name == "mean":
            share = ops.broadcast_to(share, ops.shape_of(u.x))
        terms["x"].append(
            ops.as_dtype(share if name == "mean" else 2 * share * by.centered, u.x.dtype)
        )
    return {name: x[0] if len(x) == 1 else ops.add_n(x) for name, x in terms.items() if x}


def _second_gradient(ops: Ops, u: Use, v: Any, a: Any, b: Any, *_: Any) -> dict[str, Any]:
    """The mean and the variance count as inputs: the forward op's rule takes them back to x."""
    by = _Channels(ops, u)
    v = by.wide(ops.zeros_like(u.x) if v is None else v)
    a, b = (ops.zeros_like(u.scale) if x is None else x for x in (a, b))
    g, centered, r = by.wide(u.y_backprop), by.centered, by.root
    # What the batch's own statistics take out of x_backprop, for each of their terms.
    share = (1 if u.is_training else 0) / by.count
    along, v_sum = by.total(g * centered), share * by.total(v)
    v_along = share * r * r * by.total(v * centered)
    direct = by.total(v * g) - v_sum * by.total(g)
    for_along, gain = by.spread(r * (a - u.scale * v_along)), u.scale * r
    for_g = by.spread(gain) * v + for_along * centered + by.spread(b - gain * v_sum)
    for_x = for_along * g - by.spread(share * gain * r * r * along) * v
    for_r = u.scale * (direct - 3 * v_along * along) + a * along
    return {
        "y_backprop": ops.as_dtype(for_g, u.x.dtype),
        "x": ops.as_dtype(for_x, u.x.dtype),
        "scale": r * (direct - v_along * along),
        "reserve_space_1": -by.total(for_x),
        "reserve_space_2": -0.5 * r * r * r * for_r,
    }


def _as_columns(u: Use, x: Any) -> Any:
    """One row for each of the n values."""
    moved = np.moveaxis(x.astype("f8"), channel_axis(x.ndim, u.data_format), -1)
    return moved.reshape(np.prod(moved.shape[:-1]), moved.shape[-1])


def _like_x(u: Use, columns: Any) -> Any:
    axis = channel_axis(u.x.ndim, u.data_format)
    return np.moveaxis(columns.reshape(np.moveaxis(u.x, axis, -1).shape), -1, axis)


def _reference(u: Use) -> tuple[Any, ...]:
    x, factor = _as_columns(u, u.x), u.exponential_avg_factor
    moved = used = u.mean, u.variance
    if u.is_training:
        mean = x.sum(0) / len(x)
        variance = np.square(x - mean).sum(0) / len(x)
        used, own = (mean, variance), (mean, variance * len(x) / max(1, len(x) - 1))
        pairs = zip(moved, own, strict=True)
        moved = (
            own if factor == 1 else tuple((1 - factor) * old + factor * new for old, new in pairs)
        )
    y = (x - used[0]) * (u.scale / np.sqrt(used[1] + u.epsilon)) + u.offset
    return _like_x(u, y), *moved, *used, 0


def _grad_reference(u: Use) -> tuple[Any, ...]:
    g, centered = _as_columns(u, u.y_backprop), _as_columns(u, u.x) - u.reserve_space_1
    r, along = 1 / np.sqrt(u.reserve_space_2 + u.epsilon), (g * centered).sum(0)
    rest = g - g.sum(0) / len(g) - centered * (r * r * along / len(g)) if u.is_training else g
    return _like_x(u, rest * (r * u.scale)), r * along if len(g) else along, g.sum(0), [], []


def _examples(draw: Draw) -> Iterator[Example]:
    wide = Draw(compute_dtype(draw.dtype), seed=int(draw.indices(1 << 30)))
    for shape, attrs in (
        (draw.image, {}),
        ((2, 3, 2, 5), {"data_format": "NCHW", "exponential_avg_factor": 0.25, "epsilon": 0.5}),
        ((3, 1, 2, 17), {"is_training": False}),
        ((2, 3, 1, 2, 2), {"data_format": "NCDHW", "is_training": False}),
        ((1, 1, 1, 2), {"epsilon": 0.5}),
        ((0, 2, 2, 3), {}),
    ):
        channels = shape[1 if "data_format" in attrs else -1]
        vectors = {name: wide(channels) for name in ("scale", "offset", "mean")}
        yield {"x": draw(*shape), **vectors, "variance": wide.positive(channels), **attrs}


def _grad_examples(draw: Draw) -> Iterator[Example]:
    for example in _examples(draw):
        mean, variance = example.pop("mean"), example.pop("variance")
        del example["offset"]
        example.pop("exponential_avg_factor", None)
        yield example | {
            "y_backprop": draw(*example["x"].shape),
            "reserve_space_1": mean,
            "reserve_space_2": variance,
            "reserve_space_3": np.zeros((), mean.dtype),
        }


def _wide(name: str, doc: str = "[channels].") -> Input:
    return Input(name, doc, Role.WIDE)


def _outputs(first: str, **rest: str) -> list[Output]:
    return [Output(first, "Shaped like x."), *(Output(x, doc, "scale") for x, doc in rest.items())]


OPS = [
    Op(
        "FusedBatchNormV3",
        "Gives each channel a mean of 0 and a variance of 1, then scales it and adds the offset.",
        [
            Input("x", "Rank 2 or more."),
            *map(_wide, ("scale", "offset")),
            *(_wide(name, _MOVING) for name in ("mean", "variance")),
        ],
        _outputs(
            "y",
            batch_mean="The next moving mean, or outside training `mean`. NaN for an empty batch.",
            batch_variance="Likewise. The batch's share in it is divided by n - 1, not n.",
            reserve_space_1="The mean that was used.",
            reserve_space_2="The variance that was used.",
            reserve_space_3="A scalar 0.",
        ),
        attrs=[
            _EPSILON,
            Attr("exponential_avg_factor", 1.0, "The batch's share in the moving statistics."),
            _DATA_FORMAT,
            _IS_TRAINING,
        ],
        shape=_shapes,
        gradient=_gradient,
        examples=_examples,
        reference=_reference,
        cost=_cost,
    ),
    Op(
        "FusedBatchNormGradV3",
        "The gradient of FusedBatchNormV3's `y`. The attrs must be those of the forward op.",
        [
            Input("y_backprop", "The upstream gradient, shaped like x."),
            Input("x", "The forward op's input."),
            _wide("scale"),
            _wide("reserve_space_1", "The mean that the forward op used."),
            _wide("reserve_space_2", "The variance that the forward op used."),
            _wide("reserve_space_3", "Ignored."),
        ],
        _outputs(
            "x_backprop",
            scale_backprop="[channels].",
            offset_backprop="[channels].",
            reserve_space_4="Empty.",
            reserve_space_5="Empty.",
        ),
        attrs=[_EPSILON, _DATA_FORMAT, _IS_TRAINING],
        shape=_grad_shapes,
        gradient=_second_gradient,
        examples=_grad_examples,
        reference=_grad_reference,
        cost=_cost,
        lead="x",
    ),
]
