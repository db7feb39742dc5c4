"""A device groups the rows by their ids, and then writes each segment that has any."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations.segments import of_empty_segment
from gradwire._shared.tensors import compute_dtype
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.shapes.kernels import copy
from gradwire_server.ops.widening import in_float32

# As in kernels.cu.
MAX, MIN, PROD = range(3)
_KINDS = {"Max": MAX, "Min": MIN, "Prod": PROD}


def _reduce(
    name: str, space: Workspace, data: DeviceArray, segment_ids: DeviceArray, _: Any, attrs: Any
) -> tuple[DeviceArray]:
    output, width = space.result(), math.prod(data.shape[segment_ids.ndim :])
    empty = np.array(of_empty_segment(name, data.dtype), compute_dtype(data.dtype))

    def reduce(rows: DeviceArray, results: DeviceArray) -> None:
        copy(space, space.upload(empty), results)
        part("segments", space.kind).reduce(space, rows, segment_ids, results, _KINDS[name])

    matrices = [data.reshape(segment_ids.size, width)], [output.reshape(len(output), width)]
    in_float32(space, reduce, *matrices)
    return (output,)


KERNELS = {f"UnsortedSegment{name}": partial(_reduce, name) for name in _KINDS}
