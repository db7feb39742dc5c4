"""Expressions: the nodes of a program that has not run yet."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from gradwire._graph.origins import Origin
from gradwire._graph.unapplied import Unapplied
from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64, Array, DType, Shape, byte_count

# What Python's operators do to an expression. They build on the ops, which build on these classes,
# so operators.py fills this in.
OPERATORS: dict[str, Callable[..., Any]] = {}


def _operator(name: str, *, reflected: bool = False) -> Callable[[Expression, Any], Expression]:
    def apply(self: Expression, other: Any) -> Expression:
        x, y = (other, self) if reflected else (self, other)
        result: Expression = OPERATORS[name](x, y)
        return result

    return apply


class Node:
    """Anything in a graph. Nodes are immutable, and compare by identity."""

    __slots__ = ("_operands",)
    _operands: tuple[Node, ...]

    def _on(self, operands: tuple[Any, ...]) -> Node:
        """The same node on other operands."""
        return self


class Expression(Node):
    """A tensor that `Client.run` can compute.

    It has `+ - * / // % ** @`, unary minus, `== != < <= > >=` and basic slicing.
    """

    __slots__ = ("dtype",)
    dtype: DType
    # So that an array on the left leaves the operator to this class.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[Any, ...]:
        """A dimension that only the run decides is an expression, which equals None."""
        shape: tuple[Any, ...] = OPERATORS["shape"](self)
        return shape

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", reflected=True)
    __matmul__, __rmatmul__ = _operator("@"), _operator("@", reflected=True)
    __lt__, __le__, __gt__, __ge__ = (
        _operator("<"),
        _operator("<="),
        _operator(">"),
        _operator(">="),
    )
    __getitem__ = _operator("[]")

    def __neg__(self) -> Expression:
        result: Expression = OPERATORS["neg"](self)
        return result

    def __iter__(self) -> Iterator[Expression]:
        rows: Iterator[Expression] = OPERATORS["iter"](self)
        return rows

    def __bool__(self) -> bool:
        raise InvalidArgumentError(
            f"{self!r} is neither true nor false before it runs; ops.select_v2 chooses by it. "
            "To tell which expression you have, use `is` or a set, since == compares values"
        )

    def __eq__(self, other: object) -> Any:
        return OPERATORS["=="](self, other)

    def __ne__(self, other: object) -> Any:
        return OPERATORS["!="](self, other)

    __hash__ = Node.__hash__

    def __repr__(self) -> str:
        return f"<gradwire.Expression {self.dtype.name}>"

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise InvalidArgumentError(f"{self!r} holds no values; client.run() fetches them")


class Constant(Expression):
    __slots__ = ("array", "is_fixed")

    def __init__(self, array: Array, dtype: DType, *, is_fixed: bool = False) -> None:
        self._operands = ()
        self.array = array
        self.dtype = dtype
        # False if the caller has the array too, and may change it before the run.
        self.is_fixed = is_fixed

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def nbytes(self) -> int:
        """As it travels: an array of indices may be widened on the way."""
        return self.array.size * self.dtype.itemsize


class Placeholder(Expression):
    """A tensor with no values yet, to build on. Its dimensions may be placeholders too."""

    __slots__ = ("dims", "given_dtype")

    def __init__(
        self, dtype: DType, shape: Iterable[Any] | None, given_dtype: DType | None = None
    ) -> None:
        self._operands = ()
        self.dtype = dtype
        # It differs from `dtype` for integers that only an index input takes.
        self.given_dtype = dtype if given_dtype is None else given_dtype
        self.dims = None if shape is None else tuple(shape)

    @property
    def shape(self) -> Any:
        return super().shape if self.dims and any(n is None for n in self.dims) else self.dims


class Number(Placeholder):
    """Stands for Python numbers, which travel in the dtype of their first use."""

    __slots__ = ("is_settled",)

    def __init__(self, dtype: DType, shape: Iterable[Any], given_dtype: DType) -> None:
        super().__init__(dtype, shape, given_dtype)
        self.is_settled = False


class FreshSeed(Expression):
    """Two integers that the server draws for each call."""

    __slots__ = ()

    def __init__(self) -> None:
        self._operands = ()
        self.dtype = INT64

    @property
    def shape(self) -> Shape:
        return (2,)


class InFile(Expression):
    """A tensor whose bytes `read(offset, size)` gives when they are sent."""

    __slots__ = ("_shape", "nbytes", "read")

    def __init__(self, dtype: DType, shape: Shape, read: Callable[[int, int], bytes]) -> None:
        self._operands = ()
        self.dtype = dtype
        self._shape = shape
        self.nbytes = byte_count(dtype, shape)
        self.read = read

    @property
    def shape(self) -> Shape:
        return self._shape


class Target(NamedTuple):
    """The variable of an `Assignment` in state.proto. An epoch of 0 is any."""

    name: str
    epoch: int
    mode: str = "MODE_UNSPECIFIED"
    trainable: bool | None = None


class Stored(Expression):
    """A variable. Two of these with one name are one value."""

    __slots__ = ("_epoch", "_if_missing", "_name", "_shape", "_trainable")

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Shape,
        epoch: int,
        *,
        trainable: bool = False,
        if_missing: float | None = None,
    ) -> None:
        self._operands = ()
        self.dtype = dtype
        self._name, self._shape, self._epoch = name, shape, epoch
        self._trainable, self._if_missing = trainable, if_missing

    @property
    def name(self) -> str:
        return self._name

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def trainable(self) -> bool:
        """Whether an optimizer's `minimize` takes it by default."""
        return self._trainable

    def _target(self, mode: str = "MODE_UNSPECIFIED") -> Target:
        return Target(self._name, self._epoch, mode)


