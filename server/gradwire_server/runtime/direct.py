"""Runs one op with no server around it, for self-checks and benchmarks."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn, TypeVar

from gradwire._shared.declarations.op import Example, Op
from gradwire._shared.declarations.references import split_example
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import Array
from gradwire_server.compiler.checks import with_values
from gradwire_server.compiler.plan import make_plan
from gradwire_server.compiler.program import Program, Slots, Step
from gradwire_server.device.compiling import compiling_here
from gradwire_server.device.interface import Backend, DeviceArray
from gradwire_server.runtime.execution import Execution
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.inspection import KernelSource
from gradwire_server.runtime.workspace import CallWorkspace
from gradwire_server.scheduling.budget import Budget, Reservation
from gradwire_server.scheduling.pool import WorkerPool

_Result = TypeVar("_Result")
_UNLIMITED = Budget(1 << 62)


class DirectOp:
    """Holds its inputs on the device. Calling it gives the outputs there."""

    def __init__(
        self,
        op: Op,
        example: Example,
        backend: Backend,
        kernels: KernelSource,
        pool: WorkerPool | None = None,
    ) -> None:
        """With a pool, call it on one of that pool's workers."""
        self._backend, self._kernels, self._pool = backend, kernels, pool
        self._arrays: dict[int, DeviceArray] = {}
        self._specs: list[Spec] = []
        # The outputs and the scratch of the last call.
        self.peak_bytes = 0
        inputs, attrs = split_example(op, example)
        slots = [self._slots(x, input.is_read) for input, x in zip(op.inputs, inputs, strict=True)]
        count = len(self._arrays)
        self._outputs = outputs = range(count, count + len(op.outputs))
        steps = [Step(op, slots, attrs, outputs)]
        program = Program(op.name, range(count), [""] * count, outputs.stop, steps, outputs, [])
        self._plan = make_plan(program, tuple((spec, True) for spec in self._specs))
        backend.synchronize()

    def __call__(self) -> list[DeviceArray]:
        inputs = Inputs(self._plan, self._backend, _no_upload)
        inputs.resident.update(self._arrays)
        space = CallWorkspace(self._backend, _UNLIMITED, Reservation("", _UNLIMITED.limit))
        space.allow(self._pool, float("inf"))
        execution = Execution(inputs, space, self._kernels)
        compiling_here(execution.advance)
        self.peak_bytes = space.peak_bytes
        return execution.tensors(self._outputs)

    def results(self) -> list[Array]:
        arrays = self() if self._pool is None else on_worker(self._pool, self)
        return list(map(self._backend.to_host, arrays))

    def _slots(self, entry: Any, is_read: bool) -> Slots:
        if isinstance(entry, list):
            return [self._place(array, is_read) for array in entry]
        return None if entry is None else self._place(entry, is_read)

    def _place(self, array: Array, is_read: bool) -> int:
        slot, spec = len(self._specs), Spec(array.dtype, array.shape)
        self._specs.append(with_values(spec, array) if is_read else spec)
        self._arrays[slot] = self._backend.empty(array.shape, array.dtype)
        if array.size:
            self._backend.fill(self._arrays[slot], array)
        return slot


def _no_upload(function: Callable[[], None]) -> NoReturn:
    raise AssertionError("every input is on the device already")


def on_worker(pool: WorkerPool, function: Callable[[], _Result]) -> _Result:
    future: Future[_Result] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    pool.submit(work, small=False)
    return future.result()
