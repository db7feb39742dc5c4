"""Each step rounds in the compute type, with no fused multiply-add, for TensorFlow's bits."""

from typing import Any

import numpy as np
from numba import types

from gradwire._shared.declarations.quantize import grid_ends
from gradwire._shared.tensors import Array, compute_dtype
from gradwire_server.cpu import jit, uncached
from gradwire_server.cpu.jit import FLAG, FLOAT_TYPES, SIZE, compute_type, reads, writes
from gradwire_server.cpu.scalars import bit_cast, like, narrow, widen
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.quantize.ranges import (
    bad_range,
    channel_layout,
    overflow_threshold,
    under_every_name,
)
from gradwire_server.ops.shapes.kernels import copy

# Elements in a stretch that pays for a vector loop's set-up.
_LONG_STRETCH = 1024
_SHORT_RUN = 64
_KEY_TYPES = {types.float32: types.int32, types.float64: types.int64}


def quantize(
    space: Workspace, input: Array, input_min: Array, input_max: Array, attrs: Any
) -> tuple[Array]:
    values, dtype = jit.flat(input), compute_dtype(input.dtype)
    channels, run = channel_layout(input.shape, attrs.axis)
    if attrs.range_given:
        _require_ranges(space, input_min, input_max, None)
    output = space.output(input.shape, input.dtype)
    if values.size == 0:
        return (output,)

    # Rows: low, high, scale, step.
    grids = space.scratch((4, channels), dtype)
    if not attrs.range_given:
        _measure_ranges(space, values, run, grids[:2])
    bounds = [jit.flat(x) if attrs.range_given else values[:0] for x in (input_min, input_max)]
    ends = *map(dtype.type, grid_ends(attrs)), np.finfo(dtype).max
    space.launch(channels, jit.STEP, _fit_grids, *bounds, grids, *ends)
    if repeats := _repeats(values.size, channels, run):
        grids, run = _spread(space, grids, run, repeats), 1
    options = (
        overflow_threshold(input.dtype),
        attrs.round_mode == "HALF_UP",
        uncached.should_stream(output),
        run,
    )
    space.launch(values.size, jit.STEP, _quantize, values, grids, jit.flat(output), *options)
    return (output,)


def quantize_grad(
    space: Workspace,
    gradients: Array,
    input: Array,
    input_min: Array,
    input_max: Array,
    attrs: Any,
) -> tuple[Array, Array, Array]:
    output = space.output(input.shape, input.dtype)
    min_backprop = space.output(input_min.shape, input.dtype, 1)
    max_backprop = space.output(input_max.shape, input.dtype, 2)
    _require_ranges(space, input_min, input_max, (min_backprop, max_backprop))
    low, high = jit.flat(input_min), jit.flat(input_max)
    channels, run = channel_layout(input.shape, attrs.axis)
    if repeats := _repeats(input.size, channels, run):
        low, high, run = _spread(space, low, run, repeats), _spread(space, high, run, repeats), 1
    arrays = jit.flat(gradients), jit.flat(input), low, high, jit.flat(output)
    space.launch(input.size, jit.STEP, _mask, *arrays, uncached.should_stream(output), run)
    return output, min_backprop, max_backprop


def _require_ranges(
    space: Workspace, input_min: Array, input_max: Array, gradients: tuple[Array, Array] | None
) -> None:
    """The gradient allows any order, and has its bounds' gradients cleared on the way."""
    low, high = jit.flat(input_min), jit.flat(input_max)
    cleared = map(jit.flat, gradients or [np.empty(0, input_min.dtype)] * 2)
    try:
        space.launch(low.size, jit.STEP, _check_ranges, low, high, *cleared)
    except IndexError:
        with np.errstate(invalid="ignore"):
            is_bad = ~((input_min <= input_max) | ((input_min > input_max) & bool(gradients)))
        raise bad_range(input_min, input_max, int(np.argmax(is_bad))) from None


