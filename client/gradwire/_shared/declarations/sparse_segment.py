"""Sums of chosen rows. Entry i has the weight w[i]: 1 for Sum, 1 / n for Mean and 1 / sqrt(n) for
SqrtN, in a segment of n entries, or the one that is given.

forward:  output[s] = sum(w[i] * data[indices[i]] for i where segment_ids[i] == s)
gradient: output[indices[i]] += w[i] * grad[segment_ids[i]]
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import (
    Attr,
    Cost,
    Example,
    Input,
    Op,
    Ops,
    Output,
    Role,
    Use,
    indices,
)
from gradwire._shared.declarations.spec import (
    Dim,
    PartialShape,
    Spec,
    product,
    require_count,
    require_rank,
    require_shape,
)
from gradwire._shared.tensors import INT32, INT64, Array, compute_dtype

# Sort buffers, group keys and group offsets.
_SCRATCH_PER_ENTRY = 40
_UPSTREAM = Input("grad", "The upstream gradient, of rank 1 or more.")
_DATA = Input("data", "Rank 1 or more.", is_indexed=True)
_ROWS = indices("indices", "[N], each a row of the forward op's data.")
_ANY_IDS = indices("segment_ids", "[N], each in [0, grad.shape[0]), in any order.")


def _count(name: str, doc: str, optional: bool = False) -> Input:
    return Input(name, doc, Role.INDICES, is_read=True, optional=optional)


def _check_entries(u: Use) -> PartialShape:
    require_rank("indices", u.indices, 1)
    require_rank("segment_ids", u.segment_ids, 1)
    shape = require_shape("segment_ids", u.segment_ids, u.indices.shape, "like indices")
    if hasattr(u, "weights"):
        require_shape("weights", u.weights, shape, "like indices")
    return shape


def _rows_of(name: str, u: Use, rows: Dim) -> PartialShape:
    source: Spec = getattr(u, name)
    require_rank(name, source, 1, or_more=True)
    _check_entries(u)
    return (rows, *source.shape[1:])


def _forward_shape(u: Use) -> PartialShape:
    if u.num_segments is not None:
        return _rows_of("data", u, require_count("num_segments", u.num_segments))
    last = (u.segment_ids.values or [None])[-1]
    return _rows_of("data", u, None if last is None or last < 0 else last + 1)


def _v2_shapes(u: Use) -> list[PartialShape]:
    require_count("dense_output_dim0", u.dense_output_dim0)
    return [_rows_of("grad", u, None), (None,)]


def _dots_shape(u: Use) -> PartialShape:
    require_rank("grad", u.grad, 1, or_more=True)
    require_shape("data", u.data, (None, *u.grad.shape[1:]), "to match the rows of grad")
    return _check_entries(u)


def _cost(u: Use) -> Cost:
    width = product((u.grad if hasattr(u, "grad") else u.data).shape[1:]) or 0
    return Cost(_SCRATCH_PER_ENTRY * u.indices.size, u.indices.size * (width + 16))


def _entries(draw: Draw) -> Iterator[tuple[int, int, tuple[int, ...], Array, Array]]:
    """Rows, segments, a row's shape, indices and ids. A few rows are hot, and many never used."""
    rows, width = draw.matrix
    for count, table, segments, shape, dtype in [
        (2 * rows, rows, max(1, rows // 16), (width,), INT32),
        (11, 7, 5, (3,), INT64),
        (601, 300, 9, (), INT32),
        (0, 3, 2, (2, 4), INT32),
    ]:
        chosen = (draw.random.zipf(1.1, count) % table).astype(dtype)
        yield table, segments, shape, chosen, draw.indices(segments, count, dtype=dtype)


def _dots_examples(draw: Draw) -> Iterator[Example]:
    for rows, segments, shape, chosen, ids in _entries(draw):
        tensors = {"grad": draw(segments, *shape), "data": draw(rows, *shape)}
        yield {**tensors, "indices": chosen, "segment_ids": ids}


def _dots_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    scatter = ops.sparse_segment_weighted_sum_grad
    return {
        "grad": scatter(u.data, u.segment_ids, u.indices, g, ops.rows(u.grad)),
        "data": scatter(u.grad, u.indices, u.segment_ids, g, ops.rows(u.data)),
    }


@dataclass(frozen=True)
class _Reduction:
    name: str
    # What the forward op's rows are.
    doc: str
    # A segment of n entries is divided by n to this power. None takes the weights as an input.
    power: float | None

    def ops(self) -> list[Op]:
        weights = [Input("weights", "[N].")] if self.power is None else []
        name, dim0 = f"SparseSegment{self.name}", "The rows of the forward op's data, a scalar."
        shared: dict[str, Any] = {"cost": _cost, "own": self.power is None}
        forward_inputs = [
            _DATA,
            indices("indices", "[N], each in [0, data.shape[0])."),
            indices("segment_ids", "[N], sorted and not negative."),
            *weights,
            _count("num_segments", "A scalar above every id. Default: the last id plus one.", True),
        ]
        hint = "Whether the chain rule gives only the rows touched. It does not change the result."
        return [
            Op(
                name,
                f"Row `s` is {self.doc} over the entries with `segment_ids[i] == s`.",
                forward_inputs,
                [Output("output", "[num_segments, *data.shape[1:]]. An empty segment is zeros.")],
                attrs=[Attr("sparse_gradient", False, hint)],
                shape=_forward_shape,
                gradient=self.gradient,
                examples=self.examples,
                reference=self.forward,
                **shared,
            ),
            Op(
                f"{name}Grad",
                f"The gradient of {name} for every row of its data.",
                [_UPSTREAM, _ROWS, _ANY_IDS, *weights, _count("output_dim0", dim0)],
                [Output("output", "[output_dim0, *grad.shape[1:]].")],
                shape=lambda u: _rows_of("grad", u, require_count("output_dim0", u.output_dim0)),
                gradient=self.second_gradient,
                examples=lambda draw: self.grad_examples(draw, "output_dim0"),
                reference=lambda u: self.backward(u, u.output_dim0),
                **shared,
            ),
            Op(
                f"{name}GradV2",
                f"The rows of {name}Grad that `indices` names, whatever `dense_output_dim0` is.",
                [_UPSTREAM, _ROWS, _ANY_IDS, *weights, _count("dense_output_dim0", dim0)],
                [
                    Output("output", "[rows touched, *grad.shape[1:]], in index order."),
                    Output("sorted_unique_indices", "[rows touched].", "indices"),
                ],
                shape=_v2_shapes,
                gradient=lambda ops, u, g, _: self.second_gradient(
                    ops,
                    u,
                    ops.unsorted_segment_sum(g, u.sorted_unique_indices, u.dense_output_dim0),
                ),
                examples=lambda draw: self.grad_examples(draw, "dense_output_dim0"),
                reference=lambda u: (
                    self.backward(u, u.dense_output_dim0)[np.unique(u.indices)],
                    np.unique(u.indices),
                ),
                result_type="SparseGradient",
                **shared,
            ),
        ]

    def gradient(self, ops: Ops, u: Use, g: Any) -> dict[str, Any]:
        name = f"SparseSegment{self.name}Grad{'V2' * u.sparse_gradient}"
        entries = (u.indices, u.segment_ids)
        if self.power is not None:
            return {"data": ops.named(name)(g, *entries, ops.rows(u.data))}
        return {
            "data": ops.named(name)(g, *entries, u.weights, ops.rows(u.data)),
            "weights": ops.sparse_segment_weights_grad(g, u.data, *entries),
        }

    def second_gradient(self, ops: Ops, u: Use, g: Any) -> dict[str, Any]:
        """A gradient op with indices and ids swapped is the forward op, for ids in any order."""
        segments, swapped = ops.rows(u.grad), (u.segment_ids, u.indices)
        if self.power is None:
            return {
                "grad": ops.sparse_segment_weighted_sum_grad(g, *swapped, u.weights, segments),
                "weights": ops.sparse_segment_weights_grad(u.grad, g, u.indices, u.segment_ids),
            }
        if self.power == 0:
            return {"grad": ops.sparse_segment_sum_grad(g, *swapped, segments)}
        counts = ops.gather_v2(ops.counts(u.segment_ids, segments), u.segment_ids, 0)
        weights = ops.as_dtype(ops.cast(counts, compute_dtype(g.dtype)) ** -self.power, g.dtype)
        return {"grad": ops.sparse_segment_weighted_sum_grad(g, *swapped, weights, segments)}

    def scattered(self, u: Use, terms: Array, places: Array, rows: int) -> Array:
        ids = u.segment_ids
        weights = u.weights if self.power is None else np.bincount(ids)[ids] ** -float(self.power)
        sums = np.zeros((rows, *terms.shape[1:]))
        np.add.at(sums, places, (weights.astype("f8") * terms.T).T)
        return sums

    def forward(self, u: Use) -> Array:
        rows = u.segment_ids.max(initial=-1) + 1 if u.num_segments is None else u.num_segments
        return self.scattered(u, u.data[u.indices], u.segment_ids, rows)

    def backward(self, u: Use, rows: int) -> Array:
        return self.scattered(u, u.grad[u.segment_ids], u.indices, rows)

    def weights(self, draw: Draw, count: int) -> Example:
        return {"weights": draw(count)} if self.power is None else {}

    def examples(self, draw: Draw) -> Iterator[Example]:
        for rows, segments, shape, chosen, ids in _entries(draw):
            entries = {"indices": chosen, "segment_ids": np.sort(ids)}
            count = {"num_segments": segments + 1} if ids.dtype == INT64 else {}
            yield {"data": draw(rows, *shape), **entries, **self.weights(draw, ids.size), **count}

    def grad_examples(self, draw: Draw, dim0: str) -> Iterator[Example]:
        for rows, segments, shape, chosen, ids in _entries(draw):
            entries = {"indices": chosen, "segment_ids": ids, **self.weights(draw, ids.size)}
            yield {"grad": draw(segments, *shape), **entries, dim0: rows}


_ROW = "`data[indices[i]]`"

OPS = [
    *_Reduction("Sum", f"the sum of {_ROW}", 0).ops(),
    *_Reduction("Mean", f"the mean of {_ROW}", 1).ops(),
    *_Reduction("SqrtN", f"the sum of {_ROW}, divided by the root of their number,", 0.5).ops(),
    *_Reduction("WeightedSum", "the sum of `weights[i] * data[indices[i]]`", None).ops(),
    Op(
        "SparseSegmentWeightsGrad",
        "The gradient of SparseSegmentWeightedSum for its weights.",
        [_UPSTREAM, _DATA, _ROWS, _ANY_IDS],
        [Output("output", "[N]: the dot product of grad[segment_ids[i]] and data[indices[i]].")],
        shape=_dots_shape,
        gradient=_dots_gradient,
        examples=_dots_examples,
        reference=lambda u: (u.grad[u.segment_ids].astype("f8") * u.data[u.indices]).sum(
            tuple(range(1, u.data.ndim))
        ),
        cost=_cost,
        own=True,
    ),
]
