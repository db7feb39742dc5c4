"""What the optimizers' kernels on both devices share."""

import math
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.errors import InvalidArgumentError, NotFiniteError
from gradwire._shared.tensors import DType
from gradwire_server.device.interface import DeviceArray

# How many times the values that it is made of a step's direction may be, if it is not tried out.
_MOST_GROWTH = 1e6


class Rule(IntEnum):
    """As in kernels.cu."""

    SGD = 0
    MOMENTUM = 1
    NESTEROV = 2
    ADAGRAD = 3
    ADAM = 4


class Settings(NamedTuple):
    # How much of the variable is added to the gradient, and how fast it shrinks by itself.
    decay: float
    shrinkage: float
    # The share of each state tensor that stays.
    keep_first: float
    keep_second: float
    eps: float


class Update(NamedTuple):
    """`var`, `master`, `state` and `step` are what changes."""

    rule: Rule
    var: DeviceArray
    # A 16-bit `var` in float32. An element that does not round to var's is stale, and is ignored.
    master: DeviceArray | None
    state: list[DeviceArray]
    step: DeviceArray | None
    lr: DeviceArray
    grad: DeviceArray
    indices: DeviceArray | None
    settings: Settings
    # Whether `var` is a variable's own memory, which must stay finite.
    is_in_place: bool
    # If the indices are a summing update's: each one's row of `grad`, and its weight.
    terms: tuple[DeviceArray, DeviceArray] | None = None
    # If `var` holds some rows of a keyed table: that, from `space.table`.
    table: Any = None


class Harmless(NamedTuple):
    """Up to this value and this learning rate, a step cannot make a finite number infinite.

    The value bounds the gradient, the variable if there is `decay`, and the velocity if any.
    """

    value: float
    rate: float


@lru_cache(maxsize=256)
def harmless(rule: Rule, dtype: DType, settings: Settings) -> Harmless:
    """Within these bounds a step needs no other check. Past them it is tried out first.

    Adding less than half the spacing of the largest floats overflows nothing, whatever it is
    added to. The bounds keep every term below that, given state that the optimizer wrote.
    """
    always_tried = Harmless(-1.0, -1.0)
    momentum = settings.keep_first if rule in (Rule.MOMENTUM, Rule.NESTEROV) else 0
    growth = (1 + settings.decay + momentum) * (1 + momentum)
    if dtype.itemsize == 2 or growth > _MOST_GROWTH:
        return always_tried
    limits = np.finfo(dtype)
    largest, term = float(limits.max), float(limits.max) * float(limits.eps) / 8
    if rule is not Rule.SGD and settings.eps < math.sqrt(limits.tiny):
        return always_tried
    rate = math.sqrt(term)
    if rule is Rule.ADAM:
        # A larger gradient would have overflowed the mean square, so the mean is below this too.
        mean = math.sqrt(largest) / math.sqrt(1 - settings.keep_second)
        rate = term / mean * min(settings.eps, 1) * (1 - settings.keep_first)
        rate = min(rate, 0.5 / settings.shrinkage) if settings.shrinkage else rate
    return Harmless(math.sqrt(term) / growth, rate)


def settings_of(attrs: Any) -> Settings:
    given = vars(attrs)
    decay = given.get("weight_decay", 0.0)
    return Settings(
        0.0 if given.get("decoupled") else decay,
        decay if given.get("decoupled") else 0.0,
        given.get("momentum", given.get("beta1", 0.0)),
        given.get("beta2", 0.0),
        given.get("eps", 0.0),
    )


def not_increasing(position: int, value: int, previous: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"indices[{position}] is {value} after {previous}, expected increasing indices"
    )


def negative_step(value: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"step is {value}, expected 0 or more")


def not_finite() -> NotFiniteError:
    return NotFiniteError(
        "the update would write a NaN or an infinity, so the call changed nothing; look for one "
        "in the batch, or lower the learning rate"
    )