def _repeats(size: int, channels: int, run: int) -> int:
    """If channels change too fast for vector loops: how many periods to spell out, or else 0."""
    period = channels * run
    if channels == 1 or run >= _SHORT_RUN or size < 16 * max(period, _LONG_STRETCH):
        return 0
    return -(-_LONG_STRETCH // period) if period <= 16 * _LONG_STRETCH else 0


def _spread(space: Workspace, per_channel: Array, run: int, repeats: int) -> Array:
    """One column for each element of `repeats` periods."""
    *rows, channels = per_channel.shape
    spread: Array = space.scratch((*rows, repeats, channels, run), per_channel.dtype)
    copy(space, per_channel.reshape(*rows, 1, channels, 1), spread)
    return spread.reshape(*rows, -1)


def _measure_ranges(space: Workspace, values: Array, run: int, ranges: Array) -> None:
    channels = ranges.shape[1]
    repeats = _repeats(values.size, channels, run)
    columns = channels * run * repeats or channels
    length = max(jit.SLICE, 64 * columns)
    key_dtype = np.dtype(f"i{ranges.itemsize}")
    largest, slices = np.iinfo(key_dtype).max, -(-values.size // length)
    keys = space.scratch((slices, 2, columns), key_dtype)
    space.launch(slices, 1, _extremes, values, keys, largest, 1 if repeats else run, length)
    grouped = keys.reshape(slices, 2, repeats or 1, channels, -1)
    step = max(1, jit.STEP * channels // keys.size)
    space.launch(channels, step, _merge_extremes, grouped, ranges.view(key_dtype), largest)


@jit.helper
def _stretch(position: int, stop: int, channels: int, run: int) -> tuple[int, int]:
    """The channel at `position`, and where one loop can go: over a run, or across the channels."""
    if run == 1:
        channel = position % channels
        return channel, min(stop, position + channels - channel)
    return position // run % channels, min(stop, position + run - position % run)


@jit.helper
def _keys(value: Any, largest: Any) -> tuple[Any, Any]:
    """Integers that sort as the floats do, which LLVM can reduce. A NaN loses both contests."""
    bits = bit_cast(value)
    key = like(bits ^ largest, bits) if bits < 0 else bits
    return (key, key) if value == value else (like(largest, bits), like(~largest, bits))


@jit.inlined_exactly
def _slice_extremes(
    values: Array, keys: Array, largest: Any, run: int, start: int, stop: int
) -> None:
    for column in range(keys.shape[1]):
        keys[0, column], keys[1, column] = largest, ~largest
    while start < stop:
        channel, end = _stretch(start, stop, keys.shape[1], run)
        x, lows, highs = values[start:end], keys[0][channel:], keys[1][channel:]
        if run == 1:
            for i in range(x.size):
                as_low, as_high = _keys(widen(x[i]), largest)
                lows[i], highs[i] = min(lows[i], as_low), max(highs[i], as_high)
        else:
            low, high = lows[0], highs[0]
            for i in range(x.size):
                as_low, as_high = _keys(widen(x[i]), largest)
                low, high = min(low, as_low), max(high, as_high)
            lows[0], highs[0] = low, high
        start = end


@jit.shared(
    (reads(t), writes(key, 3), key, SIZE, SIZE)
    for t in FLOAT_TYPES
    for key in [_KEY_TYPES[compute_type(t)]]
)
def _extremes(
    values: Array, keys: Array, largest: Any, run: int, length: int, start: int, stop: int
) -> None:
    """Over slices of that length."""
    for at in range(start, stop):
        end = min(values.size, (at + 1) * length)
        _slice_extremes(values, keys[at], largest, run, at * length, end)


@jit.shared((reads(key, 5), writes(key, 2), key) for key in _KEY_TYPES.values())
def _merge_extremes(keys: Array, found: Array, largest: Any, start: int, stop: int) -> None:
    """Over channels. It gives the floats' bits."""
    slices, _, repeats, _, run = keys.shape
    for channel in range(start, stop):
        low, high = largest, like(~largest, largest)
        for i in range(slices):
            for j in range(repeats):
                for k in range(run):
                    low = min(low, keys[i, 0, j, channel, k])
                    high = max(high, keys[i, 1, j, channel, k])
        found[0, channel] = low ^ largest if low < 0 else low
        found[1, channel] = high ^ largest if high < 0 else high


@jit.shared((reads(t), reads(t), writes(t), writes(t)) for t in FLOAT_TYPES)
def _check_ranges(
    lows: Array, highs: Array, low_grads: Array, high_grads: Array, start: int, stop: int
) -> None:
    for channel in range(start, stop):
        low, high = widen(lows[channel]), widen(highs[channel])
        if not (low <= high or (low > high and low_grads.size)):
            raise IndexError
        if low_grads.size:
            low_grads[channel] = high_grads[channel] = 0


@jit.shared(
    (reads(t), reads(t), writes(wide, 2), wide, wide, wide)
    for t in FLOAT_TYPES
    for wide in [compute_type(t)]
)
def _fit_grids(
    lows: Array,
    highs: Array,
    grids: Array,
    lowest: Any,
    highest: Any,
    largest: Any,
    start: int,
    stop: int,
) -> None:
    """Widens each range until zero lies on its grid, and fills in the scale and the step.

    With no bounds given, the grids hold the measured ones.
    """
    clamps = lows.size > 0
    for channel in range(start, stop):
        low = widen(lows[channel]) if clamps else grids[0, channel]
        high = widen(highs[channel]) if clamps else grids[1, channel]
        from_low = lowest / low if lowest * low > 0 else largest
        from_high = highest / high if highest * high > 0 else largest
        if from_low < from_high:
            scale, step = from_low, low / lowest
            high = highest * step
        else:
            scale, step = from_high, high / highest
            # A signed grid of one bit ends at zero, and so may have no step.
            low = lowest * step if highest > 0 else low
        grids[0, channel] = low if clamps else -np.inf
        grids[1, channel] = high if clamps else np.inf
        grids[2, channel], grids[3, channel] = scale, step


@jit.helper
def _snap(value: Any, grid: Any, overflow: Any, half_up: bool) -> Any:
    low, high, scale, step = grid
    value = high if value > high else value
    value = low if value < low else value
    scaled = value * scale
    snapped = (np.floor(scaled + like(0.5, scaled)) if half_up else np.rint(scaled)) * step
    # A scale of zero comes from an infinite range, and its NaN should show.
    return snapped if (abs(snapped) < overflow) | (scale == 0) else value


@jit.shared(
    (reads(t), reads(compute_type(t), 2), writes(t), compute_type(t), FLAG, FLAG, SIZE)
    for t in FLOAT_TYPES
)
def _quantize(
    values: Array,
    grids: Array,
    output: Array,
    overflow: Any,
    half_up: bool,
    streams: bool,
    run: int,
    start: int,
    stop: int,
) -> None:
    tile = uncached.new_tile(output)
    while start < stop:
        limit = min(stop, start + tile.size) if streams else stop
        channel, end = _stretch(start, limit, grids.shape[1], run)
        x, y = values[start:end], tile if streams else output[start:end]
        lows, highs = grids[0][channel:], grids[1][channel:]
        scales, steps = grids[2][channel:], grids[3][channel:]
        if run == 1:
            for i in range(x.size):
                grid = lows[i], highs[i], scales[i], steps[i]
                y[i] = narrow(_snap(widen(x[i]), grid, overflow, half_up), y)
        else:
            grid = lows[0], highs[0], scales[0], steps[0]
            for i in range(x.size):
                y[i] = narrow(_snap(widen(x[i]), grid, overflow, half_up), y)
        if streams:
            uncached.stream(tile, output[start:end])
        start = end


@jit.helper
def _masked(gradient: Any, value: Any, low: Any, high: Any) -> Any:
    # A product, not a choice: an infinite gradient outside the range gives NaN, as in TensorFlow.
    return gradient * (like(1, value) if (low <= value) & (value <= high) else like(0, value))


@jit.shared((*[reads(t)] * 4, writes(t), FLAG, SIZE) for t in FLOAT_TYPES)
def _mask(
    gradients: Array,
    values: Array,
    input_min: Array,
    input_max: Array,
    output: Array,
    streams: bool,
    run: int,
    start: int,
    stop: int,
) -> None:
    tile = uncached.new_tile(output)
    while start < stop:
        limit = min(stop, start + tile.size) if streams else stop
        channel, end = _stretch(start, limit, input_min.size, run)
        g, x, y = gradients[start:end], values[start:end], tile if streams else output[start:end]
        lows, highs = input_min[channel:], input_max[channel:]
        if run == 1:
            for i in range(x.size):
                y[i] = narrow(_masked(widen(g[i]), widen(x[i]), widen(lows[i]), widen(highs[i])), y)
        else:
            low, high = widen(lows[0]), widen(highs[0])
            for i in range(x.size):
                y[i] = narrow(_masked(widen(g[i]), widen(x[i]), low, high), y)
        if streams:
            uncached.stream(tile, output[start:end])
        start = end


KERNELS = under_every_name(quantize, quantize_grad)
