"""Matrix products, straight from cuBLAS. CuPy's own wrapper refuses to run during a capture."""

import ctypes
import threading
from collections.abc import Callable
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from gradwire._shared.errors import GradwireError
from gradwire._shared.tensors import BFLOAT16, BYTE, FLOAT16, FLOAT32, FLOAT64, DType
from gradwire_server.cuda.thread import THREAD, may_launch
from gradwire_server.device.interface import DeviceArray

# As in cublas_api.h. A matrix is its address, its type, its leading dimension and its stride.
_MATRIX = c_void_p, c_int, c_int, c_longlong
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *(c_int, c_int, c_int),
    ),
}
_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DEFAULT_ALGORITHM = -1
_ALLOCATION_FAILED = 3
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


class _Handles(threading.local):
    """Threads may not share one, since it holds the stream and the workspace."""

    own: c_void_p | None = None


_handles = _Handles()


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
    handle, dtype = _handle(), a.array.dtype
    # cuBLAS picks its algorithm, and so its order of additions, by the workspace's size. That
    # follows from the shapes alone, so that a graph and the interpreter give the same bits.
    size = sum([x.array.nbytes for x in (a, b, c)])
    size = min(max(size, _LEAST_WORKSPACE_BYTES), _MOST_WORKSPACE_BYTES)
    workspace = THREAD.allocate((size,), BYTE)
    if not may_launch():
        return
    compute = _COMPUTE_64F if dtype == FLOAT64 else _COMPUTE_32F
    if dtype == FLOAT32 and THREAD.allows_tf32:
        compute = _COMPUTE_32F_FAST_TF32
    factors = _ONE_AND_ZERO[FLOAT64 if dtype == FLOAT64 else FLOAT32]
    one = factors.ctypes.data
    left, right, product = (
        (x.array.data.ptr, _TYPES[x.array.dtype], x.leading, x.stride) for x in (a, b, c)
    )
    # In this order, since a stream resets the workspace.
    _call("cublasSetStream_v2", handle, cupy.cuda.get_current_stream().ptr)
    _call("cublasSetWorkspace_v2", handle, workspace.data.ptr, size)
    operands = one, *left, *right, one + factors.itemsize, *product
    options = sizes[3], compute, _DEFAULT_ALGORITHM
    _call("cublasGemmStridedBatchedEx", handle, *flips, *sizes[:3], *operands, *options)


def _handle() -> c_void_p:
    """Making one is illegal during a capture, so the run that measures makes it."""
    if _handles.own is None:
        _call("cublasCreate_v2", ctypes.byref(handle := c_void_p()))
        # Otherwise a long product of 16-bit matrices may round its partial sums to 16 bits.
        _call("cublasSetMathMode", handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        _handles.own = handle
    return _handles.own


def _call(name: str, *arguments: Any) -> None:
    if status := _function(name)(*arguments):
        kind = MemoryError if status == _ALLOCATION_FAILED else RuntimeError
        raise kind(f"{name} failed with status {status}")


@cache
def _function(name: str) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(c_int, *SIGNATURES[name])(address_of(name))


def address_of(name: str) -> int:
    """The library is loaded on first use, since it is large. CuPy finds it in the same way."""
    from cuda import pathfinder

    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except (RuntimeError, OSError):
        raise GradwireError("cuBLAS does not load; the cuda12 and cuda13 extras bring it") from None
    return ctypes.cast(library[name], c_void_p).value or 0
