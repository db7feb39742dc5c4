"""Sorts the places along an axis into runs whose sums have the same taps.

A run of rows and a run of columns make a region, in which a kernel needs no test for padding. The
gradient for the input is a convolution too, with a set of runs for each remainder of the stride.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.declarations.windows import Slide
from gradwire._shared.tensors import INT64


class PixelRun(NamedTuple):
    """Its i-th place is `target + i * target_step`. There the j-th of its taps, which is number
    `tap + j * tap_step`, reads the place `source + i * source_step + j * spacing`.
    """

    length: Any
    target: Any
    target_step: Any
    source: Any
    source_step: Any
    spacing: Any
    taps: Any
    tap: Any
    tap_step: Any


class Runs(NamedTuple):
    table: bytes
    # The sum of all places' taps.
    terms: int


@lru_cache(maxsize=1024)
def runs_along(slide: Slide, back: bool) -> Runs:
    runs = list(_backward(slide) if back else _forward(slide))
    return Runs(np.array(runs, INT64).tobytes(), sum([run.length * run.taps for run in runs]))


def _forward(slide: Slide) -> Iterator[PixelRun]:
    size, window, stride, dilation, before, windows = slide
    starts = np.arange(windows) * stride - before
    firsts, stops = (np.clip(-((starts - end) // dilation), 0, window) for end in (0, size))
    changes = np.flatnonzero(np.diff(firsts) | np.diff(stops)) + 1
    for start, stop in pairwise([0, *changes.tolist(), windows]):
        tap, taps = int(firsts[start]), int(stops[start] - firsts[start])
        source = int(starts[start]) + tap * dilation if taps else 0
        yield PixelRun(stop - start, start, 1, source, stride, dilation, taps, tap, 1)


def _backward(slide: Slide) -> Iterator[PixelRun]:
    size, window, stride, dilation, before, windows = slide
    shared = math.gcd(stride, dilation)
    tap_step, spacing = stride // shared, dilation // shared
    # For each remainder that any tap reaches, the last such tap.
    lasts = {tap * dilation % stride: tap for tap in range(max(0, window - tap_step), window)}
    for phase in range(min(stride, size)):
        length = len(range(phase, size, stride))
        if (last := lasts.get((phase + before) % stride)) is None:
            yield PixelRun(length, phase, stride, 0, 0, 0, 0, 0, 0)
            continue
        ahead = (last * dilation - phase - before) // stride
        for run in _forward(Slide(windows, last // tap_step + 1, 1, spacing, ahead, length)):
            places = {"target": phase + run.target * stride, "target_step": stride}
            yield run._replace(**places, tap=last - run.tap * tap_step, tap_step=-tap_step)
