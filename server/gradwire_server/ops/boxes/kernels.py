"""Each round picks the best box that is left and drops those that it overlaps, with no sort."""

from typing import Any

import numpy as np

from gradwire._shared.tensors import BOOL, FLOAT32, INT32
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.formulas import OF_OP
from gradwire_server.ops.elementwise.kernels import converted, evaluate


def _suppress(
    space: Workspace,
    boxes: DeviceArray,
    scores: DeviceArray,
    limit: Any,
    overlap: Any,
    least: Any,
    attrs: Any,
) -> tuple[DeviceArray]:
    count = scores.shape[-1]
    if not (scores.size and limit[0]):
        return (space.output((0,), INT32),)
    # A row for each image and class, which ends in -1s.
    picks = space.scratch((scores.size // count, min(limit[0], count)), INT32)
    part("boxes", space.kind).pick(
        space,
        converted(space, boxes, FLOAT32).reshape(-1, count, 4),
        converted(space, scores, FLOAT32).reshape(-1, count),
        picks,
        np.float32(overlap[0]),
        np.float32(least[0]),
    )
    pair = [picks.reshape(-1), space.upload(np.array(0, INT32))]
    is_pick = evaluate(space, OF_OP["GreaterEqual"], pair, space.scratch((picks.size,), BOOL))
    places = part("searching", space.kind).true_places(space, is_pick)
    output = space.output((places.size,), INT32)
    if places.size:
        arrays = picks.reshape(-1, 1), places, output.reshape(-1, 1)
        part("indexing", space.kind).gather(space, *arrays, 1, picks.size, places.size)
    return (output,)


KERNELS = {"NonMaxSuppressionV3": _suppress}
