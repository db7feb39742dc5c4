"""One pass over samples that tells which values a model has, and how much each of them matters.

It goes backward from random numbers at the outputs. A value's squared gradient is then, on
average, what a unit of squared error there adds to the outputs' error. A padded token has no
gradient, so it counts for nothing, wherever the model keeps its tokens.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.grad import backpropagate
from gradwire._graph.nodes import Expression, OnesLike
from gradwire._graph.sums import dense
from gradwire._onnx.model import Model
from gradwire._onnx.quantizing import ranges, rounding
from gradwire._onnx.quantizing.compared import Compared
from gradwire._onnx.tensors import vector
from gradwire._shared.tensors import FLOAT32


class Sensitivities(NamedTuple):
    """Expressions or arrays, which add up over batches."""

    # By grid, for each bin: how many values matter at all, and how much.
    histograms: dict[str, Any]
    curvatures: dict[str, rounding.Curvature]
    # By output: how many of its values count.
    places: dict[str, Any]


def sensitivities(
    model: Model,
    weights: Mapping[str, Expression],
    inputs: Mapping[str, Expression],
    seed: Expression,
    compared: Compared,
) -> tuple[Sensitivities, dict[str, Expression]]:
    """And the compared outputs, with nothing rounded."""
    plan = model._plan
    seen: list[tuple[str, Expression]] = []

    def observe(name: str, x: Expression) -> Expression:
        # A new expression, so that its gradient is only that of the readers of the rounded values.
        seen.append((name, own := ops.require_shape(x, vector([-1] * rule_kit.rank(x)))))
        return own

    every = list(dict.fromkeys([*compared.names, *model.outputs]))
    outputs, seeds = model._run(inputs, weights, outputs=every, observe=observe)[0], []
    places = dict[str, Expression]()
    for number, name in enumerate(compared.names):
        y = outputs[name]
        places[name] = compared.counted(name, OnesLike(y), y, inputs).sum()
        noise = ops.stateless_random_normal(rule_kit.shape_of(y), seed + np.array([0, number]))
        size = ops.rsqrt(compared.signal(name, y, inputs) * float(len(compared.names)))
        upstream = compared.counted(name, noise, y, inputs) * size
        seeds.append((y, rule_kit.as_dtype(upstream, y.dtype)))
    targets = [*(x for _, x in seen), *(weights[name] for name in plan.weights)]
    gradients = [
        rule_kit.zeros_like(x) if found is None else dense(found, x)
        for x, found in zip(targets, backpropagate(seeds, targets), strict=True)
    ]
    sums = Sensitivities({}, {}, places)
    for (name, x), gradient in zip(seen, gradients, strict=False):
        # No gradient at all comes through an ArgMax, for example, and then every value counts.
        counts = (gradient != 0) | ~np.any(gradient != 0)
        columns = [ops.cast(counts, FLOAT32), ops.square(gradient)]
        terms = ops.pack([ops.reshape(column, [-1]) for column in columns], axis=1)
        bins = ops.reshape(ranges.bins_of(x), [-1])
        histogram = ops.unsorted_segment_sum(terms, bins, ranges.BINS)
        sums.histograms[name] = histogram + sums.histograms.get(name, 0)
    for (name, grid), gradient in zip(plan.weights.items(), gradients[len(seen) :], strict=True):
        sums.curvatures[name] = rounding.curvature(gradient, model.weights[name].shape, grid.axis)
    return sums, {name: outputs[name] for name in compared.names}
