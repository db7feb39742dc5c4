"""The losses of `--loss`, as PyTorch computes them, and in float32 for a 16-bit output."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gradwire import nn
from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._onnx import probabilities
from gradwire._onnx.class_axes import ClassAxis
from gradwire._onnx.guards import count_of, refused_if
from gradwire._onnx.parameters import Input, or_else
from gradwire._onnx.recipe import Recipe
from gradwire._onnx.tensors import scalar, vector
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64, INTEGERS, compute_dtype

IGNORED = -100
_LABELS = "the input 'labels'"
# As in PyTorch's BCELoss, whose logarithms stop at -100.
_LEAST_LOGARITHM = -100


@dataclass(frozen=True)
class Loss:
    labels: Input
    # Both are means over `count` terms, and 0 if there are none.
    value: Expression
    count: Expression
    accuracy: Expression | None = None


def loss_of(recipe: Recipe, output: Expression, inputs: Mapping[str, Expression]) -> Loss:
    if recipe.loss == "cross-entropy":
        rank = rule_kit.rank(output)
        require(rank, "the rank of the output", rank, "1 or more, with an axis of classes")
        labels = Placeholder(INT64, [None] * (rank - 1))
        return _cross_entropy(Input(labels), labels, output, recipe.class_axis)
    if recipe.loss == "next-token":
        return _next_token(output, inputs)
    shape = partial_shape(output)
    given = Placeholder(output.dtype, [None] * len(shape))
    labels_input = Input(given, may_lack_last_axis=shape[-1:] in [(1,), (None,)] and len(shape) > 1)
    target = _widened(ops.require_shape(given, vector(rule_kit.dims(output)), label=_LABELS))
    count = scalar(rule_kit.size(given))
    if recipe.loss == "binary-cross-entropy":
        return _binary_cross_entropy(labels_input, target, output, count)
    errors = _widened(output) - target
    terms = ops.square(errors) if recipe.loss == "mse" else ops.abs(errors)
    return Loss(labels_input, _mean(terms, count), count)


def _cross_entropy(given: Input, labels: Expression, output: Expression, axis: int | None) -> Loss:
    if probabilities.before_sigmoid(output) is not None:
        raise InvalidArgumentError(
            "the model ends in Sigmoid, whose outputs are neither logits nor the probabilities of "
            "one choice; use --loss binary-cross-entropy, or --output with the Sigmoid's input"
        )
    scores, are_logits = output, not probabilities.are_probabilities(output, of_one_choice=True)
    logarithms = None
    if softmax := probabilities.before_softmax(output):
        rank, (scores, found) = rule_kit.rank(output), softmax
        is_same = axis is None or require_axis("--class-axis", axis, rank) == found
        require(is_same, "the axis of the classes", axis, f"{found}, that of the final Softmax")
        axis, are_logits = found, True
    elif (logarithms := probabilities.logarithms_of(output)) is not None:
        scores = logarithms
    classes = ClassAxis(output, labels, axis)
    rows, labels = _widened(classes.rows(scores)), ops.reshape(classes.labels, [-1])
    # Masking the few terms, and not the many logits, copies none of those.
    counts = labels != IGNORED
    chosen = ops.select_v2(counts, labels, 0)
    if are_logits:
        terms = ops.sparse_softmax_cross_entropy_with_logits(rows, chosen).loss
    else:
        picked = ops.select_v2(counts, ops.gather_v2(rows, chosen, 1, batch_dims=1), 1)
        terms = -(ops.log(picked) if logarithms is None else picked)
    count = count_of(counts)
    accuracy = _share(ops.arg_max(rows, 1) == labels, count)
    return Loss(given, _mean(ops.select_v2(counts, terms, 0), count), count, accuracy)


def _next_token(output: Expression, inputs: Mapping[str, Expression]) -> Loss:
    shape = partial_shape(output)
    expected = "[batch, length, vocabulary] for --loss next-token"
    require(len(shape) == 3, "the shape of the output", list(shape), expected)
    placeholder = Placeholder(INT64, [None, None])
    given, dims = Input(placeholder), vector(rule_kit.dims(output)[:2])
    labels: Expression = placeholder
    if (tokens := _own_tokens(inputs)) is not None:
        given, labels = or_else(placeholder, tokens)
    labels = ops.require_shape(labels, dims, label=_LABELS)
    # The last place has no next token. Slicing the logits instead would copy them.
    shifted = ops.pad_v2(labels, [[0, 0], [0, 1]], IGNORED)[:, 1:]
    return _cross_entropy(given, shifted, output, -1)


def _own_tokens(inputs: Mapping[str, Expression]) -> Expression | None:
    """The labels of a text that is its own target."""
    matrices = {k: x for k, x in inputs.items() if rule_kit.rank(x) == 2}
    mask = matrices.pop("attention_mask", None)
    is_alone = len(inputs) == 1 + (mask is not None)
    ids = matrices.get("input_ids", next(iter(matrices.values()), None) if is_alone else None)
    # An encoder's tokens are not those that its decoder predicts.
    if ids is None or ids.dtype not in INTEGERS or "decoder_input_ids" in inputs:
        return None
    tokens: Expression = rule_kit.as_dtype(ids, INT64)
    if mask is None:
        return None if "attention_mask" in inputs else tokens
    mask = ops.require_shape(mask, vector(rule_kit.dims(ids)), label="the input 'attention_mask'")
    is_real = ops.cast(mask, INT64) != 0
    # After padding on the left, the first token would be predicted from a pad.
    follows_real = ops.pad_v2(is_real, [[0, 0], [1, 0]], False)[:, :-1]
    return ops.select_v2(ops.logical_and(is_real, follows_real), tokens, IGNORED)


def _binary_cross_entropy(
    given: Input, labels: Expression, output: Expression, count: Expression
) -> Loss:
    is_wrong = count_of(ops.logical_and(labels >= 0, labels <= 1)) != count
    message = f"{_LABELS} has a value outside [0, 1], expected probabilities for the binary loss"
    labels = refused_if(is_wrong, message, labels)
    logits = probabilities.before_sigmoid(output)
    if logits is None and probabilities.are_probabilities(output, of_one_choice=False):
        shares = _widened(output)
        terms = -(labels * _logarithm(shares) + (1 - labels) * _logarithm(1 - shares))
        says_yes = shares > 0.5
    else:
        logits = _widened(output if logits is None else logits)
        terms = nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits)
        says_yes = logits > 0
    return Loss(given, _mean(terms, count), count, _share(says_yes == (labels > 0.5), count))


def _logarithm(shares: Expression) -> Expression:
    is_zero = shares == 0
    return ops.select_v2(is_zero, _LEAST_LOGARITHM, ops.log(ops.select_v2(is_zero, 1, shares)))


def _widened(x: Expression) -> Expression:
    wide: Expression = rule_kit.as_dtype(x, compute_dtype(x.dtype))
    return wide


def _mean(terms: Expression, count: Expression) -> Expression:
    total = ops.sum(terms, np.arange(rule_kit.rank(terms)))
    return total / ops.cast(ops.maximum(count, 1), terms.dtype)


def _share(flags: Expression, count: Expression) -> Expression:
    return _mean(ops.cast(count_of(flags), np.float32), count)
