import threading
from typing import Any

import numpy as np

from gradwire._shared.errors import GradwireError
from gradwire._shared.tensors import FLOAT32, FLOAT64, INTEGERS
from gradwire_server.cuda.launch import Kernels
from gradwire_server.device.interface import DeviceArray, Workspace

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))
_ALLOCATION_FAILED = 3


class _Thread(threading.local):
    """A handle for each stream, without which cuBLAS does not promise the same bits.

    CuPy gives it the thread's stream at each call.
    """

    handle: int | None = None


_thread = _Thread()


def multiply(
    space: Workspace,
    a: DeviceArray,
    b: DeviceArray,
    output: DeviceArray,
    flip_a: bool,
    flip_b: bool,
) -> None:
    batch, rows, columns = output.shape
    depth = a.shape[1 if flip_a else 2]
    if output.dtype in INTEGERS or max(batch, rows, columns, depth) >= 2**31:
        arrays = a, _strides(a, flip_a), b, _strides(b, flip_b), output
        _KERNELS.launch(
            "multiply", output.dtype, output.size, *arrays, output.size, rows, columns, depth
        )
        return
    cublas = _cublas()
    gemm = cublas.sgemmStridedBatched if output.dtype == FLOAT32 else cublas.dgemmStridedBatched
    one, zero = np.ones(1, output.dtype), np.zeros(1, output.dtype)
    # cuBLAS reads columns first, so it sees each matrix transposed, and is asked for b' a'.
    operands = [(x.data.ptr, x.shape[2], _strides(x, False)[0]) for x in (b, a, output)]
    try:
        if _thread.handle is None:
            _thread.handle = cublas.create()
        layout = int(flip_b), int(flip_a), columns, rows, depth
        factors = one.ctypes.data, *operands[0], *operands[1]
        gemm(_thread.handle, *layout, *factors, zero.ctypes.data, *operands[2], batch)
    except cublas.CUBLASError as error:
        if error.status == _ALLOCATION_FAILED:
            raise MemoryError(str(error)) from None
        raise


def _strides(x: DeviceArray, flip: bool) -> tuple[int, int, int]:
    batch, rows, columns = x.shape
    return rows * columns * (batch > 1), *((1, columns) if flip else (columns, 1))


def _cublas() -> Any:
    """Loaded on first use, since it is large."""
    try:
        from cupy_backends.cuda.libs import cublas
    except ImportError:
        raise GradwireError("cuBLAS does not load; the cuda12 and cuda13 extras bring it") from None
    return cublas
