"""Operators that draw random numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype, shape_of
from gradwire._onnx.guards import count_of, refused_if
from gradwire._onnx.operators.table import Takes, Use, operator
from gradwire._onnx.tensors import Tensor, is_number, vector
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType, compute_dtype

_SEEDED = "The call's seed takes the place of `seed`."


def _draw(builder: Callable[..., Expression], shape: Any, dtype: DType, use: Use) -> Expression:
    """In float32 for 16-bit floats, which hold too few values to be scaled afterwards."""
    require(dtype in FLOATS, "dtype", dtype.name, "a float")
    return builder(shape, use.seed(), dtype=compute_dtype(dtype))


@operator("RandomNormal", limits=_SEEDED)
def _normal(
    *,
    shape: Sequence[Any],
    dtype: DType = FLOAT32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    use: Use,
) -> Any:
    return as_dtype(
        _draw(ops.stateless_random_normal, vector(shape), dtype, use) * scale + mean, dtype
    )


@operator("RandomUniform", limits=_SEEDED)
def _uniform(
    *,
    shape: Sequence[Any],
    dtype: DType = FLOAT32,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
    use: Use,
) -> Expression:
    require(low <= high, "high", high, f"at least low, which is {low}")
    values = _draw(ops.stateless_random_uniform, vector(shape), dtype, use) * (high - low) + low
    with np.errstate(over="ignore"):
        # Rounding could otherwise give `high` itself.
        below = np.nextafter(dtype.type(high), dtype.type(low))
    return ops.minimum(as_dtype(values, dtype), below)


@operator("RandomNormalLike", Takes.TENSORS, limits=_SEEDED)
def _normal_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    use: Use,
) -> Any:
    return _normal(shape=x.dims, dtype=_or_own(dtype, x), mean=mean, scale=scale, use=use)


@operator("RandomUniformLike", Takes.TENSORS, limits=_SEEDED)
def _uniform_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
    use: Use,
) -> Expression:
    return _uniform(shape=x.dims, dtype=_or_own(dtype, x), low=low, high=high, use=use)


def _or_own(dtype: DType | None, x: Tensor) -> DType:
    return x.dtype if dtype is None else dtype


@operator("Bernoulli", Takes.TENSORS, limits=_SEEDED)
def _bernoulli(x: Tensor, *, dtype: DType | None = None, seed: float = 0.0, use: Use) -> Expression:
    chances = x.widened.plain
    draws = _draw(ops.stateless_random_uniform, shape_of(chances), x.dtype, use)
    return ops.cast(draws < chances, _or_own(dtype, x))


@operator(
    "Multinomial",
    Takes.TENSORS,
    limits=f"{_SEEDED} A row whose softmax is NaN is an error.",
)
def _multinomial(
    x: Tensor, *, dtype: DType = INT32, sample_size: int = 1, seed: float = 0.0, use: Use
) -> Any:
    require(x.rank == 2, "the rank of input", x.rank, "2")
    require(dtype in (INT32, INT64), "dtype", dtype.name, "int32 or int64")
    (rows, classes), ends = x.dims, ops.cumsum(ops.softmax(as_dtype(x.plain, FLOAT64)), 1)
    shape = vector([rows, sample_size])
    draws = _draw(ops.stateless_random_uniform, shape, FLOAT64, use) * ends[:, -1:]
    # A binary search for how many classes end at or before each draw.
    found = ops.fill(shape, np.int64(0))
    for bit in reversed(range(classes.bit_length() if is_number(classes) else 31)):
        probe = ops.minimum(found + (1 << bit), classes)
        found = ops.select_v2(ops.gather_v2(ends, probe - 1, 1, batch_dims=1) > draws, found, probe)
    message = "Multinomial's input has a row whose softmax is NaN, expected some finite logit"
    return as_dtype(refused_if(count_of(ends != ends) > 0, message, found), dtype)
