"""How far each weight of a quantized model may move in a step.

Adam moves every number by about its rate, but channels differ in size a thousandfold once batch
norms are folded. So the variables that train are the weights divided by a unit of their own.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradwire._onnx.model import Model
from gradwire._onnx.quantizing.plan import WeightGrid, scale_of

_OF_LOG_SCALE, _OF_ZERO = 0.5, 0.1
_OF_WEIGHT_SCALE = 0.1
# For a bias or a norm's weight: this share of the root of its mean square.
_OF_FLOAT = 0.05


@dataclass(frozen=True)
class Units:
    """A quantized weight's unit is its scale, so its integers stay as they are when that trains."""

    # For each weight that trains.
    fixed: Mapping[str, np.float32] = field(default_factory=dict)
    grids: Mapping[str, WeightGrid] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model) -> "Units":
        plan, found = model._plan, dict[str, float]()
        for name in model._chosen.keys() & set(model.trainable) - plan.weights.keys():
            # A table stays as it is, since the samples reach few of its rows.
            if any(node.kind != "Gather" for node in model._chosen[name].readers):
                squares = np.square(model.weights[name], dtype=float)
                found[name] = _OF_FLOAT * np.sqrt(squares.sum() / max(1, squares.size))
        grids = {name: x for name, x in plan.weights.items() if name in model.trainable}
        found |= {x.log_scale: _OF_WEIGHT_SCALE for x in grids.values()}
        # An input's range would need a longer backward pass, and calibration finds it well.
        for name, x in plan.activations.items():
            if name not in model.inputs:
                found |= {x.log_scale: _OF_LOG_SCALE, x.zero or "": _OF_ZERO}
        return cls({k: np.float32(found[k]) for k in model.weights if found.get(k)}, grids)

    @property
    def names(self) -> list[str]:
        return [*self.grids, *self.fixed]

    def as_variables(self, model: Model) -> Model:
        """The model to publish, in which only these train."""
        other, weights = copy.copy(model), model.weights
        other.weights = weights | {k: np.asarray(weights[k] / x) for k, x in self.fixed.items()}
        other.weights |= {k: weights[k] / self._scale(k, weights) for k in self.grids}
        other.trainable = self.names
        return other

    def as_weights(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Of arrays or expressions."""
        weights = {k: x * self.fixed[k] if k in self.fixed else x for k, x in variables.items()}
        return weights | {
            k: weights[k] * self._scale(k, weights) for k in self.grids if k in weights
        }

    def _scale(self, name: str, weights: Mapping[str, Any]) -> Any:
        grid = self.grids[name]
        scale = scale_of(weights[grid.log_scale])
        return scale.reshape(-1, *[1] * (weights[name].ndim - 1 - grid.axis))
