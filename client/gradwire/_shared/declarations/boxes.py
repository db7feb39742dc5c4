"""Ops on the boxes that a detector proposes."""

from collections.abc import Iterator

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Cost, Example, Input, Op, Output, Use, sizes
from gradwire._shared.declarations.spec import (
    PartialShape,
    require,
    require_count,
    require_rank,
    require_shape,
)
from gradwire._shared.tensors import FLOAT16, FLOAT32, INT32, Array


def _shape(u: Use) -> PartialShape:
    require(u.scores.rank in (1, 3), "the rank of scores", u.scores.rank, "1 or 3")
    require(u.scores.size < 2**31, "the size of scores", u.scores.size, "under 2^31")
    *lists, count = u.scores.shape
    require_shape("boxes", u.boxes, (*lists[:1], count, 4), "to match scores")
    require_count("max_output_size", u.max_output_size)
    require_rank("iou_threshold", u.iou_threshold, 0)
    require_rank("score_threshold", u.score_threshold, 0)
    (limit,) = u.iou_threshold.elements
    require(limit is None or 0 <= limit <= 1, "iou_threshold", limit, "a number in [0, 1]")
    return (None,)


def _reference(u: Use) -> list[int]:
    def picks(boxes: Array, scores: Array) -> Iterator[int]:
        low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
        areas, left = (high - low).prod(1), np.flatnonzero(scores > u.score_threshold)
        for _ in range(min(u.max_output_size, left.size)):
            if left.size:
                yield (best := left[scores[left].argmax()])
                sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                shared = sides.clip(0).prod(1)
                overlaps = shared / (areas[left] + areas[best] - shared)
                left = left[~(overlaps > u.iou_threshold) & (left != best)]

    return [
        number * u.scores.shape[-1] + place
        for number, index in enumerate(np.ndindex(u.scores.shape[:-1]))
        for place in picks(u.boxes[index[:1]], u.scores[index])
    ]


def _examples(draw: Draw) -> Iterator[Example]:
    for count, most, overlap, score in (
        (draw.size // 4, 20, 0.5, -1),
        (30, 99, 0.125, -np.inf),
        (9, 9, 0, 0),
        (3, 0, 1, 0),
        (0, 2, 0.5, 0),
    ):
        yield {
            "boxes": draw(count, 4),
            "scores": draw(count),
            "max_output_size": most,
            "iou_threshold": draw.of(overlap),
            "score_threshold": draw.of(score),
        }


def _cost(u: Use) -> Cost:
    most = min(u.max_output_size.elements[0] or 0, u.scores.shape[-1])
    return Cost(22 * u.scores.size + 4 * u.boxes.size, most * u.scores.size)


OPS = [
    Op(
        "NonMaxSuppressionV3",
        """Picks boxes by falling score, and passes over those that overlap an earlier pick.

        Of equal scores the earlier comes first. A box with no area, or with a NaN, overlaps
        nothing. Unlike TensorFlow's, it also takes a batch, and picks for each image and class.
        """,
        [
            Input("boxes", "[count, 4] or [batch, count, 4]: y and x of two opposite corners."),
            Input("scores", "[count] or [batch, classes, count]."),
            sizes("max_output_size", "A scalar: the most picks for one image and class."),
            Input(
                "iou_threshold",
                "A scalar in [0, 1]. Boxes overlap if their intersection over union is greater.",
                is_read=True,
                is_copied=True,
            ),
            Input(
                "score_threshold",
                "A scalar. Only greater scores are picked.",
                is_read=True,
                is_copied=True,
            ),
        ],
        [Output("selected_indices", "The picks' places in the flattened scores.", INT32)],
        dtypes=(FLOAT32, FLOAT16),
        shape=_shape,
        examples=_examples,
        reference=_reference,
        cost=_cost,
        exact=True,
    )
]
