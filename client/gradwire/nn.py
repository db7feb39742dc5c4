"""Layers and losses made of ops. Like the ops, these build expressions and do no I/O."""

import math
import numbers
from typing import Any, cast

from gradwire._graph import builders as ops
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression, FreshSeed, Output, Repeated, Update
from gradwire._graph.operands import Operand, to_expression, to_indices, to_tensor
from gradwire._graph.rule_kit import as_dtype, dims, rank, shape_of, size
from gradwire._graph.seeds import note_mask
from gradwire._graph.updates import Assignable
from gradwire._numpy.axes import integer, merged, moved_last, require_rank, with_lengths
from gradwire._numpy.dtypes import converted
from gradwire._shared.declarations.spec import require, shapes_agree
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import map_leaves
from gradwire._shared.tensors import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    DType,
    compute_dtype,
    dtype_names,
)

__all__ = [
    "batch_norm",
    "clip_by_global_norm",
    "cross_entropy",
    "dropout",
    "embedding_bag",
    "gelu",
    "layer_norm",
    "sigmoid_cross_entropy_with_logits",
    "silu",
]

_COMBINERS = {
    "sum": ops.sparse_segment_sum,
    "mean": ops.sparse_segment_mean,
    "sqrtn": ops.sparse_segment_sqrt_n,
}


def embedding_bag(
    table: Operand,
    ids: Operand,
    segment_ids: Operand,
    *,
    num_segments: Operand | None = None,
    weights: Operand | None = None,
    combiner: str = "mean",
    sparse_gradient: bool = False,
) -> Expression:
    """Row `s` combines the rows `table[ids[i]]` for which the sorted `segment_ids[i]` is `s`.

    "sum" adds them, times their `weights`. "mean" divides that by the sum of the weights, and
    "sqrtn" by the root of the sum of their squares. A bag whose divisor is 0 gives zeros.
    """
    require(combiner in list(_COMBINERS), "embedding_bag: combiner", combiner, "sum, mean or sqrtn")
    options: dict[str, Any] = {"num_segments": num_segments, "sparse_gradient": sparse_gradient}
    if weights is None:
        return _COMBINERS[combiner](table, ids, segment_ids, **options)
    table = _floats("embedding_bag: table", table)
    weights = _floats("embedding_bag: weights", weights, table.dtype)
    segment_ids = to_indices("embedding_bag: segment_ids", segment_ids)
    if combiner != "sum" and table.dtype == FLOAT16:
        weights = _scaled_to_one(weights, segment_ids, 1 if combiner == "mean" else 2)
    sums = ops.sparse_segment_weighted_sum(table, ids, segment_ids, weights, **options)
    if combiner == "sum":
        return sums
    terms = _widened(weights) if combiner == "mean" else ops.square(_widened(weights))
    divisors = ops.unsorted_segment_sum(terms, segment_ids, dims(sums)[0])
    divisors = ops.reshape(divisors, [-1] + [1] * (rank(sums) - 1))
    divided = ops.div_no_nan(_widened(sums), divisors if combiner == "mean" else ops.sqrt(divisors))
    return _narrowed(divided, table)


def _scaled_to_one(weights: Expression, segment_ids: Expression, power: int) -> Expression:
    """Divides each bag's by a power of two near their norm, which changes no mean.

    The bag's sum is then about as large as its rows, and so stays within float16.
    """
    wide = _widened(weights)
    terms = ops.abs(ops.stop_gradient(wide)) ** power
    each = ops.range(INT64.type(0), dims(weights)[0], 1)
    totals = ops.gather_v2(ops.sparse_segment_sum(terms, each, segment_ids), segment_ids, 0)
    exponents = ops.floor(ops.log(ops.select_v2(totals > 0, totals, 1)) / (power * math.log(2))) + 1
    return _narrowed(wide * 2**-exponents, weights)


def sigmoid_cross_entropy_with_logits(*, labels: Operand, logits: Operand) -> Expression:
    """Each element's `-labels * log(sigmoid(logits)) - (1 - labels) * log(sigmoid(-logits))`."""
    name = "sigmoid_cross_entropy_with_logits"
    logits = _floats(f"{name}: logits", logits)
    labels = _floats(f"{name}: labels", labels, logits.dtype)
    came, expected = partial_shape(labels), partial_shape(logits)
    if not shapes_agree(came, expected):
        raise InvalidArgumentError(
            f"{name}: labels has shape {list(came)}, expected {list(expected)} like logits"
        )
    x, z = _widened(logits), _widened(labels)
    if None in came + expected:
        # AddN does not broadcast, so the server compares the shapes.
        z = ops.add_n([z, ops.fill(shape_of(x), x.dtype.type(0))])
    # An infinite logit on the right side costs nothing.
    loss = ops.mul_no_nan(ops.softplus(-x), z) + ops.mul_no_nan(ops.softplus(x), 1 - z)
    return _narrowed(loss, logits)


