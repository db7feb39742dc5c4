"""For the host's kernels: 64-bit words that lie in blocks, which a vector of addresses lists."""

from typing import Any

from llvmlite import ir
from numba import types

from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory
from gradwire_server.cpu.scalars import operation
from gradwire_server.ops.products.cpu_tile import prefetch
from gradwire_server.ops.tables.layout import block_shift

BLOCKS = jit.reads(types.int64)
_SHIFT = block_shift(8)
_MASK = (1 << _SHIFT) - 1


@jit.inlined_exactly
def word_address(blocks: Any, at: int) -> Any:
    return blocks[at >> _SHIFT] + 8 * (at & _MASK)


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(64).as_pointer())


@operation
def peek(typing: Any, address: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, x: builder.load(_pointer(builder, x[0]))


@operation
def poke(typing: Any, address: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], _pointer(builder, arguments[0]))

    return types.void(types.int64, types.int64), build


@operation
def ask_for(typing: Any, address: Any) -> Any:
    """Starts to fetch its line."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        prefetch(Memory(builder, _pointer(builder, arguments[0]), None))  # type: ignore[arg-type]

    return types.void(types.int64), build
