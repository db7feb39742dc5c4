"""A Scan step from its inputs to its outputs: whole, in slices, or a segment at a time."""

from collections.abc import Mapping
from typing import Any

from gradwire._shared.declarations.loops import body_arguments, length_of
from gradwire._shared.declarations.op import Use
from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.bodies import segment_length, source_uses, with_recomputed
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Step
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.loops.turns import (
    Arrays,
    PlannedTurns,
    Setting,
    Span,
    Turns,
    require_alike,
)

# Past this a larger slice is no quicker, and leaves less for other calls.
_MOST_SLICE_BYTES = 256 << 20


def run_loop(
    shared: tuple[Any, ...], step: Step, specs: Mapping[int, Spec], tensors: list[DeviceArray]
) -> Arrays:
    """`shared` makes a Setting. `specs` has the elements of all that the loop reads."""
    setting = Setting(*shared)
    space = setting.space
    use = step.op.use(step.gather(specs), vars(step.attrs))
    _, init, xs, constants, earlier = step.gather(tensors)
    # An earlier step's fault must not pass for the first turn's.
    space.wait()
    length: Any = length_of(use)
    shapes = step.op.sized(use, ())
    carry = [space.output(x.shape, x.dtype, at) for at, x in enumerate(init)]
    for source, target in zip(init, carry, strict=True):
        space.backend.copy(source, target)
    if length and any(None in spec.shape for spec in shapes):
        shapes[len(carry) :] = _shapes_by_values(setting, use, carry, xs, constants)
    rest = [
        space.output(tuple([size or 0 for size in spec.shape]), spec.dtype, at)
        for at, spec in enumerate(shapes)
        if at >= len(carry)
    ]
    if not length:
        pass
    elif use.in_slices:
        _in_slices(setting, use, carry, xs, constants, rest)
    elif use.sources or use.gives_checkpoints:
        _in_segments(setting, use, carry, xs, constants, earlier, rest)
    else:
        _turns_of(setting, use, carry, constants).run(Span(0, length, use.reverse), carry, xs, rest)
    return carry + rest


def _planned(setting: Setting, use: Use, rows: int = 1, may_fuse: bool = True) -> Plan:
    arguments, outer = body_arguments(use, rows), setting.outer
    repeats = may_fuse * _repeats(setting, use) // rows
    plan: Plan = outer.compiler.plan_body(use.body, arguments, outer.is_as_sent, repeats)
    return plan


def _repeats(setting: Setting, use: Use) -> int:
    return setting.space.repeats * (length_of(use) or 0)


def _turns_of(setting: Setting, use: Use, carry: Arrays, constants: Arrays) -> Turns:
    repeats = _repeats(setting, use)
    if setting.space.backend.on_host and not setting.outer.is_as_sent:
        # Not at the top, since they need LLVM, which a GPU's server may lack.
        from gradwire_server.runtime.loops import replayed, scalars

        if scalars.may_pay(use.body.outline(body_arguments(use)).plan, repeats):
            plan = _planned(setting, use, may_fuse=False)
            if (tape := scalars.tape_of(plan)) is not None:
                return scalars.ScalarTurns(setting.space, tape, constants)
        plan = _planned(setting, use)
        if plan.certain and replayed.is_replayable(setting, plan):
            return replayed.ReplayedTurns(setting, plan, constants, carry)
    return PlannedTurns(setting, _planned(setting, use), constants, repeats)


def _shapes_by_values(
    setting: Setting, use: Use, carry: Arrays, xs: Arrays, constants: Arrays
) -> list[Spec]:
    """The first turn tells the shapes of ys, and the others must agree."""
    length: Any = length_of(use)
    row, skipped = length - 1 if use.reverse else 0, int(use.in_slices)
    rows = [x[row : row + 1] if use.in_slices else x[row, ...] for x in xs]
    with setting.space.scratch_scope():
        results = PlannedTurns(setting, _planned(setting, use), constants, 1).turn(row, carry, rows)
        return [Spec(y.dtype, (length, *y.shape[skipped:])) for y in results[len(carry) :]]


def _in_slices(
    setting: Setting, use: Use, carry: Arrays, xs: Arrays, constants: Arrays, ys: Arrays
) -> None:
    space = setting.space
    length: Any = length_of(use)
    row_bytes = max(1, use.body.outline(body_arguments(use)).plan.peak_bytes)
    most_rows = max(1, min(space.room // 3, _MOST_SLICE_BYTES) // row_bytes)
    size = -(-length // -(-length // most_rows))
    for start in range(0, length, size):
        rows = min(size, length - start)
        turns = PlannedTurns(setting, _planned(setting, use, rows), constants, space.repeats)
        with space.scratch_scope():
            results = turns.turn(start, carry, [x[start : start + rows] for x in xs])
            for at, (y, result) in enumerate(zip(ys, results[len(carry) :], strict=True)):
                require_alike(start, at, result, (rows, *y.shape[1:]))
                space.backend.copy(result, y[start : start + rows])
            turns.carry_on(carry, results)


def _in_segments(
    setting: Setting,
    use: Use,
    carry: Arrays,
    xs: Arrays,
    constants: Arrays,
    earlier: Arrays,
    outputs: Arrays,
) -> None:
    length: Any = length_of(use)
    size, remaining = segment_length(length), iter(earlier)
    sources = [
        _Recomputed(setting, part, *([next(remaining) for _ in range(n)] for n in source[2:]))
        for source, part in zip(use.sources, source_uses(use), strict=True)
    ]
    stacked = len(outputs) - len(carry) * use.gives_checkpoints
    turns = _turns_of(setting, with_recomputed(use), carry, constants)
    for start in range(0, length, size)[:: -1 if use.reverse else 1]:
        span = Span(start, min(size, length - start), use.reverse)
        for value, checkpoints in zip(carry, outputs[stacked:], strict=False):
            setting.space.backend.copy(value, checkpoints[start // size, ...])
        rows = [*_within(span, xs), *(x for source in sources for x in source.rows(span))]
        turns.run(span, carry, rows, _within(span, outputs[:stacked]))


def _within(span: Span, arrays: Arrays) -> Arrays:
    return [x[span.first : span.first + span.length] for x in arrays]


class _Recomputed:
    """An earlier loop's ys, one segment at a time."""

    def __init__(
        self, setting: Setting, use: Use, checkpoints: Arrays, xs: Arrays, constants: Arrays
    ) -> None:
        space = self._space = setting.space
        self._size, self._reverse = segment_length(length_of(use) or 0), use.reverse
        self._checkpoints, self._xs = checkpoints, xs
        self._carry = [space.scratch(x.shape[1:], x.dtype) for x in checkpoints]
        results = use.body.infer(body_arguments(use))[len(checkpoints) :]
        self._ys = [space.scratch((self._size, *y.shape), y.dtype) for y in results]
        self._turns = _turns_of(setting, use, self._carry, constants)

    def rows(self, span: Span) -> Arrays:
        for checkpoints, value in zip(self._checkpoints, self._carry, strict=True):
            self._space.backend.copy(checkpoints[span.first // self._size, ...], value)
        ys = [y[: span.length] for y in self._ys]
        self._turns.run(
            span._replace(reverse=self._reverse), self._carry, _within(span, self._xs), ys
        )
        return ys
