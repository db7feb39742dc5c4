import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import INT64, Array, compute_dtype
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import FLAG, SIZE, compute_type, reads, writes
from gradwire_server.cpu.scalars import line_length, narrow, prefetch, widen
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import require_within
from gradwire_server.ops.elementwise.kernels import converted
from gradwire_server.ops.optimizers.rules import (
    Rule,
    Update,
    harmless,
    negative_step,
    not_finite,
    not_increasing,
)

# Random rows are bound by the latency of memory, so this many are asked for ahead.
_ROWS_AHEAD = 12
_MOST_LINES_AHEAD = 4
# An element moves several times as many bytes as in an elementwise op.
_STEP = jit.STEP // 4
_ALL_ROWS = np.empty(0, INT64)


def prepare(space: Workspace, update: Update) -> Callable[[], None]:
    """Does all that can fail, and gives the rest."""
    var, grad, indices, width = update.var, update.grad, _ALL_ROWS, 1
    if update.indices is not None:
        require_within("indices", update.indices, len(var))
        indices, width = converted(space, update.indices, INT64), math.prod(var.shape[1:])
        if (position := _first_repeat(indices)) >= 0:
            raise not_increasing(position, indices[position], indices[position - 1])
    numbers = _numbers(update)
    master = numbers[:0] if update.master is None else jit.flat(update.master)
    first, second, *_ = *map(jit.flat, update.state), numbers[:0], numbers[:0]
    held, spoiled = (jit.flat(var), master, first, second), np.zeros(1, INT64)
    arguments = int(update.rule), *held, jit.flat(grad), indices, width, numbers, spoiled
    if update.is_in_place:
        # This also finds out whether the kernel is compiled.
        space.launch(grad.size, _STEP, _update, *arguments, False)
        if spoiled[0]:
            raise not_finite()

    def apply() -> None:
        space.launch(grad.size, _STEP, _update, *arguments, True)
        if update.step is not None:
            update.step[...] += 1

    return apply


def require_finite(space: Workspace, values: Array, old: Array | None) -> None:
    """For an assignment. An infinity that is there already may stay."""
    flat, spoiled = jit.flat(values), np.zeros(1, INT64)
    space.launch(
        flat.size, jit.STEP, _compare, flat, flat[:0] if old is None else jit.flat(old), spoiled
    )
    if spoiled[0]:
        raise not_finite()


def _numbers(update: Update) -> Array:
    decay, shrinkage, keep_first, keep_second, eps = update.settings
    rate, root = float(update.lr), 1.0
    scale, bounds = 1 - rate * shrinkage, harmless(update.rule, update.var.dtype, update.settings)
    gradient = bounds.gradient if 0 <= rate <= bounds.rate else -1.0
    if update.step is not None:
        if (step := int(update.step)) < 0:
            raise negative_step(step)
        rate /= 1 - keep_first ** (step + 1)
        root = (1 - keep_second ** (step + 1)) ** -0.5
    shares = keep_first, 1 - keep_first, keep_second, 1 - keep_second
    with np.errstate(over="ignore"):
        numbers = [rate, decay, scale, *shares, eps, root, gradient]
        return np.array(numbers, compute_dtype(update.var.dtype))


@jit.kernel([(reads(types.int64),)])
def _first_repeat(indices: Array) -> int:
    for i in range(1, indices.size):
        if indices[i] <= indices[i - 1]:
            return i
    return -1


@jit.inlined_exactly
def _spoils(new: Any, old: Any) -> Any:
    return (new - new != 0) & (new != old)


@jit.shared((reads(t), reads(t), writes(types.int64)) for t in jit.FLOAT_TYPES)
def _compare(values: Array, old: Array, spoiled: Array, start: int, stop: int) -> None:
    found, new, before = False, values[start:stop], old[start:stop]
    for i in range(new.size):
        x = widen(new[i])
        found |= _spoils(x, widen(before[i])) if before.size else x - x != 0
    if found:
        spoiled[0] = 1


@jit.inlined_exactly
def _has_master(var: Array, master: Array) -> Any:
    # The first test is settled when the kernel is compiled.
    return line_length(var) > line_length(master) and master.size > 0


@jit.inlined_exactly
def _weight(var: Array, master: Array, i: int) -> Any:
    if _has_master(var, master) and narrow(master[i], var) == var[i]:
        return master[i]
    return widen(var[i])


