"""What a generated kernel computes: formulas and reductions, with no sizes.

A kernel runs over a domain of elements. If it has reductions, the domain is [rows, depth].
"""

from collections.abc import Iterable, Sequence
from enum import Enum, IntEnum, auto
from functools import cache, cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

from gradwire._shared.declarations.formulas import names_in, translate
from gradwire._shared.tensors import DType, compute_dtype


class Extent(IntEnum):
    """Which elements of the domain share a value."""

    SCALAR = 0
    # One value for each row.
    ROW = 1
    # One for each element.
    FULL = 2
    # An input with any strides. Along a row it is contiguous or constant.
    BROADCAST = 3
    # Sums over the rows, and over everything. They close a kernel: no formula may take them.
    COLUMN = 4
    TOTAL = 5


class Kind(Enum):
    INPUT = auto()
    # A float that comes with the launch.
    NUMBER = auto()
    # The element's number in its row, or in the domain if that has no rows.
    POSITION = auto()
    FORMULA = auto()
    SUM = auto()
    MEAN = auto()
    MAX = auto()


class Node(NamedTuple):
    kind: Kind
    # Its value is rounded to this, just as if it were stored.
    dtype: DType
    extent: Extent
    # The positions of earlier nodes.
    operands: tuple[int, ...] = ()
    # A formula, and its name for each operand.
    text: str = ""
    names: tuple[str, ...] = ()

    @property
    def is_reduction(self) -> bool:
        return self.kind in (Kind.SUM, Kind.MEAN, Kind.MAX)

    @property
    def cost(self) -> int:
        return cost_of(self.text) if self.text else 3 * self.is_reduction


class Result(NamedTuple):
    node: int
    # That of its node, or a wider one to which it is broadcast.
    extent: Extent


class Graph:
    """Equal graphs are one object, so that they share a kernel."""

    def __init__(self, nodes: tuple[Node, ...], results: tuple[Result, ...]) -> None:
        self.nodes, self.results = nodes, results
        self.inputs, self.numbers = (
            [at for at, node in enumerate(nodes) if node.kind is kind]
            for kind in (Kind.INPUT, Kind.NUMBER)
        )
        self.broadcasts = [at for at in self.inputs if nodes[at].extent is Extent.BROADCAST]
        self.closing = [at for at, node in enumerate(nodes) if node.extent >= Extent.COLUMN]

    def __repr__(self) -> str:
        return f"<{len(self.nodes)} nodes>"

    @cached_property
    def has_rows(self) -> bool:
        extents = [x.extent for x in self.nodes] + [x.extent for x in self.results]
        return Extent.ROW in extents or Extent.COLUMN in extents

    @cached_property
    def cost(self) -> int:
        """Of one element, in simple instructions. A tensor in memory counts as three."""
        tensors = [self.nodes[at].extent for at in self.inputs] + [x.extent for x in self.results]
        computed = [x for x in self.nodes if x.extent >= Extent.FULL or x.is_reduction]
        return sum([x.cost for x in computed]) + 3 * sum([x >= Extent.FULL for x in tensors])

    def literal_dtype(self, formula: Node) -> DType:
        """That of the numbers in its text."""
        last = self.nodes[formula.operands[-1]] if formula.operands else formula
        return compute_dtype(last.dtype)


_graphs: WeakValueDictionary[object, Graph] = WeakValueDictionary()


class Builder:
    """Each method adds a node, and gives its position."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def input(self, dtype: DType, extent: Extent = Extent.FULL) -> int:
        return self._add(Node(Kind.INPUT, dtype, extent))

    def number(self, dtype: DType) -> int:
        return self._add(Node(Kind.NUMBER, compute_dtype(dtype), Extent.SCALAR))

    def position(self, dtype: DType) -> int:
        return self._add(Node(Kind.POSITION, dtype, Extent.FULL))

    def formula(self, text: str, dtype: DType, /, **operands: int) -> int:
        """The numbers in the text are computed like the last operand."""
        widest = max([self.nodes[at].extent for at in operands.values()], default=Extent.SCALAR)
        named = tuple(operands.values()), text, tuple(operands)
        return self._add(Node(Kind.FORMULA, dtype, min(widest, Extent.FULL), *named))

    def sum_of(self, terms: Sequence[int], dtype: DType) -> int:
        """In their order, and rounded once."""
        named = {f"x{number}": term for number, term in enumerate(terms)}
        return self.formula(" + ".join(named), dtype, **named)

    def reduce(self, kind: Kind, operand: int, extent: Extent = Extent.ROW) -> int:
        """Of floats. Sums are added in float64."""
        return self._add(Node(kind, self.nodes[operand].dtype, extent, (operand,)))

    def finish(self, results: Iterable[Result]) -> Graph:
        key = tuple(self.nodes), tuple(results)
        return _graphs.setdefault(key, Graph(*key))

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1


_COSTS = {"divide": 4, "sqrt": 4, "erf": 30} | dict.fromkeys(
    ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power", "remainder", "fmod"], 20
)
# The CPU has no vector version of these.
_COSTS |= dict.fromkeys(
    ["tan", "sinh", "cosh", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"], 100
) | {"arctan2": 100}


@cache
def cost_of(formula: str) -> int:
    names = dict.fromkeys(names_in(formula), 0)
    return int(translate(formula, names, lambda _: 0, lambda f, *x: _COSTS.get(f, 1) + sum(x)))
