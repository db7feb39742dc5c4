"""A program as the server sees it. Each argument and each output of a step has a numbered slot.

A program is never changed: a pass gives a new one, and a slot stands for the same tensor in both.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import NotFiniteError, RefusedUpdateError, StepError
from gradwire._shared.tensors import Array, DType
from gradwire.v1.state_pb2 import TableSettings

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


@dataclass(frozen=True, slots=True)
class Assignment:
    name: str
    slot: int
    mode: Mode
    trainable: bool | None
    # Whether its value is an optimizer's step in place, which checks itself.
    is_in_place: bool = False
    # Whether it may overwrite the variable with an argument as it came, as `load` does.
    is_load: bool = False
    # Set if it makes or replaces a keyed table.
    table: TableSettings | None = None


class TableUse(NamedTuple):
    """What a program takes a keyed table for."""

    dtype: DType
    dim: int
    # By suffix: what an optimizer's state starts as.
    first_state: dict[str, float]


class Derivation(NamedTuple):
    """How a tensor follows from one variable alone."""

    variable_slot: int
    how: tuple[Hashable, ...]


class Label(NamedTuple):
    """As in service.proto."""

    text: str
    steps: Sequence[int]
    gradient_steps: Sequence[int]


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
        "parts",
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
        parts: Sequence["Step"] = (),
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
        # The caller's steps that it does the work of, if a pass has made it out of them.
        self.parts = parts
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

    def read_constants(self) -> list[int]:
        """For a loop: those whose elements may decide a shape in its body, or in a source's."""
        constants, earlier = map(slots_of, self.inputs[3:])
        groups, remaining = [(self.attrs.body, constants)], iter(earlier)
        groups += [(x.body, x.taken_from(remaining)[-1]) for x in self.attrs.sources]
        return [
            slots[at - first]
            for body, slots in groups
            for at in body.read_arguments
            if at >= (first := len(body.program.argument_slots) - len(slots))
        ]

    def renamed(self, aliases: Mapping[int, int]) -> "Step":
        """The same step, reading each of these slots' tensors from another."""
        if not any(map(aliases.__contains__, self.input_slots)):
            return self
        inputs: list[Any] = [
            [aliases.get(x, x) for x in entry] if type(entry) is list else aliases.get(entry, entry)  # type: ignore[arg-type]
            for entry in self.inputs
        ]
        rest = self.outputs, self.number, self.where, self.parts
        return Step(self.op, inputs, vars(self.attrs), *rest)

    def blame(self, error: object) -> StepError:
        if isinstance(error, StepError):
            return error
        kind = RefusedUpdateError if isinstance(error, NotFiniteError) else StepError
        sent = self.parts[0] if self.parts else self
        return kind(f"{sent.op.name}: {error}{self.where}", self.number)


def slots_of(entry: Slots) -> list[int]:
    return [entry] if isinstance(entry, int) else entry or []


def _gather_list(by_slot: Any, slots: Any) -> list[Any] | None:
    return None if slots is None else [by_slot[slot] for slot in slots]