@jit.inlined_exactly
def _put(array: Array, i: int, value: Any, commits: bool) -> Any:
    """Writes the value, or only tells whether that would spoil the array."""
    if commits:
        array[i] = narrow(value, array)
        return False
    return _spoils(widen(narrow(value, array)), widen(array[i]))


@jit.inlined_exactly
def _put_weight(var: Array, master: Array, i: int, value: Any, commits: bool) -> Any:
    if commits and _has_master(var, master):
        master[i] = value
    return _put(var, i, value, commits)


@jit.inlined_exactly
def _update_run(rule: int, held: Any, grad: Array, numbers: Any, commits: bool) -> bool:
    var, master, first, second = held
    rate, decay, scale, keep_first, new_first, keep_second, new_second, eps, root = numbers
    spoiled = False
    if rule == Rule.ADAGRAD:
        for i in range(grad.size):
            x, g = _weight(var, master, i), widen(grad[i])
            total = first[i] + g * g
            spoiled |= _put(first, i, total, commits)
            spoiled |= _put_weight(var, master, i, x - rate * g / (np.sqrt(total) + eps), commits)
    elif rule == Rule.ADAM:
        for i in range(grad.size):
            x, g = _weight(var, master, i), widen(grad[i])
            g = g + decay * x if decay != 0 else g
            mean = keep_first * first[i] + new_first * g
            square = keep_second * second[i] + new_second * g * g
            spoiled |= _put(first, i, mean, commits) | _put(second, i, square, commits)
            x = x * scale - rate * mean / (np.sqrt(square) * root + eps)
            spoiled |= _put_weight(var, master, i, x, commits)
    elif rule == Rule.SGD:
        for i in range(grad.size):
            x, g = _weight(var, master, i), widen(grad[i])
            g = g + decay * x if decay != 0 else g
            spoiled |= _put_weight(var, master, i, x - rate * g, commits)
    else:
        for i in range(grad.size):
            x, g = _weight(var, master, i), widen(grad[i])
            g = g + decay * x if decay != 0 else g
            velocity = keep_first * first[i] + g
            way = g + keep_first * velocity if rule == Rule.NESTEROV else velocity
            spoiled |= _put(first, i, velocity, commits)
            spoiled |= _put_weight(var, master, i, x - rate * way, commits)
    return spoiled


@jit.inlined_exactly
def _is_within(grad: Array, bound: Any) -> bool:
    if bound < 0:
        return False
    is_within = True
    for i in range(grad.size):
        is_within &= abs(widen(grad[i])) <= bound
    return is_within


@jit.inlined_exactly
def _fetch_row(array: Array, at: int, width: int) -> None:
    if array.size:
        lanes = line_length(array)
        for offset in range(0, min(width, _MOST_LINES_AHEAD * lanes), lanes):
            prefetch(array, at + offset)
        prefetch(array, at + width - 1)


@jit.shared(
    (SIZE, writes(t), *[writes(wide)] * 3, reads(t), reads(types.int64), SIZE, reads(wide), *last)
    for t in jit.FLOAT_TYPES
    for wide, last in [(compute_type(t), (writes(types.int64), FLAG))]
)
def _update(
    rule: int,
    var: Array,
    master: Array,
    first: Array,
    second: Array,
    grad: Array,
    indices: Array,
    width: int,
    numbers: Array,
    spoiled: Array,
    commits: bool,
    start: int,
    stop: int,
) -> None:
    """Over the elements of `grad`. With no indices, each is at its own place in `var`.

    Unless it `commits`, it writes only to `spoiled`.
    """
    a, b, c, d, e, f, g, h, i, harmless_gradient = numbers
    if not commits and _is_within(grad[start:stop], harmless_gradient):
        return
    entry, settings = start // max(1, width), (a, b, c, d, e, f, g, h, i)
    while start < stop:
        at, end = start, stop
        if indices.size:
            at, end = start + (indices[entry] - entry) * width, min(stop, (entry + 1) * width)
            ahead = indices[min(entry + _ROWS_AHEAD, indices.size - 1)] * width
            _fetch_row(var, ahead, width)
            _fetch_row(master, ahead, width)
            _fetch_row(first, ahead, width)
            _fetch_row(second, ahead, width)
        held = var[at:], master[at:], first[at:], second[at:]
        if commits:
            _update_run(rule, held, grad[start:end], settings, True)
        elif _update_run(rule, held, grad[start:end], settings, False):
            spoiled[0] = 1
        start, entry = end, entry + 1
