"""Pinned buffers before the device, so that one chunk moves while the next is handled."""

from collections import deque
from collections.abc import Iterator

import cupy
from cupy.cuda import runtime

from gradwire_server.backends.base import DeviceArray
from gradwire_server.backends.cuda_errors import translated

_SLOT_BYTES = 1 << 20
_UPLOAD_SLOTS = 4


class _Slot:
    def __init__(self, pool: cupy.cuda.PinnedMemoryPool) -> None:
        self._memory = pool.malloc(_SLOT_BYTES)
        self.address = self._memory.ptr
        self.bytes = memoryview(self._memory).cast("B")
        self.copied = cupy.cuda.Event(disable_timing=True)

    def copy(self, target: int, source: int, size: int, kind: int) -> None:
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(target, source, size, kind, stream.ptr)
        self.copied.record(stream)


class Staging:
    """For the event loop's thread, where all streams take turns."""

    def __init__(self) -> None:
        self._pool = cupy.cuda.PinnedMemoryPool()
        self._upload_slots = deque(_Slot(self._pool) for _ in range(_UPLOAD_SLOTS))

    def write(self, target: DeviceArray, offset: int, data: memoryview) -> None:
        with translated():
            for start in range(0, len(data), _SLOT_BYTES):
                piece, slot = data[start : start + _SLOT_BYTES], self._upload_slots[0]
                self._upload_slots.rotate(-1)
                slot.copied.synchronize()
                slot.bytes[: len(piece)] = piece
                address = target.data.ptr + offset + start
                slot.copy(address, slot.address, len(piece), runtime.memcpyHostToDevice)

    def read(self, source: DeviceArray) -> Iterator[memoryview]:
        # Each download has its own slots, since others run while it waits for its client.
        starts = range(0, source.nbytes, _SLOT_BYTES)

        def fetch(index: int) -> None:
            slot, size = slots[index % 2], min(_SLOT_BYTES, source.nbytes - starts[index])
            slot.copy(
                slot.address, source.data.ptr + starts[index], size, runtime.memcpyDeviceToHost
            )

        with translated():
            slots = [_Slot(self._pool) for _ in starts[:2]]
            try:
                for index, start in enumerate(starts):
                    if index == 0:
                        fetch(0)
                    if index + 1 < len(starts):
                        fetch(index + 1)
                    slots[index % 2].copied.synchronize()
                    yield slots[index % 2].bytes[: min(_SLOT_BYTES, source.nbytes - start)]
            finally:
                for slot in slots:
                    slot.copied.synchronize()
