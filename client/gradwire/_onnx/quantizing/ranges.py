"""Chooses an activation's range by least squared error, from a histogram of its values.

So it clips an outlier if the finer steps gain more than that loses.
"""

from typing import NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.quantizing.plan import ActivationGrid
from gradwire._shared.tensors import INT32, Array

# Bins are even in the logarithm, so that one pass serves values of any size.
_BINS_IN_OCTAVE, _OCTAVES = 32, 128
_SIDE = _BINS_IN_OCTAVE * _OCTAVES
BINS = 2 * _SIDE
_TOPS = np.exp2((np.arange(_SIDE) + 1) / _BINS_IN_OCTAVE - _OCTAVES // 2)
_MIDDLES = _TOPS * np.exp2(-0.5 / _BINS_IN_OCTAVE)
_SEARCHED_BINS = 16 * _BINS_IN_OCTAVE
# Rounding costs next to nothing in 16 bits, so the range leaves room for larger values than seen.
_ROOM_IN_16_BITS = 4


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


def best_range(histogram: Array, grid: ActivationGrid) -> Range:
    above, below = histogram[:_SIDE], histogram[_SIDE:] * (grid.zero is not None)
    highs, lows = _ends(above), _ends(below)
    # A tensor that is all zeros here gets a range of 1.
    highs = highs if highs.any() or lows.any() else np.ones(1)
    widths = highs[:, None] + lows
    errors = _rounding(above + below, widths / grid.highest)
    errors += _clipping(above, highs)[:, None] + _clipping(below, lows)
    row, column = np.unravel_index(np.where(widths > 0, errors, np.inf).argmin(), errors.shape)
    scale = widths[row, column] / grid.highest * (_ROOM_IN_16_BITS if grid.highest > 255 else 1)
    # Just under its bound, at which it would get no gradient.
    scale = min(scale, 0.9999 * (grid.largest_scale or np.inf))
    return Range(float(scale), float(lows[column] / widths[row, column]))


def error_of(histogram: Array, chosen: Range, grid: ActivationGrid) -> float:
    above, below, width = histogram[:_SIDE], histogram[_SIDE:], chosen.scale * grid.highest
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
