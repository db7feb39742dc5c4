"""Builds the step that holds a loop, from a function that builds one turn."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradwire._graph.bodies import Body, depending_on, is_loop, positions_of
from gradwire._graph.building import outputs_of
from gradwire._graph.grad import value_of
from gradwire._graph.inference import Parameter, partial_shape, spec_of
from gradwire._graph.nodes import Constant, Expression, Node, Output, Step, in_order
from gradwire._graph.operands import to_indices
from gradwire._graph.origins import find_origin, located
from gradwire._shared.declarations.loops import MOST_NESTED_LOOPS, scan_op
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, INTEGERS

Tensors: TypeAlias = list[Expression]
# From the carry and a row of each of xs, to the next carry and ys.
Turn: TypeAlias = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]

# A backward pass reads these ops' results from the forward pass, and computes the others again.
_COSTLY = {"MatMul", "BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative"}
# Values may decide the shapes that ops with these names give, which could then not be stacked.
SIZED_BY_VALUES = ("Where", "NonMaxSuppression", "SparseFillEmptyRows", "SparseSegment")
_LARGEST_MERGED = 64


def loop(
    turn: Turn,
    length: Any,
    init: Tensors,
    xs: Tensors,
    *,
    reverse: bool = False,
    in_slices: bool = False,
    outside: Sequence[Node] = (),
) -> tuple[Tensors, Tensors]:
    """Gives the last carry and ys. `outside` may name nodes that the turn closes over.

    With `in_slices`, a turn takes and gives several rows, and may only add to its carry.
    """
    carry: Any = [like(x) for x in init]
    rows: Any = [row_of(x, in_slices=in_slices) for x in xs]
    following, ys = turn(carry, rows)
    flags = {"reverse": reverse, "in_slices": in_slices}
    given = dict(zip(carry, init, strict=True)), dict(zip(rows, xs, strict=True))
    return closed_loop(length, *given, following, ys, flags, outside)


def like(tensor: Expression) -> Parameter:
    return Parameter(Spec(tensor.dtype, partial_shape(tensor)))


def row_of(tensor: Expression, *, in_slices: bool = False) -> Parameter:
    return Parameter(Spec(tensor.dtype, (None,) * in_slices + partial_shape(tensor)[1:]))


def closed_loop(
    length: Any,
    carry: dict[Parameter, Expression],
    rows: dict[Parameter, Expression],
    following: Tensors,
    ys: Tensors,
    flags: dict[str, bool],
    outside: Sequence[Node] = (),
) -> tuple[Tensors, Tensors]:
    """All that a turn computes without its parameters stays outside, and so runs once."""
    nodes = list(in_order([*following, *ys], outside))
    used = set(nodes)
    rows = {row: whole for row, whole in rows.items() if row in used}
    inside = depending_on([*carry, *rows], nodes)
    saved = [] if flags.get("in_slices") else _saved_for_gradients(carry, rows, nodes, inside)
    stacked = list({value_of(x): x for x in (*ys, *saved)}.values())
    if not following and not stacked:
        return [], []

    closure = _Closure(inside)
    results = closure.of([*following, *stacked], nodes)
    body = Body([*carry, *rows, *closure.constants], results)
    if body.depth > MOST_NESTED_LOOPS:
        message = f"loops are nested {body.depth} deep, expected at most {MOST_NESTED_LOOPS}"
        raise InvalidArgumentError(located(f"scan: {message}", find_origin()))
    groups = {"init": carry, "xs": rows, "constants": closure.constants}
    names = "length", *(name for name, group in groups.items() for _ in group)
    operands = [x for group in groups.values() for x in group.values()]
    attrs = {"body": body} | {name: True for name, is_set in flags.items() if is_set}
    length = to_indices("scan: length", length)
    step = Step(scan_op(len(results)), names, (length, *operands), attrs, find_origin())
    outputs, places = outputs_of(step), positions_of(stacked)
    spec_of(outputs[0])
    return outputs[: len(carry)], [outputs[len(carry) + places[value_of(y)]] for y in ys]


class _Closure:
    """Gives each tensor from outside a parameter."""

    def __init__(self, inside: set[Node]) -> None:
        self.constants: dict[Parameter, Expression] = {}
        self._inside = inside
        self._parameters: dict[object, Parameter] = {}
        self._rebuilt: dict[Node, Node] = {}

    def of(self, results: Tensors, nodes: list[Node]) -> list[Any]:
        for node in nodes:
            if node in self._inside:
                self._rebuilt[node] = node._on(tuple(map(self._within, node._operands)))
        return list(map(self._within, results))

    def _within(self, node: Any) -> Any:
        if node in self._inside:
            return self._rebuilt.get(node, node)
        identity = value_of(node) if type(node) is Output else node
        # Equal floats stay apart, since each has a gradient of its own.
        is_number = type(node) is Constant and node.is_fixed and node.dtype not in FLOATS
        if is_number and node.nbytes <= _LARGEST_MERGED:
            identity = node.dtype, node.shape, node.array.tobytes()
        if identity not in self._parameters:
            self._parameters[identity] = parameter = Parameter(spec_of(node))
            self.constants[parameter] = node
        return self._parameters[identity]


def _saved_for_gradients(
    carry: dict[Parameter, Expression],
    rows: dict[Parameter, Expression],
    nodes: list[Node],
    inside: set[Node],
) -> Tensors:
    """Each turn's carry, and its costly results. The server drops those that nothing reads."""
    costly = [x for x in nodes if x in inside and type(x) is Output and x.step.op.name in _COSTLY]
    is_stackable = costly and keeps_shapes([*carry, *rows], nodes)
    return [*carry, *(_with_sums(costly, nodes) if is_stackable else ())]


def _with_sums(products: list[Output], nodes: list[Node]) -> Tensors:
    """A sum stands in for a product that nothing else reads, so that one kernel can do both."""
    readers: dict[Node, list[Any]] = defaultdict(list)
    for node in nodes:
        for operand in node._operands:
            readers[operand].append(node)

    def last(tensor: Expression) -> Expression:
        while len(found := readers[tensor]) == 1 and _is_sum(found[0]):
            tensor = readers[found[0]][0]
        return tensor

    return list(map(last, products))


def _is_sum(node: Node) -> bool:
    return isinstance(node, Step) and node.op.name in ("AddV2", "BiasAdd")


def keeps_shapes(changing: Sequence[Node], nodes: list[Node]) -> bool:
    """Whether every one of the nodes is sure to have the same shape in each turn."""
    varying = depending_on(changing, nodes, by_value=True)
    for step in nodes:
        if isinstance(step, Step) and step in varying:
            read = {input.name for input in step.op.inputs if input.is_read}
            for name, operand in zip(step.names, step.inputs, strict=True):
                may_be_read = name == "constants" and operand.dtype in INTEGERS
                if operand in varying and (name in read or may_be_read):
                    return False
            if step.op.name.startswith(SIZED_BY_VALUES):
                return False
            if is_loop(step):
                body = step.attrs["body"]
                if not keeps_shapes(body.parameters, body.nodes):
                    return False
    return True
