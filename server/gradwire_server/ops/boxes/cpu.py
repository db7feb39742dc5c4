from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import INT32, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import SIZE, reads, writes
from gradwire_server.device.interface import Workspace

_REAL, _ROWS = types.float32, writes(types.int32, 2)


def pick(
    space: Workspace, boxes: Array, scores: Array, picks: Array, overlap: Any, least: Any
) -> None:
    left, lengths = space.scratch(scores.shape, INT32), space.scratch((len(scores),), INT32)
    count = scores.shape[1]

    def run(first: int, end: int) -> None:
        arrays = boxes, scores, left, lengths, picks
        step = max(1, jit.STEP // (count * (end - first)))
        space.launch(len(scores), step, _rounds, *arrays, overlap, least, first, end)

    # A few rounds at a time, so that a long list can be cancelled.
    jit.in_order(space, picks.shape[1], run, max(1, 16 * jit.SLICE // count))


@jit.inlined_exactly
def _shared_length(a: Array, b: Array, axis: int) -> Any:
    high = min(max(a[axis], a[axis + 2]), max(b[axis], b[axis + 2]))
    return max(high - max(min(a[axis], a[axis + 2]), min(b[axis], b[axis + 2])), np.float32(0))


@jit.inlined_exactly
def _area(box: Array) -> Any:
    return abs(box[2] - box[0]) * abs(box[3] - box[1])


@jit.shared(
    [
        (
            reads(_REAL, 3),
            reads(_REAL, 2),
            _ROWS,
            writes(types.int32),
            _ROWS,
            _REAL,
            _REAL,
            SIZE,
            SIZE,
        )
    ]
)
def _rounds(
    all_boxes: Array,
    all_scores: Array,
    all_left: Array,
    lengths: Array,
    picks: Array,
    overlap: float,
    least: float,
    first: int,
    end: int,
    start: int,
    stop: int,
) -> None:
    count, classes = all_scores.shape[1], len(all_scores) // len(all_boxes)
    for row in range(start, stop):
        boxes, scores, left = all_boxes[row // classes], all_scores[row], all_left[row]
        length = lengths[row] if first else 0
        for place in range(0 if first else count):
            left[length] = place
            length += scores[place] > least
        for turn in range(first, end):
            if length == 0:
                picks[row, turn:end] = -1
                break
            best = left[0]
            for place in left[:length]:
                best = place if scores[place] > scores[best] else best
            picks[row, turn], chosen, kept = row * count + best, boxes[best], 0
            for place in left[:length]:
                box = boxes[place]
                shared = _shared_length(box, chosen, 0) * _shared_length(box, chosen, 1)
                is_near = shared / (_area(box) + _area(chosen) - shared) > overlap
                left[kept] = place
                kept += place != best and not is_near
            length = kept
        lengths[row] = length
