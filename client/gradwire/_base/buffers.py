"""Reuses big buffers, because page faults on fresh memory cost more than the kernels do."""

import numpy as np

from gradwire._base.shelf import Shelf
from gradwire._base.tensors import BYTE, Array, DType, Shape, byte_count

_SMALLEST_POOLED = 256 << 10
_CACHE_LINE = 64


def size_class(needed: int) -> int:
    """At most a sixteenth more, so that similar tensors share buffers."""
    return needed + -needed % (1 << max(0, needed.bit_length() - 5))


class BufferPool:
    """Hands out ordinary arrays. A buffer comes back when its last view is garbage-collected."""

    def __init__(self, spare_bytes: int) -> None:
        self._spare_bytes = spare_bytes
        self._idle: Shelf[Array] = Shelf()

    def empty(self, shape: Shape, dtype: DType) -> Array:
        needed = byte_count(dtype, shape)
        if needed < _SMALLEST_POOLED:
            return np.empty(shape, dtype)
        size = size_class(needed)
        block = self._idle.take(size, size)
        if block is None:
            self._idle.trim(self._spare_bytes)
            block = np.empty(size + _CACHE_LINE, BYTE)
        return np.asarray(_Loan(self._idle, size, block, needed)).view(dtype).reshape(shape)

    def trim(self, keep_bytes: int) -> None:
        self._idle.trim(keep_bytes)


class _Loan:
    """The base object of every view of a lent buffer."""

    def __init__(self, shelf: Shelf[Array], size: int, block: Array, length: int) -> None:
        self._shelf, self._size, self._block = shelf, size, block
        address = block.__array_interface__["data"][0]
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (length,),
            "data": (address + -address % _CACHE_LINE, False),
        }

    def __del__(self) -> None:
        self._shelf.put(self._size, self._block)
