"""Axes and lengths, where a length is an integer or, if only the run decides it, an expression."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import cast, to_indices
from gradwire._graph.rule_kit import dims, product, rank, size
from gradwire._shared.declarations.spec import require, require_axis, shapes_agree
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64, INTEGERS


def integer(name: str, value: Any) -> int:
    is_array = isinstance(value, (np.ndarray, np.integer)) and value.dtype.kind in "iu"
    require(type(value) is int or (is_array and not value.ndim), name, value, "an integer")
    return int(value)


def length(name: str, value: Any) -> Any:
    """An integer, or an int64 expression for one."""
    if not isinstance(value, Expression):
        return integer(name, value)
    require(value.dtype in INTEGERS and not rank(value), name, value, "a single integer")
    return cast(to_indices(name, value), INT64)


def is_several(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0


def listed(value: Any) -> list[Any]:
    """For an argument that is one value or several."""
    return list(value) if is_several(value) else [value]


def lengths(name: str, value: Any) -> list[Any]:
    return [length(f"an entry of {name}", entry) for entry in listed(value)]


def one_axis(axis: Any, count: int, name: str = "axis") -> int:
    return require_axis(name, integer(name, axis), count)


def some_axes(axis: Any, count: int, name: str = "axis") -> list[int]:
    """None is all of them. As in NumPy's reductions, a scalar passes for a vector."""
    if not count and type(axis) is int and axis in (0, -1):
        return []
    axes = [one_axis(x, count, name) for x in (range(count) if axis is None else listed(axis))]
    require(len(set(axes)) == len(axes), name, axis, "each axis at most once")
    return axes


def flat(x: Expression) -> Expression:
    return x if rank(x) == 1 else ops.reshape(x, [size(x)])


def with_axis(x: Expression, axis: Any) -> tuple[Expression, int]:
    """For the functions that flatten a tensor if no axis is given."""
    x = flat(x) if axis is None or not rank(x) else x
    return x, 0 if axis is None else one_axis(axis, rank(x))


def permuted(x: Expression, order: Sequence[int]) -> Expression:
    return x if list(order) == sorted(order) else ops.transpose(x, list(order))


def moved_last(x: Expression, axes: Sequence[int]) -> Expression:
    return permuted(x, [*(axis for axis in range(rank(x)) if axis not in axes), *axes])


def moved_back(x: Expression, axis: int) -> Expression:
    """Undoes `moved_last` of one axis."""
    last = rank(x) - 1
    return permuted(x, [*range(axis), last, *range(axis, last)])


def merged(x: Expression, start: int, stop: int) -> Expression:
    """With one axis for those from `start` up to `stop`."""
    if stop - start == 1:
        return x
    sizes = dims(x)
    return ops.reshape(x, [*sizes[:start], product(sizes[start:stop]), *sizes[stop:]])


def along(x: Expression, axis: int, start: Any, stop: Any, step: int = 1) -> Expression:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


def lying_along(vector: Expression, axis: int, count: int) -> Expression:
    """So that it broadcasts along that one of `count` axes."""
    return vector[(slice(None), *[None] * (count - axis - 1))] if axis < count - 1 else vector


def positions(count: Any) -> Expression:
    return ops.range(np.int64(0), count, 1)


def lesser(a: Any, b: Any) -> Any:
    return min(a, b) if type(a) is type(b) is int else ops.minimum(a, b)


def greater(a: Any, b: Any) -> Any:
    return max(a, b) if type(a) is type(b) is int else ops.maximum(a, b)


def require_rank(name: str, x: Expression, least: int, most: int | None = None) -> None:
    if rank(x) < least or (most is not None and rank(x) > most):
        more = " or more" if most is None else f" to {most}" * (most > least)
        raise InvalidArgumentError(
            f"{name} has shape {list(partial_shape(x))}, expected rank {least}{more}"
        )


def with_lengths(name: str, x: Expression, wanted: Mapping[int, Any]) -> Expression:
    """Refuses other lengths on those axes: now if that can be told, and otherwise in the run."""
    shape = partial_shape(x)
    known = [n if type(n := wanted.get(axis)) is int else None for axis in range(len(shape))]
    if not shapes_agree(shape, known):
        expected = [own if n is None else n for own, n in zip(shape, known, strict=True)]
        raise InvalidArgumentError(f"{name} has shape {list(shape)}, expected {expected}")
    if all(None not in (shape[axis], known[axis]) for axis in wanted):
        return x
    return ops.require_shape(x, [wanted.get(axis, -1) for axis in range(len(shape))], label=name)


def with_at_least(name: str, x: Expression, least: int, axes: Sequence[int]) -> Expression:
    """Refuses shorter axes in the same way."""
    shape, sizes = partial_shape(x), dims(x)
    message = f"{name} is too short, expected a length of {least} or more along axes {list(axes)}"
    if any((n := shape[axis]) is not None and n < least for axis in axes):
        raise InvalidArgumentError(f"{message}, not shape {list(shape)}")
    wanted = {axis: greater(sizes[axis], least) for axis in axes if shape[axis] is None}
    if not wanted:
        return x
    return ops.require_shape(x, [wanted.get(i, -1) for i in range(len(shape))], message=message)
