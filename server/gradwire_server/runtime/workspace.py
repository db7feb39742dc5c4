"""Gives a call's kernels their memory and threads, within its reservation."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

from gradwire._shared.declarations.spec import Spec, require_addressable
from gradwire._shared.errors import GradwireError
from gradwire._shared.tensors import FLOATS, Array, DType, Shape, byte_count
from gradwire_server.compiler.ledger import Ledger
from gradwire_server.compiler.program import Step
from gradwire_server.cpu.team import SLICES_A_STEP, STEPS_A_ROUND
from gradwire_server.device.batching import Batched
from gradwire_server.device.interface import Backend, DeviceArray
from gradwire_server.runtime.reports import Reports
from gradwire_server.scheduling.budget import Budget, Reservation
from gradwire_server.scheduling.pool import WorkerPool

# Memory for a kernel to write the result in a slot to directly, if there is any.
Placement: TypeAlias = Callable[[int, Shape, DType], Array | None]


class Shortfall(Exception):
    """The execution can go on once its reservation has grown to `size`."""

    def __init__(self, size: int) -> None:
        self.size = size


class Outgrown(Exception):
    """Values have shown the execution to be longer than it was allowed. It can go on if let."""


class CallWorkspace:
    _step: Step
    _outputs: list[Spec]
    # How often the loops around its program run that.
    repeats = 1
    # It is handed in, since each turn is an execution with a workspace itself.
    run_loop: Callable[..., list[DeviceArray]]

    def __init__(
        self,
        backend: Backend,
        budget: Budget,
        reservation: Reservation,
        placement: Placement | None = None,
    ) -> None:
        self.backend = backend
        self.kind = backend.kind
        self.ledger = Ledger()
        self.reports = None if backend.on_host else Reports(backend)
        self.peak_bytes = 0
        self.workers = 1
        self._budget = budget
        self._reservation = reservation
        self._placement = placement if backend.on_host else None
        self._pool: WorkerPool | None = None
        self._is_cancelled = False
        self._is_cancellable = True
        self._work_left = math.inf
        self._step_bytes = 0
        self._is_in_place = False
        # An input that the step may write its output over.
        self.spare: DeviceArray = None
        # The changes that wait for the program's end.
        self.commits: dict[Step, Callable[[], None]] = {}
        self.tables: dict[str, Any] = {}

    def allow(self, pool: WorkerPool | None, work: float) -> None:
        """Sets who shares its slices, and how many elements it may touch beyond its plan."""
        self._pool, self.workers, self._work_left = pool, pool.workers if pool else 1, work

    def cancel(self) -> None:
        self._is_cancelled = True

    def pause(self) -> None:
        """Between two steps."""
        self.require_wanted()
        if self._pool is not None:
            self._pool.let_small_job_in()

    def begin(self, step: Step, outputs: list[Spec]) -> None:
        self._step, self._outputs, self._step_bytes = step, outputs, 0
        self._is_in_place = step.is_in_place

    @contextmanager
    def giving(self, outputs: list[Spec]) -> Iterator[None]:
        """For a kernel that is run on the side, whose memory goes with the block."""
        before = self._outputs, self._placement, self._step_bytes, self._is_in_place
        self._outputs, self._placement, self._is_in_place = outputs, None, False
        try:
            yield
        finally:
            self._outputs, self._placement, self._step_bytes, self._is_in_place = before

    @contextmanager
    def scratch_scope(self) -> Iterator[None]:
        before = self._step_bytes
        yield
        self._step_bytes = before

    def stays(self, array: DeviceArray) -> bool:
        return False

    def once(self) -> AbstractContextManager[None]:
        return nullcontext()

    def hold_scratch(self) -> None:
        """Keeps the step's scratch paid for until the end."""
        self.ledger.add(~self._step.outputs[0], self._step_bytes)

    def ignore_cancellation(self) -> None:
        self._is_cancellable = False

    def spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise Outgrown

    def require(self, needed: int) -> None:
        if needed > self.peak_bytes:
            reservation = self._reservation
            if needed > reservation.size and not self._budget.try_grow(reservation, needed):
                raise Shortfall(needed)
            self.peak_bytes = needed

    def try_require(self, needed: int) -> bool:
        """For memory that the call can do without. Half of the room stays for its other needs."""
        reservation, budget = self._reservation, self._budget
        if 2 * needed > budget.room:
            return False
        if needed > reservation.size and not budget.try_grow(reservation, needed):
            return False
        self.peak_bytes = max(self.peak_bytes, needed)
        return True

    @property
    def held(self) -> int:
        return self.ledger.used + self._step_bytes

    @property
    def room(self) -> int:
        """The most that it could still get."""
        return self._budget.room - self.held

    def lift_limits(self) -> None:
        """For a failed call that runs one step again to word its error, and cannot start over."""
        self._reservation, self._work_left = Reservation("", 1 << 62), math.inf

    def allocate(self, slot: int, spec: Spec) -> DeviceArray:
        """Memory for an output that has been charged."""
        shape, dtype, placed = spec.dims, spec.dtype, None
        if self._placement is not None and dtype in FLOATS and 0 not in shape:
            placed = self._placement(slot, shape, dtype)
        return self.backend.empty_in_queue(shape, dtype) if placed is None else placed

    def result(self, index: int = 0) -> DeviceArray:
        if self.spare is not None and index == 0:
            return self.spare
        spec = self._outputs[index]
        return self.output(spec.dims, spec.dtype, index)

    def changeable(self, input: DeviceArray, index: int) -> DeviceArray:
        if self._is_in_place:
            return input
        self.backend.copy(input, output := self.result(index))
        return output

    def commit(self, change: Callable[[], None]) -> None:
        if self._is_in_place:
            self.commits[self._step] = change
            if self.reports is not None and isinstance(change, Batched):
                self.reports.unchecked.append(change)
        else:
            change()

    def output(self, shape: Shape, dtype: DType, index: int = 0) -> DeviceArray:
        if 0 in shape:
            return self.scratch(shape, dtype)
        self.charge(byte_count(dtype, shape))
        return self.allocate(self._step.outputs[index], Spec(dtype, shape))

    def scratch(self, shape: Shape, dtype: DType) -> DeviceArray:
        size = byte_count(dtype, shape)
        if size == 0:
            require_addressable("the output", dtype, shape)
        self.charge(size)
        return self.backend.empty_in_queue(shape, dtype)

    def charge(self, size: int) -> None:
        self.spend(size // 4)
        self.hold(size)

    def hold(self, size: int) -> None:
        self._step_bytes += size
        self.require(self.ledger.used + self._step_bytes)

    def upload(self, values: Array) -> DeviceArray:
        array = self.scratch(values.shape, values.dtype)
        if values.size:
            self.backend.fill(array, values)
        return array

    def read(self, array: DeviceArray) -> Array:
        self.wait()
        return self.backend.to_host(array)

    def report(self, explain: Callable[[list[int]], None], *held: DeviceArray) -> DeviceArray:
        assert self.reports is not None
        return self.reports.open(self._step, explain, sum([array.nbytes for array in held]))

    def wait(self) -> None:
        if self.reports is not None:
            self.reports.hear()

    def table(self, name: str) -> Any:
        return self.tables[name]

    def parallel(self, count: int, run_slice: Callable[[int], None]) -> None:
        def run(index: int) -> None:
            self.require_wanted()
            run_slice(index)

        if self._pool is not None and count > 1:
            self._pool.parallel(count, run)
        else:
            for index in range(count):
                run(index)

    def launch(self, size: int, step: int, kernel: Callable[..., Any], *arguments: Any) -> None:
        start = 0
        while start < size:
            members = min(self.workers, -(-(size - start) // step))
            stop = min(size, start + STEPS_A_ROUND * members * step)
            kernel(self.team(members), start, stop, -(-step // SLICES_A_STEP), *arguments)
            if (start := stop) < size:
                self.pause()

    def team(self, members: int) -> int:
        """The address of a team of up to so many workers, or 0 for this one alone."""
        members = min(members, self.workers)
        return self._pool.gather(members - 1).address if self._pool and members > 1 else 0

    def require_wanted(self) -> None:
        if self._is_cancelled and self._is_cancellable:
            raise GradwireError("the caller has gone")


class InnerWorkspace(CallWorkspace):
    """For one turn of a loop. It has a ledger of its own, on top of what the loop's step holds."""

    def __init__(self, outer: CallWorkspace, repeats: int) -> None:
        super().__init__(outer.backend, outer._budget, outer._reservation)
        self.allow(outer._pool, math.inf)
        self._outer, self.repeats, self.run_loop = outer, repeats, outer.run_loop

    @property
    def room(self) -> int:
        return self._outer.room - self.held

    def require(self, needed: int) -> None:
        self._outer.require(self._outer.held + needed)

    def try_require(self, needed: int) -> bool:
        return self._outer.try_require(self._outer.held + needed)

    def lift_limits(self) -> None:
        self._outer.lift_limits()

    def require_wanted(self) -> None:
        self._outer.require_wanted()
