"""For the host's kernels: rows and 64-bit words in blocks, which a vector of addresses lists."""

from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import INT64, DType
from gradwire_server.cpu import jit, lanes
from gradwire_server.cpu.generated import Memory, stored_type
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.scalars import operation
from gradwire_server.ops.products.cpu_tile import prefetch
from gradwire_server.ops.tables.layout import block_shift

BLOCKS = jit.reads(types.int64)
_SHIFT = block_shift(8)
_MASK = (1 << _SHIFT) - 1


@jit.inlined_exactly
def word_address(blocks: Any, at: int) -> Any:
    return blocks[np.uint64(at >> _SHIFT)] + 8 * (at & _MASK)


def row_in(blocks: Memory, shift: Lanes, width: Lanes, slot: Lanes, dtype: DType) -> Memory:
    start = slot.code.inttoptr(blocks[slot >> shift].raw, stored_type(dtype).as_pointer())
    offset: Lanes = (slot & (slot.like(1) << shift) - 1) * width
    return Memory(slot.code, start, dtype) + offset


def memory_at(builder: Any, address: Any) -> Memory:
    return Memory(builder, builder.inttoptr(address, lanes.INT64.as_pointer()), INT64)


@operation
def peek(typing: Any, address: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, x: memory_at(builder, x[0])[0].raw


@operation
def poke(typing: Any, address: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], memory_at(builder, arguments[0]).raw)

    return types.void(types.int64, types.int64), build


@operation
def ask_for(typing: Any, address: Any) -> Any:
    """Starts to fetch its line."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        prefetch(memory_at(builder, arguments[0]))

    return types.void(types.int64), build
