"""The inputs that a caller may leave out: those with a default, and a decoder's cache."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.operators.shapes import places_up_to
from gradwire._onnx.tensors import Tensor, constant, vector
from gradwire._shared.declarations.spec import PartialShape
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BOOL, FLOATS, INTEGERS, DType

if TYPE_CHECKING:
    from gradwire._onnx.graph import Graph

# Not `past_values` or `past_time_features`, which are the data of a forecasting model.
_CACHE = re.compile(r"past_key_values|past(?:[._](?:key|value|self|cross)s?)*[._]\d|past$")
_OF_ENCODER = re.compile(r"encoder|cross")
_SWITCH, _POSITIONS, _PLACES = "use_cache_branch", "position_ids", "cache_position"
_TOKENS = "decoder_input_ids", "decoder_inputs_embeds", "input_ids", "inputs_embeds"
_TOWARD_ANGLES = {"Cast", "CastLike", "Concat", "Einsum", "Expand", "Identity", "MatMul", "Mul"}
_TOWARD_ANGLES |= {"Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


class Declared(NamedTuple):
    dtype: DType
    # None if even the rank is left open.
    shape: PartialShape | None


def set_apart(graph: "Graph", with_defaults: Mapping[str, Declared]) -> None:
    """Fills in `graph.optional_inputs`, and takes those out of `graph.inputs`."""
    # Some exporters list every weight as an input.
    has_weights = any(
        x.dtype in FLOATS and graph.initializers[k].ndim > 1 for k, x in with_defaults.items()
    )
    graph.optional_inputs = {
        name: x for name, x in with_defaults.items() if not (has_weights and x.dtype in FLOATS)
    }
    for name in list(_derivable(graph)):
        graph.optional_inputs[name] = graph.inputs.pop(name)


def left_out(graph: "Graph", given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A decoder's inputs as they are before its first token."""
    own = {k: x for k, x in graph.optional_inputs.items() if k not in graph.initializers}
    if not (missing := [name for name in own if name not in given]):
        return {}
    if cache := [name for name in own if name in given and _CACHE.match(name)]:
        raise InvalidArgumentError(
            f"the inputs include {cache[0]!r:.100} and lack {missing!r:.300}, expected all of "
            "those with a cache, or no cache at all"
        )
    tokens = given[_tokens(graph) or ""]
    return {name: Tensor(_at_start(name, own[name], tokens)) for name in missing}


def _tokens(graph: "Graph") -> str | None:
    """The input whose first two axes are the batch and the length."""
    ranks = {name: len(x.shape or ()) for name, x in graph.inputs.items()}
    named = [name for name in _TOKENS if ranks.get(name, 0) >= 2]
    others = [name for name, rank in ranks.items() if rank >= 2 and not _CACHE.match(name)]
    return next(iter(named or others), None)


def _derivable(graph: "Graph") -> Iterator[str]:
    if (tokens := _tokens(graph)) is None:
        return
    inputs = graph.inputs
    has_switch = inputs.get(_SWITCH) in [Declared(BOOL, shape) for shape in ((), (1,))]
    # Without the switch, the file has no other source for the encoder's keys and values.
    cache = [
        name
        for name, x in inputs.items()
        if _CACHE.match(name) and _can_be_empty(x) and (has_switch or not _OF_ENCODER.search(name))
    ]
    yield from cache
    if cache and has_switch:
        yield _SWITCH
    for name, rank in (_POSITIONS, 2), (_PLACES, 1):
        x = inputs.get(name)
        is_fit = x is not None and x.dtype in INTEGERS and len(x.shape or ()) == rank
        # An encoder's positions may start elsewhere, as RoBERTa's do.
        if is_fit and tokens in _TOKENS and (cache or _is_rotary(graph, name)):
            yield name


def _batch_axis(shape: PartialShape) -> int:
    """Some files stack keys and values in front."""
    return int(len(shape) == 5 and shape[0] == 2)


def _can_be_empty(cache: Declared) -> bool:
    """Beside the batch, only the length may be open."""
    shape = cache.shape or ()
    is_fit = cache.dtype in FLOATS and len(shape) > 2
    return is_fit and shape[_batch_axis(shape) + 1 :].count(None) == 1


def _is_rotary(graph: "Graph", positions: str) -> bool:
    reached = {positions}
    for node in graph.nodes:
        if reached.isdisjoint(node.inputs):
            continue
        if node.kind in ("Cos", "RotaryEmbedding"):
            return True
        if node.kind in _TOWARD_ANGLES:
            reached.update(node.outputs)
    return False


def _at_start(name: str, declared: Declared, tokens: Tensor) -> Expression:
    (batch, length, *_), dtype, shape = tokens.dims, declared.dtype, declared.shape or ()
    if name == _SWITCH:
        return constant(np.zeros([1] * len(shape), BOOL))
    if name in (_POSITIONS, _PLACES):
        places: Expression = as_dtype(places_up_to(length), dtype)
        rows = batch if shape[0] is None else shape[0]
        return places if name == _PLACES else ops.broadcast_to(places, vector([rows, length]))
    axis = _batch_axis(shape)
    sizes = [n if n is not None else batch if i == axis else 0 for i, n in enumerate(shape)]
    return ops.fill(vector(sizes), dtype.type(0))
