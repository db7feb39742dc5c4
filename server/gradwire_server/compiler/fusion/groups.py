"""A group is some steps that one kernel can run. Here a view counts as the tensor that it views.

Two groups join only through a tensor that they share. So their sizes agree for any batch, and no
coincidence between sizes changes a kernel.
"""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import Shape
from gradwire_server.compiler.fusion.members import MOST_INPUTS, Broadcast, Member, Operand, Rows
from gradwire_server.compiler.program import Step
from gradwire_server.compiler.shapes import Shapes
from gradwire_server.ops.elementwise.domain import find_domain
from gradwire_server.ops.elementwise.graph import Builder, Extent, Result
from gradwire_server.ops.fused.declarations import op_for, packed_sizes

# These bound the time that a kernel takes to compile, and the bytes of its arguments on a GPU.
_MOST_STEPS, _MOST_COST, _MOST_LOOPS, _MOST_BROADCASTS, _MOST_SCALARS = 48, 400, 4, 8, 24
# In a large domain, runs shorter than a vector would slow every step of the group down, and a few
# long rows would leave workers idle.
_LARGE_DOMAIN, _LEAST_RUN, _LEAST_ROWS, _LONG_ROW = 1 << 16, 8, 16, 1 << 16


@dataclass(slots=True)
class FusedGroup:
    members: list[Member]
    # By slot.
    made: dict[int, Extent]
    # What the members take from outside, in order.
    inputs: dict[Operand, None]
    domain: int
    rows: Rows | None
    cost: int
    loops: int

    @classmethod
    def of(cls, member: Member, viewed: Mapping[int, int]) -> "FusedGroup":
        operands = [
            x._replace(slot=viewed[x.slot]) if x.slot in viewed else x for x in member.operands
        ]
        made, inputs = {member.step.outputs[0]: member.extent}, dict.fromkeys(operands)
        members = [member._replace(operands=operands)]
        return cls(members, made, inputs, member.domain, member.rows, member.cost, member.loops)

    @property
    def broadcasts(self) -> list[Broadcast]:
        return [x.broadcast for x in self.inputs if x.broadcast]

    def followed_by(
        self, later: "FusedGroup", shared: Operand, shapes: Shapes
    ) -> "FusedGroup | None":
        """`shared` is an input of the later one. This one makes it, or takes all its elements."""
        first, own = self, self.made.get(shared.slot, Extent.FULL)
        is_by_row = shared.extent is Extent.ROW or (shared.rows and later.rows)
        if own is Extent.FULL and is_by_row and self._is_plain():
            first = self._on_rows_of(later)
        elif own is Extent.ROW and shared.extent is Extent.FULL and later._is_plain():
            later = later._on_rows_of(self)
        return first._joined(later, shapes)

    def as_step(self, needed: Container[int], shapes: Shapes) -> Step:
        builder, nodes, taken = Builder(), dict[int, int](), dict[Operand, int]()

        def take(operand: Operand) -> int:
            if (operand := self._simplest(operand, taken, shapes)) not in taken:
                taken[operand] = builder.input(shapes.form(operand.slot).dtype, operand.extent)
            return taken[operand]

        for member in self.members:
            operands = [nodes[x.slot] if x.slot in nodes else take(x) for x in member.operands]
            nodes[member.step.outputs[0]] = member.build(builder, operands)
        # Only the first output may take an input's memory.
        outputs = [slot for slot in self.made if slot in needed]
        outputs.sort(key=lambda slot: self.made[slot] is not Extent.FULL)
        graph = builder.finish([Result(nodes[slot], self.made[slot]) for slot in outputs])
        frame = _Frame(self.domain, self.rows, [x.broadcast for x in taken if x.broadcast])
        sizes = shapes.constant(partial(frame.packed, len(outputs)), *outputs, *frame.slots)
        attrs = {"graph": graph, "numbers": tuple([n for x in self.members for n in x.numbers])}
        steps = [member.step for member in self.members]
        return shapes.step(op_for(graph), [[x.slot for x in taken], sizes], attrs, outputs, steps)

    def _simplest(self, operand: Operand, taken: Iterable[Operand], shapes: Shapes) -> Operand:
        """A broadcast may turn out to be by the group's own rows, or like an earlier one."""
        if (own := operand.broadcast) is None:
            return operand
        if operand.rows and self.rows and _have_one_depth(operand.rows, self.rows, shapes):
            return Operand(operand.slot, Extent.ROW)
        for earlier in taken:
            other = earlier.broadcast
            is_same = other and (other.source, other.padding) == (own.source, own.padding)
            if other and is_same and shapes.are_alike(other.target, own.target):
                return earlier
        return operand

    def _has_too_many_inputs(self, shapes: Shapes) -> bool:
        """Each use of a broadcast is an operand of its own, but the kernel may take it once."""
        if not _are_too_many(self.inputs):
            return False
        taken: dict[Operand, None] = {}
        for operand in self.inputs:
            taken[self._simplest(operand, taken, shapes)] = None
        return _are_too_many(taken)

    def _is_plain(self) -> bool:
        """Whether it only takes each element to one of its own."""
        return not (self.rows or self.broadcasts or Extent.TOTAL in self.made.values())

    def _on_rows_of(self, other: "FusedGroup") -> "FusedGroup":
        """Each of its elements becomes the value of one of the other's rows."""

        def by_row(operand: Operand) -> Operand:
            return Operand(operand.slot, min(operand.extent, Extent.ROW))

        return replace(
            self,
            members=[x._replace(operands=[*map(by_row, x.operands)]) for x in self.members],
            made=dict.fromkeys(self.made, Extent.ROW),
            inputs=dict.fromkeys(map(by_row, self.inputs)),
            domain=other.domain,
            rows=other.rows,
        )

    def _joined(self, later: "FusedGroup", shapes: Shapes) -> "FusedGroup | None":
        inputs, every_rows = dict(self.inputs), [self.rows, later.rows]
        for operand in later.inputs:
            if (extent := self.made.get(operand.slot)) is None:
                inputs[operand] = None
            elif extent is Extent.ROW and operand.rows:
                every_rows.append(operand.rows)
            elif extent is not operand.extent:
                return None
        known_rows = [x for x in every_rows if x]
        rows = known_rows[0] if known_rows else None
        members, made = self.members + later.members, self.made | later.made
        cost, loops = self.cost + later.cost, self.loops + later.loops
        joined = FusedGroup(members, made, inputs, self.domain, rows, cost, loops)
        broadcasts = joined.broadcasts
        if (
            len(members) > _MOST_STEPS
            or cost > _MOST_COST
            or loops > _MOST_LOOPS
            or not all(_have_one_depth(known_rows[0], x, shapes) for x in known_rows)
            or joined._has_too_many_inputs(shapes)
        ):
            return None
        # A group of several steps has been asked about its own.
        is_known = len(self.members) > 1 and (rows, broadcasts) == (self.rows, self.broadcasts)
        if is_known or not (rows or broadcasts):
            return joined
        frame = _Frame(self.domain, rows, broadcasts)
        return joined if shapes.ask(frame.suits_a_kernel, *frame.slots) else None


