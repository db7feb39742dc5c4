"""The scales, zero points and integers of a file, by the same arithmetic as simulating.py."""

from collections.abc import Iterator, Mapping

import numpy as np

from gradwire._onnx.quantizing.plan import (
    MOST_BIAS_STEPS,
    SMALLEST_BIAS,
    ActivationGrid,
    Bias,
    Quantization,
    scale_of,
)
from gradwire._shared import mapped
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT32, Array

_BLOCK_VALUES = 1 << 20


class Grids:
    def __init__(self, plan: Quantization, arrays: Mapping[str, Array]) -> None:
        self._plan, self._arrays = plan, arrays
        self.activation_scales = {
            name: self._scale(x.log_scale, x.largest_scale) for name, x in plan.activations.items()
        }
        self.zero_points = {name: self._zero_point(x) for name, x in plan.activations.items()}
        self.weight_scales = {name: self._scale(x.log_scale) for name, x in plan.weights.items()}
        for bias in plan.biases:
            sizes = np.maximum(np.abs(self._values(bias).ravel()), SMALLEST_BIAS)
            least = sizes / (self.activation_scales[bias.activation] * MOST_BIAS_STEPS)
            self.weight_scales[bias.weight] = np.maximum(self.weight_scales[bias.weight], least)

    def bias_scale(self, bias: Bias) -> Array:
        step: Array = self.activation_scales[bias.activation] * self.weight_scales[bias.weight]
        require_finite(f"the scale of {bias.initializer!r:.200}", step)
        return step

    def bias_integers(self, bias: Bias) -> Array:
        integers: Array = np.rint(self._values(bias) / self.bias_scale(bias)).astype(INT32)
        return integers

    def weight_integers(self, name: str) -> Iterator[Array]:
        """As int8, in blocks of rows. Each block but the last has an even number of values."""
        array, weight = self._arrays[name], self._plan.views[name].weight
        grid, later_axes = self._plan.weights[weight], array.ndim - 1 - self._plan.axis_of(name)
        scale = np.broadcast_to(
            self.weight_scales[weight].reshape(-1, *[1] * later_axes), array.shape
        )
        rows = 2 * max(1, _BLOCK_VALUES // (2 * array[0].size))
        for start in range(0, len(array), rows):
            require_finite(f"the weight {name!r:.200}", block := array[start : start + rows])
            with np.errstate(over="ignore"):
                steps = np.rint(block / scale[start : start + rows])
            mapped.release(array)
            yield steps.clip(grid.lowest, grid.highest).astype(np.int8)

    def _scale(self, log_scale: str, largest: float | None = None) -> Array:
        with np.errstate(over="ignore"):
            scale: Array = scale_of(self._finite(log_scale))
        scale = np.asarray(scale if largest is None else np.minimum(scale, largest))
        if not np.all((scale > 0) & (scale < np.inf)):
            raise InvalidArgumentError(
                f"save: the weight {log_scale!r:.200} gives a scale of 0 or infinity, expected the "
                "logarithm of a positive float32"
            )
        return scale

    def _zero_point(self, grid: ActivationGrid) -> Array:
        share = 0 if grid.zero is None else self._finite(grid.zero).clip(0, 1)
        return np.array(np.rint(share * grid.highest), np.min_scalar_type(grid.highest))

    def _values(self, bias: Bias) -> Array:
        return self._finite(bias.initializer if bias.initializer in self._arrays else bias.follows)

    def _finite(self, name: str) -> Array:
        require_finite(f"the weight {name!r:.200}", self._arrays[name])
        return self._arrays[name]


def require_finite(label: str, array: Array) -> None:
    if not np.isfinite(array).all():
        raise InvalidArgumentError(
            f"save: {label} has a NaN or an infinity, expected finite values in a quantized model"
        )
