from typing import NamedTuple

from gradwire._graph import Expression, Output, Step
from gradwire._operands import Operand
from gradwire._rules import RULES, Rule
from gradwire._signature import Signature
from gradwire._tensors import BOOL, INT64

__all__ = ["sparse_fill_empty_rows", "sparse_fill_empty_rows_grad"]

_FILL = Signature("SparseFillEmptyRows", ("indices", "dense_shape"), default_dtype=None)
_FILL_GRAD = Signature("SparseFillEmptyRowsGrad", ("reverse_index_map",), default_dtype=None)


class SparseFillEmptyRows(NamedTuple):
    output_indices: Expression
    output_values: Expression
    empty_row_indicator: Expression
    reverse_index_map: Expression


class SparseFillEmptyRowsGrad(NamedTuple):
    d_values: Expression
    d_default_value: Expression


def sparse_fill_empty_rows(
    indices: Operand, values: Operand, dense_shape: Operand, default_value: Operand
) -> SparseFillEmptyRows:
    """Gives each empty row `r` of a sparse tensor the entry `[r, 0, ...]` with `default_value`.

    `indices` is `[N, rank]`, and `values` holds N floats or integers. Entries come out ordered by
    row, in their input order within a row; `reverse_index_map` says where each one went.
    """
    step = _FILL.step(
        [
            ("indices", indices),
            ("values", values),
            ("dense_shape", dense_shape),
            ("default_value", default_value),
        ]
    )
    dtypes = (INT64, step.inputs[1].dtype, BOOL, INT64)
    return SparseFillEmptyRows(*(Output(step, index, dtype) for index, dtype in enumerate(dtypes)))


def sparse_fill_empty_rows_grad(
    reverse_index_map: Operand, grad_values: Operand
) -> SparseFillEmptyRowsGrad:
    """The gradient of `sparse_fill_empty_rows`.

    `d_values` is `grad_values[reverse_index_map]`, and `d_default_value` the sum of the rest.
    """
    step = _FILL_GRAD.step([("reverse_index_map", reverse_index_map), ("grad_values", grad_values)])
    dtype = step.inputs[1].dtype
    return SparseFillEmptyRowsGrad(Output(step, 0, dtype), Output(step, 1, dtype))


def _backward(step: Step, upstream: Expression) -> dict[int, Expression]:
    d_values, d_default_value = sparse_fill_empty_rows_grad(Output(step, 3, INT64), upstream)
    return {1: d_values, 3: d_default_value}


RULES["SparseFillEmptyRows"] = Rule(_backward, lambda step, shapes: (None,), output=1)
