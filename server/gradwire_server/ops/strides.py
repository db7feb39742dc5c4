"""Shapes as kernels walk them."""

from collections.abc import Sequence

from gradwire._shared.tensors import Shape


def broadcast_strides(shape: Shape, target: Shape) -> list[int]:
    """In elements, for a contiguous tensor that is read as if it had the shape `target`."""
    strides, step = [0] * len(target), 1
    for axis in range(-1, -len(shape) - 1, -1):
        strides[axis] = 0 if shape[axis] == 1 else step
        step *= shape[axis]
    return strides


def collapsed(shape: Shape, strides: Sequence[Sequence[int]]) -> list[list[int]]:
    """The fewest axes that cover the same elements, innermost first.

    Each is its length, then each tensor's stride along it.
    """
    axes: list[list[int]] = []
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if size == 1:
            continue
        if axes and steps == [axes[-1][0] * step for step in axes[-1][1:]]:
            axes[-1][0] *= size
        else:
            axes.append([size, *steps])
    return axes or [[1] + [0] * len(strides)]


def copy_axes(shape: Shape, steps: Shape, target: Shape, strides: Shape) -> list[list[int]]:
    """The collapsed axes of a copy from a source of that shape and those steps, broadcast."""
    moving = [0 if size == 1 else step for size, step in zip(shape, steps, strict=True)]
    return collapsed(target, [[0] * (len(target) - len(shape)) + moving, strides])
