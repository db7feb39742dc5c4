"""Host memory straight from the kernel, which gets all of it back."""

import contextlib
import mmap
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gradwire._shared.free_list import FreeList
from gradwire._shared.tensors import BYTE, Array, DType, Shape, byte_count

_HUGE_PAGE = 2 << 20
# Like idle buffers, they lie outside the budget.
_MOST_SPARE_BYTES = 24 << 20


def untouched(shape: Shape, dtype: DType) -> Array:
    """Zeros. A large array takes memory only where it is used."""
    if (size := byte_count(dtype, shape)) < _HUGE_PAGE:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))


def block(shape: Shape, dtype: DType) -> Array:
    """For a table that grows. An idle core makes the next one ready."""
    if (size := byte_count(dtype, shape)) < _HUGE_PAGE:
        return np.zeros(shape, dtype)
    memory = _spares.take(size, size) or _in_huge_pages(size)
    if _orders.acquire(blocking=False):
        _thread.submit(_add_spare, size)
    return np.ndarray(shape, dtype, memory)


def _in_huge_pages(size: int) -> mmap.mmap:
    """With small ones, a random row would cost a miss in the TLB as well."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _add_spare(size: int) -> None:
    """The first touch of a page can cost more than all that a step does with it."""
    try:
        memory = _in_huge_pages(size)
        np.frombuffer(memory, BYTE)[:: mmap.PAGESIZE] = 0
        _spares.put(size, memory)
        _spares.trim(_MOST_SPARE_BYTES)
    finally:
        _orders.release()


def _yield_to_all() -> None:
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


_spares: FreeList[mmap.mmap] = FreeList()
_orders = threading.Semaphore(6)
_thread = ThreadPoolExecutor(1, "gradwire-pages", _yield_to_all)
