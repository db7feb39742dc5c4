"""Runs a plan on a GPU as captured graphs.

Where graphs cover all of it, the host waits once: for the arguments to go up, the steps, the
checks, the updates, and the results to come down. The device itself holds the updates back if any
kernel has reported a fault.
"""

import logging
from typing import cast

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import DeviceLostError
from gradwire._shared.tensors import Array, bytes_of
from gradwire_server.compiler.ledger import ARENA
from gradwire_server.cuda.backend import CudaBackend
from gradwire_server.cuda.launch import set_bytes
from gradwire_server.device.compiling import Uncompiled
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.captured import CapturedPlan, CaptureHistory, GraphStretch
from gradwire_server.runtime.capturing import capture
from gradwire_server.runtime.execution import Execution, all_or_nothing
from gradwire_server.runtime.reports import raise_first_fault

_log = logging.getLogger(__name__)


class GraphReplay(Execution):
    """It interprets the steps that could not be captured, and all if it has no graphs that fit."""

    _captured: CapturedPlan | None = None
    _has_chosen = False
    # Whether the graphs have shown every assigned value to be finite.
    _is_finite = False
    # By slot: the resident arguments, host values that are still to go up, and small results.
    _resident: dict[int, DeviceArray]
    _uploads: dict[int, tuple[Spec, Array]] | None
    _downloads: dict[int, Array]
    # The assignments, in case the host has to look at them itself.
    _changes: list[tuple[str, DeviceArray, DeviceArray | None]]

    def advance(self) -> None:
        if not self._has_chosen:
            self._choose()
            self._has_chosen = True
        if (captured := self._captured) is None or not captured.waits_once:
            return super().advance()
        self._take_inputs()
        for stretch in captured.stretches.values():
            self._give_outputs(stretch)
        self._charge_kept()
        # The transaction's own checks must then come before the launch.
        self.runs_at_commit = captured.obeys_veto
        self._changes = []
        if not self.runs_at_commit:
            self._space.require_wanted()
            self._run_whole(captured)
        return None

    def require_finite(self, changes: list[tuple[str, DeviceArray, DeviceArray | None]]) -> None:
        if self.runs_at_commit:
            self._changes = changes
        elif not self._is_finite:
            super().require_finite(changes)

    def commit(self) -> None:
        if self._captured is not None and self.runs_at_commit:
            if self._run_whole(self._captured):
                return
            # The device has held the updates back for something that may be no fault.
            if self._changes:
                super().require_finite(self._changes)
        super().commit()

    def fetched(self) -> list[DeviceArray]:
        if self._captured is None or not self._captured.waits_once:
            return super().fetched()
        return [self._downloads[slot] for slot in self._plan.program.fetch]

    def clear(self) -> None:
        super().clear()
        captured, self._captured = self._captured, None
        self._resident, self._uploads, self._downloads, self._changes = {}, {}, {}, []
        if captured is not None:
            self._backend.idle_graphs.put(captured, len(self._plan.steps))

    @property
    def _backend(self) -> CudaBackend:
        return cast(CudaBackend, self._space.backend)

    def _choose(self) -> None:
        plan, inputs, space = self._plan, self._inputs, self._space
        history = plan.bound = plan.bound or CaptureHistory(plan)
        addresses = {slot: array.data.ptr for slot, array in inputs.resident.items()}
        # A profile times each step. A variable that is still to be made has no address.
        if self._inspector is not None or not history.updated <= addresses.keys():
            return
        idle = self._backend.idle_graphs
        if (captured := history.take(addresses, idle) or self._capture(history, addresses)) is None:
            return
        made = sum([stretch.made_bytes for stretch in captured.stretches.values()])
        owned = sum([array.nbytes for array in inputs.owned.values()])
        if not space.try_require(owned + captured.arena.nbytes + made):
            idle.put(captured, len(plan.steps))
            return
        space.ledger.add(ARENA, captured.arena.nbytes)
        self._captured, self._resident = captured, dict(inputs.resident)
        self._uploads = {
            slot: inputs.pending.pop(slot)
            for slot in inputs.pending.keys() - captured.shared_arguments
        }

    def _capture(self, history: CaptureHistory, addresses: dict[int, int]) -> CapturedPlan | None:
        if (held := history.miss(self._plan, addresses)) is None:
            return None
        try:
            captured = capture(self._plan, self._space, self._kernels, held)
        except Uncompiled:
            history.allow_capture()
            raise
        except DeviceLostError:
            raise
        except Exception as error:
            self._space.require_wanted()
            _log.warning(
                "a capture failed, so %s is interpreted: %r", self._plan.program.name, error
            )
            return None
        if captured is not None:
            history.add(captured, self._backend.idle_graphs)
        return captured if captured and captured.stretches else None

    def _begin(self) -> None:
        """Copies the arguments into the arena."""
        captured, backend = self._captured, self._backend
        if captured is None or (uploads := self._uploads) is None:
            return
        self._uploads = None
        for slot, flat in captured.packed_values.items():
            if slot in uploads and (given := uploads[slot][1].ravel()).size:
                flat[: given.size] = given
                if given.size < flat.size:
                    flat[given.size :] = given[-1]
        backend.write(captured.packed, 0, bytes_of(captured.packing))
        for slot, home in captured.homes.items():
            if slot not in uploads:
                backend.copy(self._tensors[slot], home)
            elif slot not in captured.packed_values:
                backend.fill(home, uploads[slot][1])

    def _run_from(self, position: int) -> int:
        captured, space = self._captured, self._space
        if captured is None or (stretch := captured.stretches.get(position)) is None:
            return super()._run_from(position)
        assert space.reports is not None
        if stretch.waits:
            self._backend.synchronize()
        space.pause()
        self._give_outputs(stretch)
        self._launch(stretch)
        space.reports.expect(captured.reports[stretch.reports], captured.table[stretch.reports])
        for slot in stretch.released:
            self._tensors[slot] = None
            space.ledger.drop(slot)
        return stretch.steps.stop

    def _give_outputs(self, stretch: GraphStretch) -> None:
        """Results outlive the call, so they get memory of their own."""
        space, tensors, backend = self._space, self._tensors, self._backend
        if stretch.made and tensors[stretch.made[0][0]] is None:
            space.require(space.ledger.used + stretch.made_bytes)
            for slot, source in stretch.made:
                tensors[slot] = backend.empty(source.shape, source.dtype)
                space.ledger.add(slot, source.nbytes)
        for slot, root in stretch.shared:
            whole, shape = self._resident[root], self._plan.specs[slot].shape
            tensors[slot] = whole if whole.shape == shape else whole.reshape(shape)

    def _launch(self, stretch: GraphStretch) -> None:
        for slot, home in stretch.taken:
            self._backend.copy(self._tensors[slot], home)
        stretch.graph.launch()
        for slot, source in stretch.made:
            self._backend.copy(source, self._tensors[slot])

    def _run_whole(self, captured: CapturedPlan) -> bool:
        """Raises a step's fault. Otherwise, whether every report is blank."""
        try:
            self._begin()
            for stretch in captured.stretches.values():
                self._launch(stretch)
        except Exception:
            self._backend.synchronize()
            raise
        arrays = [captured.table, *captured.downloads.values()]
        if captured.commit is not None and self.runs_at_commit:
            self._space.ignore_cancellation()
            with all_or_nothing():
                captured.commit.launch()
                table, *results = self._backend.download(arrays)
        else:
            table, *results = self._backend.download(arrays)
        self._inputs.is_uploading = False
        self._downloads = dict(zip(captured.downloads, results, strict=True))
        self._is_finite = table.tobytes() == b"\xff" * table.nbytes
        if not self._is_finite:
            raise_first_fault(captured.reports, table)
        return self._is_finite

    def _write(self) -> None:
        if (captured := self._captured) is not None and captured.commit is not None:
            # The host has heard the reports, and none was a fault.
            set_bytes(captured.table, 0xFF)
            captured.commit.launch()
            if not self._space.commits:
                self._backend.synchronize()
        super()._write()
