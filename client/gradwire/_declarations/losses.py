"""Softmax, and the losses that are built on it."""

from typing import Any

import numpy as np

from gradwire._base.tensors import INT64, Array
from gradwire._declarations.drawing import Draw
from gradwire._declarations.op import Cost, Input, Op, Ops, Output, Use, indices
from gradwire._declarations.spec import (
    PartialShape,
    Spec,
    require_broadcast,
    require_rank,
    require_shape,
    wrong_shape,
)

_LOSS_OUTPUTS = [
    Output("loss", "[batch]."),
    Output("backprop", "[batch, classes]: the softmax minus the labels."),
]


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True, initial=-np.inf).astype("f8")
    result: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result


def _cost(logits: Spec, copies: int = 2) -> Cost:
    return Cost(4 * copies * logits.size * (logits.dtype.itemsize == 2), 3 * logits.size)


def _logits_shape(u: Use) -> Any:
    require_rank("logits", u.logits, 1, or_more=True)
    return u.logits.shape


def _through_softmax(ops: Ops, softmax: Any, g: Any) -> Any:
    return (g - ops.sum(g * softmax, -1, keep_dims=True)) * softmax


def _features_gradient(ops: Ops, u: Use, loss: Any, backprop: Any) -> Any:
    terms = [] if loss is None else [ops.expand_dims(loss, -1) * u.backprop]
    if backprop is not None:
        terms.append(_through_softmax(ops, ops.softmax(_full_features(ops, u)), backprop))
    return terms[0] if len(terms) == 1 else ops.add_n(terms)


def _full_features(ops: Ops, u: Use) -> Any:
    return ops.broadcast_to(u.features, ops.shape_of(u.backprop))


def _dense_gradient(ops: Ops, u: Use, loss: Any, backprop: Any) -> dict[str, Any]:
    terms = [] if backprop is None else [backprop]
    if loss is not None:
        terms.append(ops.expand_dims(loss, -1) * ops.log_softmax(_full_features(ops, u)))
    return {"features": _features_gradient(ops, u, loss, backprop), "labels": -ops.add_n(terms)}


def _dense_shapes(u: Use) -> list[PartialShape]:
    shape = require_broadcast([("features", u.features), ("labels", u.labels)])
    if len(shape) != 2:
        require_rank("features", u.features, 2)
        require_rank("labels", u.labels, 2)
    return [shape[:1], shape]


def _sparse_shapes(u: Use) -> list[PartialShape]:
    require_rank("features", u.features, 2)
    batch = require_shape("labels", u.labels, u.features.shape[:1], "to match the rows of features")
    if u.features.shape[1] == 0:
        raise wrong_shape("features", u.features, "1 or more classes")
    return [batch, (*batch, u.features.shape[1])]


def _dense_loss(u: Use) -> tuple[Array, Array]:
    features, labels = np.broadcast_arrays(u.features, u.labels)
    logarithms = _log_softmax(features)
    return -(labels * logarithms).sum(-1), np.exp(logarithms) - labels


def _sparse_loss(u: Use) -> tuple[Array, Array]:
    logarithms = _log_softmax(u.features)
    chosen = u.labels[:, None] == np.arange(logarithms.shape[1])
    return -logarithms[chosen], np.exp(logarithms) - chosen


def _distributions(draw: Draw, *shape: int) -> Array:
    return draw.of(np.exp(_log_softmax(draw.random.standard_normal(shape))))


def _softmax(name: str, doc: str, output: str, gradient: Any, reference: Any) -> Op:
    return Op(
        name,
        doc,
        [Input("logits", "[..., classes].")],
        [Output(output, "Shaped like logits.")],
        shape=_logits_shape,
        gradient=gradient,
        examples=lambda draw: [
            {"logits": draw(*shape)} for shape in (draw.matrix, (2, 3, 5), (71,), (0, 3), (2, 1))
        ],
        reference=reference,
        cost=lambda u: _cost(u.logits),
    )


OPS = [
    _softmax(
        "Softmax",
        "`exp(logits)`, scaled so that it sums to 1 along the last axis.",
        "softmax",
        lambda ops, u, g: {"logits": _through_softmax(ops, u.softmax, g)},
        lambda u: np.exp(_log_softmax(u.logits)),
    ),
    _softmax(
        "LogSoftmax",
        "The logarithm of Softmax, without its underflow.",
        "logsoftmax",
        lambda ops, u, g: {"logits": g - ops.sum(g, -1, keep_dims=True) * ops.exp(u.logsoftmax)},
        lambda u: _log_softmax(u.logits),
    ),
    Op(
        "SoftmaxCrossEntropyWithLogits",
        """Each row's `-sum(labels * log_softmax(features))`, and its gradient.

        As in TensorFlow, that gradient is right only if each row of `labels` sums to 1.
        """,
        [
            Input("features", "[batch, classes]: the logits."),
            Input("labels", "[batch, classes]: probabilities. The two shapes broadcast."),
        ],
        _LOSS_OUTPUTS,
        shape=_dense_shapes,
        gradient=_dense_gradient,
        examples=lambda draw: [
            {"features": draw(*shape), "labels": _distributions(draw, *other)}
            for shape, other in [(draw.matrix,) * 2, ((3, 5), (1, 5)), ((0, 2), (0, 2))]
        ],
        reference=_dense_loss,
        cost=lambda u: _cost(u.features, 3),
        broadcasts=True,
    ),
    Op(
        "SparseSoftmaxCrossEntropyWithLogits",
        "Each row's `-log_softmax(features)[label]`, and its gradient.",
        [
            Input("features", "[batch, classes]: the logits."),
            indices("labels", "[batch], each in [0, classes)."),
        ],
        _LOSS_OUTPUTS,
        shape=_sparse_shapes,
        gradient=lambda ops, u, *g: {"features": _features_gradient(ops, u, *g)},
        examples=lambda draw: [
            {"features": draw(*draw.matrix), "labels": draw.indices(*draw.matrix[::-1])},
            {"features": draw(3, 5), "labels": draw.indices(5, 3, dtype=INT64)},
            {"features": draw(0, 2), "labels": []},
        ],
        reference=_sparse_loss,
        cost=lambda u: _cost(u.features),
    ),
]
