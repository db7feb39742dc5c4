"""The optimizers' generated kernels. A launch fails where a step must be refused."""

import operator
from collections.abc import Callable
from enum import IntEnum
from functools import partial, reduce
from typing import Any

from gradwire_server.cpu.generated import Memory, fail_if, generated
from gradwire_server.cpu.lanes import DOUBLE, Lanes, where
from gradwire_server.cpu.loops import in_bands, in_vectors
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.ops.elementwise.cpu_functions import as_type, narrowed, widened
from gradwire_server.ops.optimizers.rules import Rule
from gradwire_server.ops.products.cpu_tile import least
from gradwire_server.ops.sparse_segment.cpu_entries import Entries, prefetch_columns
from gradwire_server.ops.tables.cpu_blocks import row_in
from gradwire_server.ops.tables.layout import Keyed

_DENSE_LENGTHS, _ROW_LENGTHS = (16, 1), (32, 8, 1)
# The starts of the rows so many entries ahead are asked for in a burst, so that their misses in the
# TLB overlap. The CPU follows a longer row by itself.
_LEAST_AHEAD, _MOST_AHEAD = 12, 20
_MOST_PREFETCHED_COLUMNS = 64


class Phase(IntEnum):
    """One kernel does them all, so that a commit finds it compiled."""

    # Only checks the count of steps, as each of the others does first.
    START = 0
    # Fails if the step would spoil a tensor.
    TRY = 1
    WRITE = 2
    # Adds one to the count of steps.
    COUNT = 3


