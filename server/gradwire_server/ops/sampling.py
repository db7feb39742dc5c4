"""The vocabulary of `samples.py` files: valid but awkward inputs, for comparing two devices."""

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
