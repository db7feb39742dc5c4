"""Shapes, worked out by the ops' own rules when someone first asks."""

from typing import Any

from gradwire._graph.nodes import (
    Constant,
    Derived,
    Expression,
    FirstDim,
    OnesLike,
    Output,
    Placeholder,
    Step,
    Upstream,
)
from gradwire._graph.origins import located
from gradwire._shared.declarations.spec import (
    MOST_KNOWN_VALUES,
    PartialShape,
    Spec,
    UnknownRankError,
)
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INTEGERS


class UnknownLengthError(TypeError):
    """Python itself has asked for a dimension that only the run decides."""


class Parameter(Placeholder):
    """What the function of a `scan` or a `vmap` is read on."""

    __slots__ = ("spec",)

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec.dtype, spec.shape)
        self.spec = spec


def spec_of(expression: Expression) -> Spec:
    # With a stack of its own, so that chains of any length are fine.
    waiting = _unsettled([expression])
    while waiting:
        step = waiting[-1]
        if step.specs is None:
            if earlier := _unsettled(step.inputs):
                waiting += earlier
                continue
            inputs = step.by_input([_settled_spec(operand) for operand in step.inputs])
            try:
                step.specs = step.op.infer(inputs, step.attrs)
            except InvalidArgumentError as error:
                raise type(error)(located(f"{step.op.name}: {error}", step.origin)) from None
        waiting.pop()
    return _settled_spec(expression)


def partial_shape(expression: Expression) -> PartialShape:
    """With None for each dimension that only the run decides."""
    return spec_of(expression).shape


def known_shape(expression: Expression) -> PartialShape | None:
    """None if even its rank is unknown, as an adapter's arguments allow."""
    try:
        return spec_of(expression).shape
    except UnknownRankError:
        return None


def _unsettled(expressions: Any) -> list[Step]:
    steps = []
    for node in expressions:
        while isinstance(node, Derived):
            node = node.output if isinstance(node, Upstream) else node.source
        if type(node) is Output and node.step.specs is None:
            steps.append(node.step)
    return steps


def _settled_spec(node: Any) -> Spec:
    if type(node) is Output:
        assert node.step.specs is not None
        return node.step.specs[node.index]
    if isinstance(node, Derived):
        source = _settled_spec(node.output if isinstance(node, Upstream) else node.source)
        if type(node) is FirstDim:
            return Spec(node.dtype, (), source.shape[:1] or None)
        return Spec(node.dtype, source.shape) if type(node) in (OnesLike, Upstream) else source
    if type(node) is Parameter:
        return node.spec
    if isinstance(node, Placeholder):
        if node.dims is None:
            raise UnknownRankError("an argument of the function has no known rank, expected one")
        return Spec(node.dtype, tuple([n if type(n) is int else None for n in node.dims]))
    if type(node) is Constant and node.is_fixed:
        array = node.array
        if array.size <= (MOST_KNOWN_VALUES if node.dtype in INTEGERS else 1):
            return Spec(node.dtype, array.shape, tuple(array.ravel().tolist()))
    return Spec(node.dtype, node.shape)
