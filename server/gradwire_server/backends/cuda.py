"""The CUDA backend: one stream for each thread, and one pool of device memory for them all.

The engine waits for its stream after every step, and only then lets go of memory. So a free block
is idle on every stream, and a finished tensor can be read from any of them.
"""

import threading
from collections.abc import Iterator

import cupy
import numpy as np
from cupy.cuda import runtime

from gradwire._tensors import Array, DType, Shape, byte_count
from gradwire_server.backends import launch, nvrtc
from gradwire_server.backends.base import DeviceArray, StartupError
from gradwire_server.backends.cuda_errors import CUDA_ERRORS, translated
from gradwire_server.backends.staging import Staging


class CudaBackend:
    kind = "cuda"
    on_host = False
    # Enough to overlap one call's Python with another's kernels.
    default_workers = 4

    def __init__(self, index: int, memory_limit: int | None = None) -> None:
        self._index = index
        self._thread = threading.local()
        try:
            card, self._target = _examine(index)
            self.enter_thread()
            free_bytes = runtime.memGetInfo()[0]
            self._staging = Staging()
        except (*CUDA_ERRORS, RuntimeError, OSError) as error:
            raise StartupError(f"CUDA reports {str(error).splitlines()[0]}") from None
        self.description = f"cuda:{index} ({card})"
        self.memory_limit = memory_limit or free_bytes * 4 // 5
        self._pool = cupy.cuda.MemoryPool()
        # The margin is for rounding and for gaps between blocks, which the budget does not see.
        self._pool.set_limit(size=self.memory_limit + self.memory_limit // 8 + (32 << 20))

    def load_kernels(self) -> None:
        try:
            launch.load_all(self._target)
        except CUDA_ERRORS as error:
            raise StartupError(
                f"the driver cannot load kernels for {self._target}: {error}"
            ) from None

    def enter_thread(self) -> None:
        cupy.cuda.Device(self._index).use()
        if not hasattr(self._thread, "stream"):
            self._thread.stream = cupy.cuda.Stream(non_blocking=True)
        self._thread.stream.use()

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        # CuPy keeps an arena for each stream. Allocating under the null stream makes it one.
        # Not in a `with` block, whose end would forget the stream that `use` chose.
        cupy.cuda.Stream.null.use()
        try:
            with translated():
                return cupy.ndarray(shape, dtype, self._pool.malloc(byte_count(dtype, shape)))
        finally:
            self._thread.stream.use()

    def fill(self, target: DeviceArray, values: Array) -> None:
        values = np.ascontiguousarray(values)
        start = target.data.ptr
        self._copy(start, values.ctypes.data, values.nbytes, runtime.memcpyHostToDevice)
        # Each copy doubles the run of the last value.
        last, done = values.nbytes - values.itemsize, values.nbytes
        while done < target.nbytes:
            size = min(done - last, target.nbytes - done)
            self._copy(start + done, start + last, size, runtime.memcpyDeviceToDevice)
            done += size

    def copy_out(self, source: DeviceArray, target: Array) -> None:
        if source.size:
            self._copy(
                target.ctypes.data, source.data.ptr, source.nbytes, runtime.memcpyDeviceToHost
            )
        self.synchronize()

    def to_host(self, source: DeviceArray) -> Array:
        target = np.empty(source.shape, source.dtype)
        self.copy_out(source, target)
        return target

    def write(self, target: DeviceArray, offset: int, data: memoryview) -> None:
        self._staging.write(target, offset, data)

    def mark_writes(self) -> object:
        with translated():
            mark = cupy.cuda.Event(disable_timing=True)
            mark.record(self._thread.stream)
        return mark

    def follow(self, mark: object) -> None:
        with translated():
            self._thread.stream.wait_event(mark)

    def read(self, source: DeviceArray) -> Iterator[memoryview]:
        return self._staging.read(source)

    def synchronize(self) -> None:
        with translated():
            runtime.streamSynchronize(self._thread.stream.ptr)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        with translated():
            runtime.memcpyAsync(target, source, size, kind, self._thread.stream.ptr)


def _examine(index: int) -> tuple[str, str]:
    """The card's name, and what to compile for."""
    if runtime.driverGetVersion() == 0:
        raise StartupError("no NVIDIA driver is installed")
    count = runtime.getDeviceCount()
    if index >= count:
        raise StartupError(f"this machine shows {count} GPUs")
    properties = runtime.getDeviceProperties(index)
    card, capability = properties["name"].decode(), 10 * properties["major"] + properties["minor"]
    target = nvrtc.target_for(capability)
    if target is None or capability < 70:
        raise StartupError(f"the {card} (sm_{capability}) is too old for this version of CUDA")
    return card, target
