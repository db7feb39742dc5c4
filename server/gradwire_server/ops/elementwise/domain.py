"""The sizes that a graph's kernel is launched with."""

from functools import lru_cache
from itertools import accumulate, pairwise, repeat
from math import prod
from operator import mul
from typing import NamedTuple

from gradwire._shared.tensors import Shape
from gradwire_server.ops.strides import broadcast_strides, collapsed


class Domain(NamedTuple):
    size: int
    # Innermost first: each axis's length, then the stride along it of each input that is broadcast.
    # If there are rows, the first is the depth.
    axes: tuple[tuple[int, ...], ...]

    @property
    def depth(self) -> int:
        return self.axes[0][0]


@lru_cache(maxsize=1024)
def find_domain(size: int, depth: int, *broadcasts: tuple[Shape, Shape]) -> Domain | None:
    """`depth` is 0 for no rows. Each input has a shape, and one of that size to broadcast to.

    Reshapes may have come between those. None if no axes then suit them all.
    """
    own_axes = [collapsed(to, [broadcast_strides(shape, to)]) for shape, to in broadcasts]
    ends = {end for axes in own_axes for end in accumulate([length for length, _ in axes], mul)}
    cuts = sorted({1, size, depth or 1, *ends})
    if any(outer % inner for inner, outer in pairwise(cuts)) or (depth > 1 and cuts[1] != depth):
        return None
    axes = [
        (outer // inner, *[_stride_at(inner, axes) for axes in own_axes])
        for inner, outer in pairwise(cuts)
    ]
    single = [(1, *[0] * len(broadcasts))] * (depth == 1 or size == 1)
    return Domain(size, (*single, *axes))


@lru_cache(maxsize=1024)
def domain_of(shape: Shape, has_rows: bool, *broadcast: Shape) -> Domain:
    """For inputs that broadcast to one shape, which is not empty. A row is its last axis."""
    found = find_domain(prod(shape), shape[-1] if has_rows else 0, *zip(broadcast, repeat(shape)))
    assert found is not None
    return found


def _stride_at(elements: int, axes: list[list[int]]) -> int:
    """Along the axis whose steps are that many elements of the domain."""
    for length, stride in axes:
        if elements < length:
            return stride * elements
        elements //= length
    raise AssertionError("the axis lies outside the domain")
