import math
from collections.abc import Callable

from gradwire._shared.tensors import FLOATS, compute_dtype
from gradwire_server.cuda.launch import Kernels, packs
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.cuda_indices import NO_FAULT, Report, element
from gradwire_server.ops.optimizers.rules import (
    Update,
    harmless,
    negative_step,
    not_finite,
    not_increasing,
)
from gradwire_server.ops.sparse_segment.cuda import sum_runs

_KERNELS = Kernels(__file__, FLOATS)
# The fields of Numbers in kernels.cu.
_NUMBERS = 10
# As in kernels.cu.
_SPOILED = 0


def prepare(space: Workspace, update: Update) -> Callable[[], None]:
    """Does all that can fail, and gives the rest."""
    var, grad, indices, step = update.var, update.grad, update.indices, update.step

    def explain(own: list[int]) -> None:
        if (at := own[0]) != NO_FAULT:
            raise not_increasing(at, *(element(space, indices, at - n) for n in (0, 1)))
        if own[1] == _SPOILED:
            raise not_finite()
        if own[1] != NO_FAULT:
            raise negative_step(own[1] + 1)

    report = Report(
        space, *[indices] * (indices is not None and not update.terms), explain_own=explain
    )
    rows, width = None, grad.size
    if update.terms is not None:
        rows, width = indices, math.prod(var.shape[1:])
        grad = sum_runs(space, grad, rows, *update.terms)
    elif indices is not None:
        rows, width = report.checked("indices", indices, len(var)), math.prod(var.shape[1:])
    count = 0 if rows is None or update.terms else rows.size
    numbers = space.scratch((_NUMBERS,), compute_dtype(var.dtype))
    bounds = harmless(update.rule, var.dtype, update.settings)
    arguments = numbers, update.lr, step, *update.settings, *bounds, rows, count, report.slots
    _KERNELS.launch("prepare", var.dtype, max(1, count), *arguments)
    first, second, *_ = *update.state, None, None
    size = grad.size if var.size else 0
    threads = max(1, size if rows is not None and width * var.itemsize % 16 else packs(grad))
    shared = int(update.rule), var, update.master, first, second, grad, rows, numbers, size, width
    if update.is_in_place:
        _KERNELS.launch("try_update", var.dtype, threads, *shared, report.slots)
    return lambda: _KERNELS.launch("update", var.dtype, threads, *shared, step)


def require_finite(space: Workspace, values: DeviceArray, old: DeviceArray | None) -> None:
    """For an assignment. An infinity that is there already may stay."""

    def explain(own: list[int]) -> None:
        if own[1] == _SPOILED:
            raise not_finite()

    slots = Report(space, explain_own=explain).slots
    _KERNELS.launch("compare", values.dtype, max(1, packs(values)), values, old, values.size, slots)
