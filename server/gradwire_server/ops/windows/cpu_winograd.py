"""The common float32 layers with under half the multiplications: see cpu_transforms.py.

Any other layer is unfolded. So is one whose result is not finite, since a transform can turn an
infinity into NaN.
"""

import math
from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import FLOAT32, Array, DType
from gradwire_server.cpu import jit, runs
from gradwire_server.cpu.jit import FLAG, SIZE, reads, writes
from gradwire_server.device.interface import Workspace
from gradwire_server.ops import cpu_blas
from gradwire_server.ops.cpu_blas import address, multiply
from gradwire_server.ops.products import cpu as products
from gradwire_server.ops.shapes.kernels import copy
from gradwire_server.ops.windows import cpu_unfolded
from gradwire_server.ops.windows.cpu_slices import PartialSums, Tiles
from gradwire_server.ops.windows.cpu_transforms import OF_FILTER, expand, shrink
from gradwire_server.ops.windows.layout import Layout

# With fewer channels or patches, the transforms take what the products save.
_LEAST_CHANNELS, _LEAST_PATCHES = 32, 64
# Of a filter at its points. Its gradient must leave room for several partial sums.
_MOST_ELEMENTS, _MOST_SUMMED_ELEMENTS = 1 << 22, 1 << 20
# A slice has this many patches at the least, and about this many multiplications at the most.
_LEAST_SLICE, _USUAL_WORK = 32, 1 << 25
_SLICES = 4
# The patches in a tile: if BLAS packs nothing, if it does, and for a filter's gradient.
_FEW_PATCHES, _MANY_PATCHES, _SUMMED_PATCHES = 48, 96, 64


