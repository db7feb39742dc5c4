"""One thread's stream, and the pinned buffers through which all its transfers go.

They are allocated once, so pinned memory does not grow with the load. No copy refers to a caller's
memory after its method has returned.
"""

import math
import time
from collections import deque
from collections.abc import Sequence

import cupy
from cupy.cuda import runtime

from gradwire._shared.wire import aligned
from gradwire_server.cuda.errors import translated
from gradwire_server.device.interface import CHUNK_BYTES, Piece

_SLOTS = 4


class _Slot:
    def __init__(self) -> None:
        self._memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(CHUNK_BYTES), 0)
        self.address = self._memory.ptr
        self.bytes = memoryview(self._memory).cast("B")
        self.copied = _event()


def _event() -> cupy.cuda.Event:
    # CUDA's default is to spin a core while it waits.
    return cupy.cuda.Event(block=True, disable_timing=True)


class Staging:
    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.waiting_since = math.inf
        self._slots = deque(_Slot() for _ in range(_SLOTS))
        self._finished = _event()
        # How much of the current slot is taken. Small writes share one, so that they need not wait.
        self._taken = CHUNK_BYTES

    def write(self, address: int, data: memoryview) -> None:
        with translated():
            for start in range(0, len(data), CHUNK_BYTES):
                piece = data[start : start + CHUNK_BYTES]
                if self._taken + len(piece) > CHUNK_BYTES:
                    self._free_slot()
                    self._taken = 0
                slot, at = self._slots[0], self._taken
                self._taken = aligned(at + len(piece))
                slot.bytes[at : at + len(piece)] = piece
                self.copy(
                    address + start, slot.address + at, len(piece), runtime.memcpyHostToDevice
                )
                slot.copied.record(self.stream)

    def read(self, pieces: Sequence[Piece]) -> memoryview:
        with translated():
            slot, size = self._fetch(pieces)
            self._wait(slot.copied)
        return slot.bytes[:size]

    def read_into(self, source: cupy.ndarray, target: memoryview) -> None:
        """Empties one slot while the next is being filled."""
        arriving: deque[tuple[int, _Slot, int]] = deque()
        with translated():
            for start in range(0, len(target), CHUNK_BYTES):
                size = min(CHUNK_BYTES, len(target) - start)
                arriving.append((start, *self._fetch([(source, start, size)])))
                while len(arriving) > (start + size < len(target)):
                    offset, slot, length = arriving.popleft()
                    self._wait(slot.copied)
                    target[offset : offset + length] = slot.bytes[:length]

    def copy(self, target: int, source: int, size: int, kind: int) -> None:
        runtime.memcpyAsync(target, source, size, kind, self.stream.ptr)

    def synchronize(self) -> None:
        with translated():
            self._finished.record(self.stream)
            self._wait(self._finished)

    def wait_for_all(self) -> None:
        """Like `synchronize`, from any thread."""
        with translated():
            (finished := _event()).record(self.stream)
            self._wait(finished)

    def _fetch(self, pieces: Sequence[Piece]) -> tuple[_Slot, int]:
        slot, filled = self._free_slot(), 0
        for array, offset, size in pieces:
            self.copy(
                slot.address + filled, array.data.ptr + offset, size, runtime.memcpyDeviceToHost
            )
            filled += size
        slot.copied.record(self.stream)
        return slot, filled

    def _free_slot(self) -> _Slot:
        self._slots.rotate(-1)
        self._taken = CHUNK_BYTES
        if not (copied := self._slots[0].copied).done:
            self._wait(copied)
        return self._slots[0]

    def _wait(self, event: cupy.cuda.Event) -> None:
        self.waiting_since = time.monotonic()
        try:
            event.synchronize()
        finally:
            self.waiting_since = math.inf
