"""Expressions: the nodes of a program that has not run yet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from gradwire._errors import InvalidArgumentError
from gradwire._tensors import INT64, Array, DType, Shape

if TYPE_CHECKING:
    from gradwire._signature import Signature


class Node:
    """Anything in a graph. Nodes are immutable, and compare by identity."""

    __slots__ = ("_operands",)
    _operands: tuple[Node, ...]

    def _on(self, operands: tuple[Any, ...]) -> Node:
        """The same node on other operands."""
        return self


class Expression(Node):
    """A tensor that `Client.run` can compute."""

    __slots__ = ("dtype",)
    dtype: DType

    def __repr__(self) -> str:
        return f"<gradwire.Expression {self.dtype.name}>"

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise InvalidArgumentError(f"{self!r} holds no values; client.run() fetches them")


class Constant(Expression):
    __slots__ = ("array",)

    def __init__(self, array: Array, dtype: DType) -> None:
        self._operands = ()
        self.array = array
        self.dtype = dtype

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def nbytes(self) -> int:
        """As it travels: an array of indices may be widened on the way."""
        return self.array.size * self.dtype.itemsize


class Placeholder(Expression):
    """A tensor with no values yet, to build on. Its dimensions may be placeholders too."""

    __slots__ = ("given_dtype", "shape")

    def __init__(
        self, dtype: DType, shape: Iterable[Any] | None, given_dtype: DType | None = None
    ) -> None:
        self._operands = ()
        self.dtype = dtype
        # It differs from `dtype` for integers that only an index input takes.
        self.given_dtype = dtype if given_dtype is None else given_dtype
        self.shape = None if shape is None else tuple(shape)


class Resident(Expression):
    __slots__ = ("_handle", "shape")

    def __init__(self, handle: str, dtype: DType, shape: Shape) -> None:
        self._operands = ()
        self._handle = handle
        self.dtype = dtype
        self.shape = shape


class Step(Node):
    """One use of an op. `names` gives the request field of each operand."""

    __slots__ = ("attrs", "inputs", "names", "signature")

    def __init__(
        self,
        signature: Signature,
        names: tuple[str, ...],
        operands: tuple[Expression, ...],
        attrs: dict[str, Any],
    ) -> None:
        self.signature = signature
        self.names = names
        self._operands = self.inputs = operands
        self.attrs = attrs

    def _on(self, operands: tuple[Any, ...]) -> Step:
        return Step(self.signature, self.names, operands, self.attrs)


class Output(Expression):
    __slots__ = ("index", "step")

    def __init__(self, step: Step, index: int, dtype: DType) -> None:
        self._operands = (step,)
        self.step = step
        self.index = index
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"<gradwire.Expression {self.step.signature.name}:{self.index} {self.dtype.name}>"

    def _on(self, operands: tuple[Any, ...]) -> Output:
        return Output(operands[0], self.index, self.dtype)


class Derived(Expression):
    """An expression that stands on one other, with no op between them."""

    __slots__ = ("source",)

    def __init__(self, source: Expression) -> None:
        self._operands = (source,)
        self.source = source
        self.dtype = source.dtype

    def _on(self, operands: tuple[Any, ...]) -> Derived:
        return type(self)(operands[0])


class Kept(Derived):
    __slots__ = ()


class OnesLike(Derived):
    __slots__ = ()


class FirstDim(Derived):
    __slots__ = ()

    def __init__(self, source: Expression) -> None:
        super().__init__(source)
        self.dtype = INT64


class Upstream(Derived):
    """An upstream gradient whose shape only the server can compare with its output's."""

    __slots__ = ("output",)

    def __init__(self, source: Expression, output: Expression) -> None:
        super().__init__(source)
        self._operands = (source, output)
        self.output = output

    def _on(self, operands: tuple[Any, ...]) -> Upstream:
        return Upstream(*operands)


def in_order(roots: Iterable[Node]) -> Iterator[Node]:
    """Every node under the roots, once, after its operands. Chains of any length are fine."""
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if node._operands:
                    stack.append((node, iter(node._operands)))
                    break
                yield node
        else:
            finished = stack.pop()[0]
            if finished is not None:
                yield finished


def rewrite(roots: list[Expression], replace: Callable[[Node], Node | None]) -> list[Any]:
    """The roots again, with each node for which `replace` gives another swapped for that one."""
    rebuilt: dict[Node, Node] = {}
    for node in in_order(roots):
        rebuilt[node] = replace(node) or node._on(tuple(rebuilt[old] for old in node._operands))
    return [rebuilt[root] for root in roots]
