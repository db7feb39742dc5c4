"""What the quantization kernels of both devices share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._shared.declarations.quantize import PER_TENSOR, as_v4
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BFLOAT16, FLOAT16, Array, DType, Shape, compute_dtype


def under_every_name(forward: Callable[..., Any], backward: Callable[..., Any]) -> dict[str, Any]:
    return {
        "QuantizeAndDequantizeV2": forward,
        "QuantizeAndDequantizeV3": lambda space, x, low, high, bits, attrs: forward(
            space, x, low, high, as_v4(attrs, bits[0])
        ),
        "QuantizeAndDequantizeV4": forward,
        "QuantizeAndDequantizeV4Grad": backward,
    }


def channel_layout(shape: Shape, axis: int) -> tuple[int, int]:
    """(channels, run): element i belongs to channel i // run % channels."""
    if axis == PER_TENSOR or shape[axis] == 1:
        return 1, math.prod(shape)
    return shape[axis], math.prod(shape[axis + 1 :])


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
