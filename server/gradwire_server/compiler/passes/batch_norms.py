"""Spells a batch norm and its gradient out in formulas and sums, if channels are the last axis.

Fusion then joins those with the activation, the residual and the sums around them, so that outside
training each direction goes through memory once.
"""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.activations import channel_axis
from gradwire._shared.declarations.op import Op
from gradwire._shared.tensors import FLOAT32
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.program import Program, Slots, Step
from gradwire_server.compiler.shapes import MANY, Shapes
from gradwire_server.ops.batch_norm.declarations import PART
from gradwire_server.ops.elementwise.formulas import BATCH_NORM

_FORWARD, _BACKWARD = OPS["FusedBatchNormV3"], OPS["FusedBatchNormGradV3"]


def spell_out_batch_norms(program: Program, shapes: Shapes) -> Program:
    chosen: set[Step] = set()
    for step in reversed(program.steps):
        if step.op in (_FORWARD, _BACKWARD) and _suits(step, program, shapes, chosen):
            chosen.add(step)
    if not chosen:
        return program
    speller = _Speller(shapes)
    for step in program.steps:
        renamed = step.renamed(speller.aliases)
        if step in chosen:
            (speller.forward if step.op is _FORWARD else speller.backward)(renamed)
        else:
            speller.steps.append(renamed)
    return program.with_steps(speller.steps, speller.aliases)


def _suits(step: Step, program: Program, shapes: Shapes, later: set[Step]) -> bool:
    """Nothing gives the outputs that hold no information, so nothing may need them."""
    if shapes.way(step) is not Way.KERNEL:
        return False
    shape = shapes.form(step.outputs[0]).shape
    if channel_axis(len(shape), step.attrs.data_format) != len(shape) - 1:
        return False
    for slot in step.outputs[5 if step.op is _FORWARD else 3 :]:
        readers = program.readers.get(slot, [])
        is_ignored = all(x in later and slot not in x.input_slots[:5] for x in readers)
        if slot in program.result_slots or not is_ignored:
            return False
    return all(shape) and MANY in shape[:-1]


class _Speller:
    _step: Step
    _x: int

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self.steps: list[Step] = []
        self.aliases: dict[int, int] = {}
        self._gains: dict[Hashable, int] = {}

    def forward(self, step: Step) -> None:
        self._step, (self._x, scale, offset, *moving) = step, step.input_slots
        y, *moved, mean, variance, _ = step.outputs
        if step.attrs.is_training:
            self._over_rows("Mean", self._wide(self._x), mean)
            self._over_rows("Mean", self._part("square", mean=mean), variance)
            factor = step.attrs.exponential_avg_factor
            for output, old, new in zip(moved, moving, (mean, variance), strict=True):
                attrs = {"factor": factor, "is_unbiased": new == variance}
                self._part("corrected" if factor == 1 else "moved", output, attrs, old=old, new=new)
        else:
            self.aliases |= dict(zip(step.outputs[1:5], moving * 2, strict=True))
            mean, variance = moving
        gain = self._gain(scale, variance)
        self._narrow(self._part("y", self._if_wide(y), mean=mean, gain=gain, offset=offset), y)

    def backward(self, step: Step) -> None:
        self._step, (g, self._x, scale, mean, variance, _) = step, step.input_slots
        dx, for_scale, total = step.outputs[:3]
        gain = self._gain(scale, variance)
        along = self._over_rows("Sum", self._part("along", g=g, mean=mean))
        self._over_rows("Sum", self._wide(g), total)
        if step.attrs.is_training:
            slope = self._part("slope", along_sum=along, variance=variance)
            vectors = {"mean": mean, "gain": gain, "share": self._part("share", g_sum=total)}
            wide = self._part("dx", self._if_wide(dx), {}, g=g, slope=slope, **vectors)
        else:
            wide = self._add(OPS["Mul"], [self._wide(g), gain], {}, self._if_wide(dx))
        self._narrow(wide, dx)
        self._part("gain", for_scale, scale=along, variance=variance)

    def _gain(self, scale: int, variance: int) -> int:
        """The backward step takes the forward one's, so that nothing comes between its parts."""
        if (key := (scale, variance, self._step.attrs.epsilon)) not in self._gains:
            self._gains[key] = self._part("gain", scale=scale, variance=variance)
        return self._gains[key]

    def _part(
        self, name: str, output: int | None = None, attrs: Mapping[str, Any] = {}, **slots: int
    ) -> int:
        inputs = [self._wide(slots.get(x, self._x)) for x in BATCH_NORM[name].inputs]
        count = self._shapes.constant(lambda spec: [math.prod(spec.dims[:-1])], self._x)
        attrs = {"formula": name, "epsilon": self._step.attrs.epsilon, **attrs}
        return self._add(PART, [inputs, count], attrs, output)

    def _over_rows(self, name: str, terms: int, output: int | None = None) -> int:
        rank = len(self._shapes.form(terms).shape)
        axes = self._shapes.constant(lambda: range(rank - 1))
        return self._add(OPS[name], [terms, axes], {}, output)

    def _if_wide(self, slot: int) -> int | None:
        return slot if self._shapes.form(slot).dtype.itemsize > 2 else None

    def _wide(self, slot: int) -> int:
        """Each reader gets a cast of its own, so that no wide copy need be stored."""
        if self._if_wide(slot) is not None:
            return slot
        return self._add(OPS["Cast"], [slot], {"DstT": FLOAT32}, None)

    def _narrow(self, wide: int, output: int) -> None:
        if wide != output:
            self._add(OPS["Cast"], [wide], {"DstT": self._shapes.form(output).dtype}, output)

    def _add(self, op: Op, inputs: list[Slots], attrs: Any, output: int | None) -> int:
        output = self._shapes.new_slot() if output is None else output
        self.steps.append(self._shapes.step(op, inputs, attrs, [output], [self._step]))
        return output
