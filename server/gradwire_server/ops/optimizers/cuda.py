import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from gradwire._shared.declarations.spec import MAX_RANK
from gradwire._shared.tensors import FLOATS, compute_dtype
from gradwire_server.cuda.launch import BLOCK, WARP, Kernels, packs
from gradwire_server.device.batching import Batched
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
# A launch takes each of its variables' fields in one of a kernel's Axes.
_MOST_VARIABLES = MAX_RANK


class _Item(NamedTuple):
    """One variable's part of a launch."""

    update: Update
    # In the order of the kernels' parameters.
    tensors: tuple[DeviceArray | None, ...]
    report: DeviceArray
    # The gradient's elements, and those of one of its rows if it is sparse.
    size: int
    width: int
    blocks: int


def prepare(space: Workspace, update: Update) -> Callable[[], None]:
    """Gives the change. In place, it is checked and made together with those of other variables."""
    var, grad, indices = update.var, update.grad, update.indices

    def explain(own: list[int]) -> None:
        if (at := own[0]) != NO_FAULT:
            raise not_increasing(at, *(element(space, indices, at - n) for n in (0, 1)))
        if own[1] == _SPOILED:
            raise not_finite()
        if own[1] != NO_FAULT:
            raise negative_step(own[1] + 1)

    quoted = [] if indices is None or update.terms else [indices]
    report = Report(space, *quoted, explain_own=explain)
    rows, width = indices, 0 if indices is None else math.prod(var.shape[1:])
    if update.terms is not None:
        grad = sum_runs(space, grad, rows, *update.terms)
    elif indices is not None:
        rows = report.checked("indices", indices, len(var))
        _KERNELS.launch("check_rising", var.dtype, max(1, rows.size), rows, rows.size, report.slots)
    size = grad.size if var.size else 0
    threads = size if width * var.itemsize % 16 else packs(grad)
    numbers = space.scratch((_NUMBERS,), compute_dtype(var.dtype))
    first, second, *_ = *update.state, None, None
    tensors = var, update.master, first, second, grad, rows, numbers
    item = _Item(update, tensors, report.slots, size, width, max(1, -(-threads // BLOCK)))
    if update.is_in_place:
        return Batched((__name__, var.dtype, update.rule, update.settings), _check, _write, item)
    _check([item])
    return partial(_write, [item])


def _check(items: list[_Item]) -> None:
    model = items[0].update
    dtype = model.var.dtype
    settings = *model.settings, *harmless(model.rule, dtype, model.settings)
    for batch in _batches(items):
        reports = _addresses([x.report for x in batch])
        columns = zip(*[(x.tensors[-1], x.update.lr, x.update.step) for x in batch], strict=True)
        tensors = *map(_addresses, columns), reports
        _KERNELS.launch("prepare", dtype, len(batch), *tensors, len(batch), *settings, block=WARP)
        if model.is_in_place:
            _launch("try_update", batch, reports)


def _write(items: list[_Item]) -> None:
    for batch in _batches(items):
        _launch("update", batch, _addresses([x.update.step for x in batch]))


def _batches(items: list[_Item]) -> list[list[_Item]]:
    return [items[at : at + _MOST_VARIABLES] for at in range(0, len(items), _MOST_VARIABLES)]


def _launch(name: str, batch: list[_Item], last: list[int]) -> None:
    model, ends = batch[0].update, list(accumulate(x.blocks for x in batch))
    tensors = map(_addresses, zip(*[x.tensors for x in batch], strict=True))
    layout = [x.size for x in batch], [x.width for x in batch], ends
    arguments = int(model.rule), *tensors, *layout, last
    _KERNELS.launch(name, model.var.dtype, ends[-1] * BLOCK, *arguments)


def _addresses(arrays: Iterable[DeviceArray | None]) -> list[int]:
    return [0 if array is None else array.data.ptr for array in arrays]


def require_finite(space: Workspace, values: DeviceArray, old: DeviceArray | None) -> None:
    """For an assignment. An infinity that is there already may stay."""

    def explain(own: list[int]) -> None:
        if own[1] == _SPOILED:
            raise not_finite()

    slots = Report(space, explain_own=explain).slots
    _KERNELS.launch("compare", values.dtype, max(1, packs(values)), values, old, values.size, slots)
