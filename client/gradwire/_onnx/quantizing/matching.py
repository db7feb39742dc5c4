"""The published functions that train a quantized model, and the float model's that it imitates."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from gradwire import optim
from gradwire._graph import rule_kit
from gradwire._graph.grad import trainable_under
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._onnx.derivatives import Derivatives
from gradwire._onnx.functions import Traced
from gradwire._onnx.model import Model
from gradwire._onnx.parameters import Input
from gradwire._onnx.quantizing.compared import Compared
from gradwire._onnx.quantizing.units import Units
from gradwire._onnx.recipe import Recipe
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32

TARGET = "target/"
# A weight's gradient for one step of its grid is far below Adam's usual 1e-8.
_EPSILON = 1e-15


class Matching(Derivatives):
    """Without a loss, `train` and `evaluate` take `target/OUTPUT` for each compared output.

    `forward` gives those. The variables are in `units`, so that one rate suits them all.
    """

    def __init__(
        self,
        model: Model,
        weights: Mapping[str, Expression],
        name: str,
        recipe: Recipe,
        *,
        compared: Compared,
        units: Units,
    ) -> None:
        super().__init__(model, units.as_weights(weights), name, recipe)
        self._compared, self.names = compared, ["forward", "evaluate", "train"]

    def forward(self) -> Traced:
        return self._traced({}, {TARGET + name: x for name, x in self._matched.items()})

    def evaluate(self) -> Traced:
        if self._recipe.loss:
            return super().evaluate()
        first, (inputs, error) = self._compared.names[0], self._objective
        signal = self._compared.signal(first, inputs[TARGET + first].placeholder, self._values)
        return self._traced(inputs, {"loss": error, "count": signal})

    def train(self) -> Traced:
        (inputs, loss), lr = self._objective, Input(Placeholder(FLOAT32, []))
        if not (variables := trainable_under(loss)):
            raise InvalidArgumentError(
                f"no gradient leads from {self._compared.names!r:.200} to a weight; choose an "
                "earlier tensor with --output, or only calibrate with --steps 0"
            )

        update = optim.Adam(lr.placeholder, eps=_EPSILON).minimize(loss, variables)
        traced = self._traced(inputs | {self._free("lr"): lr}, {"loss": loss, "update": update})
        return replace(traced, trained=variables)

    @cached_property
    def _matched(self) -> dict[str, Expression]:
        return self._model(self._values, self._weights, outputs=self._compared.names)

    @cached_property
    def _objective(self) -> tuple[dict[str, Input], Expression]:
        if self._recipe.loss:
            return {"labels": self._loss.labels}, self._loss.value
        targets = {
            name: Placeholder(x.dtype, [None] * rule_kit.rank(x))
            for name, x in self._matched.items()
        }
        inputs = {TARGET + name: Input(x) for name, x in targets.items()}
        return inputs, self._compared.error(self._matched, targets, self._values)
