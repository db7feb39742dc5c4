"""Each window is walked a pixel at a time, over a band of channels that stays in the L1 cache."""

from functools import partial
from typing import Any

import numpy as np

from gradwire._base.tensors import Array
from gradwire_server.backends.base import Workspace
from gradwire_server.ops.windows.cpu_slices import LAYOUT, corner, scattering
from gradwire_server.ops.windows.layout import Layout
from gradwire_server.toolkit import jit, runs
from gradwire_server.toolkit.jit import FLAG, SIZE, WIDE_FLOAT_TYPES, reads, writes
from gradwire_server.toolkit.lanes import DOUBLE, Lanes, where
from gradwire_server.toolkit.scalars import like
from gradwire_server.toolkit.vectors import on_stack

# Elements read in a slice, and what a short run costs at the least.
_WORK, _LEAST_RUN = 1 << 19, 32
_BAND = 1024
_new_band = on_stack(_BAND)


def _step(layout: Layout) -> int:
    taps = min(layout.window_height, layout.height) * min(layout.window_width, layout.width)
    return max(1, _WORK // (taps * max(_LEAST_RUN, layout.channels)))


def _gather(kernel: Any, space: Workspace, layout: Layout, *images: Array) -> None:
    run = partial(kernel, layout, *[x.ravel() for x in images])
    jit.in_slices(space, images[-1].size // layout.channels, run, _step(layout))


def _scatter(kernel: Any, space: Workspace, layout: Layout, *images: Array) -> None:
    run = partial(kernel, layout, *[x.ravel() for x in images])
    scattering(space, layout, images[-1], run, _step(layout))


@jit.inlined_exactly
def _window(layout: Layout, pixel: int) -> tuple[int, int, int]:
    """Its first pixel within the images, and its rows and columns there."""
    image, top, left = corner(layout, pixel)
    bottom = min(layout.height, top + layout.window_height)
    right = min(layout.width, left + layout.window_width)
    top, left = max(0, top), max(0, left)
    return (image + top) * layout.width + left, bottom - top, right - left


def _beats(value: Lanes, best: Lanes) -> Lanes:
    """A tie does not, and nothing beats a NaN."""
    return ~(value <= best) & (best == best)


def _widened(x: Lanes) -> Lanes:
    return x if x.element == DOUBLE else x.convert("fpext", DOUBLE)


def _divided(result: Lanes, total: Lanes, count: Lanes) -> Lanes:
    mean = total / count
    return mean if result.element == DOUBLE else mean.convert("fptrunc", result.element)


def _kept_with_place(best: Lanes, places: Lanes, x: Lanes, place: Lanes) -> tuple[Lanes, Lanes]:
    return where(wins := _beats(x, best), x, best), where(wins, place, places)


_keep_greater = runs.over_runs(lambda best, x: where(_beats(x, best), x, best))
_start_with_place = runs.over_runs(lambda best, places, x, place: (x, place))
_keep_with_place = runs.over_runs(_kept_with_place)
_add_widened = runs.over_runs(lambda total, x: total + _widened(x))
_divide = runs.over_runs(_divided)
_share = runs.over_runs(lambda share, g, count: g / count)


def _signatures(elements: Any) -> list[tuple[Any, ...]]:
    return [(LAYOUT, reads(t), writes(t), SIZE, SIZE) for t in elements]


@jit.kernel(_signatures((*WIDE_FLOAT_TYPES, *jit.INDEX_TYPES)))
def _maximum(layout: Layout, x: Array, y: Array, start: int, stop: int) -> None:
    channels = layout.channels
    for pixel in range(start, stop):
        first, rows, columns = _window(layout, pixel)
        best = y[pixel * channels : (pixel + 1) * channels]
        runs.copy((best, x[first * channels :]))
        for row in range(rows):
            for column in range(row == 0, columns):
                _keep_greater((best, x[(first + row * layout.width + column) * channels :]))


@jit.kernel((FLAG, LAYOUT, reads(t), reads(t), writes(t), SIZE, SIZE) for t in WIDE_FLOAT_TYPES)
def _follow_maxima(
    scatters: bool, layout: Layout, x: Array, g: Array, output: Array, start: int, stop: int
) -> None:
    channels, all_best, places = layout.channels, _new_band(x), _new_band(start)
    for pixel in range(start, stop):
        first, rows, columns = _window(layout, pixel)
        for band in range(0, channels, _BAND):
            best, at = all_best[: channels - band], first * channels + band
            _start_with_place((best, places, x[at:], at))
            for row in range(rows):
                for column in range(row == 0, columns):
                    at = (first + row * layout.width + column) * channels + band
                    _keep_with_place((best, places, x[at:], at))
            own = pixel * channels + band
            if scatters:
                for i in range(best.size):
                    output[np.uint64(places[i] + i)] += g[np.uint64(own + i)]
            else:
                for i in range(best.size):
                    output[np.uint64(own + i)] = g[np.uint64(places[i] + i)]


@jit.kernel(_signatures(WIDE_FLOAT_TYPES))
def _mean(layout: Layout, x: Array, y: Array, start: int, stop: int) -> None:
    channels, all_sums = layout.channels, _new_band(0.0)
    for pixel in range(start, stop):
        first, rows, columns = _window(layout, pixel)
        for band in range(0, channels, _BAND):
            sums = all_sums[: channels - band]
            runs.clear((sums,))
            for row in range(rows):
                for column in range(columns):
                    _add_widened(
                        (sums, x[(first + row * layout.width + column) * channels + band :])
                    )
            _divide((y[pixel * channels + band :], sums, float(rows * columns)))


@jit.kernel(_signatures(WIDE_FLOAT_TYPES))
def _spread(layout: Layout, g: Array, dx: Array, start: int, stop: int) -> None:
    channels, all_shares = layout.channels, _new_band(g)
    for pixel in range(start, stop):
        first, rows, columns = _window(layout, pixel)
        for band in range(0, channels, _BAND):
            shares = all_shares[: channels - band]
            _share((shares, g[pixel * channels + band :], like(rows * columns, g[0])))
            for row in range(rows):
                for column in range(columns):
                    runs.add(
                        (dx[(first + row * layout.width + column) * channels + band :], shares)
                    )


maximum, mean, spread = (
    partial(_gather, _maximum),
    partial(_gather, _mean),
    partial(_scatter, _spread),
)
to_maxima = partial(_scatter, partial(_follow_maxima, True))
from_maxima = partial(_gather, partial(_follow_maxima, False))
