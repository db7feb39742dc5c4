"""The two ops that the attention pass makes. recipe.py explains what they compute."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.formulas import NUMPY
from gradwire._shared.declarations.op import (
    Attr,
    Cost,
    Example,
    Input,
    Op,
    Output,
    Role,
    Use,
    sizes,
)
from gradwire._shared.declarations.products import PRODUCTS_PER_ELEMENT
from gradwire._shared.tensors import BOOL, FLOAT32, FLOAT64, Array
from gradwire_server.ops.attention.recipe import (
    DEPTH,
    KEY,
    MOST_SINKS,
    Evaluator,
    HeadView,
    OperandSource,
    Recipe,
    RowSum,
    Scaling,
    ScoreFormula,
    ScoreOperand,
    Sink,
    Softmax,
    lettered,
    recipe_of,
)

_SHAPES = [f"shape_{at}" for at in range(MOST_SINKS)]
_IN_NUMPY = Evaluator(np.float64, lambda name, *operands: NUMPY[name](*operands))


def _result_shapes(u: Use) -> list[Any]:
    shapes = [vars(u)[name] for name in _SHAPES if name in vars(u)]
    return [(0,) if shape is None else shape.elements for shape in shapes]


def _cost(u: Use) -> Cost:
    axes, depths = lettered(u.sizes.elements), 0
    views = [x.by_key for x in u.recipe.numbered(OperandSource).values()]
    for tensor, letters in (u.views[at] for at in views + [x.factor for x in u.recipe.sinks]):
        depths += u.values[tensor].size // math.prod([axes.get(x, 1) for x in letters])
    return Cost(0, math.prod(axes.values()) * (3 + depths // PRODUCTS_PER_ELEMENT))


def _reference(u: Use) -> list[Array]:
    axes, known, statistics = lettered(u.sizes), {}, []
    order = "".join(axes) + DEPTH

    def read(number: int) -> Array:
        """With every axis, in one order."""
        tensor, letters = u.views[number]
        x = [*u.values, *u.flags][tensor].reshape([axes.get(letter, -1) for letter in letters])
        x = np.einsum(f"{letters}->{''.join(filter(letters.__contains__, order))}", x)
        absent = [at for at, letter in enumerate(order) if letter not in letters]
        return np.expand_dims(x if x.dtype == BOOL else x.astype(FLOAT64), absent)

    for at, node in enumerate(u.recipe.nodes):
        match node:
            case OperandSource(by_query, by_key, scalings):
                product = (read(by_query) * read(by_key)).sum(-1, keepdims=True)
                known[at] = _IN_NUMPY.scaled(product, scalings, read)
            case ScoreOperand(view):
                known[at] = read(view)
            case ScoreFormula():
                _IN_NUMPY.node(u.recipe, at, known)
            case RowSum(operand):
                known[at] = known[operand].sum(order.index(KEY), keepdims=True)
            case Softmax(operand):
                peaks = known[operand].max(order.index(KEY), keepdims=True)
                shares = 1 / np.exp(known[operand] - peaks).sum(order.index(KEY), keepdims=True)
                if u.recipe.is_backward:
                    peaks, shares = u.statistics.reshape(2, *peaks.shape)
                else:
                    statistics = [np.reshape([peaks, shares], (2, -1))]
                known[at] = np.exp(known[operand] - peaks) * shares

    results = [np.empty(0)] * sum(name in vars(u) for name in _SHAPES)
    for at, sink in enumerate(u.recipe.sinks):
        terms = _IN_NUMPY.scaled(known[sink.weights] * read(sink.factor), sink.scalings, read)
        result = np.einsum(f"{order}->{u.views[sink.result].axes}", terms)
        results[at] = result.reshape(vars(u)[_SHAPES[at]])
    return results + statistics


def _examples(is_backward: bool, draw: Draw) -> Iterator[Example]:
    """Two heads that share their keys, with a scale, a bias and a mask."""
    queries, keys, depth = min(70, 3 + draw.size // 32), min(67, 2 + draw.size // 32), 19
    by_query, by_key = [queries, 2, depth], [keys, depth]
    letters = ["qAd", "qAd", "kd", "kd", "", "Ak", "qk"]
    values = [draw(*shape) for shape in (by_query, by_query, by_key, by_key, (), (2, keys))]
    q, upstream, k, v, scale, bias, mask, first, second, third = range(10)
    values[scale] = draw.of(depth**-0.5)
    scaled = (Scaling("Mul", scale),)
    nodes: list[Any] = [
        OperandSource(q, k, scaled),
        ScoreOperand(bias, by_key=True),
        ScoreFormula("AddV2", (0, 1)),
    ]
    nodes += [ScoreOperand(mask, True, True), ScoreFormula("SelectV2", (3, 2, 1)), Softmax(4)]
    example: Example = {"values": values, "flags": [draw.indices(2, queries, keys, dtype=BOOL)]}
    if is_backward:
        nodes += [OperandSource(upstream, v), ScoreFormula("MulNoNan", (5, 6)), RowSum(7)]
        nodes += [ScoreFormula("Sub", (6, 8)), ScoreFormula("MulNoNan", (5, 9))]
        sinks = [Sink(10, k, first, False, scaled), Sink(10, q, second, True, scaled)]
        sinks.append(Sink(5, upstream, third, True))
        letters += ["qAd", "dk", "kd"]
        example |= dict(zip(_SHAPES, [by_query, by_key[::-1], by_key], strict=True))
        example["statistics"] = draw.of(draw.positive(2, 2 * queries) * [[2], [1 / keys]])
    else:
        sinks, example[_SHAPES[0]] = [Sink(5, v, first)], by_query
        letters.append("qAd")
    recipe = recipe_of(nodes, sinks, is_backward)
    views = tuple(HeadView(at, axes) for at, axes in enumerate(letters))
    yield example | {"sizes": [2, queries, keys], "recipe": recipe, "views": views}


_TENSORS = [
    Input("values", "The floats that the views read.", repeated=True),
    Input("flags", "The masks that the views read.", Role.FLAGS, repeated=True),
    sizes("sizes", "Of the batch axes, the queries and the keys."),
]
_ABOUT_STATISTICS = "[2, rows]: each row's largest score, and 1 over the sum of its exponentials."
_SHAPE_INPUTS = [
    Input(name, "A result's shape, if it has a sink.", Role.INDICES, is_read=True, optional=True)
    for name in _SHAPES
]
_SHARED: dict[str, Any] = {
    "attrs": [
        Attr("views", None, "How each tensor is laid out.", of_kind=tuple),
        Attr("recipe", None, "What is computed.", of_kind=Recipe),
    ],
    "dtypes": (FLOAT32, FLOAT64),
    "reference": _reference,
    "cost": _cost,
    "own": True,
}

ATTENTION = Op(
    "Attention",
    "A softmax between two products.",
    [*_TENSORS, _SHAPE_INPUTS[0]],
    [Output("output", "Empty if there is no sink."), Output("statistics", _ABOUT_STATISTICS)],
    shape=lambda u: [*_result_shapes(u), (2, math.prod(u.sizes.elements[:-1]))],
    examples=partial(_examples, False),
    **_SHARED,
)
ATTENTION_GRAD = Op(
    "AttentionGrad",
    "The gradients of Attention. It computes the softmax again, from the statistics.",
    [*_TENSORS, *_SHAPE_INPUTS, Input("statistics", _ABOUT_STATISTICS)],
    [Output(f"gradient_{at}", "Empty if it has no sink.") for at in range(MOST_SINKS)],
    shape=_result_shapes,
    examples=partial(_examples, True),
    **_SHARED,
)
OPS = [ATTENTION, ATTENTION_GRAD]
