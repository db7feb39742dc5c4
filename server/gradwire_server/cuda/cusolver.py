"""Factors of float64 matrices, straight from cuSOLVER, with its workspace in the budget.

Matrices are stored column by column. NVIDIA does not promise that these routines can be captured,
so their steps stay out of graphs.
"""

import ctypes
from ctypes import c_int, c_void_p

import cupy

from gradwire._shared.tensors import FLOAT64, INT32
from gradwire_server.cuda.arena import Uncapturable
from gradwire_server.cuda.cublas import LOWER
from gradwire_server.cuda.libraries import Handles, Library
from gradwire_server.cuda.thread import may_launch
from gradwire_server.device.interface import DeviceArray, Workspace

# As in cusolverDn.h. Each starts with the handle, two integers, a matrix and its leading dimension.
_START = c_void_p, c_int, c_int, c_void_p, c_int
LIBRARY = Library(
    "cuSOLVER",
    {
        "cusolverDnCreate": (c_void_p,),
        "cusolverDnSetStream": (c_void_p, c_void_p),
        "cusolverDnDgetrf_bufferSize": (*_START, c_void_p),
        "cusolverDnDgetrf": (*_START, c_void_p, c_void_p, c_void_p),
        "cusolverDnDgetrs": (c_void_p, c_int, *_START[1:], c_void_p, c_void_p, c_int, c_void_p),
        "cusolverDnDpotrf_bufferSize": (*_START, c_void_p),
        "cusolverDnDpotrf": (*_START, c_void_p, c_int, c_void_p),
        "cusolverDnDpotrfBatched": (*_START, c_void_p, c_int),
    },
    allocation_failed=2,
)
_handles = Handles()


def factor_each(
    space: Workspace, stack: DeviceArray, pivots: DeviceArray, failures: DeviceArray
) -> None:
    """LU, with rows swapped."""
    handle, side = _handle(), stack.shape[1]
    work = _workspace(space, "cusolverDnDgetrf_bufferSize", handle, side, side, stack, side)
    for at in range(len(stack)):
        results = pivots[at], failures[at:]
        LIBRARY.call("cusolverDnDgetrf", handle, side, side, stack[at], side, work, *results)


def solve_each(
    space: Workspace, stack: DeviceArray, pivots: DeviceArray, columns: DeviceArray, adjoint: bool
) -> None:
    handle, (count, width, side), status = _handle(), columns.shape, space.scratch((1,), INT32)
    for at in range(count):
        operands = stack[at], side, pivots[at], columns[at], side
        LIBRARY.call("cusolverDnDgetrs", handle, adjoint, side, width, *operands, status)


def cholesky_each(space: Workspace, stack: DeviceArray, failures: DeviceArray) -> None:
    handle, side = _handle(), stack.shape[1]
    work = _workspace(space, "cusolverDnDpotrf_bufferSize", handle, LOWER, side, stack, side)
    for at in range(len(stack)):
        operands = stack[at], side, work, work.size, failures[at:]
        LIBRARY.call("cusolverDnDpotrf", handle, LOWER, side, *operands)


def cholesky_batch(addresses: DeviceArray, side: int, failures: DeviceArray) -> None:
    operands = addresses, side, failures, len(addresses)
    LIBRARY.call("cusolverDnDpotrfBatched", _handle(), LOWER, side, *operands)


def _workspace(space: Workspace, question: str, *arguments: object) -> DeviceArray:
    LIBRARY.call(question, *arguments, ctypes.byref(length := c_int()))
    return space.scratch((max(1, length.value),), FLOAT64)


def _handle() -> c_void_p:
    # Only the run that measures for a capture launches nothing.
    if not may_launch():
        raise Uncapturable
    if _handles.own is None:
        LIBRARY.call("cusolverDnCreate", ctypes.byref(handle := c_void_p()))
        _handles.own = handle
    LIBRARY.call("cusolverDnSetStream", _handles.own, cupy.cuda.get_current_stream().ptr)
    return _handles.own
