"""A keyed table: its rows and their optimizers' state on the device, and its index on the host."""

import copy
import threading
from collections.abc import Callable, Mapping

import numpy as np

from gradwire._shared import tables
from gradwire._shared.declarations.spec import Spec, require, require_rank
from gradwire._shared.errors import InvalidArgumentError, ResourceExhaustedError
from gradwire._shared.tables import KEYS, MOST_ROWS, UPDATED
from gradwire._shared.tensors import INT64, Array, DType, compute_dtype
from gradwire.v1.state_pb2 import TableSettings
from gradwire_server.device.interface import Backend, DeviceArray
from gradwire_server.ops.tables.layout import NOISE_STD, FirstValues, Keyed
from gradwire_server.state.blocks import Blocks, Launch, on_device
from gradwire_server.state.key_index import KeyIndex, Recency
from gradwire_server.state.old_rows import Column

# What the budget counts for the index: for each row, with its key and its stamp, and for a table.
_INDEX_BYTES, _LEAST_INDEX_BYTES = 32, 16 << 10
_KEYS_A_SLICE = 1 << 20


def loaded_bytes(label: str, settings: TableSettings, parts: Mapping[str, Spec]) -> int:
    """Checks a table's tensors, by suffix, and gives the memory that it would hold."""
    rows = parts[""]
    require_rank(label, rows, 2)
    count, dim = rows.dims
    tables.require_settings(label, settings, rows.dtype, dim)
    require(count <= MOST_ROWS, f"{label}: the number of rows", count, f"at most {MOST_ROWS}")
    if count and KEYS not in parts:
        raise InvalidArgumentError(f"{label} has {count} rows and no keys, expected NAME{KEYS} too")
    for suffix, spec in parts.items():
        like = (
            (INT64, (count,))
            if suffix in (KEYS, UPDATED)
            else (compute_dtype(rows.dtype), (count, dim))
        )
        if suffix and spec[:2] != like:
            raise InvalidArgumentError(
                f"{label}: {suffix} is {spec.dtype.name}{list(spec.shape)}, "
                f"expected {like[0].name}{list(like[1])}"
            )
    columns = [x.nbytes for suffix, x in parts.items() if suffix not in (KEYS, UPDATED)]
    return sum(columns) + _INDEX_BYTES * count + _LEAST_INDEX_BYTES


class Table:
    """Only a call that holds its lock may use it, and only one that commits may change it."""

    def __init__(
        self,
        name: str,
        backend: Backend,
        settings: TableSettings,
        parts: Mapping[str, DeviceArray],
        trainable: bool,
    ) -> None:
        """`loaded_bytes` has checked the parts. Their memory becomes the table's.

        It may raise Uncompiled.
        """
        self.name, self.backend, self.trainable = name, backend, trainable
        # It is replaced and never changed, since other threads read it.
        self.settings = settings
        rows = parts[""]
        self.dtype, (self.count, self.dim) = rows.dtype, rows.shape
        # A move to other servers may bring one more than its share, and none is dropped for that.
        self.most_rows = max(self.count, tables.rows_allowed(settings))
        self.insertions = self.evictions = 0
        # Held while stamps change, since a save gets their old values only afterwards.
        self.changing = threading.Lock()
        # By suffix, which is empty for the rows themselves.
        self.columns = {
            suffix: Column(Blocks.over(backend, array))
            for suffix, array in parts.items()
            if suffix not in (KEYS, UPDATED)
        }
        seed = np.array([(settings.seed + tables.GAMMA) % 2**64], np.uint64)
        salt = int(tables.mixed(seed).view(INT64)[0])
        self.first_rows = FirstValues(0.0, settings.init_std / NOISE_STD, salt)
        keys = backend.to_host(parts[KEYS]) if KEYS in parts else np.empty(0, INT64)
        self.index, self.recency = KeyIndex(keys), None
        for start in range(0, self.count, _KEYS_A_SLICE):
            self._require_own(own := keys[start : start + _KEYS_A_SLICE])
            self.index.prepare()
            self.index.insert(own, np.arange(start, start + own.size))
        if settings.max_rows:
            stamps = backend.to_host(parts[UPDATED]) if UPDATED in parts else np.arange(self.count)
            for end in stamps.min(initial=0), stamps.max(initial=0):
                require(0 <= end < 2**61, f"an entry of {UPDATED}", int(end), "one in [0, 2^61)")
            self.recency = Recency(stamps, self.most_rows)

    @property
    def nbytes(self) -> int:
        index = _INDEX_BYTES * self.columns[""].blocks.capacity + _LEAST_INDEX_BYTES
        return index + sum([column.blocks.nbytes for column in self.columns.values()])

    def parts(self) -> dict[str, Column]:
        """What a file holds of it, by suffix."""
        stamps = {UPDATED: self.recency.stamps} if self.recency else {}
        return {**self.columns, KEYS: self.index.keys, **stamps}

    def require_like(self, dtype: DType, dim: int, words: str) -> None:
        if (dtype, dim) != (self.dtype, self.dim):
            raise InvalidArgumentError(
                f"the table {self.name!r:.300} has rows of {self.dtype.name}[{self.dim}], but "
                f"{words} rows of {dtype.name}[{dim}]"
            )

    def find(self, launch: Launch, keys: Array, slots: Array) -> None:
        self.index.find(launch, keys, slots)
        if self.settings.shards > 1:
            self._require_own(keys[slots < 0])

    def _require_own(self, keys: Array) -> None:
        """Another shard's key would read as a fresh row here."""
        shard, shards = self.settings.shard, self.settings.shards
        if shards > 1 and (strays := keys[tables.shard_of(keys, shards) != shard]).size:
            raise InvalidArgumentError(
                f"the key {strays[0]} belongs to shard {tables.shard_of(strays[:1], shards)[0]} of "
                f"the table {self.name!r:.300}, and this server holds shard {shard} of {shards}"
            )


