import math
from typing import Any

from gradwire._shared.declarations.indexing import gather_batch_dims
from gradwire._shared.tensors import INT64
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.formulas import ONE_HOT
from gradwire_server.ops.elementwise.kernels import converted, count_into, evaluate


def _gather(
    space: Workspace, params: DeviceArray, indices: DeviceArray, axis: Any, attrs: Any
) -> Any:
    """Takes [batch, outer, rows, width] to [batch, outer, count, width], by [batch, count]."""
    output, at = space.result(), axis[0] % params.ndim
    device, shape = part("indexing", space.kind), params.shape
    places = device.checked_places(space, indices, shape[at])
    if output.size and params.size:
        batch = math.prod(shape[: gather_batch_dims(attrs.batch_dims, indices.ndim)])
        rows = params.reshape(-1, math.prod(shape[at + 1 :]))
        layout = math.prod(shape[:at]) // batch, shape[at], indices.size // batch
        device.gather(space, rows, places, output.reshape(-1, rows.shape[1]), *layout)
    return (output,)


def _one_hot(
    space: Workspace,
    indices: DeviceArray,
    depth: Any,
    on: DeviceArray,
    off: DeviceArray,
    attrs: Any,
) -> Any:
    output, axis = space.result(), attrs.axis % (indices.ndim + 1)
    if output.size:
        outer = math.prod(indices.shape[:axis])
        index = converted(space, indices, INT64).reshape(outer, 1, -1)
        places = count_into(space, 0, 1, space.scratch((depth[0], 1), INT64))
        evaluate(space, ONE_HOT, [index, places, on, off], output.reshape(outer, depth[0], -1))
    return (output,)


KERNELS = {"GatherV2": _gather, "OneHot": _one_hot}
