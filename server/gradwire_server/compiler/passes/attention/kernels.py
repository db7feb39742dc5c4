"""Writes the recipe and the step for one kernel: a region's softmax, and some of its sinks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import BOOL
from gradwire_server.compiler.passes.attention.regions import FLIPS, Region
from gradwire_server.compiler.passes.attention.views import Route, Use, lay_out, renumbered
from gradwire_server.compiler.program import Slots, Step
from gradwire_server.compiler.shapes import Shapes
from gradwire_server.ops.attention.declarations import ATTENTION, ATTENTION_GRAD
from gradwire_server.ops.attention.recipe import (
    DEPTH,
    KEY,
    MOST_SINKS,
    QUERY,
    HeadView,
    Node,
    OperandSource,
    RowSum,
    Scaling,
    ScoreFormula,
    ScoreOperand,
    Sink,
    Softmax,
    recipe_of,
)


class Reader(NamedTuple):
    """Gives the route to a tensor, with or without the scales on the way."""

    scaled: Callable[[int], Route]
    plain: Callable[[int], Route]


class FoundProduct(NamedTuple):
    """A sink of a region, and where the kernel writes its result."""

    step: Step
    route: Route
    # The steps along that route. The last gives the result.
    absorbed: list[Step]


class Kernel:
    def __init__(self, region: Region, reader: Reader, products: Sequence[FoundProduct]) -> None:
        self._makers, self._reader = {step.outputs[0]: step for step in region.steps}, reader
        self._numbers: dict[int, int] = {}
        self._nodes: list[Node] = []
        self._uses: list[Use] = []
        self.products = products
        self.steps = [step for product in products for step in product.absorbed]
        self._node(region.softmax.outputs[0])
        self._sinks = tuple(map(self._sink, products))
        self._results = [product.route.memory for product in products]
        memories = [use.route.memory for use in self._uses]
        self.inputs = [slot for slot in dict.fromkeys(memories) if slot not in self._results]

    @property
    def can_run_forward(self) -> bool:
        has_sum = any(isinstance(node, RowSum) for node in self._nodes)
        return not has_sum and not any(sink.by_key for sink in self._sinks)

    def step(
        self, shapes: Shapes, statistics: int, is_backward: bool, replaces: Sequence[Step]
    ) -> Step | None:
        """None if strides cannot describe its tensors."""
        uses, slots = renumbered(self._uses)
        if (letters := shapes.ask(partial(_letters, uses), *slots)) is None:
            return None
        flags = [slot for slot in self.inputs if shapes.form(slot).dtype == BOOL]
        values = [slot for slot in self.inputs if slot not in flags]
        tensors = [(values + flags + self._results).index(x.route.memory) for x in self._uses]
        nodes = [
            ScoreOperand(x.view, QUERY in letters[x.view], KEY in letters[x.view])
            if isinstance(x, ScoreOperand)
            else x
            for x in self._nodes
        ]
        attrs = {
            "views": tuple(map(HeadView, tensors, letters)),
            "recipe": recipe_of(nodes, self._sinks, is_backward),
        }
        spare = (MOST_SINKS if is_backward else 1) - len(self._results)
        inputs: list[Slots] = [values, flags, shapes.constant(partial(_sizes, uses), *slots)]
        inputs += [*map(shapes.shape_of, self._results), *[None] * spare]
        outputs = self._results + [shapes.new_slot() for _ in range(spare)]
        (inputs if is_backward else outputs).append(statistics)
        op = ATTENTION_GRAD if is_backward else ATTENTION
        return shapes.step(op, inputs, attrs, outputs, replaces)

    def _sink(self, product: FoundProduct) -> Sink:
        step = product.step
        at = int(step.input_slots[1] in self._makers)
        square, other = step.input_slots[at], step.input_slots[1 - at]
        # The axis of the square that the result keeps, and the one that the product sums over.
        kept, inner = (KEY, QUERY) if is_by_key(step, at) else (QUERY, KEY)
        order = -1 if at else 1
        axes = _as_stored(step, 1 - at, (inner + DEPTH)[::order])
        factor = Use(self._reader.scaled(other), square, axes)
        result = Use(product.route, square, (kept + DEPTH)[::order])
        views = self._node(square), self._view(factor), self._view(result)
        return Sink(*views, kept == KEY, self._scalings(factor, result))

    def _node(self, slot: int) -> int:
        if slot not in self._numbers:
            self.steps.append(step := self._makers[slot])
            self._numbers[slot] = self._new_node(step)
        return self._numbers[slot]

    def _new_node(self, step: Step) -> int:
        name, inputs, (square,) = step.op.name, step.input_slots, step.outputs
        if name == "Reshape":
            return self._node(inputs[0])
        if name in ("Softmax", "Sum"):
            return _place(
                self._nodes, (RowSum if name == "Sum" else Softmax)(self._node(inputs[0]))
            )
        if name not in FLIPS:
            return _place(
                self._nodes, ScoreFormula(name, tuple([self._input(x, square) for x in inputs]))
            )
        left, right = (
            Use(self._reader.scaled(inputs[at]), square, _as_stored(step, at, axes))
            for at, axes in enumerate((QUERY + DEPTH, DEPTH + KEY))
        )
        source = OperandSource(self._view(left), self._view(right), self._scalings(left, right))
        return _place(self._nodes, source)

    def _input(self, slot: int, square: int) -> int:
        if slot in self._makers:
            return self._node(slot)
        view = self._view(Use(self._reader.plain(slot), square, QUERY + KEY))
        return _place(self._nodes, ScoreOperand(view))

    def _scalings(self, *uses: Use) -> tuple[Scaling, ...]:
        return tuple(
            Scaling(op, self._view(Use(Route.direct(slot), use.square, QUERY + KEY)))
            for use in uses
            for op, slot in use.route.scalings
        )

    def _view(self, use: Use) -> int:
        return _place(self._uses, use)


def is_by_key(product: Step, square_at: int) -> bool:
    """Whether its result has a row for each key, given the position of the square."""
    return bool(getattr(product.attrs, FLIPS[product.op.name][square_at]) != square_at)


def _as_stored(product: Step, position: int, axes: str) -> str:
    return axes[::-1] if getattr(product.attrs, FLIPS[product.op.name][position]) else axes


def _place(entries: list[Any], entry: Any) -> int:
    if entry not in entries:
        entries.append(entry)
    return entries.index(entry)


def _letters(uses: tuple[Use, ...], *specs: Spec) -> tuple[str, ...] | None:
    found = lay_out(uses, *[spec.dims for spec in specs])
    return found and found.letters


def _sizes(uses: tuple[Use, ...], *specs: Spec) -> Sequence[int]:
    found = lay_out(uses, *[spec.dims for spec in specs])
    assert found is not None
    return found.sizes
