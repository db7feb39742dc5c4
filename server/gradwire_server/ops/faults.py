"""Errors that only values show, worded alike on every device."""

import numpy as np

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import Shape


def position_in(shape: Shape, position: int) -> str:
    """How to write an element's place after its tensor's name."""
    return str(list(map(int, np.unravel_index(position, shape)))) if shape else ""


def outside(name: str, shape: Shape, position: int, value: int, limit: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{name}{position_in(shape, position)} is {value}, outside [0, {limit})"
    )


def refused(name: str, shape: Shape, position: int, value: int, least: int) -> InvalidArgumentError:
    """For an op's `refuses`, which holds 0 or the negative integers."""
    expected = "0 or more" if least else "an integer that is not 0"
    return InvalidArgumentError(
        f"{name}{position_in(shape, position)} is {value}, expected {expected}"
    )
