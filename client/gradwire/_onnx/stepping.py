"""The update of `NAME/train`: gradients that are accumulated, clipped and applied."""

from collections.abc import Sequence
from typing import Any

from gradwire import nn
from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.builders import SparseGradient
from gradwire._graph.nodes import Expression, Stored, Update
from gradwire._graph.sums import Gradient
from gradwire._onnx.recipe import OPTIMIZERS, Recipe
from gradwire._shared.declarations.optimizers import ACCUMULATED_ROWS, ACCUMULATED_SUM
from gradwire._shared.tensors import BOOL, INT64, DType, Shape, compute_dtype

# Under the model's name: the calls that have drawn random numbers, and those since the last step.
CALLS, PENDING = "train/calls", "train/pending"


def state(name: str, dtype: DType = INT64, shape: Shape = ()) -> Stored:
    """A variable of zeros that its first update makes."""
    return Stored(name, dtype, shape, 0, if_missing=0.0)


def assigned(variable: Stored, value: Expression) -> Update:
    return Update([variable._target("MODE_CREATE_OR_REPLACE")], [value])


def step(
    recipe: Recipe,
    gradients: Sequence[Gradient],
    variables: Sequence[Stored],
    lr: Expression,
    is_due: Expression | None = None,
) -> list[Update]:
    """Until `is_due`, the gradients only add up."""
    updates: list[Update] = []
    if is_due is not None:
        gradients = [
            _accumulated(gradient, variable, recipe.accumulate, is_due, updates)
            for gradient, variable in zip(gradients, variables, strict=True)
        ]
    if recipe.clip is not None:
        gradients = nn.clip_by_global_norm(list(gradients), recipe.clip)
    decay = recipe.weight_decay
    settings: dict[str, Any] = {} if decay is None else {"weight_decay": decay}
    # Adagrad's op has no decay of its own.
    added = settings.pop("weight_decay", 0) if recipe.optimizer == "adagrad" else 0
    final = [_for_variable(*pair, added) for pair in zip(gradients, variables, strict=True)]
    optimizer = OPTIMIZERS[str(recipe.optimizer)](lr, **settings)
    enabled = None if is_due is None else ops.cast(is_due, INT64)
    return [optimizer._apply(final, list(variables), enabled), *updates]


def _accumulated(
    gradient: Gradient, variable: Stored, calls: int, is_due: Expression, updates: list[Update]
) -> Gradient:
    """The sum so far. That of a table is whole only when it is due."""
    held = state(variable.name + ACCUMULATED_SUM, compute_dtype(variable.dtype), variable.shape)
    if not isinstance(gradient, SparseGradient):
        total: Expression = held + rule_kit.as_dtype(gradient, held.dtype) / float(calls)
        updates.append(assigned(held, ops.select_v2(is_due, 0, total)))
        return total
    # A row that was read takes a step even if its sum is zero, so the sums cannot tell which.
    length = variable.shape[0]
    is_read = state(variable.name + ACCUMULATED_ROWS, BOOL, (length,))
    share = rule_kit.as_dtype(gradient.output, held.dtype) / float(calls)
    ids = rule_kit.as_dtype(gradient.sorted_unique_indices, INT64)
    earlier = ops.reshape(ops.where(ops.logical_and(is_read, is_due)), [-1])
    rows = ops.concat_v2([ops.gather_v2(held, earlier, 0), share], 0)
    summed = rule_kit.summed_rows(rows, ops.concat_v2([earlier, ids], 0), length)
    # In place, and only in these rows: it takes their sums away, or adds the call's share.
    every = summed.sorted_unique_indices
    change = ops.select_v2(is_due, ops.gather_v2(held, every, 0), -summed.output)
    updates.append(assigned(held, ops.sgd_update(held, 1.0, change, indices=every)))
    so_far = ops.logical_or(is_read, rule_kit.counts(ids, length) > 0)
    updates.append(assigned(is_read, ops.logical_and(so_far, ops.logical_not(is_due))))
    return summed


def _for_variable(gradient: Gradient, variable: Stored, decay: float) -> Gradient:
    """In its dtype, with that much of the variable added."""
    if isinstance(gradient, SparseGradient):
        rows, ids = gradient
        values = ops.gather_v2(variable, ids, 0)
        return gradient._replace(output=_decayed(rows, values, decay))
    return _decayed(gradient, variable, decay)


def _decayed(gradient: Expression, values: Expression, decay: float) -> Expression:
    if decay:
        wide = compute_dtype(values.dtype)
        gradient = rule_kit.as_dtype(gradient, wide) + decay * rule_kit.as_dtype(values, wide)
    narrow: Expression = rule_kit.as_dtype(gradient, values.dtype)
    return narrow
