"""What the operators that read between pixels share."""

from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype, dims, product
from gradwire._onnx.operators.shapes import places_up_to, with_shape
from gradwire._onnx.tensors import Tensor, entries, is_number, scalar, vector
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOAT64, FLOATS, INT64, DType

# How many pixels each filter reads on either side.
RADII = {"linear": 1, "cubic": 2}


def real(entry: Any, dtype: DType = FLOAT64) -> Any:
    """Of a number or an expression, as in the next two."""
    return float(entry) if is_number(entry) else as_dtype(entry, dtype)


def whole(entry: Any) -> Any:
    return int(entry) if is_number(entry) else as_dtype(entry, INT64)


def either(condition: Any, chosen: Any, other: Any) -> Any:
    """Of two integers."""
    if is_number(condition):
        return chosen if condition else other
    return ops.select_v2(condition, scalar(chosen), scalar(other))


def integers(name: str, given: Tensor, count: int) -> list[Any]:
    """Of an input that holds so many sizes."""
    found = entries(name, with_shape(given, [count], name) if None in given.shape else given.plain)
    is_valid = len(found) == count and all(n >= 0 for n in filter(is_number, found))
    require(is_valid, name, found, f"{count} numbers, none negative")
    return found


def filtered(mode: str, distance: Expression, a: float = -0.75) -> Expression:
    """The weight of a pixel. The cubic filter is Keys's."""
    if mode == "linear":
        return ops.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * ops.square(distance) + 1
    far = a * (distance - 1) * ops.square(ops.minimum(distance, 2) - 2)
    return ops.select_v2(distance <= 1, near, far)


def as_floats(x: Expression) -> Expression:
    return x if x.dtype in FLOATS else ops.cast(x, FLOAT64)


def weighted_rows(rows: Expression, ids: Expression, weights: Expression) -> Expression:
    """A row for each sum over the last axis of `ids`, with no copy of the rows that they name."""
    *others, taps = shape = dims(ids)
    count, weights = product(others), ops.broadcast_to(as_dtype(weights, rows.dtype), vector(shape))
    segments = ops.broadcast_to(ops.expand_dims(places_up_to(count), 1), vector([count, taps]))
    ids, segments, weights = (ops.reshape(x, [-1]) for x in (ids, segments, weights))
    return ops.sparse_segment_weighted_sum(rows, ids, segments, weights, num_segments=scalar(count))
