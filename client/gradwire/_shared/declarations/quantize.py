"""Fake quantization: output = round(clamp(input) * scale) * step, if that is finite.

Its gradient: input_backprop = gradients * (input_min <= input <= input_max).
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Cost, Example, Input, Op, Ops, Output, Use, sizes
from gradwire._shared.declarations.spec import (
    Dim,
    PartialShape,
    require,
    require_rank,
    require_shape,
    same_shape,
)
from gradwire._shared.tensors import Array

PER_TENSOR = -1

_BITS = "1 to 61 when signed, 1 to 62 when not."
_AXIS = Attr(
    "axis",
    PER_TENSOR,
    "-1 means one range for the whole tensor, not the last axis. An axis in [0, rank) gives each "
    "slice along it its own range.",
)
_SIGNED = Attr("signed_input", True, "Whether the grid has negative points.")
_NARROW = Attr("narrow_range", False, "Whether a signed grid drops its lowest point, for symmetry.")
_CLAMPS = "Whether to clamp to the bounds. If not, a range is its values' own, leaving out NaNs."
_INPUTS = [
    Input("input", "Any shape."),
    Input(
        "input_min",
        "A scalar, or [input.shape[axis]] with an axis. Without range_given it is ignored.",
    ),
    Input("input_max", "Like input_min. With range_given, a NaN or less than it is an error."),
]


def grid_ends(attrs: Any) -> tuple[int, int]:
    if not attrs.signed_input:
        return 0, 2**attrs.num_bits - 1
    half = 2 ** (attrs.num_bits - 1)
    return -half + attrs.narrow_range, half - 1


def as_v4(attrs: Any, num_bits: int) -> Any:
    """V3's attrs, with what it lacks."""
    return SimpleNamespace(**vars(attrs) | {"num_bits": num_bits, "round_mode": "HALF_TO_EVEN"})


def _check_ranges(u: Use, bounds_used: bool) -> None:
    axis, rank = u.axis, u.input.rank
    require(-1 <= axis < rank, "axis", axis, f"-1 (per tensor) or an axis of input in [0, {rank})")
    for name, bound in (("input_min", u.input_min), ("input_max", u.input_max)):
        if bounds_used and axis == PER_TENSOR:
            require_shape(name, bound, (), "since axis -1 means one range for the whole tensor")
        elif bounds_used:
            require_shape(name, bound, (u.input.shape[axis],), f"to match axis {axis} of input")


def _quantized_shape(u: Use, bits: Dim) -> Any:
    most, kind = (61, "signed") if u.signed_input else (62, "unsigned")
    require(bits is None or 1 <= bits <= most, "num_bits", bits, f"1 to {most} when {kind}")
    _check_ranges(u, u.range_given)
    return u.input.shape


def _v3_shape(u: Use) -> Any:
    require_rank("num_bits", u.num_bits, 0)
    return _quantized_shape(u, u.num_bits.elements[0])


def _grad_shapes(u: Use) -> list[PartialShape]:
    _check_ranges(u, bounds_used=True)
    shape = same_shape([("input", u.input), ("gradients", u.gradients)])
    return [shape, u.input_min.shape, u.input_max.shape]


def _cost(u: Use) -> Cost:
    channels = 1 if u.axis == PER_TENSOR else u.input.shape[u.axis]
    return Cost(scratch=6 * channels * max(4, u.input.dtype.itemsize) if u.input.size else 0)


def _masked(ops: Ops, u: Use, g: Any) -> Any:
    return ops.quantize_and_dequantize_v4_grad(g, u.input, u.input_min, u.input_max, axis=u.axis)


def _gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    if not u.range_given:
        # Nothing was clamped, and the output does not depend on the bounds.
        return {"input": g}
    return dict(zip(("input", "input_min", "input_max"), _masked(ops, u, g), strict=True))


def _bounds(u: Use) -> list[Array]:
    trailing = () if u.axis == PER_TENSOR else (1,) * (u.input.ndim - 1 - u.axis)
    return [bound.reshape(bound.shape + trailing) for bound in (u.input_min, u.input_max)]


