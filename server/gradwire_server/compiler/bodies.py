"""A loop's body, and what the planner must know of a loop before any turn has run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from gradwire._shared.declarations import loops
from gradwire._shared.declarations.loops import LoopOp, body_arguments, length_of, require_turns
from gradwire._shared.declarations.op import Attr, Cost, Input, Op, Output, Role, Use
from gradwire._shared.declarations.spec import Spec, UnknownRankError
from gradwire._shared.errors import InvalidArgumentError, StepError
from gradwire._shared.sized_cache import SizedCache
from gradwire._shared.tensors import DType
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.plan import Plan, Signature, make_plan
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.references import COPY
from gradwire_server.compiler.shapes import Shapes

_MOST_OUTLINES = 8
# What a cache pays for each step and tensor of a body.
_BYTES_PER_ITEM = 512
# In elements. A turn that values could make any length must not count as a small call.
_UNCERTAIN_WORK = 1 << 24


class Outline(NamedTuple):
    """A turn as it was sent, for one set of shapes."""

    plan: Plan
    # Of the loops inside it.
    turns: int
    # Whether shapes decide all shapes in it, and in those loops.
    is_certain: bool


class Body:
    """Its program takes the carry, rows and constants, and keeps the next carry and ys."""

    def __init__(self, program: Program) -> None:
        items = 1 + len(program.steps) + program.slot_count
        self.program = replace(program, cached_bytes=_BYTES_PER_ITEM * items)
        self._outlines: SizedCache[Outline] = SizedCache(_MOST_OUTLINES)

    def __repr__(self) -> str:
        return f"<{len(self.program.steps)} steps>"

    @property
    def read_arguments(self) -> list[int]:
        return self.program.read_arguments

    @cached_property
    def may_refuse(self) -> bool:
        return any(map(may_refuse_values, self.program.steps))

    def signature(self, arguments: Sequence[Spec]) -> Signature:
        """Elements that decide no shape are left out, so that new ones need no new plan."""
        read = set(self.read_arguments)
        return tuple(
            [(x if at in read else Spec(x.dtype, x.shape), True) for at, x in enumerate(arguments)]
        )

    def outline(self, arguments: Sequence[Spec]) -> Outline:
        if (outline := self._outlines.get(signature := self.signature(arguments))) is None:
            try:
                plan = make_plan(self.program, signature)
            except StepError as error:
                raise InvalidArgumentError(str(error)) from None
            inner = [
                step.op.use(step.gather(plan.specs), vars(step.attrs))
                for step, checked in zip(self.program.steps, plan.steps, strict=True)
                if checked is not None and isinstance(step.op, LoopOp)
            ]
            is_certain = plan.certain and all(_outline(use).is_certain for use in inner)
            outline = Outline(plan, sum(map(_turns, inner)), is_certain)
            self._outlines.put(signature, outline)
        return outline

    def infer(self, arguments: list[Spec]) -> list[Spec]:
        specs = self.outline(arguments).plan.specs
        if not all(slot in specs for slot in self.program.keep):
            raise UnknownRankError(
                "values decide the rank of a result of the body, expected shapes"
            )
        return [Spec(specs[slot].dtype, specs[slot].shape) for slot in self.program.keep]


def with_own_results(plan: Plan, signature: Signature) -> Plan:
    """A body's plan in which each result has memory of its own, for the loop to choose."""
    program, roots, made = plan.program, dict[int, int](), set[int]()
    for step, checked in zip(program.steps, plan.steps, strict=True):
        if step.op.views and (checked is None or checked.uses is None or checked.way is Way.VIEW):
            roots[step.outputs[0]] = roots.get(step.input_slots[0], step.input_slots[0])
        elif checked is None or checked.way is not Way.FOLDED:
            made.update(step.outputs)
    steps, keep, count = list(program.steps), list(program.keep), program.slot_count
    for at, slot in enumerate(keep):
        if (root := roots.get(slot, slot)) in made:
            made.remove(root)
        else:
            steps.append(Step(COPY, [slot], {}, [count]))
            keep[at], count = count, count + 1
    own = make_plan(
        replace(program, steps=steps, keep=keep, slot_count=count), signature, plan.specs
    )
    own.compiler, own.is_as_sent = plan.compiler, plan.is_as_sent
    return own


