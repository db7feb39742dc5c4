"""Checks a program before it runs, as far as shapes allow, and works out what it will cost."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.spec import MOST_KNOWN_VALUES, Spec, UnknownRankError
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INTEGERS, Array, DType
from gradwire._shared.wire import aligned
from gradwire_server.compiler.ledger import Ledger
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.references import COPY, OWN

# What the engine spends on any step, and on each tensor named, as if it were this many elements.
_STEP_WORK = 4096
_TENSOR_WORK = 256

# Each argument's spec, and whether it is resident, and so paid for already.
Signature: TypeAlias = tuple[tuple[Spec, bool], ...]


class Way(Enum):
    KERNEL = auto()
    # The output is the first input, reshaped.
    VIEW = auto()
    # The shape rule has given the outputs' elements.
    FOLDED = auto()
    # The output is the first input, in memory of its own.
    COPY = auto()


class Checked(NamedTuple):
    """A step, once its inputs' shapes and the elements that it reads are known."""

    way: Way
    outputs: list[Spec]
    # The op's name, and the dtype that it works in.
    kernel: tuple[str, DType]
    # The inputs that a kernel takes as tuples, by position.
    read: list[tuple[int, tuple[Any, ...]]]
    scratch: int
    work: int
    # The slots whose tensors it needs, or None if the run must check it again.
    uses: list[int] | None


@dataclass
class Plan:
    program: Program
    # None for a step whose check must wait for an earlier step's values.
    steps: list[Checked | None]
    specs: dict[int, Spec]
    # The slots whose elements are known, and that no kernel and no caller needs.
    unneeded: set[int]
    # The positions of the steps that give only such slots.
    idle: set[int]
    # The most bytes alive at once, and the bytes fetched, leaving out what only values decide.
    peak_bytes: int
    result_bytes: int
    # The results' share of a region of shared memory.
    aligned_result_bytes: int
    # Elements touched, and whether that figure and the sizes are certain.
    work: int
    certain: bool
    # What an earlier call on this plan turned out to need, and could not wait for.
    wanted_bytes: int = 0


def is_readable(spec: Spec) -> bool:
    """Whether a shape rule could use its elements."""
    return spec.size <= (MOST_KNOWN_VALUES if spec.dtype in INTEGERS else 1)


def with_values(spec: Spec, values: Array) -> Spec:
    """The last value repeats if there are too few."""
    given = values.ravel().tolist()
    return Spec(spec.dtype, spec.shape, (*given, *given[-1:] * (spec.size - len(given))))


def as_array(spec: Spec) -> Array:
    return np.array(spec.values, spec.dtype).reshape(spec.dims)


def make_plan(program: Program, arguments: Signature) -> Plan:
    specs, ledger = {}, Ledger()
    for slot, (spec, resident) in zip(program.argument_slots, arguments, strict=True):
        specs[slot] = spec
        if not resident:
            ledger.add(slot, spec.nbytes)
    peak, work = ledger.used, ledger.used // 4 + _TENSOR_WORK * program.tensor_count
    steps: list[Checked | None] = []
    needed = set(program.final_slots)
    for step, releases in zip(program.steps, program.releases, strict=True):
        found = _try_check(step, specs)
        if found is not None:
            specs.update(zip(step.outputs, found.outputs, strict=True))
            if shares_memory(step, found, ledger):
                for slot, source in zip(step.outputs, step.input_slots, strict=False):
                    ledger.share(slot, source)
            else:
                for slot, output in zip(step.outputs, found.outputs, strict=True):
                    ledger.add(slot, output.nbytes)
            peak, work = max(peak, ledger.used + found.scratch), work + found.work
        if found is None or found.uses is None:
            steps.append(None)
            needed.update(step.input_slots)
        else:
            steps.append(found)
            needed.update(found.uses)
        work += _STEP_WORK
        for slot in releases:
            ledger.drop(slot)

    results = [specs[slot].nbytes for slot in program.fetch if slot in specs]
    # Each kept tensor is charged in full, even if it shares its memory with another.
    kept = sum(specs[slot].nbytes for slot in program.keep if slot in specs)
    peak = max(peak, ledger.used + kept - ledger.bytes_of(program.keep))
    certain = None not in steps and not any(None in spec.shape for spec in specs.values())
    unneeded = {slot for slot in specs.keys() - needed if specs[slot].has_all_values}
    idle = {i for i, x in enumerate(program.steps) if steps[i] and unneeded.issuperset(x.outputs)}
    sizes = peak, sum(results), sum(map(aligned, results))
    return Plan(program, steps, specs, unneeded, idle, *sizes, work + sum(results) // 4, certain)


def shares_memory(step: Step, checked: Checked, ledger: Ledger) -> bool:
    """Whether each output has the memory of the input at its own position."""
    if step.op is OWN:
        return ledger.holders(step.input_slots[0]) > 0
    return checked.way is Way.VIEW or step.is_in_place


def check(step: Step, specs: dict[int, Spec]) -> Checked:
    """A new batch length changes no dtype, and leaves many steps as they were last time."""
    tensors = [specs[slot] for slot in step.input_slots]
    if (last := step.last_check) is not None and last[0] == tensors:
        checked: Checked = last[1]
        return checked
    op, inputs, attrs = step.op, step.gather(specs), vars(step.attrs)
    use = op.use(inputs, attrs)
    if last is not None and [x.dtype for x in last[0]] == [x.dtype for x in tensors]:
        outputs = op.sized(use, [output.dtype for output in last[1].outputs])
        kernel = last[1].kernel
    else:
        outputs, dtype = op.sized(use, op.typed(inputs, attrs)), op.value_dtype(inputs)
        kernel = op.name, outputs[0].dtype if dtype is None else dtype
    known = not [spec for spec in tensors if None in spec.shape]
    read = [(i, inputs[i].elements) for i in op.read_positions if inputs[i] is not None]
    way, scratch, work = _way(op, tensors[0], outputs, known), 0, 0
    if way is Way.COPY:
        work = 2 * tensors[0].size
    elif way is Way.KERNEL:
        scratch, work = op.cost(use) if op.cost and known else (0, 0)
        if step.is_in_place:
            # Of a table, it touches only the rows that the gradient has.
            work += (1 + 2 * op.updates) * sum([spec.size for spec in tensors[op.updates :]])
        else:
            work += sum([spec.size for spec in (*tensors, *outputs)])
            work -= sum([inputs[position].size for position in op.indexed_positions])
    uses = None
    if known and not any(None in elements for _, elements in read):
        uses = [] if way is Way.FOLDED else step.tensor_slots
    checked = Checked(way, outputs, kernel, read, scratch, work, uses)
    step.last_check = tensors, checked
    return checked


def _way(op: Op, first: Spec, outputs: list[Spec], known: bool) -> Way:
    if all(output.has_all_values for output in outputs):
        return Way.FOLDED
    if op is COPY or op is OWN:
        return Way.COPY
    if op.views and known and None not in (output := outputs[0]).shape:
        return Way.VIEW if (first.dtype, first.size) == (output.dtype, output.size) else Way.KERNEL
    return Way.KERNEL


def _try_check(step: Step, specs: dict[int, Spec]) -> Checked | None:
    if not all(map(specs.__contains__, step.input_slots)):
        return None
    try:
        return check(step, specs)
    except UnknownRankError:
        return None
    except InvalidArgumentError as error:
        raise step.blame(error) from None
