"""How far each weight of a quantized model may move in a step.

Adam moves every number by about its rate, but channels differ in size a thousandfold once batch
norms are folded. So the variables that train are the weights divided by a unit of their own.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._onnx.model import Model
from gradwire._shared.tensors import FLOAT32, Array

# With a rate of 1, a quantized weight moves by a step of its grid. The others move by:
_OF_LOG_SCALE = 0.5
_OF_WEIGHT_SCALE = 0.5
_OF_ZERO = 0.1
# A share of the root of their tensor's mean square.
_OF_FLOAT = 0.05


@dataclass(frozen=True)
class Units:
    """For each weight that trains: an array that broadcasts with it."""

    by_name: Mapping[str, Array]

    @classmethod
    def of(cls, model: Model) -> "Units":
        """Tables stay as they are, since a few samples reach few of their rows."""
        plan, found = model._quantization, dict[str, Any]()
        assert plan is not None
        for name in model._chosen.keys() & set(model.trainable) - plan.weights.keys():
            if any(node.kind != "Gather" for node in model._chosen[name].readers):
                squares = np.square(model.weights[name], dtype=float)
                found[name] = _OF_FLOAT * np.sqrt(squares.sum() / max(1, squares.size))
        for name, grid in plan.weights.items():
            found[grid.log_scale] = _OF_WEIGHT_SCALE
            if name in model.trainable:
                trailing = model.weights[name].ndim - 1 - grid.axis
                found[name] = np.exp(model.weights[grid.log_scale]).reshape(-1, *[1] * trailing)
        for own in plan.activations.values():
            found |= {own.log_scale: _OF_LOG_SCALE, own.zero or "": _OF_ZERO}
        units = {name: np.asarray(found[name], FLOAT32) for name in model.weights if name in found}
        return cls({name: x for name, x in units.items() if x.all()})

    def as_variables(self, model: Model) -> Model:
        """The model to publish, in which only these train."""
        other = copy.copy(model)
        other.weights = model.weights | {k: model.weights[k] / x for k, x in self.by_name.items()}
        other.trainable = list(self.by_name)
        return other

    def as_weights(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Of arrays or expressions."""
        return {k: x * self.by_name[k] if k in self.by_name else x for k, x in variables.items()}
