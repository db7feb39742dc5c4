"""NonMaxSuppression."""

from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.operators.interpolation import whole
from gradwire._onnx.operators.shapes import with_shape
from gradwire._onnx.operators.table import Flag, Takes, operator
from gradwire._onnx.tensors import Tensor, larger
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOAT32


def _setting(given: Tensor | None, default: Any) -> Any:
    return default if given is None or 0 in given.shape else ops.reshape(given.stored, [])


@operator("NonMaxSuppression", Takes.TENSORS)
def _non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: Flag = 0,
) -> Expression:
    require(scores.rank == 3, "the rank of scores", scores.rank, "3")
    batch, classes, count = scores.dims
    corners, values = with_shape(boxes, [batch, count, 4], "boxes"), scores.plain
    if center_point_box:
        # A negative side is an empty box, and not a flipped one.
        middles, halves = corners[..., :2], ops.maximum(corners[..., 2:] / 2, 0)
        corners = ops.concat_v2([middles - halves, middles + halves], 2)
    if (least := _setting(score_threshold, None)) is None:
        values, least = ops.maximum(values, np.finfo(FLOAT32).min), np.float32(-np.inf)
    most = larger(_setting(max_output_boxes_per_class, 0), 0)
    overlap = _setting(iou_threshold, np.float32(0))
    places = whole(ops.non_max_suppression_v3(corners, values, most, overlap, least))
    lists = places // count
    return ops.pack([lists // classes, lists % classes, places % count], axis=1)
