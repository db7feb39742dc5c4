"""Captures a plan's launches as CUDA graphs, by running the interpreter while a stream records.

That happens twice. The first run launches nothing: it finds the steps whose kernels must see
values, and how long each buffer lives. The second gives each buffer its place in one arena.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import Any, cast

import numpy as np

from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import BYTE, FLOATS, INT64, Array
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.passes.place import Lifetime, place
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Step
from gradwire_server.compiler.references import ASSIGN
from gradwire_server.cuda.arena import ALIGNMENT, Arena, Uncapturable
from gradwire_server.cuda.backend import CudaBackend
from gradwire_server.cuda.graphs import CudaGraph
from gradwire_server.cuda.launch import set_bytes
from gradwire_server.cuda.memory import array_at
from gradwire_server.cuda.thread import THREAD, on_this_thread
from gradwire_server.device.batching import write_all
from gradwire_server.device.compiling import Uncompiled
from gradwire_server.device.interface import CHUNK_BYTES, REPORT_SLOTS, Backend, DeviceArray
from gradwire_server.ops import part
from gradwire_server.ops.replay import cuda as replay_kernels
from gradwire_server.ops.shapes.kernels import copy
from gradwire_server.runtime.captured import CapturedPlan, GraphStretch
from gradwire_server.runtime.execution import Execution
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.inspection import KernelSource
from gradwire_server.runtime.workspace import CallWorkspace
from gradwire_server.scheduling.budget import Budget, Reservation

_log = logging.getLogger(__name__)

# Between two interpreted steps, fewer would save less than their copies in and out cost.
_LEAST_STEPS = 3
# Small calls get in between the captures of two graphs.
_MOST_STEPS = 1024
# In elements. After this much the host waits, and notices a deadline or a small call.
_MOST_WORK = 1 << 32
# Arguments up to this size go up together.
_MOST_PACKED_BYTES = 16 << 10
_MOST_CONSTANT_BYTES = 8 << 10
_UNLIMITED = Budget(1 << 62)


def capture(
    plan: Plan, space: CallWorkspace, kernels: KernelSource, addresses: Mapping[int, int]
) -> CapturedPlan | None:
    """The graphs read the slots in `addresses` where they lie. Other arguments are copied in.

    The result is None if memory is short, and has no stretches if the plan has none to give.
    """
    backend = cast(CudaBackend, space.backend)
    interpreted = {at for at, x in enumerate(plan.steps) if x is None or _is_late(x.outputs)}
    # A loop's body has graphs of its own.
    interpreted |= {at for at, x in enumerate(plan.program.steps) if isinstance(x.op, LoopOp)}
    while True:
        arena = Arena()
        measuring = _Capture(plan, backend, kernels, addresses, interpreted, arena)
        report_count = len(measuring.record(space.pause).reports)
        if not measuring.refused:
            break
        interpreted |= measuring.refused
    if not measuring.captured.stretches:
        return measuring.captured
    offsets, size = place([Lifetime(*entry) for entry in arena.lifetimes], ALIGNMENT)
    table_bytes = max(1, report_count) * REPORT_SLOTS * INT64.itemsize
    if not space.try_require(space.ledger.used + size + table_bytes):
        return None
    block = backend.empty((size + table_bytes,), BYTE)
    arena = arena.placed([block.data.ptr + offset for offset in offsets])
    final = _Capture(plan, backend, kernels, addresses, interpreted, arena)
    final.captured.arena = block
    final.captured.table = array_at(block.data.ptr + size, (report_count, REPORT_SLOTS), INT64)
    try:
        return final.record(space.pause)
    except BaseException:
        final.captured.close()
        raise


def _is_late(outputs: list[Spec]) -> bool:
    return any(None in spec.shape for spec in outputs)


class _CaptureSpace(CallWorkspace):
    """Kernels' explanations of their faults keep it, and read through it after a replay."""

    def __init__(self, backend: CudaBackend, arena: Arena, captured: CapturedPlan) -> None:
        super().__init__(cast(Backend, arena), _UNLIMITED, Reservation("", _UNLIMITED.limit))
        self._device, self._arena, self._captured = backend, arena, captured
        self.is_capturing = True

    def changeable(self, input: DeviceArray, index: int) -> DeviceArray:
        # A kernel, since a copy's node would hold on to a variable that may be freed.
        return input if self._is_in_place else copy(self, input, self.result(index))

    def upload(self, values: Array) -> DeviceArray:
        if values.nbytes > _MOST_CONSTANT_BYTES:
            raise Uncapturable
        replay_kernels.write(array := self.scratch(values.shape, values.dtype), values)
        return array

    def report(self, explain: Callable[[list[int]], None], *held: DeviceArray) -> DeviceArray:
        """What `explain` refers to stays in the arena until the end."""
        reports, table = self._captured.reports, self._captured.table
        reports.append((self._step, explain))
        return Arena.nowhere((REPORT_SLOTS,), INT64) if table is None else table[len(reports) - 1]

    def read(self, array: DeviceArray) -> Array:
        self.wait()
        return self._device.to_host(array)

    def wait(self) -> None:
        if self.is_capturing:
            raise Uncapturable


