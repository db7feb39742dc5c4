"""Lines of NumPy, as text that runs on arrays, on expressions and in JAX.

In a line `x` is any tensor, and `y` is another of its shape. Where NumPy refuses a line for some
`x`, the pair is not a case.
"""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np

_OF_ONE = """negative positive conj square sign floor ceil rint trunc fix sqrt exp expm1 exp2 log
log1p log2 log10 cbrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh invert
logical_not isnan isinf isfinite signbit abs fabs deg2rad rad2deg sinc real nan_to_num round"""
_OF_TWO = """add subtract multiply divide float_power equal not_equal less less_equal greater
greater_equal bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor copysign maximum
minimum fmax fmin heaviside logaddexp hypot arctan2 isclose"""
_OVER_AXES = """sum prod mean var std max min ptp any all count_nonzero nansum nanmean nanmax nanmin
median average"""
_OPERATORS = "+ - * / < <= > >= == != & | ^"


def _lines(text):
    return [line.strip() for row in text.strip().splitlines() for line in row.split(" ; ")]


ELEMENTWISE = [
    *(f"np.{name}(x)" for name in _OF_ONE.split()),
    *(f"np.{name}(x, y)" for name in _OF_TWO.split()),
    *(f"(x {sign} {other})" for sign in _OPERATORS.split() for other in ("y", "2")),
    *_lines("""
(0.5 * x) ; (1 - x) ; (3 / x) ; (x > 0.5) ; (True & x) ; (x + True) ; (-x) ; (+x) ; (~x) ; abs(x)
(x ** 2) ; (x ** 0.5) ; (2.0 ** x) ; np.power(abs(x), abs(y)) ; np.reciprocal(x * 1.0)
(x // 2) ; (x // 0.1) ; (x % 3) ; (x % -0.75) ; (x // (y + (y == 0))) ; np.mod(x, y + (y == 0))
np.fmod(x, y + (y == 0)) ; np.floor_divide(x * 1.0, y) ; divmod(x, 2) ; np.divmod(x, -1.5)
(x * (y > 0)) ; (x + y.astype('int32')) ; (x.astype('int32') * y.astype('int64'))
np.clip(x, -1, 1) ; x.clip(0.5) ; np.clip(x, None, y) ; x.clip(max=1) ; np.maximum(x, 0)
np.round(x, 1) ; (x * 7).round(-1) ; np.nan_to_num(x, nan=2, posinf=3, neginf=-4)
np.isclose(x, y, atol=0.5, equal_nan=True) ; np.allclose(x, x) ; np.floor(np.log10(x * 0 + 1000))
np.where(x > 0, x, y) ; np.where(x, 1, y) ; np.where(x > y, 1.5, 0) ; x.conj() ; x.real
np.select([x > 1, x < 0], [x, y], 7) ; np.subtract.outer(x, y) ; np.nan_to_num(x).astype(bool)
x.astype('float32') ; np.astype(x, float) ; x.copy() ; np.copy(x)
"""),
]
REDUCTIONS = [
    *(
        f"np.{name}(x{rest})"
        for name in _OVER_AXES.split()
        for rest in ("", ", -1", ", axis=(2, 0), keepdims=True")
    ),
    *(f"x.{name}({rest})" for name in ("argmax", "argmin") for rest in ("", "0", "keepdims=True")),
    *(f"x.{name}({rest})" for name in ("cumsum", "cumprod") for rest in ("", "-1")),
    *(f"np.{name}.reduce(x)" for name in ("add", "multiply", "maximum", "minimum", "logaddexp")),
    *(f"np.{name}.accumulate(x)" for name in ("add", "multiply", "logaddexp")),
    *_lines("""
x.sum() ; x.sum(0, 'float64') ; x.sum(axis=()) ; x.prod(0) ; x.mean(0) ; x.mean(dtype='float64')
x.var(ddof=1) ; x.std(0, ddof=1, keepdims=True) ; x.max(0) ; x.min() ; x.any(0) ; x.all()
np.argmax(x, -1, keepdims=True) ; np.logical_or.reduce(x) ; np.logical_and.reduce(x, -1)
np.logaddexp.reduce(x, None) ; np.average(x, weights=abs(y) + 1) ; np.cov(x.ravel())
np.average(x, 0, np.abs(y).reshape(y.shape[0], -1)[:, 0] + 1) ; np.cov(x.ravel(), ddof=0)
np.cov(np.stack([x.ravel(), y.ravel()], 1), rowvar=False, bias=True)
np.linalg.norm(x) ; np.linalg.norm(x, axis=-1, keepdims=True) ; np.linalg.norm(x, 1)
np.linalg.norm(x, np.inf) ; np.linalg.norm(x, -np.inf) ; np.linalg.norm(x, 3, 0)
np.linalg.norm(x, 0, 0) ; np.linalg.norm(x, -1) ; np.linalg.norm(x, 'fro', (-1, 0))
np.linalg.vector_norm(x, ord=1) ; np.linalg.matrix_norm(x, ord=1, keepdims=True)
"""),
]
SHAPES = _lines("""
x.T ; x.mT ; x.transpose() ; x.transpose(1, 2, 0) ; np.transpose(x, (-1, 0)) ; x.swapaxes(0, -1)
np.moveaxis(x, 0, -1) ; np.moveaxis(x, [0, 1], [2, 0]) ; np.matrix_transpose(x) ; x.ravel()
x.flatten() ; x.reshape(-1) ; x.reshape(2, -1) ; x.reshape((x.size, 1)) ; x.reshape(x.shape[::-1])
np.reshape(x, (1, *np.shape(x))) ; np.expand_dims(x, (0, -1)) ; x[None].squeeze(0)
np.squeeze(x[..., None, None], (-1, -2)) ; np.atleast_1d(x) ; np.atleast_2d(x, y)
(x * x.ndim + np.ndim(x)) ; (x / x.size) ; (x * np.size(x, 0)) ; x.astype(np.result_type(x, 1.0))
np.broadcast_to(x, (2, *x.shape))
np.broadcast_arrays(x[..., None], y[..., :1, None], y[..., None])
np.flip(x) ; np.flip(x, -1) ; np.flipud(x) ; np.fliplr(x) ; np.roll(x, 1) ; np.roll(x, -7, 0)
np.roll(x, (1, 2), (0, -1)) ; np.tile(x, 2) ; np.tile(x, (2, 1, 1, 3)) ; np.repeat(x, 2)
x.repeat(3, -1) ; np.repeat(x, numpy.array([2, 0, 1]), 0) ; x.diagonal() ; np.diagonal(x, -1, -1, 0)
np.diagonal(x, 5) ; np.diag(x) ; np.diag(x, -2) ; np.diag(x, 1) ; np.tril(x) ; np.triu(x, 1)
np.concatenate([x, y]) ; np.concatenate((x, y > 0, x), -1) ; np.concatenate([x, y], None)
np.stack([x, y]) ; np.stack((x, y), -1, dtype='float64') ; np.append(x, y) ; np.hstack([x, y])
np.vstack([x, y]) ; np.dstack([x, y]) ; np.column_stack([x, y]) ; np.unstack(np.stack([x, y]))
np.split(x, 2, -1) ; np.split(x, [1, 2]) ; np.array_split(x, 3, axis=-1)
np.pad(x, 1) ; np.pad(x, (2, 0), constant_values=1) ; np.pad(x, ((0, 1), (2, 3)), 'edge')
np.pad(x, (5, 1), 'wrap') ; np.pad(x, (1, 7), 'reflect') ; np.pad(x, (7, 2), mode='symmetric')
np.zeros_like(x) ; np.ones_like(x, 'int32') ; np.full_like(x, 2.5) ; np.full_like(x, y.sum())
np.zeros_like(x, shape=(2, 3)) ; np.linspace(x, y, 4) ; np.linspace(x, 2, 3, False, axis=-1)
np.linspace(0, x, 1) ; np.meshgrid(x.ravel(), y.ravel()[:2]) ; (x + [x, y])
np.meshgrid(x.ravel()[:2], y.ravel(), x.ravel()[:3], indexing='ij', sparse=True)
np.zeros((2, 3), like=x) ; np.ones(x.size, 'int32', like=x) ; np.full(x.shape, 3, like=x)
np.eye(x.size, 3, -1, like=x) ; np.identity(x.ndim, like=x) ; np.arange(x.size, like=x)
np.arange(3, x.size, 2, like=x) ; np.arange(x.size, 0.5, -1.5, like=x) ; np.array([x, y], like=x)
""")
PICKING = _lines("""
x[0] ; x[..., ::-2] ; x[[0, -1, 0]] ; x[np.array([[1], [-2]])] ; x[..., [1, 0]] ; x[[]]
x[[0, 1], [-1, 0]] ; x[[0, 1], :, [2, 0]] ; x[1, :, [2, 0]] ; x[:, 1, [2, 0]] ; x[None, [1], None]
x[[[0], [1]], [0, 2]] ; x[[0, 1], ..., [1, 1]] ; x[1:, None, [0, -1], [1]] ; x[[0], None, [1]]
x[:, [0], ..., [1]] ; x[(y > 0).astype('int32')] ; x[..., -(y > 0).astype('int64')]
x[y.argmax() % 2]
x[numpy.array([True, False, True])] ; x[:, [True, False, True], 1] ; x[[1, 0], [True, False, True]]
np.take(x, np.array([0, -1])) ; x.take(np.array([[1]]), -1) ; np.take(x, 1, 0)
np.take(x, np.array([9, -9]), 0, mode='wrap') ; np.take(x, np.array([99, -9]), mode='clip')
np.take_along_axis(x, np.argsort(y, 0, stable=True), 0) ; np.sort(x) ; np.sort(x, 0)
np.take_along_axis(x, y.argmax(-1, keepdims=True), -1) ; np.sort(x, None) ; x.argsort(stable=True)
np.argsort(x, 0, stable=True) ; np.searchsorted(np.sort(x, None), y) ; np.isin(x, y)
np.sort(x, None).searchsorted(1, 'right') ; np.isin(x, np.array([0, 1]), invert=True)
np.quantile(x, 0.3) ; np.percentile(x, 100, 0) ; np.percentile(x, 25, -1, keepdims=True)
np.quantile(x.astype(float), np.array([0, 0.6]), -1)
""")
# Values decide the shapes of these.
MASKING = _lines("""
x[y > 0] ; x[..., (y > 0).any(0)] ; x[(y > 0).any(-1), 0] ; x.nonzero() ; np.where(x > 0)
np.argwhere(x) ; np.flatnonzero(x) ; np.unique(x) ; np.bincount((x > 0).ravel() * 2, minlength=2)
np.bincount((y > 0).ravel() * 1, x.ravel())
""")
PRODUCTS = _lines("""
(x @ y) ; (x @ y.mT) ; np.matmul(x.ravel(), y.ravel()) ; x.dot(y.T) ; np.dot(x, y.mT)
np.dot(x, y.max())
np.inner(x, y) ; np.vdot(x, y) ; np.vecdot(x, y) ; np.vecdot(x, y, axis=0) ; np.outer(x, y)
np.tensordot(x, y, 0) ; np.tensordot(x, y.T, 1) ; np.tensordot(x, y, ([2, 0], [2, 0]))
np.kron(x, y) ; np.kron(x, y.ravel()[:2]) ; np.cross(x[..., :3], y[..., [2, 1, 1]]) ; x.trace()
np.cross(x[[0, 1, 1]], y[[1, 0, 1]], axis=0) ; np.trace(x, 1, -1, -2) ; np.einsum('...->...', x)
np.einsum('i...,i...', x, y) ; np.einsum('ij,kj', x, y) ; np.einsum('ii', x) ; np.einsum('ji', x)
np.einsum('bij,bkj->kbi', x, y) ; np.einsum('abc,abd,ebc->ed', x, y, x, optimize=True)
np.einsum('...i,...j->...ij', x, y) ; np.einsum('ii->i', x) ; np.einsum('ijk->j', x)
np.diff(x) ; np.diff(x, 2, 0) ; np.diff(x, prepend=y, append=y.ravel()[0]) ; np.gradient(x)
np.gradient(x, 0.5, axis=-1) ; np.gradient(x, np.array([0.0, 1, 3]), axis=0) ; np.trapezoid(x)
np.trapezoid(x, y, axis=0) ; np.trapezoid(x, dx=0.5)
np.polyval(np.array([1, 0, 1], bool), x * 1.0)
np.polyval(y.ravel()[np.array([0, 1])] * 1.0, x) ; np.convolve(x.ravel(), y.ravel()[:2])
np.convolve(x.ravel()[:4], y.ravel(), 'same') ; np.correlate(x.ravel(), y.ravel()[:3])
np.correlate(x.ravel()[:2], y.ravel(), 'same') ; np.correlate(x.ravel(), y.ravel()[:2], 'same')
np.correlate(x.ravel()[:2], y.ravel(), 'full') ; np.convolve(x.ravel()[:2], y.ravel(), 'valid')
np.interp(x, np.array([-1.0, 0, 1.5]), np.array([3.0, -1, 2]))
np.interp(x, np.array([-1, 0.5, 1]), y.ravel()[:3], 5, -5) ; np.interp(x, np.ones(1), np.ones(1))
np.interp(0.3, np.cumsum(abs(np.nan_to_num(x, posinf=1, neginf=1).ravel()) + 1) - 3, y.ravel())
""")
_REGULAR = "(np.where(np.isfinite(x), x, 1) + 20 * np.eye(x.shape[-1], dtype=x.dtype, like=x))"
LINEAR_ALGEBRA = [
    line.replace("A", _REGULAR)
    for line in _lines("""
np.linalg.det(x) ; np.linalg.inv(A) ; np.linalg.slogdet(-A) ; np.linalg.slogdet(A).logabsdet
np.linalg.solve(A, y) ; np.linalg.solve(A, y.reshape(-1, y.shape[-1])[0])
np.linalg.solve(np.stack([A, 2 * A]), y) ; np.linalg.cholesky(A + A.mT)
np.linalg.cholesky(A @ A.mT, upper=True) ; np.linalg.matrix_power(x, 0)
np.linalg.matrix_power(x, 5) ; np.linalg.matrix_power(A, -2)
""")
]
LINES = ELEMENTWISE + REDUCTIONS + SHAPES + PICKING + MASKING + PRODUCTS + LINEAR_ALGEBRA
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]


