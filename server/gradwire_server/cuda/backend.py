"""The CUDA backend: one stream for each thread, and one pool of device memory for them all.

A program's steps are queued without a wait. A block that one of them frees stays with its stream
until the next wait, so any other free block is idle, and any stream can read a finished tensor.
"""

import threading
import time
from collections.abc import Sequence
from itertools import accumulate

import cupy
import numpy as np
from cupy.cuda import runtime

from gradwire._shared.tensors import BYTE, Array, DType, Shape, byte_count, bytes_of
from gradwire_server.cuda import nvrtc
from gradwire_server.cuda.errors import CUDA_ERRORS, translated
from gradwire_server.cuda.graphs import IdleGraphs
from gradwire_server.cuda.memory import DeviceMemory
from gradwire_server.cuda.staging import Staging
from gradwire_server.cuda.thread import THREAD
from gradwire_server.device.interface import CHUNK_BYTES, DeviceArray, Piece, StartupError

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

    def __init__(self, index: int, memory_limit: int | None = None, *, tf32: bool = False) -> None:
        self._index = index
        self._allows_tf32 = tf32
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
        self.idle_graphs = IdleGraphs()
        # The margin is for rounding and cuBLAS's workspace, which the budget does not see.
        most_bytes = self.memory_limit + self.memory_limit // 8
        self._memory = DeviceMemory(index, most_bytes, self.idle_graphs.close_oldest)

    def enter_thread(self) -> None:
        cupy.cuda.Device(self._index).use()
        if not hasattr(self._thread, "staging"):
            self._thread.staging = Staging()
            self._stagings.append(self._thread.staging)
        self._thread.staging.stream.use()
        THREAD.allocate, THREAD.allows_tf32 = self.empty_in_queue, self._allows_tf32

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
        """Like `to_host` and `read`, it also takes a result that has been downloaded."""
        if isinstance(source, np.ndarray):
            target[...] = source
        else:
            self._thread.staging.read_into(source, bytes_of(target))

    def download(self, sources: Sequence[DeviceArray]) -> list[Array]:
        """Waits for the calling thread's work, and only once if they are small."""
        sizes = [source.nbytes for source in sources]
        if sum(sizes) > CHUNK_BYTES:
            return list(map(self.to_host, sources))
        pieces = [(source, 0, size) for source, size in zip(sources, sizes, strict=True) if size]
        data, starts = self._thread.staging.read(pieces), accumulate(sizes, initial=0)
        pairs = zip(sources, starts, strict=False)
        return [np.ndarray(x.shape, x.dtype, data, start).copy() for x, start in pairs]

    def to_host(self, source: DeviceArray) -> Array:
        if isinstance(source, np.ndarray):
            return source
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
        if pieces and isinstance(pieces[0][0], np.ndarray):
            return [bytes_of(array)[offset : offset + size] for array, offset, size in pieces]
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
