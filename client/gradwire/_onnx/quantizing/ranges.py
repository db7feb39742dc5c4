"""Chooses each range by least squared error: a weight's from its values, an activation's from a
histogram. Both clip an outlier if the finer steps gain more than that loses.
"""

from typing import NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._shared import mapped
from gradwire._shared.tensors import FLOAT32, INT32, Array

# Bins are even in the logarithm, so that one pass serves values of any size.
_BINS_IN_OCTAVE, _OCTAVES = 32, 128
_SIDE = _BINS_IN_OCTAVE * _OCTAVES
BINS = 2 * _SIDE
_TOPS = np.exp2((np.arange(_SIDE) + 1) / _BINS_IN_OCTAVE - _OCTAVES // 2)
_MIDDLES = _TOPS * np.exp2(-0.5 / _BINS_IN_OCTAVE)
_SEARCHED_BINS = 16 * _BINS_IN_OCTAVE
# Rounding costs next to nothing in 16 bits, so the range leaves room for larger values than seen.
_ROOM_IN_16_BITS = 4

_SHARES_OF_PEAK = np.geomspace(1, 0.2, 33)
_BLOCK = 1 << 16
# Of the largest scale in its tensor, for a dead channel.
_LEAST_SHARE, _LEAST_SCALE = 2.0**-20, 1e-20


class Range(NamedTuple):
    scale: float
    # The zero point, as a share of the grid.
    zero: float


def bins_of(x: Expression) -> Expression:
    """Those of negative values come second. A NaN lands in the last of a side, as infinity does."""
    places = ops.log(ops.abs(x)) * (_BINS_IN_OCTAVE / np.log(2)) + _SIDE // 2
    places = ops.select_v2(places < _SIDE - 1, ops.maximum(places, 0), _SIDE - 1)
    return ops.cast(places, INT32) + ops.select_v2(x < 0, np.int32(_SIDE), np.int32(0))


def is_finite(histogram: Array) -> bool:
    return not histogram[[_SIDE - 1, -1]].any()


def activation_range(histogram: Array, highest: int, *, has_zero_point: bool) -> Range:
    above, below = histogram[:_SIDE], histogram[_SIDE:] * has_zero_point
    highs, lows = _ends(above)[:, None], _ends(below)
    if not (highs.any() or lows.any()):
        return Range(1 / highest, 0.5 * has_zero_point)
    errors = _rounding(above + below, (highs + lows) / highest)
    errors += _clipping(above, highs[:, 0])[:, None] + _clipping(below, lows)
    errors[highs + lows == 0] = np.inf
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    width = highs[row, 0] + lows[column]
    room = _ROOM_IN_16_BITS if highest > 255 else 1
    return Range(float(room * width / highest), float(lows[column] / width))


def activation_error(histogram: Array, chosen: Range, highest: int) -> float:
    above, below, width = histogram[:_SIDE], histogram[_SIDE:], chosen.scale * highest
    clipping = _clipping(above, np.array([width * (1 - chosen.zero)]))
    clipping += _clipping(below, np.array([width * chosen.zero]))
    return float(clipping[0] + _rounding(above + below, np.array(chosen.scale)))


def _ends(side: Array) -> Array:
    """Those worth trying. The first bin holds the zeros."""
    last = np.flatnonzero(side).max(initial=0)
    return np.append(0, _TOPS[1 : last + 1][-_SEARCHED_BINS:])


def _clipping(side: Array, ends: Array) -> Array:
    used = np.flatnonzero(side)
    errors: Array = np.maximum(_MIDDLES[used] - ends[:, None], 0) ** 2 @ side[used]
    return errors


def _rounding(magnitudes: Array, scales: Array) -> Array:
    """A value loses a twelfth of the step's square, or else all of itself."""
    small = np.searchsorted(_MIDDLES, scales / np.sqrt(12))
    lost = np.append(0, np.cumsum(magnitudes * _MIDDLES**2))[small]
    others = np.append(np.cumsum(magnitudes[::-1])[::-1], 0)[small]
    errors: Array = lost + others * scales**2 / 12
    return errors


def weight_scales(weight: Array, axis: int, lowest: int, highest: int) -> tuple[Array, Array]:
    """For each channel: its scale, and the mean squared error with that."""
    channels = np.moveaxis(weight, axis, 0)
    count = max(1, _BLOCK // max(1, channels[0].size))
    parts = [
        _best_scales(channels[start : start + count], lowest, highest)
        for start in range(0, len(channels), count)
    ]
    mapped.release(weight)
    scales, errors = map(np.concatenate, zip(*parts, strict=True))
    return np.maximum(scales, _LEAST_SHARE * scales.max()), errors


def _best_scales(channels: Array, lowest: int, highest: int) -> tuple[Array, Array]:
    rows = np.ascontiguousarray(channels, FLOAT32).reshape(len(channels), -1)
    widest = np.maximum(rows.max(1, initial=0) / highest, rows.min(1, initial=0) / lowest)
    widest = np.maximum(widest, _LEAST_SCALE)
    rows, errors = rows / widest[:, None], []
    for share in _SHARES_OF_PEAK.tolist():
        steps = rows / share
        steps -= np.rint(steps).clip(lowest, highest)
        errors.append(np.einsum("ij,ij->i", steps, steps) * share**2)
    least = np.min(errors, 0) * widest.astype(float) ** 2 / max(1, rows.shape[1])
    return widest * _SHARES_OF_PEAK[np.argmin(errors, 0)], least
