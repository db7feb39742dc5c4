"""Fixes a plan's launches and their arguments, once for its shapes. It is for the CPU.

A step whose kernel must see values stays with the interpreter. The others fall into stretches,
which replay.py runs without Python.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.tensors import Array, DType, Shape
from gradwire_server.compiler.checks import Checked, Way, as_array
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Step
from gradwire_server.compiler.references import OWN
from gradwire_server.cpu.recording import StandIn, Unrecordable, record
from gradwire_server.device.compiling import Uncompiled
from gradwire_server.ops.shapes.kernels import copy
from gradwire_server.runtime.inspection import KernelSource
from gradwire_server.runtime.linking import MOMENTS, Bound, BoundStep, Buffer, link

_log = logging.getLogger(__name__)


class Binder:
    """It is also the Workspace that the kernels are recorded with."""

    kind = "cpu"
    _spare: StandIn | None

    def __init__(
        self, plan: Plan, kernels: KernelSource, workers: int, steady: Collection[int] = ()
    ) -> None:
        """For a loop's body, the `steady` slots are the same in every turn."""
        self._plan, self._kernels, self.workers = plan, kernels, workers
        self._steady = set(steady)
        self._buffers: list[Buffer] = []
        # By slot.
        self._numbers: dict[int, int] = {}
        self._origins: dict[int, int] = {}
        # None for a step that is left to the interpreter.
        self._steps: list[BoundStep | None] = []
        self._first_of_stretch = 0
        program = plan.program
        self._positions = {x: at for at, step in enumerate(program.steps) for x in step.outputs}
        self._last_uses = {x: at for at, slots in enumerate(program.releases) for x in slots}
        self._escaping = _escaping_slots(plan)

    def bind(self, pause: Callable[[], None]) -> Bound:
        """It may raise Uncompiled, and can then be called again."""
        plan = self._plan
        while (position := len(self._steps)) < len(plan.steps):
            pause()
            self._steps.append(self._try(plan.program.steps[position], plan.steps[position]))
            if self._steps[-1] is None:
                self._first_of_stretch = position + 1
        return link(plan, self._steps, self._buffers, self._numbers, self._origins)

    def _try(self, step: Step, checked: Checked | None) -> BoundStep | None:
        if checked is None or _is_late(step, checked) or self._plan.program.is_derived(step):
            return None
        self._now = MOMENTS * len(self._steps)
        self._step, self._outputs, self._bound = step, checked.outputs, BoundStep([], [])
        self._launches, self._spare = self._bound.launches, None
        if len(self._steps) in self._plan.idle:
            return self._bound
        before = len(self._buffers)
        try:
            self._record(step, checked)
            return self._bound
        except Exception as error:
            for buffer in self._buffers[before:]:
                if buffer.is_taken and buffer.slot is not None:
                    del self._numbers[buffer.slot]
            del self._buffers[before:]
            if isinstance(error, Uncompiled):
                raise
            _log.debug("%s is not replayed", step.op.name, exc_info=True)
            return None

    def _record(self, step: Step, checked: Checked) -> None:
        tensors = {slot: self._tensor(slot) for slot in checked.uses or ()}
        first_own, sources = len(self._buffers), step.input_slots
        if checked.way is Way.VIEW:
            return self._share(step.outputs[0], sources[0])
        if checked.way is Way.FOLDED:
            outputs = [self.upload(as_array(spec)) for spec in checked.outputs]
        elif checked.way is Way.COPY:
            outputs = [self.changeable(tensors[sources[0]], 0)]
        else:
            self._spare = self._spare_input(step, tensors)
            inputs = step.gather(dict.fromkeys(sources) | tensors)
            for position, elements in checked.read:
                inputs[position] = elements
            outputs = self._kernels(checked.kernel)(self, *inputs, step.attrs)
        if step.is_in_place:
            for buffer in self._buffers[first_own:]:
                buffer.last = _end_of(len(self._plan.steps))
            for slot, source in zip(step.outputs, sources, strict=False):
                self._share(slot, source)
            return None
        numbers = [output.whole_buffer() for output in outputs]
        for number, output, spec in zip(numbers, outputs, checked.outputs, strict=True):
            is_own = number >= first_own or output is self._spare
            is_whole = self._buffers[number].size == spec.nbytes
            if not (is_own and is_whole and numbers.count(number) == 1):
                raise Unrecordable
        for slot, number in zip(step.outputs, numbers, strict=True):
            if number >= first_own:
                self._buffers[number].slot = slot
            self._hold(slot, number)
        return None

    def _tensor(self, slot: int) -> StandIn:
        spec = self._plan.specs[slot]
        if slot not in self._numbers:
            self._numbers[slot] = len(self._buffers)
            self._buffers.append(Buffer(spec.nbytes, self._now, 0, slot, is_taken=True))
        return StandIn.of_buffer(self._numbers[slot], spec.dims, spec.dtype)

    def _share(self, slot: int, source: int) -> None:
        self._hold(slot, self._numbers[source])
        is_near = self._positions.get(source, -1) >= self._first_of_stretch
        self._origins[slot] = self._origins.get(source, source) if is_near else source

    def _hold(self, slot: int, number: int) -> None:
        self._numbers[slot], buffer = number, self._buffers[number]
        buffer.last = max(buffer.last, _end_of(self._last_uses.get(slot, len(self._plan.steps))))
        buffer.escapes |= slot in self._escaping

    def _spare_input(self, step: Step, tensors: dict[int, StandIn]) -> StandIn | None:
        """An input in the arena that the step may write its first output over."""
        numbers = [self._numbers[slot] for slot in tensors]
        for slot in self._plan.program.spare_inputs.get(step, ()):
            buffer = self._buffers[self._numbers[slot]] if slot in tensors else None
            if (
                buffer is not None
                and buffer.last == _end_of(len(self._steps))
                and not (buffer.is_taken or buffer.escapes or step.outputs[0] in self._escaping)
                and (tensors[slot].dtype, tensors[slot].shape) == self._outputs[0][:2]
                and numbers.count(self._numbers[slot]) == 1
            ):
                return tensors[slot]
        return None

    def result(self, index: int = 0) -> StandIn:
        if index == 0 and self._spare is not None:
            return self._spare
        return self.scratch(self._outputs[index].dims, self._outputs[index].dtype)

    def output(self, shape: Shape, dtype: DType, index: int = 0) -> StandIn:
        return self.scratch(shape, dtype)

    def scratch(self, shape: Shape, dtype: DType) -> StandIn:
        array = StandIn.of_buffer(len(self._buffers), shape, dtype)
        self._buffers.append(Buffer(array.nbytes, self._now, _end_of(len(self._steps))))
        return array

    @contextmanager
    def scratch_scope(self) -> Iterator[None]:
        first = len(self._buffers)
        yield
        for buffer in self._buffers[first:]:
            if not buffer.lasts:
                buffer.last = min(buffer.last, self._now)
        self._now += 1

    def stays(self, array: Any) -> bool:
        if not self._steady or type(array) is not StandIn:
            return False
        buffer = self._buffers[array.buffer]
        return buffer.is_taken and buffer.slot in self._steady

    @contextmanager
    def once(self) -> Iterator[None]:
        """A body updates nothing, so the table of commits is free for these launches."""
        first, self._launches = len(self._buffers), self._bound.commits
        yield
        self._launches = self._bound.launches
        for buffer in self._buffers[first:]:
            buffer.first, buffer.last, buffer.lasts = 0, _end_of(len(self._plan.steps)), True

    def upload(self, values: Array) -> Any:
        constant = np.array(values)
        constant.flags.writeable = False
        return copy(self, constant, self.scratch(values.shape, values.dtype))

    def changeable(self, input: StandIn, index: int) -> Any:
        return input if self._step.is_in_place else copy(self, input, self.result(index))

    def commit(self, change: Callable[[], None]) -> None:
        if self._step.is_in_place:
            self._launches = self._bound.commits
        change()
        self._launches = self._bound.launches

    def launch(self, size: int, step: int, kernel: Callable[..., Any], *arguments: Any) -> None:
        if size > 0:
            self._launches.append(record(size, step, kernel, arguments))

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise Unrecordable

    charge = read = report = wait = parallel = table = _refuse


def _end_of(position: int) -> int:
    return MOMENTS * (position + 1) - 1


def _is_late(step: Step, checked: Checked) -> bool:
    """Whether only the run can tell what memory its outputs take."""
    is_open = any(None in spec.shape for spec in checked.outputs)
    return is_open or step.op is OWN or isinstance(step.op, LoopOp)


def _escaping_slots(plan: Plan) -> set[int]:
    """Those whose memory is a result's, or that the interpreter may take a view of."""
    # A save that is running needs to know which rows change.
    slots = {*plan.program.result_slots, *plan.program.row_updates.values()}
    for step, checked in zip(plan.program.steps[::-1], plan.steps[::-1], strict=True):
        if step.op.views and (
            checked is None
            or _is_late(step, checked)
            or (checked.way is Way.VIEW and step.outputs[0] in slots)
        ):
            slots.add(step.input_slots[0])
    return slots
