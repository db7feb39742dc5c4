"""What an attention kernel computes. Each distinct recipe is compiled once, for all sizes.

A square has an element for each query and each key. A product makes one, formulas and a softmax
change it, and more products turn it into results. A recipe lists those as nodes, and no square is
ever stored whole. Its formulas are the caller's own, so masks and NaNs behave as they did unfused.

Nodes name earlier nodes by position, and tensors by the number of a view.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.formulas import translate

_Value = TypeVar("_Value")

# Axes have letters, as in einsum. Each of BATCH may be a batch, the heads or part of either.
BATCH, QUERY, KEY, DEPTH = "ABCDEF", "q", "k", "d"
# The kernels' tiles have room for these.
MOST_DEPTH, MOST_SOURCES, MOST_SINKS = 512, 2, 3
# The ops that may scale a tensor by a number, and the position of the tensor among their inputs.
SCALINGS = {"Mul": 0, "RealDiv": 0, "Xdivy": 0, "MulNoNan": 1}


class HeadView(NamedTuple):
    """How a contiguous tensor is read or written. It broadcasts along the axes that it lacks."""

    # Its position among the step's values, flags and results.
    tensor: int
    # Its axes, in the order of its memory.
    axes: str


class Scaling(NamedTuple):
    op: str
    view: int


@dataclass(frozen=True)
class OperandSource:
    """The product of a tensor that has a row for each query and one that has a row for each key."""

    by_query: int
    by_key: int
    scalings: tuple[Scaling, ...] = ()


@dataclass(frozen=True)
class ScoreOperand:
    """A mask, a bias or a number."""

    view: int
    by_query: bool = False
    by_key: bool = False


@dataclass(frozen=True)
class ScoreFormula:
    op: str
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Softmax:
    operand: int


@dataclass(frozen=True)
class RowSum:
    """Over the keys, as the gradient of a softmax needs."""

    operand: int


Node: TypeAlias = OperandSource | ScoreOperand | ScoreFormula | Softmax | RowSum


class Sink(NamedTuple):
    """The product of a square and a tensor. It is summed over any axis that its result lacks."""

    weights: int
    factor: int
    result: int
    # Whether the result has a row for each key, and not for each query.
    by_key: bool = False
    scalings: tuple[Scaling, ...] = ()


@dataclass(frozen=True, eq=False)
class Recipe:
    """It has one Softmax. Only the backward pass has a RowSum, or a sink by key."""

    nodes: tuple[Node, ...]
    sinks: tuple[Sink, ...]
    is_backward: bool

    def numbered(self, kind: type[_Value]) -> dict[int, _Value]:
        return {at: node for at, node in enumerate(self.nodes) if isinstance(node, kind)}

    def reached(self, wanted: Iterable[int]) -> set[int]:
        """The nodes that these need, once the softmax and the row sum are known."""
        found = set(wanted)
        for at, formula in reversed(self.numbered(ScoreFormula).items()):
            if at in found:
                found.update(formula.operands)
        return found


_recipes: WeakValueDictionary[Hashable, Recipe] = WeakValueDictionary()


def recipe_of(nodes: Iterable[Node], sinks: Iterable[Sink], is_backward: bool) -> Recipe:
    """Equal recipes are one object, so that they share a kernel."""
    key = tuple(nodes), tuple(sinks), is_backward
    return _recipes.setdefault(key, Recipe(*key))


class Evaluator(NamedTuple):
    """Evaluates formulas with a device's numbers and functions, as `translate` takes them."""

    number: Callable[[float], Any]
    call: Callable[..., Any]

    def apply(self, name: str, *operands: Any) -> Any:
        op = OPS[name]
        assert op.formula is not None
        names = dict(zip([x.name for x in op.inputs], operands, strict=True))
        return translate(op.formula, names, self.number, self.call)

    def node(self, recipe: Recipe, at: int, known: dict[int, Any]) -> Any:
        """`known` has each node that this needs but for the formulas, and gains those."""
        if at not in known:
            formula = recipe.nodes[at]
            assert isinstance(formula, ScoreFormula)
            operands = [self.node(recipe, x, known) for x in formula.operands]
            known[at] = self.apply(formula.op, *operands)
        return known[at]

    def scaled(self, value: Any, scalings: Iterable[Scaling], read: Callable[[int], Any]) -> Any:
        for op, view in scalings:
            value = self.apply(op, *[value, read(view)][:: -1 if SCALINGS[op] else 1])
        return value


def lettered(sizes: Iterable[int]) -> dict[str, int]:
    """A step's `sizes` are those of its batch axes, then of its queries and its keys."""
    *batch, queries, keys = sizes
    return {**dict(zip(BATCH, batch, strict=False)), QUERY: queries, KEY: keys}
