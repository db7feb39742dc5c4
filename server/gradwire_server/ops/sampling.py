"""The vocabulary of `samples.py` and `load.py` files: inputs for the self-check and load tests."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradwire._tensors import INTEGERS, Array, DType, Shape


@dataclass(frozen=True)
class Sample:
    op: str
    dtype: DType
    inputs: list[Any]
    attrs: dict[str, Any] = field(default_factory=dict)
    # Whether two devices should agree bit for bit, and not only to rounding.
    exact: bool = False


def draw(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    values = random.standard_normal(shape)
    return np.asarray(100 * values if dtype in INTEGERS else values).astype(dtype)


@dataclass(frozen=True)
class LoadCase:
    """A typical float32 request and its answer by a plain formula, from a family's load.py."""

    inputs: list[Any]
    expected: list[Array]
    attrs: dict[str, Any] = field(default_factory=dict)
