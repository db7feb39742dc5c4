"""Device memory, in blocks that are reused whole and never split.

CuPy's pool carves small tensors out of large free blocks, and cannot return a block while any part
of it lives: 4 MiB that stay can then keep 180 MiB from a call that the budget has admitted.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import cupy
from cupy.cuda import runtime

from gradwire._shared.buffers import size_class
from gradwire._shared.tensors import DType, Shape, byte_count
from gradwire_server.cuda.errors import translated

_SMALLEST_BLOCK = 512
# For the tests: a sanitizer sees an overrun only where each tensor is its own exact allocation.
_REUSES = "GRADWIRE_TEST_EXACT_MEMORY" not in os.environ


# Addresses by size. Finalizers append to these lists at any moment, without the lock.
_Blocks: TypeAlias = defaultdict[int, list[int]]


class _Queue:
    """The blocks that a thread has freed, and that its stream may still be using."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self.wait = wait
        self.freed: _Blocks = defaultdict(list)
        # A small call may run between two steps of a large one.
        self.depth = 0


class DeviceMemory:
    def __init__(self, device: int, most_bytes: int, reclaim: Callable[[], bool]) -> None:
        """`reclaim` gives back a block that is only being kept for later, or else False."""
        self._device = device
        self._reclaim = reclaim
        self._most_bytes = most_bytes
        self._idle: _Blocks = defaultdict(list)
        self._queues: dict[int, _Queue] = {}
        self._allocated = 0
        self._lock = threading.Lock()

    def begin_queueing(self, wait: Callable[[], None]) -> None:
        """Any thread may call `wait`, which returns once this one's stream has caught up."""
        with self._lock:
            self._queues.setdefault(threading.get_ident(), _Queue(wait)).depth += 1

    def end_queueing(self) -> None:
        """The calling thread has just waited for its stream."""
        with self._lock:
            queue = self._queues[threading.get_ident()]
            queue.depth -= 1
            if not queue.depth:
                del self._queues[threading.get_ident()]
            self._make_idle(_emptied(queue.freed))

    def allocate(self, needed: int, *, in_queue: bool = False) -> cupy.cuda.MemoryPointer:
        """The block comes back when its last array goes."""
        size = max(size_class(needed), _SMALLEST_BLOCK)
        usable = size if _REUSES else max(needed, 1)
        with self._lock:
            if not _REUSES:
                self._free_unused(0)
            own = self._queues[threading.get_ident()].freed[size] if in_queue else None
            blocks = own or self._idle[size]
            address = blocks.pop() if blocks and _REUSES else self._new_block(size, usable)
        loan = Loan(partial(self._take_back, size, address))
        return cupy.cuda.MemoryPointer(
            cupy.cuda.UnownedMemory(address, usable, loan, self._device), 0
        )

    def _take_back(self, size: int, address: int) -> None:
        queue = self._queues.get(threading.get_ident())
        (self._idle if queue is None else queue.freed)[size].append(address)

    def _new_block(self, size: int, usable: int) -> int:
        self._shrink_to(self._most_bytes - size)
        try:
            address = _malloc(usable)
        except MemoryError:
            self._shrink_to(0)
            address = _malloc(usable)
        self._allocated += size
        return address

    def _shrink_to(self, most_allocated: int) -> None:
        self._free_unused(most_allocated)
        while self._allocated > most_allocated and self._reclaim():
            self._free_unused(most_allocated)

    def _free_unused(self, most_allocated: int) -> None:
        self._free_idle(most_allocated)
        for queue in self._queues.values():
            if self._allocated > most_allocated and (blocks := _emptied(queue.freed)):
                queue.wait()
                self._make_idle(blocks)
                self._free_idle(most_allocated)

    def _make_idle(self, blocks: list[tuple[int, int]]) -> None:
        for size, address in blocks:
            self._idle[size].append(address)

    def _free_idle(self, most_allocated: int) -> None:
        if self._allocated > most_allocated:
            for size in sorted(self._idle, reverse=True):
                while self._idle[size] and self._allocated > most_allocated:
                    with translated():
                        runtime.free(self._idle[size].pop())
                    self._allocated -= size


def _emptied(blocks: _Blocks) -> list[tuple[int, int]]:
    lists = list(blocks.items())
    return [(size, addresses.pop()) for size, addresses in lists for _ in range(len(addresses))]


def _malloc(size: int) -> int:
    with translated():
        return int(runtime.malloc(size))


class Loan:
    """The owner of an array's memory, which ends with the last view of it."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self._on_end = on_end

    def __del__(self) -> None:
        self._on_end()


def array_at(address: int, shape: Shape, dtype: DType, owner: Loan | None = None) -> cupy.ndarray:
    memory = cupy.cuda.UnownedMemory(address, byte_count(dtype, shape), owner, runtime.getDevice())
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
