"""An If that only the run decides.

Where the branches give the same ranks, the condition picks the results. If it depends on data, each
branch is a scan of one turn or none. Otherwise both just run, which leaves every size known before
the call starts. Where the ranks differ, one branch is built, and a call that needs the other fails.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.inference import spec_of
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import product
from gradwire._graph.scanning import scan
from gradwire._onnx.graph import Graph
from gradwire._onnx.operators import OPERATORS
from gradwire._onnx.operators.table import Takes
from gradwire._onnx.tensors import NoTensor, Tensor, is_number, scalar, value_of, vector
from gradwire._onnx.varying import is_on_data
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BOOL, FLOATS, INT64

# Builds the `then` or the `else` branch, on what it takes from outside.
Branch = Callable[[bool, Mapping[str, Tensor]], list[Tensor]]

_LIGHT = {"Cast", "CastLike", "Constant", "Identity", "If"}
# On integers.
_MAY_FAIL = {"BitShift", "Div", "Mod", "Pow"}
_OTHER_RANKS = "whose ranks differ; export the model with that axis fixed, or without its squeeze"


def either(
    condition: Tensor,
    branch: Branch,
    outside: Mapping[str, Tensor],
    ranks: Sequence[int | None],
    *,
    are_light: bool,
) -> list[Tensor]:
    """`ranks` are those of the outputs, where the file declares them."""
    require(condition.dtype == BOOL, "the dtype of cond", condition.dtype.name, "bool")
    flag = ops.reshape(condition.stored, [])
    on_data = is_on_data(flag)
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
        if on_data and not are_light:
            stacks = [_only_when(taken[side], partial(branch, side), outside) for side in taken]
            return [_the_one(flag, *pair) for pair in zip(*stacks, strict=True)]
        return [_picked(flag, *pair) for pair in zip(built[True], built[False], strict=True)]
    side = max(built, key=lambda side: _likelihood(built[side], ranks))
    reason = f"which fails ({str(errors[0])!a:.250})" if errors else _OTHER_RANKS
    words = f"these {'values' if on_data else 'sizes'} need the If's other branch, {reason}"
    guard = partial(_only_if, taken[side], words)
    # Checked on the way in too, or the branch would fail first, with a message that helps less.
    checked = {
        k: guard(x) if None in x.shape and type(x) is Tensor else x for k, x in outside.items()
    }
    return [guard(x) for x in branch(side, checked)]


def is_light(branch: Graph) -> bool:
    """Whether it is too quick to be worth skipping, and no values can make it fail."""
    return all(
        node.kind in _LIGHT
        or (
            node.kind in OPERATORS.keys() - _MAY_FAIL
            and OPERATORS[node.kind].takes is Takes.ELEMENTS
        )
        for node in branch.every_node()
    )


def _only_when(
    is_taken: Expression,
    branch: Callable[[Mapping[str, Tensor]], list[Tensor]],
    outside: Mapping[str, Tensor],
) -> list[Tensor]:
    """Each result behind a new axis, whose length is 1 if the branch is taken and 0 if not."""

    def turn(anchor: Expression, _: None) -> tuple[Expression, list[Expression]]:
        results = branch({name: _anchored(x, anchor) for name, x in outside.items()})
        return anchor, [x.plain for x in results]

    return [*map(Tensor, scan(turn, vector([0]), None, length=ops.cast(is_taken, INT64))[1])]


def _anchored(x: Tensor, anchor: Expression) -> Tensor:
    """A view that stands on the carry, since a scan does all else once, before its first turn."""
    if isinstance(x, NoTensor) or spec_of(x.stored).has_all_values:
        return x
    any_sizes = ops.mul(vector([-1] * x.rank), ops.shape(anchor, out_type=INT64))
    return x.like(ops.require_shape(x.stored, any_sizes))


def _the_one(flag: Expression, a: Tensor, b: Tensor) -> Tensor:
    """Of two results of `_only_when`."""
    both = ops.concat_v2([ops.reshape(x.plain, [-1]) for x in (a, b)], 0)
    return _shaped(both, flag, a.dims[1:], b.dims[1:])


def _shaped(flat: Expression, flag: Expression, a: Sequence[Any], b: Sequence[Any]) -> Tensor:
    sizes, agreed = _sizes(flag, a, b), []
    result = ops.reshape(flat, vector(sizes))
    if all(map(is_number, sizes)):
        return Tensor(result)
    # So the server knows before the run each size that the branches agree on.
    for m, n in zip(map(scalar, a), map(scalar, b), strict=True):
        agreed.append(ops.select_v2(ops.equal(m, n), m, -1))
    return Tensor(ops.require_shape(result, vector(agreed)))


def _sizes(flag: Expression, a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    return [
        m if is_number(m) and is_number(n) and m == n else ops.select_v2(flag, scalar(m), scalar(n))
        for m, n in zip(a, b, strict=True)
    ]


def _gated(x: Tensor, is_taken: Expression) -> Tensor:
    """The branch that is not taken gets zeros as its gradients, and might make NaNs of them."""
    if x.dtype not in FLOATS or isinstance(x, NoTensor) or value_of(x.stored) is not None:
        return x
    return x.like(ops.select_v2(is_taken, x.stored, ops.stop_gradient(x.stored)))


def _picked(flag: Expression, a: Tensor, b: Tensor) -> Tensor:
    if a.shape == b.shape and None not in a.shape:
        return Tensor(ops.select_v2(flag, a.plain, b.plain))
    both = ops.concat_v2([ops.reshape(x.plain, [-1]) for x in (a, b)], 0)
    start = ops.select_v2(flag, scalar(0), scalar(product(a.dims)))
    size = product(_sizes(flag, a.dims, b.dims))
    return _shaped(both[start : start + size], flag, a.dims, b.dims)


def _likelihood(results: list[Tensor], ranks: Sequence[int | None]) -> tuple[int, ...]:
    """A squeeze is written for an axis of length 1, but that of the batch is seldom 1."""
    declared = sum(x.rank == rank for x, rank in zip(results, ranks, strict=True))
    batched = sum(x.shape[:1] == (None,) for x in results)
    return declared, batched, -sum(x.rank for x in results)


def _only_if(is_taken: Expression, words: str, x: Tensor) -> Tensor:
    wanted = vector([ops.cast(is_taken, INT64), *[-1] * x.rank])
    checked = ops.require_shape(ops.expand_dims(x.stored, 0), wanted, label=f"{words}. The tensor")
    return x.like(ops.squeeze(checked, axis=[0]))
