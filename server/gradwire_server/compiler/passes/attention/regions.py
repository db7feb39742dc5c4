"""Finds the steps around a softmax whose squares of scores nothing else needs."""

from collections.abc import Mapping
from typing import NamedTuple

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import BOOL
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import MANY, Shapes
from gradwire_server.ops.attention.declarations import ATTENTION
from gradwire_server.ops.attention.recipe import MOST_DEPTH, MOST_SOURCES

# It keeps the pass linear, and the kernels small.
_MOST_STEPS = 40
# Each product's attrs that swap the last two axes of its operands.
FLIPS = {"MatMul": ("transpose_a", "transpose_b"), "BatchMatMulV2": ("adj_x", "adj_y")}


class Region(NamedTuple):
    """Both lists are in the program's order."""

    softmax: Step
    # The products that make squares, and the formulas, reshapes, softmax and row sum on those.
    steps: list[Step]
    # The products that are all else that reads them.
    sinks: list[Step]


class RegionFinder:
    def __init__(self, program: Program, shapes: Shapes, positions: Mapping[Step, int]) -> None:
        self._program, self._shapes, self._positions = program, shapes, positions

    def around(self, softmax: Step) -> Region | None:
        first = self._product_before(softmax.input_slots[0])
        if first is None or self._shapes.form(first.outputs[0]).dtype not in ATTENTION.dtypes:
            return None
        pending, steps, sinks = [first], set[Step](), set[Step]()
        while pending and len(steps) + len(sinks) <= _MOST_STEPS:
            if (step := pending.pop()) in steps:
                continue
            if not self._may_join(step) or step.outputs[0] in self._program.result_slots:
                return None
            steps.add(step)
            readers = self._program.readers.get(step.outputs[0], [])
            sinks.update(x for x in readers if x.op.name in FLIPS)
            pending += [x for x in readers if x.op.name not in FLIPS]
            # The backward pass brings in the product of the upstream gradient and the values.
            if step.op.formula and self._positions[step] > self._positions[softmax]:
                whole = [x for x in step.input_slots if self._shapes.are_alike(x, step.outputs[0])]
                pending += filter(None, map(self._product_before, whole))
        ordered = (sorted(x, key=self._positions.__getitem__) for x in (steps, sinks))
        region = Region(softmax, *ordered)
        return region if not pending and self._is_attention(region) else None

    def _product_before(self, slot: int) -> Step | None:
        """One that formulas and reshapes turn into this tensor, without broadcasting it."""
        pending = [slot]
        for _ in range(_MOST_STEPS):
            step = self._program.makers.get(pending.pop()) if pending else None
            if step is None or self._shapes.way(step) is None:
                continue
            if step.op.name in FLIPS:
                return step
            if step.op.name == "Reshape":
                pending.append(step.input_slots[0])
            elif step.op.formula:
                inputs = reversed(step.input_slots)
                pending += [x for x in inputs if self._shapes.are_alike(x, step.outputs[0])]
        return None

    def _may_join(self, step: Step) -> bool:
        op = step.op
        is_plain = op.formula is not None and not any(attr.kind is float for attr in op.attrs)
        is_known = is_plain or op.name in ("Reshape", "Softmax", "Sum", *FLIPS)
        return is_known and self._shapes.way(step) is not None

    def _is_attention(self, region: Region) -> bool:
        softmax, steps, sinks = region
        sources = [step for step in steps if step.op.name in FLIPS]
        reductions = [step for step in steps if step.op.name in ("Softmax", "Sum")]
        inside = {step.outputs[0] for step in steps}
        return (
            bool(sinks)
            and len(sources) <= MOST_SOURCES
            and reductions[:1] == [softmax]
            and [step.op.name for step in reductions[1:]] in ([], ["Sum"])
            and all(self._fits(step, sources[0].outputs[0], inside) for step in steps)
            and all(self._is_sink(step, sources[0].outputs[0], inside) for step in sinks)
        )

    def _fits(self, step: Step, scores: int, inside: set[int]) -> bool:
        """Whether it keeps each row of the scores apart, and each key in its place."""
        shapes, (output,) = self._shapes, step.outputs
        if step.op.name == "Sum":
            last = len(shapes.form(step.input_slots[0]).shape) - 1
            return step.attrs.keep_dims and shapes.elements(step.input_slots[1]) in ((-1,), (last,))
        if not shapes.ask(_is_square, scores, output):
            return False
        if step.op.name in FLIPS:
            inner = _first_inner if getattr(step.attrs, FLIPS[step.op.name][0]) else _last_inner
            is_apart = inside.isdisjoint(step.input_slots)
            return is_apart and self._is_matrix(output) and shapes.ask(inner, step.input_slots[0])
        if step.op.formula is None:
            return True
        dtypes = {shapes.form(slot).dtype for slot in step.input_slots}
        squares = inside.intersection(step.input_slots)
        return dtypes <= {shapes.form(scores).dtype, BOOL} and all(
            shapes.ask(_has_rows_of, output, slot) for slot in squares
        )

    def _is_sink(self, step: Step, scores: int, inside: set[int]) -> bool:
        shapes, squares = self._shapes, [slot for slot in step.input_slots if slot in inside]
        return (
            len(squares) == 1
            and shapes.way(step) is Way.KERNEL
            and 0 not in shapes.form(step.outputs[0]).shape
            and self._is_matrix(squares[0])
            and shapes.ask(_is_square, scores, squares[0])
            and shapes.ask(_has_batch_of, step.outputs[0], squares[0])
        )

    def _is_matrix(self, slot: int) -> bool:
        """A single query has no square to save, and would waste most of a vector's lanes."""
        shape = self._shapes.form(slot).shape
        return shape[-2:] == (MANY, MANY) and 0 not in shape


def _is_square(scores: Spec, x: Spec) -> bool:
    return x.size == scores.size and x.shape[-1:] == scores.shape[-1:]


def _has_rows_of(output: Spec, x: Spec) -> bool:
    return output.shape[:-1] == x.shape[:-1]


def _has_batch_of(output: Spec, x: Spec) -> bool:
    return output.shape[:-2] == x.shape[:-2]


def _first_inner(x: Spec) -> bool:
    return 0 < x.dims[-2] <= MOST_DEPTH


def _last_inner(x: Spec) -> bool:
    return 0 < x.dims[-1] <= MOST_DEPTH
