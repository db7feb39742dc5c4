"""Joins recorded launches into the tables that a replay walks, and lays out its arena."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gradwire._shared.tensors import INT64, Array
from gradwire_server.compiler.passes.place import Lifetime, place
from gradwire_server.compiler.plan import Plan
from gradwire_server.cpu.recording import Recorded
from gradwire_server.cpu.sharing import Launch

# A step has this many moments, so that scratch which it is done with can serve it again.
MOMENTS = 1 << 24
_ALIGNMENT = 64


@dataclass(slots=True)
class Stretch:
    """Neighbouring steps that are all bound."""

    steps: range
    launches: range
    # Its columns of the relocations.
    relocations: slice
    # A buffer's number and a slot: the tensors that it is the first to take from the interpreter,
    # and those that it makes outside the arena.
    taken: list[tuple[int, int]] = field(default_factory=list)
    made: list[tuple[int, int]] = field(default_factory=list)
    # The slots that the interpreter must have afterwards, and those that it may drop.
    given: list[int] = field(default_factory=list)
    released: list[int] = field(default_factory=list)


class Bound(NamedTuple):
    # By their first steps.
    stretches: dict[int, Stretch]
    # Rows of Launch. The last are the commit's.
    launches: Array
    commit: range
    # The position of each launch's step.
    owners: list[int]
    words: Array
    # Three rows: positions among the words, their buffers' numbers, and their offsets in those.
    relocations: Array
    # By buffer, and by slot: its offset in the arena, if it lies there.
    offsets: Array
    slot_offsets: dict[int, int]
    # By slot: the one that has its memory, at the start of its stretch or from then on.
    origins: dict[int, int]
    arena_bytes: int
    # How many its largest launch can keep busy.
    most_workers: int
    held: list[object]


@dataclass(slots=True)
class Buffer:
    size: int
    # The first and the last moment at which it is needed.
    first: int
    last: int
    # The output that it is made for, or the tensor that it stands for.
    slot: int | None = None
    is_taken: bool = False
    # Whether it must outlive the arena, or may come to.
    escapes: bool = False
    # Whether it is made once for all the turns of a loop.
    lasts: bool = False


class BoundStep(NamedTuple):
    launches: list[Recorded]
    commits: list[Recorded]


def link(
    plan: Plan,
    steps: list[BoundStep | None],
    buffers: list[Buffer],
    numbers: dict[int, int],
    origins: dict[int, int],
) -> Bound:
    """None stands for a step that is left to the interpreter. `numbers` has each slot's buffer."""
    is_inside = [not (x.is_taken or x.escapes) for x in buffers]
    pairs = zip(buffers, is_inside, strict=True)
    offsets, size = place(
        [Lifetime(x.size * inside, x.first, x.last) for x, inside in pairs], _ALIGNMENT
    )
    slot_offsets = {slot: offsets[at] for slot, at in numbers.items() if is_inside[at]}

    tables, stretches = _Tables(), list[Stretch]()
    for is_bound, group in groupby(enumerate(steps), lambda entry: entry[1] is not None):
        if is_bound:
            stretches.append(tables.add([(at, step) for at, step in group if step is not None]))
    by_step = {at: stretch for stretch in stretches for at in stretch.steps}
    for number, buffer in enumerate(buffers):
        if not is_inside[number] and buffer.slot is not None:
            stretch = by_step[buffer.first // MOMENTS]
            (stretch.taken if buffer.is_taken else stretch.made).append((number, buffer.slot))
    program = plan.program
    interpreted = {
        slot
        for at, step in enumerate(program.steps)
        if steps[at] is None
        for slot in step.input_slots
    }
    for stretch in stretches:
        stretch.released = [slot for at in stretch.steps for slot in program.releases[at]]
        outputs = {slot for at in stretch.steps for slot in program.steps[at].outputs}
        lasting = outputs.intersection(numbers).difference(stretch.released)
        stretch.given = [
            slot
            for slot in lasting
            if (slot in interpreted if slot in slot_offsets else slot in origins)
        ]
    rows = tables.launches + tables.commits
    return Bound(
        {stretch.steps.start: stretch for stretch in stretches},
        np.array([launch for _, launch in rows], INT64),
        range(len(tables.launches), len(rows)),
        [owner for owner, _ in rows],
        np.array(tables.words, INT64),
        np.array(tables.relocations, INT64).reshape(-1, 3).T.copy(),
        np.array(offsets, INT64),
        slot_offsets,
        origins,
        size,
        max([-(-launch.size // launch.step) for _, launch in rows], default=1),
        tables.held,
    )


class _Tables:
    def __init__(self) -> None:
        # Each with its step's position.
        self.launches: list[tuple[int, Launch]] = []
        self.commits: list[tuple[int, Launch]] = []
        self.words: list[int] = []
        self.relocations: list[tuple[int, int, int]] = []
        self.held: list[object] = []

    def add(self, steps: list[tuple[int, BoundStep]]) -> Stretch:
        first_launch, first_relocation = len(self.launches), len(self.relocations)
        for position, step in steps:
            self.launches += [(position, self._row(x)) for x in step.launches]
            self.commits += [(position, self._row(x)) for x in step.commits]
        return Stretch(
            range(steps[0][0], steps[-1][0] + 1),
            range(first_launch, len(self.launches)),
            slice(first_relocation, len(self.relocations)),
        )

    def _row(self, launch: Recorded) -> Launch:
        first = len(self.words)
        self.words += launch.words
        self.relocations += [(first + at, number, by) for at, number, by in launch.relocations]
        self.held += launch.held
        return Launch(launch.entry, first, launch.size, launch.step)
