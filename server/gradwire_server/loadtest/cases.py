"""The request that a load test sends for an op or a function, and the check of its answers."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

import gradwire
from gradwire._shared.call import Call
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.references import expected
from gradwire._shared.structure import leaves
from gradwire._shared.tensors import FLOATS, Array

_TOLERANCE = 1e-4


class Case:
    fault = "the result differs from the op's formula"

    def __init__(self, name: str, size: int) -> None:
        op = OPS[name]
        example = next(iter(op.examples(Draw(op.dtypes[0], size // 4))))
        self._expression = getattr(gradwire.ops, op.snake_name)(**example)
        self._expected = expected(op, example)
        self._accepted: list[Array] = []

    def send(self, client: gradwire.Client, call: Call) -> Any:
        return client._session.run(self._expression, call)

    def is_right(self, result: object) -> bool:
        arrays = leaves(result)
        # A server gives the same bits each time, and comparing those is much cheaper.
        if self._accepted and all(map(np.array_equal, arrays, self._accepted)):
            return True
        if len(arrays) == len(self._expected) and all(map(_agrees, arrays, self._expected)):
            self._accepted = arrays
            return True
        return False


@dataclass(frozen=True)
class FunctionCase:
    name: str
    inputs: dict[str, Any]
    # With updates, only the shapes of its results can be known.
    updates: bool
    first: dict[str, Array]
    fault = "the result differs from that of a call before the test"

    def send(self, client: gradwire.Client, call: Call) -> Any:
        return client._published.call(self.name, self.inputs, call)

    def is_right(self, result: dict[str, Array]) -> bool:
        return result.keys() == self.first.keys() and all(
            result[name].shape == x.shape
            and (self.updates or result[name].tobytes() == x.tobytes() or _agrees(result[name], x))
            for name, x in self.first.items()
        )


def _agrees(came: Array, expected: Array) -> bool:
    if came.dtype not in FLOATS or came.shape != expected.shape:
        return np.array_equal(came, expected)
    return bool((np.abs(came - expected) <= _TOLERANCE * np.abs(expected).max(initial=1)).all())


case_for = cache(Case)
