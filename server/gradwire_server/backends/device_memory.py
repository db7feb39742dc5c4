"""Device memory, in blocks that are reused whole and never split.

CuPy's pool carves small tensors out of large free blocks, and cannot return a block while any part
of it lives: 4 MiB that stay can then keep 180 MiB from a call that the budget has admitted.
"""

import os
import threading
from collections import defaultdict

import cupy
from cupy.cuda import runtime

from gradwire._buffers import size_class
from gradwire_server.backends.cuda_errors import translated

_SMALLEST_BLOCK = 512
# For the tests: a sanitizer sees an overrun only where each tensor is its own exact allocation.
_REUSES = "GRADWIRE_TEST_EXACT_MEMORY" not in os.environ


class DeviceMemory:
    def __init__(self, device: int, most_bytes: int) -> None:
        self._device = device
        self._most_bytes = most_bytes
        # Finalizers append addresses to these lists at any moment, without the lock.
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._allocated = 0
        self._lock = threading.Lock()

    def allocate(self, needed: int) -> cupy.cuda.MemoryPointer:
        """The block comes back when its last array goes, which no stream may still be using."""
        size = max(size_class(needed), _SMALLEST_BLOCK) if _REUSES else max(needed, 1)
        with self._lock:
            if not _REUSES:
                self._free_idle(0)
            idle = self._idle[size]
            address = idle.pop() if idle else self._new_block(size)
        memory = cupy.cuda.UnownedMemory(address, size, _Loan(idle, address), self._device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _new_block(self, size: int) -> int:
        self._free_idle(self._most_bytes - size)
        try:
            address = _malloc(size)
        except MemoryError:
            self._free_idle(0)
            address = _malloc(size)
        self._allocated += size
        return address

    def _free_idle(self, most_allocated: int) -> None:
        if self._allocated > most_allocated:
            for size in sorted(self._idle, reverse=True):
                while self._idle[size] and self._allocated > most_allocated:
                    with translated():
                        runtime.free(self._idle[size].pop())
                    self._allocated -= size


def _malloc(size: int) -> int:
    with translated():
        return int(runtime.malloc(size))


class _Loan:
    def __init__(self, idle: list[int], address: int) -> None:
        self._idle, self._address = idle, address

    def __del__(self) -> None:
        self._idle.append(self._address)
