"""Makes one kernel of steps on elements, with their broadcasts, and their sums along or over rows.

So a norm, an activation or a softmax is one kernel with its neighbours, however it was spelled.

A sweep takes the groups in order, and joins each with those whose tensors it reads. Either the
earlier one moves down, if nothing has read it yet, or the later one moves up, if its inputs are
ready. So the order stays valid. Neither passes another step if that would hold more memory.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradwire_server.compiler.fusion.groups import FusedGroup
from gradwire_server.compiler.fusion.members import Operand, as_member, viewed_slots
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.references import ONES_LIKE
from gradwire_server.compiler.shapes import MANY, Shapes
from gradwire_server.ops.elementwise.graph import Extent

_MOST_SCALARS_PASSED = 16


def fuse(program: Program, shapes: Shapes) -> Program:
    viewed = viewed_slots(program.steps, shapes)
    views = {x.outputs[0]: x for x in program.steps if x.outputs and x.outputs[0] in viewed}
    units: list[FusedGroup | Step] = [
        step if (member := as_member(step, shapes)) is None else FusedGroup.of(member, viewed)
        for step in program.steps
        if not (step.outputs and step.outputs[0] in viewed)
    ]
    results = {viewed.get(slot, slot) for slot in program.result_slots}
    lasting = results.union(program.variables)
    # Only whole groups move far up. Alone, a step that `recompute` has added would go right back.
    for rises_far in False, True:
        units = _Sweep(units, viewed, lasting, rises_far, shapes).units()
    if not any(map(_is_fused, units)):
        return program
    needed = results.union(*[_reads(unit, viewed) for unit in units])
    steps: list[Step] = []

    def add_views(slots: Sequence[int]) -> None:
        """Each goes where it is first read, since the tensor that it views may have moved."""
        for slot in slots:
            if (view := views.pop(slot, None)) is not None:
                add_views(view.input_slots)
                steps.append(view)

    for unit in units:
        if isinstance(unit, FusedGroup):
            unit = unit.as_step(needed, shapes) if _is_fused(unit) else unit.members[0].step
        add_views(unit.input_slots)
        steps.append(unit)
    add_views(sorted(program.result_slots))
    return program.with_steps(steps)


def _is_fused(unit: FusedGroup | Step) -> bool:
    """ones_like must not stay, since the tensor that it measures may never be stored."""
    return isinstance(unit, FusedGroup) and (
        len(unit.members) > 1 or unit.members[0].step.op is ONES_LIKE
    )


def _reads(unit: FusedGroup | Step, viewed: dict[int, int]) -> list[int]:
    if isinstance(unit, FusedGroup):
        return [operand.slot for operand in unit.inputs]
    return [viewed.get(slot, slot) for slot in unit.input_slots]


@dataclass(slots=True, eq=False)
class _Place:
    position: int
    # None once its group has moved on.
    unit: FusedGroup | Step | None
    is_read: bool = False


class _Sweep:
    def __init__(
        self,
        units: list[FusedGroup | Step],
        viewed: dict[int, int],
        lasting: set[int],
        rises_far: bool,
        shapes: Shapes,
    ) -> None:
        self._shapes, self._viewed, self._rises_far = shapes, viewed, rises_far
        self._places: list[_Place] = []
        # By slot: its maker, its latest reader so far, and the position of its last reader of all.
        self._makers: dict[int, _Place] = {}
        self._readers: dict[int, _Place] = {}
        self._ends: dict[int, float] = {
            slot: position for position, unit in enumerate(units) for slot in _reads(unit, viewed)
        }
        self._ends |= dict.fromkeys(lasting, math.inf)
        for position, unit in enumerate(units):
            place = _Place(position, unit)
            if isinstance(unit, FusedGroup):
                place = self._joined(unit, position)
            if place.position == position:
                self._places.append(place)
            self._settle(place)

    def units(self) -> list[FusedGroup | Step]:
        return [place.unit for place in self._places if place.unit is not None]

    def _joined(self, group: FusedGroup, position: int) -> _Place:
        """With the nearest first, so that the next one may then be a neighbour too."""
        for place, slot in self._candidates(group):
            earlier, shared = place.unit, self._shared(group, place, slot)
            if not isinstance(earlier, FusedGroup) or shared is None:
                continue
            is_near = self._is_near(place)
            sinks = not place.is_read and (is_near or self._may_sink(earlier, position))
            if not (sinks or self._may_rise(group, position, place, is_near)):
                continue
            if (joined := earlier.followed_by(group, shared, self._shapes)) is None:
                continue
            if not sinks:
                place.unit = joined
                return place
            group, place.unit = joined, None
        return _Place(position, group)

    def _candidates(self, group: FusedGroup) -> list[tuple[_Place, int]]:
        """The places that make its inputs or have just read them, each with such an input."""
        slots = [x.slot for x in group.inputs if x.extent is not Extent.SCALAR]
        found = {self._readers[slot]: slot for slot in slots if slot in self._readers}
        found |= {self._makers[slot]: slot for slot in slots if slot in self._makers}
        return sorted(found.items(), key=lambda entry: -entry[0].position)

    def _shared(self, group: FusedGroup, place: _Place, slot: int) -> Operand | None:
        """It is looked up late, since joining may have changed the group's operands."""
        if not isinstance(earlier := place.unit, FusedGroup):
            return None
        if slot in earlier.made:
            return next(x for x in group.inputs if x.slot == slot)
        whole = [x for x in group.inputs if x.extent is Extent.FULL and x in earlier.inputs]
        return whole[0] if whole else None

    def _is_near(self, place: _Place) -> bool:
        """Whether only steps on scalars have come since."""
        while self._places[-1].unit is None:
            self._places.pop()
        for other in self._places[: -_MOST_SCALARS_PASSED - 1 : -1]:
            if other is place:
                return True
            if isinstance(other.unit, Step) or (other.unit and self._is_large(other.unit)):
                return False
        return False

    def _is_large(self, group: FusedGroup) -> bool:
        return MANY in self._shapes.form(group.domain).shape

    def _may_sink(self, group: FusedGroup, position: int) -> bool:
        """Its inputs would be held in place of its outputs."""
        dying = (slot for slot in _whole_inputs(group) if self._ends[slot] < position)
        return self._bytes(dying) <= self._output_bytes(group, position)

    def _may_rise(self, group: FusedGroup, position: int, place: _Place, is_near: bool) -> bool:
        """Its outputs would be held in place of the inputs that nothing else still needs."""
        makers = (self._makers.get(operand.slot, place) for operand in group.inputs)
        if any(maker.position > place.position for maker in makers):
            return False
        dying = (
            slot
            for slot in _whole_inputs(group)
            if self._ends[slot] <= position
            and self._readers.get(slot, place).position <= place.position
        )
        freed = self._bytes(dying) if self._rises_far else 0
        return is_near or self._output_bytes(group, position + 1) <= freed

    def _output_bytes(self, group: FusedGroup, position: int) -> int:
        """Of those that are needed from there on."""
        whole = (slot for slot, extent in group.made.items() if extent is Extent.FULL)
        return self._bytes(slot for slot in whole if self._ends.get(slot, 0) >= position)

    def _bytes(self, slots: Iterator[int]) -> int:
        """For each element of the domain."""
        return sum([self._shapes.form(slot).dtype.itemsize for slot in slots])

    def _settle(self, place: _Place) -> None:
        unit = place.unit
        assert unit is not None
        for slot in _reads(unit, self._viewed):
            if (maker := self._makers.get(slot)) is not None:
                maker.is_read = True
            if self._readers.get(slot, place).position <= place.position:
                self._readers[slot] = place
        self._makers |= dict.fromkeys(
            unit.made if isinstance(unit, FusedGroup) else unit.outputs, place
        )


def _whole_inputs(group: FusedGroup) -> Iterator[int]:
    return (operand.slot for operand in group.inputs if operand.extent is Extent.FULL)
