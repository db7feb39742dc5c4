"""Copies one consistent view of a group's variables to a file, while calls go on."""

import asyncio
from collections.abc import Callable
from typing import IO, TypeVar

from gradwire._shared.weight_files import Entry
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.handoff import Handoff
from gradwire_server.scheduling.pool import WorkerPool
from gradwire_server.state.groups import Group
from gradwire_server.state.locks import Claim
from gradwire_server.storage.tensor_files import write_tensors

_Result = TypeVar("_Result")

# Updates of what has been copied go on after about this much more.
_RELEASE_BYTES = 16 << 20


class Snapshots:
    """Its coroutines must not be cancelled: a thread reads the variables that they hold."""

    def __init__(self, engine: Engine) -> None:
        self._backend = engine.backend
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
        prefix: str = "",
        at_the_moment: Callable[[], None] = lambda: None,
    ) -> int:
        """Gives the number of variables. `at_the_moment` is called when the view is taken."""
        async with self._turn:
            claim = Claim(None)
            try:
                if (turn := group.locks.enter(claim)) is not None:
                    await turn
                at_the_moment()
                return await self._copy(group, claim, file, prefix)
            finally:
                group.locks.leave(claim)

    def close(self) -> None:
        self._thread.close()

    async def _copy(self, group: Group, claim: Claim, file: IO[bytes], prefix: str) -> int:
        arrays = {name: x.array for name, x in group.variables.items() if name.startswith(prefix)}
        trainable = {name: group.variables[name].trainable for name in arrays}
        group.locks.narrow(claim, arrays)
        loop, unreleased = asyncio.get_running_loop(), 0

        def on_written(entry: Entry) -> None:
            nonlocal unreleased
            del arrays[entry.name]
            unreleased += entry.nbytes
            if unreleased >= _RELEASE_BYTES:
                unreleased = 0
                loop.call_soon_threadsafe(group.locks.narrow, claim, list(arrays))

        await Handoff().run(
            self._thread,
            lambda: write_tensors(file, self._backend, arrays, trainable, on_written),
            small=False,
        )
        return len(trainable)
