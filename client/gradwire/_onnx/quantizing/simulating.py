"""The quantizers as expressions, which give what the file computes and have gradients.

Each rounds with QuantizeAndDequantizeV4 on a grid whose step is 1, between a division by its scale
and a product with it. The chain rule then gives the scale its gradient. grids.py has the same
arithmetic in NumPy, for the file.
"""

from collections.abc import Callable, Mapping

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.operators.elementwise import clipped
from gradwire._onnx.quantizing.plan import (
    MOST_BIAS_STEPS,
    SMALLEST_BIAS,
    ActivationGrid,
    Bias,
    Quantization,
    Quantizer,
    scale_of,
)
from gradwire._onnx.tensors import Tensor, constant
from gradwire._shared.tensors import FLOAT32

# From a grid's name and an activation, to what stands for its rounded values.
Observer = Callable[[str, Expression], Expression]
Rule = Callable[[Quantizer, Tensor], Tensor]


class Simulation:
    def __init__(self, plan: Quantization, weights: Mapping[str, Expression]) -> None:
        self._plan, self._weights = plan, weights
        self._activation_scales = {k: self._scale(x) for k, x in plan.activations.items()}
        self._weight_scales = {k: scale_of(weights[x.log_scale]) for k, x in plan.weights.items()}
        for bias in plan.biases:
            values = ops.reshape(weights.get(bias.initializer, weights[bias.follows]), [-1])
            reach = self._activation_scales[bias.activation] * MOST_BIAS_STEPS
            least = ops.stop_gradient(ops.maximum(ops.abs(values), SMALLEST_BIAS) / reach)
            self._weight_scales[bias.weight] = ops.maximum(self._weight_scales[bias.weight], least)

    def rounded_weights(self) -> dict[str, Expression]:
        """With any tied copy that has values of its own."""
        found = {}
        for name in filter(self._weights.__contains__, self._plan.views):
            weight = self._plan.views[name].weight
            later_axes = self._plan.graph.initializers[name].ndim - 1 - self._plan.axis_of(name)
            scale = self._weight_scales[weight]
            scale = ops.reshape(scale, [-1] + [1] * later_axes) if later_axes else scale
            found[name] = _rounded(self._weights[name] / scale, self._plan.weights[weight].bits)
            found[name] *= scale
        return found

    def apply(self, node: Quantizer, x: Tensor) -> Tensor:
        if isinstance(node.grid, Bias):
            bias = node.grid
            step = self._activation_scales[bias.activation] * self._weight_scales[bias.weight]
            step = ops.stop_gradient(step)
            return Tensor(_rounded(x.plain / step, 32) * step)
        if node.is_exact:
            return x
        grid, scale = self._plan.activations[node.grid], self._activation_scales[node.grid]
        bits = grid.highest.bit_length()
        # QuantizeLinear adds the zero point after it has rounded, which decides the ties.
        steps = _rounded(x.stored / scale, bits + 2)
        if grid.zero is None:
            return x.like(clipped(steps, 0, grid.highest) * scale)
        zero = _rounded(self._weights[grid.zero] * grid.highest, bits, is_signed=False)
        return x.like(clipped(steps, -zero, grid.highest - zero) * scale)

    def _scale(self, grid: ActivationGrid) -> Expression:
        scale: Expression = scale_of(self._weights[grid.log_scale])
        return scale if grid.largest_scale is None else ops.minimum(scale, grid.largest_scale)


def observed(observe: Observer, node: Quantizer, x: Tensor) -> Tensor:
    """In place of `Simulation.apply`, with nothing rounded."""
    if isinstance(node.grid, Bias) or node.is_exact:
        return x
    return x.like(observe(node.grid, x.stored))


def _rounded(x: Expression, bits: int, *, is_signed: bool = True) -> Expression:
    """To the nearest integer of so many bits, and to the even one at a tie."""
    lowest = -(2 ** (bits - 1)) if is_signed else 0
    low, high = (constant(np.array(n, FLOAT32)) for n in (lowest, lowest + 2**bits - 1))
    return ops.quantize_and_dequantize_v4(
        x, low, high, signed_input=is_signed, num_bits=bits, range_given=True
    )
