"""Python's operators on expressions, as ops."""

import numbers
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gradwire._graph import builders
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import OPERATORS, Dimension, Expression
from gradwire._graph.operands import has_dtype, holds_expressions, to_expression
from gradwire._shared.declarations.slicing import MASKS
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64, INTEGERS


def _shape(tensor: Expression) -> tuple[Any, ...]:
    shape = partial_shape(tensor)
    if None not in shape:
        return shape
    sizes = builders.shape(tensor, out_type=INT64)
    return tuple([Dimension(sizes[axis]) if n is None else n for axis, n in enumerate(shape)])


def _rows(tensor: Expression) -> Iterator[Expression]:
    shape = partial_shape(tensor)
    if not shape or shape[0] is None:
        raise TypeError(f"{tensor!r} has shape {list(shape)}, expected a known first dimension")
    return (tensor[position] for position in range(shape[0]))


def _compared(builder: Callable[[Any, Any], Expression], tensor: Expression, other: Any) -> Any:
    """What is no tensor at all, such as None or a string, is simply unequal."""
    is_tensor = isinstance(other, (numbers.Number, list, tuple)) or hasattr(other, "__array__")
    return _on_numbers(builder)(tensor, other) if is_tensor else NotImplemented


def _matrix_product(left: Any, right: Any) -> Expression:
    """As in NumPy, a vector is a row on the left and a column on the right."""
    expressions = [x for x in (left, right) if isinstance(x, Expression)]
    dtype = next(filter(has_dtype, expressions), expressions[0]).dtype
    a, b = (
        builders.pack(x) if holds_expressions(x) else to_expression("@: an operand", x, dtype)
        for x in (left, right)
    )
    row, column = len(partial_shape(a)) == 1, len(partial_shape(b)) == 1
    a, b = builders.expand_dims(a, 0) if row else a, builders.expand_dims(b, 1) if column else b
    is_batch = max(len(partial_shape(a)), len(partial_shape(b))) > 2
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
    if isinstance(index, Expression) and index.dtype in INTEGERS and not partial_shape(index):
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


OPERATORS |= {
    "shape": _shape,
    "iter": _rows,
    "neg": builders.neg,
    "+": _on_numbers(builders.add_v2),
    "-": _on_numbers(builders.sub),
    "*": _on_numbers(builders.mul),
    "/": _on_numbers(builders.real_div),
    "//": _on_numbers(builders.floor_div),
    "%": _on_numbers(builders.floor_mod),
    "==": partial(_compared, builders.equal),
    "!=": partial(_compared, builders.not_equal),
    "**": _on_numbers(builders.pow),
    "<": _on_numbers(builders.less),
    "<=": _on_numbers(builders.less_equal),
    ">": _on_numbers(builders.greater),
    ">=": _on_numbers(builders.greater_equal),
    "@": _matrix_product,
    "[]": _sliced,
}
