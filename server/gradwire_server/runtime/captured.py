"""A plan's CUDA graphs, and the rule for when to capture them. Graphs hold addresses."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gradwire._shared.tensors import BYTE, Array
from gradwire_server.compiler.plan import Plan
from gradwire_server.cuda.graphs import CudaGraph, IdleGraphs
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.reports import Expected

_MOST_CAPTURES_OF_A_PLAN = 8
# After this many calls in a row have found their graphs, earlier troubles are forgotten.
_CALM_CALLS = 32
_LONGEST_BACKOFF = 1024
# Of the variables and resident tensors that differ from call to call, a replay copies this much.
_MOST_MOVING_BYTES = 256 << 20


@dataclass(eq=False, slots=True)
class GraphStretch:
    """Neighbouring steps that one graph runs."""

    steps: range
    # Whether the host first waits for the graphs before it.
    waits: bool
    graph: CudaGraph = field(default_factory=CudaGraph)
    # Slots and their places in the arena: those copied in before it, and those copied out after.
    taken: list[tuple[int, DeviceArray]] = field(default_factory=list)
    made: list[tuple[int, DeviceArray]] = field(default_factory=list)
    made_bytes: int = 0
    # Outputs that have a resident argument's memory, and that argument.
    shared: list[tuple[int, int]] = field(default_factory=list)
    released: list[int] = field(default_factory=list)
    # Its rows of the plan's reports.
    reports: slice = field(default_factory=lambda: slice(0))


@dataclass(eq=False)
class CapturedPlan:
    """One call uses it at a time. Nothing in its arena outlives that call."""

    # By slot: where the graphs expect each of these resident arguments.
    addresses: dict[int, int]
    # The only array here that keeps memory alive.
    arena: DeviceArray = None
    # By their first steps.
    stretches: dict[int, GraphStretch] = field(default_factory=dict)
    # By slot: where each other argument that the graphs read must be copied to.
    homes: dict[int, DeviceArray] = field(default_factory=dict)
    # The small ones' homes lie together in `packed`, and their values in `packing`, on the host.
    packed: DeviceArray = None
    packing: Array = field(default_factory=lambda: np.empty(0, BYTE))
    packed_values: dict[int, Array] = field(default_factory=dict)
    # The arguments that the interpreter or the caller needs too.
    shared_arguments: set[int] = field(default_factory=set)
    # A row of the table for each report.
    reports: list[Expected] = field(default_factory=list)
    table: DeviceArray = None
    # The updates in place, and whether all their kernels hold back once a report has a fault.
    commit: CudaGraph | None = None
    obeys_veto: bool = False
    # Whether graphs run all of it, and its results are small enough to come down with the table.
    waits_once: bool = False
    downloads: dict[int, DeviceArray] = field(default_factory=dict)

    def close(self) -> None:
        for graph in [self.commit, *(stretch.graph for stretch in self.stretches.values())]:
            if graph is not None:
                graph.destroy()
        self.stretches, self.reports, self.homes, self.packed_values = {}, [], {}, {}
        self.arena = None


class CaptureHistory:
    """What has been captured of one plan. Workers share it, and a race costs only a capture."""

    def __init__(self, plan: Plan) -> None:
        self._captures: list[CapturedPlan] = []
        # The variables that its steps write over, which a graph must find where they lie.
        steps = [step for step in plan.program.steps if step.is_in_place]
        self.updated = {slot for step in steps for slot in step.input_slots[: len(step.outputs)]}
        # The resident arguments that are copied in. An assignment gives its variable new memory.
        replaced = {x.name for x in plan.program.assignments if not x.is_in_place}
        self._moving = {slot for slot, name in plan.program.variables.items() if name in replaced}
        # At the last call that found no graph: its number, its addresses, and which had changed.
        self._missed_at = 0
        self._addresses: Mapping[int, int] = {}
        self._changed: set[int] = set()
        # A capture costs a few interpreted runs, so those that do not last grow rarer.
        self._next_capture: float = 0
        self._backoff = 1

    def take(self, addresses: Mapping[int, int], idle: IdleGraphs) -> CapturedPlan | None:
        """Idle graphs that fit the resident arguments at these addresses."""
        for captured in self._captures:
            if captured.addresses.items() <= addresses.items() and idle.take(captured):
                return captured
        return None

    def miss(self, plan: Plan, addresses: Mapping[int, int]) -> dict[int, int] | None:
        """If it is time for a capture, the addresses that it should hold."""
        if plan.runs > self._missed_at + _CALM_CALLS:
            self._changed, self._backoff = set(), 1
        changed = {slot for slot, at in addresses.items() if self._addresses.get(slot, at) != at}
        moving = self._moving | (changed & self._changed)
        if sum([plan.specs[slot].nbytes for slot in moving]) <= _MOST_MOVING_BYTES:
            self._moving = moving
        self._missed_at, self._addresses = plan.runs, addresses
        self._changed = self._changed | changed
        if plan.runs < self._next_capture:
            return None
        self._next_capture = plan.runs + self._backoff
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
        copied = self._moving - self.updated
        return {slot: address for slot, address in addresses.items() if slot not in copied}

    def allow_capture(self) -> None:
        """The last one has only had to wait for the compiler."""
        self._next_capture, self._backoff = 0, 1

    def add(self, captured: CapturedPlan, idle: IdleGraphs) -> None:
        if not captured.stretches:
            self._next_capture = float("inf")
            return
        captures = [captured, *(x for x in self._captures if x.arena is not None)]
        if len(captures) > _MOST_CAPTURES_OF_A_PLAN and idle.take(captures[-1]):
            captures.pop().close()
        self._captures = captures
