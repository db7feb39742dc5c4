from typing import Any

import numpy as np
from numba import types

from gradwire._shared.declarations.sparse_fill import checked_row_count
from gradwire._shared.tensors import BOOL, BYTE, FLOAT64, INT64, INTEGERS, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import INDEX_TYPES, SIZE, WORD_TYPES, reads, writes
from gradwire_server.cpu.scalars import like, widen
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import first_outside


def fill(
    space: Workspace,
    indices: Array,
    values: Array,
    dense_shape: Array,
    default_value: Array,
    attrs: Any,
) -> tuple[Array, Array, Array, Array]:
    rows = checked_row_count(int(dense_shape[0]))
    is_empty = space.output((rows,), BOOL, 2)
    starts = space.scratch((rows,), INT64)
    if (total := _lay_out_rows(indices, starts, is_empty)) < 0:
        raise first_outside("indices", indices, 0, rows, indices.shape[1])
    output_indices = space.output((total, indices.shape[1]), INT64, 0)
    output_values = space.output((total,), values.dtype, 1)
    places = space.output(values.shape, INT64, 3)
    _assign_places(indices, starts, places)

    results = output_indices, jit.words(output_values)
    entries, default = (indices, jit.words(values), places), jit.words(default_value)
    jit.in_slices(space, values.size, lambda a, b: _move(*(x[a:b] for x in entries), *results))
    jit.in_slices(
        space, rows, lambda a, b: _add_defaults(is_empty, starts, default, *results, a, b)
    )
    return output_indices, output_values, is_empty, places


def fill_grad(
    space: Workspace, reverse_index_map: Array, grad_values: Array, attrs: Any
) -> tuple[Array, Array]:
    d_values = space.output(reverse_index_map.shape, grad_values.dtype, 0)
    d_default_value = space.output((), grad_values.dtype, 1)
    named = space.scratch(grad_values.shape, BYTE)
    named.fill(0)
    source, target = jit.words(grad_values), jit.words(d_values)
    failures = []

    def gather(start: int, stop: int) -> None:
        if not _gather(reverse_index_map[start:stop], source, target[start:stop], named):
            failures.append(start)

    jit.in_slices(space, d_values.size, gather)
    if failures:
        raise first_outside("reverse_index_map", reverse_index_map, 0, grad_values.size)

    # The others are summed, not subtracted from the total, which would cancel their digits.
    gradients = jit.flat(grad_values)
    sums = np.zeros(
        -(-gradients.size // jit.SLICE), INT64 if grad_values.dtype in INTEGERS else FLOAT64
    )

    def add(start: int, stop: int) -> None:
        sums[start // jit.SLICE] = _sum_unnamed(
            gradients[start:stop], named[start:stop], sums[:0].sum()
        )

    jit.in_slices(space, gradients.size, add)
    with np.errstate(all="ignore"):
        d_default_value[...] = sums.sum().astype(grad_values.dtype)
    return d_values, d_default_value


@jit.kernel((reads(t, 2), writes(types.int64), writes(types.boolean)) for t in INDEX_TYPES)
def _lay_out_rows(indices: Array, starts: Array, is_empty: Array) -> int:
    """Finds where each row starts in the output, and returns its length, or -1 for a bad row."""
    for row in range(starts.size):
        starts[row] = 0
    for entry in range(len(indices)):
        at = np.uint64(np.int64(indices[entry, 0]))
        if at >= np.uint64(starts.size):
            return -1
        starts[at] += 1
    total = 0
    for row in range(starts.size):
        count = starts[row]
        starts[row], is_empty[row] = total, count == 0
        total += max(count, 1)
    return total


@jit.kernel((reads(t, 2), writes(types.int64), writes(types.int64)) for t in INDEX_TYPES)
def _assign_places(indices: Array, starts: Array, places: Array) -> None:
    """Uses up `starts`, but for the empty rows."""
    for entry in range(places.size):
        row = np.uint64(indices[entry, 0])
        places[entry] = starts[row]
        starts[row] += 1


@jit.kernel(
    (reads(t, 2), reads(word), reads(types.int64), writes(types.int64, 2), writes(word))
    for t in INDEX_TYPES
    for word in WORD_TYPES
)
def _move(
    indices: Array, values: Array, places: Array, output_indices: Array, output_values: Array
) -> None:
    rank = indices.shape[1]
    for entry in range(places.size):
        place = np.uint64(places[entry])
        output_values[place] = values[entry]
        output_indices[place, 0] = indices[entry, 0]
        if rank == 2:
            output_indices[place, 1] = indices[entry, 1]
        else:
            for axis in range(1, rank):
                output_indices[place, axis] = indices[entry, axis]


@jit.kernel(
    (
        reads(types.boolean),
        reads(types.int64),
        reads(word),
        writes(types.int64, 2),
        writes(word),
        SIZE,
        SIZE,
    )
    for word in WORD_TYPES
)
def _add_defaults(
    is_empty: Array,
    starts: Array,
    default: Array,
    output_indices: Array,
    output_values: Array,
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        if is_empty[row]:
            output_values[starts[row]] = default[0]
            for axis in range(output_indices.shape[1]):
                output_indices[starts[row], axis] = 0 if axis else row


@jit.kernel(
    (reads(t), reads(word), writes(word), writes(types.uint8))
    for t in INDEX_TYPES
    for word in WORD_TYPES
)
def _gather(places: Array, source: Array, target: Array, named: Array) -> bool:
    """Returns False at a place out of range."""
    for i in range(places.size):
        place = np.uint64(np.int64(places[i]))
        if place >= np.uint64(source.size):
            return False
        target[i] = source[place]
        named[place] = 1
    return True


@jit.kernel(
    (
        (reads(t), reads(types.uint8), types.int64 if t in INDEX_TYPES else types.float64)
        for t in (*jit.FLOAT_TYPES, *INDEX_TYPES)
    ),
    # The compiler picks the order of the additions, but picks it once.
    fastmath={"reassoc"},
)
def _sum_unnamed(gradients: Array, named: Array, zero: Any) -> Any:
    total = zero
    for i in range(gradients.size):
        value = widen(gradients[i])
        total += like(value if named[i] == 0 else like(0, value), zero)
    return total


KERNELS = {"SparseFillEmptyRows": fill, "SparseFillEmptyRowsGrad": fill_grad}
