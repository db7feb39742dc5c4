"""The `ops` of a gradient rule: every builder, and helpers that use what the client knows."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gradwire._graph import builders
from gradwire._graph.inference import partial_shape, spec_of
from gradwire._graph.nodes import Expression, FirstDim
from gradwire._graph.operands import has_dtype
from gradwire._shared.declarations import OPS
from gradwire._shared.tensors import INT64, DType


def __getattr__(name: str) -> Any:
    return getattr(builders, name)


def named(op: str) -> Any:
    return getattr(builders, OPS[op].snake_name)


def known(x: Expression) -> tuple[Any, ...] | None:
    """Its elements, if none is left to the run."""
    spec = spec_of(x)
    return spec.elements if None not in spec.shape and None not in spec.elements else None


def shape_of(x: Expression) -> Any:
    shape = partial_shape(x)
    return builders.shape(x, out_type=INT64) if None in shape else list(shape)


def rank(x: Expression) -> int:
    return len(partial_shape(x))


def dims(x: Expression) -> list[Any]:
    """Numbers, and int64 expressions where only the run decides."""
    shape = shape_of(x)
    return [shape[axis] if size is None else size for axis, size in enumerate(partial_shape(x))]


def product(sizes: Sequence[Any]) -> Any:
    """Of `dims`, in as few steps as will do."""
    factors = [size for size in sizes if isinstance(size, Expression)]
    number = math.prod([size for size in sizes if not isinstance(size, Expression)])
    return reduce(operator.mul, factors if factors and number == 1 else [*factors, number])


def size(x: Expression) -> Any:
    return product(dims(x))


def rows(x: Expression) -> Any:
    """The first dimension, in one step where only the run decides it."""
    shape = partial_shape(x)
    return FirstDim(x) if not shape or shape[0] is None else shape[0]


def as_dtype(x: Any, dtype: DType) -> Any:
    return builders.cast(x, dtype) if isinstance(x, Expression) and x.dtype != dtype else x


def typed(x: Expression) -> Expression:
    """A function's integer counts as a number for good, unless an op has made a tensor of it."""
    return x if has_dtype(x) else builders.cast(x, x.dtype)


def zeros_like(x: Expression) -> Expression:
    return builders.fill(shape_of(x), x.dtype.type(0))


def measured_zeros(x: Expression) -> Expression:
    """Through its shape they depend on `x`, and so have a gradient by it in turn."""
    return builders.fill(builders.shape(x, out_type=INT64), x.dtype.type(0))


def zero_with(factor: Expression, product: Expression) -> Expression:
    """The product, with 0 in place of a NaN where that factor of it is 0.

    A true 0 is left alone, since it has a derivative by the factor.
    """
    return builders.select_v2(builders.logical_and(factor == 0, product != product), 0, product)


def counts(ids: Expression, length: Any) -> Expression:
    """How often each number below `length` is among the ids."""
    return builders.unsorted_segment_sum(builders.fill(shape_of(ids), np.int64(1)), ids, length)


def merge_leading(x: Expression, axes: int) -> Expression:
    sizes = dims(x)
    return builders.reshape(x, [product(sizes[:axes]), *sizes[axes:]])


def sum_like(gradient: Expression, x: Expression) -> Expression:
    """Undoes whatever broadcast `x` went through."""
    shape = partial_shape(x)
    if None not in shape and partial_shape(gradient) == shape:
        return gradient
    return builders.sum_to_shape(gradient, shape_of(x))


def summed_rows(values: Expression, ids: Expression, length: Any) -> builders.SparseGradient:
    """The sum of the rows of each distinct id, which must be below `length`."""
    each = builders.range(np.int64(0), rows(values), 1)
    return builders.sparse_segment_sum_grad_v2(values, ids, each, length)
