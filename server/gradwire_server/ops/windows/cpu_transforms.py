"""Winograd's F(2x2, 3x3) and F(2x2, 5x5). A patch d of the input and a filter w give 2x2 outputs:

y = A' ((G w G') * (B d B')) A

The product * is by elements, and so at each of a patch's points a matrix product over the channels.
With outputs this small, no value reaches an output whose window does not hold it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from gradwire._shared.tensors import Array
from gradwire_server.cpu.generated import Memory
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.native import Local
from gradwire_server.ops.products.cpu_tile import multiply_add


class TransformMatrices(NamedTuple):
    """Each has a row for each point along one axis."""

    b: Array
    g: Array
    a: Array


def _matrices(*points: float) -> TransformMatrices:
    """Polynomials are multiplied by their values at these points, and at infinity."""

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    others = [np.delete(points, i) for i in range(len(points))]
    b = np.array([*(np.append(polyfromroots(x), 0) for x in others), polyfromroots(points)])
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
    return TransformMatrices(b, powers(len(points)) / np.c_[[*scales, 1]], powers(2))


# By the window's side. These points round a third as much as 0, 1, -1, 2 and -2.
BY_SIDE = {3: _matrices(0, 1, -1), 5: _matrices(0, 0.75, -0.75, 1.5, -1.5)}


def weighted_sum(weights: Sequence[Lanes | float], values: Sequence[Lanes]) -> Lanes:
    total = values[0] * weights[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        total = multiply_add(value, value.like(weight), total)
    return total


def mixed(matrix: Array, values: Sequence[Lanes]) -> list[Lanes]:
    """The matrix times the values, leaving out its zeros."""
    return [
        weighted_sum(list(row[row != 0]), [x for x, w in zip(values, row, strict=True) if w])
        for row in matrix
    ]


def mixed_both_ways(matrix: Array, square: Sequence[Lanes]) -> list[Lanes]:
    """Both squares are listed row by row."""
    side = matrix.shape[1]
    columns = [mixed(matrix, square[at::side]) for at in range(side)]
    return [value for row in zip(*columns, strict=True) for value in mixed(matrix, row)]


class FiniteCheck:
    """A transform can turn an infinity into NaN, so such a result must be computed without."""

    def __init__(self, zeros: Lanes) -> None:
        self._zeros, self._total = zeros, Local(zeros)

    def add(self, values: Sequence[Lanes]) -> None:
        # A sum that overflows only asks for the slower way.
        total = sum(values[1:], values[0])
        self._total.set(multiply_add(total, self._zeros, self._total.get()))

    def report(self, has_failed: Memory) -> None:
        with has_failed.code.if_then((self._total.get() != 0).any().raw, likely=False):
            has_failed[0] = has_failed[0].like(1)
