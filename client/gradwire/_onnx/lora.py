"""Chooses the matrices that get low-rank adapters."""

import math
import numbers
from collections.abc import Iterable, Mapping

import numpy as np

from gradwire._onnx.adapters import Adapter, Products
from gradwire._onnx.model import Model, require_model
from gradwire._onnx.new_layers import LARGEST_SIDE, first_values, generator, require_count
from gradwire._onnx.paths import tensor_names
from gradwire._onnx.weights.choosing import matching, patterns_of
from gradwire._onnx.weights.deciding import Weight
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import compute_dtype


def lora(
    model: Model,
    rank: int,
    *,
    alpha: float | None = None,
    weights: str | Iterable[str] = ("*",),
    seed: int = 0,
) -> Model:
    """The model with low-rank adapters on the matrices that match. Only they and a new head train.

    Each adds `alpha / rank * lora_B @ lora_A` to a matrix that would otherwise train, and starts
    at zero. `alpha` defaults to `rank`. `save` merges them into their matrices.
    """
    require_model("lora", model)
    model._require_float("lora")
    require_count("lora: rank", rank, LARGEST_SIDE)
    alpha = rank if alpha is None else alpha
    is_valid = isinstance(alpha, numbers.Real) and 0 < float(alpha) < math.inf
    require(is_valid, "lora: alpha", alpha, "a finite number above 0")
    patterns, random = patterns_of("lora: weights", weights), generator("lora", seed)
    require(patterns, "lora: weights", weights, "at least one pattern")
    if model._adapters:
        raise InvalidArgumentError(
            "lora: the model has adapters already; give all the patterns in one call"
        )
    products = Products(model._graph, model._graph_weights, model._copies)
    factors = {x.weight: x for x in reversed(products.factors.values())}
    found = {k: x for k, x in model._chosen.items() if k not in model._head}
    usable = factors.keys() - products.other_readers.keys()
    chosen = {name for x in patterns for name in _matrices(x, found, usable, products)}

    adapters, arrays, taken = {}, {}, tensor_names(model._graph)
    for name in filter(chosen.__contains__, found):
        matrix, is_transposed = found[name].array, factors[name].has_inputs_first
        outputs, inputs = matrix.shape[:: -1 if is_transposed else 1]
        # A tuned file keeps its matrices' names, but none of these.
        down, up = f"{name}.lora_A", f"{name}.lora_B"
        require(taken.isdisjoint([down, up]), "lora: a tensor of the file", down, "another name")
        dtype = compute_dtype(matrix.dtype)
        arrays[down] = first_values(random, (rank, inputs), inputs, dtype)
        arrays[up] = np.zeros((outputs, rank), dtype)
        adapters[name] = Adapter(down, up, float(alpha / rank), is_transposed)
    return model._with_adapters(adapters, arrays)


def _matrices(
    pattern: str, weights: Mapping[str, Weight], usable: set[str], products: Products
) -> list[str]:
    names = matching("adapt", pattern, weights)
    if chosen := [name for name in names if name in usable and weights[name].trains]:
        return chosen
    fault = "matches no matrix that a MatMul or a Gemm reads; train such a model without adapters"
    for name in names:
        if name in usable:
            fault = f"matches only matrices that do not train, such as {name!r:.200}"
            fault += f" ({weights[name].reason:.200})"
            break
        if node := products.other_readers.get(name):
            fault = (
                f"matches no matrix that only products read: {name!r:.200} is read by {node.label}"
            )
    raise InvalidArgumentError(f"the pattern {pattern!r:.200} to adapt {fault}")
