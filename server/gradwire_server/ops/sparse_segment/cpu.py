import math
from typing import Any

from gradwire._shared.tensors import FLOAT64, FLOATS, INT64, Array, compute_dtype
from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import INT32, Lanes, where
from gradwire_server.cpu.loops import in_vectors
from gradwire_server.cpu.native import Local, count
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import checked, first_disorder, first_outside, within
from gradwire_server.ops.elementwise.cpu_functions import as_type, narrowed, widened
from gradwire_server.ops.elementwise.kernels import cast_into, converted
from gradwire_server.ops.shapes.kernels import zeroed
from gradwire_server.ops.sparse_segment.cpu_entries import Entries, prefetch_level
from gradwire_server.ops.sparse_segment.cpu_rows import divisor, sum_rows
from gradwire_server.ops.sparse_segment.cpu_sort import sort
from gradwire_server.ops.sparse_segment.forms import ID_LIMIT, Reduction, under_every_name, unsorted

# For narrower rows than this, sorting the entries would cost more than adding them.
_LEAST_SORTED_WIDTH = 16
# One worker adds narrow rows. Past this many elements it stops now and then, for a cancellation.
_MOST_ADDED_AT_ONCE = 1 << 22


def forward(
    space: Workspace,
    data: Array,
    indices: Array,
    segment_ids: Array,
    weights: Any,
    rows: int | None,
) -> tuple[Array]:
    sources = checked(space, "indices", indices, len(data))
    keys = checked(space, "segment_ids", segment_ids, ID_LIMIT if rows is None else rows)
    if (position := first_disorder(space, keys, 0)) is not None:
        raise unsorted(position, keys[position], keys[position - 1])
    if rows is None:
        rows = int(keys[-1]) + 1 if keys.size else 0
    output = space.output((rows, *data.shape[1:]), data.dtype)
    if isinstance(weights, Reduction):
        wide, divide = None, weights
    else:
        wide, divide = converted(space, weights, compute_dtype(data.dtype)), Reduction.Sum
    entries = Entries.of(keys, sources, wide, data.dtype)
    return (sum_rows(space, data, entries, output, divide, prefetch_level(data)),)


def grad(
    space: Workspace, grad: Array, indices: Array, segment_ids: Array, weights: Any, rows: int
) -> tuple[Array]:
    entries = _by_index(space, grad, indices, segment_ids, weights, rows)
    return (sum_rows(space, grad, entries, space.result()),)


def grad_v2(
    space: Workspace, grad: Array, indices: Array, segment_ids: Array, weights: Any, rows: int
) -> tuple[Array, Array]:
    entries = _by_index(space, grad, indices, segment_ids, weights, rows)
    keys, distinct = entries.keys, space.scratch(indices.shape, INT64)
    space.launch(min(1, keys.size), 1, _rank(), keys, distinct, keys.size)
    rows = int(keys[-1]) + 1 if keys.size else 0
    output = space.output((rows, *grad.shape[1:]), grad.dtype)
    unique_indices = space.output((rows,), indices.dtype, 1)
    unique_indices[:] = distinct[:rows]
    return sum_rows(space, grad, entries, output), unique_indices


