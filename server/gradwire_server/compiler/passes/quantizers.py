"""Lets `fuse` take QuantizeAndDequantize with a given range, and its gradient.

A fused kernel cannot fail, so one small step checks the bounds, and another works out the grid.
Both run as soon as the bounds are known, where they part no neighbours. What is left is a formula.
If that finds nothing to fuse with, the op comes back, since its own kernel is quicker.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.quantize import PER_TENSOR, as_v4, grid_ends
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import compute_dtype
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.program import Program, Slots, Step
from gradwire_server.compiler.references import MASK, SNAP
from gradwire_server.compiler.shapes import MANY, Shapes
from gradwire_server.ops.fused.declarations import op_for, packed_sizes
from gradwire_server.ops.quantize.graphs import grid_graph

_V2, _V3, _V4, _GRAD = (OPS[f"QuantizeAndDequantize{x}"] for x in ("V2", "V3", "V4", "V4Grad"))
# The ops' own kernels, run on the bounds alone for the sake of their errors.
_CHECK, _GRAD_CHECK = (replace(op, checks_values=True) for op in (_V4, _GRAD))


def split_quantizers(program: Program, shapes: Shapes) -> Program:
    splitter = _Splitter(program, shapes)
    formulas = {step: splitter.split(step) for step in program.steps if _suits(step, shapes)}
    if not formulas:
        return program
    steps = splitter.following[-1]
    for position, step in enumerate(program.steps):
        steps += [formulas.get(step, step), *splitter.following.get(position, ())]
    return program.with_steps(steps)


def restore_lone_quantizers(program: Program, shapes: Shapes) -> Program:
    restored = {x: _restored(x, shapes) for x in program.steps if x.op in (SNAP, MASK)}
    if not restored:
        return program
    # These check their own bounds again.
    checking = {step.parts[0] for step in restored}
    steps = [
        restored.get(step, step)
        for step in program.steps
        if step.op not in (_CHECK, _GRAD_CHECK)
        or step.parts[0] not in checking
        or _is_needed(program, *step.outputs)
    ]
    return program.with_steps(steps)


def _suits(step: Step, shapes: Shapes) -> bool:
    is_given = step.op is _GRAD or (step.op in (_V2, _V3, _V4) and step.attrs.range_given)
    if not is_given or shapes.way(step) is not Way.KERNEL:
        return False
    shape, axis = shapes.form(step.outputs[0]).shape, step.attrs.axis
    # With a range for each element, the grid would be larger than the tensor.
    return all(shape) and (axis == PER_TENSOR or MANY in shape[:axis] + shape[axis + 1 :])


def _is_needed(program: Program, *slots: int) -> bool:
    return any(slot in program.readers or slot in program.result_slots for slot in slots)


def _restored(step: Step, shapes: Shapes) -> Step:
    if step.op is SNAP:
        return shapes.step(_V4, step.inputs[:3], vars(step.attrs), step.outputs, [step])
    outputs = [*step.outputs, shapes.new_slot(), shapes.new_slot()]
    return shapes.step(_GRAD, step.inputs, vars(step.attrs), outputs, [step])


class _Splitter:
    def __init__(self, program: Program, shapes: Shapes) -> None:
        self._program, self._shapes = program, shapes
        self._positions = {x: at for at, step in enumerate(program.steps) for x in step.outputs}
        # The new steps on bounds, by the position of the step that they follow, or -1.
        self.following: dict[int, list[Step]] = defaultdict(list)
        self._checked: set[tuple[Op, int, int]] = set()
        self._grids: dict[Hashable, list[int]] = {}

    def split(self, step: Step) -> Step:
        """Gives the formula."""
        return self._backward(step) if step.op is _GRAD else self._forward(step)

    def _forward(self, step: Step) -> Step:
        shapes, attrs, (input, low, high, *bits) = self._shapes, step.attrs, step.input_slots
        if bits:
            attrs = as_v4(attrs, *shapes.elements(*bits))
        if (_CHECK, low, high) not in self._checked:
            self._check(step, _CHECK, [low, low, high], {"range_given": True})
        grid = self._grid(step, low, high, grid_ends(attrs))
        return shapes.step(SNAP, [input, low, high, grid], vars(attrs), step.outputs, [step])

    def _backward(self, step: Step) -> Step:
        (output, *zeros), (_, _, low, high) = step.outputs, step.input_slots
        is_checked = any((op, low, high) in self._checked for op in (_CHECK, _GRAD_CHECK))
        if not is_checked or _is_needed(self._program, *zeros):
            self._check(step, _GRAD_CHECK, [low, low, low, high], {}, *zeros)
        return self._shapes.step(MASK, step.inputs, vars(step.attrs), [output], [step])

    def _check(self, step: Step, op: Op, inputs: list[Any], attrs: Any, *outputs: int) -> None:
        *_, low, high = inputs
        self._checked.add((op, low, high))
        attrs |= {"axis": min(step.attrs.axis, 0)}
        self._add(step, (low, high), op, inputs, attrs, [self._shapes.new_slot(), *outputs])

    def _grid(self, step: Step, low: int, high: int, ends: tuple[int, int]) -> list[int]:
        if (key := (low, high, ends)) not in self._grids:
            shapes, dtype = self._shapes, self._shapes.form(low).dtype
            graph = grid_graph(dtype)
            numbers = tuple([float(compute_dtype(dtype).type(end)) for end in ends])
            self._grids[key] = grid = [shapes.new_slot() for _ in graph.results]

            def sizes(bound: Spec) -> list[int]:
                return packed_sizes(bound.size, 0, [bound.dims] * len(grid), [])

            inputs: list[Slots] = [[low, high], shapes.constant(sizes, low)]
            attrs = {"graph": graph, "numbers": numbers}
            self._add(step, (low, high), op_for(graph), inputs, attrs, grid)
        return self._grids[key]

    def _add(
        self,
        step: Step,
        bounds: tuple[int, int],
        op: Op,
        inputs: list[Slots],
        attrs: Any,
        outputs: list[int],
    ) -> None:
        position = max([self._positions.get(slot, -1) for slot in bounds])
        self.following[position].append(self._shapes.step(op, inputs, attrs, outputs, [step]))