class _Patches:
    """The 2x2 patches of some output, and room to transform a tile of them."""

    def __init__(self, layout: Layout, x: Array, y: Array) -> None:
        self.side, self.channels = layout.window_height, (x.shape[3], y.shape[3])
        self.grid = -(-y.shape[1] // 2), -(-y.shape[2] // 2)
        self.count, self.points = len(y) * math.prod(self.grid), self.side + 1
        # Also the multiplications for a patch.
        self.filter_size = self.points**2 * math.prod(self.channels)
        steps = layout.row_stride, layout.column_stride, layout.row_dilation, layout.column_dilation
        self._is_plain = max(*steps, layout.groups) == 1 and layout.window_width == self.side
        self._is_large = min(y.shape[1:3]) > 2 and self.count >= _LEAST_PATCHES

    def pay(self, dtype: DType, most_elements: int) -> bool:
        is_known = dtype == FLOAT32 and self._is_plain and self.side in OF_FILTER
        is_deep = min(self.channels) >= _LEAST_CHANNELS and self.filter_size <= most_elements
        return is_known and is_deep and self._is_large

    def shapes(self, tile: int) -> list[tuple[int, ...]]:
        """Of the input's planes, the output's and the lines."""
        line = (2 * min(tile, self.grid[1]) + self.side - 1) * max(self.channels)
        planes = [(self.points, self.points, tile, channels) for channels in self.channels]
        return [*planes, (self.points + 1, line)]


def _carved(memory: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    parts, start = [], 0
    for shape in shapes:
        parts.append(memory[start : (start := start + math.prod(shape))].reshape(shape))
    return parts


def _transform(space: Workspace, matrix: Array, source: Array, target: Array) -> None:
    operands = source.reshape(1, matrix.shape[1], -1), target.reshape(1, len(matrix), -1)
    products.multiply(space, np.ascontiguousarray(matrix)[None], *operands, False, False)


def _convolved(
    space: Workspace, layout: Layout, filter: Array, x: Array, y: Array, back: bool
) -> bool:
    """Whether it has. The gradient for the input is a convolution by the filter turned round."""
    patches, corner = _Patches(layout, x, y), (layout.top, layout.left)
    if not patches.pay(x.dtype, _MOST_ELEMENTS):
        return False
    strip = cpu_blas.unpacked_rows(*patches.channels, FLOAT32)
    tile = _FEW_PATCHES if strip else _MANY_PATCHES
    most = tile * max(1, _USUAL_WORK // (tile * patches.filter_size))
    step, shapes = min(most, max(_LEAST_SLICE, -(-patches.count // _SLICES))), patches.shapes(tile)
    failures: list[int] = []

    def run(start: int, stop: int) -> None:
        with tiles.borrowed() as memory:
            given = cpu_blas.loop_for(FLOAT32), strip, patches.grid, corner, start, stop
            if not _convolve(*given, x, weights, y, *_carved(memory, shapes)):
                failures.append(start)

    with space.scratch_scope():
        if back:
            swapped = filter.swapaxes(2, 3)
            filter = copy(space, swapped, space.scratch(swapped.shape, FLOAT32))
            corner = patches.side - 1 - corner[0], patches.side - 1 - corner[1]
        weights = space.scratch((patches.points, patches.points, *patches.channels), FLOAT32)
        _transform(space, OF_FILTER[patches.side][:, :: -1 if back else 1], filter, weights)
        tiles = Tiles(space, -(-patches.count // step), sum(map(math.prod, shapes)), FLOAT32)
        jit.in_slices(space, patches.count, run, step)
    return not failures


def _summed(space: Workspace, layout: Layout, x: Array, g: Array, filter: Array) -> bool:
    """Whether it has."""
    patches = _Patches(layout, x, g)
    if not patches.pay(x.dtype, _MOST_SUMMED_ELEMENTS):
        return False
    strip = cpu_blas.unpacked_rows(_SUMMED_PATCHES, layout.filters, FLOAT32)
    most = max(_SUMMED_PATCHES, 2 * _USUAL_WORK // patches.filter_size)
    plan = PartialSums(patches.count, patches.filter_size, 1, _LEAST_SLICE, most)
    shapes = [*patches.shapes(_SUMMED_PATCHES), (math.prod(patches.channels),)]
    given = cpu_blas.loop_for(FLOAT32), strip, patches.grid, (layout.top, layout.left)

    def add(sums: Array, block: int, is_first: bool, start: int, stop: int) -> None:
        with tiles.borrowed() as memory:
            _sum(*given, start, stop, x, g, sums, *_carved(memory, shapes), is_first)

    with space.scratch_scope():
        tiles = Tiles(space, plan.slices, sum(map(math.prod, shapes)), FLOAT32)
        plan.compute(space, at_points := space.scratch((patches.filter_size,), FLOAT32), add)
        _transform(space, OF_FILTER[patches.side].T, at_points, filter)
    return bool(np.isfinite(filter).all())


def forward(space: Workspace, layout: Layout, filter: Array, x: Array, y: Array) -> None:
    if not _convolved(space, layout, filter, x, y, back=False):
        cpu_unfolded.forward(space, layout, filter, x, y)


def for_input(space: Workspace, layout: Layout, filter: Array, g: Array, dx: Array) -> None:
    if not _convolved(space, layout, filter, g, dx, back=True):
        cpu_unfolded.for_input(space, layout, filter, g, dx)


def for_filter(space: Workspace, layout: Layout, x: Array, g: Array, filter: Array) -> None:
    if not _summed(space, layout, x, g, filter):
        cpu_unfolded.for_filter(space, layout, x, g, filter)


_SINGLE, _PAIR = types.float32, types.UniTuple(SIZE, 2)
_GIVEN = SIZE, SIZE, _PAIR, _PAIR, SIZE, SIZE, reads(_SINGLE, 4), reads(_SINGLE, 4)
_ROOM = writes(_SINGLE, 4), writes(_SINGLE, 4), writes(_SINGLE, 2)


@jit.kernel([(*_GIVEN, writes(_SINGLE, 4), *_ROOM)])
def _convolve(
    loop: int,
    strip: int,
    grid: Any,
    corner: Any,
    start: int,
    stop: int,
    x: Array,
    weights: Array,
    y: Array,
    inputs: Array,
    outputs: Array,
    lines: Array,
) -> bool:
    """Returns whether every result is finite."""
    (points, _, tile, channels), filters = inputs.shape, outputs.shape[3]
    runs.clear((lines[-1],))
    for first in range(start, stop, tile):
        patches = first, min(stop, first + tile)
        expand(x, corner, points, grid, patches, inputs, lines)
        for point in range(points * points):
            a = address(inputs, point * tile * channels), channels, 1
            b = address(weights, point * channels * filters), filters, 1
            results = address(outputs, point * tile * filters), filters
            multiply(loop, 4, a, b, results, (patches[1] - first, channels, filters), strip)
        if not shrink(outputs, grid, patches, y, lines):
            return False
    return True


@jit.kernel([(*_GIVEN, writes(_SINGLE), *_ROOM, writes(_SINGLE), FLAG)])
def _sum(
    loop: int,
    strip: int,
    grid: Any,
    corner: Any,
    start: int,
    stop: int,
    x: Array,
    g: Array,
    sums: Array,
    inputs: Array,
    gradients: Array,
    lines: Array,
    terms: Array,
    is_first: bool,
) -> None:
    (points, _, tile, channels), filters = inputs.shape, gradients.shape[3]
    runs.clear((lines[-1],))
    for first in range(start, stop, tile):
        patches, adds = (first, min(stop, first + tile)), first > start or not is_first
        expand(x, corner, points, grid, patches, inputs, lines)
        expand(g, (0, 0), 2, grid, patches, gradients, lines)
        for point in range(points * points):
            own = sums[point * terms.size :]
            a = address(inputs, point * tile * channels), 1, channels
            b = address(gradients, point * tile * filters), filters, 1
            results = address(terms if adds else own, 0), filters
            multiply(loop, 4, a, b, results, (channels, patches[1] - first, filters), strip)
            if adds:
                runs.add((own, terms))
