"""The functions that a model is published as."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradwire import nn
from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.grad import backpropagate, for_training, trainable_under
from gradwire._graph.nodes import Expression, OnesLike, Placeholder, Stored, Update, in_order
from gradwire._graph.sums import dense
from gradwire._graph.traces import Trace, encoded_trace
from gradwire._onnx import stepping
from gradwire._onnx.guards import count_of, refused_if
from gradwire._onnx.losses import Loss, loss_of
from gradwire._onnx.model import Model
from gradwire._onnx.offered import offered_inputs
from gradwire._onnx.parameters import Input
from gradwire._onnx.recipe import Recipe
from gradwire._onnx.tensors import vector
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32, FLOAT64, FLOATS, dtype_names
from gradwire.v1.state_pb2 import Parameter

FUNCTIONS = ("forward", "input_gradients", "gradients", "evaluate", "train")


@dataclass(frozen=True)
class Traced:
    parameters: list[Parameter]
    trace: Trace
    # The variables that it trains.
    trained: Sequence[Stored] = ()


class Functions:
    """Has a method for each of `names`, which traces that function."""

    def __init__(
        self, model: Model, weights: Mapping[str, Expression], name: str, recipe: Recipe
    ) -> None:
        self._model, self._weights, self._name, self._recipe = model, weights, name, recipe
        self._chosen = model.outputs[0] if recipe.output is None else recipe.output
        which = "the first output" if recipe.output is None else "--output"
        self._label = f"{which}, {self._chosen!r:.100},"
        self._inputs, self._values = offered_inputs(model, weights)
        extra = "labels" if recipe.loss else "upstream"
        if extra in self._inputs:
            raise InvalidArgumentError(
                f"the model has an input {extra!r}, a name that gradients need"
            )
        lacks = {"evaluate": recipe.loss is None, "train": recipe.optimizer is None}
        self.names = [name for name in FUNCTIONS if not lacks.get(name)]

    def forward(self) -> Traced:
        if not self._model._graph.optional_inputs:
            return self._traced({}, self._outputs)
        inputs, values = offered_inputs(self._model, self._weights, with_cache=True)
        return self._traced(inputs, self._outputs_for(values))

    def input_gradients(self) -> Traced:
        return self._gradients([])

    def gradients(self) -> Traced:
        return self._gradients(self._model.trainable)

    def evaluate(self) -> Traced:
        loss = self._loss
        accuracy = {} if loss.accuracy is None else {"accuracy": loss.accuracy}
        results = {"loss": loss.value, **accuracy, "count": loss.count}
        return self._traced({"labels": loss.labels}, results)

    def train(self) -> Traced:
        recipe, calls = self._recipe, stepping.state(f"{self._name}/{stepping.CALLS}")
        outputs, statistics = self._model._run(
            self._values,
            self._weights,
            outputs=[self._chosen],
            training=True,
            seed=vector([recipe.seed, calls]),
        )
        if not (variables := trainable_under(output := self._output_in(outputs))):
            raise InvalidArgumentError(
                f"nothing would train: {self._label} depends on no trainable variable; `gradwire "
                "inspect` tells why for each weight, and --train chooses some by name"
            )
        loss = loss_of(recipe, output, self._required)
        updates = self._moved(statistics, variables)
        if calls in set(in_order([loss.value])):
            updates.append(stepping.assigned(calls, calls + 1))
        is_double = any(x.dtype == FLOAT64 for x in variables)
        lr = Input.with_default(np.array(recipe.rate, FLOAT64 if is_double else FLOAT32))
        inputs, is_due = {"labels": loss.labels, self._free("lr"): lr}, None
        if recipe.accumulate > 1:
            inputs[self._free("flush")] = flush = Input.with_default(np.array(False))
            pending = stepping.state(f"{self._name}/{stepping.PENDING}")
            is_due = ops.logical_or(pending >= recipe.accumulate - 1, flush.placeholder)
            updates.append(stepping.assigned(pending, ops.select_v2(is_due, 0, pending + 1)))
        gradients = for_training("train", loss.value, variables)
        updates += stepping.step(recipe, gradients, variables, self._checked(lr), is_due)
        results = {"loss": loss.value, "update": updates}
        return replace(self._traced(inputs, results), trained=variables)

    @property
    def _required(self) -> dict[str, Expression]:
        return {k: self._values[k] for k, x in self._inputs.items() if x.default is None}

    @cached_property
    def _outputs(self) -> dict[str, Expression]:
        return self._outputs_for(self._values)

    def _outputs_for(self, values: Mapping[str, Expression]) -> dict[str, Expression]:
        names = list(dict.fromkeys([*self._model.outputs, self._chosen]))
        return self._model(values, self._weights, outputs=names)

    @cached_property
    def _loss(self) -> Loss:
        return loss_of(self._recipe, self._output_in(self._outputs), self._required)

    def _output_in(self, outputs: Mapping[str, Expression]) -> Expression:
        output = outputs[self._chosen]
        expected = f"{dtype_names(FLOATS)}; --output chooses another tensor"
        require(output.dtype in FLOATS, self._label, output.dtype.name, expected)
        return output

    def _start_of_backward_pass(
        self,
    ) -> tuple[list[tuple[Expression, Expression]], dict[str, Input], dict[str, Expression]]:
        """Its seed, the input that this needs, and the result that comes with it."""
        if self._recipe.loss:
            loss = self._loss.value
            return [(loss, OnesLike(loss))], {"labels": self._loss.labels}, {"loss": loss}
        output = self._output_in(self._outputs)
        given = Placeholder(output.dtype, [None] * rule_kit.rank(output))
        dims = vector(rule_kit.dims(output))
        upstream = ops.require_shape(given, dims, label="the input 'upstream'")
        return [(output, upstream)], {"upstream": Input(given)}, {}

    def _gradients(self, weights: Sequence[str]) -> Traced:
        seeds, extra, results = self._start_of_backward_pass()
        wrt = {name: x for name, x in self._required.items() if x.dtype in FLOATS}
        wrt |= {name: self._weights[name] for name in weights}
        found = {
            name: rule_kit.zeros_like(x) if gradient is None else dense(gradient, x)
            for (name, x), gradient in zip(
                wrt.items(), backpropagate(seeds, list(wrt.values())), strict=True
            )
        }
        if (clip := self._recipe.clip) is not None and self._recipe.optimizer is None:
            found |= nn.clip_by_global_norm({name: found[name] for name in weights}, clip)
        return self._traced(extra, results | {f"grad/{name}": x for name, x in found.items()})

    def _moved(self, statistics: Mapping[str, Expression], trained: list[Stored]) -> list[Update]:
        """The updates of the batch norms' moving statistics."""
        updates = []
        for name, value in statistics.items():
            variable = self._weights[name]
            assert isinstance(variable, Stored)
            if variable not in set(trained):
                moved = rule_kit.as_dtype(value, variable.dtype)
                updates.append(Update([variable._target()], [moved]))
        return updates

    def _free(self, name: str) -> str:
        """A model for super-resolution may well have an input `lr` of its own."""
        return f"optimizer/{name}" if name in self._inputs else name

    def _checked(self, lr: Input) -> Expression:
        x = lr.placeholder
        # Through a count, so that the server does not plan the program again for each rate.
        is_wrong = count_of(ops.logical_and(x >= 0, x < math.inf)) == 0
        name = self._free("lr")
        message = f"the input {name!r} is negative or not finite, expected a finite number from 0"
        return refused_if(is_wrong, message, x)

    def _traced(self, extra: Mapping[str, Input], results: Mapping[str, Any]) -> Traced:
        """The inputs that a call must give come first."""
        inputs = sorted({**self._inputs, **extra}.items(), key=lambda x: x[1].default is not None)
        trace = encoded_trace([x.placeholder for _, x in inputs], dict(results))
        return Traced([x.described(name) for name, x in inputs], trace)
