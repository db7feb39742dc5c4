"""The host's part of a keyed table: the slot of each key, and the order in which rows go."""

from functools import cache
from typing import Any

import numpy as np

from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import INT32, INT64, Array
from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.cpu.pages import untouched
from gradwire_server.ops import part
from gradwire_server.ops.tables.layout import FAN, SEGMENT_LENGTH
from gradwire_server.state.blocks import Blocks, Launch, alone
from gradwire_server.state.old_rows import Column

_KEYS_A_STEP = 1 << 12
_NONE = np.empty(0, INT64)
host = cache(CpuBackend)


def words(values: Array) -> Column:
    # One to spare, so that a kernel may always look at the first.
    return Column(Blocks.over(host(), (values if values.size else np.zeros(1, INT64))[:, None]))


class KeyIndex:
    """See ops/tables/cpu_index.py. A method may raise Uncompiled until `prepare` has returned."""

    def __init__(self, keys: Array) -> None:
        """It takes the keys' memory for its own, and has none of them until they are inserted."""
        self.keys = words(keys)
        self._entries = words(np.zeros(SEGMENT_LENGTH, INT64)).blocks
        self._directory, self._depth = np.zeros(1, INT32), 0
        self._segments = np.zeros((1, 2), INT32)
        # How many segments are in use, and the depth that the last split needed.
        self._needs = np.array([1, 0], INT64)

    def prepare(self) -> None:
        self.insert(_NONE, _NONE)
        self.remove(_NONE)

    def find(self, launch: Launch, keys: Array, slots: Array) -> None:
        if keys.size:
            launch(keys.size, _KEYS_A_STEP, _index().find, *self._layout(), keys, slots)

    def insert(self, keys: Array, slots: Array) -> None:
        """The column of keys has room for the slots."""
        self.keys.keep_old(slots)
        spare = np.empty(2 * SEGMENT_LENGTH, INT64)
        while True:
            growth = self._segments, self._needs, spare
            done = _index().insert(*self._layout(), *growth, keys, slots)
            if done < 0:
                require(False, "a key that comes twice", int(keys[-1 - done]), "each once")
            if done == keys.size:
                return
            keys, slots = keys[done:], slots[done:]
            self._make_room()

    def remove(self, slots: Array) -> None:
        _index().remove(*self._layout(), self._segments, slots)

    def _layout(self) -> tuple[Any, ...]:
        blocks = self._entries.addresses, self.keys.blocks.addresses
        return *blocks, self._directory, self._depth, _index().SECRET

    def _make_room(self) -> None:
        used, depth = self._needs.tolist()
        if depth > self._depth:
            self._directory, self._depth = np.repeat(self._directory, 2), self._depth + 1
        if used == len(self._segments):
            entries = self._entries
            self._entries = entries.grown(entries.capacity_for(entries.capacity + 1, 1 << 62))
            more = self._entries.capacity // SEGMENT_LENGTH - used
            self._segments = np.pad(self._segments, ((0, more), (0, 0)))


class Recency:
    """See ops/tables/cpu_recency.py. It is as `KeyIndex` about Uncompiled."""

    def __init__(self, stamps: Array, most_rows: int) -> None:
        self.stamps = words(stamps)
        self._next_stamp = int(stamps.max(initial=-1)) + 1
        starts, size, nodes = list[int](), 0, most_rows
        while not starts or nodes > 1:
            nodes = -(-nodes // FAN)
            starts.append(size)
            size += nodes + -nodes % FAN
        self._tree = untouched((size,), INT64)
        self._starts = np.array(starts, INT64)
        if stamps.size:
            groups = np.arange(0, stamps.size, FAN)
            _recency().refresh(*self._layout(stamps.size), groups)

    def prepare(self) -> None:
        _recency().refresh(*self._layout(0), _NONE)
        _recency().replace_oldest(*self._layout(0), _NONE, _NONE)

    def note_update(self, slots: Array, count: int) -> Array:
        """Makes these the newest of `count` rows, in order.

        Each slot of -1 takes the place of the oldest row. It gives those places.
        """
        stamps = np.arange(self._next_stamp, self._next_stamp + slots.size)
        self._next_stamp += slots.size
        is_placed = slots >= 0
        placed, exchanged = slots[is_placed], stamps[~is_placed]
        self.stamps.keep_old(placed)
        self.stamps.blocks.write(alone, placed, stamps[is_placed, None])
        _recency().refresh(*self._layout(count), placed)
        oldest = np.empty_like(exchanged)
        _recency().replace_oldest(*self._layout(count), exchanged, oldest)
        if (old_rows := self.stamps.old_rows) is not None:
            old_rows.keep(oldest, lambda at: exchanged[at, None])
        return oldest

    def _layout(self, count: int) -> tuple[Any, ...]:
        return self.stamps.blocks.addresses, count, self._tree, self._starts


# Not imported at the top, since a GPU's server loads Numba only if it has a keyed table.
def _index() -> Any:
    return part("tables", "cpu_index")


def _recency() -> Any:
    return part("tables", "cpu_recency")
