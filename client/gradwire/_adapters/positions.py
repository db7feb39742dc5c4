"""Whether a function treats each position of a sequence alone, so that a mask of them holds."""

from collections.abc import Collection
from typing import Any

from gradwire._graph import rule_kit
from gradwire._graph.inference import known_shape
from gradwire._graph.nodes import Expression, FirstDim, Node, Output, Step, in_order

_ELEMENTWISE = {
    "AddN",
    "BiasAdd",
    "Cast",
    "FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsPerChannel",
    "RequireShape",
    "StopGradient",
}
_ALONG_THE_LAST_AXIS = {"BatchMatMulV2", "LRN", "LogSoftmax", "MatMul", "Softmax"}
_ALONG_CHOSEN_AXES = {"ArgMax", "ConcatV2", "Max", "Mean", "Min", "Prod", "Sum"}
_ALONG_CHOSEN_AXES |= {"Cumprod", "Cumsum", "CumulativeLogsumexp"}


def computed_from(inputs: Collection[Expression], outputs: list[Expression]) -> list[Node]:
    """In order, the nodes that depend on those inputs' values, and not just on their shapes."""
    found: dict[Node, None] = {}
    own = set(inputs)
    for node in in_order(outputs):
        is_size = isinstance(node, FirstDim) or (isinstance(node, Step) and node.op.name == "Shape")
        if node in own or (not is_size and any(x in found for x in node._operands)):
            found[node] = None
    return list(found)


def first_to_mix(nodes: list[Node], axes: int) -> Step | None:
    """Of what `computed_from` gave, a step that may move or combine the leading axes' elements."""
    own = set(nodes)
    for node in nodes:
        if isinstance(node, Output):
            carriers = [i for i, x in enumerate(node.step.inputs) if x in own]
            if not all(_keeps_positions(node, i, axes) for i in carriers):
                return node.step
    return None


def _keeps_positions(output: Output, operand: int, axes: int) -> bool:
    step, name, attrs = output.step, output.step.op.name, output.step.attrs
    rank, rank_after = (len(known_shape(x) or ()) for x in (step.inputs[operand], output))
    if step.op.formula or name in _ELEMENTWISE:
        return rank == rank_after
    if name.startswith("QuantizeAndDequantizeV"):
        return operand == 0 and bool((step.op.defaults | attrs)["range_given"])
    if name in _ALONG_THE_LAST_AXIS:
        is_turned = attrs.get("adj_x") or attrs.get("transpose_a") or "data_format" in attrs
        return operand == 0 and rank == rank_after > axes and not is_turned
    if name == "StridedSlice":
        return operand == 0 and _slices_later_axes(step, rank, axes)
    chosen: Any = (
        rule_kit.known(step.inputs[-1]) if name in {*_ALONG_CHOSEN_AXES, "GatherV2"} else None
    )
    if name == "GatherV2":
        return operand == 1 and chosen == (0,)
    return chosen is not None and all(axis % rank >= axes for axis in chosen)


def _slices_later_axes(step: Step, rank: int, axes: int) -> bool:
    masks, strides = step.op.defaults | step.attrs, rule_kit.known(step.inputs[-1])
    if strides is None:
        return False
    if masks["ellipsis_mask"] == 1:
        return rank - (len(strides) - 1) >= axes
    leading = (1 << axes) - 1
    is_whole = masks["begin_mask"] & masks["end_mask"] & leading == leading
    return bool(is_whole and strides[:axes] == (1,) * axes)
