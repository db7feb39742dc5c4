"""A Scan step from its inputs to its outputs: whole, in slices, or a segment at a time."""

from collections.abc import Mapping
from typing import Any

from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.bodies import segment_length
from gradwire_server.compiler.program import Step
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.loops.prepared import PreparedLoop
from gradwire_server.runtime.loops.turns import Arrays, Setting, Span, require_alike

# Past this a larger slice is no quicker, and leaves less for other calls.
_MOST_SLICE_BYTES = 256 << 20


def run_loop(
    shared: tuple[Any, ...], step: Step, specs: Mapping[int, Spec], tensors: list[DeviceArray]
) -> Arrays:
    """`shared` makes a Setting. `specs` has the elements of all that the loop reads."""
    setting = Setting(*shared)
    space, loop = setting.space, _prepared(setting, step, specs)
    _, init, xs, constants, earlier = step.gather(tensors)
    # An earlier step's fault must not pass for the first turn's.
    space.wait()
    carry = [space.output(x.shape, x.dtype, at) for at, x in enumerate(init)]
    for source, target in zip(init, carry, strict=True):
        space.backend.copy(source, target)
    rows, length = loop.ys, loop.length
    if length and any(None in row.shape for row in rows):
        rows = _first_rows(setting, loop, carry, xs, constants)
    stacked = [(y.dtype, (length, *[size or 0 for size in y.shape])) for y in rows]
    if loop.use.gives_checkpoints:
        stacked += [(x.dtype, (-(-length // segment_length(length)), *x.shape)) for x in init]
    rest = [space.output(shape, dtype, at) for at, (dtype, shape) in enumerate(stacked, len(init))]
    if not length:
        pass
    elif loop.use.in_slices:
        _in_slices(setting, loop, carry, xs, constants, rest)
    elif loop.sources or loop.use.gives_checkpoints:
        _in_segments(setting, loop, carry, xs, constants, earlier, rest)
    else:
        span = Span(0, length, loop.use.reverse)
        loop.quickest(setting, carry, constants).run(span, carry, xs, rest)
    return carry + rest


def _prepared(setting: Setting, step: Step, specs: Mapping[int, Spec]) -> PreparedLoop:
    given, loops = (specs, setting.space.repeats), setting.outer.loops
    if (known := loops.get(step)) is None or known[0] != given:
        use = step.op.use(step.gather(specs), vars(step.attrs))
        # The planner has not seen the elements that only the run has read.
        step.op.sized(use, ())
        known = loops[step] = given, PreparedLoop(use, setting.outer, setting.space.repeats)
    loop: PreparedLoop = known[1]
    return loop


def _first_rows(
    setting: Setting, loop: PreparedLoop, carry: Arrays, xs: Arrays, constants: Arrays
) -> list[Spec]:
    """The first turn tells the shapes of ys, and the others must agree."""
    row, in_slices = loop.length - 1 if loop.use.reverse else 0, loop.use.in_slices
    rows = [x[row : row + 1] if in_slices else x[row, ...] for x in xs]
    with setting.space.scratch_scope():
        results = loop.planned(setting, constants).turn(row, carry, rows)
        return [Spec(y.dtype, y.shape[in_slices:]) for y in results[len(carry) :]]


def _in_slices(
    setting: Setting, loop: PreparedLoop, carry: Arrays, xs: Arrays, constants: Arrays, ys: Arrays
) -> None:
    space, length = setting.space, loop.length
    most_rows = max(1, min(space.room // 3, _MOST_SLICE_BYTES) // max(1, loop.outline.peak_bytes))
    size = -(-length // -(-length // most_rows))
    for start in range(0, length, size):
        rows = min(size, length - start)
        turns = loop.planned(setting, constants, rows)
        with space.scratch_scope():
            results = turns.turn(start, carry, [x[start : start + rows] for x in xs])
            for at, (y, result) in enumerate(zip(ys, results[len(carry) :], strict=True)):
                require_alike(start, at, result, (rows, *y.shape[1:]))
                space.backend.copy(result, y[start : start + rows])
            turns.carry_on(carry, results)


def _in_segments(
    setting: Setting,
    loop: PreparedLoop,
    carry: Arrays,
    xs: Arrays,
    constants: Arrays,
    earlier: Arrays,
    outputs: Arrays,
) -> None:
    use, size, remaining = loop.use, segment_length(loop.length), iter(earlier)
    sources = [
        _Recomputed(setting, own, *source.taken_from(remaining))
        for source, own in zip(use.sources, loop.sources, strict=True)
    ]
    turns, stacked = loop.quickest(setting, carry, constants), len(loop.ys)
    for start in range(0, loop.length, size)[:: -1 if use.reverse else 1]:
        span = Span(start, min(size, loop.length - start), use.reverse)
        for value, checkpoints in zip(carry, outputs[stacked:], strict=False):
            setting.space.backend.copy(value, checkpoints[start // size, ...])
        rows = [*_within(span, xs), *(x for source in sources for x in source.rows(span))]
        turns.run(span, carry, rows, _within(span, outputs[:stacked]))


def _within(span: Span, arrays: Arrays) -> Arrays:
    return [x[span.first : span.first + span.length] for x in arrays]


class _Recomputed:
    """An earlier loop's ys, one segment at a time."""

    def __init__(
        self,
        setting: Setting,
        loop: PreparedLoop,
        checkpoints: Arrays,
        xs: Arrays,
        constants: Arrays,
    ) -> None:
        space = self._space = setting.space
        self._size, self._reverse = segment_length(loop.length), loop.use.reverse
        self._checkpoints, self._xs = checkpoints, xs
        self._carry = [space.scratch(x.shape[1:], x.dtype) for x in checkpoints]
        self._ys = [space.scratch((self._size, *y.dims), y.dtype) for y in loop.ys]
        self._turns = loop.quickest(setting, self._carry, constants)

    def rows(self, span: Span) -> Arrays:
        for checkpoints, value in zip(self._checkpoints, self._carry, strict=True):
            self._space.backend.copy(checkpoints[span.first // self._size, ...], value)
        ys, xs = [y[: span.length] for y in self._ys], _within(span, self._xs)
        self._turns.run(span._replace(reverse=self._reverse), self._carry, xs, ys)
        return ys
