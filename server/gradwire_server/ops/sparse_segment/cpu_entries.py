"""Entries that are sorted by key, and the sum of each run of one key, added in a fixed order."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from gradwire._shared.tensors import FLOAT32, FLOAT64, Array, DType, compute_dtype
from gradwire_server.cpu import uncached
from gradwire_server.cpu.generated import Memory, stored_type
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.loops import first_where
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.cpu.scalars import LINE_BYTES
from gradwire_server.ops.elementwise.cpu_functions import widened
from gradwire_server.ops.products.cpu_tile import least, prefetch

# Random rows are bound by the latency of memory, so they are asked for this many entries ahead.
_PREFETCH_AHEAD = 16
FIRST_LEVEL, _NON_TEMPORAL = 1, 4
# A longer run is summed in batches, so that its rounding errors do not pile up.
_BATCH = 128
# A row with more additions than this is cut into bands of columns, so that it can be cancelled.
_HOT_ROW_WORK = 1 << 26
_NARROWEST_BAND, _WIDEST_BAND = 128, 2048
_ONE = {dtype: np.frombuffer(np.ones(1, dtype).tobytes(), dtype) for dtype in (FLOAT32, FLOAT64)}


class Entries(NamedTuple):
    """Entry i adds weights[i] times the row sources[i] to the row keys[i].

    A launch takes it with arrays and ints, and its kernel gets the fields as Memory and Lanes.
    """

    keys: Any
    # None if each entry's source is its own position.
    sources: Any
    weights: Any
    # All ones, or 0 if every entry has the first weight.
    weight_mask: Any
    length: Any

    @classmethod
    def of(
        cls, keys: Array, sources: Array | None, weights: Array | None, dtype: DType
    ) -> "Entries":
        if weights is None:
            return cls(keys, sources, _ONE[compute_dtype(dtype)], 0, keys.size)
        return cls(keys, sources, weights, -1, keys.size)

    def band(self, width: int) -> int:
        """How many columns one worker should take of a row that may have all the entries."""
        wanted = _HOT_ROW_WORK // max(1, self.length) // _NARROWEST_BAND * _NARROWEST_BAND
        return max(1, min(width, _WIDEST_BAND, max(_NARROWEST_BAND, wanted)))

    def first_from(self, key: Lanes) -> Lanes:
        return first_where(lambda at: self.keys[at] >= key, self.length)

    def sum_run(
        self,
        first: Lanes,
        key: Lanes,
        columns: Memory,
        width: Lanes,
        lanes: int,
        level: int = FIRST_LEVEL,
    ) -> tuple[Lanes, Lanes]:
        """The sum over the entries from `first` on that have this key, and the entry after them.

        `columns` is the source from some column on. There must be at least one entry, of any key.
        """
        code, last = first.code, self.length - 1
        zeros = first.wrap(ir.VectorType(stored_type(self.weights.dtype), lanes)(None))
        entry, total = Local(first), Local(zeros)

        def has_key(end: Lanes) -> Lanes:
            is_same: Lanes = self.keys[least(entry.get(), last)] == key
            return (entry.get() < end) & is_same

        with repeat(code, lambda: has_key(self.length)):
            end, batch = least(entry.get() + _BATCH, self.length), Local(zeros)
            with repeat(code, lambda: has_key(end)):
                at = entry.get()
                ahead = least(at + _PREFETCH_AHEAD, last)
                prefetch_columns(columns + self._row_of(ahead) * width, lanes, width, level)
                row = widened((columns + self._row_of(at) * width).load(lanes), columns.dtype)
                batch.set(batch.get() + self.weights[at & self.weight_mask].spread(lanes) * row)
                entry.set(at + 1)
            total.set(total.get() + batch.get())
        return total.get(), entry.get()

    def _row_of(self, at: Lanes) -> Lanes:
        return at if self.sources is None else self.sources[at]


def prefetch_level(table: Array) -> int:
    """A large table's rows would push all else out of the caches, so they skip them where it pays.

    On a Zen that takes a third off a lookup.
    """
    return _NON_TEMPORAL if uncached.should_stream(table) else FIRST_LEVEL


def prefetch_columns(place: Memory, columns: int | Lanes, width: Lanes, level: int) -> None:
    """Asks for so many columns of a row that has `width` in all, and for each line only once."""
    line = LINE_BYTES // place.dtype.itemsize
    if isinstance(columns, int):
        for offset in range(0, columns, line):
            prefetch(place + offset, level)
    else:
        with count(width.like(0), columns, line) as at:
            prefetch(place + at, level)
    with width.code.if_then((width & (line - 1) != 0).raw):
        prefetch(place + (columns - 1), level)
