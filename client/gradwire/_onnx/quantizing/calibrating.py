"""Sets a quantized model's ranges from samples, and estimates what each layer loses.

A backward pass from random numbers at the outputs tells how much each value matters: its squared
gradient is, on average, what a unit of squared error there adds to the outputs' error. A padded
token has no gradient, so it counts for nothing, wherever the model keeps its tokens.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gradwire._connection.client import Client
from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.grad import backpropagate
from gradwire._graph.nodes import Expression, Kept
from gradwire._graph.sums import dense
from gradwire._onnx.model import Model
from gradwire._onnx.quantizing import ranges
from gradwire._onnx.quantizing.compared import Compared
from gradwire._onnx.quantizing.plan import Quantization
from gradwire._onnx.tensors import constant, vector
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32, Array

_MIX = 1


class Calibrated(NamedTuple):
    model: Model
    # By the layers' names: an estimate of what each adds to the error.
    losses: dict[str, float]


class _Sums(NamedTuple):
    # By grid, for each bin: how many values matter at all, and how much.
    histograms: dict[str, Any]
    # By weight, for each channel: how much its values matter.
    channels: dict[str, Any]


def calibrated(
    client: Client, model: Model, batches: Iterable[Mapping[str, Array]], compared: Compared
) -> Calibrated:
    plan, model = model._quantization, copy.copy(model)
    assert plan is not None
    model.weights, losses = dict(model.weights), dict[str, float]()
    for name in plan.weights:
        if not np.isfinite(model.weights[name]).all():
            raise InvalidArgumentError(f"the weight {name!r:.200} has a NaN or an infinity")
    sums = _measured(client, model, plan, batches, compared)
    for name, grid in plan.weights.items():
        scales, errors = ranges.weight_scales(
            model.weights[name], grid.axis, grid.lowest, grid.highest
        )
        model.weights[grid.log_scale] = np.log(scales).astype(FLOAT32)
        losses[name] = float(errors @ sums.channels[name])
    costs = dict[str, float]()
    for name, own in plan.activations.items():
        counts, importance = sums.histograms[name].T
        if not ranges.is_finite(counts):
            raise InvalidArgumentError(
                f"on these samples the tensor {name!r:.200} has a NaN or a value past 1e19, which "
                "no range can hold; check the data, or leave its layer out with --skip"
            )
        blend = counts / max(counts.sum(), 1)
        if np.isfinite(importance.sum()) and importance.any():
            blend = _MIX * blend + importance / importance.sum()
        chosen = ranges.activation_range(blend, own.highest, has_zero_point=own.zero is not None)
        model.weights[own.log_scale] = np.array(np.log(chosen.scale), FLOAT32)
        if own.zero is not None:
            model.weights[own.zero] = np.array(chosen.zero, FLOAT32)
        costs[name] = ranges.activation_error(importance, chosen, own.highest)
    return Calibrated(model, _by_layer(plan, losses, costs))


def _by_layer(
    plan: Quantization, weights: Mapping[str, float], activations: Mapping[str, float]
) -> dict[str, float]:
    """Layers that share an input, or a weight, share its loss."""
    readers = defaultdict(list)
    for layer in plan.layers:
        readers[layer.weight, weights[layer.weight]].append(layer.name)
        for name in layer.activations:
            readers[name, activations[name]].append(layer.name)
    losses = defaultdict[str, float](float)
    for (_, loss), names in readers.items():
        for name in names:
            losses[name] += loss / len(names)
    return dict(losses)


def _measured(
    client: Client,
    model: Model,
    plan: Quantization,
    batches: Iterable[Mapping[str, Array]],
    compared: Compared,
) -> _Sums:
    """The means over the batches."""
    session, built_in = client._session, model._settings()
    kept = {k: Kept(constant(x)) for k, x in model.weights.items() if k not in built_in}
    weights = session.run(kept, session.long_call(None))

    @client.function
    def measure(inputs: dict[str, Expression], seed: Expression) -> _Sums:
        return _sums(model, plan, weights, inputs, seed, compared)

    totals = _Sums(defaultdict(float), defaultdict(float))
    count = 0
    for count, batch in enumerate(batches, 1):
        arguments = measure._signature.bind(dict(batch), np.array([count, 0]))
        sums = measure._run(arguments, session.long_call(None))
        for total, part in zip(totals, sums, strict=True):
            for name, x in part.items():
                total[name] += x.astype(float)
    for weight in weights.values():
        weight.free()
    histograms, channels = ({k: x / count for k, x in part.items()} for part in totals)
    return _Sums(histograms, channels)


def _sums(
    model: Model,
    plan: Quantization,
    weights: Mapping[str, Expression],
    inputs: Mapping[str, Expression],
    seed: Expression,
    compared: Compared,
) -> _Sums:
    seen: list[tuple[str, Expression]] = []

    def observe(name: str, x: Expression) -> Expression:
        # A new expression, so that its gradient is only that of the readers of the rounded values.
        seen.append((name, own := ops.require_shape(x, vector([-1] * rule_kit.rank(x)))))
        return own

    every = list(dict.fromkeys([*compared.names, *model.outputs]))
    outputs, seeds = model._run(inputs, weights, outputs=every, observe=observe)[0], []
    for number, name in enumerate(compared.names):
        y = outputs[name]
        noise = ops.stateless_random_normal(rule_kit.shape_of(y), seed + np.array([0, number]))
        size = ops.rsqrt(compared.signal(name, y, inputs) * float(len(compared.names)))
        upstream = compared.counted(name, noise, y, inputs) * size
        seeds.append((y, rule_kit.as_dtype(upstream, y.dtype)))
    targets = [*(x for _, x in seen), *(weights[name] for name in plan.weights)]
    gradients = [
        rule_kit.zeros_like(x) if found is None else dense(found, x)
        for x, found in zip(targets, backpropagate(seeds, targets), strict=True)
    ]
    sums = _Sums({}, {})
    for (name, x), gradient in zip(seen, gradients, strict=False):
        # No gradient at all comes through an ArgMax, for example, and then every value counts.
        counts = (gradient != 0) | ~np.any(gradient != 0)
        columns = [ops.cast(counts, FLOAT32), ops.square(gradient)]
        terms = ops.pack([ops.reshape(column, [-1]) for column in columns], axis=1)
        bins = ops.reshape(ranges.bins_of(x), [-1])
        histogram = ops.unsorted_segment_sum(terms, bins, ranges.BINS)
        sums.histograms[name] = histogram + sums.histograms.get(name, 0)
    for (name, grid), gradient in zip(plan.weights.items(), gradients[len(seen) :], strict=True):
        others = [axis for axis in range(rule_kit.rank(gradient)) if axis != grid.axis]
        sums.channels[name] = ops.sum(ops.square(gradient), others)
    return sums
