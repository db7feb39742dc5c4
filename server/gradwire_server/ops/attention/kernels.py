"""Turns a step's views into strides, which is all that either device's kernel knows of them."""

import math
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.tensors import INT64, Array
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.attention.recipe import BATCH, DEPTH, KEY, QUERY, Recipe, lettered
from gradwire_server.ops.shapes.kernels import zeroed

# The columns of a table's rows. The batch axes come last, the fastest first.
SIZE, DEPTH_LENGTH, ALONG_DEPTH, ALONG_QUERIES, ALONG_KEYS, ALONG_BATCH = range(6)
TABLE_WIDTH = ALONG_BATCH + len(BATCH)


class Problem(NamedTuple):
    recipe: Recipe
    sizes: dict[str, int]
    # For each view, and then for the statistics.
    arrays: list[DeviceArray]
    letters: list[str]

    def shape(self, view: int) -> tuple[int, ...]:
        return tuple([self.sizes.get(x) or self.depth(view) for x in self.letters[view]])

    def depth(self, view: int) -> int:
        rows = math.prod([self.sizes.get(x, 1) for x in self.letters[view]])
        return int(self.arrays[view].size) // rows

    @property
    def batch_axes(self) -> list[str]:
        return [x for x in reversed(self.sizes) if x in BATCH]

    def summed_axes(self) -> list[str]:
        """The batch axes along which some result is summed, as for heads that share their keys."""
        results = [self.letters[sink.result] for sink in self.recipe.sinks]
        return [x for x in self.batch_axes if not all(x in letters for letters in results)]

    def count(self, axes: list[str]) -> int:
        return math.prod([self.sizes[x] for x in axes])

    def table(self) -> Array:
        """A row of the axes' lengths, and then a row of strides for each view.

        The summed axes are the fastest, so that neighbouring squares add to the same result.
        """
        batch = list(dict.fromkeys(self.summed_axes() + self.batch_axes))
        order = [DEPTH, QUERY, KEY, *batch, *[""] * (len(BATCH) - len(batch))]
        rows = [[0, 0, *[self.sizes.get(x, 1) for x in order]]]
        for view, letters in enumerate(self.letters):
            shape = self.shape(view)
            strides = {x: math.prod(shape[at + 1 :]) for at, x in enumerate(letters)}
            rows.append([math.prod(shape), self.depth(view), *[strides.get(x, 0) for x in order]])
        return np.array(rows, INT64)


def _attend(
    space: Workspace, tensors: list[DeviceArray], statistics: DeviceArray, sizes: Any, attrs: Any
) -> None:
    axes = lettered(sizes)
    arrays = [tensors[view.tensor] for view in attrs.views] + [statistics]
    letters = [view.axes for view in attrs.views] + [DEPTH + "".join(axes).removesuffix(KEY)]
    part("attention", space.kind).attend(space, Problem(attrs.recipe, axes, arrays, letters))


def zero_sums(space: Workspace, problem: Problem) -> None:
    """A result by key is added to, for one block of queries after another."""
    for sink in problem.recipe.sinks:
        if sink.by_key:
            zeroed(space, problem.arrays[sink.result])


def _forward(space: Workspace, values: Any, flags: Any, sizes: Any, shape: Any, attrs: Any) -> Any:
    output, statistics = space.result(0), space.result(1)
    _attend(space, [*values, *flags, output], statistics, sizes, attrs)
    return output, statistics


def _backward(space: Workspace, values: Any, flags: Any, sizes: Any, *rest: Any) -> Any:
    *shapes, statistics, attrs = rest
    results = [space.result(at) for at in range(len(shapes))]
    _attend(space, [*values, *flags, *results], statistics, sizes, attrs)
    return results


KERNELS = {"Attention": _forward, "AttentionGrad": _backward}
