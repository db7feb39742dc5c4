"""Tells whether an output holds logits or probabilities, and finds the logits behind those."""

from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.bodies import is_loop
from gradwire._graph.inference import partial_shape, spec_of
from gradwire._graph.nodes import Expression, Output, Placeholder, in_order
from gradwire._onnx.class_axes import layer_under
from gradwire._shared.tensors import FLOATS

# Their first input's values come out as they went in.
_MOVES = {"Cast", "ExpandDims", "GatherV2", "RequireShape", "Reshape", "Squeeze", "StridedSlice"}
_MOVES |= {"Transpose"}
# Of probabilities and numbers, these make probabilities: clipped, or those of an ensemble.
_MIXES = {"AddV2", "ConcatV2", "Maximum", "Mean", "Minimum", "Mul", "RealDiv", "Sum"}
_MIXES |= {"SelectV2", "StopGradient"}


def before_sigmoid(output: Expression) -> Expression | None:
    """The logits, if the output ends in Sigmoid."""
    source = _unmoved(output)
    return _moved_like(output, source.step.inputs[0]) if _op(source) == "Sigmoid" else None


def before_softmax(output: Expression) -> tuple[Expression, int] | None:
    """The logits and the axis of their classes, if the output is all of a Softmax's result."""
    source, found = _unmoved(output), layer_under(output)
    if _op(source) != "Softmax" or found is None or found[0] is not source:
        return None
    return _moved_like(output, source.step.inputs[0]), found[1]


def logarithms_of(output: Expression) -> Expression | None:
    """Of a softmax in any form: finite also where a probability has rounded to zero."""
    source = _unmoved(output)
    return _moved_like(output, _log_of_softmax(source)) if _is_softmax(source) else None


def are_probabilities(output: Expression, *, of_one_choice: bool) -> bool:
    found: set[Any] = set()
    # The rest are numbers, whether they are constants or variables.
    from_inputs: set[Any] = set()
    for x in in_order([output]):
        if isinstance(x, Placeholder) and not spec_of(x).has_all_values:
            from_inputs.add(x)
        if not isinstance(x, Output) or _op(x) == "Shape":
            continue
        if not from_inputs.isdisjoint(x.step.inputs):
            from_inputs.add(x)
        if is_loop(x.step):
            result = x.step.attrs["body"].results[x.index]
            found.update([x] * are_probabilities(result, of_one_choice=of_one_choice))
        floats = [y for y in x.step.inputs if y.dtype in FLOATS]
        # A bias for each class makes logits again.
        tensors = [y for y in floats if y in from_inputs or (_op(x) == "AddV2" and _is_several(y))]
        is_mixed = _op(x) in _MOVES | _MIXES and tensors and found.issuperset(tensors)
        is_sigmoid = _op(x) == "Sigmoid" and not of_one_choice
        if is_mixed or is_sigmoid or _is_softmax(x) or _is_binary_choice(x):
            found.add(x)
    return output in found


def _is_several(x: Expression) -> bool:
    return any(size != 1 for size in partial_shape(x))


def _is_binary_choice(x: Output) -> bool:
    """A sigmoid beside one minus it, as scikit-learn's classifiers end."""
    return _op(x) == "ConcatV2" and {*map(_op, x.step.inputs[:-1])} == {"Sigmoid", "Sub"}


def _is_softmax(x: Any) -> bool:
    """An exporter may spell it out, as `exp(z) / sum(exp(z))` or as `exp(log_softmax(z))`."""
    if _op(x) == "RealDiv":
        powers, total = x.step.inputs
        return _op(powers) == "Exp" and _op(total) == "Sum" and total.step.inputs[0] is powers
    if _op(x) == "Exp":
        return _op(_unmoved(x.step.inputs[0])) == "LogSoftmax"
    return _op(x) == "Softmax"


def _log_of_softmax(x: Any) -> Any:
    first, *rest = x.step.inputs
    if _op(x) != "RealDiv":
        return first if _op(x) == "Exp" else ops.log_softmax(first)
    logits, axes = first.step.inputs[0], rest[0].step.inputs[1]
    shifted = logits - ops.stop_gradient(ops.max(logits, axes, keep_dims=True))
    return shifted - ops.log(ops.sum(ops.exp(shifted), axes, keep_dims=True))


def _unmoved(x: Any) -> Any:
    while _op(x) in _MOVES:
        x = x.step.inputs[0]
    return x


def _moved_like(output: Any, x: Expression) -> Expression:
    """Through the moves that end in the output, but for its rounding."""
    steps = []
    while _op(output) in _MOVES:
        steps += [output.step] * (_op(output) != "Cast")
        output = output.step.inputs[0]
    for step in reversed(steps):
        x = Output(step._on((x, *step.inputs[1:])), 0, x.dtype)
    return x


def _op(x: Any) -> str | None:
    return x.step.op.name if type(x) is Output else None
