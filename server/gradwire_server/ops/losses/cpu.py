import numpy as np
from numba import types

from gradwire._shared.tensors import INT64, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import FLAG, SIZE, reads, writes
from gradwire_server.cpu.scalars import (
    add_in_any_order,
    exp,
    from_sort_key,
    larger,
    like,
    log,
    sort_key,
)
from gradwire_server.cpu.vectors import on_stack
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import require_within
from gradwire_server.ops.elementwise.kernels import converted

# Rows go in groups of about this many elements. Those stay in the L1 cache, and their exponentials
# are one long vector loop however short a row is.
_GROUP = 2048
_new_group = on_stack(_GROUP)


def checked_classes(space: Workspace, labels: Array, limit: int) -> Array:
    require_within("labels", labels, limit)
    classes: Array = converted(space, labels, INT64)
    return classes


def softmax(
    space: Workspace,
    logits: Array,
    output: Array,
    *,
    logarithm: bool = False,
    labels: Array | None = None,
    classes: Array | None = None,
    losses: Array | None = None,
) -> None:
    nothing, depth = np.empty(0, logits.dtype), logits.shape[1]
    given = (
        nothing if labels is None else labels.ravel(),
        np.empty(0, INT64) if classes is None else classes,
    )
    results = output.ravel(), nothing if losses is None else losses
    arguments = logits.ravel(), *given, *results, logarithm, depth
    space.launch(len(logits), max(1, jit.STEP // 2 // depth), _softmax, *arguments)


@jit.shared(
    (reads(t), reads(t), reads(types.int64), writes(t), writes(t), FLAG, SIZE)
    for t in jit.WIDE_FLOAT_TYPES
)
def _softmax(
    logits: Array,
    labels: Array,
    classes: Array,
    output: Array,
    losses: Array,
    logarithm: bool,
    depth: int,
    start: int,
    stop: int,
) -> None:
    peaks, sums, group = _new_group(output), _new_group(output), max(1, _GROUP // depth)
    for first in range(start, stop, group):
        rows = min(group, stop - first)
        for row in range(rows):
            x, y = logits[(first + row) * depth :], output[(first + row) * depth :]
            key = sort_key(x[0])
            for i in range(depth):
                key = larger(key, sort_key(x[i]))
            peaks[row] = peak = from_sort_key(key, x[0])
            for i in range(depth):
                y[i] = x[i] - peak
        shifted = output[first * depth : (first + rows) * depth]
        for i in range(shifted.size):
            shifted[i] = exp(shifted[i])
        for row in range(rows):
            y, total = output[(first + row) * depth :], 0.0
            for i in range(depth):
                total = add_in_any_order(total, y[i])
            sums[row] = total
        for row in range(rows):
            at, peak = (first + row) * depth, peaks[row]
            x, y, scale = logits[at:], output[at:], like(1, peak) / sums[row]
            excess = log(sums[row]) if logarithm or losses.size else scale
            if logarithm:
                if sums[row] < 1.5:
                    # The peak's 1 would round the others away.
                    others = 0.0
                    for i in range(depth):
                        others = add_in_any_order(others, y[i] if y[i] < 1 else like(0, peak))
                    excess = like(np.log1p(others), peak)
                for i in range(depth):
                    y[i] = x[i] - peak - excess
            elif labels.size:
                shares, loss, weight, zero = labels[at:], 0.0, 0.0, like(0, peak)
                for i in range(depth):
                    term = shares[i] * (excess - (x[i] - peak))
                    loss = add_in_any_order(loss, zero if shares[i] == 0 else term)
                    weight = add_in_any_order(weight, shares[i])
                scale *= like(weight, peak)
                for i in range(depth):
                    y[i] = (zero if weight == 0 else y[i] * scale) - shares[i]
                losses[first + row] = loss
            else:
                for i in range(depth):
                    y[i] *= scale
            if classes.size:
                losses[first + row] = excess - (x[classes[first + row]] - peak)
                y[classes[first + row]] -= like(1, peak)
