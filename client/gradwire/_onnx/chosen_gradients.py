"""The gradients of `grad --wrt`, which are for any tensors of a model's graph."""

from collections.abc import Mapping, Sequence

from gradwire._graph import rule_kit
from gradwire._graph.grad import backpropagate, value_of
from gradwire._graph.nodes import Expression, OnesLike, in_order
from gradwire._graph.sums import dense
from gradwire._onnx import probabilities
from gradwire._onnx.functions import Functions, Traced
from gradwire._onnx.model import Model
from gradwire._onnx.paths import leading_to
from gradwire._onnx.recipe import Recipe
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS

_OF_LOGITS = ("cross-entropy", "next-token", "binary-cross-entropy")


def weights_among(model: Model, tensors: Sequence[str]) -> set[str]:
    """A name that the model lacks is an error."""
    names = [_source(model, name) for name in tensors]
    if others := [name for name in names if name not in model.weights]:
        leading_to(model._graph, others)
    return model.weights.keys() & names


def _source(model: Model, name: str) -> str:
    """A tied copy is its weight in another layout."""
    return model._copies[name].weight if name in model._copies else name


class ChosenGradients(Functions):
    """`weights` has all of `weights_among` the tensors."""

    def __init__(
        self,
        model: Model,
        weights: Mapping[str, Expression],
        name: str,
        recipe: Recipe,
        tensors: Sequence[str],
    ) -> None:
        super().__init__(model, weights, name, recipe)
        self._sources = {tensor: _source(model, tensor) for tensor in tensors}
        self._given = {**weights, **self._values}

    def gradients(self) -> Traced:
        output, known = self._output_in(self._outputs), self._outputs | self._given
        targets = {name: known[source] for name, source in self._sources.items()}
        self._require_paths(output, targets)
        seeds, extra, results = self._start_of_backward_pass()
        gradients = backpropagate(seeds, list(targets.values()))
        if self._recipe.loss in _OF_LOGITS:
            pairs = zip(targets.values(), gradients, strict=True)
            self._require_before_logits(output, [x for x, gradient in pairs if gradient is None])
        for (name, x), gradient in zip(targets.items(), gradients, strict=True):
            whole = rule_kit.zeros_like(x) if gradient is None else dense(gradient, x)
            copy = self._model._copies.get(name)
            results[f"grad/{name}"] = whole if copy is None else copy.tensor(whole).plain
        return self._traced(extra, results)

    def _outputs_for(self, values: Mapping[str, Expression]) -> dict[str, Expression]:
        inner = [name for name in self._sources.values() if name not in self._given]
        names = list(dict.fromkeys([self._chosen, *inner]))
        return self._model(values, self._weights, outputs=names)

    def _require_paths(self, output: Expression, targets: Mapping[str, Expression]) -> None:
        reached = set(map(value_of, in_order([output])))
        for name, x in targets.items():
            label = f"--wrt {name!r:.100}"
            require(x.dtype in FLOATS, label, x.dtype.name, "a float: integers have no gradient")
            if value_of(x) not in reached:
                raise InvalidArgumentError(
                    f"{self._label} does not depend on {label}; --output chooses another tensor"
                )

    def _require_before_logits(self, output: Expression, unreached: list[Expression]) -> None:
        """The loss would skip a later tensor, or no longer see a softmax that is spelled out."""
        is_skipped = any(
            x is not None for x in backpropagate([(output, OnesLike(output))], unreached)
        )
        plain = self._model(self._values, self._weights, outputs=[self._chosen])[self._chosen]
        if is_skipped or _ending(plain) != _ending(output):
            raise InvalidArgumentError(
                "--wrt names a part of the final Softmax or Sigmoid, and the loss is computed from "
                "the logits before that; choose an earlier tensor, or give upstream and no --loss"
            )


def _ending(output: Expression) -> list[bool]:
    kinds = [probabilities.are_probabilities(output, of_one_choice=x) for x in (True, False)]
    return [*kinds, probabilities.logarithms_of(output) is None]
