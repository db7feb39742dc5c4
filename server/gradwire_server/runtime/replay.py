"""Runs a plan whose launches are bound, in a loop of machine code."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.errors import GradwireError
from gradwire._shared.tensors import INT64, Array
from gradwire_server.compiler.ledger import ARENA
from gradwire_server.cpu import sharing
from gradwire_server.cpu.generated import address_of
from gradwire_server.device.compiling import compiling_here
from gradwire_server.runtime.binding import Binder
from gradwire_server.runtime.execution import Execution
from gradwire_server.runtime.linking import Bound, Stretch
from gradwire_server.runtime.workspace import CallWorkspace


def run_launches(
    space: CallWorkspace, tables: Sequence[Array], rows: range, most_workers: int
) -> int | None:
    """`tables` are the launches, their words and their times. Gives the row of one that fails."""
    cursor, addresses = np.array([rows.start, 0], INT64), list(map(address_of, tables))
    replay, at = sharing.prepare().replay, address_of(cursor)
    while cursor[0] < rows.stop:
        space.pause()
        if replay(space.team(most_workers), space.workers, *addresses, rows.stop, at):
            return int(cursor[0])
    return None


class Replay(Execution):
    """It interprets the steps that could not be bound, and all if the arena does not fit."""

    _binder: Binder | None = None
    _bound: Bound | None = None
    _has_begun = False
    _arena: Any = None

    def clear(self) -> None:
        super().clear()
        self._arena = None

    def _begin(self) -> None:
        plan, space = self._plan, self._space
        if self._has_begun:
            return
        if plan.bound is None:
            self._binder = self._binder or Binder(plan, self._kernels, space.workers)
            plan.bound = self._binder.bind(space.pause)
        self._has_begun, self._binder, bound = True, None, plan.bound
        made = [plan.specs[slot].nbytes for x in bound.stretches.values() for _, slot in x.made]
        if bound.stretches and space.try_require(space.ledger.used + bound.arena_bytes + sum(made)):
            self._bound = bound
            self._arena = space.backend.arena(bound.arena_bytes)
            space.ledger.add(ARENA, bound.arena_bytes)
            # Calls on one plan may run at once, so each has its own.
            self._words, self._bases = bound.words.copy(), bound.offsets + address_of(self._arena)
            self._nanoseconds = np.zeros(len(bound.launches), INT64)

    def _run_from(self, position: int) -> int:
        bound, space, tensors = self._bound, self._space, self._tensors
        if bound is None or (stretch := bound.stretches.get(position)) is None:
            return super()._run_from(position)
        self._relocate(bound, stretch)
        self._launch(bound, stretch.launches)
        for slot in stretch.given:
            self._give(bound, slot)
        for slot in stretch.released:
            tensors[slot] = None
            space.ledger.drop(slot)
        return stretch.steps.stop

    def _write(self) -> None:
        super()._write()
        if self._bound is not None:
            self._launch(self._bound, self._bound.commit)

    def _relocate(self, bound: Bound, stretch: Stretch) -> None:
        space, tensors, specs = self._space, self._tensors, self._plan.specs
        space.require(space.ledger.used + sum([specs[slot].nbytes for _, slot in stretch.made]))
        for _, slot in stretch.made:
            tensors[slot] = space.allocate(slot, specs[slot])
            space.ledger.add(slot, specs[slot].nbytes)
        if outside := stretch.taken + stretch.made:
            addresses = [address_of(tensors[slot]) for _, slot in outside]
            self._bases[[number for number, _ in outside]] = addresses
        positions, numbers, offsets = bound.relocations[:, stretch.relocations]
        self._words[positions] = self._bases[numbers] + offsets

    def _launch(self, bound: Bound, launches: range) -> None:
        tables = bound.launches, self._words, self._nanoseconds
        if (failed := run_launches(self._space, tables, launches, bound.most_workers)) is not None:
            self._explain(bound, bound.owners[failed])
        if self._inspector is not None:
            for launch in launches:
                step = self._plan.program.steps[bound.owners[launch]]
                self._inspector.count(step, int(self._nanoseconds[launch]) / 1e9)

    def _give(self, bound: Bound, slot: int) -> None:
        spec = self._plan.specs[slot]
        if (offset := bound.slot_offsets.get(slot)) is not None:
            self._tensors[slot] = np.ndarray(spec.dims, spec.dtype, self._arena, offset)
        else:
            whole = self._tensors[origin := bound.origins[slot]]
            self._tensors[slot] = whole if whole.shape == spec.shape else whole.reshape(spec.dims)
            self._space.ledger.share(slot, origin)

    def _explain(self, bound: Bound, position: int) -> None:
        """A launch can only say that it failed. Its kernel's Python says why."""
        step, checked = self._plan.program.steps[position], self._plan.steps[position]
        assert checked is not None
        for slot in checked.uses or ():
            if self._tensors[slot] is None:
                self._give(bound, slot)
        self._space.lift_limits()
        compiling_here(partial(self._run, step, checked))
        raise GradwireError(f"{step.op.name}: its inputs changed while it ran{step.where}")
