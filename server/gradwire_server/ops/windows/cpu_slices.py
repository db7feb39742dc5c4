"""How the output's pixels are shared among workers. The cuts ignore how many those are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from numba import types

from gradwire._shared.tensors import BYTE, Array, DType
from gradwire_server.cpu import jit
from gradwire_server.cpu.scalars import LINE_BYTES
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.reductions.cpu import total
from gradwire_server.ops.shapes.kernels import zeroed
from gradwire_server.ops.windows.layout import Layout

LAYOUT = types.NamedUniTuple(types.int64, len(Layout._fields), Layout)

# However many workers there are, their tiles take no more than this, or than one of them.
_MOST_TILE_BYTES = 64 << 20
# A filter's gradient is cut into this many pieces of work, if its partial sums stay this small.
_PIECES, _MOST_PARTIAL_ELEMENTS = 16, 1 << 22


class Tiles:
    """A buffer for each slice that runs at once."""

    def __init__(self, space: Workspace, slices: int, size: int, dtype: DType) -> None:
        self._free: SimpleQueue[Array] = SimpleQueue()
        fitting = max(1, _MOST_TILE_BYTES // (size * dtype.itemsize))
        for _ in range(min(space.workers, slices, fitting)):
            # A small buffer may start anywhere in a cache line.
            memory = space.scratch((size + LINE_BYTES // dtype.itemsize,), dtype)
            self._free.put(memory[-memory.ctypes.data % LINE_BYTES // dtype.itemsize :][:size])

    @contextmanager
    def borrowed(self) -> Iterator[Array]:
        tile = self._free.get()
        try:
            yield tile
        finally:
            self._free.put(tile)


def evenly(count: int, most: int) -> int:
    """The length of the fewest equal pieces of `count` that are no longer than `most`."""
    return -(-count // -(-count // max(1, most)))


def scattering(
    space: Workspace, layout: Layout, dx: Array, run: Callable[[int, int], Any], step: int
) -> None:
    """Zeroes dx, to whose windows `run(start, stop)` adds. Slices that overlap take turns."""
    images = dx.reshape(-1, layout.height * layout.width * layout.channels)
    each, reach = layout.rows * layout.columns, 0
    pixels, has_own_images = len(images) * each, step >= each
    if has_own_images:
        step -= step % each
    else:
        zeroed(space, dx)
        down = (layout.window_height - 1) * layout.row_dilation // layout.row_stride
        across = (layout.window_width - 1) * layout.column_dilation // layout.column_stride
        reach = min(each - 1, down * layout.columns + across)
    turns = 1 + -(-reach // step)

    def run_one(starts: range, number: int) -> None:
        start, stop = starts[number], min(pixels, starts[number] + step)
        if has_own_images:
            # Only now, so that they are still in the cache.
            images[start // each : stop // each].view(BYTE).fill(0)
        run(start, stop)

    for first in range(0, min(pixels, turns * step), step):
        starts = range(first, pixels, turns * step)
        space.parallel(len(starts), partial(run_one, starts))


class PartialSums:
    """A filter's gradient. Each of its blocks is summed in parts, and each part in order."""

    def __init__(self, pixels: int, size: int, blocks: int, least: int, most: int) -> None:
        """`least` and `most` are the pixels that make a slice."""
        parts = max(1, min(-(-_PIECES // blocks), _MOST_PARTIAL_ELEMENTS // size))
        self._step = max(least, evenly(-(-pixels // parts), most))
        self._pixels, self._blocks = pixels, blocks
        self._parts = min(parts, -(-pixels // self._step))
        self.slices = self._parts * blocks

    def compute(self, space: Workspace, output: Array, add: Callable[..., Any]) -> None:
        """Calls `add(sums, block, is_first, start, stop)`. At first, `sums` is uninitialised."""
        parts, step, whole = self._parts, self._step, output.reshape(1, -1)
        sums = whole if parts == 1 else space.scratch((parts, output.size), output.dtype)

        def run(starts: range, number: int) -> None:
            part, block = divmod(number, self._blocks)
            start = starts[part]
            add(sums[part], block, starts[0] == 0, start, min(self._pixels, start + step))

        for first in range(0, self._pixels, parts * step):
            starts = range(first, self._pixels, step)[:parts]
            space.parallel(len(starts) * self._blocks, partial(run, starts))
        if parts > 1:
            total(space, sums[None], whole, 1)


@jit.inlined_exactly
def corner(layout: Layout, pixel: int) -> tuple[int, int, int]:
    """The number of its image's first row, and the row and column where its window starts."""
    line = pixel // layout.columns
    image = line // layout.rows
    top = (line - image * layout.rows) * layout.row_stride - layout.top
    left = (pixel - line * layout.columns) * layout.column_stride - layout.left
    return image * layout.height, top, left


@jit.inlined_exactly
def inside(start: int, step: int, count: int, size: int) -> tuple[int, int]:
    """Which of `count` places from `start` on lie in range(size), as a start and a stop."""
    first = 0 if start >= 0 else min(count, (step - 1 - start) // step)
    if start + (count - 1) * step < size:
        return first, count
    return first, max(first, (size - start + step - 1) // step)
