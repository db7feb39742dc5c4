"""The CPU backend: tensors are NumPy arrays in reused buffers."""

from collections.abc import Iterator

from gradwire._buffers import BufferPool
from gradwire._tensors import Array, bytes_of
from gradwire_server.backends import host

_MOST_SPARE_BYTES = 384 << 20


class CpuBackend:
    kind = "cpu"
    description = "cpu"
    on_host = True

    def __init__(self, memory_limit: int | None = None) -> None:
        self.default_workers = host.usable_cores()
        # The other half is for gRPC's buffers, idle buffers and the process itself.
        self.memory_limit = memory_limit or host.usable_memory() // 2
        self.empty = BufferPool(min(_MOST_SPARE_BYTES, self.memory_limit // 8)).empty

    def load_kernels(self) -> None:
        pass

    def enter_thread(self) -> None:
        pass

    def fill(self, target: Array, values: Array) -> None:
        flat, given = target.reshape(-1), values.reshape(-1)
        flat[: given.size] = given
        flat[given.size :] = given[-1]

    def copy_out(self, source: Array, target: Array) -> None:
        target[...] = source

    def to_host(self, source: Array) -> Array:
        return source

    def write(self, target: Array, offset: int, data: memoryview) -> None:
        bytes_of(target)[offset : offset + len(data)] = data

    def mark_writes(self) -> object:
        return None

    def follow(self, mark: object) -> None:
        pass

    def read(self, source: Array) -> Iterator[memoryview]:
        yield bytes_of(source)

    def synchronize(self) -> None:
        pass
