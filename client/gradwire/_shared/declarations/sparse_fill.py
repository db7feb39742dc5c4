"""Filling the empty rows of a sparse tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Cost, Example, Input, Op, Ops, Output, Use, indices
from gradwire._shared.declarations.spec import PartialShape, require, require_rank, require_shape
from gradwire._shared.tensors import BOOL, INT64, NUMBERS


def checked_row_count(first_dimension: int) -> int:
    require(first_dimension >= 0, "dense_shape[0]", first_dimension, "0 or more")
    return first_dimension


def _fill_shapes(u: Use) -> list[PartialShape]:
    require_rank("indices", u.indices, 2)
    count, rank = u.indices.shape
    (count,) = require_shape("values", u.values, (count,), "to match the rows of indices")
    require_rank("dense_shape", u.dense_shape, 1)
    require(u.dense_shape.shape != (0,), "dense_shape", [], "1 or more dimensions")
    (rank,) = require_shape(
        "dense_shape", u.dense_shape, (rank,), "to match the columns of indices"
    )
    require_rank("default_value", u.default_value, 0)
    rows = u.dense_shape.values and u.dense_shape.values[0]
    return [(None, rank), (None,), (rows and checked_row_count(rows),), (count,)]


def _grad_shapes(u: Use) -> list[PartialShape]:
    require_rank("reverse_index_map", u.reverse_index_map, 1)
    require_rank("grad_values", u.grad_values, 1)
    return [u.reverse_index_map.shape, ()]


def _gradient(ops: Ops, u: Use, _: Any, g: Any, *others: Any) -> dict[str, Any]:
    d_values, d_default_value = ops.sparse_fill_empty_rows_grad(u.reverse_index_map, g)
    return {"values": d_values, "default_value": d_default_value}


def _second_gradient(ops: Ops, u: Use, for_values: Any, for_default: Any) -> dict[str, Any]:
    places, size, terms = u.reverse_index_map, ops.dims(u.grad_values)[0], []
    if for_values is not None:
        terms.append(ops.unsorted_segment_sum(for_values, places, size))
    if for_default is not None:
        terms.append(ops.select_v2(ops.counts(places, size) > 0, 0, for_default))
    return {"grad_values": ops.add_n(terms)}


def _filled(u: Use) -> tuple[Any, ...]:
    is_empty = np.bincount(u.indices[:, 0], minlength=u.dense_shape[0]) == 0
    added = np.zeros((is_empty.sum(), u.indices.shape[1]), INT64)
    added[:, 0] = np.flatnonzero(is_empty)
    entries = np.vstack([u.indices, added])
    values = np.append(u.values, np.full(len(added), u.default_value))
    order = np.argsort(entries[:, 0], kind="stable")
    return entries[order], values[order], is_empty, np.argsort(order)[: len(u.values)]


def _most_rows(draw: Draw) -> Any:
    return np.flatnonzero(draw.random.random(draw.size) >= 0.1)


def _fill_examples(draw: Draw) -> Iterator[Example]:
    for places, shape in (
        (_most_rows(draw)[:, None], [draw.size]),
        (draw.indices(41, 61, 2), [41] * 2),
    ):
        values = {"values": draw(len(places)), "default_value": draw()}
        yield {"indices": places, "dense_shape": shape, **values}


OPS = [
    Op(
        "SparseFillEmptyRows",
        "Gives each empty row `r` of a sparse tensor the entry `[r, 0, ...]` with `default_value`.",
        [
            indices(
                "indices", "[N, rank]. The first column is in [0, dense_shape[0]), in any order."
            ),
            Input("values", "[N]."),
            indices("dense_shape", "[rank], with a rank of 1 or more."),
            Input("default_value", "A scalar."),
        ],
        [
            Output(
                "output_indices",
                "[N + empty rows, rank]: ordered by row, and in input order within a row.",
                INT64,
            ),
            Output("output_values", "[N + empty rows]."),
            Output("empty_row_indicator", "[dense_shape[0]]: whether the row was empty.", BOOL),
            Output("reverse_index_map", "[N]: where each input entry went.", INT64),
        ],
        dtypes=NUMBERS,
        shape=_fill_shapes,
        gradient=_gradient,
        examples=_fill_examples,
        reference=_filled,
        cost=lambda u: Cost(scratch=8 * u.indices.size + u.values.nbytes),
        exact=True,
    ),
    Op(
        "SparseFillEmptyRowsGrad",
        "The gradient of SparseFillEmptyRows.",
        [
            indices(
                "reverse_index_map", "[N], each in [0, len(grad_values)). An entry may repeat."
            ),
            Input("grad_values", "The upstream gradient, a vector."),
        ],
        [
            Output("d_values", "[N]: grad_values[reverse_index_map]."),
            Output(
                "d_default_value", "A scalar: the sum of the entries that the map does not name."
            ),
        ],
        dtypes=NUMBERS,
        shape=_grad_shapes,
        gradient=_second_gradient,
        examples=lambda draw: [
            {"reverse_index_map": _most_rows(draw), "grad_values": draw(draw.size)},
            {"reverse_index_map": draw.indices(61, 41), "grad_values": draw(61)},
        ],
        reference=lambda u: (
            u.grad_values[u.reverse_index_map],
            np.delete(u.grad_values, u.reverse_index_map).sum(dtype="f8"),
        ),
        cost=lambda u: Cost(scratch=u.grad_values.size),
    ),
]
