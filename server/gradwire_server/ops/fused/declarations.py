"""Fused runs a graph of formulas. It has the graph's inputs and outputs, of any dtypes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Cost, Example, Input, Op, Output, Use, sizes
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import FLOAT32, FLOATS, Array, DType, Shape, compute_dtype
from gradwire_server.ops.elementwise.domain import Domain, find_domain
from gradwire_server.ops.elementwise.graph import Builder, Extent, Graph, Kind, Result
from gradwire_server.ops.elementwise.schedule import schedule


class Sizes(NamedTuple):
    """What the input `sizes` tells."""

    domain: Domain
    outputs: list[Shape]


def packed_sizes(
    size: int, depth: int, outputs: Sequence[Shape], broadcasts: Sequence[tuple[Shape, Shape]]
) -> list[int]:
    """Each shape comes after its rank. See `find_domain` for the rest."""
    shapes = [*outputs, *(shape for pair in broadcasts for shape in pair)]
    return [size, depth, len(outputs), *(n for shape in shapes for n in (len(shape), *shape))]


@lru_cache(maxsize=4096)
def unpacked_sizes(packed: tuple[int, ...]) -> Sizes:
    size, depth, count = packed[:3]
    shapes, at = [], 3
    while at < len(packed):
        shapes.append(packed[at + 1 : (at := at + 1 + packed[at])])
    domain = find_domain(size, depth, *zip(shapes[count::2], shapes[count + 1 :: 2], strict=True))
    assert domain is not None
    return Sizes(domain, shapes[:count])


class _FusedOp(Op):
    """Only the pass makes a use of it, out of steps that have been checked."""

    def value_dtype(self, inputs: Sequence[Any]) -> DType:
        return next((x.dtype for x in inputs[0] if x.dtype in FLOATS), FLOAT32)

    def typed(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[DType]:
        return self.output_dtypes(inputs, attrs)

    def sized(self, use: Use, dtypes: Sequence[DType]) -> list[Spec]:
        return list(map(Spec, dtypes, self.shape(use)))


def op_for(graph: Graph) -> Op:
    dtypes = tuple([graph.nodes[x.node].dtype for x in graph.results])
    return _variant(dtypes, schedule(graph).overwrites)


@lru_cache(maxsize=1024)
def _variant(dtypes: tuple[DType, ...], overwrites: bool) -> Op:
    outputs = [Output("output", "", dtype) for dtype in dtypes]
    return replace(_FUSED, outputs=outputs, overwrites=overwrites)


def _cost(u: Use) -> Cost:
    size = unpacked_sizes(u.sizes.elements).domain.size
    # A row of partial sums in float64 serves eight rows or more.
    over_rows = sum([x.extent is Extent.COLUMN for x in u.graph.results])
    return Cost(over_rows * size, size * u.graph.cost // 8)


def _examples(draw: Draw) -> Iterator[Example]:
    """One graph with every kind of reduction."""
    builder, dtype, wide = Builder(), draw.dtype, compute_dtype(draw.dtype)
    x, bias = builder.input(dtype), builder.input(dtype, Extent.BROADCAST)
    moved = builder.formula("x + by * bias", wide, by=builder.number(dtype), x=x, bias=bias)
    centered = builder.formula("x - y", wide, x=moved, y=builder.reduce(Kind.MEAN, moved))
    y = builder.formula("tanh(x)", dtype, x=centered)
    peaks, sums = builder.reduce(Kind.MAX, x), builder.reduce(Kind.SUM, y, Extent.COLUMN)
    results = map(Result, (y, peaks, sums), (Extent.FULL, Extent.ROW, Extent.COLUMN))
    attrs = {"graph": builder.finish(results), "numbers": (0.5,)}
    for rows, depth in draw.matrix, (11, 3), (2, 301):
        shapes = (rows, depth), (rows,), (depth,)
        packed = packed_sizes(rows * depth, depth, shapes, [((depth,), (rows, depth))])
        yield {"inputs": [draw(rows, depth), draw(depth)], "sizes": packed, **attrs}


def _examples_reference(u: Use) -> tuple[Array, Array, Array]:
    x, bias = u.inputs
    moved = x + u.numbers[0] * bias.astype("f8")
    y = np.tanh(moved - moved.mean(1, keepdims=True))
    return y, x.max(1), y.sum(0)


_FUSED = _FusedOp(
    "Fused",
    "",
    [Input("inputs", "", repeated=True), sizes("sizes", "From `packed_sizes`.")],
    [Output(name, "") for name in ("elements", "rows", "columns")],
    attrs=[Attr("graph", None, "", of_kind=Graph), Attr("numbers", (), "The graph's, in order.")],
    shape=lambda u: unpacked_sizes(u.sizes.elements).outputs,
    examples=_examples,
    reference=_examples_reference,
    cost=_cost,
)
OPS = [_FUSED]
