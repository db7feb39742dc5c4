"""Operators that reduce along axes."""

from collections.abc import Callable, Sequence

from gradwire._base.tensors import BOOL, INT32
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.operators.shapes import sliced, without_axes
from gradwire._onnx.operators.table import OPERATORS, Flag, Operator, Takes, operator
from gradwire._onnx.tensors import Tensor, distinct_axes


def _reduction(builder: Callable[..., Expression]) -> Operator:
    def reduce(
        x: Tensor,
        given: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: Flag = 1,
        noop_with_empty_axes: Flag = 0,
    ) -> Tensor:
        chosen = distinct_axes(axes if given is None else given.plain, x.rank)
        if not chosen and noop_with_empty_axes:
            return x
        chosen = chosen or list(range(x.rank))
        values = as_dtype(x.stored, INT32) if x.dtype == BOOL else x.stored
        y = builder(values, [*map(x.place, chosen)], keep_dims=bool(keepdims))
        y = y > 0 if x.dtype == BOOL else y
        return x.like(y) if keepdims else without_axes(x, y, chosen)

    return Operator(reduce, Takes.TENSORS, "`axes` must be a constant.", widens=True)


OPERATORS |= {
    f"Reduce{name}": _reduction(getattr(ops, name.lower()))
    for name in ("Max", "Mean", "Min", "Sum")
}


@operator("GlobalAveragePool", Takes.TENSORS, widens=True)
def _global_average_pool(x: Tensor) -> Tensor:
    return x.like(ops.mean(x.stored, [*map(x.place, range(2, x.rank))], keep_dims=True))


@operator("ArgMax", Takes.TENSORS, limits="A NaN counts as minus infinity.")
def _arg_max(
    x: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Tensor:
    place, axis = x.place(axis), axis % max(1, x.rank)
    if select_last_index:
        backward = sliced(x, {axis: slice(None, None, -1)})
        found = x.dims[axis] - 1 - ops.arg_max(backward.stored, place)
    else:
        found = ops.arg_max(x.stored, place)
    return x.like(ops.expand_dims(found, place)) if keepdims else without_axes(x, found, [axis])
