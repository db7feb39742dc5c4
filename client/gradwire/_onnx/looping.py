"""Loop and Scan, each as a scan whose length is known before its first turn."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression, Node, Placeholder
from gradwire._graph.rule_kit import merge_leading, typed
from gradwire._graph.scanning import scan
from gradwire._onnx.bags import Apply, at_once
from gradwire._onnx.counters import Carried, Counters, tamed
from gradwire._onnx.graph import Graph
from gradwire._onnx.guards import count_of, refused_if
from gradwire._onnx.operators.lists import Listed
from gradwire._onnx.operators.shapes import with_length
from gradwire._onnx.tensors import Tensor, constant, scalar, value_of, vector
from gradwire._onnx.varying import is_on_data
from gradwire._shared.declarations.spec import require, require_axis, shapes_agree
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import map_leaves
from gradwire._shared.tensors import BOOL, INT64, INTEGERS

# Builds the body on these inputs. The number of the turn decides what it draws.
Body = Callable[[Sequence[Tensor], Expression], list[Tensor]]

# Exporters give a `while` the greatest int32 or int64 for its trip count.
_NO_COUNT = 2**31 - 1
_KEEPS_SHAPE = "a loop's state keeps its shape, so start it at its full size"
_ENDS_ON_DATA = (
    "its end depends on values that it computes, and it has no trip count, expected a count that "
    "is known when it starts; give it a greatest count, as in `for _ in range(100):` with a `break`"
)


class _State:
    """What a body takes from each turn to the next."""

    def __init__(self, graph: Graph, starts: Sequence[Tensor], inputs: int, outputs: int) -> None:
        """It begins at those positions among the body's inputs and outputs."""
        self.names, self._starts = list(graph.inputs)[inputs:][: len(starts)], starts
        passed = graph.passed_on(inputs, outputs, len(starts))
        # A value that the body only hands on is not carried, so that a constant stays known.
        changed = [place for place, name in enumerate(self.names) if name not in passed]
        self._lists = [place for place in changed if isinstance(starts[place], Listed)]
        self.places = [place for place in changed if place not in self._lists]
        # A function's Python integer would otherwise take its dtype from the first turn.
        self.start = [typed(starts[place].plain) for place in self.places]
        # For each carried value, the axes whose lengths after a turn depend on data.
        self._unsure: list[list[int]] = [[] for _ in self.places]

    def inputs(self, carry: Sequence[Expression]) -> list[Tensor]:
        found = dict(zip(self.places, map(Tensor, carry), strict=True))
        found |= {place: Listed([], (self, place)) for place in self._lists}
        return [found.get(place, x) for place, x in enumerate(self._starts)]

    def carry(self, outputs: Sequence[Tensor]) -> list[Expression]:
        for place in self.places:
            old, new = self._starts[place], outputs[place]
            if old.dtype != new.dtype or not shapes_agree(old.shape, new.shape):
                raise InvalidArgumentError(
                    f"its body makes {self.names[place]!r:.100} {new.dtype.name}{list(new.shape)}, "
                    f"expected {old.dtype.name}{list(old.shape)} as at the start; {_KEEPS_SHAPE}"
                )
        return [outputs[place].plain for place in self.places]

    def guarded(self, before: Sequence[Expression], after: Sequence[Expression], rest: Any) -> Any:
        """`after` and `rest`, from a turn that fails if data has changed the shape of its state.

        The scan checks that too, but knows no names, and does not run for a shape that is known.
        """
        results = after, rest
        for at, (old, new) in enumerate(zip(map(Tensor, before), map(Tensor, after), strict=True)):
            if None not in new.shape or not is_on_data(vector(new.dims)):
                continue
            self._unsure[at] = [axis for axis, size in enumerate(new.shape) if size is None]
            differs = count_of(vector(old.dims) != vector(new.dims)) > 0
            name = self.names[self.places[at]]
            message = f"its body changes the shape of {name!a:.100}, expected none; {_KEEPS_SHAPE}"
            results = map_leaves(partial(refused_if, differs, message), results)
        return results

    def once_checked(self, last: Sequence[Expression], turns: Expression) -> list[Expression]:
        """A length that the turns check is not known before they have run."""
        found = []
        for x, axes in zip(map(Tensor, last), self._unsure, strict=True):
            sizes = [n + ops.minimum(turns, 0) if i in axes else n for i, n in enumerate(x.dims)]
            found.append(ops.reshape(x.stored, vector(sizes)) if axes else x.stored)
        return found

    def appended(self, outputs: Sequence[Tensor]) -> list[list[Expression]]:
        """For each list, the items of one turn along a first axis, if it adds any."""
        found = []
        for place in self._lists:
            items = outputs[place]
            if not isinstance(items, Listed) or items.earlier != (self, place):
                raise InvalidArgumentError(
                    f"its body replaces the sequence {self.names[place]!r:.100}, expected it only "
                    "to append"
                )
            runs = [x.plain for x in items.runs]
            found.append([ops.concat_v2(runs, 0)] if runs[1:] else runs)
        return found

    def results(
        self, carry: Sequence[Expression], appended: Sequence[Sequence[Expression]]
    ) -> list[Tensor]:
        found = self.inputs(carry)
        for place, runs in zip(self._lists, appended, strict=True):
            start: Any = self._starts[place]
            found[place] = start.followed_by([Tensor(merge_leading(x, 2)) for x in runs])
        return found


