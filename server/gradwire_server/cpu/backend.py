"""The CPU backend: tensors are NumPy arrays in reused buffers."""

from collections.abc import Sequence

from gradwire._shared.buffers import BufferPool
from gradwire._shared.tensors import Array, bytes_of
from gradwire_server.device import host
from gradwire_server.device.interface import Piece

_MOST_SPARE_BYTES = 384 << 20


class CpuBackend:
    kind = "cpu"
    description = "cpu"
    on_host = True

    def __init__(self, memory_limit: int | None = None) -> None:
        self.default_workers = host.usable_cores()
        # The other half is for gRPC's buffers, idle buffers and the process itself.
        self.memory_limit = memory_limit or host.usable_memory() // 2
        spare_bytes = min(_MOST_SPARE_BYTES, self.memory_limit // 8)
        self._most_bytes = self.memory_limit + spare_bytes
        self._buffers = BufferPool(spare_bytes)
        self._heap = host.Heap(self._most_bytes)
        self.arena = self._buffers.arena
        self.empty = self.empty_in_queue = self._buffers.empty

    def begin_queueing(self) -> None:
        pass

    def end_queueing(self) -> None:
        pass

    def make_room(self, in_use: int, granted: int) -> None:
        self._buffers.trim(self._most_bytes - in_use)
        self._heap.make_room(granted)

    def enter_thread(self) -> None:
        pass

    def fill(self, target: Array, values: Array) -> None:
        flat, given = target.reshape(-1), values.reshape(-1)
        flat[: given.size] = given
        flat[given.size :] = given[-1]

    def copy_out(self, source: Array, target: Array) -> None:
        target[...] = source

    copy = copy_out

    def to_host(self, source: Array) -> Array:
        return source

    def write(self, target: Array, offset: int, data: memoryview) -> None:
        bytes_of(target)[offset : offset + len(data)] = data

    def mark_writes(self) -> object:
        return None

    def follow(self, mark: object) -> None:
        pass

    def read(self, pieces: Sequence[Piece]) -> list[memoryview]:
        return [bytes_of(array)[offset : offset + size] for array, offset, size in pieces]

    def is_stuck(self) -> bool:
        return False

    def synchronize(self) -> None:
        pass
