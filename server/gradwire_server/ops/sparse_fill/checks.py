"""SparseFillEmptyRows gives each empty row one default entry, and orders the entries by row.

Its gradient: d_values = grad_values[reverse_index_map], and d_default_value sums all the others.
"""

from gradwire._tensors import BOOL, INT64, NUMBERS
from gradwire_server.ops.contract import (
    UNKNOWN,
    Footprint,
    Op,
    Spec,
    require,
    require_dtype,
    require_dtype_of,
    require_indices,
    require_rank,
    require_shape,
)


def check_fill(
    indices: Spec, values: Spec, dense_shape: Spec, default_value: Spec, attrs: None
) -> Footprint:
    require_indices("indices", indices, rank=2)
    count, rank = indices.shape
    require_dtype("values", values, NUMBERS)
    require_shape("values", values, (count,), "to match the rows of indices")
    require_indices("dense_shape", dense_shape)
    require(dense_shape.size > 0, "dense_shape", [], "1 or more dimensions")
    require_shape("dense_shape", dense_shape, (rank,), "to match the columns of indices")
    require_dtype_of("default_value", default_value, "values", values)
    require_rank("default_value", default_value, 0)
    outputs = (
        Spec(INT64, (UNKNOWN, rank)),
        Spec(values.dtype, (UNKNOWN,)),
        Spec(BOOL, (UNKNOWN,)),
        Spec(INT64, (count,)),
    )
    return Footprint(outputs, scratch=8 * indices.size + values.nbytes)


def checked_row_count(first_dimension: int) -> int:
    require(first_dimension >= 0, "dense_shape[0]", first_dimension, "0 or more")
    return first_dimension


def check_fill_grad(reverse_index_map: Spec, grad_values: Spec, attrs: None) -> Footprint:
    require_indices("reverse_index_map", reverse_index_map)
    require_dtype("grad_values", grad_values, NUMBERS)
    require_rank("grad_values", grad_values, 1)
    outputs = Spec(grad_values.dtype, reverse_index_map.shape), Spec(grad_values.dtype, ())
    return Footprint(outputs, scratch=grad_values.size)


OPS = [
    Op("SparseFillEmptyRows", "fill", check_fill),
    Op("SparseFillEmptyRowsGrad", "fill_grad", check_fill_grad),
]