def _quantized(u: Use) -> Any:
    x, number = u.input, u.input.dtype.type
    others = tuple(axis for axis in range(x.ndim) if axis != u.axis)
    own = (f.reduce(x, others, keepdims=True, initial=np.nan) for f in (np.fmin, np.fmax))
    low, high = _bounds(u) if u.range_given else own
    lowest, highest = map(number, grid_ends(u))
    from_low = np.where(lowest * low > 0, lowest / low, np.finfo(number).max)
    from_high = np.where(highest * high > 0, highest / high, np.finfo(number).max)
    by_low = from_low < from_high
    step = np.where(by_low, low / lowest, high / highest)
    if u.range_given:
        x = x.clip(np.where(by_low, low, lowest * step), np.where(by_low, highest * step, high))
    scaled = x * np.minimum(from_low, from_high)
    return (np.floor(scaled + number(0.5)) if u.round_mode == "HALF_UP" else np.rint(scaled)) * step


def _grad_reference(u: Use) -> tuple[Any, ...]:
    low, high = _bounds(u)
    inside = (low <= u.input) & (u.input <= high)
    return u.gradients * inside, np.zeros_like(u.input_min), np.zeros_like(u.input_max)


def _ranges(draw: Draw) -> Iterator[Example]:
    yield {"input": draw(draw.size), "input_min": draw.of(-2), "input_max": draw.of(127 / 64)}
    for axis in (-1, 0, 2):
        x = draw(3, 61, 7)
        # Denormals show a kernel that flushes them to zero.
        x.flat[:3] = np.nan, -0.0, 1e-40
        high = draw.random.uniform(0.5, 2, () if axis < 0 else x.shape[axis])
        bounds = {"input_min": draw.of(-0.7 * high), "input_max": draw.of(high)}
        yield {"input": x, **bounds, "axis": axis}


def _examples(draw: Draw) -> Iterator[Example]:
    for example in _ranges(draw):
        yield example | {"range_given": True}
        yield example | {"round_mode": "HALF_UP"}


_V4 = Op(
    "QuantizeAndDequantizeV4",
    """Rounds each value to a grid of `num_bits` bits with no zero point, and scales it back.

    With `range_given` values are clamped to the bounds, which are widened until zero lies on the
    grid. Without it the bounds are ignored, and the range is that of the values.
    """,
    _INPUTS,
    [Output("output", "Shaped like input. A NaN stays NaN.")],
    checks_values=True,
    attrs=[
        _SIGNED,
        Attr("num_bits", 8, _BITS),
        Attr("range_given", False, _CLAMPS),
        Attr("round_mode", "HALF_TO_EVEN", "How ties are rounded.", ("HALF_TO_EVEN", "HALF_UP")),
        _NARROW,
        _AXIS,
    ],
    shape=lambda u: _quantized_shape(u, u.num_bits),
    gradient=_gradient,
    examples=_examples,
    reference=_quantized,
    cost=_cost,
    exact=True,
)
_V2 = _V4.variant(
    "QuantizeAndDequantizeV2",
    "The values of QuantizeAndDequantizeV4, with a gradient that passes outside the range too.",
    gradient=lambda ops, u, g: {"input": g},
)

OPS = [
    _V4,
    Op(
        "QuantizeAndDequantizeV4Grad",
        """The straight-through gradient: `gradients` where `input` is within the bounds, else 0.

        The gradients for the bounds are zeros, so ranges cannot be learned through this op.
        """,
        [
            Input("gradients", "The upstream gradient, shaped like input."),
            Input("input", "The forward op's input."),
            Input("input_min", "Inclusive: a scalar, or [input.shape[axis]] with an axis."),
            Input("input_max", "Like input_min. A NaN in either is an error."),
        ],
        [
            Output("input_backprop", "gradients times 1 within the bounds, and times 0 outside."),
            Output("input_min_backprop", "Zeros shaped like input_min."),
            Output("input_max_backprop", "Zeros shaped like input_max."),
        ],
        attrs=[_AXIS],
        shape=_grad_shapes,
        gradient=lambda ops, u, g, *_: {} if g is None else {"gradients": _masked(ops, u, g)[0]},
        examples=lambda draw: [x | {"gradients": draw(*x["input"].shape)} for x in _ranges(draw)],
        reference=_grad_reference,
        exact=True,
        lead="input",
    ),
    _V2,
    _V2.variant(
        "QuantizeAndDequantizeV3",
        "QuantizeAndDequantizeV2, with `num_bits` as an input and `range_given` on by default.",
        inputs=[*_INPUTS, sizes("num_bits", f"A scalar: {_BITS}")],
        attrs=[_SIGNED, Attr("range_given", True, _CLAMPS), _NARROW, _AXIS],
        shape=_v3_shape,
        examples=lambda draw: [x | {"num_bits": 8 - n} for n, x in enumerate(_ranges(draw))],
        reference=lambda u: _quantized(as_v4(u, u.num_bits)),
    ),
]
