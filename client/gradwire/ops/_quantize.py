from typing import NamedTuple

from gradwire._graph import Expression, Output, Step
from gradwire._operands import Operand
from gradwire._rules import RULES, Rule
from gradwire._signature import Signature

__all__ = ["quantize_and_dequantize_v4", "quantize_and_dequantize_v4_grad"]

_QUANTIZE = Signature("QuantizeAndDequantizeV4")
_QUANTIZE_GRAD = Signature("QuantizeAndDequantizeV4Grad")


class QuantizeAndDequantizeV4Grad(NamedTuple):
    input_backprop: Expression
    input_min_backprop: Expression
    input_max_backprop: Expression


def quantize_and_dequantize_v4(
    input: Operand,
    input_min: Operand,
    input_max: Operand,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Expression:
    """Rounds each value to a grid of `num_bits` bits with no zero point, and scales it back.

    With `range_given` values are clamped to the bounds, which are widened until zero lies on the
    grid. Without it the bounds are ignored, and the range is that of the values. `axis=-1` means
    one range for the whole tensor; any other axis gives each slice along it its own, and the bounds
    are then vectors. `round_mode` is "HALF_TO_EVEN" or "HALF_UP".
    """
    return _QUANTIZE.output(
        [("input", input), ("input_min", input_min), ("input_max", input_max)],
        signed_input=signed_input,
        num_bits=num_bits,
        range_given=range_given,
        round_mode=round_mode,
        narrow_range=narrow_range,
        axis=axis,
    )


def quantize_and_dequantize_v4_grad(
    gradients: Operand, input: Operand, input_min: Operand, input_max: Operand, *, axis: int = -1
) -> QuantizeAndDequantizeV4Grad:
    """The straight-through gradient: `gradients` where `input_min <= input <= input_max`, else 0.

    The gradients for the bounds are zeros, so ranges cannot be learned through this op.
    """
    inputs = [
        ("gradients", gradients),
        ("input", input),
        ("input_min", input_min),
        ("input_max", input_max),
    ]
    step = _QUANTIZE_GRAD.step(inputs, axis=axis)
    dtype = step.inputs[0].dtype
    return QuantizeAndDequantizeV4Grad(
        Output(step, 0, dtype), Output(step, 1, dtype), Output(step, 2, dtype)
    )


def _backward(step: Step, upstream: Expression) -> dict[int, Expression]:
    if not step.attrs["range_given"]:
        # Nothing was clamped, and the output does not depend on the bounds.
        return {0: upstream}
    values, low, high = step.inputs
    gradients = quantize_and_dequantize_v4_grad(
        upstream, values, low, high, axis=step.attrs["axis"]
    )
    return dict(enumerate(gradients))


RULES["QuantizeAndDequantizeV4"] = Rule(_backward)
