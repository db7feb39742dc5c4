"""Rows in blocks of a few MiB, so that a table grows without being copied."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from gradwire._shared.tensors import INT64, Array, DType
from gradwire_server.cpu import pages
from gradwire_server.device.compiling import compiling_here
from gradwire_server.device.interface import Backend, DeviceArray
from gradwire_server.ops import part
from gradwire_server.ops.tables.layout import FirstValues, block_shift

Launch = Callable[..., None]

_prepared: set[tuple[str, DType]] = set()


def alone(size: int, step: int, kernel: Callable[..., Any], *arguments: Any) -> None:
    """In place of a workspace's `launch`, with no other worker."""
    kernel(0, 0, size, size, *arguments)


class Blocks:
    """Only its rows change. Growth gives another, so a reader's blocks stay where they are."""

    def __init__(self, backend: Backend, blocks: Sequence[DeviceArray]) -> None:
        """There is at least one, and all are whole but the last."""
        self.backend, self._blocks = backend, blocks
        self.dtype: DType = blocks[0].dtype
        self.width: int = blocks[0].shape[1]
        self.row_bytes = self.width * self.dtype.itemsize
        self.shift = block_shift(self.row_bytes)
        self.capacity = ((len(blocks) - 1) << self.shift) + len(blocks[-1])
        self.nbytes = self.capacity * self.row_bytes
        self._addresses = np.empty(0, INT64)
        self.addresses: DeviceArray = None

    @classmethod
    def over(cls, backend: Backend, rows: DeviceArray) -> Self:
        """A matrix's own memory."""
        length = 1 << block_shift(rows.shape[1] * rows.dtype.itemsize)
        starts = range(0, max(1, len(rows)), length)
        return cls(backend, [rows[at : at + length] for at in starts])._listed(0)

    def capacity_for(self, rows: int, most: int) -> int:
        """A small table doubles."""
        if rows <= self.capacity:
            return self.capacity
        length = min(1 << self.shift, 1 << (rows - 1).bit_length())
        return min(most, rows + -rows % length)

    def grown(self, capacity: int, level: float | None = None) -> Self:
        """`level` fills the new rows."""
        if capacity == self.capacity:
            return self
        length, backend = 1 << self.shift, self.backend
        blocks, short = list(self._blocks[: self.capacity >> self.shift]), self._blocks[-1]
        whole = len(blocks)
        for start in range(whole * length, capacity, length):
            shape = min(length, capacity - start), self.width
            blocks.append((pages.block if backend.on_host else backend.empty)(shape, self.dtype))
            if level is not None:
                backend.fill(blocks[-1], np.array([level], self.dtype))
        if len(short) < length:
            backend.copy(short, blocks[whole][: len(short)])
        other = type(self)(backend, blocks)
        other._addresses = self._addresses
        return other._listed(whole)

    def prepare(self) -> None:
        """Raises Uncompiled now, so that `take` and `write` need not wait for the compiler."""
        if (self.backend.kind, self.dtype) not in _prepared:
            backend, kernels = self.backend, part("tables", self.backend.kind)
            spare = type(self).over(backend, backend.empty((1, 1), self.dtype))
            (row,), slot = spare.pieces(0, 1), on_device(backend, np.zeros(1, INT64))
            kernels.read_rows(alone, spare.addresses, 0, slot, slot, FirstValues(), row)
            kernels.write_rows(alone, spare.addresses, 0, slot, row, 0)
            backend.synchronize()
            _prepared.add((backend.kind, self.dtype))

    def read(
        self, launch: Launch, keys: Any, slots: Any, first: FirstValues, rows: DeviceArray
    ) -> None:
        """Fills the start of `rows`. All the arrays are the device's."""
        if slots.size:
            read_rows = part("tables", self.backend.kind).read_rows
            read_rows(launch, self.addresses, self.shift, keys, slots, first, rows)

    def take(self, slots: Array, launch: Launch = alone) -> Array:
        """Stored rows, on the host."""
        backend, there = self.backend, on_device(self.backend, slots)
        rows = backend.empty((slots.size, self.width), self.dtype)
        compiling_here(partial(self.read, launch, there, there, FirstValues(), rows))
        return backend.to_host(rows)

    def write(
        self, launch: Launch, slots: Array, rows: DeviceArray, *, repeats: bool = False
    ) -> None:
        """If it `repeats`, every slot gets the first row."""
        if slots.size:
            backend, stride = self.backend, 0 if repeats else self.width
            given = launch, self.addresses, self.shift, on_device(backend, slots), rows, stride
            compiling_here(partial(part("tables", backend.kind).write_rows, *given))
            backend.synchronize()

    def pieces(self, start: int, stop: int) -> Iterator[DeviceArray]:
        """Views of a range of rows."""
        for number in range(start >> self.shift, (stop - 1 >> self.shift) + 1):
            first = number << self.shift
            yield self._blocks[number][max(0, start - first) : stop - first]

    def _listed(self, known: int) -> Self:
        on_host, new = self.backend.on_host, self._blocks[known:]
        addresses = [x.ctypes.data if on_host else x.data.ptr for x in new]
        self._addresses = np.concatenate([self._addresses[:known], np.array(addresses, INT64)])
        self.addresses = on_device(self.backend, self._addresses)
        self.backend.synchronize()
        return self


def on_device(backend: Backend, values: Array) -> DeviceArray:
    if backend.on_host:
        return values
    array = backend.empty(values.shape, values.dtype)
    if values.size:
        backend.fill(array, values)
    return array
