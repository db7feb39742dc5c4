"""A call's arguments on their way to the device."""

import secrets
from collections.abc import Awaitable, Callable, Iterable

import numpy as np

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import FLOATS, Array
from gradwire_server.compiler.checks import as_array
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Argument
from gradwire_server.device.interface import Backend, DeviceArray
from gradwire_server.state.derived import Derived


class Inputs:
    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        on_worker: Callable[[Callable[[], None]], Awaitable[None]],
    ) -> None:
        self.plan = plan
        self._backend = backend
        self._on_worker = on_worker
        # By slot: tensors that are paid for already, the call's own, and host values to copy in.
        self.resident: dict[int, DeviceArray] = {}
        self.owned: dict[int, DeviceArray] = {}
        self.pending: dict[int, tuple[Spec, Array]] = {
            slot: (plan.specs[slot], as_array(plan.specs[slot])) for slot in plan.constants
        }
        # By the slots of variables, if the program lays any out anew.
        self.derived: dict[int, Derived] = {}
        # The slots and specs of the arguments whose bytes are still to come.
        self.awaited: list[tuple[int, Spec]] = []
        self.is_uploading = False
        # What a worker's stream must follow, once the upload has ended.
        self.mark: object = None

    def add(self, slot: int, argument: Argument) -> None:
        spec, values = argument.spec, argument.values
        assert spec is not None
        if argument.is_fresh_seed:
            values = np.frombuffer(bytearray(secrets.token_bytes(spec.nbytes)), spec.dtype)
        if values is None:
            self.awaited.append((slot, spec))
        elif (
            values.shape == spec.shape
            and self._backend.on_host
            and slot not in self.plan.program.assigned_slots
        ):
            self.owned[slot] = values
        elif slot not in self.plan.unneeded:
            self.pending[slot] = (spec, values)

    async def borrow(self, views: Iterable[Array]) -> None:
        """Takes the awaited arguments from memory that the client can still write to.

        So kernels find only floats there, never an index, and nothing that is kept.
        """

        def take() -> None:
            kept = self.plan.program.kept_slots
            for (slot, spec), view in zip(self.awaited, views, strict=True):
                if spec.dtype in FLOATS and slot not in kept and self._backend.on_host:
                    self.owned[slot] = view
                else:
                    self.pending[slot] = (spec, view)

        await self._prepare(take, is_slow=self.plan.program.is_long)

    async def begin_upload(self) -> None:
        def allocate() -> None:
            for slot, spec in self.awaited:
                self.owned[slot] = self._backend.empty(spec.dims, spec.dtype)

        self.is_uploading = True
        # A GPU may wait for all its streams before it gives memory.
        await self._prepare(
            allocate, is_slow=self.plan.program.is_long or not self._backend.on_host
        )

    def write(self, index: int, offset: int, data: memoryview) -> None:
        self._backend.write(self.owned[self.awaited[index][0]], offset, data)

    def end_upload(self) -> None:
        self.mark = self._backend.mark_writes()

    def clear(self) -> None:
        self.resident.clear()
        self.owned.clear()
        self.pending.clear()

    async def _prepare(self, function: Callable[[], None], *, is_slow: bool) -> None:
        if is_slow and self.awaited:
            await self._on_worker(function)
        else:
            function()
