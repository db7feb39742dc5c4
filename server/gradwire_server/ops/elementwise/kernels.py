from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.activations import bias_shape
from gradwire._shared.declarations.logic import dropped_bits
from gradwire._shared.declarations.op import Op
from gradwire._shared.declarations.spec import broadcast
from gradwire._shared.tensors import BOOL, INTEGERS, DType
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.domain import domain_of
from gradwire_server.ops.elementwise.formulas import CAST_TO, OF_OP, RANGE, Formula, graph_of
from gradwire_server.ops.elementwise.graph import Graph
from gradwire_server.ops.shapes.kernels import copy


def evaluate(
    space: Workspace,
    formula: Formula,
    inputs: list[DeviceArray],
    output: DeviceArray,
    numbers: list[float] | None = None,
) -> DeviceArray:
    """The inputs broadcast to the output, which is returned. The last has the formula's dtype."""
    if output.size:
        graph = graph_of(formula, inputs[-1].dtype)
        domain = domain_of(output.shape, False, *[x.shape for x in inputs])
        part("elementwise", space.kind).run(space, graph, domain, [output], inputs, numbers or ())
    return output


def run_on_rows(
    space: Workspace, graph: Graph, outputs: list[DeviceArray], inputs: list[DeviceArray]
) -> None:
    """A row is the last axis of the first output, to which some inputs may broadcast."""
    if outputs[0].size:
        shapes = [
            x.shape for at, x in zip(graph.inputs, inputs, strict=True) if at in graph.broadcasts
        ]
        domain = domain_of(outputs[0].shape, True, *shapes)
        part("elementwise", space.kind).run(space, graph, domain, outputs, inputs, ())


def evaluate_named(
    space: Workspace, formula: Formula, named: Mapping[str, Any], output: DeviceArray
) -> DeviceArray:
    inputs, numbers = ([named[name] for name in x] for x in (formula.inputs, formula.numbers))
    return evaluate(space, formula, inputs, output, numbers)


def add_to(space: Workspace, total: DeviceArray, term: DeviceArray) -> None:
    """Through scratch, since a GPU's loop may not write where it reads."""
    with space.scratch_scope():
        both = evaluate(space, OF_OP["AddV2"], [total, term], space.scratch(term.shape, term.dtype))
        copy(space, both, total)


def cast_into(space: Workspace, x: DeviceArray, output: DeviceArray) -> DeviceArray:
    return evaluate(space, CAST_TO[output.dtype], [x], output)


def converted(space: Workspace, x: DeviceArray, dtype: DType) -> DeviceArray:
    return x if x.dtype == dtype else cast_into(space, x, space.scratch(x.shape, dtype))


def count_into(space: Workspace, start: Any, delta: Any, output: DeviceArray) -> DeviceArray:
    ends = [space.upload(np.array(number, output.dtype)) for number in (start, delta)]
    return evaluate(space, RANGE, ends, output)


def _apply(op: Op, formula: Formula, space: Workspace, *arguments: Any) -> tuple[DeviceArray]:
    *inputs, attrs = arguments
    output = space.result()
    if op.refuses and output.size and inputs[-1].dtype in INTEGERS:
        name, least, greatest = op.refuses
        values = inputs[formula.inputs.index(name)]
        part("elementwise", space.kind).refuse(space, name, values, least, greatest)
    numbers = [getattr(attrs, name) for name in formula.numbers]
    return (evaluate(space, formula, inputs, output, numbers),)


def _compare(name: str, space: Workspace, x: DeviceArray, y: DeviceArray, attrs: Any) -> Any:
    if not attrs.incompatible_shape_error and broadcast(x.shape, y.shape) is None:
        return (space.upload(np.array(name == "NotEqual")),)
    return (evaluate(space, OF_OP[name], [x, y], space.result()),)


def _bias_add(space: Workspace, value: DeviceArray, bias: DeviceArray, attrs: Any) -> Any:
    bias = bias.reshape(bias.size, *bias_shape(value.ndim, attrs.data_format)[1:])
    return (evaluate(space, OF_OP["AddV2"], [value, bias], space.result()),)


def _cast(space: Workspace, x: DeviceArray, attrs: Any) -> tuple[DeviceArray]:
    if attrs.Truncate and x.size and (bits := dropped_bits(x.dtype, attrs.DstT)):
        x = _without_low_bits(space, x.reshape(-1), bits).reshape(x.shape)
    return (cast_into(space, x, space.result()),)


def _without_low_bits(space: Workspace, x: DeviceArray, bits: int) -> DeviceArray:
    def apply(name: str, dtype: DType, *inputs: DeviceArray) -> DeviceArray:
        return evaluate(space, OF_OP[name], list(inputs), space.scratch(x.shape, dtype))

    words = x.view(f"i{x.dtype.itemsize}")
    low = apply("FloorMod", words.dtype, words, space.upload(np.array(1 << bits, words.dtype)))
    cut = apply("Sub", words.dtype, words, low).view(x.dtype)
    # A NaN might have no other bits.
    return apply("SelectV2", x.dtype, apply("NotEqual", BOOL, x, x), x, cut)


def _bitcast(space: Workspace, input: DeviceArray, attrs: Any) -> tuple[DeviceArray]:
    output = space.result()
    copy(space, input.view(output.dtype), output)
    return (output,)


def _range(space: Workspace, start: Any, limit: Any, delta: Any, attrs: Any) -> tuple[DeviceArray]:
    return (count_into(space, start[0], delta[0], space.result()),)


KERNELS = {
    **{name: partial(_apply, OPS[name], formula) for name, formula in OF_OP.items()},
    **{name: partial(_compare, name) for name in ("Equal", "NotEqual")},
    "BiasAdd": _bias_add,
    "Bitcast": _bitcast,
    "Cast": _cast,
    "Range": _range,
}
