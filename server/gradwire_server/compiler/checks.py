"""Applies a step's shape rule, and works out how the step runs and what it costs."""

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.spec import MOST_KNOWN_VALUES, Spec, UnknownRankError
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INTEGERS, Array, DType
from gradwire_server.compiler.program import Step
from gradwire_server.compiler.references import COPY, OWN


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


def is_readable(spec: Spec) -> bool:
    """Whether a shape rule could use its elements."""
    return spec.size <= (MOST_KNOWN_VALUES if spec.dtype in INTEGERS else 1)


def with_values(spec: Spec, values: Array) -> Spec:
    """The last value repeats if there are too few."""
    given = values.ravel().tolist()
    return Spec(spec.dtype, spec.shape, (*given, *given[-1:] * (spec.size - len(given))))


def as_array(spec: Spec) -> Array:
    return np.array(spec.values, spec.dtype).reshape(spec.dims)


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


def adopt_check(step: Step, tensors: list[Any], like: Checked) -> None:
    """Notes for `check` what it found of another step of this kind, with the same specs."""
    step.last_check = tensors, Checked(*like[:-1], like.uses and step.tensor_slots)


def _way(op: Op, first: Spec, outputs: list[Spec], known: bool) -> Way:
    if all(output.has_all_values for output in outputs):
        return Way.FOLDED
    if op is COPY or op is OWN:
        return Way.COPY
    if op.views and known and None not in (output := outputs[0]).shape:
        return Way.VIEW if (first.dtype, first.size) == (output.dtype, output.size) else Way.KERNEL
    return Way.KERNEL


def try_check(step: Step, specs: dict[int, Spec]) -> Checked | None:
    """None if only the run can tell the outputs' ranks."""
    if not all(map(specs.__contains__, step.input_slots)):
        return None
    try:
        return check(step, specs)
    except UnknownRankError:
        return None
    except InvalidArgumentError as error:
        raise step.blame(error) from None
