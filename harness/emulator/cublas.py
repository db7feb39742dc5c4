"""Stands NumPy in for cuBLAS's C functions, with their layout, their state and their refusals."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p
from ctypes import c_longlong as c_stride
from types import SimpleNamespace

import numpy as np
from ml_dtypes import bfloat16

from harness.emulator import solvers

ALLOCATION_FAILED, INVALID_VALUE, ARCH_MISMATCH, NOT_SUPPORTED = 3, 7, 8, 15
DISALLOW_REDUCED_PRECISION_REDUCTION = 16
TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: bfloat16}
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77
# How it computes, the factors' type and the product's.
SUPPORTED = {(COMPUTE_32F, x, y) for x in (0, 2, 14) for y in (0, x)}
SUPPORTED |= {(COMPUTE_TF32, 0, 0), (COMPUTE_64F, 1, 1)}
MATRIX = c_void_p, c_int, c_int, c_stride
GEMM = c_void_p, *[c_int] * 5, c_void_p, *MATRIX, *MATRIX, c_void_p, *MATRIX, *[c_int] * 3


def matrices(address, code, leading, stride, rows, columns, batch):
    dtype, span = np.dtype(TYPES[code]), (batch - 1) * stride + (columns - 1) * leading + rows
    memory = (ctypes.c_char * (dtype.itemsize * span)).from_address(address)
    strides = [dtype.itemsize * step for step in (stride, 1, leading)]
    return np.ndarray((batch, rows, columns), dtype, memory, 0, strides)


def in_tf32(x):
    """With 10 bits after the point, as the tensor cores read float32."""
    return ((x.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)


class Cublas:
    def __init__(self, device):
        self.device, self.handles = device, {}

    def create(self, result):
        # It allocates.
        if self.device.captures.forbid_unsafe_call():
            return ALLOCATION_FAILED
        handle = c_void_p.from_address(result).value = next(self.device.handles)
        self.handles[handle] = SimpleNamespace(mode=0, stream=0, workspace=None)
        return 0

    def set_math_mode(self, handle, mode):
        self.handles[handle].mode = mode
        return 0

    def set_stream(self, handle, stream):
        self.handles[handle].stream, self.handles[handle].workspace = stream, None
        return 0

    def set_workspace(self, handle, address, size):
        self.handles[handle].workspace = address, size
        return INVALID_VALUE if address % 256 else 0

    def gemm(self, handle, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        state, device = self.handles[handle], self.device
        shapes = (k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n), (m, n)
        if any(x[2] < max(1, shape[0]) for x, shape in zip((a, b, c), shapes, strict=True)):
            return INVALID_VALUE
        if a[1] != b[1] or (compute, a[1], c[1]) not in SUPPORTED:
            return NOT_SUPPORTED
        if TYPES[a[1]] is bfloat16 and device.capability < 80:
            return ARCH_MISMATCH
        # With none of the caller's, every graph would get a workspace of its own from the driver.
        if state.workspace is None or state.workspace[1] < 16 << 10:
            return ALLOCATION_FAILED
        device.seen["products of 16 bits"] += TYPES[a[1]] in (np.float16, bfloat16)
        wide = int(compute == COMPUTE_64F)
        alpha, beta = (matrices(x, wide, 1, 0, 1, 1, 1).item() for x in (alpha, beta))
        workspace, is_cut = state.workspace, not state.mode & DISALLOW_REDUCED_PRECISION_REDUCTION

        @np.errstate(all="ignore")
        def work():
            left, right, result = (
                matrices(*x, *shape, batch) for x, shape in zip((a, b, c), shapes, strict=True)
            )
            ctypes.memset(workspace[0], 0xCB, workspace[1])
            x = (left.swapaxes(1, 2) if flip_a else left).astype(TYPES[wide])
            y = (right.swapaxes(1, 2) if flip_b else right).astype(TYPES[wide])
            if compute == COMPUTE_TF32:
                x, y = in_tf32(x), in_tf32(y)
            # Unless that is forbidden, the parts of a sum may be kept in the product's own type.
            cuts = (slice(k // 2), slice(k // 2, k)) if is_cut else (slice(k),)
            parts = [x[:, :, cut] @ y[:, cut] for cut in cuts]
            total = sum(part.astype(result.dtype) for part in parts) if is_cut else parts[0]
            result[...] = alpha * total + (beta * result.astype(x.dtype) if beta else 0)

        device.start_kernel(state.stream, work)
        return 0


def install(device):
    from gradwire_server.cuda import libraries

    cublas = Cublas(device)
    functions = {
        name: ctypes.CFUNCTYPE(c_int, *types)(function)
        for name, function, types in [
            ("cublasCreate_v2", cublas.create, [c_void_p]),
            ("cublasSetMathMode", cublas.set_math_mode, [c_void_p, c_int]),
            ("cublasSetStream_v2", cublas.set_stream, [c_void_p, c_void_p]),
            ("cublasSetWorkspace_v2", cublas.set_workspace, [c_void_p, c_void_p, c_size_t]),
            ("cublasGemmStridedBatchedEx", cublas.gemm, GEMM),
            *solvers.functions(cublas),
        ]
    }
    libraries.Library.address_of = lambda _, name: ctypes.cast(functions[name], c_void_p).value
