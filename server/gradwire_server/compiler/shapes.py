"""What a pass may know of shapes, with a record of all that it has relied on.

If another batch's shapes give the same answers, the passes would give the same program. So they
run once for a model, and not once for each length of its batches.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.spec import PartialShape, Spec
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64, DType, Shape
from gradwire_server.compiler.checks import Checked, Way, adopt_check, try_check
from gradwire_server.compiler.plan import Signature
from gradwire_server.compiler.program import Program, Slots, Step

_Answer = TypeVar("_Answer", bound=Hashable)
# Whether a pass's assumption holds for these specs. It adds those of the slots that the pass made.
Guard: TypeAlias = Callable[[dict[int, Spec]], bool]

MANY = 2


class Target(NamedTuple):
    # "cpu" or "cuda".
    device: str
    memory_limit: int
    # The room for frozen weights in other layouts.
    derived_bytes: int


class Form(NamedTuple):
    """What a pass may know of any tensor without asking."""

    dtype: DType
    # Each dimension is 0, 1, MANY, or None if only the run decides it.
    shape: PartialShape
    # Whether its elements are known. They are only for small integers and flags.
    is_constant: bool


class Shapes:
    def __init__(self, program: Program, arguments: Signature, target: Target) -> None:
        """Raises the first fault that shapes show."""
        self.device, self.derived_bytes = target.device, target.derived_bytes
        self.memory_limit, self.slot_count = target.memory_limit, program.slot_count
        # Not for passes, since nothing would record what they saw.
        self.specs = specs = dict(
            zip(program.argument_slots, [x[0] for x in arguments], strict=True)
        )
        # Elements touched, by the steps as they were sent.
        self.work = 0
        self._guards: list[Guard] = []
        self._ways: list[Way | None] = []
        # A model's layers are alike, so most steps repeat an earlier one's shape rule.
        seen: dict[Hashable, Checked | None] = {}
        for step, kind in zip(program.steps, program.step_kinds, strict=True):
            tensors = [specs.get(slot) for slot in step.input_slots]
            if (checked := seen.get(key := (kind, *tensors))) is None:
                checked = seen[key] = try_check(step, specs)
            else:
                adopt_check(step, tensors, checked)
            if checked is not None:
                specs.update(zip(step.outputs, checked.outputs, strict=True))
                self.work += checked.work
            self._ways.append(_way(checked))
        self._forms = [_form(specs.get(slot)) for slot in range(program.slot_count)]

    def form(self, slot: int) -> Form:
        """Only for a tensor whose rank is known, such as those of a step that has a `way`."""
        form = _form(self.specs[slot])
        assert form is not None
        return form

    def has_rank(self, slot: int) -> bool:
        return slot in self.specs

    def way(self, step: Step) -> Way | None:
        """None if only the run decides its inputs' shapes."""
        return _way(try_check(step, self.specs))

    def ask(self, question: Callable[..., _Answer], *slots: int) -> _Answer:
        """`question` takes the slots' specs, and must depend on nothing that can change.

        Ask for what the pass needs, such as whether two shapes are equal, and not for sizes:
        each new answer runs all the passes again.
        """
        answer = question(*[self.specs[slot] for slot in slots])
        self._guards.append(partial(_answers, question, slots, answer))
        return answer

    def are_alike(self, first: int, second: int) -> bool:
        """Whether they have one shape."""
        if first == second or self.form(first).shape != self.form(second).shape:
            return first == second
        return self.ask(_have_one_shape, first, second)

    def elements(self, slot: int) -> tuple[Any, ...]:
        """For axes and the like, which stay the same from batch to batch."""
        return self.ask(_elements, slot)

    def constant(
        self, values: Callable[..., Sequence[int]], *slots: int, shape: Shape | None = None
    ) -> int:
        """The slot of new int64s, by default a vector, which follow from these slots' specs."""
        guard = partial(_define, values, shape, slots, slot := self.new_slot())
        guard(self.specs)
        self._guards.append(guard)
        return slot

    def shape_of(self, slot: int) -> int:
        return self.constant(_dims, slot)

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def step(
        self,
        op: Op,
        inputs: list[Slots],
        attrs: Mapping[str, Any],
        outputs: Sequence[int],
        replaces: Sequence[Step],
    ) -> Step:
        """A step in place of others. Errors name the first of those.

        An output is a new slot, or one of theirs, which must keep its dtype and shape.
        """
        parts = list({part: None for step in replaces for part in step.parts or (step,)})
        step = Step(op, inputs, attrs, outputs, replaces[0].number, replaces[0].where, parts)
        is_sound = _gives_the_same(step, None, self.specs)
        assert is_sound, f"{op.name} does not give what the steps that it replaces did"
        self._guards.append(partial(_gives_the_same, step, self._outline(step)))
        return step

    def largest_bytes(self) -> int:
        """Not for passes either."""
        return max([spec.nbytes for spec in set(self.specs.values())], default=0)

    def assumptions(self) -> "Assumptions":
        return Assumptions(self._forms, self._ways, self._guards)

    def fit(self, assumptions: "Assumptions") -> bool:
        """Whether they hold here. If so, the slots that their passes made now have specs."""
        if (self._forms, self._ways) != assumptions[:2]:
            return False
        specs = self.specs.copy()
        if not all(guard(specs) for guard in assumptions.guards):
            return False
        self.specs = specs
        return True

    def _outline(self, step: Step) -> list[Form | None]:
        return [_form(self.specs.get(slot)) for slot in step.outputs]


class Assumptions(NamedTuple):
    forms: list[Form | None]
    ways: list[Way | None]
    guards: list[Guard]


def _way(checked: Checked | None) -> Way | None:
    return None if checked is None or checked.uses is None else checked.way


@lru_cache(maxsize=4096)
def _form(spec: Spec | None) -> Form | None:
    if spec is None:
        return None
    shape = tuple([size and min(size, MANY) for size in spec.shape])
    return Form(spec.dtype, shape, spec.has_all_values)


def _have_one_shape(first: Spec, second: Spec) -> bool:
    return first.shape == second.shape and None not in first.shape


def _elements(spec: Spec) -> tuple[Any, ...]:
    return spec.elements


def _dims(spec: Spec) -> Sequence[int]:
    return spec.dims


def _answers(question: Any, slots: Sequence[int], answer: object, specs: dict[int, Spec]) -> bool:
    return bool(question(*[specs[slot] for slot in slots]) == answer)


def _define(
    values: Any, shape: Shape | None, slots: Sequence[int], slot: int, specs: dict[int, Spec]
) -> bool:
    elements = tuple(values(*[specs[source] for source in slots]))
    specs[slot] = Spec(INT64, (len(elements),) if shape is None else shape, elements)
    return True


def _gives_the_same(step: Step, forms: list[Form | None] | None, specs: dict[int, Spec]) -> bool:
    try:
        checked = try_check(step, specs)
    except InvalidArgumentError:
        if forms is None:
            raise
        return False
    for slot, spec in zip(step.outputs, checked.outputs if checked else (), strict=False):
        if specs.setdefault(slot, spec)[:2] != spec[:2]:
            return False
    return forms is None or forms == [_form(specs.get(slot)) for slot in step.outputs]
