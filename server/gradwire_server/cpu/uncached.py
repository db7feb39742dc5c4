"""Writes a large output past the caches, so that its old contents are never read from memory.

A kernel fills a small tile in place of its output, and streams the tile out. Each slice ends in a
locked instruction, which makes these stores visible to other cores.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.scalars import LINE_BYTES, line_length, operation
from gradwire_server.cpu.vectors import on_stack

# In elements: few enough that a kernel's reads overlap its writes.
TILE = 512
new_tile = on_stack(TILE)

# Measured only on AMD Zen. On some Xeons, one core streams more slowly than it stores.
_PAYS = binding.get_host_cpu_name().startswith("znver")
# A smaller output is better left in the cache for whatever reads it next.
_LEAST_BYTES = 16 << 20


def should_stream(output: Array) -> bool:
    return _PAYS and output.nbytes >= _LEAST_BYTES


@operation
def _stream_line(typing: Any, source: Any, target: Any, index: Any) -> Any:
    """Copies the cache line that starts at target[index]."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), LINE_BYTES // 8).as_pointer()
        read, written = (
            builder.gep(context.make_array(kind)(context, builder, array).data, [arguments[2]])
            for kind, array in zip((source, target), arguments, strict=False)
        )
        value = builder.load(builder.bitcast(read, line), align=1)
        store = builder.store(value, builder.bitcast(written, line), align=LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(source, target, types.int64), build


@jit.inlined
def stream(tile: Array, target: Array) -> None:
    """Fills `target` from the start of `tile`."""
    lanes = line_length(target)
    head = min(target.size, -np.int64(target.ctypes.data) % LINE_BYTES * lanes // LINE_BYTES)
    lines = (target.size - head) // lanes
    for i in range(head):
        target[i] = tile[i]
    for line in range(lines):
        _stream_line(tile, target, head + line * lanes)
    for i in range(head + lines * lanes, target.size):
        target[i] = tile[i]
