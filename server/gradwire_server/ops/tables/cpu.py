"""Moves rows between a table's blocks and a plain tensor."""

from collections.abc import Callable

from llvmlite import ir

from gradwire._shared.tables import GAMMA, MIX_ROUNDS
from gradwire._shared.tensors import FLOATS, Array, compute_dtype
from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import INT32, INT64, Lanes
from gradwire_server.cpu.loops import in_vectors
from gradwire_server.cpu.native import count
from gradwire_server.ops.elementwise.cpu_functions import as_type, narrowed
from gradwire_server.ops.products.cpu_tile import least
from gradwire_server.ops.sparse_segment.cpu_entries import FIRST_LEVEL, prefetch_columns

# So that `--warm` and the images compile them too.
from gradwire_server.ops.tables import cpu_index, cpu_recency  # noqa: F401
from gradwire_server.ops.tables.cpu_blocks import row_in
from gradwire_server.ops.tables.layout import NOISE_MEAN, FirstValues

_LENGTHS = 16, 4, 1
_AHEAD = 16
_MOST_PREFETCHED_COLUMNS = 64
# Their addresses, the shift from a slot to its block, and the width of a row.
_Blocks = tuple[Memory, Lanes, Lanes]


def read_rows(
    launch: Callable[..., None],
    blocks: Array,
    shift: int,
    keys: Array,
    slots: Array,
    first: FirstValues,
    rows: Array,
) -> None:
    """A slot of -1 reads as its key's first values."""
    width = rows.shape[1]
    arguments = rows, (blocks, shift, width), slots, keys, tuple(first)
    launch(slots.size, _step(width), _read(), *arguments)


def write_rows(
    launch: Callable[..., None], blocks: Array, shift: int, slots: Array, rows: Array, stride: int
) -> None:
    """With a `stride` of 0, every slot gets the first row."""
    width = rows.shape[1]
    launch(slots.size, _step(width), _write(), rows, (blocks, shift, width), slots, stride)


def _step(width: int) -> int:
    return max(1, jit.STEP // (width + 16))


def _ask_ahead(table: _Blocks, slots: Memory, at: Lanes, stop: Lanes, like: Memory) -> None:
    slot, width = slots[least(at + _AHEAD, stop - 1)].intrinsic("smax", 0), table[-1]
    wanted = least(width, _MOST_PREFETCHED_COLUMNS)
    prefetch_columns(row_in(*table, slot, like.dtype), wanted, width, FIRST_LEVEL)


def _copy(source: Memory, target: Memory, width: Lanes) -> None:
    for at, lanes in in_vectors(width.like(0), width, _LENGTHS):
        (target + at).store((source + at).load(lanes))


def _shifted(bits: Lanes, by: int) -> Lanes:
    return bits.wrap(bits.code.lshr(bits.raw, bits.like(by).raw))


def _mixed(bits: Lanes) -> Lanes:
    for shift, factor in MIX_ROUNDS:
        bits = (bits ^ _shifted(bits, shift)) * factor
    return bits


def _draw(key: Lanes, first: tuple[Lanes, ...], row: Memory, width: Lanes) -> None:
    wide = stored_type(compute_dtype(row.dtype))
    level, scale = (as_type(x, wide) for x in first[:2])
    with key.code.if_else((scale == 0).raw) as (flat, noisy):
        with flat:
            for at, lanes in in_vectors(width.like(0), width, _LENGTHS):
                (row + at).store(narrowed(level.spread(lanes), row.dtype))
        with noisy:
            state = _mixed(key ^ first[2])
            for at, lanes in in_vectors(width.like(0), width, _LENGTHS):
                steps = [(lane + 1) * GAMMA % 2**64 for lane in range(lanes)]
                offsets = key.wrap(ir.VectorType(INT64, lanes)(steps))
                bits = _mixed((state + at * GAMMA).spread(lanes) + offsets)
                pairs = (bits & 0xFFFF0000FFFF) + (_shifted(bits, 16) & 0xFFFF0000FFFF)
                total = (pairs + _shifted(pairs, 32)).convert("trunc", INT32)
                noise = as_type(total - NOISE_MEAN, wide)
                (row + at).store(narrowed(noise * scale.spread(lanes), row.dtype))


@generated
def _read(
    rows: Memory,
    table: _Blocks,
    slots: Memory,
    keys: Memory,
    first: tuple[Lanes, ...],
    start: Lanes,
    stop: Lanes,
) -> None:
    width = table[-1]
    with count(start, stop) as at:
        _ask_ahead(table, slots, at, stop, rows)
        with at.code.if_else((slots[at] >= 0).raw) as (stored, unseen):
            with stored:
                _copy(row_in(*table, slots[at], rows.dtype), rows + at * width, width)
            with unseen:
                if rows.dtype in FLOATS:
                    _draw(keys[at], first, rows + at * width, width)


@generated
def _write(
    rows: Memory, table: _Blocks, slots: Memory, stride: Lanes, start: Lanes, stop: Lanes
) -> None:
    with count(start, stop) as at:
        _ask_ahead(table, slots, at, stop, rows)
        _copy(rows + at * stride, row_in(*table, slots[at], rows.dtype), table[-1])
