"""The vocabulary of `checks.py` files: what an op is, and what it may require of its inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradwire._errors import InvalidArgumentError
from gradwire._tensors import INTEGERS, Array, DType, Shape, dtype_names

# An output dimension that only the values decide. A check never sees one among its inputs.
UNKNOWN = -1


class Spec(NamedTuple):
    """What is known of a tensor before it exists."""

    dtype: DType
    shape: Shape
    # The value of an integer scalar, if it is known already. The check runs again once it is.
    value: int | None = None

    @property
    def size(self) -> int:
        return 0 if UNKNOWN in self.shape else math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def without_value(self) -> "Spec":
        return Spec(self.dtype, self.shape)


class Footprint(NamedTuple):
    """What a step will produce and cost. The costs are estimates, which steer admission only."""

    outputs: tuple[Spec, ...]
    # Bytes beyond the outputs of known size.
    scratch: int = 0
    # Arithmetic beyond touching each input and output once, in elements.
    work: int = 0


@dataclass(frozen=True)
class Op:
    # TensorFlow's name, which is also the RPC's.
    name: str
    # The function in cpu.py and cuda.py: kernel(space, *inputs, attrs) -> outputs.
    kernel: str
    # check(*input specs, attrs) raises InvalidArgumentError or gives the footprint.
    check: Callable[..., Footprint]
    # Builds the attrs from those that the request sets.
    attrs: Callable[..., Any] = lambda: None
    # Inputs that may be absent, and then arrive as None.
    optional: tuple[str, ...] = ()


def require(condition: bool, name: str, came: object, expected: str) -> None:
    if not condition:
        raise InvalidArgumentError(f"{name} is {came!r:.100}, expected {expected}")


def require_dtype(name: str, spec: Spec, allowed: tuple[DType, ...]) -> None:
    if spec.dtype not in allowed:
        raise InvalidArgumentError(f"{name} is {spec.dtype.name}, expected {dtype_names(allowed)}")


def require_dtype_of(name: str, spec: Spec, other_name: str, other: Spec) -> None:
    if spec.dtype != other.dtype:
        raise InvalidArgumentError(
            f"{name} is {spec.dtype.name}, expected {other.dtype.name} like {other_name}"
        )


def require_rank(name: str, spec: Spec, rank: int, *, or_more: bool = False) -> None:
    if len(spec.shape) < rank or (len(spec.shape) > rank and not or_more):
        raise InvalidArgumentError(
            f"{name} has rank {len(spec.shape)} (shape {list(spec.shape)}), "
            f"expected rank {rank}{' or more' if or_more else ''}"
        )


def require_shape(name: str, spec: Spec, shape: Shape, reason: str) -> None:
    if spec.shape != shape:
        raise InvalidArgumentError(
            f"{name} has shape {list(spec.shape)}, expected {list(shape)} {reason}"
        )


def require_like(name: str, spec: Spec, other_name: str, other: Spec) -> None:
    require_dtype_of(name, spec, other_name, other)
    require_shape(name, spec, other.shape, f"like {other_name}")


def require_indices(name: str, spec: Spec, rank: int = 1) -> None:
    require_dtype(name, spec, INTEGERS)
    require_rank(name, spec, rank)


def require_count(name: str, spec: Spec) -> int:
    """The value of a scalar that counts something, or UNKNOWN."""
    require_indices(name, spec, rank=0)
    if spec.value is None:
        return UNKNOWN
    require(spec.value >= 0, name, spec.value, "0 or more")
    return spec.value


def require_addressable(name: str, dtype: DType, shape: Shape) -> None:
    # Empty tensors too, since their strides must fit 64 bits.
    if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 63:
        raise InvalidArgumentError(
            f"{name} has shape {list(shape)}, which overflows: expected under 2^63 bytes"
        )


def outside(name: str, position: object, value: int | Array, limit: int) -> InvalidArgumentError:
    """The error for a bad index, worded alike on every device."""
    return InvalidArgumentError(f"{name}[{position}] is {value}, outside [0, {limit})")