class _Capture(Execution):
    _space: _CaptureSpace

    def __init__(
        self,
        plan: Plan,
        backend: CudaBackend,
        kernels: KernelSource,
        addresses: Mapping[int, int],
        interpreted: set[int],
        arena: Arena,
    ) -> None:
        self.captured = CapturedPlan(dict(addresses))
        inputs = Inputs(plan, backend, cast(Any, None))
        super().__init__(inputs, _CaptureSpace(backend, arena, self.captured), kernels)
        self._arena = arena
        # The positions of the steps that turn out to need the interpreter.
        self.refused: set[int] = set()
        self._runs = list(_runs_of_steps(plan, interpreted))
        inside = {at for steps, _ in self._runs for at in steps}
        outside = [at for at in range(len(plan.steps)) if at not in inside]
        program = plan.program
        self._arguments = {*program.argument_slots, *plan.constants}
        fetched = sum([plan.specs[x].nbytes for x in program.fetch]) if not outside else 0
        self.captured.waits_once = not (
            outside
            or fetched > CHUNK_BYTES
            or plan.work >= _MOST_WORK
            or self._arguments & program.result_slots
        )
        # The slots that must have tensors outside the arena.
        self._wanted = {slot for at in outside for slot in self._uses(at)}
        self._wanted.update(program.keep, program.adopted, [x.slot for x in program.assignments])
        if not self.captured.waits_once:
            self._wanted.update(program.fetch)
        self._interpreted = {slot for at in outside for slot in program.steps[at].outputs}
        # By slot: the argument in `addresses` whose memory it has.
        self._roots = {slot: slot for slot in addresses}

    def record(self, pause: Callable[[], None]) -> CapturedPlan:
        captured, releases, position = self.captured, self._plan.program.releases, 0
        is_measuring = captured.arena is None
        settings = {"allocate": self._arena.empty_in_queue, "skips_launches": is_measuring}
        self._place_arguments()
        for steps, waits in self._runs:
            # A small call may run here, on this thread.
            pause()
            for slot in (slot for at in range(position, steps.start) for slot in releases[at]):
                self._tensors[slot] = None
            with on_this_thread(**settings):
                self._record_stretch(GraphStretch(steps, waits))
            position = steps.stop
        if self._space.commits:
            with on_this_thread(**settings):
                self._record_commit()
        if captured.waits_once:
            captured.downloads = {x: self._alias(x) for x in self._plan.program.fetch}
        self._space.is_capturing = False
        self.clear()
        return captured

    def _uses(self, position: int) -> list[int]:
        checked = self._plan.steps[position]
        if checked is None or checked.uses is None:
            return self._plan.program.steps[position].input_slots
        return [] if position in self._plan.idle else checked.uses

    def _alias(self, slot: int) -> DeviceArray:
        """The same memory, without a say in how long that lasts."""
        array = self._tensors[slot]
        return array_at(array.data.ptr, array.shape, array.dtype)

    def _new(self, slot: int) -> DeviceArray:
        spec = self._plan.specs[slot]
        self._tensors[slot] = self._arena.empty_in_queue(spec.dims, spec.dtype)
        return self._alias(slot)

    def _place_arguments(self) -> None:
        captured, specs = self.captured, self._plan.specs
        for slot, address in captured.addresses.items():
            self._tensors[slot] = array_at(address, specs[slot].dims, specs[slot].dtype)
        used = {slot for steps, _ in self._runs for at in steps for slot in self._uses(at)}
        starts, size = {}, 0
        for slot in sorted((used & self._arguments).difference(captured.addresses)):
            if specs[slot].nbytes > _MOST_PACKED_BYTES:
                captured.homes[slot] = self._new(slot)
            else:
                starts[slot] = size
                size += specs[slot].nbytes + -specs[slot].nbytes % ALIGNMENT
        captured.packed = self._arena.empty_in_queue((size,), BYTE)
        captured.packing = np.zeros(size, BYTE)
        for slot, start in starts.items():
            spec, address = specs[slot], captured.packed.data.ptr + start
            captured.homes[slot] = self._tensors[slot] = array_at(address, spec.dims, spec.dtype)
            captured.packed_values[slot] = np.ndarray(
                spec.size, spec.dtype, captured.packing, start
            )
        captured.shared_arguments = self._arguments & self._wanted

    def _record_stretch(self, stretch: GraphStretch) -> None:
        captured, program = self.captured, self._plan.program
        is_first, first_report = not captured.stretches, len(captured.reports)
        captured.stretches[stretch.steps.start] = stretch
        for slot in (slot for at in stretch.steps for slot in self._uses(at)):
            if slot in self._interpreted and self._tensors[slot] is None:
                stretch.taken.append((slot, self._new(slot)))
        with stretch.graph.capturing():
            if is_first and captured.table is not None:
                set_bytes(captured.table, 0xFF)
            for position in stretch.steps:
                self._record_step(position)
            assert self._space.reports is not None
            self._space.reports.launch_checks()
            if captured.waits_once and stretch.steps.stop == len(program.steps):
                self._check_assignments()
        stretch.reports = slice(first_report, len(captured.reports))
        for slot in (slot for at in stretch.steps for slot in program.steps[at].outputs):
            if slot in self._wanted and slot in self._roots:
                stretch.shared.append((slot, self._roots[slot]))
            elif slot in self._wanted:
                stretch.made.append((slot, self._alias(slot)))
        stretch.made_bytes = sum([array.nbytes for _, array in stretch.made])
        stretch.released = [
            slot
            for at in stretch.steps
            for slot in program.releases[at]
            if slot in self._arguments or slot in self._wanted or slot in self._interpreted
        ]

    def _record_step(self, position: int) -> None:
        step, checked = self._plan.program.steps[position], self._plan.steps[position]
        assert checked is not None
        try:
            self._run_from(position)
        except Exception as error:
            if isinstance(error, Uncompiled) or not THREAD.skips_launches:
                raise
            _log.debug("%s is not captured", step.op.name, exc_info=True)
            self.refused.add(position)
            for slot in step.outputs:
                self._new(slot)
        if checked.way is Way.VIEW or step.is_in_place:
            pairs = zip(step.outputs, step.input_slots, strict=False)
            self._roots.update({slot: self._roots[x] for slot, x in pairs if x in self._roots})

    def _check_assignments(self) -> None:
        """The old values move with every call, so the host looks again at anything not finite."""
        space, reports = self._space, self.captured.reports
        first, step = len(reports), Step(ASSIGN, [], {}, [])
        space.begin(step, [])
        for assignment in self._plan.program.assignments:
            value = self._tensors[assignment.slot]
            if not assignment.is_in_place and value.dtype in FLOATS:
                part("optimizers", "cuda").require_finite(space, value, None)
        reports[first:] = [(step, lambda found: None)] * (len(reports) - first)

    def _record_commit(self) -> None:
        captured = self.captured
        captured.commit, veto = CudaGraph(), self._arena.empty_in_queue((1,), INT64)
        table = Arena.nowhere((1,), INT64) if captured.table is None else captured.table
        with captured.commit.capturing():
            if table.size:
                replay_kernels.find_faults(table, veto)
            with on_this_thread(veto=veto if table.size else None, ignores_veto=False):
                write_all(self._space.commits.values())
                captured.obeys_veto = not THREAD.ignores_veto


def _runs_of_steps(plan: Plan, interpreted: set[int]) -> Iterator[tuple[range, bool]]:
    """The steps of each graph, and whether the host waits before it."""
    work = 0
    for is_interpreted, group in groupby(range(len(plan.steps)), interpreted.__contains__):
        positions = list(group)
        if is_interpreted or len(positions) < _LEAST_STEPS:
            continue
        start, waits = positions[0], False
        for at in positions:
            if at > start and (work >= _MOST_WORK or at - start == _MOST_STEPS):
                yield range(start, at), waits
                start, waits, work = at, work >= _MOST_WORK, work * (work < _MOST_WORK)
            work += checked.work if (checked := plan.steps[at]) else 0
        yield range(start, positions[-1] + 1), waits
