import math
from collections.abc import Callable

from gradwire._base.tensors import FLOATS, compute_dtype
from gradwire_server.backends.base import Workspace
from gradwire_server.ops.cuda_indices import NO_FAULT, Report, element
from gradwire_server.ops.optimizers.rules import Update, negative_step, not_increasing
from gradwire_server.toolkit.launch import Kernels, packs

_KERNELS = Kernels(__file__, FLOATS)
# The fields of Numbers in kernels.cu.
_NUMBERS = 9


def prepare(space: Workspace, update: Update) -> Callable[[], None]:
    """Does all that can fail, and gives the rest."""
    var, grad, indices, step = update.var, update.grad, update.indices, update.step

    def explain(own: list[int]) -> None:
        if (at := own[0]) != NO_FAULT:
            raise not_increasing(at, *(element(space, indices, at - n) for n in (0, 1)))
        if own[1] != NO_FAULT:
            raise negative_step(own[1] + 1)

    report = Report(space, *[indices] * (indices is not None), explain_own=explain)
    rows, width = None, grad.size
    if indices is not None:
        rows, width = report.checked("indices", indices, len(var)), math.prod(var.shape[1:])
    count = 0 if rows is None else rows.size
    numbers = space.scratch((_NUMBERS,), compute_dtype(var.dtype))
    arguments = numbers, update.lr, step, *update.settings, rows, count, report.slots
    _KERNELS.launch("prepare", var.dtype, max(1, count), *arguments)
    first, second, *_ = *update.state, None, None

    def apply() -> None:
        size = grad.size if var.size else 0
        threads = size if rows is not None and width * var.itemsize % 16 else packs(grad)
        arrays = var, first, second, step, grad, rows, numbers
        _KERNELS.launch(
            "update", var.dtype, max(1, threads), int(update.rule), *arrays, size, width
        )

    return apply
