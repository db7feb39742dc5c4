"""Running results along an axis."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Cost, Example, Input, Op, Ops, Output, Use, sizes
from gradwire._shared.declarations.reductions import widest
from gradwire._shared.declarations.spec import PartialShape, axis_in, same_shape
from gradwire._shared.tensors import FLOATS, NUMBERS, Array, DType, compute_dtype

_AXIS = sizes("axis", "A scalar.")
_EXCLUSIVE = Attr("exclusive", False, "Whether each element is left out of its own result.")
_REVERSE = Attr("reverse", False, "Whether it runs from the end of the axis.")


def _shape(u: Use, *names: str) -> PartialShape:
    shape = same_shape([(name, getattr(u, name)) for name in names])
    axis_in("axis", u.axis, len(shape))
    return shape


def _backward(ops: Ops, u: Use, carried: Any, g: Any) -> Any:
    """The gradient for each inclusive result, of which the next one takes `carried` times."""
    g = ops.as_dtype(g, carried.dtype)
    terms = g if u.exclusive else ops.mul_no_nan(carried, g)
    later = ops.linear_recurrence(carried, terms, u.axis, reverse=not u.reverse)
    return later if u.exclusive else later + g


def _cumsum_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    return {"x": ops.cumsum(g, u.axis, exclusive=u.exclusive, reverse=not u.reverse)}


def _cumprod_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    x = ops.as_dtype(u.x, compute_dtype(g.dtype))
    before = ops.cumprod(x, u.axis, exclusive=True, reverse=u.reverse)
    return {"x": ops.as_dtype(ops.mul_no_nan(before, _backward(ops, u, x, g)), g.dtype)}


def _logsumexp_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    x = ops.as_dtype(u.x, compute_dtype(g.dtype))
    before = ops.cumulative_logsumexp(x, u.axis, exclusive=True, reverse=u.reverse)
    # Minus infinity has no share, even of an empty sum.
    lead = ops.select_v2(x == -np.inf, -np.inf, x - before)
    found = ops.mul_no_nan(ops.sigmoid(lead), _backward(ops, u, ops.sigmoid(-lead), g))
    return {"x": ops.as_dtype(found, g.dtype)}


def _recurrence_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    later = ops.linear_recurrence(u.factors, g, u.axis, reverse=not u.reverse)
    return {"factors": ops.mul_no_nan(u.out, later), "terms": later}


def _in_order(u: Use, x: Array) -> Array:
    """A view whose first axis is the one to run along."""
    return np.moveaxis(x, u.axis, 0)[:: -1 if u.reverse else 1]


def _accumulated(u: Use, function: np.ufunc) -> Array:
    out = np.full_like(x := widest(u.x), function.identity)
    running = function.accumulate(_in_order(u, x))
    _in_order(u, out)[int(u.exclusive) :] = running[: -1 if u.exclusive else None]
    return out


def _recurrence(u: Use) -> Array:
    out = np.zeros(u.terms.shape)
    factors, terms, states = (_in_order(u, x) for x in (u.factors, u.terms, out))
    for i in range(len(states) - 1):
        states[i + 1] = np.where(states[i] == 0, 0, factors[i] * states[i]) + terms[i]
    return out


def _examples(draw: Draw, attrs: list[Attr], **methods: str) -> Iterator[Example]:
    uses = [(draw.matrix, 1), (draw.matrix, 0), ((2, 5, 3), -2), ((7,), 0), ((2, 0), 1)]
    for turn, (shape, axis) in enumerate(uses):
        flags = {attr.name: bool(turn >> bit & 1) for bit, attr in enumerate(attrs)}
        yield {k: getattr(draw, x)(*shape) for k, x in methods.items()} | flags | {"axis": axis}


def _cost(x: Any, tensors: int) -> Cost:
    return Cost(4 * tensors * x.size * (x.dtype.itemsize == 2), 4 * x.size)


def _scan(
    name: str,
    doc: str,
    function: np.ufunc,
    gradient: Callable[..., dict[str, Any]],
    dtypes: tuple[DType, ...] = NUMBERS,
    method: str = "__call__",
) -> Op:
    return Op(
        name,
        doc,
        [Input("x", "Rank 1 or more."), _AXIS],
        [Output("out", "Shaped like x.")],
        attrs=[_EXCLUSIVE, _REVERSE],
        dtypes=dtypes,
        shape=lambda u: _shape(u, "x"),
        gradient=gradient,
        examples=lambda draw: _examples(draw, [_EXCLUSIVE, _REVERSE], x=method),
        reference=lambda u: _accumulated(u, function),
        cost=lambda u: _cost(u.x, 2),
    )


OPS = [
    _scan("Cumsum", "The running sum along an axis.", np.add, _cumsum_gradient),
    _scan(
        "Cumprod",
        "The running product along an axis.",
        np.multiply,
        _cumprod_gradient,
        method="factors",
    ),
    _scan(
        "CumulativeLogsumexp",
        "The logarithm of the running sum of `exp(x)` along an axis. It does not overflow.",
        np.logaddexp,
        _logsumexp_gradient,
        FLOATS,
    ),
    Op(
        "LinearRecurrence",
        """Along an axis, `out[0]` is 0 and `out[i + 1]` is `factors[i] * out[i] + terms[i]`.

        Where `out[i]` is 0, so is the product. The gradients of Cumprod and CumulativeLogsumexp
        are made of it, and so need no division.
        """,
        [Input("factors", "Rank 1 or more."), Input("terms", "Shaped like factors."), _AXIS],
        [Output("out", "Shaped like factors.")],
        attrs=[_REVERSE],
        shape=lambda u: _shape(u, "factors", "terms"),
        gradient=_recurrence_gradient,
        examples=lambda draw: _examples(draw, [_REVERSE], factors="within_one", terms="__call__"),
        reference=_recurrence,
        cost=lambda u: _cost(u.terms, 3),
        own=True,
    ),
]
