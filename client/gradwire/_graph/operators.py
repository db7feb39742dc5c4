"""Python's operators on expressions, as ops."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import INTEGERS
from gradwire._declarations.slicing import MASKS
from gradwire._graph import builders
from gradwire._graph.inference import spec_of
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import holds_expressions, to_expression

__all__ = ["BINARY", "negative", "spec_of"]

negative = builders.neg


def _matrix_product(left: Any, right: Any) -> Expression:
    """As in NumPy, a vector is a row on the left and a column on the right."""
    dtype = (left if isinstance(left, Expression) else right).dtype
    a, b = (
        builders.pack(x) if holds_expressions(x) else to_expression("@: an operand", x, dtype)
        for x in (left, right)
    )
    row, column = len(a.shape) == 1, len(b.shape) == 1
    a, b = builders.expand_dims(a, 0) if row else a, builders.expand_dims(b, 1) if column else b
    is_batch = max(len(a.shape), len(b.shape)) > 2
    product = (builders.batch_mat_mul_v2 if is_batch else builders.mat_mul)(a, b)
    added = [-2] * row + [-1] * column
    return builders.squeeze(product, axis=added) if added else product


def _sliced(tensor: Expression, index: Any) -> Expression:
    entries, masks = [], dict.fromkeys(MASKS, 0)
    for position, part in enumerate(index if isinstance(index, tuple) else (index,)):
        if isinstance(part, slice):
            flags = {"begin_mask": part.start is None, "end_mask": part.stop is None}
            bounds = zip((part.start, part.stop, part.step), (0, 0, 1), strict=True)
            entries.append([usual if n is None else _position(n) for n, usual in bounds])
        elif part is None or part is Ellipsis:
            flags = {"new_axis_mask" if part is None else "ellipsis_mask": True}
            entries.append([0, 0, 1])
        else:
            flags = {"shrink_axis_mask": True}
            entries.append([_position(part), 0, 1])
        for name, is_set in flags.items():
            masks[name] |= is_set << position
    begin, end, strides = ([entry[column] for entry in entries] for column in range(3))
    return builders.strided_slice(tensor, begin, end, strides, **masks)


def _position(index: Any) -> Any:
    if isinstance(index, Expression) and index.dtype in INTEGERS and not index.shape:
        return index
    if type(index) is int or isinstance(index, np.integer):
        return int(index)
    raise InvalidArgumentError(
        f"an index is {index!r:.100}, expected an integer, a slice, None or ...; "
        "ops.gather_v2 takes several indices"
    )


def _on_numbers(builder: Callable[[Any, Any], Expression]) -> Callable[[Any, Any], Expression]:
    """A NumPy scalar, such as np.sqrt(2), counts as a number."""
    return lambda *pair: builder(*[x.item() if isinstance(x, np.generic) else x for x in pair])


BINARY: dict[str, Callable[[Any, Any], Expression]] = {
    "+": _on_numbers(builders.add_v2),
    "-": _on_numbers(builders.sub),
    "*": _on_numbers(builders.mul),
    "/": _on_numbers(builders.real_div),
    "**": _on_numbers(builders.pow),
    "<": _on_numbers(builders.less),
    "<=": _on_numbers(builders.less_equal),
    ">": _on_numbers(builders.greater),
    ">=": _on_numbers(builders.greater_equal),
    "@": _matrix_product,
    "[]": _sliced,
}
