"""Runs one planned program, step by step."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any

from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import DeviceLostError, InvalidArgumentError
from gradwire_server.compiler.checks import Checked, Way, as_array, check, is_readable, with_values
from gradwire_server.compiler.plan import shares_memory
from gradwire_server.compiler.program import Step
from gradwire_server.compiler.references import ASSIGN
from gradwire_server.device.batching import write_all
from gradwire_server.device.interface import DeviceArray
from gradwire_server.ops import part
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.inspection import Inspector, KernelSource
from gradwire_server.runtime.workspace import CallWorkspace

_log = logging.getLogger(__name__)

# A smaller output is quicker to allocate than to find a place for.
_LEAST_SPARE_BYTES = 64 << 10


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Half an update must be neither served nor saved, so a failure ends the server."""
    try:
        yield
    except DeviceLostError:
        raise
    except Exception:
        _log.exception("an update failed halfway")
        raise DeviceLostError("an update failed halfway") from None


class Execution:
    # Whether `advance` has left the steps to `commit`, which may then raise their faults.
    runs_at_commit = False

    def __init__(
        self,
        inputs: Inputs,
        space: CallWorkspace,
        kernels: KernelSource,
        inspector: Inspector | None = None,
    ) -> None:
        self._plan = inputs.plan
        self._inputs = inputs
        self._space = space
        self._kernels = kernels
        self._inspector = inspector
        self._tensors: list[DeviceArray] = [None] * self._plan.program.slot_count
        # What has become known during the run.
        self._late_specs: dict[int, Spec] = {}
        self._next_step = 0

    def advance(self) -> None:
        """Runs to the end, or raises Shortfall, Outgrown or Uncompiled and can be called again."""
        space, program = self._space, self._plan.program
        with self._queueing():
            self._take_inputs()
            self._begin()
            while self._next_step < len(program.steps):
                self._next_step = self._run_from(self._next_step)
            space.wait()
            self._charge_kept()

    def require_finite(self, changes: list[tuple[str, DeviceArray, DeviceArray | None]]) -> None:
        """Each is a variable's name, its next value, and its present one if it has any."""
        space = self._space
        with self._queueing():
            for name, value, old in changes:
                step = Step(ASSIGN, [], {}, [], where=f" (the variable {name!r:.300})")
                space.begin(step, [])
                try:
                    part("optimizers", space.kind).require_finite(space, value, old)
                except InvalidArgumentError as error:
                    raise step.blame(error) from None
            space.wait()

    def require_wanted(self) -> None:
        self._space.require_wanted()

    def commit(self) -> None:
        """Runs the updates in place. No caller can stop them."""
        self._space.ignore_cancellation()
        with all_or_nothing():
            self._write()

    def fetched(self) -> list[DeviceArray]:
        return self.tensors(self._plan.program.fetch)

    def tensors(self, slots: Any) -> list[DeviceArray]:
        return [self._tensors[slot] for slot in slots]

    def clear(self) -> None:
        self._tensors.clear()
        self._space.commits.clear()
        self._space.tables.clear()

    def _begin(self) -> None:
        """For a replay to get ready. The call's arguments are in place."""

    def _run_from(self, position: int) -> int:
        """Runs one step or more, and gives the position of the next."""
        plan, step = self._plan, self._plan.program.steps[position]
        if position not in plan.idle:
            self._space.pause()
            is_derived = plan.program.derived and plan.program.is_derived(step)
            (self._derive if is_derived else self._run)(step, plan.steps[position])
        for slot in plan.program.releases[position]:
            self._tensors[slot] = None
            self._space.ledger.drop(slot)
        return position + 1

    def _write(self) -> None:
        space = self._space
        if self._inspector is None:
            write_all(space.commits.values())
        else:
            for step, change in space.commits.items():
                started = perf_counter()
                change()
                space.backend.synchronize()
                self._inspector.count(step, perf_counter() - started)
        if space.commits:
            space.backend.synchronize()

    def _charge_kept(self) -> None:
        space, slots = self._space, self._plan.program.keep
        if slots:
            kept = sum([self._tensors[slot].nbytes for slot in slots])
            space.require(space.ledger.used + kept - space.ledger.bytes_of(slots))

    @contextmanager
    def _queueing(self) -> Iterator[None]:
        self._space.backend.begin_queueing()
        try:
            yield
        except BaseException:
            # An earlier step's fault comes first, and may be this one's cause.
            self._space.wait()
            raise
        finally:
            self._space.backend.end_queueing()

    def _take_inputs(self) -> None:
        inputs, backend = self._inputs, self._space.backend
        if inputs.mark is not None:
            backend.follow(inputs.mark)
        while inputs.pending:
            slot, (spec, values) = inputs.pending.popitem()
            inputs.owned[slot] = array = backend.empty_in_queue(spec.dims, spec.dtype)
            if values.size:
                backend.fill(array, values)
        for slot, array in inputs.resident.items():
            self._tensors[slot] = array
        for slot, array in inputs.owned.items():
            self._tensors[slot] = array
            self._space.ledger.add(slot, array.nbytes)
        inputs.clear()

    def _run(self, step: Step, checked: Checked | None) -> None:
        space, tensors = self._space, self._tensors
        try:
            checked = checked or self._check_late(step)
            space.begin(step, checked.outputs)
            if shares_memory(step, checked, space.ledger):
                self._run_without_memory(step, checked)
                return
            if (spare := self._spare_input(step, checked)) is not None:
                self._run_over(spare, step, checked)
                return
            if checked.way is Way.FOLDED:
                if self._plan.unneeded.issuperset(step.outputs):
                    return
                outputs = [space.upload(as_array(spec)) for spec in checked.outputs]
            elif checked.way is Way.COPY:
                outputs = [space.changeable(tensors[step.input_slots[0]], 0)]
            else:
                outputs = self._compute(step, checked)
        except InvalidArgumentError as error:
            raise step.blame(error) from None
        for slot, array in zip(step.outputs, outputs, strict=True):
            tensors[slot] = array
            space.ledger.add(slot, array.nbytes)
        if space.reports is not None:
            space.reports.hear_if_costly()

    def _derive(self, step: Step, checked: Checked | None) -> None:
        variable_slot, recipe = self._plan.program.derived[slot := step.outputs[0]]
        derived = self._inputs.derived.get(variable_slot)
        if derived is not None and recipe in derived.by_recipe:
            self._tensors[slot] = derived.by_recipe[recipe]
            return
        self._run(step, checked)
        if derived is not None and derived.memory.try_take(self._tensors[slot]):
            derived.by_recipe[recipe] = self._tensors[slot]
            # It is the call's no longer, so no step may write over it.
            self._space.ledger.drop(slot)

    def _run_without_memory(self, step: Step, checked: Checked) -> None:
        space, tensors = self._space, self._tensors
        if step.is_in_place:
            self._compute(step, checked)
            space.hold_scratch()
        for slot, source, spec in zip(
            step.outputs, step.input_slots, checked.outputs, strict=False
        ):
            array = tensors[source]
            tensors[slot] = array if array.shape == spec.shape else array.reshape(spec.shape)
            space.ledger.share(slot, source)

    def _spare_input(self, step: Step, checked: Checked) -> int | None:
        """Only the CPU's elementwise loop may write where it reads."""
        space = self._space
        for slot in self._plan.program.spare_inputs.get(step, ()):
            array = self._tensors[slot]
            if (
                array is not None
                and array.nbytes >= _LEAST_SPARE_BYTES
                and (array.dtype, array.shape) == checked.outputs[0][:2]
                and space.ledger.holders(slot) == 1
                and space.backend.on_host
                and not (self._inspector and self._inspector.checks_numerics)
            ):
                return slot
        return None

    def _run_over(self, spare: int, step: Step, checked: Checked) -> None:
        self._space.spare = self._tensors[spare]
        try:
            self._tensors[step.outputs[0]], *others = self._compute(step, checked)
        finally:
            self._space.spare = None
        self._space.ledger.share(step.outputs[0], spare)
        for slot, array in zip(step.outputs[1:], others, strict=True):
            self._tensors[slot] = array
            self._space.ledger.add(slot, array.nbytes)

    def _compute(self, step: Step, checked: Checked) -> Any:
        if isinstance(step.op, LoopOp):
            compute = partial(self._run_loop, step)
        else:
            kernel, inputs = self._kernels(checked.kernel), step.gather(self._tensors)
            for position, elements in checked.read:
                inputs[position] = elements
            compute = partial(kernel, self._space, *inputs, step.attrs)
        if self._inspector is None:
            return compute()
        return self._inspector.run(self._space, step, compute, self._tensors, self._kernels)

    def _run_loop(self, step: Step) -> list[DeviceArray]:
        checks_numerics = bool(self._inspector and self._inspector.checks_numerics)
        setting = self._space, self._kernels, self._plan, checks_numerics
        read = {step.input_slots[0], *step.read_constants()}
        specs = {slot: self._spec(slot, slot in read) for slot in step.input_slots}
        return self._space.run_loop(setting, step, specs, self._tensors)

    def _check_late(self, step: Step) -> Checked:
        pairs = zip(step.op.inputs, step.inputs, strict=True)
        read = {entry for input, entry in pairs if input.is_read}
        checked = check(step, {slot: self._spec(slot, slot in read) for slot in step.input_slots})
        self._space.spend(checked.work)
        self._late_specs.update(zip(step.outputs, checked.outputs, strict=True))
        return checked

    def _spec(self, slot: int, is_read: bool) -> Spec:
        known = self._late_specs.get(slot) or self._plan.specs.get(slot)
        if known is not None and known.has_all_values:
            return known
        array = self._tensors[slot]
        spec = Spec(array.dtype, array.shape)
        if is_read and is_readable(spec):
            spec = self._late_specs[slot] = with_values(spec, self._space.read(array))
        return spec
