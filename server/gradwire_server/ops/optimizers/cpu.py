import math
import struct
from collections.abc import Callable
from functools import lru_cache

from gradwire._shared.tensors import INT64, Array, DType
from gradwire_server.cpu import jit
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.cpu_indices import checked, first_disorder
from gradwire_server.ops.optimizers.cpu_loops import Phase, compare, screen, update_loop
from gradwire_server.ops.optimizers.rules import (
    Rule,
    Settings,
    Update,
    harmless,
    negative_step,
    not_finite,
    not_increasing,
)
from gradwire_server.ops.sparse_segment.cpu_entries import FIRST_LEVEL, Entries, prefetch_level

# An element moves several times as many bytes as in an elementwise op.
_STEP = jit.STEP // 4
_MOST_FLAGS = 64


def prepare(space: Workspace, update: Update) -> Callable[[], None]:
    """Does all that can fail, and gives the rest."""
    var, grad, entries = update.var, update.grad, _entries(space, update)
    size, step, width, band = grad.size, _STEP, 0, 0
    if entries is not None:
        width = math.prod(var.shape[1:])
        band = entries.band(width)
        size, step = entries.length * -(-width // band), max(1, jit.STEP // (band + 16))
    level = None if entries is None else FIRST_LEVEL if update.table else prefetch_level(var)
    kernel = update_loop(update.rule, update.settings.decay != 0, level)
    held = var, update.master, tuple(update.state), update.step
    given = grad, entries, size, width, band, update.lr
    numbers = _numbers(update.rule, var.dtype, update.settings)
    keyed = update.table and update.table.keyed()
    flags = _screened(space, update)

    def launch(phase: Phase, size: int) -> None:
        arguments = held, given, keyed, numbers, flags, flags.size, int(phase)
        space.launch(max(1, size), step, kernel, *arguments)

    try:
        # This also finds out whether the kernel is compiled.
        launch(*((Phase.TRY, size) if update.is_in_place else (Phase.START, 1)))
    except IndexError:
        if update.step is not None and update.step < 0:
            raise negative_step(int(update.step)) from None
        raise not_finite() from None

    def apply() -> None:
        launch(Phase.WRITE, size)
        if update.step is not None:
            launch(Phase.COUNT, 1)

    return apply


def require_finite(space: Workspace, values: Array, old: Array | None) -> None:
    """For an assignment. An infinity that is there already may stay."""
    try:
        space.launch(values.size, jit.STEP, compare(), values, old)
    except IndexError:
        raise not_finite() from None


def _entries(space: Workspace, update: Update) -> Entries | None:
    if update.indices is None:
        return None
    if update.terms is not None:
        return Entries.of(update.indices, *update.terms, update.var.dtype)
    rows = checked(space, "indices", update.indices, len(update.var))
    if (position := first_disorder(space, rows, 1)) is not None:
        raise not_increasing(position, rows[position], rows[position - 1])
    return Entries.of(rows, None, None, update.var.dtype)


def _screened(space: Workspace, update: Update) -> DeviceArray:
    """Flags, of which one is set if some value is too large for the step to be surely harmless.

    With no flags, the step is tried out whatever the values are.
    """
    bound = harmless(update.rule, update.var.dtype, update.settings).value
    others = [update.var] * (update.settings.decay != 0)
    others += update.state * (update.rule in (Rule.MOMENTUM, Rule.NESTEROV))
    if bound < 0 or not update.is_in_place or (others and update.indices is not None):
        return space.scratch((0,), INT64)
    if update.terms is not None:
        # A row's gradient has at most this many terms, each of two factors.
        weights = update.terms[1]
        others, bound = [weights], math.sqrt(bound / max(1, 2 * weights.size))
    tensors = tuple([(x, x.size) for x in (update.grad, *others)])
    parts = min(_MOST_FLAGS, 1 + sum([size for _, size in tensors]) // jit.STEP)
    flags = space.scratch((parts,), INT64)
    space.launch(parts, 1, screen(), tensors, bound, flags, parts)
    return flags


@lru_cache(maxsize=256)
def _numbers(rule: Rule, dtype: DType, settings: Settings) -> bytes:
    return struct.pack("6d", *settings, harmless(rule, dtype, settings).rate)
