"""Every differentiable op in JAX, written from its manual. JAX does the differentiating.

Each function takes a use, whose float inputs are JAX's arrays, and gives the float outputs.
"""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gradwire._shared.declarations import OPS, formulas
from gradwire._shared.structure import leaves


def outputs(op, example):
    attrs = {x.name: x.on_the_wire(example[x.name]) for x in op.attrs if x.name in example}
    return leaves(COUNTERPARTS[op.name](SimpleNamespace(**op.defaults | example | attrs)))


def _formula(text, u):
    special = {"erf": lax.erf, "floor_divide": lambda x, y: jnp.floor(x / y)}
    return formulas.translate(
        text, vars(u), float, lambda name, *x: (special.get(name) or getattr(jnp, name))(*x)
    )


def _with(u, **changes):
    return SimpleNamespace(**vars(u) | changes)


def _pulled_back(forward, u, upstream, **at):
    """The gradients of `forward` for the inputs named, at those values."""
    pull = jax.vjp(lambda *x: forward(_with(u, **dict(zip(at, x, strict=True)))), *at.values())[1]
    return pull(upstream)


def _ints(value):
    return np.asarray(value, np.int64)


def _tuple(value):
    return tuple(_ints(value).ravel().tolist())


def _channel_axis(u, x):
    return 1 if u.data_format.startswith("NC") else x.ndim - 1


def _along(vector, axis, x):
    return jnp.reshape(vector, [-1 if at == axis else 1 for at in range(x.ndim)])


def _others(axis, x):
    return tuple(at for at in range(x.ndim) if at != axis)


def _reduce(function, u, **options):
    return function(u.input, _tuple(u.axis), keepdims=u.keep_dims, **options)


def _flipped(x, flips):
    return x.mT if flips else x


def _broadcast_to(u):
    return jnp.broadcast_to(u.input, _tuple(u.shape))


def _cross_entropy(features, labels):
    def losses(features):
        return -(labels * jax.nn.log_softmax(features)).sum(-1)

    return losses(features), jax.grad(lambda x: losses(x).sum())(features)


def _reshape(u):
    return u.tensor.reshape(np.empty(u.tensor.shape).reshape(u.shape).shape)


def _strided_slice(u):
    def entry(at, begin, end, stride):
        if u.ellipsis_mask >> at & 1:
            return ...
        if u.new_axis_mask >> at & 1:
            return None
        if u.shrink_axis_mask >> at & 1:
            return begin
        bounds = ((begin, u.begin_mask), (end, u.end_mask))
        return slice(*(None if mask >> at & 1 else x for x, mask in bounds), stride)

    rows = zip(*map(_tuple, (u.begin, u.end, u.strides)), strict=True)
    return u.input[tuple(entry(at, *row) for at, row in enumerate(rows))]


def _one_hot(u):
    is_on = _ints(u.indices)[..., None] == np.arange(u.depth)
    return jnp.where(np.moveaxis(is_on, -1, u.axis), u.on_value, u.off_value)


def _gather(u):
    indices = _ints(u.indices)
    batch_dims = u.batch_dims + indices.ndim * (u.batch_dims < 0)
    take = partial(jnp.take, axis=int(u.axis) % u.params.ndim - batch_dims)
    for _ in range(batch_dims):
        take = jax.vmap(take)
    return take(u.params, indices)


def _segments(function, u, **options):
    """As a masked reduction, since JAX's own product of segments has no derivative."""
    ids = _ints(u.segment_ids)
    rows = u.data.reshape(ids.size, *u.data.shape[ids.ndim :])
    is_in = np.arange(u.num_segments)[:, None] == ids.ravel()
    is_in = is_in.reshape(is_in.shape + (1,) * (rows.ndim - 1))
    return function(jnp.where(is_in, rows, options["initial"]), 1, **options)


