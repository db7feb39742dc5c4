"""Winograd's F(2x2, 3x3) and F(2x2, 5x5). A patch d of the input and a filter w give 2x2 outputs:

y = A' ((G w G') * (B d B')) A

The product * is by elements, and so at each of a patch's points a matrix product over the channels.
With outputs this small, no value reaches an output whose window does not hold it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit, runs
from gradwire_server.cpu.vectors import on_stack, run_at
from gradwire_server.ops.cpu_blas import address
from gradwire_server.ops.windows.cpu_slices import inside


class _Matrices(NamedTuple):
    b: Array
    g: Array
    a: Array


def _matrices(*points: float) -> _Matrices:
    """Polynomials are multiplied by their values at these points, and at infinity."""

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    others = [np.delete(points, i) for i in range(len(points))]
    b = np.array([*(np.append(polyfromroots(x), 0) for x in others), polyfromroots(points)])
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
    return _Matrices(b, powers(len(points)) / np.c_[[*scales, 1]], powers(2))


# By the window's side. These points round a third as much as 0, 1, -1, 2 and -2.
_FORMS = {3: _matrices(0, 1, -1), 5: _matrices(0, 0.75, -0.75, 1.5, -1.5)}
# From a filter's taps to its points.
OF_FILTER = {side: np.kron(form.g, form.g).astype(np.float32) for side, form in _FORMS.items()}

_mix = runs.mixing([x for form in _FORMS.values() for x in (form.b, form.a, form.a.T)])
# In that list, those of one form.
_OF_INPUT, _OF_GRADIENT, _TO_OUTPUT = range(3)
_new_addresses = on_stack(6)


@jit.inlined_exactly
def _number(points: int, which: int) -> int:
    return which + (3 if points == 6 else 0)


@jit.inlined_exactly
def _row_of_patches(grid: Any, patch: int, stop: int) -> tuple[int, int, int, int]:
    """Its image, its first row and column in the output, and the patches left in that row."""
    line, column = divmod(patch, grid[1])
    image, row = divmod(line, grid[0])
    return image, 2 * row, 2 * column, min(stop - patch, grid[1] - column)


@jit.helper
def expand(
    images: Array, corner: Any, side: int, grid: Any, patches: Any, planes: Array, lines: Array
) -> None:
    """Takes patches of the input, or with a side of 2 of the output's gradient, to their points.

    `corner` is the padding above and to the left, and `grid` the patches down and across an image.
    `planes` is [points down, points across, patch, channel]. `lines` is for a row of patches, with
    a line for each point down, and then one of zeros.
    """
    (_, height, width, channels), points = images.shape, len(planes)
    number = _number(points, _OF_GRADIENT if side == 2 else _OF_INPUT)
    sources, targets = _new_addresses(side), _new_addresses(side)
    patch = patches[0]
    while patch < patches[1]:
        image, top, left, count = _row_of_patches(grid, patch, patches[1])
        top, left, span = top - corner[0], left - corner[1], 2 * count - 2 + side
        first, last = inside(left, 1, span, width)
        for i in range(side):
            start = ((image * height + top + i) * width + left + first) * channels
            sources[i] = address(images, start) if 0 <= top + i < height else address(lines[-1], 0)
        for i in range(points):
            targets[i] = address(lines[i], first * channels)
            runs.clear((lines[i][: first * channels],))
            runs.clear((lines[i][last * channels : span * channels],))
        _mix(number, sources, targets, (last - first) * channels)
        for down in range(points):
            for at in range(count):
                for i in range(side):
                    sources[i] = address(lines[down], (2 * at + i) * channels)
                for i in range(points):
                    targets[i] = address(planes[down, i], (patch - patches[0] + at) * channels)
                _mix(number, sources, targets, channels)
        patch += count


@jit.helper
def shrink(planes: Array, grid: Any, patches: Any, images: Array, lines: Array) -> bool:
    """Takes patches from their points to the output. Gives whether every value is finite."""
    (_, height, width, channels), points = images.shape, len(planes)
    number = _number(points, _TO_OUTPUT)
    sources, targets = _new_addresses(points), _new_addresses(points)
    patch, is_finite = patches[0], True
    while patch < patches[1]:
        image, top, left, count = _row_of_patches(grid, patch, patches[1])
        for down in range(points):
            for at in range(count):
                for i in range(points):
                    sources[i] = address(planes[down, i], (patch - patches[0] + at) * channels)
                for i in range(2):
                    targets[i] = address(lines[down], (2 * at + i) * channels)
                _mix(number, sources, targets, channels)
        start = ((image * height + top) * width + left) * channels
        length, rows = min(2 * count, width - left) * channels, min(2, height - top)
        for i in range(points):
            sources[i] = address(lines[i], 0)
        # A row below the image goes to a line that has been read.
        targets[0] = address(images, start)
        targets[1] = address(images, start + width * channels) if rows == 2 else sources[0]
        _mix(number, sources, targets, length)
        for row in range(rows):
            written = run_at(lines[0], targets[row] - sources[0], length)
            for i in range(length):
                is_finite &= abs(written[i]) < np.float32(np.inf)
        patch += count
    return is_finite
