"""Sets a quantized model's ranges and integers from samples, and estimates each layer's loss."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gradwire._connection.client import Client
from gradwire._graph.nodes import Expression, Kept
from gradwire._onnx.model import Model
from gradwire._onnx.publishing import uploaded
from gradwire._onnx.quantizing import ranges, rounding, trials
from gradwire._onnx.quantizing.compared import Compared
from gradwire._onnx.quantizing.plan import ActivationGrid, Quantization
from gradwire._onnx.quantizing.sensitivities import Sensitivities, sensitivities
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import leaves, map_leaves
from gradwire._shared.tensors import FLOAT32, Array, byte_count

# A gradient tells only of small errors, and clipping makes large ones. So each candidate for a
# range lets all the values that matter count evenly too, with one of these weights.
_EVEN_SHARES = 0.02, 0, 1
# The batches on which the candidates are tried, and the bytes of their float outputs.
_MOST_TRIED_BATCHES, _MOST_TRIED_BYTES = 4, 256 << 20

_Inputs = Mapping[str, Array]


class Calibrated(NamedTuple):
    model: Model
    # By the layers' names: an estimate of what each adds to the error.
    losses: dict[str, float]
    # How much of their sum comes from the activations.
    of_activations: float


def calibrated(
    client: Client, model: Model, batches: Iterable[_Inputs], compared: Compared
) -> Calibrated:
    plan, model, losses = model._plan, copy.copy(model), dict[str, float]()
    for name in plan.weights:
        if not np.isfinite(model.weights[name]).all():
            raise InvalidArgumentError(
                f"the weight {name!r:.200} has a NaN or an infinity, expected finite numbers"
            )
    with _measured(client, model, batches, compared) as (sums, tried):
        candidates = {k: _candidates(k, x, sums.histograms[k]) for k, x in plan.activations.items()}
        if empty := [name for name, count in sums.places.items() if not count]:
            raise InvalidArgumentError(
                f"on these samples the output {empty[0]!r:.200} is all padding, NaN or infinite; "
                "check the data, in which attention_mask must be 1 at the real tokens"
            )
        model.weights = dict(model.weights)
        for name, grid in plan.weights.items():
            found = rounding.rounded(model.weights[name], grid, sums.curvatures.pop(name))
            model.weights |= {name: found.weight, grid.log_scale: np.log(found.scales)}
            losses[grid.log_scale] = found.loss
        chosen = _tried(client, model, candidates, tried, compared) if candidates else {}
    model.weights |= _as_weights(plan, chosen)
    for name, own in plan.activations.items():
        losses[own.log_scale] = ranges.error_of(sums.histograms[name][:, 1], chosen[name], own)
    of_activations = sum([losses[x.log_scale] for x in plan.activations.values()])
    return Calibrated(model, _by_layer(plan, losses), of_activations)


@contextmanager
def _measured(
    client: Client, model: Model, batches: Iterable[_Inputs], compared: Compared
) -> Iterator[tuple[Sensitivities, list[tuple[_Inputs, Any]]]]:
    """The sums over all the batches; and a few of those, with their outputs on the server."""
    totals, tried = None, list[tuple[_Inputs, Any]]()
    with uploaded(client, model, model._settings()) as weights:

        def measure(inputs: dict[str, Expression], seed: Expression) -> Any:
            sums, outputs = sensitivities(model, weights, inputs, seed, compared)
            return sums, map_leaves(Kept, outputs)

        call = _with_no_timeout(client, measure)
        for number, batch in enumerate(batches):
            sums, outputs = call(dict(batch), np.array([number, 0]))
            totals = totals or map_leaves(np.zeros_like, sums)
            for total, part in zip(leaves(totals), leaves(sums), strict=True):
                total += part
            size = (number + 1) * sum([byte_count(x.dtype, x.shape) for x in outputs.values()])
            if not tried or (number < _MOST_TRIED_BATCHES and size <= _MOST_TRIED_BYTES):
                tried.append((batch, outputs))
            else:
                _free(outputs)
    assert totals is not None
    yield totals, tried
    _free([outputs for _, outputs in tried])


def _free(tensors: Any) -> None:
    for x in leaves(tensors):
        x.free()


def _with_no_timeout(client: Client, fn: Callable[..., Any]) -> Callable[..., Any]:
    function, session = client.function(fn), client._session
    return lambda *given: function._run(function._signature.bind(*given), session.long_call(None))


def _candidates(name: str, grid: ActivationGrid, histogram: Array) -> list[ranges.Range]:
    counts, importance = histogram.T.astype(float)
    if not ranges.is_finite(counts):
        raise InvalidArgumentError(
            f"on these samples the tensor {name!r:.200} has a NaN or a value past 1e19, which no "
            "range can hold; check the data, or leave its layer out with --skip"
        )
    counts /= max(counts.sum(), 1)
    importance = importance / importance.sum() if 0 < importance.sum() < math.inf else counts
    return [ranges.best_range(importance + share * counts, grid) for share in _EVEN_SHARES]


def _tried(
    client: Client,
    model: Model,
    candidates: Mapping[str, list[ranges.Range]],
    batches: list[tuple[_Inputs, Any]],
    compared: Compared,
) -> trials.Ranges:
    with uploaded(client, model, model._settings()) as weights:

        def error(inputs: Any, targets: Any, grids: Any) -> Expression:
            outputs = model(inputs, weights | grids, outputs=compared.names)
            return compared.error(outputs, targets, inputs)

        def error_of(chosen: trials.Ranges) -> float:
            grids = _as_weights(model._plan, chosen)
            return sum([float(call(dict(inputs), targets, grids)) for inputs, targets in batches])

        call = _with_no_timeout(client, error)
        return trials.best_ranges(candidates, error_of)


def _as_weights(plan: Quantization, chosen: trials.Ranges) -> dict[str, Array]:
    values = {plan.activations[k].log_scale: math.log(x.scale) for k, x in chosen.items()}
    values |= {zero: x.zero for k, x in chosen.items() if (zero := plan.activations[k].zero)}
    return {name: np.array(x, FLOAT32) for name, x in values.items()}


def _by_layer(plan: Quantization, losses: Mapping[str, float]) -> dict[str, float]:
    """From the grids' losses, by their scales' names. Layers that share a grid share its loss."""
    scales = {
        x.name: [
            plan.weights[x.weight].log_scale,
            *(plan.activations[k].log_scale for k in x.activations),
        ]
        for x in plan.layers
    }
    readers = Counter(name for names in scales.values() for name in names)
    return {layer: sum([losses[x] / readers[x] for x in own]) for layer, own in scales.items()}