def may_refuse_values(step: Step) -> bool:
    """A gradient may rely on its forward op to refuse an index or a range."""
    if isinstance(op := step.op, LoopOp):
        return bool(step.attrs.body.may_refuse)
    return op.checks_values or any(x.role is Role.INDICES and not x.is_read for x in op.inputs)


class Source(NamedTuple):
    """An earlier loop, whose ys a later one computes again from checkpoints, a segment at a time.

    Its checkpoints, xs and constants follow each other in the later one's input `earlier`.
    """

    body: Body
    reverse: bool
    carries: int
    xs: int
    constants: int

    def taken_from(self, earlier: Iterator[Any]) -> list[list[Any]]:
        """Its checkpoints, its xs and its constants, which are the next among those."""
        return [list(islice(earlier, n)) for n in (self.carries, self.xs, self.constants)]


def segment_length(length: int) -> int:
    """It balances the checkpoints' memory against one segment's."""
    return max(1, math.isqrt(length))


def source_uses(use: Use) -> list[Use]:
    """Each of a loop's sources, as a loop of one segment."""
    uses, remaining = [], iter(use.earlier)
    for source in use.sources:
        checkpoints, xs, constants = source.taken_from(remaining)
        init = [Spec(x.dtype, x.shape[1:]) for x in checkpoints]
        attrs = {"body": source.body, "reverse": source.reverse}
        uses.append(loop_op(0).use([use.length, init, xs, constants, []], attrs))
    return uses


def with_recomputed(use: Use) -> Use:
    """As if the ys of its sources were stored, and were the last of its xs."""
    rows = [x for source in source_uses(use) for x in _ys_of(source)]
    return type(use)(**vars(use) | {"xs": [*use.xs, *rows], "sources": (), "earlier": []})


def _ys_of(use: Use) -> list[Spec]:
    results = use.body.infer(body_arguments(use))[len(use.init) :]
    return [Spec(x.dtype, (length_of(use), *x.shape)) for x in results]


def _outline(use: Use) -> Outline:
    outline: Outline = use.body.outline(body_arguments(with_recomputed(use)))
    return outline


def _turns(use: Use) -> int:
    return (length_of(use) or 1) * max(1, _outline(use).turns)


def outline_of(loop: Step, *inputs: Spec) -> Outline:
    """For a pass to ask about, with the specs of the loop's input slots."""
    specs = dict(zip(loop.input_slots, inputs, strict=True))
    return _outline(loop.op.use(loop.gather(specs), vars(loop.attrs)))


def may_change_its_carry(loop: Step, shapes: Shapes) -> bool:
    """Then only the run can refuse it. So it must run, even if no more than its shapes are used."""
    if shapes.way(loop) is None:
        return True
    return shapes.ask(lambda *inputs: not outline_of(loop, *inputs).is_certain, *loop.input_slots)


def _cost(use: Use) -> Cost:
    if (length := length_of(use)) is None:
        return Cost()
    require_turns(_turns(use))
    scratch = work = 0
    for part in with_recomputed(use), *(sources := source_uses(use)):
        plan = _outline(part).plan
        scratch += plan.peak_bytes + 2 * sum([x.nbytes for x in part.init])
        work += length * plan.work + _UNCERTAIN_WORK * (not plan.certain)
    recomputed = sum([x.nbytes for source in sources for x in _ys_of(source)])
    return Cost(scratch + recomputed // max(1, length) * segment_length(length), work)


class _ServedLoop(LoopOp):
    def sized(self, use: Use, dtypes: Sequence[DType]) -> list[Spec]:
        outputs = super().sized(with_recomputed(use), dtypes)
        if use.gives_checkpoints:
            length = length_of(use)
            count = length and -(-length // segment_length(length))
            outputs += [Spec(x.dtype, (count, *x.shape)) for x in use.init]
        return outputs


@lru_cache(maxsize=1024)
def loop_op(output_count: int) -> Op:
    """Scan, with what the pass that adds checkpoints needs."""
    attrs: list[Any] = [
        *loops.ATTRS,
        Attr(
            "gives_checkpoints", False, "Whether its last outputs are each segment's first carry."
        ),
        Attr("sources", (), ""),
    ]
    inputs = [*loops.INPUTS, Input("earlier", "", repeated=True)]
    outputs = [Output(f"outputs[{at}]", "") for at in range(output_count)]
    return _ServedLoop("Scan", "", inputs, outputs, attrs=attrs, shape=lambda use: [], cost=_cost)