class TableUpdate:
    """New values for some keys. All that can fail comes before `commit`, and changes nothing."""

    def __init__(
        self,
        table: Table,
        keys: Array,
        slots: Array,
        values: Mapping[str, DeviceArray],
        first_state: Mapping[str, float],
    ) -> None:
        """`values` is by suffix. `first_state` fills a kind of state that the table lacks."""
        if keys.size > table.most_rows:
            raise ResourceExhaustedError(
                f"the step updates {keys.size} rows of the table {table.name!r:.300}, more than "
                f"the {table.most_rows} that it may hold here (max_rows)"
            )
        self._table, self._keys, self._values = table, keys, values
        self._found, self._slots, self._first_state = slots, slots.copy(), first_state
        self.unseen = np.flatnonzero(slots < 0)
        self._count = table.count + self.unseen.size
        if self._count > MOST_ROWS and table.recency is None:
            raise ResourceExhaustedError(
                f"the table {table.name!r:.300} would pass the limit of {MOST_ROWS} rows on one "
                "server; give it more shards, or max_rows"
            )
        self._count = min(self._count, table.most_rows)
        self._appended = self._count - table.count
        self._new_state = {x: first_state[x] for x in values if x not in table.columns}
        rows = table.columns[""].blocks
        self._capacity = rows.capacity_for(self._count, table.most_rows)
        state_bytes = compute_dtype(table.dtype).itemsize * table.dim
        each = rows.row_bytes + _INDEX_BYTES + state_bytes * (len(table.columns) - 1)
        # The elements of new state, and all the bytes that the table grows by.
        self.filled = len(self._new_state) * self._capacity * table.dim
        self.growth = (self._capacity - rows.capacity) * each
        self.growth += len(self._new_state) * self._capacity * state_bytes
        self._grown: dict[Column, Blocks] = {}
        self._added: dict[str, Column] = {}
        self._evicted = np.empty(0, INT64)

    def prepare(self) -> None:
        """Takes the memory, which has been paid for."""
        table = self._table
        table.index.prepare()
        if table.recency is not None:
            table.recency.prepare()
        for column in table.parts().values():
            if column.blocks.capacity < self._capacity:
                self._grown[column] = column.blocks.grown(self._capacity_of(column))
        for suffix, level in self._new_state.items():
            none = table.backend.empty((0, table.dim), compute_dtype(table.dtype))
            blocks = Blocks.over(table.backend, none).grown(self._capacity, level)
            self._added[suffix] = Column(blocks)
        for column in (*table.parts().values(), *self._added.values()):
            column.blocks.prepare()

    def keyed(self) -> Keyed:
        """For the CPU's optimizers, which write the rows after `commit`."""
        columns = []
        for suffix in self._values:
            column = self._added.get(suffix) or self._table.columns[suffix]
            blocks, level = self._grown.get(column, column.blocks), self._first_state.get(suffix)
            first = None if level is None else np.full(blocks.width, level, blocks.dtype)
            columns.append((blocks.addresses, blocks.shift, first))
        return Keyed(self._found, self._slots, tuple(columns))

    def commit(self, launch: Launch) -> None:
        """Gives each key its slot."""
        table, slots, unseen, appended = self._table, self._slots, self.unseen, self._appended
        for column, blocks in self._grown.items():
            column.blocks = blocks
        if self._added:
            table.columns = table.columns | self._added
            settings = copy.copy(table.settings)
            settings.first_state.update(self._new_state)
            table.settings = settings
        slots[unseen[:appended]] = np.arange(table.count, self._count)
        table.count, table.insertions = self._count, table.insertions + unseen.size
        if table.recency is not None:
            with table.changing:
                self._evicted = table.recency.note_update(slots, self._count)
            slots[unseen[appended:]] = self._evicted
            table.evictions += self._evicted.size
        for suffix, column in table.columns.items():
            column.keep_old(slots if suffix in self._values else slots[unseen], launch)
            if suffix not in self._values:
                # Another optimizer's state starts afresh for a new row.
                level, blocks = table.settings.first_state.get(suffix, 0.0), column.blocks
                row = on_device(table.backend, np.full((1, table.dim), level, blocks.dtype))
                blocks.write(launch, slots[unseen], row, repeats=True)

    def copy_back(self, launch: Launch) -> None:
        """For a GPU's optimizers, which have changed the call's own rows."""
        for suffix, rows in self._values.items():
            self._table.columns[suffix].blocks.write(launch, self._slots, rows)

    def indexing(self) -> Callable[[], None]:
        """Gives the last part, which holds no rows. No lookup may come before it."""
        index, evicted, unseen = self._table.index, self._evicted, self.unseen
        keys, slots = self._keys, self._slots

        def replace_keys() -> None:
            index.remove(evicted)
            index.insert(keys[unseen], slots[unseen])

        return replace_keys

    def _capacity_of(self, column: Column) -> int:
        """The keys and the stamps have longer blocks, and so grow less often."""
        if column in self._table.columns.values():
            return self._capacity
        return column.blocks.capacity_for(self._capacity, self._table.most_rows)
