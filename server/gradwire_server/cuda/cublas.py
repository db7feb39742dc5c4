"""Products and linear systems, straight from cuBLAS. CuPy refuses to call it during a capture."""

import ctypes
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from gradwire._shared.tensors import BFLOAT16, BYTE, FLOAT16, FLOAT32, FLOAT64, DType
from gradwire_server.cuda.libraries import Handles, Library
from gradwire_server.cuda.thread import THREAD, may_launch
from gradwire_server.device.interface import DeviceArray

# As in cublas_api.h. A matrix is its address, its type, its leading dimension and its stride.
_MATRIX = c_void_p, c_int, c_int, c_longlong
_TRSM = c_void_p, *[c_int] * 6, c_void_p, c_void_p, c_int, c_void_p, c_int
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *(c_int, c_int, c_int),
    ),
    "cublasDgetrfBatched": (c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p, c_int),
    "cublasDgetrsBatched": (
        *(c_void_p, c_int, c_int, c_int),
        *(c_void_p, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int),
    ),
    "cublasDtrsm_v2": _TRSM,
    "cublasDtrsmBatched": (*_TRSM, c_int),
}
LIBRARY = Library("cuBLAS", _SIGNATURES, allocation_failed=3)
LOWER, _UPPER, _LEFT, _NOT_UNIT = 0, 1, 0, 0
_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DEFAULT_ALGORITHM = -1
_OLDEST_WITH_BFLOAT16 = 8
# No routine fails with the first. The second is what NVIDIA advises for its largest cards.
_LEAST_WORKSPACE_BYTES, _MOST_WORKSPACE_BYTES = 16 << 10, 32 << 20
# Alpha and beta.
_ONE_AND_ZERO = {dtype: np.array([1, 0], dtype) for dtype in (FLOAT32, FLOAT64)}


class Matrices(NamedTuple):
    """A stack of them, each stored column by column. The numbers are in elements."""

    array: DeviceArray
    leading: int
    stride: int


_handles = Handles()


@cache
def takes(dtype: DType) -> bool:
    """Whether it multiplies such matrices on this card."""
    if dtype == BFLOAT16:
        major: int = runtime.getDeviceProperties(runtime.getDevice())["major"]
        return major >= _OLDEST_WITH_BFLOAT16
    return dtype in _TYPES


def gemm(
    a: Matrices, b: Matrices, c: Matrices, flips: tuple[bool, bool], sizes: tuple[int, ...]
) -> None:
    """c = a b, where `sizes` are m, n, k and the batch. Sums have 32 bits or more.

    For factors of 16 bits, c may be float32.
    """
    dtype = a.array.dtype
    compute = _COMPUTE_64F if dtype == FLOAT64 else _COMPUTE_32F
    if dtype == FLOAT32 and THREAD.allows_tf32:
        compute = _COMPUTE_32F_FAST_TF32
    factors = _ONE_AND_ZERO[FLOAT64 if dtype == FLOAT64 else FLOAT32]
    one = factors.ctypes.data
    left, right, product = (
        (x.array.data.ptr, _TYPES[x.array.dtype], x.leading, x.stride) for x in (a, b, c)
    )
    operands = one, *left, *right, one + factors.itemsize, *product
    options = sizes[3], compute, _DEFAULT_ALGORITHM
    size = sum([x.array.nbytes for x in (a, b, c)])
    _launch("cublasGemmStridedBatchedEx", size, *flips, *sizes[:3], *operands, *options)


def factor_batch(
    addresses: DeviceArray, side: int, pivots: DeviceArray, failures: DeviceArray
) -> None:
    """LU, with rows swapped. This and the solvers take float64 matrices, column by column."""
    operands = addresses, side, pivots, failures
    _launch("cublasDgetrfBatched", 0, side, *operands, len(addresses))


def solve_batch(
    factors: DeviceArray, columns: DeviceArray, pivots: DeviceArray, width: int, adjoint: bool
) -> None:
    count, side = pivots.shape
    operands = factors, side, pivots, columns, side, ctypes.byref(c_int())
    _launch("cublasDgetrsBatched", 8 * count * side * width, adjoint, side, width, *operands, count)


def solve_triangular_batch(
    matrices: DeviceArray,
    columns: DeviceArray,
    width: int,
    side: int,
    is_lower: bool,
    adjoint: bool,
) -> None:
    count, operands = len(matrices), _triangular(matrices, columns, width, side, is_lower, adjoint)
    _launch("cublasDtrsmBatched", 8 * count * side * width, *operands, count)


def solve_triangular_each(
    stack: DeviceArray, columns: DeviceArray, is_lower: bool, adjoint: bool
) -> None:
    count, width, side = columns.shape
    for at in range(count):
        operands = _triangular(stack[at], columns[at], width, side, is_lower, adjoint)
        _launch("cublasDtrsm_v2", 8 * side * (side + width), *operands)


def _triangular(
    a: DeviceArray, b: DeviceArray, width: int, side: int, is_lower: bool, adjoint: bool
) -> tuple[Any, ...]:
    how = _LEFT, LOWER if is_lower else _UPPER, adjoint, _NOT_UNIT
    return *how, side, width, _ONE_AND_ZERO[FLOAT64].ctypes.data, a, side, b, side


def _launch(name: str, operand_bytes: int, *arguments: Any) -> None:
    handle = _handle()
    # cuBLAS picks its algorithm, and so its order of additions, by the workspace's size. That
    # follows from the shapes alone, so that a graph and the interpreter give the same bits.
    size = min(max(operand_bytes, _LEAST_WORKSPACE_BYTES), _MOST_WORKSPACE_BYTES)
    workspace = THREAD.allocate((size,), BYTE)
    if may_launch():
        # In this order, since a stream resets the workspace.
        LIBRARY.call("cublasSetStream_v2", handle, cupy.cuda.get_current_stream().ptr)
        LIBRARY.call("cublasSetWorkspace_v2", handle, workspace, size)
        LIBRARY.call(name, handle, *arguments)


def _handle() -> c_void_p:
    """Making one is illegal during a capture, so the run that measures makes it."""
    if _handles.own is None:
        LIBRARY.call("cublasCreate_v2", ctypes.byref(handle := c_void_p()))
        # Otherwise a long product of 16-bit matrices may round its partial sums to 16 bits.
        LIBRARY.call("cublasSetMathMode", handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        _handles.own = handle
    return _handles.own