def cross_entropy(
    logits: Operand, labels: Operand, *, ignore_index: int = -100, label_smoothing: float = 0
) -> Expression:
    """The mean loss of a softmax, as PyTorch's `cross_entropy`.

    The classes are on axis 1 of `logits`, or on its only one. `labels` has a class for each other
    place, or else probabilities shaped like `logits`. With every label ignored the mean is NaN.
    """
    valid = isinstance(label_smoothing, numbers.Real) and 0 <= label_smoothing <= 1
    require(valid, "cross_entropy: label_smoothing", label_smoothing, "a number in [0, 1]")
    smoothing, name = float(label_smoothing), "cross_entropy: labels"
    logits = _floats("cross_entropy: logits", logits)
    # Reading a function's numbers would settle their dtype.
    given = labels if isinstance(labels, Expression) else to_tensor(name, labels)
    require_rank("cross_entropy: logits", logits, 1)
    axis, sizes = min(1, rank(logits) - 1), dims(logits)
    is_soft = given.dtype in FLOATS
    if is_soft:
        given = _floats(name, labels, logits.dtype)
        name += ", as probabilities,"
    else:
        name += ", for classes on axis 1 of logits,"
        require(given.dtype != BOOL, "cross_entropy: labels", "bool", "integers or floats")
        given = converted(given, INT64)
        del sizes[axis]
    require_rank(name, given, len(sizes), len(sizes))
    given = with_lengths(name, given, dict(enumerate(sizes)))

    def rows_of(x: Expression) -> Expression:
        return merged(moved_last(_widened(x), [axis]), 0, rank(x) - 1)

    rows = rows_of(logits)
    if is_soft:
        terms = -ops.sum(ops.log_softmax(rows) * rows_of(given), 1)
        counts = ops.fill(shape_of(terms), True)
    else:
        classes = ops.reshape(given, [size(given)])
        counts = classes != integer("cross_entropy: ignore_index", ignore_index)
        chosen = ops.select_v2(counts, classes, 0)
        terms = ops.sparse_softmax_cross_entropy_with_logits(rows, chosen).loss
    if smoothing:
        terms = (1 - smoothing) * terms - smoothing * ops.mean(ops.log_softmax(rows), 1)
    total = ops.sum(ops.select_v2(counts, terms, 0), 0)
    return _narrowed(total / ops.cast(ops.sum(ops.cast(counts, INT64), 0), total.dtype), logits)


def layer_norm(x: Operand, scale: Operand, offset: Operand, *, epsilon: float = 1e-5) -> Expression:
    """Gives the last axis a mean of 0 and a variance of 1, then scales it and adds the offset."""
    x = _floats("layer_norm: x", x)
    scale = _widened(_floats("layer_norm: scale", scale, x.dtype))
    offset = _widened(_floats("layer_norm: offset", offset, x.dtype))
    wide = _widened(x)
    centered = wide - ops.mean(wide, -1, keep_dims=True)
    variance = ops.mean(ops.square(centered), -1, keep_dims=True)
    return _narrowed(centered * ops.rsqrt(variance + epsilon) * scale + offset, x)


def batch_norm(
    x: Operand,
    scale: Operand,
    offset: Operand,
    moving_mean: Operand,
    moving_variance: Operand,
    *,
    training: bool = True,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
    data_format: str = "NHWC",
) -> tuple[Expression, Update]:
    """Normalizes each channel. Gives the result, and the update of the moving statistics.

    In training it uses the batch's own statistics, and the moving ones must be variables. As in
    PyTorch, `momentum` is the batch's share in them, and an empty batch leaves them alone.
    Otherwise it uses the moving ones, and the update changes nothing. They never get a gradient.
    """
    require(isinstance(training, bool), "batch_norm: training", training, "True or False")
    valid = isinstance(momentum, numbers.Real) and 0 <= momentum <= 1
    require(valid, "batch_norm: momentum", momentum, "a number in [0, 1]")
    x, moving = _floats("batch_norm: x", x), (moving_mean, moving_variance)
    labels = [
        f"batch_norm: {name}" for name in ("scale", "offset", "moving_mean", "moving_variance")
    ]
    wide = compute_dtype(x.dtype)
    vectors = [_floats(*pair, wide) for pair in zip(labels, (scale, offset, *moving), strict=True)]
    found = ops.fused_batch_norm_v3(
        x,
        *vectors[:2],
        *map(ops.stop_gradient, vectors[2:]),
        epsilon=epsilon,
        exponential_avg_factor=momentum,
        data_format=data_format,
        is_training=training,
    )
    if not training:
        return found.y, Update([], [])
    variables = list(map(_variable, labels[2:], moving))
    has_values = ops.greater(size(x), INT64.type(0))
    pairs = zip(variables, found[1:], strict=False)
    return found.y, Update._joined([v.assign(ops.select_v2(has_values, x, v)) for v, x in pairs])


