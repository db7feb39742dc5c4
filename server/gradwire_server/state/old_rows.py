"""What lets training go on while a save or a checkpoint copies the same rows."""

from collections import deque
from collections.abc import Callable

import numpy as np

from gradwire._shared.tensors import BOOL, Array
from gradwire_server.cpu.pages import untouched
from gradwire_server.state.blocks import Blocks, Launch, alone


class OldRows:
    """For one tensor: the values from before their first update, of rows that are not yet copied.

    One update at a time adds to `batches`, and the thread that copies takes from it.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        # The rows before this one are no longer needed.
        self.copied = 0
        self.batches: deque[tuple[Array, Array]] = deque()
        # Each of these has one writer.
        self.added_bytes = self.taken_bytes = 0
        self._is_kept = untouched((count,), BOOL)

    @property
    def waiting_bytes(self) -> int:
        return self.added_bytes - self.taken_bytes

    def keep(self, slots: Array, take: Callable[[Array], Array]) -> None:
        """`take` gives the rows at some positions of `slots`, from before the update."""
        at = np.flatnonzero((slots >= self.copied) & (slots < self.count))
        at = at[~self._is_kept[slots[at]]]
        # A sparse update's sorted indices repeat.
        at = at[np.diff(slots[at], prepend=-1) != 0]
        if at.size:
            rows = take(at)
            self._is_kept[slots[at]] = True
            self.added_bytes += rows.nbytes
            self.batches.append((slots[at], rows))


class Column:
    """Rows that an update may change while they are being saved."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.old_rows: OldRows | None = None

    def keep_old(self, slots: Array, launch: Launch = alone) -> None:
        """Before these rows change."""
        if (old_rows := self.old_rows) is not None:
            old_rows.keep(slots, lambda at: self.blocks.take(slots[at], launch))
