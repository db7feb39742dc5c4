"""NumPy's own loop of `matmul`, and so its BLAS, for kernels that run without the GIL."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from threadpoolctl import threadpool_info, threadpool_limits

from gradwire._shared.tensors import Array, DType
from gradwire_server.cpu import jit
from gradwire_server.cpu.lanes import INT64
from gradwire_server.cpu.scalars import operation
from gradwire_server.cpu.vectors import on_stack

threadpool_limits(1, "blas")

# With these kernels OpenBLAS does not pack the operands of a product of up to a million
# multiplications, unless the second is transposed. That is a quarter faster, in strips of six rows.
_UNPACKED = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_MOST_UNPACKED_WORK, STRIP = 10**6, 6
_has_unpacked = any(library.get("architecture") in _UNPACKED for library in threadpool_info())

_new_words = on_stack(16)


class _Ufunc(ctypes.Structure):
    """The start of PyUFuncObject, which is part of NumPy's C interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts_and_identity", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_int64)),
    )


@cache
def loop_for(dtype: DType) -> int:
    position = np.matmul.types.index(f"{dtype.char}{dtype.char}->{dtype.char}")
    loop: int = _Ufunc.from_address(id(np.matmul)).functions[position]
    return loop


def unpacked_rows(depth: int, columns: int, dtype: DType) -> int:
    """The most rows of such a product that go without packing, or 0 if that is too few to pay."""
    if not _has_unpacked or dtype.kind != "f":
        return 0
    return _MOST_UNPACKED_WORK // (depth * columns) // STRIP * STRIP


@jit.inlined_exactly
def run(loop: int, addresses: Any, sizes: Any, strides: Any) -> None:
    """`sizes` is batch, rows, depth and columns. The rest are of a, b and the output, in bytes."""
    words = _new_words(loop)
    a, b, output = strides
    given = (*addresses, *sizes, a[0], b[0], output[0], *a[1:], *b[1:], *output[1:])
    for at, word in enumerate(given):
        words[at] = word
    _call(loop, words)


@jit.helper
def multiply(loop: int, size: int, a: Any, b: Any, output: Any, sizes: Any, strip: int) -> None:
    """Each matrix is an address, and the elements from row to row and from column to column.

    It takes `strip` rows at a time, or with 0 all at once.
    """
    rows, depth, columns = sizes
    step = strip or rows
    strides = (
        (0, size * a[1], size * a[2]),
        (0, size * b[1], size * b[2]),
        (0, size * output[1], size),
    )
    for row in range(0, rows, step):
        corners = a[0] + row * size * a[1], b[0], output[0] + row * size * output[1]
        run(loop, corners, (1, min(step, rows - row), depth, columns), strides)


@jit.inlined_exactly
def address(array: Array, offset: int) -> int:
    return int(array.ctypes.data) + offset * array.itemsize


@operation
def _call(typing: Any, loop: Any, words: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(words)(context, builder, arguments[1]).data
        function = ir.FunctionType(ir.VoidType(), [data.type] * 4).as_pointer()
        lists = [builder.gep(data, [INT64(start)]) for start in (0, 3, 7)]
        builder.call(builder.inttoptr(arguments[0], function), [*lists, data.type(None)])

    return types.void(types.int64, words), build
