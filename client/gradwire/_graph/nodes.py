"""Expressions: the nodes of a program that has not run yet."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from gradwire._graph.origins import Origin, find_origin, located
from gradwire._graph.unapplied import Unapplied
from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64, Array, DType, Shape, byte_count

# What operators, methods and NumPy's functions do to an expression. They build on the ops, which
# build on these classes, so `_numpy` fills this in.
OPERATORS: dict[str, Callable[..., Any]] = {}


def _operator(name: str, *, reflected: bool = False) -> Callable[[Expression, Any], Expression]:
    """The operator that is NumPy's function of this name."""

    def apply(self: Expression, other: Any) -> Expression:
        x, y = (other, self) if reflected else (self, other)
        result: Expression = OPERATORS["operate"](name, x, y)
        return result

    return apply


def _both_ways(name: str) -> tuple[Callable[[Expression, Any], Expression], ...]:
    return _operator(name), _operator(name, reflected=True)


def _method(name: str) -> Callable[..., Expression]:
    def apply(self: Expression, /, *args: Any, **keywords: Any) -> Expression:
        result: Expression = OPERATORS["call"](name, self, *args, **keywords)
        return result

    apply.__doc__ = f"As `np.{name}`."
    return apply


def _refusal(message: str) -> Callable[..., NoReturn]:
    """A method that an array has and that cannot work, with what to write instead."""

    def refuse(self: Expression, /, *args: object, **keywords: object) -> NoReturn:
        raise TypeError(located(f"{self!r} {message}", find_origin()))

    return refuse


class _OnlyOnClass:
    """A method that is None on an instance."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Any:
        return self._method if instance is None else None


class Node:
    """Anything in a graph. Nodes are immutable, and compare by identity."""

    __slots__ = ("_operands",)
    _operands: tuple[Node, ...]

    def _on(self, operands: tuple[Any, ...]) -> Node:
        """The same node on other operands."""
        return self


class Expression(Node):
    """A tensor that `Client.run` can compute.

    It has an array's operators, indexing and methods, and NumPy's functions take it.
    """

    __slots__ = ("dtype",)
    dtype: DType
    # So that a matrix on the left leaves the operator to this class.
    __array_priority__ = 100

    @property
    def shape(self) -> tuple[Any, ...]:
        """A dimension that only the run decides is an expression, which equals None."""
        shape: tuple[Any, ...] = OPERATORS["shape"](self)
        return shape

    @property
    def ndim(self) -> int:
        count: int = OPERATORS["call"]("ndim", self)
        return count

    @property
    def size(self) -> Any:
        """An expression, if only the run decides a dimension."""
        return OPERATORS["call"]("size", self)

    T, mT = property(_method("transpose")), property(_method("matrix_transpose"))
    real = property(_method("real"))

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __divmod__, __rdivmod__ = _both_ways("divmod")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __pos__, __abs__, __invert__ = _method("positive"), _method("absolute"), _method("invert")

    sum, prod, cumsum, cumprod = map(_method, ("sum", "prod", "cumsum", "cumprod"))
    mean, var, std, any, all = map(_method, ("mean", "var", "std", "any", "all"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    ravel, flatten, squeeze, swapaxes = map(_method, ("ravel", "ravel", "squeeze", "swapaxes"))
    take, repeat, diagonal, trace = map(_method, ("take", "repeat", "diagonal", "trace"))
    argsort, searchsorted, nonzero = map(_method, ("argsort", "searchsorted", "nonzero"))
    astype, copy, conj = map(_method, ("astype", "copy", "conj"))
    clip, round, dot = map(_method, ("clip", "round", "dot"))

    def reshape(self, *shape: Any, **keywords: Any) -> Expression:
        """As `np.reshape`. The dimensions may also come one by one."""
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Expression:
        """As `np.transpose`. The axes may also come one by one."""
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    __float__ = __int__ = __index__ = __complex__ = item = tolist = _refusal(
        "has no value before it runs; client.run() fetches it. To go on building, use NumPy's "
        "functions and not those of math, .astype() for a dtype, and gradwire.scan for a loop"
    )
    __setitem__ = fill = _refusal(
        "cannot be changed in place; build another with np.where(mask, new, x), np.concatenate or "
        "np.stack. A variable changes by its assign()"
    )
    sort = _refusal("cannot be sorted in place; np.sort(x) gives a sorted one")

    def __neg__(self) -> Expression:
        result: Expression = OPERATORS["operate"]("negative", self)
        return result

    def __getitem__(self, index: Any) -> Expression:
        result: Expression = OPERATORS["index"](self, index)
        return result

    def __len__(self) -> int:
        count: int = OPERATORS["len"](self)
        return count

    def __iter__(self) -> Iterator[Expression]:
        rows: Iterator[Expression] = OPERATORS["iter"](self)
        return rows

    def __bool__(self) -> bool:
        message = (
            f"{self!r} is neither true nor false before it runs; write np.where(condition, a, b) "
            "for `if`, & | ~ for `and`, `or` and `not`, and np.maximum for max(). To tell which "
            "expression you have, use `is` or a set, since == compares values"
        )
        raise InvalidArgumentError(located(message, find_origin()))

    def __eq__(self, other: object) -> Any:
        return OPERATORS["compare"]("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return OPERATORS["compare"]("not_equal", self, other)

    __hash__ = Node.__hash__

    def __repr__(self) -> str:
        return f"<gradwire.Expression {self.dtype.name}>"

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        message = (
            f"{self!r} holds no values; client.run() fetches them. To go on building, write "
            "np.stack([a, b]) for np.array([a, b]), gradwire.constant(array)[i] for array[i], and "
            "np.arange(n, like=x) for np.arange(n)"
        )
        raise InvalidArgumentError(located(message, find_origin()))

    # Ufuncs look on the class. A masked array on the left looks on the instance, and leaves its
    # operator to this class only if it finds None.
    @_OnlyOnClass
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return OPERATORS["ufunc"](ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return OPERATORS["function"](function, args, keywords)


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
    # A serialized TableSettings, if it is to be a keyed table.
    table: bytes = b""


class Stored(Expression):
    """A variable. Two of these with one name are one value.

    The first dimension of a keyed table, and of its optimizers' state, is None.
    """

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

    __float__ = __int__ = __index__ = _refusal(
        "is no Python number, since only the run decides it. Operators, slices and NumPy's "
        "functions of expressions take it, as np.zeros_like(x, shape=...) and np.arange(n, like=x)"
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


def in_order(roots: Iterable[Node], given: Iterable[Node] = ()) -> Iterator[Node]:
    """Every node under the roots, once, after its operands. Chains of any length are fine.

    The walk leaves out the `given` nodes, and those that only they lead to.
    """
    seen = set(given)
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


def substituted(
    roots: Sequence[Node], replaced: Mapping[Any, Node], outside: Iterable[Node] = ()
) -> list[Any]:
    """Unlike in `rewrite`, what does not follow from a replaced node stays the node that it is.

    So a gradient by that can still be taken.
    """
    rebuilt = dict(replaced)
    for node in in_order(roots, [*replaced, *outside]):
        if any(operand in rebuilt for operand in node._operands):
            rebuilt[node] = node._on(tuple(rebuilt.get(x, x) for x in node._operands))
    return [rebuilt.get(root, root) for root in roots]
