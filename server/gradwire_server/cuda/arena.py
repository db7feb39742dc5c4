"""The memory of a captured plan: one block, in which each buffer has a fixed place."""

import itertools
import sys
from functools import partial

from gradwire._shared.tensors import DType, Shape, byte_count
from gradwire_server.cuda.memory import Loan, array_at
from gradwire_server.device.interface import DeviceArray

# As cudaMalloc's, since cuBLAS picks its algorithm by its operands' alignment.
ALIGNMENT = 256
# No memory has this address.
_NOWHERE = 1 << 60


class Uncapturable(Exception):
    """A step does something that a graph cannot repeat."""


class Arena:
    """It stands in for the backend during a capture.

    At first it has no memory, and notes how long each buffer lives. `placed` gives one that
    answers the same requests with real addresses.
    """

    kind, on_host = "cuda", False

    def __init__(self) -> None:
        # Each buffer's size, and the moments at which it came and went.
        self.lifetimes: list[list[int]] = []
        self._moments = itertools.count()
        # Sizes and addresses, the next one last.
        self._places: list[tuple[int, int]] | None = None

    @staticmethod
    def nowhere(shape: Shape, dtype: DType) -> DeviceArray:
        return array_at(_NOWHERE, shape, dtype)

    def placed(self, addresses: list[int]) -> "Arena":
        arena, sizes = Arena(), [size for size, _, _ in self.lifetimes]
        arena._places = list(zip(sizes, addresses, strict=True))[::-1]
        return arena

    def empty_in_queue(self, shape: Shape, dtype: DType) -> DeviceArray:
        size = byte_count(dtype, shape)
        if self._places is None:
            self.lifetimes.append(lifetime := [size, next(self._moments), sys.maxsize])
            return array_at(_NOWHERE, shape, dtype, Loan(partial(self._end, lifetime)))
        measured, address = self._places.pop()
        if size != measured:
            raise Uncapturable
        return array_at(address, shape, dtype)

    def _end(self, lifetime: list[int]) -> None:
        lifetime[2] = next(self._moments)
