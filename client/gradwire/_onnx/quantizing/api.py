"""`gradwire.onnx.quantize`."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from gradwire._connection.client import Client
from gradwire._connection.local import local
from gradwire._graph.nodes import Constant
from gradwire._onnx.model import Model, checked, require_model, require_names
from gradwire._onnx.quantizing.calibrating import calibrated
from gradwire._onnx.quantizing.compared import Compared
from gradwire._onnx.quantizing.placing import with_quantizers
from gradwire._onnx.quantizing.samples import USUAL_BATCH_SIZE, require_enough
from gradwire._onnx.tuning.checks import fixed_batch_size
from gradwire._onnx.weights.choosing import patterns_of
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, Array


def quantize(
    model: Model,
    data: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    *,
    weight_bits: int = 8,
    activation_bits: int | None = 8,
    skip: str | Iterable[str] = (),
    output: str | None = None,
    client: Client | None = None,
) -> Model:
    """The model with its products' weights and inputs rounded, in ranges that suit `data`.

    `data` has an array for each input, with a row for each sample, or is a sequence of such
    batches. The result trains like any other model, its ranges too, and `save` writes it with
    integer weights. Layers that match a pattern in `skip` stay in float. The ranges suit every
    float output, or else the tensor `output`. With no `client`, it starts an embedded server.
    """
    require_model("quantize", model)
    require(weight_bits in (8, 4), "quantize: weight_bits", weight_bits, "8 or 4")
    is_width = activation_bits in (8, 16, None)
    require(is_width, "quantize: activation_bits", activation_bits, "8, 16 or None")
    require(output is None or isinstance(output, str), "quantize: output", output, "a name")
    require(client is None or isinstance(client, Client), "quantize: client", client, "a Client")
    patterns = patterns_of("quantize: skip", skip)
    rounded = with_quantizers(
        model, int(weight_bits), activation_bits and int(activation_bits), patterns
    )
    batches = _batches(model, data)
    first = next(batches)
    compared = Compared.of(model, first, output)
    with local() if client is None else contextlib.nullcontext(client) as server:
        return calibrated(server, rounded, chain([first], batches), compared).model


def _batches(model: Model, data: Any) -> Iterator[dict[str, Array]]:
    expected = "a dict of arrays by the inputs' names, or a sequence of such batches"
    is_valid = isinstance(data, Iterable) and not isinstance(data, (str, np.ndarray))
    require(is_valid, "quantize: data", type(data).__name__, expected)
    if isinstance(data, Mapping):
        data = _cut(model, {name: np.asarray(data[name]) for name in _inputs_in(model, data)})
    rows = 0
    for batch in data:
        require(isinstance(batch, Mapping), "quantize: a batch", type(batch).__name__, "a dict")
        arrays = {name: _checked(model, name, batch[name]) for name in _inputs_in(model, batch)}
        if all(arrays[name].size for name in model.inputs):
            rows += max([len(x) for x in arrays.values() if x.ndim], default=1)
            yield arrays
    require_enough("quantize: data", rows)


def _inputs_in(model: Model, batch: Mapping[str, Any]) -> list[str]:
    """It may hold labels too."""
    names = [name for name in model._graph.all_inputs if name in batch]
    require_names("quantize: the data", dict.fromkeys(names), names, needed=model.inputs)
    return names


def _cut(model: Model, arrays: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    declared, fixed = model._graph.all_inputs, fixed_batch_size(model)
    by_row = {
        name: len(x)
        for name, x in arrays.items()
        if x.ndim and (fixed or x.shape != declared[name].shape)
    }
    label = "quantize: the number of rows in data"
    require(len(set(by_row.values())) <= 1, label, by_row, "the same for each input")
    rows, size = max(by_row.values(), default=1), fixed or USUAL_BATCH_SIZE
    require_enough("quantize: data", rows)
    for start in range(0, rows, size):
        chosen = np.arange(start, start + size if fixed else min(start + size, rows)) % rows
        yield {name: x[chosen] if name in by_row else x for name, x in arrays.items()}


def _checked(model: Model, name: str, value: Any) -> Array:
    label = f"quantize: the input {name!a:.300}"
    x = checked(label, value, *model._graph.all_inputs[name])
    require(isinstance(x, Constant), label, x, "an array")
    assert isinstance(x, Constant)
    if x.dtype in FLOATS and not np.isfinite(x.array).all():
        raise InvalidArgumentError(f"{label} has a NaN or an infinity, expected finite numbers")
    return np.asarray(x.array, x.dtype)
