"""Each window is reduced in registers, a vector of channels at a time."""

from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit, runs
from gradwire_server.cpu.jit import FLAG, WIDE_FLOAT_TYPES, reads, writes
from gradwire_server.cpu.lanes import DOUBLE, INT64, Lanes, where
from gradwire_server.cpu.scalars import like
from gradwire_server.cpu.vectors import on_stack
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.windows.cpu_slices import LAYOUT, corner, scattering
from gradwire_server.ops.windows.layout import Layout

# Elements read in a slice, and what a short run costs at the least.
_WORK, _LEAST_RUN = 1 << 19, 32
# Channels whose sums or places stay in the L1 cache.
_BAND = 1024
_new_band = on_stack(_BAND)


def _step(layout: Layout) -> int:
    taps = min(layout.window_height, layout.height) * min(layout.window_width, layout.width)
    return max(1, _WORK // (taps * max(_LEAST_RUN, layout.channels)))


def _gather(kernel: Any, space: Workspace, layout: Layout, *images: Array, more: Any = ()) -> None:
    pixels, flat = images[-1].size // layout.channels, [x.ravel() for x in images]
    space.launch(pixels, _step(layout), kernel, layout, *flat, *more)


def _scatter(kernel: Any, space: Workspace, layout: Layout, *images: Array, more: Any = ()) -> None:
    flat = [x.ravel() for x in images]

    def run(start: int, stop: int) -> None:
        kernel(0, start, stop, 1, layout, *flat, *more)

    scattering(space, layout, images[-1], run, _step(layout))


@jit.inlined_exactly
def _window(layout: Layout, pixel: int, channel: int) -> tuple[int, int, int, int, int]:
    """Its part within the images from that channel on, as a grid of runs."""
    image, top, left = corner(layout, pixel)
    bottom = min(layout.height, top + layout.window_height)
    right = min(layout.width, left + layout.window_width)
    top, left, channels = max(0, top), max(0, left), layout.channels
    first = ((image + top) * layout.width + left) * channels + channel
    return first, bottom - top, right - left, layout.width * channels, channels


def _beats(value: Lanes, best: Lanes) -> Lanes:
    """A tie does not, and nothing beats a NaN."""
    return ~(value <= best) & (best == best)


def _widened(x: Lanes) -> Lanes:
    return x if x.element == DOUBLE else x.convert("fpext", DOUBLE)


def _divided(result: Lanes, total: Lanes, count: Lanes) -> Lanes:
    mean = total / count
    return mean if result.element == DOUBLE else mean.convert("fptrunc", result.element)


def _with_place(place: Lanes, best: Lanes, x: Lanes, at: Lanes) -> tuple[Lanes, Lanes]:
    return where(wins := _beats(x, best), at, place), where(wins, x, best)


_greatest = runs.over_grid(lambda x: [x], lambda best, x, at: [where(_beats(x, best), x, best)])
# A place stays -1 if the first run wins.
_place_of_greatest = runs.over_grid(lambda x: [x.wrap(x.type_of(INT64)(-1)), x], _with_place)
_total = runs.over_grid(lambda x: [_widened(x).like(0)], lambda total, x, at: [total + _widened(x)])
_divide = runs.over_runs(_divided)
_share = runs.over_runs(lambda share, g, count: g / count)


@jit.shared((LAYOUT, reads(t), writes(t)) for t in (*WIDE_FLOAT_TYPES, *jit.INDEX_TYPES))
def _maximum(layout: Layout, x: Array, y: Array, start: int, stop: int) -> None:
    channels = layout.channels
    for pixel in range(start, stop):
        _greatest(y[pixel * channels : (pixel + 1) * channels], x, _window(layout, pixel, 0))


@jit.shared((LAYOUT, reads(t), reads(t), writes(t), FLAG) for t in WIDE_FLOAT_TYPES)
def _follow_maxima(
    layout: Layout, x: Array, g: Array, output: Array, scatters: bool, start: int, stop: int
) -> None:
    channels, all_places = layout.channels, _new_band(start)
    for pixel in range(start, stop):
        for band in range(0, channels, _BAND):
            places, window = all_places[: channels - band], _window(layout, pixel, band)
            _place_of_greatest(places, x, window)
            for i in range(places.size):
                own = np.uint64(pixel * channels + band + i)
                best = np.uint64(max(places[i], window[0]) + i)
                if scatters:
                    output[best] += g[own]
                else:
                    output[own] = g[best]


@jit.shared((LAYOUT, reads(t), writes(t)) for t in WIDE_FLOAT_TYPES)
def _mean(layout: Layout, x: Array, y: Array, start: int, stop: int) -> None:
    channels, all_sums = layout.channels, _new_band(0.0)
    for pixel in range(start, stop):
        for band in range(0, channels, _BAND):
            sums, window = all_sums[: channels - band], _window(layout, pixel, band)
            _total(sums, x, window)
            _divide((y[pixel * channels + band :], sums, float(window[1] * window[2])))


@jit.shared((LAYOUT, reads(t), writes(t)) for t in WIDE_FLOAT_TYPES)
def _spread(layout: Layout, g: Array, dx: Array, start: int, stop: int) -> None:
    channels, all_shares = layout.channels, _new_band(g)
    for pixel in range(start, stop):
        for band in range(0, channels, _BAND):
            first, rows, columns, down, across = _window(layout, pixel, band)
            shares = all_shares[: channels - band]
            _share((shares, g[pixel * channels + band :], like(rows * columns, g[0])))
            for row in range(rows):
                for column in range(columns):
                    runs.add((dx[first + row * down + column * across :], shares))


maximum = partial(_gather, _maximum)
to_maxima = partial(_scatter, _follow_maxima, more=[True])
from_maxima = partial(_gather, _follow_maxima, more=[False])
mean = partial(_gather, _mean)
spread = partial(_scatter, _spread)
