"""The CUDA backend: one stream for each thread, and one pool of device memory for them all.

A program's steps are queued without a wait. A block that one of them frees stays with its stream
until the next wait, so any other free block is idle, and any stream can read a finished tensor.
"""

import threading
import time
from collections.abc import Sequence

import cupy
import numpy as np
from cupy.cuda import runtime

from gradwire._shared.tensors import BYTE, Array, DType, Shape, byte_count, bytes_of
from gradwire_server.cuda import nvrtc
from gradwire_server.cuda.errors import CUDA_ERRORS, translated
from gradwire_server.cuda.memory import DeviceMemory
from gradwire_server.cuda.staging import Staging
from gradwire_server.device.interface import DeviceArray, Piece, StartupError

_STUCK_SECONDS = 300.0
# The oldest driver for each major version of CUDA.
_DRIVERS = {12: 525, 13: 580}


class _Thread(threading.local):
    staging: Staging


class CudaBackend:
    kind = "cuda"
    on_host = False
    # Enough to overlap one call's Python with another's kernels.
    default_workers = 4

    def __init__(self, index: int, memory_limit: int | None = None) -> None:
        self._index = index
        self._thread = _Thread()
        self._stagings: list[Staging] = []
        try:
            card = _examine(index)
            self.enter_thread()
            free_bytes = runtime.memGetInfo()[0]
        except (*CUDA_ERRORS, RuntimeError, OSError) as error:
            raise StartupError(f"CUDA reports {str(error).splitlines()[0]}") from None
        self.description = f"cuda:{index} ({card})"
        self.memory_limit = memory_limit or free_bytes * 4 // 5
        # The margin is for rounding, which the budget does not see, and for idle blocks.
        self._memory = DeviceMemory(index, self.memory_limit + self.memory_limit // 8)

    def enter_thread(self) -> None:
        cupy.cuda.Device(self._index).use()
        if not hasattr(self._thread, "staging"):
            self._thread.staging = Staging()
            self._stagings.append(self._thread.staging)
        self._thread.staging.stream.use()

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        return cupy.ndarray(shape, dtype, self._memory.allocate(byte_count(dtype, shape)))

    def begin_queueing(self) -> None:
        self._memory.begin_queueing(self._thread.staging.wait_for_all)

    def end_queueing(self) -> None:
        try:
            self.synchronize()
        finally:
            self._memory.end_queueing()

    def empty_in_queue(self, shape: Shape, dtype: DType) -> DeviceArray:
        block = self._memory.allocate(byte_count(dtype, shape), in_queue=True)
        return cupy.ndarray(shape, dtype, block)

    def arena(self, size: int) -> DeviceArray:
        return self.empty_in_queue((size,), BYTE)

    def make_room(self, in_use: int, granted: int) -> None:
        """Nothing to do ahead: idle blocks go when a new one needs their room."""

    def fill(self, target: DeviceArray, values: Array) -> None:
        staging, start = self._thread.staging, target.data.ptr
        staging.write(start, bytes_of(np.ascontiguousarray(values)))
        # Each copy doubles the run of the last value.
        last, done = values.nbytes - values.itemsize, values.nbytes
        while done < target.nbytes:
            size = min(done - last, target.nbytes - done)
            with translated():
                staging.copy(start + done, start + last, size, runtime.memcpyDeviceToDevice)
            done += size

    def copy(self, source: DeviceArray, target: DeviceArray) -> None:
        if source.size:
            with translated():
                self._thread.staging.copy(
                    target.data.ptr, source.data.ptr, source.nbytes, runtime.memcpyDeviceToDevice
                )

    def copy_out(self, source: DeviceArray, target: Array) -> None:
        self._thread.staging.read_into(source, bytes_of(target))

    def to_host(self, source: DeviceArray) -> Array:
        target = np.empty(source.shape, source.dtype)
        self.copy_out(source, target)
        return target

    def write(self, target: DeviceArray, offset: int, data: memoryview) -> None:
        self._thread.staging.write(target.data.ptr + offset, data)

    def mark_writes(self) -> object:
        with translated():
            mark = cupy.cuda.Event(disable_timing=True)
            mark.record(self._thread.staging.stream)
        return mark

    def follow(self, mark: object) -> None:
        with translated():
            self._thread.staging.stream.wait_event(mark)

    def read(self, pieces: Sequence[Piece]) -> list[memoryview]:
        return [self._thread.staging.read(pieces)]

    def synchronize(self) -> None:
        self._thread.staging.synchronize()

    def is_stuck(self) -> bool:
        oldest = min(staging.waiting_since for staging in self._stagings)
        return time.monotonic() - oldest > _STUCK_SECONDS


def _examine(index: int) -> str:
    """The card's name, if it can be used."""
    supported, cuda = runtime.driverGetVersion(), nvrtc.major_version()
    if supported == 0:
        raise StartupError("no NVIDIA driver is installed")
    advice = "; the cuda12 extra takes older ones" if cuda > 12 else ""
    if supported // 1000 < cuda:
        raise StartupError(
            f"the driver is for CUDA {supported // 1000}.{supported % 1000 // 10}, and CUDA {cuda} "
            f"needs driver {_DRIVERS.get(cuda, 'a later one')} or newer{advice}"
        )
    count = runtime.getDeviceCount()
    if index >= count:
        raise StartupError(f"this machine shows {count} GPUs")
    properties = runtime.getDeviceProperties(index)
    card, capability = properties["name"].decode(), 10 * properties["major"] + properties["minor"]
    if capability < (oldest := nvrtc.oldest_capability()):
        raise StartupError(
            f"the {card} is sm_{capability}, and CUDA {cuda} needs sm_{oldest} or newer{advice}"
        )
    return str(card)
