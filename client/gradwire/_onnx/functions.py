"""The functions that a model is published as, for its first output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import FLOATS, INT64, compute_dtype, dtype_names
from gradwire._declarations.spec import require
from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.grad import backpropagate, trainable_under
from gradwire._graph.nodes import Expression, OnesLike, Placeholder, Stored
from gradwire._graph.sums import dense
from gradwire._graph.traces import Trace, compiled
from gradwire._onnx.model import Model
from gradwire._onnx.probabilities import cross_entropy
from gradwire._onnx.tensors import vector

FUNCTIONS = ("forward", "input_gradients", "gradients", "train")


@dataclass(frozen=True)
class Traced:
    input_names: list[str]
    trace: Trace
    # The variables that it trains.
    trained: Sequence[Stored] = ()


def functions_of(
    model: Model, weights: Mapping[str, Expression], loss: str | None, optimizer: Any
) -> dict[str, Callable[[], Traced]]:
    """By their names under the model's. Each is built when it is called for."""
    inputs = {name: _placeholder(name, *declared) for name, declared in model._graph.inputs.items()}
    outputs = model(inputs, weights)
    name, output = next(iter(outputs.items()))
    label = f"the first output, {name!r:.100},"
    require(output.dtype in FLOATS, label, output.dtype.name, dtype_names(FLOATS))
    extra = "labels" if loss else "upstream"
    if extra in inputs:
        raise InvalidArgumentError(f"the model has an input {extra!r}, a name that gradients need")
    target, objective, seed = _objective(output, loss, extra)
    floats = {name: x for name, x in inputs.items() if x.dtype in FLOATS}
    trainable = {name: weights[name] for name in model.trainable}
    reported = {"loss": objective} if loss else {}

    def traced(given: dict[str, Placeholder], results: dict[str, Any]) -> Traced:
        return Traced(list(given), compiled(list(given.values()), results))

    def gradients(wrt: dict[str, Any]) -> Traced:
        found = backpropagate([(objective, seed)], list(wrt.values()))
        named = {
            f"grad/{name}": rule_kit.zeros_like(x) if gradient is None else dense(gradient, x)
            for (name, x), gradient in zip(wrt.items(), found, strict=True)
        }
        return traced(inputs | {extra: target}, reported | named)

    def train() -> Traced:
        if not (variables := trainable_under(objective)):
            raise InvalidArgumentError(
                f"nothing would train: {label} depends on no trainable variable; `gradwire "
                "inspect` tells why for each weight, and --train chooses some by name"
            )
        results = {**reported, "update": optimizer.minimize(objective, variables)}
        return replace(traced(inputs | {extra: target}, results), trained=variables)

    return {
        "forward": lambda: traced(inputs, outputs),
        "input_gradients": lambda: gradients(floats),
        "gradients": lambda: gradients(floats | trainable),
        **({} if optimizer is None else {"train": train}),
    }


def _placeholder(name: str, dtype: Any, shape: Any) -> Placeholder:
    require(shape is not None, f"the rank of the input {name!r:.100}", "not in the file", "one")
    return Placeholder(dtype, [None] * len(shape))


def _objective(
    output: Expression, loss: str | None, name: str
) -> tuple[Placeholder, Expression, Expression]:
    """What a call gives beside the model's inputs, what is differentiated, and its upstream."""
    dims, dtype = rule_kit.dims(output), output.dtype
    if loss == "cross-entropy":
        require(dims, "the rank of the first output", 0, "1 or more, with the classes last")
        dims, dtype = dims[:-1], INT64
    given = Placeholder(dtype, [None] * len(dims))
    target = ops.require_shape(given, vector(dims), label=f"the input {name!r}")
    if loss is None:
        return given, output, target
    if loss == "mse":
        wide = compute_dtype(output.dtype)
        terms = ops.square(rule_kit.as_dtype(output, wide) - rule_kit.as_dtype(target, wide))
    else:
        terms = cross_entropy(output, target)
    mean = ops.mean(terms, np.arange(rule_kit.rank(terms)))
    return given, mean, OnesLike(mean)
