"""A program for one set of shapes: how each step runs, and what the whole will cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.wire import aligned
from gradwire_server.compiler.checks import Checked, Way, try_check
from gradwire_server.compiler.ledger import Ledger
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.references import OWN

# What the engine spends on any step, and on each tensor named, as if it were this many elements.
_STEP_WORK = 4096
_TENSOR_WORK = 256

# Each argument's spec, and whether it is resident, and so paid for already.
Signature: TypeAlias = tuple[tuple[Spec, bool], ...]


@dataclass
class Plan:
    program: Program
    # None for a step whose check must wait for an earlier step's values.
    steps: list[Checked | None]
    specs: dict[int, Spec]
    # The program's constants that a kernel or the caller needs as tensors.
    constants: list[int]
    # The slots whose elements are known, and that no kernel and no caller needs.
    unneeded: set[int]
    # The positions of the steps that give only such slots.
    idle: set[int]
    # The most bytes alive at once, and the bytes fetched, leaving out what only values decide.
    peak_bytes: int
    result_bytes: int
    # The results' share of a segment of shared memory.
    aligned_result_bytes: int
    # Elements touched, and whether that figure and the sizes are certain.
    work: int
    certain: bool
    # What an earlier call on this plan turned out to need, and could not wait for.
    wanted_bytes: int = 0
    # The runtime's: how many calls have begun on this plan, and its launches once they are bound.
    runs: int = 0
    bound: Any = None
    # For its loops: who plans their bodies, and whether every step must stay apart there too.
    compiler: Any = None
    is_as_sent: bool = False
    # The runtime's: how each loop last ran, and for which specs.
    loops: dict[Step, Any] = field(default_factory=dict)
    # The runtime's, if it is a loop's body: its steps as formulas on single numbers, and its
    # launches for many turns. Each is False where the body does not allow it.
    tape: Any = None
    bound_for_turns: Any = None


def make_plan(program: Program, arguments: Signature, known: Mapping[int, Spec] = {}) -> Plan:
    """`known` has the program's constants."""
    specs, ledger = (
        {slot: known[slot] for slot in (program.constant_slots if known else ())},
        Ledger(),
    )
    constants = list(specs)
    for slot, (spec, resident) in zip(program.argument_slots, arguments, strict=True):
        specs[slot] = spec
        if not resident:
            ledger.add(slot, spec.nbytes)
    peak, work = ledger.used, ledger.used // 4 + _TENSOR_WORK * program.tensor_count
    steps: list[Checked | None] = []
    needed = set(program.final_slots)
    for step, releases in zip(program.steps, program.releases, strict=True):
        found = try_check(step, specs)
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
    uploaded = [slot for slot in constants if slot in needed]
    peak += sum([specs[slot].nbytes for slot in uploaded])
    costs = peak, sum(results), sum(map(aligned, results)), work + sum(results) // 4
    return Plan(program, steps, specs, uploaded, unneeded, idle, *costs, certain)


def shares_memory(step: Step, checked: Checked, ledger: Ledger) -> bool:
    """Whether each output has the memory of the input at its own position."""
    if step.op is OWN:
        return ledger.holders(step.input_slots[0]) > 0
    return checked.way is Way.VIEW or step.is_in_place