def _sparse_segments(kind, u):
    ids, rows = _ints(u.segment_ids), u.data[_ints(u.indices)]
    count = getattr(u, "num_segments", None)
    count = ids.max(initial=-1) + 1 if count is None else int(count)
    sizes = np.bincount(ids, minlength=count)[ids]
    weights = {"Sum": np.ones(len(ids)), "Mean": 1 / sizes, "SqrtN": sizes**-0.5}
    weights = u.weights if kind == "WeightedSum" else weights[kind]
    return jax.ops.segment_sum(rows * weights.reshape(-1, *[1] * (rows.ndim - 1)), ids, count)


def _sparse_segments_grad(kind, u):
    data = jnp.zeros((int(u.output_dim0), *u.grad.shape[1:]))
    u = _with(u, num_segments=len(u.grad))
    return _pulled_back(partial(_sparse_segments, kind), u, u.grad, data=data)[0]


def _sparse_segments_grad_v2(kind, u):
    whole = _sparse_segments_grad(kind, _with(u, output_dim0=u.dense_output_dim0))
    return whole[np.unique(_ints(u.indices))]


def _weights_grad(u):
    forward, u = partial(_sparse_segments, "WeightedSum"), _with(u, num_segments=len(u.grad))
    return _pulled_back(forward, u, u.grad, weights=jnp.zeros(len(u.indices)))


def _fill_empty_rows(u):
    rows = _ints(u.indices)[:, 0]
    empty = np.setdiff1d(np.arange(u.dense_shape[0]), rows)
    values = jnp.concatenate([u.values, jnp.full(len(empty), u.default_value)])
    return values[np.argsort(np.concatenate([rows, empty]), stable=True)]


def _fill_empty_rows_grad(u):
    """A sample's map may name a place twice, which the forward op's never does."""
    places = _ints(u.reverse_index_map)
    return u.grad_values[places], jnp.delete(u.grad_values, np.unique(places)).sum()


def _paddings(u, x, window):
    if u.padding == "EXPLICIT":
        return _ints(u.explicit_paddings).reshape(4, 2).tolist()
    return lax.padtype_to_pads(x.shape, window, u.strides, u.padding)


def _convolution(u, is_depthwise=False):
    x, filter = u.input, u.filter
    if is_depthwise:
        filter = filter.reshape(*filter.shape[:2], 1, -1)
    axes, window = [u.data_format.index(name) for name in "HW"], [1] * 4
    for axis, size in zip(axes, filter.shape, strict=False):
        window[axis] = (size - 1) * u.dilations[axis] + 1
    strides, paddings, dilations = (
        [each[axis] for axis in axes] for each in (u.strides, _paddings(u, x, window), u.dilations)
    )
    return lax.conv_general_dilated(
        x,
        filter,
        strides,
        paddings,
        rhs_dilation=dilations,
        dimension_numbers=(u.data_format, "HWIO", u.data_format),
        feature_group_count=x.shape[_channel_axis(u, x)] // filter.shape[2],
    )


def _convolutions(name, is_depthwise):
    forward = partial(_convolution, is_depthwise=is_depthwise)
    return {
        name: forward,
        f"{name}BackpropInput": lambda u: _pulled_back(
            forward, u, u.out_backprop, input=jnp.zeros(u.input_sizes)
        ),
        f"{name}BackpropFilter": lambda u: _pulled_back(
            forward, u, u.out_backprop, filter=jnp.zeros(u.filter_sizes)
        ),
    }


def _windows(u, x, padding):
    """Each window's elements, along a last axis. `reduce_window` lacks some second derivatives."""
    x = jnp.pad(x, _paddings(u, x, u.ksize), constant_values=padding)
    starts = [
        np.arange(0, n - k + 1, s) for n, k, s in zip(x.shape, u.ksize, u.strides, strict=True)
    ]
    offsets = np.indices(u.ksize).reshape(4, -1)
    return x[tuple(a[..., None] + b for a, b in zip(np.ix_(*starts), offsets, strict=True))]


def _max_pool(u):
    return _windows(u, u.input, -np.inf).max(-1)


def _max_pool_grad(u):
    return _pulled_back(_max_pool, u, u.grad, input=u.orig_input)[0]