class Case(NamedTuple):
    """Each line's result is the next one's `x`, and each has a `y` of its own."""

    lines: list[str]
    x: np.ndarray
    ys: list[np.ndarray]

    def on(self, module, x, *ys):
        for line, y in zip(self.lines, ys, strict=True):
            x = evaluated(line, module, np.asarray(x) if isinstance(x, np.generic) else x, y)
        return x

    def in_numpy(self):
        return self.on(np, self.x, *self.ys)

    def __str__(self):
        return f"{' then '.join(self.lines)} for x = {self.x!r} and y = {self.ys!r}"


@cache
def _compiled(line, is_numpy):
    return compile(line if is_numpy else line.replace(", like=x", ""), line, "eval")


def evaluated(line, module, x, y):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return eval(_compiled(line, module is np), {"np": module, "numpy": np, "x": x, "y": y})


def parts(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def drawn(rng, shape, dtype, kind="ties"):
    """Halves have ties and zeros, and stand on kinks. Smooth values do neither."""
    values = rng.standard_normal(shape) if kind == "smooth" else rng.integers(-4, 5, shape) / 2
    if kind == "special":
        values = np.where(rng.random(shape) < 0.4, rng.choice(SPECIAL, shape), values)
    return np.asarray(values > 0 if dtype == "bool" else values * (1 + ("int" in dtype)), dtype)


def _differs_on_purpose(line, x, y):
    """As the manual says, or where NumPy's answer is an accident."""
    is_finite = np.isfinite(x).all() and np.isfinite(y).all()
    return any(
        word in line and applies
        for word, applies in [
            ("y.astype('int", not is_finite),
            ("convolve", not is_finite),
            ("correlate", not is_finite),
            ("linalg.solve", not is_finite),
            ("median", not x.size),
            # NumPy gives integers for no weights, and takes a diagonal of 0 by 3.
            ("bincount", not x.size),
            ("'ii", not x.size),
            # Its quantiles lose an infinity, and it takes a root for this power of -inf.
            ("ntile", np.isinf(x).any()),
            ("** 0.5", np.isinf(x).any()),
            # It adds bools with `or`.
            ("trapezoid", x.dtype == bool),
        ]
    )


def numpy_takes(line, x, y):
    """With results of dtypes that gradwire has."""
    if _differs_on_purpose(line, x, y):
        return False
    try:
        results = [np.asarray(part) for part in parts(evaluated(line, np, x, y))]
    except (ValueError, TypeError, IndexError, ZeroDivisionError):
        return False
    return all(r.dtype.kind in "fb" or r.dtype.name in ("int32", "int64") for r in results)


def single_cases(lines, rng, shape, dtype, kind="ties"):
    x, y = (drawn(rng, shape, dtype, kind) for _ in range(2))
    return [Case([line], x, [y]) for line in lines if numpy_takes(line, x, y)]


def random_case(rng, lines, dtype, length=4):
    """A chain that rounding cannot sway, as it would the floor of `exp(log(2))`."""
    shape = tuple(rng.integers(1, 5, rng.integers(0, 4)))
    case = Case([], x := drawn(rng, shape, dtype, "smooth" if "float" in dtype else "ties"), [])
    swayed = x
    while len(case.lines) < length:
        line = lines[rng.integers(len(lines))]
        y = drawn(rng, x.shape, x.dtype.name, "smooth" if x.dtype.kind == "f" else "ties")
        if not numpy_takes(line, x, y) or not numpy_takes(line, swayed, y):
            continue
        result, other = (evaluated(line, np, given, y) for given in (x, swayed))
        if not isinstance(result, (np.ndarray, np.generic)) or not _is_steady(result, other):
            continue
        case.lines.append(line)
        case.ys.append(y)
        x, swayed = np.asarray(result), np.asarray(other)
        if x.dtype.kind == "f":
            noise = 4 * np.finfo(x.dtype).eps * rng.standard_normal(x.shape)
            swayed = np.asarray(swayed + noise * (1 + abs(swayed)), x.dtype)
    return case


def _is_steady(result, other):
    if not 0 < result.size <= 200 or result.ndim > 4 or result.shape != other.shape:
        return False
    if result.dtype == np.float16 or not (np.abs(result * 1.0) < 1e4).all():
        return False
    allowed = 100 * np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0
    return np.allclose(result, other, allowed, allowed)
