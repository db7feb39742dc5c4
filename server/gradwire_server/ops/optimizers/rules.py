"""What the optimizers' kernels on both devices share."""

from enum import IntEnum
from typing import Any, NamedTuple

from gradwire._base.errors import InvalidArgumentError
from gradwire_server.backends.base import DeviceArray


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
    """`var`, `state` and `step` are what changes."""

    rule: Rule
    var: DeviceArray
    state: list[DeviceArray]
    step: DeviceArray | None
    lr: DeviceArray
    grad: DeviceArray
    indices: DeviceArray | None
    settings: Settings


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
