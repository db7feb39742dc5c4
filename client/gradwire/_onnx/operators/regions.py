"""Pools over regions of interest. As in torchvision, the regions get no gradient."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import dims
from gradwire._onnx.operators.elementwise import clipped
from gradwire._onnx.operators.interpolation import real, whole
from gradwire._onnx.operators.sampling import along, corners, to_border
from gradwire._onnx.operators.shapes import checked, places_up_to, with_shape
from gradwire._onnx.operators.table import Takes, Use, operator
from gradwire._onnx.tensors import Tensor, constant, larger, scalar, vector
from gradwire._shared.declarations.spec import require

# Of a result that is stored as [height, width, regions, channels].
_BY_BIN = 2, 3, 0, 1


def _images(x: Tensor, bins: Sequence[int]) -> Expression:
    require(x.rank == 4, "the rank of X", x.rank, "4")
    is_valid = len(bins) == 2 and all(0 < n < 2**31 for n in bins)
    require(is_valid, "the output's height and width", list(bins), "2 positive numbers")
    return x.arranged(x.channels_last)


def _ceiling(x: Expression) -> Expression:
    return -ops.floor(-x)


def _cells(counts: Expression) -> tuple[Expression, Expression]:
    """Of grids with these [grids, 2] rows and columns: each cell's grid, and its place there."""
    sizes = counts[:, 0] * counts[:, 1]
    starts, cells = ops.cumsum(sizes, 0, exclusive=True), places_up_to(total := ops.sum(sizes, 0))
    beginnings = ops.unsorted_segment_sum(sizes * 0 + 1, starts, total + 1)
    grids = ops.cumsum(beginnings, 0)[:-1] - 1
    number, width = cells - ops.gather_v2(starts, grids, 0), ops.gather_v2(counts[:, 1], grids, 0)
    return grids, ops.pack([number // width, number % width], axis=1)


def _maxima(values: Expression, segments: Expression, count: Any) -> Expression:
    """Of each segment's rows, or 0 if it has none. The first of equal ones gets the gradient."""
    total, channels = dims(values)
    fixed = ops.stop_gradient(values)
    best = ops.gather_v2(ops.unsorted_segment_max(fixed, segments, count), segments, 0)
    numbers = ops.expand_dims(places_up_to(total), 1)
    wins = ops.select_v2(ops.logical_or(fixed == best, fixed != fixed), numbers, total)
    first = ops.minimum(ops.unsorted_segment_min(wins, segments, count), total)
    elements = ops.reshape(ops.pad_v2(values, [[0, 1], [0, 0]], 0), [-1])
    return ops.gather_v2(elements, first * channels + places_up_to(channels), 0)


@operator("RoiAlign", Takes.TENSORS, limits="`rois` gets no gradient.", widens=True)
def _roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    use: Use,
) -> Tensor:
    images = _images(x, bins := [output_height, output_width])
    require(0 <= sampling_ratio < 2**31, "sampling_ratio", sampling_ratio, "0 or more")
    is_centred = use.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    boxes = ops.stop_gradient(with_shape(rois, [-1, 4], "rois")) * spatial_scale - is_centred / 2
    regions = rois.dims[0]
    which = checked(with_shape(batch_indices, [regions], "batch_indices"), x.dims[0])
    # With y before x from here on.
    starts = boxes[:, 1::-1]
    extents = boxes[:, :1:-1] - starts
    steps = (extents if is_centred else ops.maximum(extents, 1)) / real(vector(bins), x.dtype)
    if sampling_ratio:
        counts = ops.fill(vector([regions, 2]), scalar(sampling_ratio))
    else:
        counts = whole(clipped(_ceiling(steps), 0, 2**20))
    # Each region has as many samples in a bin as it needs, and no more.
    owners, cells = _cells(counts)
    which, starts, steps, counts = (
        ops.gather_v2(each, owners, 0) for each in (which, starts, steps, real(counts, x.dtype))
    )
    within, coordinates = (real(cells, x.dtype) + 0.5) * steps / counts, []
    for i, length in enumerate(x.dims[2:]):
        numbers = along(real(places_up_to(bins[i]), x.dtype), i, 3)
        at = starts[:, i] + numbers * steps[:, i] + within[:, i]
        is_far = ops.logical_or(at < -1, at > real(length, x.dtype))
        coordinates.append(ops.select_v2(is_far, -2, to_border(at, length)))
    rows, ids, weights = corners(images, which, coordinates)
    count = output_height * output_width
    segments = along(places_up_to(count) * regions, 0, 3) + ops.expand_dims(owners, 1)
    segments = ops.reshape(ops.broadcast_to(segments, vector([count, *dims(ids)[2:]])), [-1])
    if mode == "avg":
        weights = weights / (counts[:, :1] * counts[:, 1:])
    ids, weights = ops.reshape(ids, [-1]), ops.reshape(weights, [-1])
    if mode == "avg":
        y = ops.sparse_segment_weighted_sum(
            rows, ids, segments, weights, num_segments=count * regions
        )
    else:
        # ONNX takes the largest term of any sample, not the largest sample.
        terms = ops.gather_v2(rows, ids, 0) * ops.expand_dims(weights, 1)
        y = _maxima(terms, segments, count * regions)
    return Tensor(ops.reshape(y, vector([*bins, regions, x.dims[1]])), _BY_BIN)


@operator("MaxRoiPool", Takes.TENSORS, limits="`rois` gets no gradient.", widens=True)
def _max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    images, (batch, channels, height, width) = _images(x, pooled_shape), x.dims
    given = ops.stop_gradient(with_shape(rois, [-1, 5], "rois"))
    scaled, regions = given[:, :0:-1] * spatial_scale, rois.dims[0]
    # Halves round away from 0. Each is now [y2, x2, y1, x1].
    boxes = ops.sign(scaled) * ops.floor(ops.abs(scaled) + 0.5)
    starts = boxes[:, 2:]
    steps = ops.maximum(boxes[:, :2] - starts + 1, 1) / real(vector(pooled_shape), x.dtype)
    places = np.moveaxis(np.indices(pooled_shape, x.dtype), 0, -1).reshape(-1, 1, 2)
    first, end = (
        ops.reshape(clipped(whole(edge + starts), 0, vector([height, width])), [-1, 2])
        for edge in (ops.floor(steps * constant(places)), _ceiling(steps * constant(places + 1)))
    )
    bins, cells = _cells(end - first)
    pixels = ops.gather_v2(first, bins, 0) + cells
    which = ops.gather_v2(checked(whole(given[:, 0]), batch), bins % larger(regions, 1), 0)
    rows = ops.reshape(images, vector([batch * height * width, channels]))
    values = ops.gather_v2(rows, (which * height + pixels[:, 0]) * width + pixels[:, 1], 0)
    y = _maxima(values, bins, len(places) * regions)
    return Tensor(ops.reshape(y, vector([*pooled_shape, regions, channels])), _BY_BIN)
