"""The request that a load test sends for one op, and the check of its answers."""

from functools import cache

import numpy as np

import gradwire
from gradwire._base.structure import leaves
from gradwire._base.tensors import FLOATS, Array
from gradwire._declarations import OPS
from gradwire._declarations.drawing import Draw
from gradwire._declarations.references import expected

_TOLERANCE = 1e-4


class Case:
    def __init__(self, name: str, size: int) -> None:
        op = OPS[name]
        example = next(iter(op.examples(Draw(op.dtypes[0], size // 4))))
        self.expression = getattr(gradwire.ops, op.snake_name)(**example)
        self._expected = expected(op, example)
        self._accepted: list[Array] = []

    def is_right(self, result: object) -> bool:
        arrays = leaves(result)
        # A server gives the same bits each time, and comparing those is much cheaper.
        if self._accepted and all(map(np.array_equal, arrays, self._accepted)):
            return True
        if len(arrays) == len(self._expected) and all(map(_agrees, arrays, self._expected)):
            self._accepted = arrays
            return True
        return False


def _agrees(came: Array, expected: Array) -> bool:
    if came.dtype not in FLOATS or came.shape != expected.shape:
        return np.array_equal(came, expected)
    return bool((np.abs(came - expected) <= _TOLERANCE * np.abs(expected).max(initial=1)).all())


case_for = cache(Case)
