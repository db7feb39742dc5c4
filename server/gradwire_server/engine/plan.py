"""Checks a program before it runs, as far as shapes allow, and works out what it will cost."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gradwire._errors import InvalidArgumentError
from gradwire._tensors import INTEGERS, Array
from gradwire._wire import aligned
from gradwire_server.backends.base import DeviceArray
from gradwire_server.engine.program import Program, Step
from gradwire_server.ops.contract import UNKNOWN, Footprint, Spec

# What the engine spends on any step, and on each tensor named, as if it were this many elements.
_STEP_WORK = 4096
_TENSOR_WORK = 256


@dataclass(frozen=True)
class PlannedStep:
    step: Step
    # False if the check must wait for an earlier step's values.
    checked: bool
    # The slots that nothing needs after this step.
    releases: list[int]


@dataclass(frozen=True)
class Plan:
    program: Program
    steps: list[PlannedStep]
    # The most bytes alive at once, and the bytes fetched, leaving out what only values decide.
    peak_bytes: int
    result_bytes: int
    # The results' share of a shared memory segment.
    aligned_result_bytes: int
    # Elements touched, and whether that figure and the sizes are certain.
    work: int
    certain: bool


def _is_integer_scalar(spec: Spec) -> bool:
    return not spec.shape and spec.dtype in INTEGERS


def spec_of(array: DeviceArray, read: Callable[[DeviceArray], Array]) -> Spec:
    """With its value, if checks look at that. `read` brings it to the host."""
    spec = Spec(array.dtype, array.shape)
    return spec._replace(value=int(read(array))) if _is_integer_scalar(spec) else spec


def make_plan(program: Program, arguments: tuple[tuple[Spec, bool], ...]) -> Plan:
    """Each argument comes with whether it is resident, and so paid for already."""
    specs = {slot: spec for slot, (spec, _) in zip(program.argument_slots, arguments, strict=True)}
    charged = {
        slot: spec.nbytes
        for slot, (spec, resident) in zip(program.argument_slots, arguments, strict=True)
        if not resident
    }
    live = peak = sum(charged.values())
    work = live // 4 + _TENSOR_WORK * program.tensor_count
    steps = []
    for step, releases in zip(program.steps, _last_uses(program), strict=True):
        inputs = [specs.get(slot) for slot in step.input_slots]
        checked = False
        if all(spec and UNKNOWN not in spec.shape for spec in inputs):
            footprint = check(step, specs)
            specs.update(zip(step.outputs, footprint.outputs, strict=True))
            charged.update((slot, specs[slot].nbytes) for slot in step.outputs)
            live += sum(output.nbytes for output in footprint.outputs)
            peak = max(peak, live + footprint.scratch)
            work += work_of(footprint, inputs)
            checked = not any(s and _is_integer_scalar(s) and s.value is None for s in inputs)
        work += _STEP_WORK
        live -= sum(charged.get(slot, 0) for slot in releases)
        steps.append(PlannedStep(step, checked, releases))

    results = [specs[slot].nbytes for slot in program.fetch if slot in specs]
    # Each kept tensor is charged in full, even if it shares its memory with another.
    kept = sum(specs[slot].nbytes for slot in program.keep if slot in specs)
    peak = max(peak, live + kept - sum(charged.get(slot, 0) for slot in set(program.keep)))
    certain = all(planned.checked for planned in steps) and not any(
        UNKNOWN in spec.shape for spec in specs.values()
    )
    work += sum(results) // 4
    return Plan(program, steps, peak, sum(results), sum(map(aligned, results)), work, certain)


def work_of(footprint: Footprint, inputs: Iterable[Spec | None]) -> int:
    return footprint.work + sum(spec.size for spec in (*inputs, *footprint.outputs) if spec)


def check(step: Step, specs: dict[int, Spec]) -> Footprint:
    try:
        return step.op.check(*step.gather(specs), step.attrs)
    except InvalidArgumentError as error:
        raise step.blame(error) from None


def _last_uses(program: Program) -> list[list[int]]:
    needed = {*program.fetch, *program.keep}
    releases = []
    for step in reversed(program.steps):
        last = {*step.input_slots, *step.outputs} - needed
        needed |= last
        releases.append(list(last))
    return releases[::-1]
