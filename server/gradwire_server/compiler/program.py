"""A program as the engine sees it. Each argument and each output of a step has a numbered slot.

Nothing here depends on sizes, so it is worked out once however a batch's length changes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from types import SimpleNamespace
from typing import Any, TypeAlias

from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import NotFiniteError, RefusedUpdateError, StepError
from gradwire._shared.tensors import Array

# One slot, a list of them for a repeated input, or None for an absent one.
Slots: TypeAlias = int | list[int] | None

_MOST_TENSORS_INLINE = 1024


@dataclass(slots=True)
class Argument:
    """A tensor from outside: resident, a variable, given as `values` or still to be streamed."""

    spec: Spec | None
    # The last value repeats if there are too few.
    values: Array | None = None
    handle: str | None = None
    # The lease that holds it, if that is not the call's.
    lease: str = ""
    variable: str | None = None
    if_missing: Array | None = None
    # Whether each call draws its values.
    is_fresh_seed: bool = False
    # For a function's input: its place in the call, which is the order of streamed bytes.
    turn: int = 0


class Mode(IntEnum):
    """As in state.proto."""

    REPLACE = 0
    CREATE = 1
    CREATE_OR_REPLACE = 2


@dataclass(slots=True)
class Assignment:
    name: str
    slot: int
    mode: Mode
    trainable: bool | None
    # Whether its value is an optimizer's step in place, which checks itself.
    is_in_place: bool = False
    # Whether it may overwrite the variable with an argument as it came, as `load` does.
    is_load: bool = False


class Step:
    __slots__ = (
        "attrs",
        "input_slots",
        "inputs",
        "is_in_place",
        "last_check",
        "number",
        "op",
        "outputs",
        "tensor_slots",
        "where",
    )

    def __init__(
        self,
        op: Op,
        inputs: list[Slots],
        attrs: Mapping[str, Any],
        outputs: Sequence[int],
        number: int | None = None,
        where: str = "",
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.input_slots = [slot for entry in inputs for slot in slots_of(entry)]
        # Those that a kernel takes as tensors.
        self.tensor_slots = self.input_slots
        if op.read_positions:
            taken = [entry for i, entry in enumerate(inputs) if i not in op.read_positions]
            self.tensor_slots = [slot for entry in taken for slot in slots_of(entry)]
        self.attrs = SimpleNamespace(**op.defaults | dict(attrs))
        self.outputs = outputs
        # The position of the caller's step that this is or serves, and words that tell it.
        self.number = number
        self.where = where
        # Whether it writes over the variables that it updates, at the program's end.
        self.is_in_place = False
        # The planner's: the inputs' specs when it last saw the step, and what it found.
        self.last_check: tuple[list[Spec], Any] | None = None

    def gather(self, by_slot: Any) -> list[Any]:
        """The inputs, in the form that the op's rules and kernels take."""
        return [
            by_slot[entry] if type(entry) is int else _gather_list(by_slot, entry)
            for entry in self.inputs
        ]

    def blame(self, error: object) -> StepError:
        if isinstance(error, StepError):
            return error
        kind = RefusedUpdateError if isinstance(error, NotFiniteError) else StepError
        return kind(f"{self.op.name}: {error}{self.where}", self.number)


def slots_of(entry: Slots) -> list[int]:
    return [entry] if isinstance(entry, int) else entry or []


def _gather_list(by_slot: Any, slots: Any) -> list[Any] | None:
    return None if slots is None else [by_slot[slot] for slot in slots]


class Program:
    def __init__(
        self,
        name: str,
        argument_slots: Sequence[int],
        argument_labels: Sequence[str],
        slot_count: int,
        steps: Sequence[Step],
        fetch: Sequence[int],
        keep: Sequence[int],
        tensor_count: int = 0,
        assignments: Sequence[Assignment] = (),
        reads_variables: bool = False,
    ) -> None:
        # What errors call this program: its op, if it has only one.
        self.name = name
        # The slot of each argument, and what errors call it.
        self.argument_slots = argument_slots
        self.argument_labels = argument_labels
        self.slot_count = slot_count
        self.steps = steps
        self.fetch = fetch
        self.keep = keep
        self.assignments = assignments
        self.uses_variables = reads_variables or bool(assignments)
        # How many tensors its request names.
        self.tensor_count = tensor_count
        # Whether a pass over them would hold the event loop up.
        self.is_long = tensor_count > _MOST_TENSORS_INLINE
        # Programs of the same ops share it.
        self.kind = hash(tuple([step.op.name for step in steps]))
        # What a cache that holds the program pays for it, or 0 if it will not be seen again.
        self.cached_bytes = 0

        # For each step, the slots that nothing needs after it.
        self.releases: list[list[int]] = []
        # The slots whose elements may decide a shape, and those whose memory may be kept.
        self.read_slots: set[int] = set()
        self.assigned_slots = {assignment.slot for assignment in assignments}
        self.kept_slots = {*keep, *self.assigned_slots}
        # What must last until the end.
        self.final_slots = {*fetch, *self.kept_slots}
        self.final_slots.update(*(step.input_slots for step in steps if step.is_in_place))
        needed = set(self.final_slots)
        for step in reversed(steps):
            last = {*step.input_slots, *step.outputs} - needed
            needed |= last
            self.releases.append(list(last))
            self._trace_back(step)
        self.releases.reverse()
        self.read_arguments = [
            i for i, slot in enumerate(argument_slots) if slot in self.read_slots
        ]
        self.spare_inputs = self._spare_inputs()

    def _spare_inputs(self) -> dict[Step, list[int]]:
        """For an elementwise step: the results of earlier steps that it is the last to read."""
        given, fetched, spare = set(self.argument_slots), set(self.fetch), {}
        for step, releases in zip(self.steps, self.releases, strict=True):
            if step.op.views and step.input_slots[0] in given:
                given.add(step.outputs[0])
            # A fetched result may go straight to the client's shared memory.
            elif (step.op.formula or step.op.overwrites) and step.outputs[0] not in fetched:
                spare[step] = [x for x in step.input_slots if x in releases and x not in given]
        return spare

    def _trace_back(self, step: Step) -> None:
        op = step.op
        passes_on = op.fold and not op.measures and step.outputs[0] in self.read_slots
        for input, entry in zip(op.inputs, step.inputs, strict=True):
            if passes_on or input.is_read:
                self.read_slots.update(slots_of(entry))
        for slots in (self.kept_slots, self.assigned_slots):
            if op.views and step.outputs[0] in slots:
                slots.add(step.input_slots[0])
