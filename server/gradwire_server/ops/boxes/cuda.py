from typing import Any

from gradwire._shared.tensors import BOOL, FLOAT32
from gradwire_server.cuda.launch import BLOCK, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace

_KERNELS = Kernels(__file__, (FLOAT32,))


def pick(
    space: Workspace,
    boxes: DeviceArray,
    scores: DeviceArray,
    picks: DeviceArray,
    overlap: Any,
    least: Any,
) -> None:
    arrays = boxes, scores, space.scratch(scores.shape, BOOL), picks
    sizes = len(scores) // len(boxes), scores.shape[1], picks.shape[1]
    _KERNELS.launch("pick_boxes", FLOAT32, len(scores) * BLOCK, *arrays, *sizes, overlap, least)
