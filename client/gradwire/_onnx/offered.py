"""Which of a model's inputs its published functions take."""

import contextlib
from collections.abc import Mapping

import onnx

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import INTEGERS
from gradwire._base.wire import LARGEST_DEFAULT
from gradwire._declarations.spec import require
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._onnx.inputs import left_out
from gradwire._onnx.model import Model
from gradwire._onnx.parameters import Input, or_else
from gradwire._onnx.tensors import Tensor, constant

_Offer = tuple[Input, Expression]


def offered_inputs(
    model: Model, weights: Mapping[str, Expression]
) -> tuple[dict[str, Input], dict[str, Expression]]:
    """The functions' inputs, and what the model gets for each."""
    graph, offers = model._graph, dict[str, _Offer]()
    for name, (dtype, shape) in graph.inputs.items():
        label = f"the rank of the input {name!r:.100}"
        require(shape is not None, label, "not in the file", "one")
        given = Placeholder(dtype, [None] * len(shape or ()))
        offers[name] = Input(given), given
    # A decoder's positions, which padding on the left changes. Its cache stays empty.
    for name, usual in left_out(graph, {k: Tensor(x) for k, (_, x) in offers.items()}).items():
        if usual.dtype in INTEGERS:
            offers[name] = or_else(Placeholder(usual.dtype, [None] * usual.rank), usual.plain)
    names = graph.optional_inputs.keys() & graph.initializers.keys() - set(model.trainable)
    if names and not _lists_its_weights(model):
        with_defaults = {x: _with_default(model, x) for x in sorted(names)}
        # An operator may need one of them to be a constant.
        with contextlib.suppress(InvalidArgumentError):
            model({k: x for k, (_, x) in (offers | with_defaults).items()}, weights)
            offers |= with_defaults
    return {k: x for k, (x, _) in offers.items()}, {k: x for k, (_, x) in offers.items()}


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