def _variable(label: str, value: object) -> Assignable:
    if not isinstance(value, Assignable):
        raise InvalidArgumentError(
            f"{label} is {type(value).__name__}, expected a variable, since training is True"
        )
    return value


def gelu(x: Operand) -> Expression:
    """`x` times the standard normal distribution function at `x`, with no approximation."""
    return ops.gelu(_floats("gelu: x", x))


def silu(x: Operand) -> Expression:
    """`x * sigmoid(x)`."""
    x = _floats("silu: x", x)
    wide = _widened(x)
    return _narrowed(wide * ops.sigmoid(wide), x)


def dropout(x: Operand, rate: float | Expression, seed: Operand | None = None) -> Expression:
    """Zeroes each element with the probability `rate`, and divides the rest by `1 - rate`.

    With no `seed`, each call to the server drops other elements. A seed is two integers, or one,
    and always drops the same ones. So in a function that updates, it must not be a constant.
    """
    x = _floats("dropout: x", x)
    if not isinstance(rate, Expression):
        valid = isinstance(rate, numbers.Real) and 0 <= rate < 1
        require(valid, "dropout: rate", rate, "a number in [0, 1)")
    if seed is None or isinstance(seed, (list, tuple)):
        pair: Any = FreshSeed() if seed is None else seed
    else:
        pair = to_indices("dropout: seed", seed)
        pair = pair if rank(pair) else [pair, 0]
    wide, draw = _widened(x), ops.stateless_random_uniform(shape_of(x), pair)
    if isinstance(rate, Expression) or rate:
        note_mask(cast(Output, draw))
    kept = draw >= as_dtype(rate, FLOAT32)
    return _narrowed(ops.select_v2(kept, wide / (1 - as_dtype(rate, wide.dtype)), 0), x)


def clip_by_global_norm(gradients: Any, limit: float | Expression) -> Any:
    """Scales any nesting of gradients alike, so that their joint L2 norm is at most `limit`.

    A gradient may be a sparse pair of rows and indices. If the norm is not finite, all become NaN,
    and so their update is refused.
    """
    if not isinstance(limit, Expression):
        valid = isinstance(limit, numbers.Real) and 0 < limit < math.inf
        require(valid, "clip_by_global_norm: limit", limit, "a positive number")
        limit = float(limit)
    given: list[Any] = []
    map_leaves(lambda x: given.append(_rows_of(x)), gradients, _is_sparse)
    if not given:
        return gradients
    parts = [_floats(f"clip_by_global_norm: gradients[{i}]", x) for i, x in enumerate(given)]
    # A weight that two layers share counts once.
    firsts = {part for part, x in zip(parts, given, strict=True) if type(x) is not Repeated}
    is_repeat = [
        type(x) is Repeated and part in firsts for part, x in zip(parts, given, strict=True)
    ]
    dtype = FLOAT64 if any(part.dtype == FLOAT64 for part in parts) else FLOAT32
    counted = [part for part, skips in zip(parts, is_repeat, strict=True) if not skips]
    squares = [ops.sum_to_shape(ops.square(as_dtype(x, dtype)), []) for x in counted]
    norm, limit = ops.sqrt(ops.add_n(squares)), as_dtype(limit, dtype)
    # norm - norm is NaN for an infinite norm, which would otherwise zero the rest in silence.
    factor = limit / ops.maximum(norm, limit) + (norm - norm)
    scaled = {
        x: _narrowed(_widened(x) * as_dtype(factor, compute_dtype(x.dtype)), x) for x in counted
    }
    results = (
        Repeated(scaled[part]) if again else scaled[part]
        for part, again in zip(parts, is_repeat, strict=True)
    )

    def replace(gradient: Any) -> Any:
        is_sparse = isinstance(gradient, ops.SparseGradient)
        return gradient._replace(output=next(results)) if is_sparse else next(results)

    return map_leaves(replace, gradients, _is_sparse)


def _rows_of(gradient: Any) -> Any:
    return gradient.output if isinstance(gradient, ops.SparseGradient) else gradient


def _floats(label: str, value: Any, dtype: DType | None = None) -> Expression:
    if dtype is not None and isinstance(value, numbers.Real):
        value = float(value)
    expression = to_expression(label, value, FLOAT32 if dtype is None else dtype)
    allowed = FLOATS if dtype is None else (dtype,)
    if expression.dtype not in allowed:
        raise InvalidArgumentError(
            f"{label} is {expression.dtype.name}, expected {dtype_names(allowed)}"
        )
    return expression


def _widened(x: Expression) -> Expression:
    """A composition in 16 bits would round after each op."""
    wide: Expression = as_dtype(x, compute_dtype(x.dtype))
    return wide


def _narrowed(result: Expression, model: Expression) -> Expression:
    narrow: Expression = as_dtype(result, model.dtype)
    return narrow


def _is_sparse(gradient: Any) -> bool:
    return type(gradient) is ops.SparseGradient
