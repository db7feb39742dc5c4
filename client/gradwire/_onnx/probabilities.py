"""The cross-entropy of an output, whether that holds logits or probabilities."""

from typing import Any

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import FLOATS, compute_dtype
from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression, Output, Placeholder, in_order
from gradwire._onnx.tensors import vector

# Their first input's values come out as they went in.
_MOVES = {"Cast", "ExpandDims", "GatherV2", "RequireShape", "Reshape", "Squeeze", "StridedSlice"}
_MOVES |= {"Transpose"}
# Of probabilities and numbers, these make probabilities: clipped, or those of an ensemble.
_MIXES = {"AddV2", "ConcatV2", "Maximum", "Mean", "Minimum", "Mul", "RealDiv", "Sum"}


def cross_entropy(output: Expression, labels: Expression) -> Expression:
    """For each label, with the classes on the output's last axis."""
    labels, source = ops.reshape(labels, [-1]), _unmoved(output)
    if _op(source) == "Sigmoid":
        raise InvalidArgumentError(
            "the model ends in Sigmoid, whose outputs are neither logits nor the probabilities of "
            "one choice; for cross-entropy, export it without that Sigmoid, or use --loss mse"
        )
    if not _are_probabilities(output):
        return ops.sparse_softmax_cross_entropy_with_logits(_rows(output), labels).loss
    if not _is_softmax(source):
        return -ops.log(_picked(output, labels))
    # A probability may have rounded to zero, where its logarithm is still finite.
    return -_picked(_moved_like(output, _log_of_softmax(source)), labels)


def _rows(x: Expression) -> Expression:
    *dims, classes = rule_kit.dims(x)
    wide = rule_kit.as_dtype(x, compute_dtype(x.dtype))
    return ops.reshape(wide, vector([rule_kit.product(dims), classes]))


def _picked(x: Expression, labels: Expression) -> Expression:
    return ops.gather_v2(_rows(x), labels, 1, batch_dims=1)


def _are_probabilities(output: Expression) -> bool:
    found: set[Any] = set()
    # The rest are numbers, whether they are constants or variables.
    from_inputs: set[Any] = set()
    for x in in_order([output]):
        if isinstance(x, Placeholder):
            from_inputs.add(x)
        if not isinstance(x, Output) or _op(x) == "Shape":
            continue
        if not from_inputs.isdisjoint(x.step.inputs):
            from_inputs.add(x)
        floats = [y for y in x.step.inputs if y.dtype in FLOATS]
        # A bias for each class makes logits again.
        tensors = [y for y in floats if y in from_inputs or (_op(x) == "AddV2" and _is_several(y))]
        is_mixed = _op(x) in _MOVES | _MIXES and tensors and found.issuperset(tensors)
        if is_mixed or _is_softmax(x) or _is_binary_choice(x):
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
