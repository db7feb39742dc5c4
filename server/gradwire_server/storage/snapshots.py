"""Copies one consistent view of a group's variables to a file, while calls go on."""

import asyncio
import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from gradwire._shared import weight_files
from gradwire._shared.tables import KEYS, UPDATED
from gradwire._shared.tensors import FLOATS
from gradwire._shared.weight_files import Entry
from gradwire_server.device.interface import CHUNK_BYTES, Backend, DeviceArray
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.handoff import Handoff
from gradwire_server.scheduling.pool import WorkerPool
from gradwire_server.state.blocks import Blocks
from gradwire_server.state.groups import Group, Variable
from gradwire_server.state.locks import Claim
from gradwire_server.state.old_rows import Column
from gradwire_server.state.tables import Table
from gradwire_server.storage.row_copies import RowCopy
from gradwire_server.storage.tensor_files import write_tensor

_Result = TypeVar("_Result")

# Updates of what has been copied go on after about this much more.
_RELEASE_BYTES = 1 << 20
# Updates wait for the disk once old rows in memory take this much, and this share of the file.
_LEAST_BACKLOG_BYTES, _BACKLOG_SHARE = 32 << 20, 32


class _Tensor(NamedTuple):
    entry: Entry
    # The variable or the table that it belongs to.
    owner: str
    source: RowCopy | DeviceArray


class Snapshots:
    """Its coroutines must not be cancelled: a thread reads the variables that they hold."""

    def __init__(self, engine: Engine, folder: Path | None) -> None:
        """`folder` takes temporary files."""
        self._backend, self.folder = engine.backend, folder
        self._thread = WorkerPool(1, engine.backend.enter_thread)
        # So that no copy holds variables while it waits for the thread.
        self._turn = asyncio.Lock()

    async def on_thread(self, function: Callable[[], _Result]) -> _Result:
        async with self._turn:
            return await Handoff().run(self._thread, function, small=False)

    async def write(
        self,
        group: Group,
        file: IO[bytes],
        is_wanted: Callable[[str], bool] = lambda name: True,
        at_the_moment: Callable[[], None] = lambda: None,
    ) -> int:
        """Gives the number of tensors. `at_the_moment` is called when the view is taken."""
        async with self._turn:
            with contextlib.ExitStack() as stack:
                stack.callback(setattr, group, "is_save_behind", None)
                group.is_save_behind = lambda: False
                if not self._backend.on_host:
                    # An update that runs as a graph cannot tell which rows it changes.
                    await group.locks.outlast_updates()
                turn = group.locks.enter(claim := Claim(None, is_long=True))
                stack.callback(group.locks.leave, claim)
                if turn is not None:
                    await turn
                at_the_moment()
                return await self._copy(group, claim, file, self._view(group, is_wanted, stack))

    def close(self) -> None:
        self._thread.close()

    def _view(
        self, group: Group, is_wanted: Callable[[str], bool], stack: contextlib.ExitStack
    ) -> list[_Tensor]:
        tensors = []
        for name, variable in group.variables.items():
            if is_wanted(name):
                tensors.append(_of_variable(self._backend, name, variable))
                stack.callback(setattr, variable, "saved_rows", None)
        for name, table in group.tables.items():
            tensors += _of_table(table) if is_wanted(name) else []
        for tensor in tensors:
            if isinstance(tensor.source, RowCopy):
                stack.callback(tensor.source.close)
        # A dense update must wait for its variables, and those are usually the small ones.
        return sorted(tensors, key=lambda tensor: tensor.entry.nbytes)

    async def _copy(self, group: Group, claim: Claim, file: IO[bytes], left: list[_Tensor]) -> int:
        loop, count = asyncio.get_running_loop(), len(left)
        copies = [x.source for x in left if isinstance(x.source, RowCopy)]
        by_rows = {x.owner for x in left if isinstance(x.source, RowCopy)}
        most = max(_LEAST_BACKLOG_BYTES, sum([x.entry.nbytes for x in left]) // _BACKLOG_SHARE)
        group.is_save_behind = lambda: most < sum([x.old_rows.waiting_bytes for x in copies])
        group.locks.narrow(claim, [x.owner for x in left], by_rows)

        def release() -> None:
            loop.call_soon_threadsafe(group.locks.narrow, claim, [x.owner for x in left], by_rows)

        await Handoff().run(
            self._thread, lambda: self._write(file, left, copies, release), small=False
        )
        return count

    def _write(
        self,
        file: IO[bytes],
        left: list[_Tensor],
        copies: list[RowCopy],
        release: Callable[[], None],
    ) -> None:
        header, entries = weight_files.lay_out(x.entry for x in left)
        offsets, end, unreleased = {}, len(header), 0
        for entry in entries:
            offsets[entry.name], end = end, end + entry.nbytes
        file.write(header)
        file.truncate(end)
        with contextlib.ExitStack() as stack:
            aside = functools.cache(
                lambda: stack.enter_context(tempfile.TemporaryFile(dir=self.folder))
            )

            def between() -> None:
                for copy in copies:
                    copy.put_aside(aside)

            left.reverse()
            while left:
                entry, _, source = left[-1]
                if unreleased and unreleased + entry.nbytes >= _RELEASE_BYTES:
                    release()
                    unreleased = 0
                file.seek(offsets[entry.name])
                if isinstance(source, RowCopy):
                    source.write(file, aside, between)
                else:
                    write_tensor(file, self._backend, source)
                unreleased += max(1, left.pop().entry.nbytes)
        file.seek(end)
        file.flush()


def _of_variable(backend: Backend, name: str, variable: Variable) -> _Tensor:
    array = variable.array
    entry = Entry(name, array.dtype, array.shape, variable.trainable)
    # A small one is copied before an update would have handed its rows over.
    if array.nbytes < CHUNK_BYTES or array.dtype not in FLOATS or array[:1].nbytes > CHUNK_BYTES:
        return _Tensor(entry, name, array)
    variable.saved_rows = Column(Blocks.over(backend, array.reshape(len(array), -1)))
    return _Tensor(entry, name, RowCopy(variable.saved_rows, len(array)))


def _of_table(table: Table) -> list[_Tensor]:
    tensors = []
    for suffix, column in table.parts().items():
        shape = (table.count,) if suffix in (KEYS, UPDATED) else (table.count, table.dim)
        entry = Entry(table.name + suffix, column.blocks.dtype, shape)
        if not suffix:
            settings = table.settings.SerializeToString(deterministic=True)
            entry = entry._replace(trainable=table.trainable, table=settings)
        tensors.append(_Tensor(entry, table.name, RowCopy(column, table.count, table.changing)))
    return tensors
