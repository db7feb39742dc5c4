"""Stands NumPy in for cuBLAS, with its column-major layout and its checks on leading dimensions."""

import ctypes
import types

import numpy as np
from cupy_backends.cuda import libs

INVALID_VALUE = 7


class CUBLASError(RuntimeError):
    def __init__(self, status):
        self.status = status


def matrices(address, dtype, rows, columns, leading, stride, batch):
    if leading < max(1, rows):
        raise CUBLASError(INVALID_VALUE)
    size, span = np.dtype(dtype).itemsize, (batch - 1) * stride + (columns - 1) * leading + rows
    memory = (ctypes.c_char * (size * span)).from_address(address)
    return np.ndarray(
        (batch, rows, columns), dtype, memory, 0, (size * stride, size, size * leading)
    )


def install(device):
    from cupy.cuda import get_current_stream

    def gemm(dtype):
        def call(handle, flip_a, flip_b, m, n, k, alpha, *rest):
            a, b, (beta, *c, batch) = rest[:3], rest[3:6], rest[6:]
            alpha, beta = (matrices(x, dtype, 1, 1, 1, 0, 1).item() for x in (alpha, beta))
            left = matrices(a[0], dtype, *((k, m) if flip_a else (m, k)), *a[1:], batch)
            right = matrices(b[0], dtype, *((n, k) if flip_b else (k, n)), *b[1:], batch)
            result = matrices(c[0], dtype, m, n, *c[1:], batch)

            @np.errstate(all="ignore")
            def work():
                x, y = (
                    left.swapaxes(1, 2) if flip_a else left,
                    right.swapaxes(1, 2) if flip_b else right,
                )
                result[...] = alpha * (x @ y) + (beta * result if beta else 0)

            device.enqueue(get_current_stream().ptr, work)

        return call

    module = libs.cublas = types.ModuleType("cublas")
    module.CUBLASError = CUBLASError
    module.create = lambda: next(device.handles)
    module.sgemmStridedBatched, module.dgemmStridedBatched = gemm(np.float32), gemm(np.float64)
