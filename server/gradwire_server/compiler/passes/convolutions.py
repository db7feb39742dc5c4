"""Lets a convolution and its gradients do the work of the copies around them.

Those are a PadV2 of the input, the slice of the input's gradient that undoes it, and on the CPU the
Transposes of a filter that is stored in another order, and of its gradient.
"""

from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations import OPS, convolution
from gradwire._shared.declarations.images import in_nhwc
from gradwire._shared.declarations.slicing import read_slices
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import FLOATS
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.program import Program, Slots, Step
from gradwire_server.compiler.shapes import Shapes
from gradwire_server.ops.windows.declarations import folded

_CONVOLUTIONS = set(convolution.OPS)
_MOST_PADDING = 2**31 - 1


def fold_into_convolutions(program: Program, shapes: Shapes) -> Program:
    replaced: dict[Step, Step | None] = {}
    for step in program.steps:
        if step.op in _CONVOLUTIONS and shapes.way(step) is Way.KERNEL:
            replaced |= _Folding(program, shapes, step).replacements()
    steps = [new for step in program.steps if (new := replaced.get(step, step)) is not None]
    return program.with_steps(steps) if replaced else program


class _Folding:
    def __init__(self, program: Program, shapes: Shapes, step: Step) -> None:
        self._program, self._shapes, self._step = program, shapes, step
        names = [input.name for input in step.op.inputs]
        self._inputs: dict[str, Any] = dict(zip(names, step.inputs, strict=True))
        self._attrs = vars(step.attrs).copy()
        # The steps taken in, and the one among them that reads the output.
        self._taken: list[Step] = []
        self._last: Step | None = None

    def replacements(self) -> dict[Step, Step | None]:
        step, shapes = self._step, self._shapes
        if shapes.form(step.outputs[0]).dtype not in FLOATS:
            return {}
        has_no_padding = step.attrs.padding != "SAME" and not any(step.attrs.explicit_paddings)
        if "input" in self._inputs and has_no_padding:
            self._take_pad()
        elif has_no_padding:
            self._take_slice()
        if shapes.device == "cpu":
            self._take_transpose()
        if not self._taken:
            return {}
        op, outputs = folded(step.op), (self._last or step).outputs
        inputs: list[Slots] = [self._inputs.get(input.name) for input in op.inputs]
        new = shapes.step(op, inputs, self._attrs, outputs, [step, *self._taken])
        return {step: new} if self._last is None else {step: new, self._last: None}

    def _maker(self, name: str, op: str) -> Step | None:
        return self._if_kernel(self._program.makers.get(self._inputs[name]), op)

    def _only_reader(self, op: str) -> Step | None:
        (output,) = self._step.outputs
        readers = self._program.readers.get(output, [])
        is_only = len(readers) == 1 and output not in self._program.result_slots
        return self._if_kernel(readers[0], op) if is_only else None

    def _if_kernel(self, step: Step | None, op: str) -> Step | None:
        return (
            step if step and step.op is OPS[op] and self._shapes.way(step) is Way.KERNEL else None
        )

    def _pad_by(self, amounts: tuple[int, ...]) -> bool:
        """Whether a convolution can."""
        pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
        batch, _, _, channels = in_nhwc(pairs, self._step.attrs.data_format)
        if any(batch + channels) or max(amounts) > _MOST_PADDING:
            return False
        self._attrs |= {"padding": "EXPLICIT", "explicit_paddings": amounts}
        return True

    def _take_pad(self) -> None:
        if (pad := self._maker("input", "PadV2")) is None:
            return
        images, paddings, fill = pad.input_slots
        if all(self._shapes.form(images).shape) and self._pad_by(self._shapes.elements(paddings)):
            self._inputs |= {"input": images, "fill": fill}
            self._taken.append(pad)

    def _take_slice(self) -> None:
        if (cut := self._only_reader("StridedSlice")) is None:
            return
        amounts = self._shapes.ask(partial(_margins, cut.attrs), *cut.input_slots)
        if amounts and self._pad_by(amounts):
            self._inputs["input_sizes"], self._last = self._shapes.shape_of(cut.outputs[0]), cut
            self._taken.append(cut)

    def _take_transpose(self) -> None:
        has_filter = "filter" in self._inputs
        step = self._maker("filter", "Transpose") if has_filter else self._only_reader("Transpose")
        if step is None:
            return
        order = [axis % 4 for axis in self._shapes.elements(step.input_slots[1])]
        if has_filter:
            self._inputs["filter"] = step.input_slots[0]
        else:
            order, self._last = np.argsort(order).tolist(), step
        self._attrs["filter_order"] = tuple(order)
        self._taken.append(step)


def _margins(masks: Any, whole: Spec, *bounds: Spec) -> tuple[int, ...]:
    """What a slice cuts off before and after each axis, or nothing if it does more than that."""
    begin, end, strides = (bound.elements for bound in bounds)
    spans, _ = read_slices(whole.shape, begin, end, strides, masks)
    amounts: list[int] = []
    for span, size in zip(spans, whole.dims, strict=True):
        if not span or span.step != 1 or masks.new_axis_mask or masks.shrink_axis_mask:
            return ()
        amounts += span.start, size - span.stop
    return tuple(amounts)