class Update(Node):
    """A change of variables, which `Client.run` or a function applies. Its result is None."""

    __slots__ = ("_targets", "_unapplied")

    def __init__(self, targets: Iterable[Target], values: Iterable[Node]) -> None:
        self._targets = tuple(targets)
        self._operands = tuple(values)
        self._unapplied: list[Unapplied] = []

    def discard(self) -> None:
        """Says that it is left unapplied on purpose. Just dropping an update is an error."""
        for part in self._unapplied:
            part.is_settled = True

    def _for_user(self) -> Update:
        self._unapplied.append(Unapplied([(x.name, x.epoch) for x in self._targets]))
        return self

    @staticmethod
    def _joined(updates: Sequence[Update]) -> Update:
        joined = Update(
            [target for update in updates for target in update._targets],
            [value for update in updates for value in update._operands],
        )
        joined._unapplied = [part for update in updates for part in update._unapplied]
        return joined

    def __repr__(self) -> str:
        return f"<gradwire update of {', '.join(repr(x.name) for x in self._targets):.200}>"


class Resident(Expression):
    __slots__ = ("_handle", "_shape")

    def __init__(self, handle: str, dtype: DType, shape: Shape) -> None:
        self._operands = ()
        self._handle = handle
        self.dtype = dtype
        self._shape = shape

    @property
    def shape(self) -> Shape:
        return self._shape

    def __bool__(self) -> bool:
        return True


_turns = itertools.count(1)


class Step(Node):
    """One use of an op. `names` gives the input of each operand. Default attrs are left out."""

    __slots__ = ("attrs", "inputs", "names", "op", "origin", "specs", "turn")

    def __init__(
        self,
        op: Op,
        names: tuple[str, ...],
        operands: tuple[Expression, ...],
        attrs: dict[str, Any],
        origin: Origin | None,
    ) -> None:
        self.op = op
        self.names = names
        self._operands = self.inputs = operands
        self.attrs = attrs
        self.origin = origin
        # Those of its outputs, once someone has asked for a shape.
        self.specs: list[Spec] | None = None
        # It counts the steps that the chain rule builds, and is 0 for the rest.
        self.turn = next(_turns) if origin is not None and origin.gradient_of else 0

    def _on(self, operands: tuple[Any, ...]) -> Step:
        other = Step(self.op, self.names, operands, self.attrs, self.origin)
        other.turn = self.turn
        return other

    def by_input(self, entries: Sequence[Any]) -> list[Any]:
        """One entry for each operand, grouped as the op's rules take them."""
        groups: dict[str, list[Any]] = {input.name: [] for input in self.op.inputs}
        for name, entry in zip(self.names, entries, strict=True):
            groups[name].append(entry)
        pairs = zip(self.op.inputs, groups.values(), strict=True)
        return [found if input.repeated else next(iter(found), None) for input, found in pairs]


class Output(Expression):
    __slots__ = ("index", "step")

    def __init__(self, step: Step, index: int, dtype: DType) -> None:
        self._operands = (step,)
        self.step = step
        self.index = index
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"<gradwire.Expression {self.step.op.name}:{self.index} {self.dtype.name}>"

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


class Repeated(Derived):
    """A gradient at a later place of a tensor that was listed twice. It must count only once."""

    __slots__ = ()


class Untyped(Derived):
    """Worked out in 64 bits from numbers alone. Like them, it takes the dtype of each use."""

    __slots__ = ()


class Dimension(Untyped):
    """One that only the run decides. As a plain None, it would make `[:size]` take everything."""

    __slots__ = ()

    def __eq__(self, other: object) -> Any:
        return other is None or super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return other is not None and super().__ne__(other)

    __hash__ = Node.__hash__

    def __index__(self) -> NoReturn:
        raise TypeError(
            "only the run decides this dimension, so it is an expression and not a Python integer; "
            "ops and slices of expressions take it"
        )

    def __repr__(self) -> str:
        return "<gradwire dimension>"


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
        if (new := replace(node)) is None:
            new = node._on(tuple(rebuilt[old] for old in node._operands))
        rebuilt[node] = new
    return [rebuilt[root] for root in roots]
