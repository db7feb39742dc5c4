"""Each op as its plain formula in NumPy. Nothing here comes from the code under test."""

import numpy as np

try:
    import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16".

    FLOATS = ["float32", "float64", "float16", "bfloat16"]
except ImportError:
    FLOATS = ["float32", "float64", "float16"]
NUMBERS = [*FLOATS, "int32", "int64"]
# As a share of the largest expected value; docs/ops.md promises these.
TOLERANCE = {"float64": 1e-13, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def normal(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).standard_normal(shape)
    return np.asarray(values * (1000 if "int" in dtype else 1)).astype(dtype)


def assert_same_bits(came, expected):
    """Any NaN equals any other, but zeros must agree in sign."""
    assert (came.dtype, came.shape) == (expected.dtype, expected.shape)
    if came.tobytes() == expected.tobytes():
        return
    if came.dtype.name in FLOATS:
        with np.errstate(invalid="ignore"):
            came, expected = came.astype(float), expected.astype(float)
        assert np.array_equal(
            np.signbit(came) & ~np.isnan(came), np.signbit(expected) & ~np.isnan(expected)
        )
    np.testing.assert_array_equal(came, expected)


def assert_close(came, expected, dtype=None):
    dtype = dtype or came.dtype.name
    assert (came.dtype.name, came.shape) == (dtype, expected.shape)
    expected = expected.astype(float)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    # Below its normal range float16 has a fixed spacing.
    allowed = TOLERANCE.get(dtype, 0) * largest + (6e-8 if dtype == "float16" else 0)
    with np.errstate(invalid="ignore"):
        is_close = (np.abs(came.astype(float) - expected) <= allowed).all()
    # NumPy's own check knows about NaNs and infinities, but takes ten times as long.
    if not is_close:
        np.testing.assert_allclose(came.astype(float), expected, rtol=0, atol=allowed)


def _along(bound, x, axis):
    return bound if axis < 0 else bound.reshape([-1] + [1] * (x.ndim - axis - 1))


@np.errstate(all="ignore")
def quantize(
    x,
    low,
    high,
    signed_input=True,
    num_bits=8,
    range_given=False,
    round_mode="HALF_TO_EVEN",
    narrow_range=False,
    axis=-1,
):
    real = np.float64 if x.dtype == np.float64 else np.float32
    v = x.astype(real)
    if v.size == 0:
        return x
    if range_given:
        low, high = (_along(np.asarray(bound).astype(real), x, axis) for bound in (low, high))
    else:
        others = tuple(i for i in range(x.ndim) if i != axis)
        low, high = (f.reduce(v, others, keepdims=True) for f in (np.fmin, np.fmax))
    half = 2 ** (num_bits - 1)
    qmin, qmax = map(real, (-half + narrow_range, half - 1) if signed_input else (0, 2 * half - 1))
    a = np.where(qmin * low > 0, qmin / low, np.finfo(real).max)
    c = np.where(qmax * high > 0, qmax / high, np.finfo(real).max)
    scale, step = np.where(a < c, a, c), np.where(a < c, low / qmin, high / qmax)
    given_low = low
    low, high = np.where(a < c, low, qmin * step), np.where(a < c, qmax * step, high)
    if qmax == 0:
        low = given_low
    if range_given:
        v = np.where(v > high, high, v)
        v = np.where(v < low, low, v)
    rounded = np.floor(v * scale + real(0.5)) if round_mode == "HALF_UP" else np.rint(v * scale)
    output = np.asarray(rounded * step).astype(x.dtype)
    # A value whose grid point is not finite stays as it is, unless the range is infinite.
    return np.where(np.isfinite(output) | (scale == 0), output, np.asarray(v).astype(x.dtype))


@np.errstate(all="ignore")
def quantize_grad(g, x, low, high, axis=-1):
    mask = (_along(low, x, axis) <= x) & (x <= _along(high, x, axis))
    return np.asarray(g.astype(float) * mask).astype(x.dtype)


def _window_sums(values, radius):
    depth, sums = values.shape[3], np.zeros(values.shape)
    for offset in range(-min(radius, depth - 1), min(radius, depth - 1) + 1):
        first, end = max(0, -offset), min(depth, depth - offset)
        sums[..., first:end] += values[..., first + offset : end + offset]
    return sums


def _single(*numbers):
    return (float(np.float32(number)) for number in numbers)


@np.errstate(all="ignore")
def lrn(x, depth_radius=5, bias=1.0, alpha=1.0, beta=0.5):
    x, (bias, alpha, beta) = x.astype(float), _single(bias, alpha, beta)
    return x * (bias + alpha * _window_sums(x * x, depth_radius)) ** -beta


@np.errstate(all="ignore")
def lrn_grad(g, x, y, depth_radius=5, bias=1.0, alpha=1.0, beta=0.5):
    (g, x, y), (bias, alpha, beta) = (
        (a.astype(float) for a in (g, x, y)),
        _single(bias, alpha, beta),
    )
    n = bias + alpha * _window_sums(x * x, depth_radius)
    sums = _window_sums(np.where(g == 0, 0, g * y / n), depth_radius)
    return np.where(g == 0, 0, g * n**-beta) - 2 * alpha * beta * x * sums


def _weighted(rows, ids, reduction):
    sizes = np.bincount(ids)[ids].astype(float)
    weights = sizes ** {"sum": 0, "mean": -1, "sqrt_n": -0.5}[reduction]
    return rows.astype(float) * weights.reshape([-1] + [1] * (rows.ndim - 1))


def segment(reduction, data, indices, ids, rows):
    output = np.zeros((rows, *data.shape[1:]))
    np.add.at(output, ids, _weighted(data[indices], ids, reduction))
    return output


def segment_grad(reduction, grad, indices, ids, rows):
    output = np.zeros((rows, *grad.shape[1:]))
    np.add.at(output, indices, _weighted(grad[ids], ids, reduction))
    return output


def fill(indices, values, rows, default):
    is_empty = ~np.isin(np.arange(rows), indices[:, 0])
    added = np.zeros((is_empty.sum(), indices.shape[1]), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    all_indices = np.concatenate([indices, added])
    all_values = np.concatenate([values, np.full(len(added), default, values.dtype)])
    order = np.argsort(all_indices[:, 0], kind="stable")
    return all_indices[order], all_values[order], is_empty, np.argsort(order)[: len(values)]


def finite_differences(function, x, step=1e-6):
    """The gradient of a function from an array to a number."""
    nudges = step * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([function(x + d) - function(x - d) for d in nudges], x.shape) / (2 * step)