def _are_too_many(inputs: Collection[Operand]) -> bool:
    scalars = sum([x.extent is Extent.SCALAR for x in inputs])
    return (
        scalars > _MOST_SCALARS
        or len(inputs) - scalars > MOST_INPUTS
        or sum([x.broadcast is not None for x in inputs]) > _MOST_BROADCASTS
    )


def _have_one_depth(first: Rows, second: Rows, shapes: Shapes) -> bool:
    def question(a: Spec, b: Spec) -> bool:
        return prod(a.dims[first.axis :]) == prod(b.dims[second.axis :])

    return first == second or shapes.ask(question, first.slot, second.slot)


class _Frame:
    """Finds a group's sizes in the specs of its `slots`."""

    def __init__(self, domain: int, rows: Rows | None, broadcasts: Sequence[Broadcast]) -> None:
        self._axis, self._paddings = rows and rows.axis, [x.padding for x in broadcasts]
        self.slots = [domain, rows.slot if rows else domain]
        self.slots += [slot for x in broadcasts for slot in (x.source, x.target)]

    def suits_a_kernel(self, *specs: Spec) -> bool:
        size, depth, broadcasts = self._sizes(specs)
        if (domain := find_domain(size, depth, *broadcasts)) is None:
            return False
        has_few_rows = depth > _LONG_ROW and size < depth * _LEAST_ROWS
        return size < _LARGE_DOMAIN or (domain.depth >= _LEAST_RUN and not has_few_rows)

    def packed(self, output_count: int, *specs: Spec) -> list[int]:
        """The outputs' specs come first."""
        size, depth, broadcasts = self._sizes(specs[output_count:])
        return packed_sizes(size, depth, [x.dims for x in specs[:output_count]], broadcasts)

    def _sizes(self, specs: Sequence[Spec]) -> tuple[int, int, list[tuple[Shape, Shape]]]:
        domain, by_rows, *rest = specs
        depth = 0 if self._axis is None else prod(by_rows.dims[self._axis :])
        triples = zip(rest[::2], self._paddings, rest[1::2], strict=True)
        return domain.size, depth, [(x.dims + (1,) * ones, to.dims) for x, ones, to in triples]
