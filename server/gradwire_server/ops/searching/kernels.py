import math
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.tensors import BOOL, INT64
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.formulas import COORDINATE
from gradwire_server.ops.elementwise.kernels import cast_into, evaluate
from gradwire_server.ops.widening import in_float32


def _top_k(space: Workspace, input: DeviceArray, k: Any, attrs: Any) -> Any:
    values, indices, length = space.result(0), space.result(1), input.shape[-1]
    if values.size:
        places = space.scratch(indices.shape, INT64)
        find = partial(part("searching", space.kind).top_places, space)
        in_float32(space, find, [input.reshape(-1, length)], [places.reshape(-1, k[0])])
        arrays = input.reshape(-1, 1), places.reshape(-1), values.reshape(-1, 1)
        part("indexing", space.kind).gather(space, *arrays, 1, length, k[0])
        cast_into(space, places, indices)
    return values, indices


def _where(space: Workspace, condition: DeviceArray, attrs: Any) -> tuple[DeviceArray]:
    shape = condition.shape
    if condition.size == 0:
        return (space.output((0, len(shape)), INT64),)
    # A copy even of flags, which may be in shared memory and change between two looks.
    flags = cast_into(space, condition, space.scratch(shape, BOOL))
    places = part("searching", space.kind).true_places(space, flags.reshape(-1))
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    layout = [space.upload(np.array(numbers, INT64)) for numbers in (strides, shape)]
    output = space.output((places.size, len(shape)), INT64)
    return (evaluate(space, COORDINATE, [places.reshape(places.size, 1), *layout], output),)


def _bound(
    after_ties: bool, space: Workspace, rows: DeviceArray, values: DeviceArray, attrs: Any
) -> tuple[DeviceArray]:
    output = space.result()
    if output.size:
        places = output if output.dtype == INT64 else space.scratch(output.shape, INT64)
        find = partial(part("searching", space.kind).bisect, space, after_ties)
        in_float32(space, find, [rows, values], [places])
        if places is not output:
            cast_into(space, places, output)
    return (output,)


KERNELS = {
    "TopKV2": _top_k,
    "Where": _where,
    "LowerBound": partial(_bound, False),
    "UpperBound": partial(_bound, True),
}
