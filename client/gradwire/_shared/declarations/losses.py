"""Softmax, and the losses that are built on it."""

from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Cost, Input, Op, Ops, Output, Use, indices
from gradwire._shared.declarations.spec import (
    PartialShape,
    Spec,
    require_broadcast,
    require_rank,
    require_shape,
    wrong_shape,
)
from gradwire._shared.tensors import INT64, Array

_LOSS = Output("loss", "[batch].")


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True, initial=-np.inf).astype("f8")
    result: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result


def _cost(logits: Spec, scratch: int = 0) -> Cost:
    return Cost(scratch, 3 * logits.size)


def _logits_shape(u: Use) -> Any:
    require_rank("logits", u.logits, 1, or_more=True)
    return u.logits.shape


def _through_softmax(ops: Ops, softmax: Any, g: Any) -> Any:
    """A row that is masked whole is NaN, and must not make a gradient of 0 NaN too."""
    mean = ops.sum(ops.mul_no_nan(softmax, g), -1, keep_dims=True)
    return ops.mul_no_nan(softmax, g - mean)


def _log_softmax_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    return {"logits": g - ops.mul_no_nan(ops.exp(u.logsoftmax), ops.sum(g, -1, keep_dims=True))}


def _features_gradient(ops: Ops, u: Use, loss: Any, for_softmax: Any) -> Any:
    terms = [] if loss is None else [ops.mul_no_nan(u.backprop, ops.expand_dims(loss, -1))]
    if for_softmax is not None:
        terms.append(_through_softmax(ops, ops.softmax(_full(ops, u, u.features)), for_softmax))
    return terms[0] if len(terms) == 1 else ops.add_n(terms)


def _full(ops: Ops, u: Use, x: Any) -> Any:
    return ops.broadcast_to(x, ops.shape_of(u.backprop))


def _dense_gradient(ops: Ops, u: Use, loss: Any, backprop: Any) -> dict[str, Any]:
    features, terms = _full(ops, u, u.features), []
    if loss is not None:
        terms.append(ops.mul_no_nan(ops.log_softmax(features), ops.expand_dims(loss, -1)))
    if backprop is not None:
        mean = ops.sum(ops.mul_no_nan(ops.softmax(features), backprop), -1, keep_dims=True)
        terms.append(backprop - mean)
        backprop = backprop * ops.sum(_full(ops, u, u.labels), -1, keep_dims=True)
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
    total = labels.sum(-1, keepdims=True, dtype="f8")
    loss = -np.where(labels == 0, 0, labels * logarithms).sum(-1)
    return loss, np.where(total == 0, 0, total * np.exp(logarithms)) - labels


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
        _log_softmax_gradient,
        lambda u: _log_softmax(u.logits),
    ),
    Op(
        "SoftmaxCrossEntropyWithLogits",
        """Each row's `-sum(labels * log_softmax(features))`, and its gradient.

        A row of `labels` may have any sum, and a class whose label is 0 adds nothing.
        """,
        [
            Input("features", "[batch, classes]: the logits."),
            Input(
                "labels", "[batch, classes]: probabilities or weights. The two shapes broadcast."
            ),
        ],
        [_LOSS, Output("backprop", "[batch, classes]: `sum(labels) * softmax - labels`.")],
        shape=_dense_shapes,
        gradient=_dense_gradient,
        examples=lambda draw: (
            [
                {"features": draw(*shape), "labels": _distributions(draw, *other)}
                for shape, other in [(draw.matrix,) * 2, ((3, 5), (1, 5)), ((0, 2), (0, 2))]
            ]
            + [{"features": draw(3, 4), "labels": draw.of(np.diag([0, 2.5, 1, 0])[:3])}]
        ),
        reference=_dense_loss,
        cost=lambda u: _cost(u.features),
        broadcasts=True,
    ),
    Op(
        "SparseSoftmaxCrossEntropyWithLogits",
        "Each row's `-log_softmax(features)[label]`, and its gradient.",
        [
            Input("features", "[batch, classes]: the logits."),
            indices("labels", "[batch], each in [0, classes)."),
        ],
        [_LOSS, Output("backprop", "[batch, classes]: the softmax, minus 1 at the label.")],
        shape=_sparse_shapes,
        gradient=lambda ops, u, *g: {"features": _features_gradient(ops, u, *g)},
        examples=lambda draw: [
            {"features": draw(*draw.matrix), "labels": draw.indices(*draw.matrix[::-1])},
            {"features": draw(3, 5), "labels": draw.indices(5, 3, dtype=INT64)},
            {"features": draw(0, 2), "labels": []},
        ],
        reference=_sparse_loss,
        cost=lambda u: _cost(u.features, INT64.itemsize * u.labels.size),
    ),
]