class Loop:
    def __init__(
        self, graph: Graph, body: Body, inputs: Sequence[Tensor | None], outputs: int
    ) -> None:
        self._most, self._starts_if = [*inputs, None, None][:2]
        starts = _all_given(inputs[2:])
        _require_counts(graph, 2 + len(starts), 1 + max(outputs, len(starts)))
        self._graph, self._body, self._state = graph, body, _State(graph, starts, 2, 1)
        self._carried = len(starts)

    def results(self, apply: Apply, outside: Mapping[str, Tensor]) -> list[Tensor]:
        state, turn = self._state, Placeholder(INT64, [])
        probes = [Placeholder(x.dtype, Tensor(x).shape) for x in state.start]
        goes_on, after, _ = self._turn(turn, probes)
        carried: dict[Node, Carried] = {turn: Carried(scalar(0), turn + 1)}
        carried |= zip(probes, map(Carried, state.start, after), strict=True)
        counters = Counters(carried, goes_on)
        count, is_exact = self._count(counters)
        if not is_exact:
            count = self._counted_by_running(count)
        elif all(x in counters.steps for x in probes):
            steps = [counters.steps[x] for x in probes]
            if (found := self._at_once(count, steps, apply, outside)) is not None:
                return found

        def step(carry: Any, _: None) -> tuple[Any, Any]:
            after, given = state.guarded(carry[1], *self._turn(*carry)[1:])
            return (carry[0] + 1, after), given

        (turns, last), (appended, stacked) = scan(
            step, (scalar(0), state.start), None, length=_length(count)
        )
        return [*state.results(state.once_checked(last, turns), appended), *map(Tensor, stacked)]

    def _first_inputs(self, turn: Expression) -> list[Tensor]:
        """The turn, and the condition, which holds in any turn that runs."""
        shapes = [[1] * (x.shape == (1,)) for x in self._graph.inputs.values()]
        turn = ops.reshape(turn, vector([1])) if shapes[0] else turn
        return [Tensor(turn), Tensor(constant(np.ones(shapes[1], BOOL)))]

    def _turn(
        self, turn: Expression, carry: Sequence[Expression]
    ) -> tuple[Expression, list[Expression], Any]:
        """Whether another follows, the next state, and what this one gives to lists and stacks."""
        state = self._state
        goes_on, *outputs = self._body([*self._first_inputs(turn), *state.inputs(carry)], turn)
        given = state.appended(outputs), [x.plain for x in outputs[self._carried :]]
        return _flag("the condition of its body", goes_on), state.carry(outputs), given

    def _count(self, counters: Counters) -> tuple[Expression, bool]:
        """The most turns, and whether it takes them all."""
        counts, flags, is_exact = counters.limits()
        if (most := self._most) is not None:
            require(most.dtype in INTEGERS, "the dtype of M", most.dtype.name, "int64")
            counts.append(tamed(most.plain))
        counts = [x for x in counts if (value_of(x) or 0) < _NO_COUNT]
        starts = None if self._starts_if is None else _flag("cond", self._starts_if)
        if any(value_of(x) is False for x in (*flags, starts)):
            counts.append(scalar(1))
        if not counts:
            raise InvalidArgumentError(_ENDS_ON_DATA)
        count = ops.maximum(reduce(ops.minimum, counts), 0)
        for flag in flags:
            count = ops.select_v2(flag, count, ops.minimum(count, 1))
        if starts is not None and not value_of(starts):
            count = ops.select_v2(starts, count, 0)
        return count, is_exact

    def _counted_by_running(self, most: Expression) -> Expression:
        """A first pass, which no gradient goes through, finds the turn that ends the loop.

        From there on it repeats that turn, so it computes nothing that the Loop itself would not.
        """

        def step(carry: Any, _: None) -> tuple[Any, None]:
            turn, before = carry
            goes_on, after = self._turn(turn, before)[:2]
            kept = [ops.select_v2(goes_on, *pair) for pair in zip(after, before, strict=True)]
            return (turn + ops.cast(goes_on, INT64), kept), None

        (last, _), _ = scan(step, (scalar(0), self._state.start), None, length=_length(most))
        return ops.minimum(last + 1, most)

    def _at_once(
        self, count: Expression, steps: list[int], apply: Apply, outside: Mapping[str, Tensor]
    ) -> list[Tensor] | None:
        state, names = self._state, list(self._graph.inputs)
        turn, holds = self._first_inputs(scalar(0))
        inputs = dict(zip(names, [turn, holds, *state.inputs(state.start)], strict=True))
        growth = {names[0]: 1} | {names[2 + i]: n for i, n in zip(state.places, steps, strict=True)}
        if (found := at_once(self._graph, inputs, growth, count, apply, outside)) is None:
            return None
        last = [x + ops.cast(count * n, x.dtype) for x, n in zip(state.start, steps, strict=True)]
        appended = [[ops.expand_dims(x, 0) for x in runs] for runs in state.appended(found[1:])]
        return [*state.results(last, appended), *found[1 + self._carried :]]


