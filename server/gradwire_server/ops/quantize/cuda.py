import numpy as np

from gradwire._tensors import FLOATS, INT64, compute_dtype
from gradwire_server.backends.base import DeviceArray, Workspace
from gradwire_server.backends.launch import Kernels, packs, set_bytes
from gradwire_server.ops.cuda_indices import NO_FAULT, fault_flags
from gradwire_server.ops.quantize.checks import (
    GradAttrs,
    QuantizeAttrs,
    bad_range,
    overflow_threshold,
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
    attrs: QuantizeAttrs,
) -> tuple[DeviceArray]:
    dtype, computed = input.dtype, compute_dtype(input.dtype)
    output = space.output(input.shape, dtype)
    channels, run = attrs.layout(input.shape)
    if channels == 0 or (input.size == 0 and not attrs.range_given):
        return (output,)

    keys = None if attrs.range_given else _measure_ranges(space, input, channels, run)
    grids, faults = space.scratch((channels, 4), computed), fault_flags(space, 1)
    numbers = *map(computed.type, attrs.grid_ends), np.finfo(computed).max
    _KERNELS.launch(
        "fit_grids", dtype, channels, input_min, input_max, keys, grids, faults, channels, *numbers
    )
    if input.size:
        layout = input.size, channels, run, overflow_threshold(dtype), attrs.round_mode == "HALF_UP"
        _KERNELS.launch("quantize", dtype, packs(input), input, grids, output, *layout)
    # Wrong bounds cannot harm the kernel, so it need not wait for this.
    if attrs.range_given:
        _require_no_fault(space, faults, input_min, input_max)
    return (output,)


def quantize_grad(
    space: Workspace,
    gradients: DeviceArray,
    input: DeviceArray,
    input_min: DeviceArray,
    input_max: DeviceArray,
    attrs: GradAttrs,
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    dtype = input.dtype
    output = space.output(input.shape, dtype)
    if input.size:
        arrays = gradients, input, input_min, input_max, output
        _KERNELS.launch(
            "mask", dtype, packs(input), *arrays, input.size, *attrs.layout(input.shape)
        )
    zeros = [set_bytes(space.output(input_min.shape, dtype, index)) for index in (1, 2)]
    if channels := input_min.size:
        faults = fault_flags(space, 1)
        _KERNELS.launch("find_nan", dtype, channels, input_min, input_max, faults, channels)
        _require_no_fault(space, faults, input_min, input_max)
    return output, zeros[0], zeros[1]


def _require_no_fault(
    space: Workspace, faults: DeviceArray, input_min: DeviceArray, input_max: DeviceArray
) -> None:
    if (channel := int(space.read(faults)[0])) != NO_FAULT:
        raise bad_range(space.read(input_min), space.read(input_max), channel)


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
