"""Runs one planned program, step by step, and is the workspace of each step's kernel."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gradwire._errors import GradwireError, InvalidArgumentError
from gradwire._tensors import FLOATS, INT64, Array, DType, Shape, byte_count
from gradwire_server.backends.base import Backend, DeviceArray
from gradwire_server.engine.budget import Budget, Reservation
from gradwire_server.engine.plan import Plan, PlannedStep, check, spec_of, work_of
from gradwire_server.engine.pool import WorkerPool
from gradwire_server.engine.program import FIRST_DIM, ONES_LIKE, UPSTREAM
from gradwire_server.engine.segment import SegmentSpace
from gradwire_server.ops.contract import Spec, require_addressable


class Shortfall(Exception):
    """The execution can go on once its reservation has grown to `size`."""

    def __init__(self, size: int) -> None:
        self.size = size


class Outgrown(Exception):
    """Values have shown the execution to be longer than `work_left`. It can go on without one."""


class Execution:
    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        kernels: Mapping[str, Callable[..., Any]],
        budget: Budget,
        reservation: Reservation,
    ) -> None:
        self._plan = plan
        self._backend = backend
        self._kernels = kernels
        self._budget = budget
        self._reservation = reservation
        self.tensors: list[DeviceArray] = [None] * plan.program.slot_count
        # Host values that `advance` has yet to bring to the device, by slot.
        self.pending: dict[int, tuple[Spec, Array]] = {}
        self.segment: SegmentSpace | None = None
        self.upload_mark: object = None
        # None runs slices on the calling thread alone.
        self._pool: WorkerPool | None = None
        self.workers = 1
        self.cancelled = False
        # In elements: what it may do beyond its plan.
        self.work_left = math.inf
        # The bytes that each live slot costs this call, and those of the step in progress.
        self._owned: dict[int, int] = {}
        self._used = 0
        self._step_bytes = 0
        self._step_arrays: list[DeviceArray] = []
        self._outputs = range(0)
        self._next_step = 0

    def share_with(self, pool: WorkerPool) -> None:
        self._pool, self.workers = pool, pool.workers

    def own(self, slot: int, array: DeviceArray) -> None:
        self.tensors[slot] = array
        self._owned[slot] = size = array.nbytes
        self._used += size

    def advance(self) -> None:
        """Runs to the end, or raises Shortfall or Outgrown and can then be called again."""
        if self.upload_mark is not None:
            self._backend.follow(self.upload_mark)
        try:
            while self.pending:
                slot, (spec, values) = self.pending.popitem()
                self.own(slot, self._backend.empty(spec.shape, spec.dtype))
                if values.size:
                    self._backend.fill(self.tensors[slot], values)
            steps = self._plan.steps
            while self._next_step < len(steps):
                if self._next_step and self._pool is not None:
                    self._pool.let_small_job_in()
                self._run(steps[self._next_step])
                self._next_step += 1
            if self._plan.program.keep:
                self._charge_for_keeping()
            if self.segment is not None:
                for slot in self._plan.program.fetch:
                    self.segment.deliver(slot, self.tensors[slot], self._backend)
        finally:
            self._backend.synchronize()
            self._step_arrays.clear()

    def bytes_to_fetch(self) -> int:
        """What the call still holds once its kept tensors have gone to the store."""
        return sum([self._owned.get(slot, 0) for slot in set(self._plan.program.fetch)])

    def output(self, shape: Shape, dtype: DType, index: int = 0) -> DeviceArray:
        if (
            self.segment is not None
            and self._backend.on_host
            and dtype in FLOATS
            and 0 not in shape
        ):
            self.charge(byte_count(dtype, shape))
            placed = self.segment.place_result(self._outputs[index], shape, dtype)
            return self._backend.empty(shape, dtype) if placed is None else placed
        return self.scratch(shape, dtype)

    def scratch(self, shape: Shape, dtype: DType) -> DeviceArray:
        size = byte_count(dtype, shape)
        if size == 0:
            require_addressable("the output", dtype, shape)
        self.charge(size)
        array = self._backend.empty(shape, dtype)
        # A GPU may be using it after the kernel's Python has returned.
        self._step_arrays.append(array)
        return array

    def charge(self, size: int) -> None:
        self._spend(size // 4)
        self._step_bytes += size
        needed = self._used + self._step_bytes
        if needed > self._reservation.size and not self._budget.try_grow(self._reservation, needed):
            raise Shortfall(needed)

    def upload(self, values: Array) -> DeviceArray:
        array = self.scratch(values.shape, values.dtype)
        self._backend.fill(array, values)
        return array

    def read(self, array: DeviceArray) -> Array:
        return self._backend.to_host(array)

    def parallel(self, count: int, run_slice: Callable[[int], None]) -> None:
        def run(index: int) -> None:
            self._require_wanted()
            run_slice(index)

        if self._pool is not None and count > 1:
            self._pool.parallel(count, run)
        else:
            for index in range(count):
                run(index)

    def _spend(self, work: int) -> None:
        self.work_left -= work
        if self.work_left < 0:
            raise Outgrown

    def _require_wanted(self) -> None:
        if self.cancelled:
            raise GradwireError("the caller has gone")

    def _run(self, planned: PlannedStep) -> None:
        self._require_wanted()
        step = planned.step
        if not planned.checked:
            specs = {slot: spec_of(self.tensors[slot], self.read) for slot in step.input_slots}
            self._spend(work_of(check(step, specs), specs.values()))
        self._step_bytes, self._outputs = 0, step.outputs
        try:
            outputs = self._kernels[step.op.name](self, *step.gather(self.tensors), step.attrs)
        except InvalidArgumentError as error:
            raise step.blame(error) from None
        self._backend.synchronize()
        self._step_arrays.clear()
        self._step_bytes = 0
        for slot, array in zip(step.outputs, outputs, strict=True):
            self.own(slot, array)
        for slot in planned.releases:
            self.tensors[slot] = None
            self._used -= self._owned.pop(slot, 0)

    def _charge_for_keeping(self) -> None:
        keep = self._plan.program.keep
        self._step_bytes = -sum(self._owned.get(slot, 0) for slot in set(keep))
        self.charge(sum(self.tensors[slot].nbytes for slot in keep))

    def fill_output(self, shape: Shape, dtype: DType, value: int) -> tuple[DeviceArray]:
        output = self.output(shape, dtype)
        if output.size:
            self._backend.fill(output, np.full(1, value, dtype))
        return (output,)


SHAPE_KERNELS: dict[str, Callable[..., Any]] = {
    ONES_LIKE.name: lambda space, tensor, _: space.fill_output(tensor.shape, tensor.dtype, 1),
    FIRST_DIM.name: lambda space, tensor, _: space.fill_output((), INT64, tensor.shape[0]),
    UPSTREAM.name: lambda space, upstream, output, _: (),
}
