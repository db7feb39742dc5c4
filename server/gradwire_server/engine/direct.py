"""Runs one op on an engine's workers with no server around it, for self-checks and benchmarks."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from gradwire._tensors import Array
from gradwire_server.backends.base import DeviceArray
from gradwire_server.engine.budget import Budget, Reservation
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.execution import Execution
from gradwire_server.engine.plan import make_plan, spec_of
from gradwire_server.engine.program import Input, Program, Step
from gradwire_server.ops import OPS
from gradwire_server.ops.contract import Spec

_Result = TypeVar("_Result")


class DirectOp:
    """Holds its inputs on the device. Calling it, on a worker, gives the outputs there."""

    def __init__(self, engine: Engine, name: str, inputs: list[Any], attrs: dict[str, Any]) -> None:
        self._engine = engine
        self._arrays: list[DeviceArray] = []
        self._specs: list[Spec] = []
        op, slots = OPS[name], [self._slots(entry) for entry in inputs]
        step = Step(op, slots, op.attrs(**attrs), range(0))
        count = len(self._arrays)
        outputs = range(count, count + len(op.check(*step.gather(self._specs), step.attrs).outputs))
        steps = [Step(op, slots, step.attrs, outputs)]
        program = Program(name, range(count), [name] * count, outputs.stop, steps, outputs, [])
        self._plan = make_plan(program, tuple((spec, True) for spec in self._specs))
        engine.backend.synchronize()

    def __call__(self) -> list[DeviceArray]:
        engine, unlimited = self._engine, Budget(1 << 62)
        execution = Execution(
            self._plan, engine.backend, engine.kernels, unlimited, Reservation("")
        )
        execution.share_with(engine.pool)
        execution.tensors[: len(self._arrays)] = self._arrays
        execution.advance()
        return execution.tensors[len(self._arrays) :]

    def results(self) -> list[Array]:
        return [self._engine.backend.to_host(array) for array in on_worker(self._engine, self)]

    def _slots(self, entry: Any) -> Input:
        if isinstance(entry, list):
            return [self._place(array) for array in entry]
        return None if entry is None else self._place(entry)

    def _place(self, array: Array) -> int:
        self._specs.append(spec_of(array, np.asarray))
        self._arrays.append(self._engine.backend.empty(array.shape, array.dtype))
        if array.size:
            self._engine.backend.fill(self._arrays[-1], array)
        return len(self._arrays) - 1


def on_worker(engine: Engine, function: Callable[[], _Result]) -> _Result:
    future: Future[_Result] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    engine.pool.submit(work, small=False)
    return future.result()