def sort_entries(
    space: Workspace,
    grad: Array,
    indices: Array,
    segment_ids: Array,
    weights: Any,
    rows: int,
    outputs: list[Array],
) -> None:
    """Fills in each entry's index, its row of grad and its weight, in the order of the first."""
    keys, sources, ordered = outputs
    sort(space, "indices", indices, rows, keys, sources)
    ids, is_by_source = segment_ids, isinstance(weights, Reduction)
    if not is_by_source:
        wide = converted(space, weights, ordered.dtype)
    elif weights is Reduction.Sum or grad.size == 0:
        wide = None
    else:
        ids = checked(space, "segment_ids", segment_ids, len(grad))
        sizes, wide = (space.scratch((len(grad),), x) for x in (INT64, ordered.dtype))
        space.launch(1, 1, _shares(), ids, ids.size, sizes, wide, len(grad), int(weights))
    given = Entries.of(keys, ids, wide, grad.dtype), len(grad), int(is_by_source)
    try:
        space.launch(ids.size, jit.STEP // 4, _follow(), *given, sources, ordered)
    except IndexError:
        raise first_outside("segment_ids", segment_ids, 0, len(grad)) from None


def weights_grad(
    space: Workspace, grad: Array, data: Array, indices: Array, segment_ids: Array, attrs: Any
) -> tuple[Array]:
    rows = checked(space, "indices", indices, len(data))
    ids = checked(space, "segment_ids", segment_ids, len(grad))
    output, width = space.result(), math.prod(data.shape[1:])
    step = max(1, jit.STEP // (width + 16))
    space.launch(output.size, step, _dots(), grad, ids, data, rows, output, width)
    return (output,)


def unsorted_sum(
    space: Workspace, data: Array, segment_ids: Array, _: Any, attrs: Any
) -> tuple[Array]:
    output, width = space.result(), math.prod(data.shape[segment_ids.ndim :])
    if data.dtype in FLOATS and width >= _LEAST_SORTED_WIDTH:
        keys, order = (space.scratch((segment_ids.size,), INT64) for _ in range(2))
        sort(space, "segment_ids", segment_ids, len(output), keys, order, drops=True)
        return (sum_rows(space, data, Entries.of(keys, order, None, data.dtype), output),)
    ids = checked(space, "segment_ids", segment_ids, len(output), drops=True)
    if data.size == 0 or output.size == 0:
        return (zeroed(space, output),)
    dtype = FLOAT64 if data.dtype in FLOATS else data.dtype
    sums = zeroed(space, output if output.dtype == dtype else space.scratch(output.shape, dtype))

    def add(start: int, stop: int) -> None:
        space.launch(1, 1, _add_rows(), data, ids, sums, len(sums), width, start, stop)

    if data.size <= _MOST_ADDED_AT_ONCE:
        add(0, ids.size)
    else:
        jit.in_order(space, ids.size, add, max(1, jit.SLICE // width))
    return (output if sums is output else cast_into(space, sums, output),)


def _by_index(
    space: Workspace, grad: Array, indices: Array, segment_ids: Array, weights: Any, rows: int
) -> Entries:
    outputs = [space.scratch(indices.shape, x) for x in (INT64, INT64, compute_dtype(grad.dtype))]
    with space.scratch_scope():
        sort_entries(space, grad, indices, segment_ids, weights, rows, outputs)
    keys, sources, wide = outputs
    return Entries.of(keys, sources, wide, grad.dtype)


@generated
def _rank(keys: Memory, distinct: Memory, size: Lanes, *_: Lanes) -> None:
    """Lists the distinct keys, and replaces each key with its place in that list."""
    rank, previous = Local(size.like(-1)), Local(size.like(-1))
    with count(size.like(0), size) as at:
        key = keys[at]
        rank.set(rank.get() + as_type(key != previous.get(), key.element))
        keys[at], distinct[rank.get()] = rank.get(), key
        previous.set(key)


@generated
def _shares(
    ids: Memory,
    length: Lanes,
    sizes: Memory,
    shares: Memory,
    segments: Lanes,
    reduction: Lanes,
    *_: Lanes,
) -> None:
    """The weight that each segment gives its entries."""
    zero = length.like(0)
    with count(zero, segments) as segment:
        sizes[segment] = zero
    with count(zero, length) as at:
        sizes[ids[at]] += 1
    with count(zero, segments) as segment:
        shares[segment] = 1 / divisor(sizes[segment], reduction, stored_type(shares.dtype))


@generated
def _follow(
    fields: tuple[Any, ...],
    segments: Lanes,
    is_by_source: Lanes,
    order: Memory,
    weights: Memory,
    start: Lanes,
    stop: Lanes,
) -> None:
    """`order` names an entry for each place. It becomes that entry's source."""
    given = Entries(*fields)
    with count(start, stop) as at:
        entry = order[at]
        order[at] = source = within(given.sources[entry], at.like(0), segments)
        weights[at] = given.weights[where(is_by_source != 0, source, entry) & given.weight_mask]


@generated
def _dots(
    grad: Memory,
    ids: Memory,
    data: Memory,
    rows: Memory,
    output: Memory,
    width: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    code = width.code
    zero = width.wrap(stored_type(compute_dtype(output.dtype))(0))
    with count(start, stop) as entry:
        sums = {lanes: Local(zero.spread(lanes)) for lanes in (8, 1)}
        for at, lanes in in_vectors(entry.like(0), width, list(sums)):
            a, b = (
                widened((x + places[entry] * width + at).load(lanes), x.dtype)
                for x, places in ((grad, ids), (data, rows))
            )
            sums[lanes].set(sums[lanes].get() + a * b)
        terms = (
            zero.wrap(code.extract_element(vector.get().raw, INT32(lane)))
            for lanes, vector in sums.items()
            for lane in range(lanes)
        )
        output[entry] = narrowed(sum(terms, zero), output.dtype)


@generated
def _add_rows(
    rows: Memory,
    ids: Memory,
    sums: Memory,
    segments: Lanes,
    width: Lanes,
    first: Lanes,
    end: Lanes,
    *_: Lanes,
) -> None:
    with count(first, end) as entry, width.code.if_then((ids[entry] < segments).raw):
        row, total = rows + entry * width, sums + ids[entry] * width
        for at, lanes in in_vectors(entry.like(0), width, (4, 1)):
            term = as_type(widened((row + at).load(lanes), rows.dtype), stored_type(sums.dtype))
            (total + at).store((total + at).load(lanes) + term)


KERNELS = under_every_name(forward, grad, grad_v2, sort_entries) | {
    "SparseSegmentWeightsGrad": weights_grad,
    "UnsortedSegmentSum": unsorted_sum,
}
