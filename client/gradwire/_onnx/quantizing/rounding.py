"""Chooses a weight's scales and integers so that its layer's results change least.

A layer's inputs are far from independent, so one weight's rounding error can be made up for by
those that are rounded after it. This is the method of GPTQ, in the form called LDLQ.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.quantizing.plan import WeightGrid
from gradwire._shared import mapped
from gradwire._shared.structure import map_leaves
from gradwire._shared.tensors import FLOAT32, Array, Shape

# Only so many values make up for each other, so that time and memory follow the weight's size.
_LARGEST_GROUP, _GROUP_FOR_EACH_CHANNEL = 1536, 16
# These shares of the mean curvature, and of each value's own, are added to it, since samples show
# only some of the directions.
_DAMPING, _SHRINKAGE = 0.01, 0.1
_SHARES_OF_PEAK = np.geomspace(1, 0.2, 33).tolist()
# A dead channel's scale: this share of the largest in its tensor, and at least the second.
_LEAST_SHARE, _LEAST_SCALE = 2.0**-20, 1e-20
_BLOCK_VALUES, _STRETCH = 1 << 16, 64


class Rounded(NamedTuple):
    weight: Array
    scales: Array
    # An estimate of what it adds to the model's error.
    loss: float


class Curvature(NamedTuple):
    """How the outputs' error grows with errors in a weight, as expressions or as arrays."""

    # For each group of a channel's values: a square matrix, summed over the channels.
    groups: list[Any]
    # How much of that each channel has.
    channels: Any


def curvature(gradient: Expression, shape: Shape, axis: int) -> Curvature:
    """From the weight's gradient for random numbers at the outputs."""
    others = [x for x in range(len(shape)) if x != axis]
    sizes = shape[axis], math.prod(shape) // shape[axis]
    rows = gradient.transpose(axis, *others).reshape(sizes)
    parts = [rows[:, group] for group in _groups(*sizes)]
    return Curvature([ops.mat_mul(x, x, transpose_a=True) for x in parts], (rows * rows).sum(1))


def _groups(channels: int, length: int) -> list[slice]:
    count = math.ceil(length / min(_LARGEST_GROUP, _GROUP_FOR_EACH_CHANNEL * channels))
    size = math.ceil(length / count)
    return [slice(start, start + size) for start in range(0, length, size)]


def rounded(weight: Array, grid: WeightGrid, measured: Curvature) -> Rounded:
    moved = np.moveaxis(weight, grid.axis, 0)
    rows = np.array(moved, FLOAT32, order="C").reshape(len(moved), -1)
    mapped.release(weight)
    own = np.concatenate([x.diagonal() for x in measured.groups]).astype(float)
    if not 0 < own.sum() < math.inf:
        # Nothing is known of it, so each value goes to its nearest.
        own, measured = np.ones_like(own), map_leaves(np.zeros_like, measured)
    extra = _DAMPING * own.mean() + _SHRINKAGE * own
    scales = _scales(rows, grid, np.sqrt(own + extra))
    rows /= scales[:, None]
    errors = np.zeros(len(rows))
    for group, matrix in zip(_groups(*rows.shape), measured.groups, strict=True):
        errors += _round_in_place(
            rows[:, group], grid, (matrix + np.diag(extra[group])) / own.sum()
        )
    rows *= scales[:, None]
    array = np.ascontiguousarray(np.moveaxis(rows.reshape(moved.shape), 0, grid.axis))
    return Rounded(array, scales, float(errors * scales.astype(float) ** 2 @ measured.channels))


def _scales(rows: Array, grid: WeightGrid, importance: Array) -> Array:
    """Each clips its channel's outliers if the finer steps gain more than that loses."""
    peaks = np.maximum(rows.max(1) / grid.highest, rows.min(1) / grid.lowest)
    scales = np.maximum(peaks, max(_LEAST_SCALE, _LEAST_SHARE * peaks.max()))
    importance = (importance / importance.max()).astype(FLOAT32)
    count = max(1, _BLOCK_VALUES // rows.shape[1])
    for start in range(0, len(rows), count):
        part, errors = slice(start, start + count), []
        for share in _SHARES_OF_PEAK:
            steps = rows[part] / (share * scales[part, None])
            steps -= np.rint(steps).clip(grid.lowest, grid.highest)
            errors.append(np.square(steps) @ importance * share**2)
        scales[part] *= np.take(_SHARES_OF_PEAK, np.argmin(errors, 0))
    found: Array = scales
    return found


def _round_in_place(steps: Array, grid: WeightGrid, matrix: Array) -> Array:
    """The values that matter most go first. Gives each channel's error under the curvature."""
    order = np.argsort(-matrix.diagonal(), kind="stable")
    factor = np.linalg.cholesky(matrix[np.ix_(order[::-1], order[::-1])])[::-1, ::-1]
    # Row k has the share of each earlier error that value k makes up for.
    feedback = np.ascontiguousarray((factor / factor.diagonal()).T, FLOAT32)
    exact = np.ascontiguousarray(steps.T[order])
    errors, wanted = np.zeros_like(exact), exact.copy()
    for start in range(0, len(order), _STRETCH):
        stop = min(start + _STRETCH, len(order))
        wanted[start:stop] += feedback[start:stop, :start] @ errors[:start]
        for k in range(start, stop):
            wanted[k] += feedback[k, start:k] @ errors[start:k]
            errors[k] = exact[k] - np.rint(wanted[k]).clip(grid.lowest, grid.highest)
    steps.T[order] = integers = np.rint(wanted).clip(grid.lowest, grid.highest)
    losses: Array = factor.diagonal() ** 2 @ np.square(wanted - integers)
    return losses
