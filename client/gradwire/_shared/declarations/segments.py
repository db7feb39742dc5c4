"""Reductions of unsorted segments other than their sum."""

from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.indexing import SEGMENT_SUM, of_own_segment
from gradwire._shared.declarations.op import Example, Op, Ops, Output, Use
from gradwire._shared.declarations.reductions import widest
from gradwire._shared.tensors import INTEGERS, Array, DType, compute_dtype


def of_empty_segment(name: str, dtype: DType) -> Any:
    describe: Any = np.iinfo if dtype in INTEGERS else ml_dtypes.finfo
    bounds = describe(dtype)
    return {"Max": bounds.min, "Min": bounds.max, "Prod": 1}[name]


def _segment_totals(ops: Ops, u: Use, x: Any) -> Any:
    """Shaped like data."""
    return of_own_segment(ops, u, ops.unsorted_segment_sum(x, u.segment_ids, u.num_segments))


def _extreme_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    """Ties share it equally."""
    wide = compute_dtype(g.dtype)
    chosen = ops.logical_or(u.data == of_own_segment(ops, u, u.output), u.data != u.data)
    count = _segment_totals(ops, u, ops.cast(chosen, wide))
    share = ops.as_dtype(of_own_segment(ops, u, g), wide) / ops.maximum(count, 1)
    return {"data": ops.select_v2(chosen, ops.as_dtype(share, g.dtype), 0)}


def _prod_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    """The product of the others: of those that are not 0, and then of the zeros."""
    x = ops.as_dtype(u.data, compute_dtype(g.dtype))
    nonzero, zeros = ops.select_v2(x == 0, 1, x), ops.select_v2(x == 0, x, 0)
    products = ops.unsorted_segment_prod(nonzero, u.segment_ids, u.num_segments)
    count, total = (_segment_totals(ops, u, y) - y for y in (ops.cast(x == 0, x.dtype), zeros))
    # A single zero is its own sum, and as that it has a derivative.
    of_zeros = ops.select_v2(count == 0, 1, ops.select_v2(count == 1, total, 0))
    slope = of_own_segment(ops, u, products) / nonzero * of_zeros
    found = ops.mul_no_nan(slope, ops.as_dtype(of_own_segment(ops, u, g), x.dtype))
    return {"data": ops.as_dtype(found, g.dtype)}


def _reference(name: str, function: np.ufunc, u: Use) -> Array:
    kept = u.segment_ids >= 0
    ids, rows = u.segment_ids[kept], widest(u.data[kept])
    output = np.full(
        (u.num_segments, *rows.shape[1:]), of_empty_segment(name, u.data.dtype), rows.dtype
    )
    present, firsts = np.unique(ids, return_index=True)
    output[present] = rows[firsts]
    function.at(output, np.delete(ids, firsts), np.delete(rows, firsts, 0))
    return output


def _examples(draw: Draw, is_product: bool) -> Iterator[Example]:
    for example in SEGMENT_SUM.examples(draw):
        if is_product:
            yield example | {"data": draw.factors(*example["data"].shape)}
        elif draw.dtype.itemsize > 2:
            yield example
        else:
            # The reference sees float32, whose ends are others. So no segment is empty.
            present, ids = np.unique(example["segment_ids"], return_inverse=True)
            ids = ids.reshape(np.shape(example["segment_ids"]))
            yield example | {"segment_ids": ids, "num_segments": len(present)}


def _reduction(
    name: str, doc: str, empty: str, function: np.ufunc, gradient: Callable[..., Any]
) -> Op:
    return SEGMENT_SUM.variant(
        f"UnsortedSegment{name}",
        f"Row `s` is the {doc}",
        outputs=[Output("output", f"[num_segments, ...]. An empty segment gives {empty}.")],
        gradient=gradient,
        examples=lambda draw: _examples(draw, name == "Prod"),
        reference=lambda u: _reference(name, function, u),
        exact=name != "Prod",
    )


_OF_SLICES = "of the slices of `data` whose id is `s`."
OPS = [
    _reduction(
        "Max",
        f"maximum {_OF_SLICES} A NaN wins.",
        "the dtype's least finite number",
        np.maximum,
        _extreme_gradient,
    ),
    _reduction(
        "Min",
        f"minimum {_OF_SLICES} A NaN wins.",
        "the dtype's greatest finite number",
        np.minimum,
        _extreme_gradient,
    ),
    _reduction("Prod", f"product {_OF_SLICES}", "ones", np.multiply, _prod_gradient),
]
