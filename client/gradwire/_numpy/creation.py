"""Functions that make tensors. NumPy hands over those without an operand if `like=` is given."""

from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import cast
from gradwire._graph.rule_kit import dims, rank
from gradwire._numpy import dtypes
from gradwire._numpy.axes import flat, greater, length, lengths, lying_along, positions
from gradwire._numpy.shapes import broadcast_arrays, diagonal_numbers, moveaxis
from gradwire._numpy.table import implements, require_choice
from gradwire._shared.tensors import FLOAT64, FLOATS, INT64

_LIKE = "With `like=` an expression."


@implements("array asarray", _LIKE)
def _array(a: Any, /, dtype: Any = None) -> Expression:
    return dtypes.tensor(a) if dtype is None else dtypes.converted(a, dtype)


@implements("full", _LIKE)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Expression:
    value = _array(fill_value, dtype)
    sizes = lengths("shape", shape)
    return ops.broadcast_to(value, sizes) if rank(value) else ops.fill(sizes, value)


@implements("zeros", f"{_LIKE} For a shape that only the run decides, use `zeros_like`.")
def _zeros(shape: Any, dtype: Any = None) -> Expression:
    return _full(shape, 0.0, dtype)


@implements("ones", _LIKE)
def _ones(shape: Any, dtype: Any = None) -> Expression:
    return _full(shape, 1.0, dtype)


@implements("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Expression:
    x = dtypes.tensor(a)
    # By its shape the result depends on `a`, so that a gradient is zeros and not an error.
    value = dtypes.converted(fill_value, x.dtype if dtype is None else dtype)
    sizes = ops.shape(x, out_type=INT64) if shape is None else lengths("shape", shape)
    return ops.broadcast_to(value, sizes) if rank(value) else ops.fill(sizes, value)


@implements("zeros_like")
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Expression:
    return _full_like(a, 0, dtype, shape=shape)


@implements("ones_like")
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Expression:
    return _full_like(a, 1, dtype, shape=shape)


@implements("eye", _LIKE)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Expression:
    numbers = diagonal_numbers(length("N", N), length("M", N if M is None else M))
    return dtypes.converted(numbers == length("k", k), dtype)


@implements("identity", _LIKE)
def _identity(n: Any, dtype: Any = None) -> Expression:
    return _eye(n, dtype=dtype)


@implements("arange", _LIKE)
def _arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None) -> Expression:
    given = [0, start] if stop is None else [start, stop]
    given.append(1 if step is None else step)
    wide = FLOAT64 if dtypes.common_dtype(given) in FLOATS else INT64
    first, limit, delta = (dtypes.converted(x, wide) for x in given)
    # Range refuses a limit that is behind its start.
    limit = ops.select_v2(delta > 0, ops.maximum(first, limit), ops.minimum(first, limit))
    return _array(ops.range(first, limit, delta), dtype)


@implements("linspace")
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    axis: int = 0,
) -> Expression:
    ends, count = dtypes.promoted([start, stop], FLOAT64), length("num", num)
    first, last = broadcast_arrays(*map(dtypes.widened, ends))
    turns = lying_along(positions(count), 0, rank(first) + 1)
    steps = greater(count - bool(endpoint), 1)
    step = (last - first) / dtypes.converted(steps, first.dtype)
    points = ops.select_v2(turns == steps, last, first + cast(turns, first.dtype) * step)
    wanted = ends[0].dtype if dtype is None else dtypes.read_dtype(dtype)
    return moveaxis(cast(ops.floor(points) if wanted.kind == "i" else points, wanted), 0, axis)


@implements("meshgrid")
def _meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Expression, ...]:
    require_choice("indexing", indexing, ("xy", "ij"))
    vectors, count = [flat(dtypes.tensor(x)) for x in xi], len(xi)
    axes = [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else list(range(count))
    lines = [
        ops.reshape(x, [dims(x)[0] if i == axis else 1 for i in range(count)])
        for x, axis in zip(vectors, axes, strict=True)
    ]
    shape = [dims(vectors[axis])[0] for axis in axes]
    return tuple(lines if sparse else [ops.broadcast_to(x, shape) for x in lines])
