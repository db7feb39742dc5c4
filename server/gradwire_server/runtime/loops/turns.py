"""Runs a body as a program of its own for each turn. That works for any body, on any device."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

from gradwire._shared.declarations.loops import require_same_carry
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import Shape
from gradwire_server.compiler.plan import Plan
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.executors import executor
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.inspection import Inspector, KernelSource
from gradwire_server.runtime.workspace import CallWorkspace, InnerWorkspace

Arrays = list[DeviceArray]


class Setting(NamedTuple):
    """What all of a step's turns share."""

    space: CallWorkspace
    kernels: KernelSource
    # The plan that the step is in.
    outer: Plan
    checks_numerics: bool


class Span(NamedTuple):
    """Some of a loop's turns. The arrays that go with it hold only their rows."""

    first: int
    length: int
    reverse: bool

    @property
    def rows(self) -> range:
        return range(self.length)[:: -1 if self.reverse else 1]


class Turns(Protocol):
    def run(self, span: Span, carry: Arrays, xs: Arrays, ys: Arrays) -> None:
        """Fills in ys, and writes the last carry over the first."""


class PlannedTurns:
    def __init__(self, setting: Setting, plan: Plan, constants: Arrays, repeats: int) -> None:
        """`repeats` is how often the body runs in all, for the loops in it."""
        self._setting, self._plan, self._constants, self._repeats = (
            setting,
            plan,
            constants,
            repeats,
        )

    def run(self, span: Span, carry: Arrays, xs: Arrays, ys: Arrays) -> None:
        space = self._setting.space
        for row in span.rows:
            with space.scratch_scope():
                results = self.turn(span.first + row, carry, [x[row, ...] for x in xs])
                for at, (y, result) in enumerate(zip(ys, results[len(carry) :], strict=True)):
                    require_alike(span.first + row, at, result, y.shape[1:])
                    space.backend.copy(result, y[row, ...])
                self.carry_on(carry, results)

    def turn(self, number: int, carry: Arrays, rows: Sequence[DeviceArray]) -> Arrays:
        """Its results are charged to the step, and none has the memory of the carry."""
        (space, kernels, outer, checks_numerics), plan = self._setting, self._plan
        space.pause()
        inputs = Inputs(plan, space.backend, cast(Any, None))
        arguments = [*carry, *map(self._aligned, rows), *self._constants]
        inputs.resident = dict(zip(plan.program.argument_slots, arguments, strict=True))
        inspector = Inspector(checks_numerics=True, profiles=False) if checks_numerics else None
        execution = executor(plan, space.kind, as_sent=outer.is_as_sent)(
            inputs, InnerWorkspace(space, self._repeats), kernels, inspector
        )
        try:
            execution.advance()
            execution.commit()
            results = execution.tensors(plan.program.keep)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"turn {number}: {error}") from None
        finally:
            execution.clear()
        space.hold(sum([result.nbytes for result in results]))
        return results

    def carry_on(self, carry: Arrays, results: Arrays) -> None:
        for at, (old, new) in enumerate(zip(carry, results, strict=False)):
            if new.shape != old.shape:
                require_same_carry(f"init[{at}]", *[Spec(x.dtype, x.shape) for x in (old, new)])
            self._setting.space.backend.copy(new, old)

    def _aligned(self, rows: DeviceArray) -> DeviceArray:
        """A GPU's kernels read whole vectors, and rely on where a tensor starts."""
        space = self._setting.space
        if space.backend.on_host:
            return rows
        space.backend.copy(rows, aligned := space.scratch(rows.shape, rows.dtype))
        return aligned


def require_alike(turn: int, position: int, result: DeviceArray, shape: Shape) -> None:
    if result.shape != shape:
        raise InvalidArgumentError(
            f"turn {turn} gives ys[{position}] the shape {list(result.shape)}, expected "
            f"{list(shape)} like the other turns; keep one shape, as np.where(mask, x, 0) does"
        )
