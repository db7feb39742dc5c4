import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from gradwire._base.tensors import INT64, Array, compute_dtype
from gradwire_server.backends.base import Workspace
from gradwire_server.ops.cpu_indices import require_within
from gradwire_server.ops.elementwise.kernels import converted
from gradwire_server.ops.optimizers.rules import Rule, Update, negative_step, not_increasing
from gradwire_server.toolkit import jit
from gradwire_server.toolkit.jit import SIZE, compute_type, reads, writes
from gradwire_server.toolkit.scalars import line_length, narrow, prefetch, widen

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
    first, second, *_ = *map(jit.flat, update.state), numbers[:0], numbers[:0]
    arguments = int(update.rule), jit.flat(var), first, second, jit.flat(grad), indices, width
    # An empty run, which finds out whether the kernel is compiled.
    _update(0, 0, 0, 1, *arguments, numbers)

    def apply() -> None:
        space.together(grad.size, _STEP, _update, *arguments, numbers)
        if update.step is not None:
            update.step[...] += 1

    return apply


def _numbers(update: Update) -> Array:
    decay, shrinkage, keep_first, keep_second, eps = update.settings
    rate, root = float(update.lr), 1.0
    scale = 1 - rate * shrinkage
    if update.step is not None:
        if (step := int(update.step)) < 0:
            raise negative_step(step)
        rate /= 1 - keep_first ** (step + 1)
        root = (1 - keep_second ** (step + 1)) ** -0.5
    shares = keep_first, 1 - keep_first, keep_second, 1 - keep_second
    with np.errstate(over="ignore"):
        return np.array([rate, decay, scale, *shares, eps, root], compute_dtype(update.var.dtype))


@jit.kernel([(reads(types.int64),)])
def _first_repeat(indices: Array) -> int:
    for i in range(1, indices.size):
        if indices[i] <= indices[i - 1]:
            return i
    return -1


@jit.inlined_exactly
def _update_run(rule: int, var: Array, first: Array, second: Array, grad: Array, n: Any) -> None:
    rate, decay, scale, keep_first, new_first, keep_second, new_second, eps, root = n
    if rule == Rule.ADAGRAD:
        for i in range(grad.size):
            g = widen(grad[i])
            first[i] = total = first[i] + g * g
            var[i] = narrow(widen(var[i]) - rate * g / (np.sqrt(total) + eps), var)
    elif rule == Rule.ADAM:
        for i in range(grad.size):
            x, g = widen(var[i]), widen(grad[i])
            g = g + decay * x if decay != 0 else g
            first[i] = mean = keep_first * first[i] + new_first * g
            second[i] = square = keep_second * second[i] + new_second * g * g
            var[i] = narrow(x * scale - rate * mean / (np.sqrt(square) * root + eps), var)
    elif rule == Rule.SGD:
        for i in range(grad.size):
            x, g = widen(var[i]), widen(grad[i])
            var[i] = narrow(x - rate * (g + decay * x if decay != 0 else g), var)
    else:
        for i in range(grad.size):
            x, g = widen(var[i]), widen(grad[i])
            g = g + decay * x if decay != 0 else g
            first[i] = velocity = keep_first * first[i] + g
            way = g + keep_first * velocity if rule == Rule.NESTEROV else velocity
            var[i] = narrow(x - rate * way, var)


@jit.inlined_exactly
def _fetch_row(array: Array, at: int, width: int) -> None:
    if array.size:
        lanes = line_length(array)
        for offset in range(0, min(width, _MOST_LINES_AHEAD * lanes), lanes):
            prefetch(array, at + offset)
        prefetch(array, at + width - 1)


@jit.shared(
    (SIZE, writes(t), writes(wide), writes(wide), reads(t), reads(types.int64), SIZE, reads(wide))
    for t in jit.FLOAT_TYPES
    for wide in [compute_type(t)]
)
def _update(
    rule: int,
    var: Array,
    first: Array,
    second: Array,
    grad: Array,
    indices: Array,
    width: int,
    numbers: Array,
    start: int,
    stop: int,
) -> None:
    """Over the elements of `grad`. With no indices, each is at its own place in `var`."""
    a, b, c, d, e, f, g, h, i = numbers
    entry = start // max(1, width)
    while start < stop:
        at, end = start, stop
        if indices.size:
            at, end = start + (indices[entry] - entry) * width, min(stop, (entry + 1) * width)
            ahead = indices[min(entry + _ROWS_AHEAD, indices.size - 1)] * width
            _fetch_row(var, ahead, width)
            _fetch_row(first, ahead, width)
            _fetch_row(second, ahead, width)
        held = var[at:], first[at:], second[at:]
        _update_run(rule, *held, grad[start:end], (a, b, c, d, e, f, g, h, i))
        start, entry = end, entry + 1