@dataclass(eq=False)
class Program:
    # What errors call this program: its op, if it has only one.
    name: str
    # The slot of each argument, and what errors call it.
    argument_slots: Sequence[int]
    argument_labels: Sequence[str]
    slot_count: int
    steps: Sequence[Step]
    fetch: Sequence[int]
    keep: Sequence[int]
    # How many tensors its request names.
    tensor_count: int = 0
    assignments: Sequence[Assignment] = ()
    # The names of the arguments that are variables, by slot.
    variables: Mapping[int, str] = field(default_factory=dict)
    # The keyed tables that its steps read, by name.
    tables: Mapping[str, TableUse] = field(default_factory=dict)
    # Arguments that outlive the call, and may then be changed in place.
    adopted: Sequence[int] = ()
    # By slot: the tensors that are kept with their variables from call to call.
    derived: Mapping[int, Derivation] = field(default_factory=dict)
    # Stands for it in a cache's keys, without keeping it alive.
    token: object = field(default_factory=object, init=False)
    # For profiles: the op of each of the caller's steps, and what the caller calls them.
    sent_ops: Sequence[str] = ()
    labels: Sequence[Label] = ()
    # What a cache that holds the program pays for it, or 0 if it will not be seen again.
    cached_bytes: int = 0

    def with_steps(self, steps: Sequence[Step], aliases: Mapping[int, int] = {}) -> "Program":
        """Each result among the `aliases` is taken from another slot."""
        return replace(
            self,
            steps=steps,
            fetch=[aliases.get(slot, slot) for slot in self.fetch],
            keep=[aliases.get(slot, slot) for slot in self.keep],
            assignments=[
                replace(x, slot=aliases[x.slot]) if x.slot in aliases else x
                for x in self.assignments
            ],
        )

    @property
    def uses_variables(self) -> bool:
        return bool(self.variables or self.tables or self.assignments)

    @property
    def is_long(self) -> bool:
        """Whether a walk over its tensors would hold the event loop up."""
        return self.tensor_count > _MOST_TENSORS_INLINE

    @cached_property
    def kind(self) -> int:
        """Programs of the same ops share it."""
        return hash(tuple([step.op.name for step in self.steps]))

    @cached_property
    def step_kinds(self) -> list[int]:
        """A number for each step, the same for those that differ only in their slots."""
        numbers: dict[Hashable, int] = {}
        kinds = (
            (x.op, x.is_in_place, *vars(x.attrs).values(), *(len(slots_of(y)) for y in x.inputs))
            for x in self.steps
        )
        return [numbers.setdefault(kind, len(numbers)) for kind in kinds]

    @cached_property
    def makers(self) -> dict[int, Step]:
        """The step that gives each slot."""
        return {slot: step for step in self.steps for slot in step.outputs}

    @cached_property
    def readers(self) -> dict[int, list[Step]]:
        """The steps that take each slot, in order, and each once."""
        readers: dict[int, list[Step]] = defaultdict(list)
        for step in self.steps:
            for slot in dict.fromkeys(step.input_slots):
                readers[slot].append(step)
        return dict(readers)

    @cached_property
    def result_slots(self) -> set[int]:
        """What is fetched, kept or assigned."""
        return {*self.fetch, *self.keep, *self.adopted, *(x.slot for x in self.assignments)}

    @cached_property
    def final_slots(self) -> set[int]:
        """What must last until the end."""
        return self.result_slots.union(*(x.input_slots for x in self.steps if x.is_in_place))

    @cached_property
    def row_updates(self) -> dict[str, int]:
        """For each variable that is updated sparsely and in place: the slot of the indices."""
        return {
            self.variables[slot]: indices
            for step in self.steps
            if step.is_in_place and isinstance(indices := step.inputs[step.op.updates + 2], int)
            for slot in step.input_slots[: step.op.updates]
            if slot in self.variables
        }

    @cached_property
    def constant_slots(self) -> list[int]:
        """Those that no step gives and no caller sends, since their elements follow from shapes."""
        used = self.result_slots.union(*(step.input_slots for step in self.steps))
        return list(used.difference(self.argument_slots, *(step.outputs for step in self.steps)))

    @cached_property
    def assigned_slots(self) -> set[int]:
        """Those whose memory may become a variable's."""
        return self.with_viewed({*self.adopted, *(x.slot for x in self.assignments)})

    @cached_property
    def kept_slots(self) -> set[int]:
        """Those whose memory may outlive the call."""
        return self.with_viewed({*self.keep}) | self.assigned_slots

    @cached_property
    def releases(self) -> list[list[int]]:
        """For each step, the slots that nothing needs after it."""
        needed, releases = set(self.final_slots), []
        for step in reversed(self.steps):
            last = {*step.input_slots, *step.outputs} - needed
            needed |= last
            releases.append(list(last))
        return releases[::-1]

    @cached_property
    def read_arguments(self) -> list[int]:
        """The positions of those whose elements may decide a shape."""
        read: set[int] = set()
        for step in reversed(self.steps):
            op = step.op
            if op.fold and not op.measures and step.outputs[0] in read:
                read.update(step.input_slots)
            for position in op.read_positions:
                read.update(slots_of(step.inputs[position]))
            if isinstance(op, LoopOp):
                read.update(step.read_constants())
        return [i for i, slot in enumerate(self.argument_slots) if slot in read]

    @cached_property
    def spare_inputs(self) -> dict[Step, list[int]]:
        """For an elementwise step: the results of earlier steps that it is the last to read."""
        given, fetched, spare = set(self.argument_slots), set(self.fetch), {}
        for step, releases in zip(self.steps, self.releases, strict=True):
            if step.op.views and step.input_slots[0] in given:
                given.add(step.outputs[0])
            # A fetched result may go straight to the client's shared memory.
            elif (step.op.formula or step.op.overwrites) and step.outputs[0] not in fetched:
                spare[step] = [x for x in step.input_slots if x in releases and x not in given]
        return spare

    def is_derived(self, step: Step) -> bool:
        return any(slot in self.derived for slot in step.outputs)

    def with_viewed(self, slots: set[int]) -> set[int]:
        """Adds to the slots all that they may be views of."""
        for step in reversed(self.steps if slots else ()):
            if step.op.views and step.outputs[0] in slots:
                slots.add(step.input_slots[0])
        return slots


@dataclass(frozen=True)
class ParsedProgram:
    program: Program
    # The tensors written inside the program. They follow the request's own arguments.
    literals: list[Argument]
    has_content: bool
    # The serialized Program, if it was one.
    encoded: bytes = b""