def _avg_pool(u):
    return _windows(u, u.value, 0).sum(-1) / _windows(u, jnp.ones_like(u.value), 0).sum(-1)


def _window_sum(u, x):
    channels = np.arange(x.shape[axis := _channel_axis(u, x)])
    is_near = abs(channels[:, None] - channels) <= u.depth_radius
    return jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ is_near.astype(float), -1, axis)


def _norms(u, x):
    return u.bias + u.alpha * _window_sum(u, x * x)


def _lrn_grad(u):
    """It uses the forward op's output as given, so it is no `vjp` of that op."""
    norms, pull = jax.vjp(partial(_norms, u), u.input_image)
    (through_norms,) = pull(-u.beta * u.input_grads * u.output_image / norms)
    return u.input_grads * norms**-u.beta + through_norms


def _batch_norm(u):
    axis = _channel_axis(u, u.x)
    spread, count = partial(_along, axis=axis, x=u.x), u.x.size // u.x.shape[axis]
    moved = used = u.mean, u.variance
    if u.is_training:
        mean = u.x.mean(_others(axis, u.x))
        squares = ((u.x - spread(mean)) ** 2).sum(_others(axis, u.x))
        used, own = (mean, squares / count), (mean, squares / max(count - 1, 1))
        share = u.exponential_avg_factor
        moved = [old + share * (new - old) for old, new in zip(moved, own, strict=True)]
    y = (u.x - spread(used[0])) * spread(u.scale * lax.rsqrt(used[1] + u.epsilon))
    return y + spread(u.offset), *moved, *used, jnp.zeros(())


def _batch_norm_grad(u):
    """The statistics are given, so it is no `vjp` of the forward op."""
    axis = _channel_axis(u, u.x)
    spread, others = partial(_along, axis=axis, x=u.x), _others(axis, u.x)
    inverse, g = spread(lax.rsqrt(u.reserve_space_2 + u.epsilon)), u.y_backprop
    normal, count = (u.x - spread(u.reserve_space_1)) * inverse, u.x.size // u.x.shape[axis]
    for_scale, for_offset = (g * normal).sum(others), g.sum(others)
    if u.is_training:
        g -= (spread(for_offset) + normal * spread(for_scale)) / max(count, 1)
    return g * inverse * spread(u.scale), for_scale, for_offset, jnp.zeros(0), jnp.zeros(0)


def _straight_through(value, like):
    return lax.stop_gradient(value) + (like - lax.stop_gradient(like))


def _ranges(u):
    return [x if u.axis < 0 else _along(x, u.axis, u.input) for x in (u.input_min, u.input_max)]


def _within_range(u):
    low, high = _ranges(u)
    return jnp.where((low <= u.input) & (u.input <= high), u.input, 0)


def _quantize(u, masks=False):
    x, bits = u.input, int(u.num_bits)
    first, last = -(2 ** (bits - 1)) + u.narrow_range, 2 ** (bits - 1) - 1
    assert u.signed_input, "no sample had an unsigned grid"
    own = (f(x, _others(u.axis, x), keepdims=True) for f in (jnp.min, jnp.max))
    low, high = _ranges(u) if u.range_given else own
    step = jnp.maximum(low / first, high / last)
    steps = jnp.clip(x / step, first, last)
    points = (
        jnp.floor(steps + 0.5) if getattr(u, "round_mode", "") == "HALF_UP" else jnp.rint(steps)
    )
    return _straight_through(points * step, _within_range(u) if masks and u.range_given else x)


def _fake_quant(u):
    """A value outside the nudged range moves with the bound that it is clamped to."""
    first, last = int(u.narrow_range), 2**u.num_bits - 1
    step = (u.max - u.min) / (last - first)
    zero = jnp.floor(jnp.clip(first - u.min / step, first, last) + 0.5)
    low, high, x = (first - zero) * step, (last - zero) * step, u.inputs
    value = jnp.floor(jnp.clip(x, low, high) / step + 0.5) * step
    return _straight_through(value, jnp.where(x < low, u.min, jnp.where(x > high, u.max, x)))


