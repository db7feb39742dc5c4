"""Small matrices go to the batched routines. A few large ones each get the whole device in turn."""

from collections.abc import Callable

from gradwire._shared.tensors import FLOAT64, INT32, INT64
from gradwire_server.cuda import cublas, cusolver
from gradwire_server.cuda.launch import Kernels, set_bytes
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.cuda_indices import NO_FAULT

_KERNELS = Kernels(__file__, (FLOAT64,))
# Matrices go one by one if they have more rows than this for each one of them.
_MOST_BATCHED_ROWS = 32


def screen(space: Workspace, stack: DeviceArray, triangle: int) -> DeviceArray:
    spoilers = set_bytes(space.scratch((len(stack),), FLOAT64))
    arguments = stack, spoilers, stack.size, *stack.shape[1:]
    _KERNELS.launch("find_spoiled", FLOAT64, stack.size, *arguments, triangle)
    _KERNELS.launch("replace_spoiled", FLOAT64, stack.size, *arguments)
    return spoilers


def factor(space: Workspace, stack: DeviceArray) -> DeviceArray:
    count, side, _ = stack.shape
    pivots, failures = space.scratch((count, side), INT32), space.scratch((count,), INT32)
    if _is_batched(stack):
        cublas.factor_batch(_addresses(space, stack), side, pivots, failures)
    else:
        cusolver.factor_each(space, stack, pivots, failures)
    return pivots


def cholesky(space: Workspace, stack: DeviceArray, refusal: Callable[[int], Exception]) -> None:
    count, side, _ = stack.shape
    failures = space.scratch((count,), INT32)
    if _is_batched(stack):
        cusolver.cholesky_batch(_addresses(space, stack), side, failures)
    else:
        cusolver.cholesky_each(space, stack, failures)
    _KERNELS.launch("find_failure", FLOAT64, count, failures, _report(space, refusal), count)


def require_diagonal(
    space: Workspace, stack: DeviceArray, refusal: Callable[[int], Exception]
) -> None:
    count, side, _ = stack.shape
    report = _report(space, refusal)
    _KERNELS.launch("find_zero_pivot", FLOAT64, count * side, stack, report, count, side)


def solve(
    space: Workspace, stack: DeviceArray, pivots: DeviceArray, columns: DeviceArray, adjoint: bool
) -> None:
    if _is_batched(stack):
        stacks = _addresses(space, stack), _addresses(space, columns)
        cublas.solve_batch(*stacks, pivots, columns.shape[1], adjoint)
    else:
        cusolver.solve_each(space, stack, pivots, columns, adjoint)


def solve_triangular(
    space: Workspace, stack: DeviceArray, columns: DeviceArray, is_lower: bool, adjoint: bool
) -> None:
    if _is_batched(stack):
        _, width, side = columns.shape
        stacks = _addresses(space, stack), _addresses(space, columns)
        cublas.solve_triangular_batch(*stacks, width, side, is_lower, adjoint)
    else:
        cublas.solve_triangular_each(stack, columns, is_lower, adjoint)


def log_determinants(
    space: Workspace, stack: DeviceArray, pivots: DeviceArray, *vectors: DeviceArray
) -> None:
    count, side, _ = stack.shape
    _KERNELS.launch("log_determinants", FLOAT64, count, stack, pivots, *vectors, count, side)


def _is_batched(stack: DeviceArray) -> bool:
    return bool(stack.shape[1] <= _MOST_BATCHED_ROWS * len(stack))


def _addresses(space: Workspace, stack: DeviceArray) -> DeviceArray:
    count, addresses = len(stack), space.scratch((len(stack),), INT64)
    _KERNELS.launch("list_addresses", FLOAT64, count, stack, addresses, count, stack.size // count)
    return addresses


def _report(space: Workspace, refusal: Callable[[int], Exception]) -> DeviceArray:
    def explain(found: list[int]) -> None:
        if found[0] != NO_FAULT:
            raise refusal(found[0])

    return space.report(explain)
