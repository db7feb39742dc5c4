from typing import Any

import numpy as np

from gradwire._shared.declarations.quantize import grid_ends
from gradwire._shared.tensors import FLOATS, INT64, compute_dtype
from gradwire_server.cuda.launch import Kernels, packs, set_bytes
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.cuda_indices import NO_FAULT
from gradwire_server.ops.quantize.ranges import (
    bad_range,
    channel_layout,
    overflow_threshold,
    under_every_name,
)

_KERNELS = Kernels(__file__, FLOATS)
# Enough threads to fill a large card, each with enough elements to pay for its atomics.
_MEASURING_THREADS = 1 << 18
_ELEMENTS_PER_THREAD = 16


def quantize(
    space: Workspace,
    input: DeviceArray,
    input_min: DeviceArray,
    input_max: DeviceArray,
    attrs: Any,
) -> tuple[DeviceArray]:
    dtype, computed = input.dtype, compute_dtype(input.dtype)
    output = space.output(input.shape, dtype)
    channels, run = channel_layout(input.shape, attrs.axis)
    if channels == 0 or (input.size == 0 and not attrs.range_given):
        return (output,)

    keys = None if attrs.range_given else _measure_ranges(space, input, channels, run)
    grids, faults = space.scratch((channels, 4), computed), None
    numbers = *map(computed.type, grid_ends(attrs)), np.finfo(computed).max
    if attrs.range_given:
        faults = _range_report(space, input_min, input_max)
    _KERNELS.launch(
        "fit_grids", dtype, channels, input_min, input_max, keys, grids, faults, channels, *numbers
    )
    if input.size:
        layout = input.size, channels, run, overflow_threshold(dtype), attrs.round_mode == "HALF_UP"
        _KERNELS.launch("quantize", dtype, packs(input), input, grids, output, *layout)
    return (output,)


def quantize_grad(
    space: Workspace,
    gradients: DeviceArray,
    input: DeviceArray,
    input_min: DeviceArray,
    input_max: DeviceArray,
    attrs: Any,
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    dtype = input.dtype
    output = space.output(input.shape, dtype)
    if input.size:
        arrays = gradients, input, input_min, input_max, output
        _KERNELS.launch(
            "mask",
            dtype,
            packs(input),
            *arrays,
            input.size,
            *channel_layout(input.shape, attrs.axis),
        )
    zeros = [set_bytes(space.output(input_min.shape, dtype, index)) for index in (1, 2)]
    if channels := input_min.size:
        faults = _range_report(space, input_min, input_max)
        _KERNELS.launch("find_nan", dtype, channels, input_min, input_max, faults, channels)
    return output, zeros[0], zeros[1]


def _range_report(space: Workspace, input_min: DeviceArray, input_max: DeviceArray) -> DeviceArray:
    """Wrong bounds cannot harm a kernel, so none waits for this."""

    def explain(found: list[int]) -> None:
        if found[0] != NO_FAULT:
            raise bad_range(space.read(input_min), space.read(input_max), found[0])

    return space.report(explain, input_min, input_max)


def _measure_ranges(space: Workspace, input: DeviceArray, channels: int, run: int) -> DeviceArray:
    keys = space.scratch((channels, 2), INT64)
    _KERNELS.launch("reset_ranges", input.dtype, channels, keys, channels)
    period = 1 if channels == 1 else channels * run
    wanted = min(_MEASURING_THREADS, input.size // _ELEMENTS_PER_THREAD)
    stride = period * max(1, wanted // period)
    _KERNELS.launch(
        "measure_ranges", input.dtype, stride, input, keys, input.size, stride, channels, run
    )
    return keys


KERNELS = under_every_name(quantize, quantize_grad)
