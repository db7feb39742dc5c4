"""The request that a load test sends for one op, and the check of its answers."""

from functools import cache

import numpy as np

import gradwire
from gradwire._signature import STEP_FIELDS
from gradwire._structure import leaves
from gradwire._tensors import FLOAT32, Array
from gradwire_server import ops

_TOLERANCE = 1e-4


class Case:
    def __init__(self, op: str, size: int) -> None:
        family = next(f for f in ops.FAMILIES if ops.OPS[op] in ops.family_module(f, "checks").OPS)
        made = ops.family_module(family, "load").case(op, np.random.default_rng(0), size // 4)
        self.expression = getattr(gradwire.ops, STEP_FIELDS[op].name)(*made.inputs, **made.attrs)
        self._expected: list[Array] = made.expected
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
    if came.dtype != FLOAT32 or came.shape != expected.shape:
        return np.array_equal(came, expected)
    return bool((np.abs(came - expected) <= _TOLERANCE * np.abs(expected).max(initial=1)).all())


case_for = cache(Case)
