"""An If on sizes that only the run knows, in a program that has no control flow.

Where the branches give the same ranks, both run and the condition picks the results. Otherwise one
branch is built, and a call that needs the other fails.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import product
from gradwire._onnx.tensors import Tensor, is_number, scalar, value_of, vector
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, INT64

# Builds the `then` or the `else` branch, on what it takes from outside.
Branch = Callable[[bool, Mapping[str, Tensor]], list[Tensor]]

_OTHER_RANKS = "whose ranks differ; export the model with that axis fixed, or without its squeeze"


def either(
    condition: Tensor, branch: Branch, outside: Mapping[str, Tensor], ranks: Sequence[int | None]
) -> list[Tensor]:
    """`ranks` are those of the outputs, where the file declares them."""
    flag = ops.reshape(condition.stored, [])
    taken = {True: flag, False: ops.logical_not(flag)}
    built, errors = {}, []
    for side, is_taken in taken.items():
        try:
            built[side] = branch(side, {k: _gated(x, is_taken) for k, x in outside.items()})
        except InvalidArgumentError as error:
            errors.append(error)
    if not built:
        raise errors[0]
    if len(built) == 2 and [x.rank for x in built[True]] == [x.rank for x in built[False]]:
        return [_picked(flag, *pair) for pair in zip(built[True], built[False], strict=True)]
    side = max(built, key=lambda side: _likelihood(built[side], ranks))
    reason = f"which fails ({str(errors[0])!a:.250})" if errors else _OTHER_RANKS
    guard = partial(_only_if, taken[side], f"these sizes need the If's other branch, {reason}")
    # Checked on the way in too, or the branch would fail first, with a message that helps less.
    checked = {k: guard(x) if None in x.shape else x for k, x in outside.items()}
    return [guard(x) for x in branch(side, checked)]


def _gated(x: Tensor, is_taken: Expression) -> Tensor:
    """The branch that is not taken gets zeros as its gradients, and might make NaNs of them."""
    if x.dtype not in FLOATS or value_of(x.stored) is not None:
        return x
    return x.like(ops.select_v2(is_taken, x.stored, ops.stop_gradient(x.stored)))


def _picked(flag: Expression, a: Tensor, b: Tensor) -> Tensor:
    if a.shape == b.shape and None not in a.shape:
        return Tensor(ops.select_v2(flag, a.plain, b.plain))
    sizes = [
        m if is_number(m) and is_number(n) and m == n else ops.select_v2(flag, scalar(m), scalar(n))
        for m, n in zip(a.dims, b.dims, strict=True)
    ]
    both = ops.concat_v2([ops.reshape(x.plain, [-1]) for x in (a, b)], 0)
    start = ops.select_v2(flag, scalar(0), scalar(product(a.dims)))
    return Tensor(ops.reshape(both[start : start + product(sizes)], vector(sizes)))


def _likelihood(results: list[Tensor], ranks: Sequence[int | None]) -> tuple[int, ...]:
    """A squeeze is written for an axis of length 1, but that of the batch is seldom 1."""
    declared = sum(x.rank == rank for x, rank in zip(results, ranks, strict=True))
    batched = sum(x.shape[:1] == (None,) for x in results)
    return declared, batched, -sum(x.rank for x in results)


def _only_if(is_taken: Expression, words: str, x: Tensor) -> Tensor:
    wanted = vector([ops.cast(is_taken, INT64), *[-1] * x.rank])
    checked = ops.require_shape(ops.expand_dims(x.stored, 0), wanted, label=f"{words}. The tensor")
    return x.like(ops.squeeze(checked, axis=[0]))
