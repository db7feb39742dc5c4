"""Slices, and ops that follow indices."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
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
    Use,
    indices,
    sizes,
)
from gradwire._shared.declarations.references import fold_moved
from gradwire._shared.declarations.slicing import MASKS, read_slices
from gradwire._shared.declarations.spec import (
    PartialShape,
    axis_in,
    require,
    require_count,
    require_dims,
    require_rank,
    require_shape,
    unknown,
)
from gradwire._shared.tensors import EVERY_DTYPE, INT64, NUMBERS, Array

_SLICES = [
    sizes("begin", "A vector: where each slice starts. Negative values count from the end."),
    sizes("end", "Like begin: where each slice stops."),
    sizes("strides", "Like begin: each slice's step, which is not 0."),
]
_MASKS = [Attr(name, 0, doc) for name, doc in MASKS.items()]


def _sliced_shape(shape: PartialShape, u: Use) -> PartialShape:
    require_rank("begin", u.begin, 1)
    require_shape("end", u.end, u.begin.shape, "like begin")
    require_shape("strides", u.strides, u.begin.shape, "like begin")
    return read_slices(shape, u.begin.elements, u.end.elements, u.strides.elements, u)[1]


def _slice_grad_shape(u: Use) -> PartialShape:
    shape = require_dims("shape", u.shape)
    require_shape("dy", u.dy, _sliced_shape(shape, u), "like the slice")
    return shape


def _masks(u: Use) -> dict[str, int]:
    return {name: getattr(u, name) for name in MASKS}


def _numpy_index(u: Use) -> tuple[Any, ...]:
    index: list[Any] = []
    for i, (begin, end, step) in enumerate(zip(u.begin, u.end, u.strides, strict=True)):
        open_begin, open_end, ellipsis, new, shrink = (m >> i & 1 for m in _masks(u).values())
        span = slice(None if open_begin else begin, None if open_end else end, step)
        index.append(... if ellipsis else None if new else begin if shrink else span)
    return tuple(index)


def _scattered_slice(u: Use) -> Array:
    result = np.zeros(u.shape, u.dy.dtype)
    result[_numpy_index(u)] = u.dy
    return result


def _slice_examples(draw: Draw) -> Iterator[Example]:
    rows, width = draw.matrix
    for shape, begin, end, strides, masks in [
        ((rows, 2 * width), [0, 8], [rows, 8 + width], [1, 1], {}),
        ((4, 5, 6), [-1, 0, 9], [0, 0, -9], [-2, 2, -1], {"begin_mask": 2, "end_mask": 2}),
        ((3, 4, 5), [0, 0, -2], [0] * 3, [1] * 3, {"ellipsis_mask": 2, "new_axis_mask": 1}),
        ((3, 4), [-1, 2], [0, 3], [1, 1], {"shrink_axis_mask": 3}),
    ]:
        yield {"input": draw(*shape), "begin": begin, "end": end, "strides": strides, **masks}


def _slice_grad_examples(draw: Draw) -> Iterator[Example]:
    for example in _slice_examples(draw):
        whole = example.pop("input")
        dy = whole[_numpy_index(SimpleNamespace(**_SLICE.defaults | example))]
        yield {"shape": list(whole.shape), "dy": np.array(dy), **example}


def _one_hot_shape(u: Use) -> PartialShape:
    shape: PartialShape = u.indices.shape
    require_rank("on_value", u.on_value, 0)
    require_rank("off_value", u.off_value, 0)
    require(-1 <= u.axis <= len(shape), "axis", u.axis, f"-1 or an axis in [0, {len(shape)}]")
    axis = u.axis % (len(shape) + 1)
    return (*shape[:axis], require_count("depth", u.depth), *shape[axis:])


def _one_hot_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    is_on = ops.one_hot(u.indices, u.depth, True, False, axis=u.axis)
    return {
        "on_value": ops.sum_to_shape(ops.select_v2(is_on, g, 0), []),
        "off_value": ops.sum_to_shape(ops.select_v2(is_on, 0, g), []),
    }


def _one_hot_examples(draw: Draw) -> Iterator[Example]:
    rows, depth = draw.matrix
    values = {"on_value": draw(), "off_value": draw()}
    yield {"indices": draw.indices(depth, rows), "depth": depth, **values}
    yield {"indices": draw.indices(6, 2, 5, dtype=INT64) - 1, "depth": 4, "axis": 1, **values}
    yield {"indices": 1, "depth": 3, "axis": 0, **values}
    yield {"indices": [1], "depth": 0, **values}


def gather_batch_dims(batch_dims: int, indices_rank: int) -> int:
    return batch_dims + indices_rank if batch_dims < 0 else batch_dims


def _gather_shape(u: Use) -> PartialShape:
    params, rank = u.params.shape, u.indices.rank
    require_rank("params", u.params, 1, or_more=True)
    axis, batch = axis_in("axis", u.axis, len(params)), gather_batch_dims(u.batch_dims, rank)
    most = min(rank, len(params) - 1 if axis is None else axis)
    expected = f"0 to {most}, within the rank of indices and before axis"
    require(0 <= batch <= most, "batch_dims", u.batch_dims, expected)
    wanted = (*params[:batch], *u.indices.shape[batch:])
    shape = require_shape("indices", u.indices, wanted, "to match the batch of params")
    if axis is None:
        return unknown(len(params) - 1 + rank - batch)
    return (*shape[:batch], *params[batch:axis], *shape[batch:], *params[axis + 1 :])


def _gather_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    dims, known = ops.dims(u.params), ops.known(u.axis)
    leading = len(dims) if known is None else known[0] % len(dims) + 1
    rows, ids = math.prod(dims[:leading]), u.indices
    if leading == 1 and getattr(u, "sparse_gradient", False):
        count = ops.size(ids)
        return {
            "params": ops.summed_rows(
                ops.reshape(g, [count, *dims[1:]]), ops.reshape(ids, [count]), ops.rows(u.params)
            )
        }
    if leading > 1:
        # The same gather, on the rows' numbers, tells where each row of g came from.
        numbers = ops.reshape(ops.range(np.int64(0), rows, 1), dims[:leading])
        axis = u.axis if known is None else leading - 1
        ids = ops.gather_v2(numbers, u.indices, axis, batch_dims=u.batch_dims)
    sums = ops.unsorted_segment_sum(g, ids, rows)
    return {"params": ops.reshape(sums, dims) if leading > 1 else sums}


def _gather(u: Use) -> Any:
    def gather(params: Array, indices: Array, axis: int, batch: int) -> Any:
        if batch == 0:
            return np.take(params, indices, axis)
        pairs = zip(params, indices, strict=True)
        return np.stack([gather(p, i, axis - 1, batch - 1) for p, i in pairs])

    batch = gather_batch_dims(u.batch_dims, u.indices.ndim)
    return gather(u.params, u.indices, u.axis % u.params.ndim, batch)


def _gather_examples(draw: Draw) -> Iterator[Example]:
    rows = draw.matrix[0]
    yield {"params": draw(*draw.matrix), "indices": draw.indices(rows, rows), "axis": 0}
    yield {"params": draw(2, 5, 3), "indices": draw.indices(5, 2, 4, dtype=INT64), "axis": -2}
    yield {"params": draw(2, 3, 5), "indices": draw.indices(5, 2, 4), "axis": 2, "batch_dims": 1}
    yield {"params": draw(4), "indices": 3, "axis": 0}
    yield {"params": draw(4, 2), "indices": [], "axis": 0}


def _segment_sum_shape(u: Use) -> PartialShape:
    rank = u.segment_ids.rank
    require_shape("segment_ids", u.segment_ids, u.data.shape[:rank], "like the start of data's")
    return (require_count("num_segments", u.num_segments), *u.data.shape[rank:])


def of_own_segment(ops: Ops, u: Use, rows: Any) -> Any:
    """Each slice of data gets its segment's row. A dropped one gets zeros, which are put first."""
    padded = ops.pad_v2(rows, [[1, 0]] + [[0, 0]] * (ops.rank(rows) - 1), 0)
    return ops.gather_v2(padded, ops.maximum(ops.as_dtype(u.segment_ids, INT64), -1) + 1, 0)


