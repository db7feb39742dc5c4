"""The sizes and first values of the layers that `head` and `lora` add."""

import math
from typing import Any

import numpy as np

from gradwire._graph.operands import is_integer
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import Array, DType, Shape, byte_count

LARGEST_SIDE = 1 << 24
_MOST_BYTES = 2 << 30


def require_count(label: str, count: Any, most: int, least: int = 1) -> None:
    is_whole = is_integer(count)
    expected = f"a whole number from {least} to {most}"
    require(is_whole and least <= count <= most, label, count, expected)


def generator(function: str, seed: Any) -> np.random.Generator:
    """Each function draws its own numbers from one seed."""
    require_count(f"{function}: seed", seed, 2**64 - 1, least=0)
    return np.random.default_rng([seed, *function.encode()])


def first_values(random: np.random.Generator, shape: Shape, inputs: int, dtype: DType) -> Array:
    """Uniform within 1 / sqrt(inputs), as PyTorch starts a linear layer."""
    fits = byte_count(dtype, shape) <= _MOST_BYTES
    require(fits, "the shape of a new weight", list(shape), "one of up to 2 GiB")
    values = random.random(shape, np.float32)
    values -= 0.5
    values *= 2 / math.sqrt(max(inputs, 1))
    return values.astype(dtype, copy=False)
