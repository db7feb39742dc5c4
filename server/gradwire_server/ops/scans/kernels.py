"""A device scans the middle axis of [outer, count, inner], and keeps its state in 64 bits."""

import math
from functools import partial
from typing import Any

from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.widening import in_float32

# As in kernels.cu.
SUM, PRODUCT, LOG_SUM_EXP, RECURRENCE = range(4)
_KINDS = {
    "Cumsum": SUM,
    "Cumprod": PRODUCT,
    "CumulativeLogsumexp": LOG_SUM_EXP,
    "LinearRecurrence": RECURRENCE,
}


def _scan(kind: int, space: Workspace, *arguments: Any) -> tuple[DeviceArray]:
    *inputs, (axis,), attrs = arguments
    output, options = space.result(), (kind, kind == RECURRENCE or attrs.exclusive, attrs.reverse)

    def scan(*arrays: DeviceArray) -> None:
        # Only a recurrence has factors. Elsewhere its terms stand in for them.
        part("scans", space.kind).scan(space, arrays[0], *arrays[-2:], *options)

    if output.size:
        shape = math.prod(output.shape[:axis]), output.shape[axis], -1
        in_float32(space, scan, [x.reshape(shape) for x in inputs], [output.reshape(shape)])
    return (output,)


KERNELS = {name: partial(_scan, kind) for name, kind in _KINDS.items()}
