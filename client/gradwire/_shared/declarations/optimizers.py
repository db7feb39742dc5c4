"""One step of an optimizer, with the formulas of `torch.optim`.

Like every op these give new tensors. Where a program only assigns them to the variables that they
came from, the server changes those in place instead, and keeps a float32 copy of a 16-bit one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Example, Input, Op, Output, Role, Use, sizes
from gradwire._shared.declarations.spec import (
    PartialShape,
    require,
    require_dtype,
    require_rank,
    require_shape,
)
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT32, INT64, Array, compute_dtype

STEP = Input("step", "How many updates came before, an int64 scalar.", Role.INDICES)
_ENABLED = replace(
    sizes("enabled", "A scalar. If it is 0, nothing changes, not even a count of steps."),
    optional=True,
)
_ABOUT = """{}

With `indices`, `grad` has a row for each of them, and only those rows of `var` and its state
change. This op has no gradient."""


def _number(name: str, default: float, doc: str) -> Attr:
    return Attr(name, default, doc, is_double=True)


def _state(name: str, doc: str) -> Input:
    return Input(name, f"{doc}, with the shape of var.", Role.WIDE)


_DECAY = _number("weight_decay", 0.0, "This much of `var` is added to the gradient first.")


def require_settings(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name.startswith("beta"):
            require(0 <= value < 1, name, value, "a number in [0, 1)")
        else:
            require(0 <= value < math.inf, name, value, "a finite number that is not negative")


def _no_gradient(*_: Any) -> NoReturn:
    raise InvalidArgumentError("grad: an optimizer's update has no gradient")


def _update(
    name: str,
    doc: str,
    state: Sequence[Input],
    attrs: Sequence[Attr],
    formula: Callable[..., Sequence[Array]],
    settings: Sequence[Example],
) -> Op:
    """`formula(use, var, *state, grad)` gives their next values, but for the step's."""
    held = [Input("var", "The values to update."), *state]
    tensors = [input.name for input in held if input is not STEP]

    def shape(u: Use) -> list[PartialShape]:
        require_settings({x.name: getattr(u, x.name) for x in attrs if x.kind is float})
        for other in tensors[1:]:
            require_shape(other, getattr(u, other), u.var.shape, "like var")
        if STEP in state:
            require_dtype("step", u.step, (INT64,))
            require_rank("step", u.step, 0)
        require_rank("lr", u.lr, 0)
        if u.enabled is not None:
            require_rank("enabled", u.enabled, 0)
        if u.indices is None:
            require_shape("grad", u.grad, u.var.shape, "like var")
        else:
            require_rank("var", u.var, 1, or_more=True)
            require_rank("indices", u.indices, 1)
            rows = (*u.indices.shape, *u.var.shape[1:])
            require_shape("grad", u.grad, rows, "with a row of var for each index")
        return [() if input is STEP else u.var.shape for input in held]

    def reference(u: Use) -> Any:
        if u.enabled == 0:
            return [getattr(u, x.name) for x in held] if state else u.var
        rows = ... if u.indices is None else u.indices
        results = [getattr(u, tensor).copy() for tensor in tensors]
        for result, new in zip(
            results, formula(u, *(x[rows] for x in results), u.grad), strict=True
        ):
            result[rows] = new
        results += [u.step + 1] if STEP in state else []
        return results if state else results[0]

    def examples(draw: Draw) -> Iterator[Example]:
        wide = compute_dtype(draw.dtype)
        cases = [(draw.matrix, None), (draw.matrix, INT32), ((7, 3), INT64), ((), None)]
        cases += [((9,), INT32), ((1, 2, 5), INT64), ((5, 3), None)]
        for number, (dims, index_type) in enumerate(cases):
            example: Example = {x: draw.positive(*dims).astype(wide) for x in tensors}
            example |= {"var": draw(*dims), "grad": draw(*dims), "lr": np.array(0.1, wide)}
            if index_type is not None:
                chosen = np.sort(draw.random.permutation(dims[0])[: dims[0] // 2])
                example |= {"indices": chosen.astype(index_type), "grad": example["grad"][chosen]}
            count = {"step": np.array(number, INT64)} if STEP in state else {}
            example |= {"enabled": number % 2} if number >= 5 else {}
            yield example | count | settings[number % len(settings)]

    return Op(
        name,
        _ABOUT.format(doc),
        [
            *held,
            Input("lr", "The learning rate, a scalar.", Role.WIDE),
            Input("grad", "The gradient for var, or for its rows at indices."),
            Input("indices", "[N], increasing, each a row of var.", Role.INDICES, optional=True),
            _ENABLED,
        ],
        [Output(f"new_{x.name}", f"The next {x.name}.", x.name) for x in held],
        attrs=attrs,
        shape=shape,
        gradient=_no_gradient,
        examples=examples,
        reference=reference,
        updates=len(held),
        own=True,
    )


def _decayed(u: Use, var: Array, grad: Array) -> Array:
    return grad + u.weight_decay * var if u.weight_decay else grad


def _momentum(u: Use, var: Array, velocity: Array, grad: Array) -> Sequence[Array]:
    grad = _decayed(u, var, grad)
    velocity = u.momentum * velocity + grad
    return var - u.lr * (grad + u.momentum * velocity if u.nesterov else velocity), velocity


def _adagrad(u: Use, var: Array, total: Array, grad: Array) -> Sequence[Array]:
    total = total + grad * grad
    return var - u.lr * grad / (np.sqrt(total) + u.eps), total


def _adam(u: Use, var: Array, mean: Array, square: Array, grad: Array) -> Sequence[Array]:
    if u.decoupled:
        var = var * (1 - u.lr * u.weight_decay)
    else:
        grad = _decayed(u, var, grad)
    mean = u.beta1 * mean + (1 - u.beta1) * grad
    square = u.beta2 * square + (1 - u.beta2) * grad * grad
    first, second = (1 - beta ** (int(u.step) + 1) for beta in (u.beta1, u.beta2))
    return var - u.lr / first * mean / (np.sqrt(square / second) + u.eps), mean, square


_EPS = "Added to the root that divides the gradient."

OPS = [
    _update(
        "SgdUpdate",
        "Gradient descent: `var - lr * grad`.",
        [],
        [_DECAY],
        lambda u, var, grad: [var - u.lr * _decayed(u, var, grad)],
        [{}, {}, {"weight_decay": 0.25}],
    ),
    _update(
        "MomentumUpdate",
        "Gradient descent along `momentum * momentum_buffer + grad`, which is the next buffer.",
        [_state("momentum_buffer", "The velocity")],
        [
            _number("momentum", 0.9, "The share of the velocity that stays."),
            Attr("nesterov", False, "Whether the step is `grad + momentum *` the next buffer."),
            _DECAY,
        ],
        _momentum,
        [{}, {"nesterov": True}, {"momentum": 0.5, "weight_decay": 0.25}],
    ),
    _update(
        "AdagradUpdate",
        "Adagrad: adds `grad ** 2` to `sum`, and divides the step by the root of that.",
        [_state("sum", "The sum of squared gradients")],
        [_number("eps", 1e-10, _EPS)],
        _adagrad,
        [{}, {}, {"eps": 0.5}],
    ),
    _update(
        "AdamUpdate",
        "Adam: steps along the mean gradient over the root of its mean square, both unbiased.",
        [
            _state("exp_avg", "The moving mean of the gradient"),
            _state("exp_avg_sq", "The moving mean of its square"),
            STEP,
        ],
        [
            _number("beta1", 0.9, "The share of exp_avg that stays."),
            _number("beta2", 0.999, "The share of exp_avg_sq that stays."),
            _number("eps", 1e-8, _EPS),
            _DECAY,
            Attr(
                "decoupled", False, "Whether `var` shrinks by `lr * weight_decay` instead: AdamW."
            ),
        ],
        _adam,
        [
            {},
            {"weight_decay": 0.25, "decoupled": True},
            {"beta1": 0.0, "beta2": 0.5, "eps": 0.5, "weight_decay": 0.25},
        ],
    ),
]

_BY_NAME = {op.name: op for op in OPS}
# The op of each optimizer that has state, which lives in variables named VARIABLE/OPTIMIZER/INPUT.
STATEFUL = {
    "sgd": _BY_NAME["MomentumUpdate"],
    "adagrad": _BY_NAME["AdagradUpdate"],
    "adam": _BY_NAME["AdamUpdate"],
    "adamw": _BY_NAME["AdamUpdate"],
}
# A 16-bit variable's own state: its value in float32, in which small steps add up.
MASTER_SUFFIX = "/master/float32"
# The gradient that has added up since the last step, and for a table which rows were read.
ACCUMULATED_SUM, ACCUMULATED_ROWS = "/accumulated/sum", "/accumulated/rows"
STATE_SUFFIXES = (
    *(
        f"/{optimizer}/{input.name}"
        for optimizer, op in STATEFUL.items()
        for input in op.inputs[1 : op.updates]
    ),
    MASTER_SUFFIX,
    ACCUMULATED_SUM,
    ACCUMULATED_ROWS,
)