def _fake_quant_grad(u):
    return _pulled_back(_fake_quant, u, u.gradients, inputs=u.inputs, min=u.min, max=u.max)


def _running(combine, start, u):
    def turn(before, x):
        after = combine(before, x)
        return after, before if u.exclusive else after

    x = jnp.moveaxis(u.x, int(u.axis), 0)
    found = lax.scan(turn, jnp.full(x.shape[1:], start), x, reverse=u.reverse)[1]
    return jnp.moveaxis(found, 0, int(u.axis))


def _linear_recurrence(u):
    rows = [jnp.moveaxis(x, int(u.axis), 0) for x in (u.factors, u.terms)]
    start = jnp.zeros(rows[0].shape[1:])
    found = lax.scan(lambda out, x: (x[0] * out + x[1], out), start, rows, reverse=u.reverse)[1]
    return jnp.moveaxis(found, 0, int(u.axis))


def _solve(matrix, u):
    return jnp.linalg.inv(_flipped(matrix, u.adjoint)) @ u.rhs


def _determinant(x):
    sign, logarithm = jnp.linalg.slogdet(x)
    return sign * jnp.exp(logarithm)


def _cholesky(u):
    mirrored = jnp.tril(u.input) + jnp.tril(u.input, -1).mT
    return jnp.linalg.cholesky(_straight_through(mirrored, u.input))


def _range(u):
    return u.start + u.delta * np.arange(u.count)


_KINDS = "Sum", "Mean", "SqrtN", "WeightedSum"
_LARGEST = np.finfo(float).max

