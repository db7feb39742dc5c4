"""Ops that find positions by their values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Cost, Example, Input, Op, Ops, Output, Use, sizes
from gradwire._shared.declarations.spec import (
    PartialShape,
    require,
    require_count,
    require_rank,
    require_shape,
)
from gradwire._shared.tensors import EVERY_DTYPE, INT32, INT64, INTEGERS, NUMBERS, Array


def _top_k_shapes(u: Use) -> list[PartialShape]:
    require_rank("input", u.input, 1, or_more=True)
    k, (*leading, length) = require_count("k", u.k), u.input.shape
    if length is not None:
        require(k is None or k <= length, "k", k, f"at most {length}, the last dimension of input")
        most = np.iinfo(u.index_type).max
        require(length <= most, "the last dimension of input", length, f"at most {most}")
    return [(*leading, k)] * 2


def _top_k_gradient(ops: Ops, u: Use, g: Any, _: Any) -> dict[str, Any]:
    *leading, length = dims = ops.dims(u.input)
    rows = ops.reshape(ops.range(np.int64(0), ops.product(leading), 1), [*leading, 1])
    places = ops.as_dtype(u.indices, INT64) + rows * length
    return {"input": ops.reshape(ops.unsorted_segment_sum(g, places, ops.product(dims)), dims)}


def _top_k(u: Use) -> tuple[Array, Array]:
    # A stable sort of the row read backward, itself read backward, keeps ties in order.
    backward = np.argsort(u.input[..., ::-1], kind="stable")[..., ::-1]
    places = u.input.shape[-1] - 1 - backward[..., : u.k]
    return np.take_along_axis(u.input, places, -1), places


def _top_k_examples(draw: Draw) -> Iterator[Example]:
    yield {"input": draw(*draw.matrix), "k": 5}
    yield {"input": draw(2, 3, 7), "k": 7, "index_type": INT64}
    yield {"input": draw(9), "k": 1}
    yield {"input": draw(2, 3), "k": 0}
    yield {"input": draw(0, 3), "k": 2}


def _top_k_cost(u: Use) -> Cost:
    k = u.k.elements[0] or 0
    taken = u.input.size // (u.input.shape[-1] or 1) * k
    return Cost(16 * taken, 4 * u.input.size + 16 * taken * k.bit_length())


def _where_examples(draw: Draw) -> Iterator[Example]:
    for shape in (draw.matrix, (2, 3, 1, 4), (5,), (), (2, 0)):
        yield {"condition": draw.of(draw(*shape) * draw.indices(2, *shape))}


def _bound_shape(u: Use) -> PartialShape:
    require_rank("sorted_inputs", u.sorted_inputs, 2)
    require_rank("values", u.values, 2)
    (rows, length), most = u.sorted_inputs.shape, np.iinfo(u.out_type).max
    require((length or 0) <= most, "the length of sorted_inputs' rows", length, f"at most {most}")
    return require_shape("values", u.values, (rows, u.values.shape[1]), "to match sorted_inputs")


def _bound_examples(draw: Draw) -> Iterator[Example]:
    yield {"sorted_inputs": _sorted(draw, *draw.matrix), "values": draw(*draw.matrix)}
    ties = draw.of(np.sort(draw.indices(5, 3, 11)))
    yield {"sorted_inputs": ties, "values": draw.of(draw.indices(7, 3, 9) - 1), "out_type": INT64}
    for rows, length, count in ((1, 1, 5), (2, 0, 3), (2, 3, 0)):
        yield {"sorted_inputs": _sorted(draw, rows, length), "values": draw(rows, count)}


def _sorted(draw: Draw, *shape: int) -> Array:
    return draw.of(np.sort(draw(*shape).astype(float)))


def _bisect(u: Use, after_ties: bool) -> Array:
    def less(a: Array, b: Array) -> Any:
        return (a < b) | ((a == a) & (b != b))

    low, high = (np.full(u.values.shape, end) for end in (0, u.sorted_inputs.shape[1]))
    while (is_open := low < high).any():
        middle = np.where(is_open, (low + high) // 2, 0)
        met = np.take_along_axis(u.sorted_inputs, middle, 1)
        is_later = ~less(u.values, met) if after_ties else less(met, u.values)
        low = np.where(is_open & is_later, middle + 1, low)
        high = np.where(is_open & ~is_later, middle, high)
    return low


def _bound(name: str, after_ties: bool) -> Op:
    return Op(
        name,
        f"""How many elements of a sorted row are {"at most" if after_ties else "below"} each value.

        A NaN is greater than any number. The order of a row is not checked.
        """,
        [
            Input("sorted_inputs", "[rows, length], each row in rising order."),
            Input("values", "[rows, count]."),
        ],
        [Output("output", "Shaped like values.", "out_type")],
        attrs=[Attr("out_type", INT32, "The result's dtype.", INTEGERS)],
        dtypes=NUMBERS,
        shape=_bound_shape,
        examples=_bound_examples,
        reference=lambda u: _bisect(u, after_ties),
        cost=lambda u: Cost(
            12 * u.values.size + 4 * u.sorted_inputs.size * (u.values.dtype.itemsize == 2),
            4 * u.values.size * (u.sorted_inputs.shape[1] or 0).bit_length(),
        ),
        exact=True,
    )


OPS = [
    Op(
        "TopKV2",
        """The `k` greatest elements along the last axis, the greatest first.

        Of equal ones the earlier comes first. A NaN is greater than any number.
        """,
        [Input("input", "Rank 1 or more."), sizes("k", "A scalar, at most the last dimension.")],
        [
            Output("values", "Shaped like input, with a last dimension of k."),
            Output("indices", "Like values: where each one was.", "index_type"),
        ],
        attrs=[
            Attr("sorted", True, "It has no effect: the result is always sorted."),
            Attr("index_type", INT32, "The dtype of indices.", INTEGERS),
        ],
        dtypes=NUMBERS,
        shape=_top_k_shapes,
        gradient=_top_k_gradient,
        examples=_top_k_examples,
        reference=_top_k,
        cost=_top_k_cost,
        exact=True,
    ),
    Op(
        "Where",
        "The positions of the elements that are not 0. SelectV2 is the op that chooses values.",
        [Input("condition", "Any shape.")],
        [Output("index", "[count, rank], in row-major order.", INT64)],
        dtypes=EVERY_DTYPE,
        shape=lambda u: (None, u.condition.rank),
        examples=_where_examples,
        reference=lambda u: np.argwhere(u.condition),
        cost=lambda u: Cost(9 * u.condition.size),
    ),
    _bound("LowerBound", after_ties=False),
    _bound("UpperBound", after_ties=True),
]
