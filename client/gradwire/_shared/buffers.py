"""Reuses big buffers, because page faults on fresh memory cost more than the kernels do."""

import numpy as np

from gradwire._shared.free_list import FreeList
from gradwire._shared.tensors import BYTE, Array, DType, Shape, byte_count

_SMALLEST_POOLED = 256 << 10
_CACHE_LINE = 64


def size_class(needed: int) -> int:
    """At most a sixteenth more, so that similar tensors share buffers."""
    return needed + -needed % (1 << max(0, needed.bit_length() - 5))


class _Block:
    def __init__(self, size: int) -> None:
        self.size, self._memory = size, np.empty(size + _CACHE_LINE, BYTE)
        self.interface = self._memory[-self._memory.ctypes.data % _CACHE_LINE :].__array_struct__


class BufferPool:
    """Hands out ordinary arrays. A buffer comes back when its last view is garbage-collected."""

    def __init__(self, spare_bytes: int) -> None:
        self._spare_bytes = spare_bytes
        self._idle: FreeList[_Block] = FreeList()

    def empty(self, shape: Shape, dtype: DType) -> Array:
        needed = byte_count(dtype, shape)
        if needed < _SMALLEST_POOLED:
            return np.empty(shape, dtype)
        size = size_class(needed)
        block = self._idle.take(size, size)
        if block is None:
            self._idle.trim(self._spare_bytes)
            block = _Block(size)
        return np.ndarray(shape, dtype, np.asarray(_Loan(self._idle, block)))

    def arena(self, needed: int) -> Array:
        """Bytes that stand in for many buffers. A larger block will do, and the idle ones go."""
        if needed < _SMALLEST_POOLED:
            return np.empty(needed, BYTE)
        block = self._idle.take(needed, 2 * needed)
        if block is None:
            self._idle.trim(min(self._spare_bytes, needed // 8))
            block = _Block(size_class(needed))
        return np.ndarray(needed, BYTE, np.asarray(_Loan(self._idle, block)))

    def trim(self, keep_bytes: int) -> None:
        self._idle.trim(keep_bytes)


class _Loan:
    """The base object of every view of a lent buffer."""

    __slots__ = ("__array_struct__", "_block", "_free_list")

    def __init__(self, free_list: FreeList[_Block], block: _Block) -> None:
        self._free_list, self._block, self.__array_struct__ = free_list, block, block.interface

    def __del__(self) -> None:
        self._free_list.put(self._block.size, self._block)
