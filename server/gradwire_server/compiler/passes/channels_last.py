"""Keeps images in NHWC through a chain of steps that was written in NCHW.

The kernels of convolutions, pools and LRN would each transpose their images there and back. Here
such a step, and any after it for which the order is immaterial, runs on twins in NHWC. Each tensor
is also transposed back from its twin, by a step that is dropped if nothing needs it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from gradwire._shared.declarations import OPS, convolution, lrn, pooling, quantize
from gradwire._shared.declarations.images import arranged, in_nhwc
from gradwire._shared.declarations.reductions import summed_axes
from gradwire._shared.declarations.slicing import read_slices
from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.passes.dead_steps import drop_dead_steps
from gradwire_server.compiler.passes.simplify import simplify
from gradwire_server.compiler.program import Program, Slots, Step
from gradwire_server.compiler.references import ONES_LIKE
from gradwire_server.compiler.shapes import Shapes

_Rule: TypeAlias = Callable[["_Rewriter", Step], None]

_NCHW = "NCHW"
_THERE, _BACK = in_nhwc(range(4), _NCHW), arranged(range(4), _NCHW)
_NEED_NHWC = {*convolution.OPS, *pooling.OPS, *lrn.OPS}


def keep_channels_last(program: Program, shapes: Shapes) -> Program:
    if not (chained := _chained_steps(program, shapes)):
        return program
    rewriter = _Rewriter(program, shapes)
    for step in program.steps:
        if step in chained:
            chained[step](rewriter, step)
        else:
            rewriter.steps.append(step)
    return simplify(drop_dead_steps(program.with_steps(rewriter.steps), shapes), shapes)


def _chained_steps(program: Program, shapes: Shapes) -> dict[Step, _Rule]:
    """A lone step is left alone, since its kernel needs no copy of the whole batch."""
    parents: dict[Step, Step] = {}
    rules: dict[Step, _Rule] = {}
    # Of the tensors that would have twins.
    makers: dict[int, Step] = {}

    def root(step: Step) -> Step:
        while (parent := parents[step]) is not step:
            parents[step] = step = parents[parent]
        return step

    for step in program.steps:
        sources = [makers[slot] for slot in _images(step) if slot in makers]
        if (sources or step.op in _NEED_NHWC) and (rule := _rule_for(step, shapes)):
            parents[step], rules[step] = step, rule
            for source in sources:
                parents[root(source)] = root(step)
            makers |= dict.fromkeys(_twinned(step, shapes), step)
    counts = Counter(root(step) for step in rules if step.op in _NEED_NHWC)
    return {step: rule for step, rule in rules.items() if counts[root(step)] > 1}


def _images(step: Step) -> list[int]:
    """The inputs that may be images."""
    if step.op not in _NEED_NHWC:
        return step.tensor_slots
    named = zip(step.op.inputs, step.input_slots, strict=True)
    return [slot for input, slot in named if not input.is_read and input.name != "filter"]


def _twinned(step: Step, shapes: Shapes) -> list[int]:
    """The outputs that are images."""
    if step.op.name.endswith("BackpropFilter"):
        return []
    return [slot for slot in step.outputs if len(shapes.form(slot).shape) == 4]


def _rule_for(step: Step, shapes: Shapes) -> _Rule | None:
    op = step.op
    rule = _Rewriter.in_format if op in _NEED_NHWC else _RULES.get(op.name)
    if op.formula and not op.refuses and getattr(step.attrs, "incompatible_shape_error", True):
        rule = _Rewriter.by_elements
    if rule is None or getattr(step.attrs, "data_format", _NCHW) != _NCHW:
        return None
    if shapes.way(step) is not Way.KERNEL:
        return None
    forms = [shapes.form(slot) for slot in (*step.tensor_slots, *step.outputs)]
    if max(len(form.shape) for form in forms) != 4 or any(None in form.shape for form in forms):
        return None
    if rule is _Rewriter.quantized and len(forms[0].shape) != 4:
        # Only a bound that it ignores is an image.
        return None
    changes_axes = op.name == "StridedSlice" and (
        step.attrs.new_axis_mask or step.attrs.shrink_axis_mask
    )
    return None if changes_axes else rule


class _Rewriter:
    def __init__(self, program: Program, shapes: Shapes) -> None:
        self._program, self._shapes = program, shapes
        self.steps: list[Step] = []
        self._twins: dict[int, int] = {}

    def in_format(self, step: Step) -> None:
        attrs: dict[str, Any] = vars(step.attrs) | {"data_format": "NHWC"}
        for name in attrs.keys() & {"ksize", "strides", "dilations", "explicit_paddings"}:
            attrs[name] = _by_axis(attrs[name])
        inputs: list[Slots] = []
        for input, slot in zip(step.op.inputs, step.input_slots, strict=True):
            if input.name in ("input_sizes", "orig_input_shape"):
                slot = self._twin_shape(step.outputs[0])
            elif input.name != "filter" and self._rank(slot) == 4:
                slot = self._twin(slot, step)
            inputs.append(slot)
        self._replace(step, inputs, attrs)

    def by_elements(self, step: Step) -> None:
        twins = {slot: self._twin(slot, step) for slot in step.input_slots if self._rank(slot)}
        self._replace(step, step.renamed(twins).inputs)

    def quantized(self, step: Step) -> None:
        axis, count = step.attrs.axis, 1 + step.op.name.endswith("Grad")
        twins = [self._twin(slot, step) for slot in step.input_slots[:count]]
        attrs = vars(step.attrs) | {"axis": axis if axis == quantize.PER_TENSOR else _BACK[axis]}
        self._replace(step, [*twins, *step.input_slots[count:]], attrs)

    def reduce(self, step: Step) -> None:
        shapes, (input, given), (output,) = self._shapes, step.input_slots, step.outputs
        if is_to_shape := step.op.name == "SumToShape":
            axes = summed_axes(shapes.form(input).shape, shapes.form(output).shape)
        else:
            axes = shapes.elements(given)
        moved = shapes.constant(lambda: [_BACK[axis] for axis in axes])
        op, inputs = OPS["Sum"] if is_to_shape else step.op, [self._twin(input, step), moved]
        twin = self._add(step, op, inputs, {"keep_dims": True})
        if self._rank(output) == 4:
            self._give(step, output, twin)
        else:
            whole = self._transposed(step, twin, _BACK)
            self._add(step, OPS["Reshape"], [whole, shapes.shape_of(output)], {}, [output])

    def concatenate(self, step: Step) -> None:
        *values, given = step.input_slots
        (axis,) = self._shapes.elements(given)
        twins = [self._twin(slot, step) for slot in values]
        self._replace(step, [twins, self._shapes.constant(lambda: [_BACK[axis]], shape=())])

    def pad(self, step: Step) -> None:
        input, given, fill = step.input_slots
        paddings = self._shapes.constant(lambda spec: _by_axis(spec.elements), given, shape=(4, 2))
        self._replace(step, [self._twin(input, step), paddings, fill])

    def slice(self, step: Step) -> None:
        slots = step.input_slots
        bounds = [self._shapes.constant(partial(_bounds, step.attrs, x), *slots) for x in range(3)]
        self._replace(step, [self._twin(slots[0], step), *bounds], {})

    def _twin(self, slot: int, reader: Step) -> int:
        if slot in self._twins:
            return self._twins[slot]
        shapes, maker = self._shapes, self._program.makers.get(slot)
        if maker and maker.op is OPS["BroadcastTo"] and shapes.way(maker) is Way.KERNEL:
            inputs = [self._twin(maker.input_slots[0], maker), self._twin_shape(slot)]
            twin = self._add(maker, maker.op, inputs, {})
        else:
            shape = shapes.constant(lambda spec: (1, 1, 1, 1, *spec.dims)[-4:], slot)
            whole = self._add(reader, OPS["Reshape"], [slot, shape], {})
            twin = self._transposed(reader, whole, _THERE)
        return self._twins.setdefault(slot, twin)

    def _twin_shape(self, slot: int) -> int:
        return self._shapes.constant(lambda spec: _by_axis((1, 1, 1, 1, *spec.dims)[-4:]), slot)

    def _rank(self, slot: int) -> int:
        return len(self._shapes.form(slot).shape)

    def _replace(self, step: Step, inputs: list[Slots], attrs: Any = None) -> None:
        twins = {slot: self._shapes.new_slot() for slot in _twinned(step, self._shapes)}
        outputs = [twins.get(slot, slot) for slot in step.outputs]
        self._add(step, step.op, inputs, vars(step.attrs) if attrs is None else attrs, outputs)
        for slot, twin in twins.items():
            self._give(step, slot, twin)

    def _give(self, step: Step, slot: int, twin: int) -> None:
        self._twins[slot] = twin
        self._transposed(step, twin, _BACK, [slot])

    def _transposed(
        self, step: Step, slot: int, order: Sequence[int], outputs: Sequence[int] = ()
    ) -> int:
        perm = self._shapes.constant(lambda: order)
        return self._add(step, OPS["Transpose"], [slot, perm], {}, outputs)

    def _add(
        self, step: Step, op: Any, inputs: Any, attrs: Any, outputs: Sequence[int] = ()
    ) -> int:
        outputs = outputs or [self._shapes.new_slot()]
        self.steps.append(self._shapes.step(op, inputs, attrs, outputs, [step]))
        return outputs[0]


def _by_axis(numbers: Sequence[int]) -> tuple[int, ...]:
    """Each axis has as many as the others."""
    each = len(numbers) // 4
    return tuple([n for axis in _THERE for n in numbers[axis * each : (axis + 1) * each]])


def _bounds(masks: Any, which: int, whole: Spec, *given: Spec) -> tuple[int, ...]:
    """A slice's starts, stops or steps in NHWC, with no masks."""
    begin, end, strides = (spec.elements for spec in given)
    spans, bounds = read_slices(whole.shape, begin, end, strides, masks)[0], []
    for span, size in zip(spans, whole.dims, strict=True):
        # A stop of -1 would count from the end.
        triple = (span[0], span.stop - size * (span.stop < 0), span.step) if span else (0, 0, 1)
        bounds.append(triple[which])
    return _by_axis(bounds)


_FAKE_QUANT = [f"FakeQuantWithMinMax{x}{y}" for x in ("Args", "Vars") for y in ("", "Gradient")]
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(["AddN", "Cast", ONES_LIKE.name, *_FAKE_QUANT], _Rewriter.by_elements),
    **dict.fromkeys(["BiasAdd", "BiasAddGrad"], _Rewriter.in_format),
    **dict.fromkeys(["FusedBatchNormV3", "FusedBatchNormGradV3"], _Rewriter.in_format),
    **dict.fromkeys(["Sum", "Mean", "Prod", "Max", "Min", "SumToShape"], _Rewriter.reduce),
    **dict.fromkeys([op.name for op in quantize.OPS], _Rewriter.quantized),
    "ConcatV2": _Rewriter.concatenate,
    "PadV2": _Rewriter.pad,
    "StridedSlice": _Rewriter.slice,
}
