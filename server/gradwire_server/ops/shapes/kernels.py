"""Each op is a few strided copies between views, which NumPy and CuPy make alike."""

import math
from typing import Any

import numpy as np

from gradwire._shared.declarations.slicing import as_index, read_slices
from gradwire._shared.tensors import Shape
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part


def copy(space: Workspace, source: DeviceArray, target: DeviceArray) -> DeviceArray:
    """The source broadcasts to the target, which is returned. Either may have any strides."""
    if target.size:
        part("shapes", space.kind).copy(space, source, target)
    return target


def expanded(space: Workspace, x: DeviceArray, shape: Shape) -> DeviceArray:
    return x if x.shape == shape else copy(space, x, space.scratch(shape, x.dtype))


def zeroed(space: Workspace, target: DeviceArray) -> DeviceArray:
    return copy(space, space.upload(np.zeros((), target.dtype)), target)


def fill(space: Workspace, dims: Any, value: DeviceArray, attrs: Any) -> tuple[DeviceArray]:
    return (copy(space, value, space.result()),)


def _broadcast_to(space: Workspace, input: DeviceArray, shape: Any, attrs: Any) -> Any:
    return (copy(space, input, space.result()),)


def _transpose(space: Workspace, x: DeviceArray, perm: Any, attrs: Any) -> Any:
    return (copy(space, x.transpose([axis % x.ndim for axis in perm]), space.result()),)


def _joined(space: Workspace, values: list[DeviceArray], axis: int) -> tuple[DeviceArray]:
    output = space.result()
    if output.size:
        rows = output.reshape(math.prod(output.shape[: axis % output.ndim]), -1)
        start = 0
        for value in values:
            width = value.size // len(rows)
            copy(space, value.reshape(len(rows), width), rows[:, start : start + width])
            start += width
    return (output,)


def _pad(
    space: Workspace, input: DeviceArray, paddings: Any, value: DeviceArray, attrs: Any
) -> Any:
    output = inside = space.result()
    for axis in range(input.ndim if output.size else 0):
        start, before = paddings[2 * axis], (slice(None),) * axis
        stop = start + input.shape[axis]
        copy(space, value, inside[(*before, slice(start))])
        copy(space, value, inside[(*before, slice(stop, None))])
        inside = inside[(*before, slice(start, stop))]
    copy(space, input, inside)
    return (output,)


def _slice_of(array: DeviceArray, *arguments: Any) -> DeviceArray:
    return array[as_index(read_slices(array.shape, *arguments)[0])]


def _strided_slice(space: Workspace, input: DeviceArray, *arguments: Any) -> Any:
    output = space.result()
    if output.size:
        taken = _slice_of(input, *arguments)
        copy(space, taken, output.reshape(taken.shape))
    return (output,)


def _strided_slice_grad(
    space: Workspace, shape: Any, begin: Any, end: Any, strides: Any, dy: DeviceArray, attrs: Any
) -> Any:
    output = space.result()
    if dy.size < output.size:
        zeroed(space, output)
    if dy.size:
        taken = _slice_of(output, begin, end, strides, attrs)
        copy(space, dy.reshape(taken.shape), taken)
    return (output,)


KERNELS = {
    "BroadcastTo": _broadcast_to,
    "ConcatV2": lambda space, values, axis, attrs: _joined(space, values, axis[0]),
    "Fill": fill,
    "Pack": lambda space, values, attrs: _joined(space, values, attrs.axis),
    "PadV2": _pad,
    "StridedSlice": _strided_slice,
    "StridedSliceGrad": _strided_slice_grad,
    "Transpose": _transpose,
}
