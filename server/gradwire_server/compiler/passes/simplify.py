"""Removes the steps that shapes make needless.

Shape arithmetic becomes constants. Whatever only reshapes, such as a sum over nothing or a cast to
the same dtype, becomes one Reshape of the tensor that has the memory. Transposes merge. Steps that
are alike after that run once.
"""

from collections import defaultdict
from collections.abc import Hashable

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.passes.repeats import identity
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import Shapes

_RESHAPE, _TRANSPOSE = OPS["Reshape"], OPS["Transpose"]


def simplify(program: Program, shapes: Shapes) -> Program:
    simplifier = _Simplifier(shapes)
    for step in program.steps:
        simplifier.add(step)
    return simplifier.finish(program)


class _Simplifier:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._aliases: dict[int, int] = {}
        # By the slot that they give: the tensor that is reshaped, and the step that transposes.
        self._viewed: dict[int, int] = {}
        self._transposes: dict[int, Step] = {}
        self._firsts: dict[Hashable, Step] = {}
        # Of each step among those that differ at most in their constants: its constants.
        self._constants: dict[Hashable, list[int]] = defaultdict(list)

    def add(self, step: Step) -> None:
        way = self._shapes.way(step)
        if way is Way.FOLDED:
            return
        step = step.renamed(self._aliases)
        simpler: Step | int = step
        if way is Way.VIEW:
            simpler = self._view(step, step.input_slots[0])
        elif way is Way.KERNEL and step.op is _TRANSPOSE:
            simpler = self._transpose(step)
        if isinstance(simpler, int):
            self._aliases[step.outputs[0]] = simpler
        elif (first := self._first_like(simpler, way is not None)) is not simpler:
            self._aliases.update(zip(step.outputs, first.outputs, strict=True))

    def finish(self, program: Program) -> Program:
        for slots in self._constants.values():
            if len(set(slots)) > 1:
                self._shapes.ask(_equal_among, *slots)
        return program.with_steps(list(self._firsts.values()), self._aliases)

    def _view(self, step: Step, source: int) -> Step | int:
        shapes, (output,) = self._shapes, step.outputs
        whole = self._viewed.get(source, source)
        for candidate in dict.fromkeys((whole, source)):
            if shapes.are_alike(candidate, output):
                return candidate
        self._viewed[output] = whole
        return shapes.step(_RESHAPE, [whole, shapes.shape_of(output)], {}, [output], [step])

    def _transpose(self, step: Step) -> Step | int:
        shapes, source, order = self._shapes, step.input_slots[0], self._order(step)
        if (earlier := self._transposes.get(source)) is not None:
            source, before = earlier.input_slots[0], self._order(earlier)
            order = [before[axis] for axis in order]
        moving = [axis for axis in order if shapes.form(source).shape[axis] != 1]
        if moving == sorted(moving):
            return self._view(step, source)
        if earlier is not None:
            perm = shapes.constant(lambda: order)
            step = shapes.step(_TRANSPOSE, [source, perm], {}, step.outputs, [step])
        self._transposes[step.outputs[0]] = step
        return step

    def _order(self, transpose: Step) -> list[int]:
        perm = self._shapes.elements(transpose.input_slots[1])
        return [axis % len(perm) for axis in perm]

    def _first_like(self, step: Step, is_known: bool) -> Step:
        specs = self._shapes.specs
        read = [step.inputs[at] for at in step.op.read_positions if is_known]
        constants = [slot for slot in read if type(slot) is int]
        if constants:
            self._constants[identity(step, dict.fromkeys(constants))] += constants
        return self._firsts.setdefault(
            identity(step, {x: _exactly(specs[x]) for x in constants}), step
        )


def _exactly(spec: Spec) -> Hashable:
    """As numbers, the two zeros are equal."""
    return repr(spec) if spec.dtype.kind not in "ib" else spec


def _equal_among(*specs: Spec) -> tuple[int, ...]:
    firsts: dict[Hashable, int] = {}
    return tuple([firsts.setdefault(_exactly(spec), at) for at, spec in enumerate(specs)])
