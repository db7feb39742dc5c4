"""Which of a model's inputs its published functions take."""

import contextlib
from collections.abc import Mapping

import onnx

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._onnx.graph import Graph
from gradwire._onnx.guards import count_of, refused_if
from gradwire._onnx.inputs import left_out
from gradwire._onnx.model import Model
from gradwire._onnx.parameters import Input, is_absent, or_else
from gradwire._onnx.tensors import Tensor, constant
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BOOL, FLOATS, INTEGERS
from gradwire._shared.wire import LARGEST_DEFAULT

_Offer = tuple[Input, Expression]


def offered_inputs(
    model: Model, weights: Mapping[str, Expression], *, with_cache: bool = False
) -> tuple[dict[str, Input], dict[str, Expression]]:
    """The functions' inputs, and what the model gets for each."""
    graph, offers = model._graph, dict[str, _Offer]()
    for name, (dtype, shape) in graph.inputs.items():
        label = f"the rank of the input {name!r:.100}"
        require(shape is not None, label, "not in the file", "one")
        given = Placeholder(dtype, [None] * len(shape or ()))
        offers[name] = Input(given), given
    offers |= _of_decoder(graph, offers, with_cache)
    names = graph.optional_inputs.keys() & graph.initializers.keys() - set(model.trainable)
    if names and not _lists_its_weights(model):
        with_defaults = {x: _with_default(model, x) for x in sorted(names)}
        # An operator may need one of them to be a constant.
        with contextlib.suppress(InvalidArgumentError):
            model({k: x for k, (_, x) in (offers | with_defaults).items()}, weights)
            offers |= with_defaults
    return {k: x for k, (x, _) in offers.items()}, {k: x for k, (_, x) in offers.items()}


def _of_decoder(graph: Graph, offers: dict[str, _Offer], with_cache: bool) -> dict[str, _Offer]:
    """Its positions, which padding on the left changes, and its cache."""
    usual = left_out(graph, {name: Tensor(x) for name, (_, x) in offers.items()})
    # A switch between two branches must be a constant, and so stays on the one with no cache.
    with_cache &= all(x.dtype != BOOL for x in usual.values())
    given = {
        name: Placeholder(x.dtype, [None] * x.rank)
        for name, x in usual.items()
        if x.dtype in INTEGERS or with_cache
    }
    found = {name: or_else(x, usual[name].plain) for name, x in given.items()}
    if cache := [x for x in given.values() if x.dtype in FLOATS]:
        has_some = count_of(ops.pack([*map(is_absent, cache)])) < len(cache)
        lacks_some = count_of(ops.pack([*map(is_absent, given.values())])) > 0
        message = f"the inputs have a cache, expected all of {list(given)!r:.150} with it"
        is_wrong = ops.logical_and(has_some, lacks_some)
        found |= {
            k: (x, refused_if(is_wrong, message, y)) for k, (x, y) in (offers | found).items()
        }
    return found


def _lists_its_weights(model: Model) -> bool:
    """An exporter that makes them inputs does so to every constant, shapes included."""
    listed = {x.name for x in onnx.ModelProto.FromString(model._skeleton).graph.input}
    return bool(listed & model._graph.initializers.keys() - model._graph.optional_inputs.keys())


def _with_default(model: Model, name: str) -> _Offer:
    default = model._graph.initializers[name]
    offer = Input.with_default(default)
    if default.nbytes > LARGEST_DEFAULT:
        return or_else(offer.placeholder, constant(default))
    return offer, offer.placeholder