def _segment_sum(u: Use) -> Array:
    kept = u.segment_ids >= 0
    shape = u.num_segments, *u.data.shape[u.segment_ids.ndim :]
    sums = np.zeros(shape, "f8" if u.data.dtype.kind == "f" else u.data.dtype)
    np.add.at(sums, u.segment_ids[kept], u.data[kept])
    return sums


def _segment_sum_examples(draw: Draw) -> Iterator[Example]:
    rows = draw.matrix[0]
    for data, ids, count in [
        (draw(*draw.matrix), draw.indices(rows // 4 + 1, rows), rows // 4 + 1),
        (draw(3, 7, 2), draw.indices(5, 3, 7, dtype=INT64) - 1, 6),
        (draw(9, 19), draw.indices(4, 9) - 1, 3),
        (draw(3), 1, 2),
        (draw(0, 2), [], 2),
    ]:
        yield {"data": data, "segment_ids": ids, "num_segments": count}


_SLICE = Op(
    "StridedSlice",
    "NumPy's basic slicing, which `x[...]` builds.",
    [Input("input", "Any shape.", is_indexed=True), *_SLICES],
    [Output("output", "The slice.")],
    attrs=_MASKS,
    dtypes=EVERY_DTYPE,
    shape=lambda u: _sliced_shape(u.input.shape, u),
    gradient=lambda ops, u, g: {
        "input": ops.strided_slice_grad(
            ops.shape_of(u.input), u.begin, u.end, u.strides, g, **_masks(u)
        )
    },
    examples=_slice_examples,
    reference=lambda u: u.input[_numpy_index(u)],
    fold=fold_moved,
    exact=True,
)

SEGMENT_SUM = Op(
    "UnsortedSegmentSum",
    "Row `s` is the sum of the slices of `data` whose id is `s`.",
    [
        Input("data", "Its shape starts with that of segment_ids."),
        indices("segment_ids", "Each below num_segments. A negative one drops its slice."),
        sizes("num_segments", "A scalar."),
    ],
    [Output("output", "[num_segments, ...]. An empty segment gives zeros.")],
    dtypes=NUMBERS,
    shape=_segment_sum_shape,
    gradient=lambda ops, u, g: {"data": of_own_segment(ops, u, g)},
    examples=_segment_sum_examples,
    reference=_segment_sum,
    cost=lambda u: Cost(48 * u.segment_ids.size, 16 * u.segment_ids.size),
)

OPS = [
    _SLICE,
    Op(
        "StridedSliceGrad",
        "The gradient of StridedSlice: zeros, with `dy` where the slice was.",
        [
            sizes("shape", "The shape that was sliced."),
            *_SLICES,
            Input("dy", "The upstream gradient, shaped like the slice."),
        ],
        [Output("output", "Of that shape.")],
        attrs=_MASKS,
        dtypes=EVERY_DTYPE,
        shape=_slice_grad_shape,
        gradient=lambda ops, u, g: {
            "dy": ops.strided_slice(g, u.begin, u.end, u.strides, **_masks(u))
        },
        examples=_slice_grad_examples,
        reference=_scattered_slice,
        exact=True,
    ),
    Op(
        "OneHot",
        "`on_value` at each index along a new axis, and `off_value` elsewhere.",
        [
            indices("indices", "Any shape. One outside [0, depth) gives off_value throughout."),
            sizes("depth", "A scalar: the new axis's length."),
            Input("on_value", "A scalar."),
            Input("off_value", "A scalar."),
        ],
        [Output("output", "Shaped like indices, with one more axis.")],
        attrs=[Attr("axis", -1, "The new axis's place in the result; -1 is the last.")],
        dtypes=EVERY_DTYPE,
        shape=_one_hot_shape,
        gradient=_one_hot_gradient,
        examples=_one_hot_examples,
        reference=lambda u: np.moveaxis(
            np.where(u.indices[..., None] == np.arange(u.depth), u.on_value, u.off_value),
            -1,
            u.axis,
        ),
        exact=True,
    ),
    Op(
        "GatherV2",
        "Takes slices of `params` along an axis.",
        [
            Input("params", "Rank 1 or more.", is_indexed=True),
            indices("indices", "Any shape, each in [0, params.shape[axis])."),
            sizes("axis", "A scalar."),
        ],
        [Output("output", "Shaped like params, with the dimensions of indices for the axis.")],
        attrs=[Attr("batch_dims", 0, "How many leading axes params and indices share.")],
        dtypes=EVERY_DTYPE,
        shape=_gather_shape,
        gradient=_gather_gradient,
        examples=_gather_examples,
        reference=_gather,
        exact=True,
    ),
    SEGMENT_SUM,
]
