"""Stands NumPy in for the factorizations and solvers of cuBLAS and cuSOLVER, in float64."""

import ctypes
from ctypes import c_int, c_void_p

import numpy as np

ALLOCATION_FAILED, INVALID_VALUE, EXECUTION_FAILED = 2, 3, 6
LOWER, LEFT, NOT_UNIT = 0, 0, 0
# I is an int, and P a pointer.
TYPES = {"I": c_int, "P": c_void_p}


def vector(address, dtype, length):
    size = np.dtype(dtype).itemsize * length
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


def matrix(address, rows, columns, leading):
    assert leading == rows
    return vector(address, np.float64, rows * columns).reshape(columns, rows).T


def batch(addresses, count, *layout):
    return [matrix(int(x), *layout) for x in vector(addresses, np.int64, count)]


def factor(a, pivots):
    """Past a pivot of 0 it divides on, which leaves NaN."""
    failure = 0
    for j in range(len(a)):
        row = j + np.argmax(np.abs(a[j:, j]))
        pivots[j], a[[j, row]] = row + 1, a[[row, j]]
        failure = failure or (j + 1) * (a[j, j] == 0)
        a[j + 1 :, j] /= a[j, j]
        a[j + 1 :, j + 1 :] -= np.outer(a[j + 1 :, j], a[j, j + 1 :])
    return failure


def substitute(a, b, is_lower, is_transposed, is_unit=False):
    a, is_lower = (a.T, not is_lower) if is_transposed else (a, is_lower)
    for i in range(len(a))[:: 1 if is_lower else -1]:
        known = slice(i) if is_lower else slice(i + 1, None)
        b[i] = (b[i] - a[i, known] @ b[known]) / (1 if is_unit else a[i, i])


def solve(a, pivots, b, is_transposed):
    order = np.arange(len(a))
    for j, row in enumerate(pivots - 1):
        order[[j, row]] = order[[row, j]]
    x = b.copy() if is_transposed else b[order]
    for is_lower in (not is_transposed, is_transposed):
        substitute(a, x, is_lower, is_transposed, is_unit=is_lower)
    b[order if is_transposed else slice(None)] = x


def cholesky(a):
    """It uses the other triangle as scratch, as the batched routine may."""
    try:
        a[...] = np.linalg.cholesky(a) + np.triu(np.full(a.shape, np.nan), 1)
    except np.linalg.LinAlgError:
        return 1
    return 0


def quietly(work):
    def run():
        with np.errstate(all="ignore"):
            work()

    return run


class CublasSolvers:
    def __init__(self, cublas):
        self.cublas = cublas

    def start(self, handle, work):
        state = self.cublas.handles[handle]
        assert state.workspace is not None
        self.cublas.device.start_kernel(state.stream, quietly(work))
        return 0

    def getrf(self, handle, n, a, lda, pivots, failures, count):
        def work():
            rows = vector(pivots, np.int32, count * n).reshape(count, n)
            found = map(factor, batch(a, count, n, n, lda), rows)
            vector(failures, np.int32, count)[:] = list(found)

        return self.start(handle, work)

    def getrs(self, handle, flip, n, k, a, lda, pivots, b, ldb, status, count):
        def work():
            rows = vector(pivots, np.int32, count * n).reshape(count, n)
            systems = batch(a, count, n, n, lda), rows, batch(b, count, n, k, ldb)
            for system in zip(*systems, strict=True):
                solve(*system, bool(flip))

        # This one is on the host.
        c_int.from_address(status).value = 0
        return self.start(handle, work)

    def trsm(self, handle, side, fill, flip, diagonal, n, k, alpha, a, lda, b, ldb, count=None):
        def work():
            for at in range(count or 1):
                x, y = (int(vector(z, np.int64, count)[at]) if count else z for z in (a, b))
                substitute(matrix(x, n, n, lda), matrix(y, n, k, ldb), fill == LOWER, bool(flip))

        assert (side, diagonal, vector(alpha, np.float64, 1)[0]) == (LEFT, NOT_UNIT, 1)
        return self.start(handle, work)

    def functions(self):
        return [
            ("cublasDgetrfBatched", self.getrf, "PIPIPPI"),
            ("cublasDgetrsBatched", self.getrs, "PIIIPIPPIPI"),
            ("cublasDtrsm_v2", self.trsm, "PIIIIIIPPIPI"),
            ("cublasDtrsmBatched", self.trsm, "PIIIIIIPPIPII"),
        ]


class Cusolver:
    """Every call of it spoils a capture."""

    def __init__(self, device):
        self.device, self.streams = device, {}

    def create(self, result):
        if self.device.captures.forbid_unsafe_call():
            return ALLOCATION_FAILED
        c_void_p.from_address(result).value = next(self.device.handles)
        return 0

    def set_stream(self, handle, stream):
        self.streams[handle] = stream
        return 0

    def start(self, handle, work):
        if self.device.captures.forbid_unsafe_call():
            return EXECUTION_FAILED
        self.device.seen["calls of cuSOLVER"] += 1
        self.device.start_kernel(self.streams[handle], quietly(work))
        return 0

    def buffer_size(self, handle, _, n, a, lda, length):
        c_int.from_address(length).value = 3 * n
        return 0

    def getrf(self, handle, m, n, a, lda, scratch, pivots, failure):
        def work():
            vector(scratch, np.float64, 3 * n)[:] = np.nan
            found = factor(matrix(a, m, n, lda), vector(pivots, np.int32, n))
            vector(failure, np.int32, 1)[:] = found

        return self.start(handle, work)

    def getrs(self, handle, flip, n, k, a, lda, pivots, b, ldb, status):
        def work():
            rows = vector(pivots, np.int32, n)
            solve(matrix(a, n, n, lda), rows, matrix(b, n, k, ldb), bool(flip))
            vector(status, np.int32, 1)[:] = 0

        return self.start(handle, work)

    def potrf(self, handle, fill, n, a, lda, scratch, length, failure):
        def work():
            vector(scratch, np.float64, length)[:] = np.nan
            vector(failure, np.int32, 1)[:] = cholesky(matrix(a, n, n, lda))

        return self.start(handle, work) if fill == LOWER and length >= 3 * n else INVALID_VALUE

    def potrf_batch(self, handle, fill, n, a, lda, failures, count):
        def work():
            vector(failures, np.int32, count)[:] = list(map(cholesky, batch(a, count, n, n, lda)))

        return self.start(handle, work) if fill == LOWER else INVALID_VALUE

    def functions(self):
        return [
            ("cusolverDnCreate", self.create, "P"),
            ("cusolverDnSetStream", self.set_stream, "PP"),
            ("cusolverDnDgetrf_bufferSize", self.buffer_size, "PIIPIP"),
            ("cusolverDnDgetrf", self.getrf, "PIIPIPPP"),
            ("cusolverDnDgetrs", self.getrs, "PIIIPIPPIP"),
            ("cusolverDnDpotrf_bufferSize", self.buffer_size, "PIIPIP"),
            ("cusolverDnDpotrf", self.potrf, "PIIPIPIP"),
            ("cusolverDnDpotrfBatched", self.potrf_batch, "PIIPIPI"),
        ]


def functions(cublas):
    """Each one's name, its stand-in, and its arguments' types."""
    found = CublasSolvers(cublas).functions() + Cusolver(cublas.device).functions()
    return [(name, function, [TYPES[x] for x in types]) for name, function, types in found]
