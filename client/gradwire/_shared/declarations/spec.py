"""What is known of a tensor before it exists, and what a shape rule may require of it.

A dimension that is None agrees with anything: the server applies the rule again once it is known.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import DType, Shape, dtype_names

Dim: TypeAlias = int | None
PartialShape: TypeAlias = tuple[Dim, ...]

MAX_RANK = 32
# Enough for a padding on both sides of every axis.
MOST_KNOWN_VALUES = 2 * MAX_RANK


class UnknownRankError(InvalidArgumentError):
    """Only a run can tell an output's rank. The planner waits for it, and the client cannot."""


class Spec(NamedTuple):
    dtype: DType
    shape: PartialShape
    # The elements of a small tensor, where they are known.
    values: tuple[Any, ...] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dims(self) -> Shape:
        """The shape, once it is known."""
        return self.shape  # type: ignore[return-value]

    @property
    def size(self) -> int:
        """0 while a dimension is unknown."""
        return 0 if None in self.shape else math.prod(self.shape)  # type: ignore[arg-type]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def elements(self) -> tuple[Any, ...]:
        """With None for each that is unknown."""
        return (None,) * self.size if self.values is None else self.values

    @property
    def has_all_values(self) -> bool:
        return self.values is not None and None not in self.values


def unknown(rank: int) -> PartialShape:
    return (None,) * rank


def product(dims: Sequence[Any]) -> Dim:
    return None if None in dims else math.prod(dims)


def total(dims: Sequence[Any]) -> Dim:
    return None if None in dims else sum(dims)


def agree(a: Dim, b: Dim) -> bool:
    return a == b or a is None or b is None


def shapes_agree(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(agree, a, b))


def require(condition: object, name: str, came: object, expected: str) -> None:
    if not condition:
        raise InvalidArgumentError(f"{name} is {came!r:.100}, expected {expected}")


def require_dtype(name: str, spec: Spec, allowed: tuple[DType, ...]) -> None:
    if spec.dtype not in allowed:
        raise InvalidArgumentError(f"{name} is {spec.dtype.name}, expected {dtype_names(allowed)}")


def require_rank(name: str, spec: Spec, rank: int, *, or_more: bool = False) -> None:
    if spec.rank < rank or (spec.rank > rank and not or_more):
        raise InvalidArgumentError(
            f"{name} has rank {spec.rank} (shape {list(spec.shape)}), "
            f"expected rank {rank}{' or more' if or_more else ''}"
        )


def wrong_shape(name: str, spec: Spec, expected: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name} has shape {list(spec.shape)}, expected {expected}")


def require_shape(name: str, spec: Spec, shape: PartialShape, reason: str) -> PartialShape:
    """Returns what the two shapes tell together."""
    if spec.shape == shape:
        return shape
    if not shapes_agree(spec.shape, shape):
        raise wrong_shape(name, spec, f"{list(shape)} {reason}".strip())
    return tuple([b if a is None else a for a, b in zip(spec.shape, shape, strict=True)])


def same_shape(named: Iterable[tuple[str, Spec]]) -> PartialShape:
    (first, model), *rest = named
    shape = model.shape
    for name, spec in rest:
        shape = require_shape(name, spec, shape, f"like {first}")
    return shape


def broadcast(a: PartialShape, b: PartialShape) -> PartialShape | None:
    """NumPy's rule, or None if the shapes do not fit."""
    if a == b or not a or not b:
        return a or b
    dims = []
    for x, y in zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True):
        if not (x == 1 or y == 1 or agree(x, y)):
            return None
        dims.append(y if x == 1 or (x is None and y != 1) else x)
    return tuple(dims)


def require_broadcast(named: Iterable[tuple[str, Spec]]) -> PartialShape:
    shape: PartialShape = ()
    earlier: list[str] = []
    for name, spec in named:
        if (wider := broadcast(shape, spec.shape)) is None:
            others = " and ".join(earlier)
            raise wrong_shape(name, spec, f"one that broadcasts with {list(shape)} of {others}")
        shape, earlier = wider, [*earlier, name]
    return shape


def require_count(name: str, spec: Spec) -> Dim:
    """The value of a scalar that counts something."""
    require_rank(name, spec, 0)
    count: Dim = spec.elements[0]
    require(count is None or count >= 0, name, count, "0 or more")
    return count


def require_dims(name: str, spec: Spec) -> PartialShape:
    """The value of a vector that is a shape."""
    require_rank(name, spec, 1)
    dims = spec.elements
    require(all(n is None or n >= 0 for n in dims), name, list(dims), "no negative dimension")
    return dims


def require_axis(name: str, axis: int, rank: int) -> int:
    require(-rank <= axis < rank, name, axis, f"an axis in [{-rank}, {rank})")
    return axis % rank


def axis_in(name: str, spec: Spec, rank: int) -> Dim:
    """The value of a scalar that is an axis, counted from the front."""
    require_rank(name, spec, 0)
    (axis,) = spec.elements
    require(rank or axis is not None, name, "an axis", "none, since the tensor is a scalar")
    return None if axis is None else require_axis(name, axis, rank)


def require_addressable(name: str, dtype: DType, shape: PartialShape) -> None:
    # Empty tensors too, since their strides must fit 64 bits.
    if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 63:
        raise InvalidArgumentError(
            f"{name} has shape {list(shape)}, which overflows: expected under 2^63 bytes"
        )