@generated
def screen(
    tensors: tuple[tuple[Memory, Lanes], ...],
    bound: Lanes,
    flags: Memory,
    parts: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    """Sets a flag for each part of the tensors: whether it has a NaN or a value past the bound."""
    with count(start, stop) as part:
        flags[part] = part.like(0)
        for values, size in tensors:
            length = (size + parts - 1) / parts
            ends = part * length, least((part + 1) * length, size)
            for at, lanes in in_vectors(*ends, (32, 1)):
                found = abs((values + at).load(lanes))
                is_past = ~(found <= as_type(bound, found.element).spread(lanes))
                with part.code.if_then(is_past.any().raw, likely=False):
                    flags[part] = part.like(1)


@generated
def compare(values: Memory, old: Memory | None, start: Lanes, stop: Lanes) -> None:
    for at, lanes in in_vectors(start, stop, _DENSE_LENGTHS):
        new = _read(values, at, lanes)
        fail_if((new - new != 0 if old is None else _spoils(new, _read(old, at, lanes))).any())


@generated
def update_loop(
    rule: Rule,
    has_decay: bool,
    level: int | None,
    held: tuple[Any, ...],
    given: tuple[Any, ...],
    keyed: tuple[Any, ...] | None,
    numbers: Memory,
    flags: Memory,
    flag_count: Lanes,
    phase: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    """Over the gradient's elements, or over its entries for each band of columns.

    `level` is the cache that the entries' rows are prefetched into, or None for a dense gradient.
    `keyed` is a `Keyed`, if the rows are a keyed table's.
    """
    code, step = phase.code, held[-1]
    grad, entries, size, width, band, lr = given
    *settings, harmless_rate = (numbers[at].bits() for at in range(6))
    if step is not None:
        fail_if(step[0] < 0)
        with code.if_then((phase == Phase.COUNT).raw):
            step[0] += 1
    rate = as_type(lr[0], DOUBLE)
    is_harmless = Local((flag_count > 0) & (rate >= 0) & (rate <= harmless_rate))
    with count(phase.like(0), flag_count) as at:
        is_harmless.set(is_harmless.get() & (flags[at] == 0))
    writes = phase == Phase.WRITE
    with code.if_then(((writes | (phase == Phase.TRY) & ~is_harmless.get()) & (size > 0)).raw):
        update = _Update(rule, has_decay, held, lr[0], settings, writes)
        if level is None:
            for at, lanes in in_vectors(start, stop, _DENSE_LENGTHS):
                update.emit(at, _read(grad, at, lanes), update.tensors, update.tensors)
        else:
            entries = Entries(*entries)
            for number, first, end in in_bands(start, stop, entries.length):
                columns = number * band, least((number + 1) * band, width)
                rows = partial(_rows_of, update.tensors, Keyed(*keyed) if keyed else None, width)
                _update_rows(update, rows, grad, entries, width, columns, level, first, end)


def _rows_of(
    tensors: list[Memory], keyed: Keyed | None, width: Lanes, key: Lanes
) -> tuple[list[Memory], list[Memory]]:
    """Where each tensor's row is read, and where it is written."""
    if keyed is None:
        return (rows := [tensor + key * width for tensor in tensors]), rows
    slot, sources, targets = keyed.slots[key].intrinsic("smax", 0), [], []
    for tensor, (blocks, shift, first) in zip(tensors, keyed.columns, strict=True):
        targets.append(stored := row_in(blocks, shift, width, slot, tensor.dtype))
        if first is None:
            sources.append(tensor + key * width)
        else:
            raw = key.code.select((keyed.found[key] >= 0).raw, stored.raw, first.raw)
            sources.append(Memory(key.code, raw, tensor.dtype))
    return sources, targets


def _update_rows(
    update: "_Update",
    rows_of: Callable[[Lanes], tuple[list[Memory], list[Memory]]],
    grad: Memory,
    entries: Entries,
    width: Lanes,
    columns: tuple[Lanes, Lanes],
    level: int,
    start: Lanes,
    stop: Lanes,
) -> None:
    """Takes the rows whose first entries lie between `start` and `stop`."""
    previous = where(start > 0, entries.keys[(start - 1).intrinsic("smax", 0)], -1)
    wanted = least(columns[1] - columns[0], _MOST_PREFETCHED_COLUMNS)
    entry, fetched = Local(entries.first_from(previous + 1)), Local(start)
    with repeat(width.code, lambda: entry.get() < stop):
        key = entries.keys[first := entry.get()]
        with width.code.if_then((fetched.get() < first + _LEAST_AHEAD).raw):
            end = least(first + _MOST_AHEAD, entries.length)
            with count(fetched.get().intrinsic("smax", first), end) as ahead:
                sources, targets = rows_of(entries.keys[ahead])
                for row in dict.fromkeys([sources[0], *targets]):
                    prefetch_columns(row + columns[0], wanted, width, level)
            fetched.set(first + _MOST_AHEAD)
        rows = rows_of(key)
        for column, lanes in in_vectors(*columns, _ROW_LENGTHS):
            sums, after = entries.sum_run(first, key, grad + column, width, lanes)
            entry.set(after)
            update.emit(column, _rounded(sums, grad), *rows)


class _Update:
    def __init__(
        self,
        rule: Rule,
        has_decay: bool,
        held: tuple[Any, ...],
        lr: Lanes,
        settings: list[Lanes],
        writes: Lanes,
    ) -> None:
        self._rule, self._has_decay, self._writes = rule, has_decay, writes
        self._var, self._master, self._state, step = held
        self.tensors: list[Memory] = [self._var, *self._state, *filter(None, [self._master])]
        decay, shrinkage, keep_first, keep_second, eps = settings
        rate = as_type(lr, DOUBLE)
        scale, root = 1 - rate * shrinkage, rate.like(1)
        if step is not None:
            steps = as_type(step[0], DOUBLE) + 1
            rate /= 1 - keep_first.intrinsic("pow", steps)
            root /= (1 - keep_second.intrinsic("pow", steps)).intrinsic("sqrt")
        shares = keep_first, 1 - keep_first, keep_second, 1 - keep_second
        self._numbers = [as_type(x, lr.element) for x in (rate, decay, scale, *shares, eps, root)]

    def emit(
        self, at: Lanes, gradient: Lanes, sources: list[Memory], targets: list[Memory]
    ) -> None:
        """Both lists are like `tensors`."""
        lanes = gradient.count
        assert lanes is not None
        old = [_read(tensor, at, lanes) for tensor in sources[: 1 + len(self._state)]]
        weight = old[0]
        if self._master is not None:
            exact = _read(sources[-1], at, lanes)
            stored = (sources[0] + at).load(lanes)
            weight = where(narrowed(exact, self._var.dtype) == stored, exact, weight)
        weight, *state = self._next(lanes, weight, gradient, *old[1:])
        with at.code.if_else(self._writes.raw) as (writing, trying):
            with writing:
                for tensor, value in zip(targets, [weight, *state, weight], strict=False):
                    (tensor + at).store(narrowed(value, tensor.dtype))
            with trying:
                spoiled = map(_spoils, [_rounded(weight, self._var), *state], old)
                fail_if(reduce(operator.or_, spoiled).any())

    def _next(self, lanes: int, x: Lanes, g: Lanes, *state: Lanes) -> list[Lanes]:
        """The variable's next value, and its state's."""
        rate, decay, scale, keep_first, new_first, keep_second, new_second, eps, root = (
            number.spread(lanes) for number in self._numbers
        )
        g = g + decay * x if self._has_decay else g
        if self._rule is Rule.SGD:
            return [x - rate * g]
        if self._rule is Rule.ADAGRAD:
            total = state[0] + g * g
            return [x - rate * g / (total.intrinsic("sqrt") + eps), total]
        if self._rule is Rule.ADAM:
            mean = keep_first * state[0] + new_first * g
            square = keep_second * state[1] + new_second * g * g
            return [x * scale - rate * mean / (square.intrinsic("sqrt") * root + eps), mean, square]
        velocity = keep_first * state[0] + g
        way = g + keep_first * velocity if self._rule is Rule.NESTEROV else velocity
        return [x - rate * way, velocity]


def _read(tensor: Memory, at: Lanes, lanes: int) -> Lanes:
    return widened((tensor + at).load(lanes), tensor.dtype)


def _rounded(value: Lanes, tensor: Memory) -> Lanes:
    return widened(narrowed(value, tensor.dtype), tensor.dtype)


def _spoils(new: Lanes, old: Lanes) -> Lanes:
    return (new - new != 0) & (new != old)