COUNTERPARTS = {
    **{name: partial(_formula, op.formula) for name, op in OPS.items() if op.formula},
    "AddN": lambda u: sum(u.inputs),
    "Cast": lambda u: u.x.astype(u.DstT),
    "StopGradient": lambda u: lax.stop_gradient(u.input),
    "BiasAdd": lambda u: u.value + _along(u.bias, _channel_axis(u, u.value), u.value),
    "BiasAddGrad": lambda u: (g := u.out_backprop).sum(_others(_channel_axis(u, g), g)),
    "MatMul": lambda u: _flipped(u.a, u.transpose_a) @ _flipped(u.b, u.transpose_b),
    "BatchMatMulV2": lambda u: _flipped(u.x, u.adj_x) @ _flipped(u.y, u.adj_y),
    "Sum": partial(_reduce, jnp.sum),
    "Mean": partial(_reduce, jnp.mean),
    "Prod": partial(_reduce, jnp.prod),
    "Max": partial(_reduce, jnp.max, initial=-np.inf),
    "Min": partial(_reduce, jnp.min, initial=np.inf),
    "SumToShape": lambda u: _pulled_back(
        _broadcast_to, _with(u, shape=u.input.shape), u.input, input=jnp.zeros(_tuple(u.shape))
    ),
    "Softmax": lambda u: jax.nn.softmax(u.logits),
    "LogSoftmax": lambda u: jax.nn.log_softmax(u.logits),
    "SoftmaxCrossEntropyWithLogits": lambda u: _cross_entropy(u.features, u.labels),
    "SparseSoftmaxCrossEntropyWithLogits": lambda u: _cross_entropy(
        u.features, np.eye(u.features.shape[1])[_ints(u.labels)]
    ),
    "Reshape": _reshape,
    "RequireShape": lambda u: u.input,
    "Transpose": lambda u: u.x.transpose(_tuple(u.perm)),
    "ExpandDims": lambda u: jnp.expand_dims(u.input, _tuple(u.axis)),
    "Squeeze": lambda u: jnp.squeeze(u.input, _tuple(u.axis) or None),
    "BroadcastTo": _broadcast_to,
    "ConcatV2": lambda u: jnp.concatenate(u.values, int(u.axis)),
    "Pack": lambda u: jnp.stack(u.values, u.axis),
    "PadV2": lambda u: lax.pad(
        u.input, u.constant_values, [(*pair, 0) for pair in _ints(u.paddings).tolist()]
    ),
    "Fill": lambda u: jnp.full(_tuple(u.dims), u.value),
    "Range": _range,
    "StridedSlice": _strided_slice,
    "StridedSliceGrad": lambda u: _pulled_back(_strided_slice, u, u.dy, input=jnp.zeros(u.shape)),
    "OneHot": _one_hot,
    "GatherV2": _gather,
    "TopKV2": lambda u: lax.top_k(u.input, int(u.k))[0],
    "UnsortedSegmentSum": partial(_segments, jnp.sum, initial=0),
    "UnsortedSegmentProd": partial(_segments, jnp.prod, initial=1),
    "UnsortedSegmentMax": partial(_segments, jnp.max, initial=-_LARGEST),
    "UnsortedSegmentMin": partial(_segments, jnp.min, initial=_LARGEST),
    **{f"SparseSegment{x}": partial(_sparse_segments, x) for x in _KINDS},
    **{f"SparseSegment{x}Grad": partial(_sparse_segments_grad, x) for x in _KINDS},
    **{f"SparseSegment{x}GradV2": partial(_sparse_segments_grad_v2, x) for x in _KINDS},
    "SparseSegmentWeightsGrad": _weights_grad,
    "SparseFillEmptyRows": _fill_empty_rows,
    "SparseFillEmptyRowsGrad": _fill_empty_rows_grad,
    **_convolutions("Conv2D", False),
    **_convolutions("DepthwiseConv2dNative", True),
    "MaxPool": _max_pool,
    "MaxPoolGrad": _max_pool_grad,
    "MaxPoolGradGrad": lambda u: _pulled_back(_max_pool_grad, u, u.grad, grad=u.orig_output),
    "AvgPool": _avg_pool,
    "AvgPoolGrad": lambda u: _pulled_back(
        _avg_pool, u, u.grad, value=jnp.zeros(u.orig_input_shape)
    ),
    "LRN": lambda u: u.input * _norms(u, u.input) ** -u.beta,
    "LRNGrad": _lrn_grad,
    "LRNWindowSum": lambda u: _window_sum(u, u.input),
    "FusedBatchNormV3": _batch_norm,
    "FusedBatchNormGradV3": _batch_norm_grad,
    "QuantizeAndDequantizeV2": _quantize,
    "QuantizeAndDequantizeV3": _quantize,
    "QuantizeAndDequantizeV4": partial(_quantize, masks=True),
    "QuantizeAndDequantizeV4Grad": lambda u: _pulled_back(
        _within_range, u, u.gradients, input=u.input, input_min=u.input_min, input_max=u.input_max
    ),
    "FakeQuantWithMinMaxArgs": _fake_quant,
    "FakeQuantWithMinMaxVars": _fake_quant,
    "FakeQuantWithMinMaxVarsPerChannel": _fake_quant,
    "FakeQuantWithMinMaxArgsGradient": lambda u: _fake_quant_grad(u)[0],
    "FakeQuantWithMinMaxVarsGradient": _fake_quant_grad,
    "FakeQuantWithMinMaxVarsPerChannelGradient": _fake_quant_grad,
    "Cumsum": partial(_running, jnp.add, 0.0),
    "Cumprod": partial(_running, jnp.multiply, 1.0),
    "CumulativeLogsumexp": partial(_running, jnp.logaddexp, -_LARGEST),
    "LinearRecurrence": _linear_recurrence,
    "MatrixDeterminant": lambda u: _determinant(u.input),
    "MatrixCofactors": lambda u: jax.grad(lambda x: _determinant(x).sum())(u.input),
    "LogMatrixDeterminant": lambda u: tuple(jnp.linalg.slogdet(u.input)),
    "MatrixInverse": lambda u: jnp.linalg.inv(_flipped(u.input, u.adjoint)),
    "MatrixSolve": lambda u: _solve(u.matrix, u),
    "MatrixTriangularSolve": lambda u: _solve((jnp.tril if u.lower else jnp.triu)(u.matrix), u),
    "Cholesky": _cholesky,
}
