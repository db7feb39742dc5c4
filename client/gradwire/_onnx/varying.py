"""Which expressions change with the values of some others, and not only with their shapes."""

from collections.abc import Callable, Iterable

from gradwire._graph.bodies import is_loop
from gradwire._graph.inference import partial_shape
from gradwire._graph.loops import SIZED_BY_VALUES
from gradwire._graph.nodes import Constant, Expression, FirstDim, Node, Output, Step, in_order


def varying(roots: Iterable[Expression], is_source: Callable[[Node], bool]) -> set[Node]:
    """`is_source` is asked about each expression that stands on no other."""
    values, sizes = set[Node](), set[Node]()
    for node in in_order(roots):
        operands = node._operands
        measures = isinstance(node, FirstDim) or (isinstance(node, Step) and node.op.measures)
        if not operands:
            values.update([node] * is_source(node))
        elif not (sizes if measures else values).isdisjoint(operands):
            values.add(node)
        if isinstance(node, Expression) and node in values and None in partial_shape(node):
            is_new = isinstance(node, Output) and _is_sized_by(node, values)
            inputs = node.step._operands if isinstance(node, Output) else operands
            sizes.update([node] * (is_new or not sizes.isdisjoint(inputs)))
    return values


def _is_sized_by(x: Output, values: set[Node]) -> bool:
    if is_loop(step := x.step):
        # The carry comes first, and keeps its shape.
        return x.index >= step.names.count("init")
    if step.op.name.startswith(SIZED_BY_VALUES):
        return True
    inputs = step.by_input(step.inputs)
    return any(inputs[position] in values for position in step.op.read_positions)


def is_on_data(x: Expression) -> bool:
    """Whether more than constants and the shapes of a call's tensors decide it."""
    return x in varying([x], lambda leaf: not (isinstance(leaf, Constant) and leaf.is_fixed))
