"""Copies a tensor's rows to a file as they were at one moment, while updates change them.

The copy takes whatever is there, and then puts back the rows that updates have handed over. Those
wait in a temporary file, so that memory holds only the newest few.
"""

import contextlib
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np

from gradwire._shared.tensors import INT64, Array, bytes_of
from gradwire_server.state.old_rows import Column, OldRows

# A stretch takes one read from each run of old rows, so a larger table has longer stretches.
_LEAST_STRETCH_BYTES, _MOST_STRETCHES = 4 << 20, 256


class RowCopy:
    def __init__(
        self, column: Column, count: int, changing: AbstractContextManager[Any] | None = None
    ) -> None:
        """The moment is now. `changing` is a lock, for updates that hand rows over too late."""
        self._column, self._blocks = column, column.blocks
        self._changing = changing or contextlib.nullcontext()
        self._count = count
        self._length = max(
            _LEAST_STRETCH_BYTES // self._blocks.row_bytes, count // _MOST_STRETCHES, 1
        )
        self._record = np.dtype([("slot", INT64), ("row", f"V{self._blocks.row_bytes}")])
        # For each run of records in the order of their slots: where each stretch's begin.
        self._runs: list[Array] = []
        self.old_rows = column.old_rows = OldRows(count)

    def put_aside(self, aside: Callable[[], IO[bytes]]) -> None:
        """Moves the old rows that have come so far to the temporary file."""
        batches = self.old_rows.batches
        taken = [batches.popleft() for _ in range(len(batches))]
        if not taken:
            return
        slots = np.concatenate([slots for slots, _ in taken])
        order, records = np.argsort(slots), np.empty(slots.size, self._record)
        records["slot"], places = slots[order], np.empty_like(order)
        places[order] = np.arange(slots.size)
        # A batch at a time, since each whole copy would be as large as the backlog.
        while taken:
            rows = taken.pop()[1].view(self._record["row"])[:, 0]
            records["row"][places[-rows.size :]] = rows
            places = places[: -rows.size]
        starts = slots[order].searchsorted(np.arange(0, self._count + self._length, self._length))
        file = aside()
        self._runs.append(file.tell() + starts * self._record.itemsize)
        file.write(bytes_of(records))
        file.flush()
        self.old_rows.taken_bytes += slots.size * self._blocks.row_bytes

    def write(
        self, file: IO[bytes], aside: Callable[[], IO[bytes]], between: Callable[[], None]
    ) -> None:
        """`between` must call `put_aside`."""
        blocks = self._blocks
        buffer = np.empty((min(self._length, self._count), blocks.width), blocks.dtype)
        for number, start in enumerate(range(0, self._count, self._length)):
            stop, filled = min(start + self._length, self._count), 0
            for piece in blocks.pieces(start, stop):
                blocks.backend.copy_out(piece, buffer[filled : filled + len(piece)])
                filled += len(piece)
            with self._changing:
                self.old_rows.copied = stop
            between()
            spans = [(x[number], x[number + 1] - x[number]) for x in self._runs]
            data = [os.pread(aside().fileno(), size, at) for at, size in spans if size]
            records = np.frombuffer(b"".join(data), self._record)
            buffer.view(self._record["row"])[records["slot"] - start, 0] = records["row"]
            file.write(bytes_of(buffer[:filled]))

    def close(self) -> None:
        self._column.old_rows = None
