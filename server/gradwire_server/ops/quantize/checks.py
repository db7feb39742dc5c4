"""QuantizeAndDequantizeV4: output = round(clamp(input) * scale) * step, if that is finite.

Its gradient: input_backprop = gradients * (input_min <= input <= input_max).
"""

import math
from dataclasses import dataclass

import numpy as np

from gradwire._errors import InvalidArgumentError
from gradwire._tensors import BFLOAT16, FLOAT16, FLOATS, Array, DType, Shape, compute_dtype
from gradwire_server.ops.contract import (
    Footprint,
    Op,
    Spec,
    require,
    require_dtype,
    require_dtype_of,
    require_like,
    require_shape,
)

_PER_TENSOR = -1
_ROUND_MODES = ("HALF_TO_EVEN", "HALF_UP")


@dataclass(frozen=True)
class GradAttrs:
    axis: int = _PER_TENSOR

    def layout(self, shape: Shape) -> tuple[int, int]:
        """(channels, run): element i belongs to channel i // run % channels."""
        if self.axis == _PER_TENSOR or shape[self.axis] == 1:
            return 1, math.prod(shape)
        return shape[self.axis], math.prod(shape[self.axis + 1 :])


@dataclass(frozen=True)
class QuantizeAttrs(GradAttrs):
    signed_input: bool = True
    num_bits: int = 8
    range_given: bool = False
    round_mode: str = "HALF_TO_EVEN"
    narrow_range: bool = False

    @property
    def grid_ends(self) -> tuple[int, int]:
        if not self.signed_input:
            return 0, 2**self.num_bits - 1
        half = 2 ** (self.num_bits - 1)
        return -half + self.narrow_range, half - 1


def check_quantize(
    input: Spec, input_min: Spec, input_max: Spec, attrs: QuantizeAttrs
) -> Footprint:
    most_bits, kind = (61, "signed") if attrs.signed_input else (62, "unsigned")
    require(
        1 <= attrs.num_bits <= most_bits,
        "num_bits",
        attrs.num_bits,
        f"1 to {most_bits} when {kind}",
    )
    require(
        attrs.round_mode in _ROUND_MODES, "round_mode", attrs.round_mode, " or ".join(_ROUND_MODES)
    )
    _check_ranges(input, input_min, input_max, attrs, bounds_used=attrs.range_given)
    channels = attrs.layout(input.shape)[0] if input.size else 0
    return Footprint((input,), scratch=6 * channels * max(4, input.dtype.itemsize))


def check_quantize_grad(
    gradients: Spec, input: Spec, input_min: Spec, input_max: Spec, attrs: GradAttrs
) -> Footprint:
    _check_ranges(input, input_min, input_max, attrs, bounds_used=True)
    require_like("gradients", gradients, "input", input)
    return Footprint((input, input_min, input_max))


def _check_ranges(
    input: Spec, input_min: Spec, input_max: Spec, attrs: GradAttrs, bounds_used: bool
) -> None:
    require_dtype("input", input, FLOATS)
    axis, rank = attrs.axis, len(input.shape)
    require(-1 <= axis < rank, "axis", axis, f"-1 (per tensor) or an axis of input in [0, {rank})")
    for name, bound in (("input_min", input_min), ("input_max", input_max)):
        require_dtype_of(name, bound, "input", input)
        if bounds_used and axis == _PER_TENSOR:
            require_shape(name, bound, (), "since axis -1 means one range for the whole tensor")
        elif bounds_used:
            require_shape(name, bound, (input.shape[axis],), f"to match axis {axis} of input")


def overflow_threshold(dtype: DType) -> np.generic:
    """The least magnitude, in the compute type, that becomes infinite in `dtype`."""
    threshold = {FLOAT16: 65520.0, BFLOAT16: (2 - 2**-8) * 2.0**127}.get(dtype, math.inf)
    number: np.generic = compute_dtype(dtype).type(threshold)
    return number


def bad_range(input_min: Array, input_max: Array, channel: int) -> InvalidArgumentError:
    at = f"[{channel}]" if input_min.ndim else ""
    low, high = input_min.flat[channel], input_max.flat[channel]
    for name, bound in (("input_min", low), ("input_max", high)):
        if math.isnan(bound):
            return InvalidArgumentError(f"{name}{at} is NaN, expected a number")
    return InvalidArgumentError(
        f"input_min{at} is {low!s}, expected at most input_max{at}, which is {high!s}"
    )


OPS = [
    Op("QuantizeAndDequantizeV4", "quantize", check_quantize, QuantizeAttrs),
    Op("QuantizeAndDequantizeV4Grad", "quantize_grad", check_quantize_grad, GradAttrs),
]
