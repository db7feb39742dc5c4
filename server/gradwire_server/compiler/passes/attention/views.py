"""Sees through the transposes, reshapes and broadcasts around attention, to strides.

A tensor's elements, in order, are a list of runs like nested loops, each with a length and a
stride in the memory that holds them. A move only regroups those. The squares' rows are then cut
wherever any tensor's runs are, which gives the axes that all of the kernel's views are written in.
"""

import math
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple, TypeAlias

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import Shape
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import Shapes
from gradwire_server.ops.attention.recipe import BATCH, DEPTH, QUERY, SCALINGS, lettered
from gradwire_server.ops.strides import collapsed

_MOST_MOVES, _MOST_SCALINGS = 16, 2
# The outermost comes first.
_Runs: TypeAlias = list[tuple[int, int]]


class Move(NamedTuple):
    before: int
    after: int
    # A transpose's, or None for a broadcast.
    order: tuple[int, ...] | None


class Route(NamedTuple):
    """From the tensor that has the memory to the one that attention reads or gives."""

    memory: int
    used: int
    moves: tuple[Move, ...] = ()
    # The op and the number's slot, in the order in which they apply.
    scalings: tuple[tuple[str, int], ...] = ()

    @classmethod
    def direct(cls, slot: int) -> "Route":
        return cls(slot, slot)


class Use(NamedTuple):
    route: Route
    # The square beside it. Its batch axes broadcast to that one's.
    square: int
    # What its last two axes are.
    last_axes: str


class Router:
    def __init__(self, program: Program, shapes: Shapes) -> None:
        self._program, self._shapes = program, shapes

    def to_input(self, used: int, may_scale: bool, barred: Container[Step]) -> Route:
        route = Route.direct(used)
        for _ in range(_MOST_MOVES):
            step = self._program.makers.get(route.memory)
            if step is None or step in barred or self._shapes.way(step) is None:
                break
            source, output = step.input_slots[0], step.outputs[0]
            if step.op.name in ("Transpose", "BroadcastTo"):
                move = Move(source, output, self._order(step))
                route = route._replace(moves=(move, *route.moves))
            elif may_scale and step.op.name in ("Mul", "RealDiv"):
                scaled = [x for x in step.input_slots if self._scaling(step, x, route)]
                if not scaled:
                    break
                source = scaled[0]
                route = route._replace(scalings=self._scaling(step, source, route) + route.scalings)
            elif step.op.name != "Reshape":
                break
            route = route._replace(memory=source)
        return route

    def from_result(self, product: Step, may_sum: bool) -> Iterator[tuple[Route, Step]]:
        """Each longer route that the product's result could be written by, with its last step."""
        program, route = self._program, Route.direct(product.outputs[0])
        for _ in range(_MOST_MOVES):
            readers, source = program.readers.get(route.memory, []), route.memory
            if len(readers) != 1 or source in program.result_slots:
                return
            if self._shapes.way(step := readers[0]) is None:
                return
            if step.op.name == "Transpose" or (may_sum and self._sums_matrices(step)):
                # Seen from the memory, a transpose is undone, and a sum is a broadcast.
                order = self._order(step)
                inverse = order and tuple(map(order.index, range(len(order))))
                route = route._replace(moves=(Move(step.outputs[0], source, inverse), *route.moves))
            elif scaling := self._scaling(step, source, route):
                route = route._replace(scalings=route.scalings + scaling)
            elif step.op.name != "Reshape":
                return
            route = route._replace(memory=step.outputs[0])
            if step.op.name != "Reshape":
                yield route, step

    def _sums_matrices(self, step: Step) -> bool:
        ends = step.input_slots[0], step.outputs[0]
        return step.op.name == "SumToShape" and self._shapes.ask(_have_like_matrices, *ends)

    def _order(self, step: Step) -> tuple[int, ...] | None:
        if step.op.name != "Transpose":
            return None
        perm = self._shapes.elements(step.input_slots[1])
        return tuple([axis % len(perm) for axis in perm])

    def _scaling(self, step: Step, scaled: int, route: Route) -> tuple[tuple[str, int], ...]:
        """Empty unless the step scales that tensor by a number, and the route has room for it."""
        name, inputs = step.op.name, step.input_slots
        if name not in SCALINGS or len(route.scalings) == _MOST_SCALINGS:
            return ()
        position = inputs.index(scaled)
        number = inputs[1 - position]
        is_number = number != scaled and set(self._shapes.form(number).shape) <= {1}
        is_in_order = name == "Mul" or position == SCALINGS[name]
        return ((name, number),) if is_number and is_in_order else ()