def scanned(
    graph: Graph,
    body: Body,
    inputs: Sequence[Tensor | None],
    outputs: int,
    *,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    given, count = _all_given(inputs), num_scan_inputs
    require(0 < count <= len(given), "num_scan_inputs", count, f"1 to {len(given)}")
    starts, sources = given[:-count], given[-count:]
    _require_counts(graph, len(given), max(outputs, len(starts)))
    state, stacks = _State(graph, starts, 0, 0), len(graph.outputs) - len(starts)
    axes = _one_each("scan_input_axes", scan_input_axes, count)
    axes = [
        require_axis("one of scan_input_axes", n, x.rank)
        for n, x in zip(axes, sources, strict=True)
    ]
    backward = _directions("scan_input_directions", scan_input_directions, count)
    places = _one_each("scan_output_axes", scan_output_axes, stacks)
    prepends = _directions("scan_output_directions", scan_output_directions, stacks)
    # Where the first input is read backward, the scan itself runs so, which spares copies.
    reverse, length, xs = backward[0], sources[0].dims[axes[0]], []
    for x, axis, is_backward in zip(sources, axes, backward, strict=True):
        x = with_length(x, axis, length, "a scanned input")
        rows = x.arranged([axis, *(other for other in range(x.rank) if other != axis)])
        xs.append(rows if is_backward == reverse else rows[::-1])

    def step(carry: Any, rows: list[Expression]) -> tuple[Any, list[Expression]]:
        turn, before = carry
        found = body([*state.inputs(before), *map(Tensor, rows)], turn)
        given = [x.plain for x in found[len(starts) :]]
        after, given = state.guarded(before, state.carry(found), given)
        return (turn + 1, after), given

    (turns, last), ys = scan(step, (scalar(0), state.start), xs, reverse=reverse)
    results = state.results(state.once_checked(last, turns), [])
    for y, axis, is_prepended in zip(map(Tensor, ys), places, prepends, strict=True):
        axis = require_axis("one of scan_output_axes", axis, y.rank)
        stored = y.stored if is_prepended == reverse else y.stored[::-1]
        results.append(Tensor(stored, [axis, *(n for n in range(y.rank) if n != axis)]))
    return results


def scanned_by_example(
    graph: Graph,
    body: Body,
    inputs: Sequence[Tensor | None],
    outputs: int,
    *,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Tensor]:
    """The Scan of opset 8, whose every tensor has a batch in front."""
    require(inputs[0] is None, "sequence_lens", "given", "none; export in opset 9 or later")

    def example(number: Expression, rows: list[Expression]) -> tuple[Expression, list[Expression]]:
        found = scanned(
            graph,
            lambda given, turn: body(given, number * _NO_COUNT + turn),
            [*map(Tensor, rows)],
            outputs,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        return number + 1, [x.plain for x in found]

    return [*map(Tensor, scan(example, scalar(0), [x.plain for x in _all_given(inputs[1:])])[1])]


def _all_given(inputs: Sequence[Tensor | None]) -> list[Tensor]:
    require(all(inputs), "one of its inputs", "left out", "a tensor")
    return list(filter(None, inputs))


def _require_counts(graph: Graph, inputs: int, outputs: int) -> None:
    came = len(graph.inputs), len(graph.outputs)
    label = "the count of its body's inputs and outputs"
    require(came == (inputs, outputs), label, came, str((inputs, outputs)))


def _one_each(name: str, given: Sequence[int], count: int) -> list[int]:
    require(len(given) in (0, count), f"the length of {name}", len(given), str(count))
    return list(given) or [0] * count


def _directions(name: str, given: Sequence[int], count: int) -> list[bool]:
    require(set(given) <= {0, 1}, name, given, "0 or 1 for each")
    return [*map(bool, _one_each(name, given, count))]


def _flag(name: str, x: Tensor) -> Expression:
    require(x.dtype == BOOL, f"the dtype of {name}", x.dtype.name, "bool")
    return Tensor(ops.reshape(x.plain, vector([]))).stored


def _length(count: Expression) -> Any:
    return count if (known := value_of(count)) is None else known