def _have_like_matrices(first: Spec, second: Spec) -> bool:
    return first.shape[-2:] == second.shape[-2:]


class Layouts(NamedTuple):
    sizes: tuple[int, ...]
    # Each use's axes, in the order of its memory.
    letters: tuple[str, ...]


class _TangledError(Exception):
    """No strides describe it, as when a transposed [2, 3] is reshaped to [2, 3]."""


def renumbered(uses: Sequence[Use]) -> tuple[tuple[Use, ...], list[int]]:
    """The slots whose shapes `lay_out` needs, after the uses with positions among those for slots.

    Layers that are alike then have equal uses, and are laid out once.
    """
    positions: dict[int, int] = {}

    def at(slot: int) -> int:
        return positions.setdefault(slot, len(positions))

    def again(use: Use) -> Use:
        route = use.route
        moves = tuple([Move(at(x.before), at(x.after), x.order) for x in route.moves])
        return Use(Route(at(route.memory), at(route.used), moves), at(use.square), use.last_axes)

    return tuple(map(again, uses)), list(positions)


@lru_cache(maxsize=256)
def lay_out(uses: tuple[Use, ...], *dims: Shape) -> Layouts | None:
    try:
        parts = [_parts(use, dims) for use in uses]
        cuts = {1} | {n for rows, _ in parts for n in accumulate([x[0] for x in rows[::-1]], mul)}
        if any(after % before for before, after in pairwise(sorted(cuts))):
            return None
        sizes = [after // before for before, after in pairwise(sorted(cuts))][::-1]
        if len(sizes) > len(BATCH) + 1:
            return None
        every = *sizes, dims[uses[0].square][-1]
        row_letters, letters = list(lettered(every))[:-1], []
        for rows, others in parts:
            groups = dict(zip(row_letters, _grouped(rows, sizes), strict=True)) | others
            strides = {x: _stride(runs) for x, runs in groups.items()}
            present = [x for x in strides if strides[x]]
            letters.append("".join(sorted(present, key=strides.__getitem__, reverse=True)))
    except _TangledError:
        return None
    return Layouts(every, tuple(letters))


def _parts(use: Use, dims: Sequence[Shape]) -> tuple[_Runs, dict[str, _Runs]]:
    """Its runs along the square's rows, and those along the keys and the depth."""
    route, square = use.route, dims[use.square]
    runs = [(math.prod(dims[route.memory]), 1)]
    for before, after, order in route.moves:
        groups = _grouped(runs, dims[before])
        groups = _broadcast(groups, dims[after]) if order is None else [groups[x] for x in order]
        runs = [run for group in groups for run in group]
    own = dims[route.used][-2:] if DEPTH in use.last_axes else square[-2:]
    *batch, second_last, last = _broadcast(_grouped(runs, dims[route.used]), square[:-2] + own)
    others = dict(zip(use.last_axes, (second_last, last), strict=True))
    queries = others.pop(QUERY, [(square[-2], 0)])
    # The kernels take a product's matrices whole, and broadcast or sum only along the batch.
    if DEPTH in others and any(stride == 0 for runs in others.values() for _, stride in runs):
        raise _TangledError
    return _merged([run for group in (*batch, queries) for run in group]), others


def _grouped(runs: _Runs, shape: Sequence[int]) -> list[_Runs]:
    """The runs of each axis."""
    rest, groups = _merged(runs), list[_Runs]()
    for wanted in reversed(shape):
        groups.insert(0, [])
        while wanted > 1:
            length, stride = rest.pop()
            if max(length, wanted) % min(length, wanted):
                raise _TangledError
            if length > wanted:
                rest.append((length // wanted, stride * wanted))
            groups[0].insert(0, (min(length, wanted), stride))
            wanted = max(1, wanted // length)
    return groups


def _broadcast(groups: list[_Runs], shape: Shape) -> list[_Runs]:
    padded: list[_Runs] = [[]] * (len(shape) - len(groups)) + groups
    return [runs or [(size, 0)] * (size > 1) for runs, size in zip(padded, shape, strict=True)]


def _merged(runs: _Runs) -> _Runs:
    axes = collapsed(tuple([length for length, _ in runs]), [[stride for _, stride in runs]])
    return [(length, stride) for length, stride in reversed(axes)]


def _stride(runs: _Runs) -> int:
    if len(runs) > 1:
        raise _TangledError
    return runs[0][1] if runs else 0
