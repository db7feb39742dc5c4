"""`scan`, as users call it: nestings, Python numbers, and errors in their terms."""

from collections.abc import Callable
from typing import Any

from gradwire._graph import builders, loop_derivatives, rule_kit
from gradwire._graph.inference import Parameter, partial_shape, spec_of
from gradwire._graph.loops import closed_loop, like, row_of
from gradwire._graph.nodes import Expression, Untyped, substituted
from gradwire._graph.operands import has_dtype, to_expression, to_indices, to_tensor
from gradwire._graph.origins import at_callers_line
from gradwire._graph.seeds import noting_fresh_seeds, seed_for_each
from gradwire._shared.declarations.loops import require_same_carry
from gradwire._shared.declarations.spec import require, require_rank
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import labelled_leaves, leaves, matching_leaves, nested_like
from gradwire._shared.tensors import FLOAT64, FLOATS, INT64, INTEGERS

loop_derivatives.register()


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """A loop that runs on the server, as in `jax.lax.scan`. It gives the last carry, and ys.

    `fn(carry, x)` gives the next carry and a `y`. It is called to build one turn, and not for each.
    `x` is a row of `xs`, and `ys` stacks every `y`. All may be nestings, or None. Without `xs`,
    `length` counts the turns, and may be an expression. `reverse` starts at the last row.
    """
    with at_callers_line("scan"):
        first = _tensors("init", init, _as_carry)
        rows = _tensors("xs", xs, to_tensor)
        length = _checked_length(length, rows)
    # A Python number learns its dtype from the first reading of fn, and may pass that on.
    while True:
        turn = _Turn(fn, init, first, xs, rows)
        with at_callers_line("scan"):
            following = turn.next_carry()
            settled = {
                name: rule_kit.typed(to_expression(name, first[name], x.dtype))
                for name, x in following.items()
                if not has_dtype(first[name]) and has_dtype(x)
            }
            widened = {
                name: Untyped(builders.cast(first[name], FLOAT64))
                for name, x in following.items()
                if not has_dtype(first[name]) and x.dtype in FLOATS and first[name].dtype == INT64
            }
        if not settled and not widened:
            break
        first |= widened | settled
    with at_callers_line("scan"):
        results = turn.checked(following)
        ys = list(_tensors("fn's y", turn.y, to_expression).values())
    carry = {turn.carry[name]: to_expression(name, x) for name, x in first.items()}
    stacked = {turn.rows[name]: x for name, x in rows.items()}
    if turn.seeds:
        drawn = {seed: Parameter(spec_of(seed)) for seed in turn.seeds}
        stacked |= {row: seed_for_each(seed, length) for seed, row in drawn.items()}
        both = substituted([*results, *ys], drawn)
        results, ys = both[: len(results)], both[len(results) :]
    last, ys = closed_loop(length, carry, stacked, results, ys, {"reverse": bool(reverse)})
    last = [
        x if has_dtype(like) else Untyped(x) for x, like in zip(last, first.values(), strict=True)
    ]
    given = [y for y in leaves(turn.y) if y is not None]
    ys = [Untyped(x) if isinstance(y, Untyped) else x for x, y in zip(ys, given, strict=True)]
    return nested_like(init, last), nested_like(turn.y, ys)


class _Turn:
    """One reading of the user's function."""

    def __init__(
        self,
        fn: Callable[[Any, Any], Any],
        init: Any,
        first: dict[str, Expression],
        xs: Any,
        rows: dict[str, Expression],
    ) -> None:
        self._init = init
        self.carry = {name: like(x) for name, x in first.items()}
        self.rows = {name: row_of(x) for name, x in rows.items()}
        given = [x if has_dtype(first[name]) else Untyped(x) for name, x in self.carry.items()]
        with noting_fresh_seeds() as self.seeds:
            self._result = fn(nested_like(init, given), nested_like(xs, list(self.rows.values())))

    @property
    def y(self) -> Any:
        return self._result[1]

    def next_carry(self) -> dict[str, Any]:
        if not isinstance(self._result, (tuple, list)) or len(self._result) != 2:
            raise InvalidArgumentError(
                f"fn returned {self._result!r:.100}, expected a pair of the next carry and y; "
                "write `return carry, None` if there is no y"
            )
        values = matching_leaves("fn's carry", self._result[0], "init", self._init)
        found = dict(zip(labelled_leaves("init", self._init), values, strict=True))
        for name in found.keys() - self.carry.keys():
            require(found[name] is None, f"fn's carry for {name}", found[name], "None like init")
        return {name: _as_carry(f"fn's carry for {name}", found[name]) for name in self.carry}

    def checked(self, following: dict[str, Expression]) -> list[Expression]:
        results = []
        for name, parameter in self.carry.items():
            results.append(
                to_expression(f"fn's carry for {name}", following[name], parameter.dtype)
            )
            require_same_carry(name, parameter.spec, spec_of(results[-1]))
        return results


def _tensors(name: str, nesting: Any, convert: Callable[[str, Any], Expression]) -> dict[str, Any]:
    found = labelled_leaves(name, nesting)
    return {label: convert(label, leaf) for label, leaf in found.items() if leaf is not None}


def _as_carry(label: str, value: Any) -> Expression:
    """A number gets 64 bits, until it meets a tensor."""
    if has_dtype(value) or type(value) is bool:
        return to_tensor(label, value)
    if isinstance(value, Untyped):
        return value
    is_float = value.dtype in FLOATS if isinstance(value, Expression) else type(value) is float
    return Untyped(to_expression(label, value, FLOAT64 if is_float else INT64))


def _checked_length(length: Any, rows: dict[str, Expression]) -> Any:
    for name, tensor in rows.items():
        if not partial_shape(tensor):
            raise InvalidArgumentError(
                f"{name} is a scalar, expected a row for each turn; a list is a nesting here, so "
                "make an array of it, and close over what is the same in each turn"
            )
    if length is None:
        require(rows, "length", None, "the number of turns, since there are no xs")
        length = rule_kit.rows(next(iter(rows.values())))
    require(type(length) not in (bool, float), "length", length, "an integer")
    count = to_indices("length", length)
    require(count.dtype in INTEGERS, "length", length, "an integer")
    require_rank("length", spec_of(count), 0)
    for name, tensor in rows.items():
        sizes = partial_shape(tensor)[0], spec_of(count).elements[0]
        if None in sizes:
            wanted = [rule_kit.as_dtype(count, INT64), *[-1] * (rule_kit.rank(tensor) - 1)]
            rows[name] = builders.require_shape(tensor, wanted, label=ascii(name)[1:-1][:200])
        elif sizes[0] != sizes[1]:
            raise InvalidArgumentError(f"{name} has {sizes[0]} rows, expected {sizes[1]}")
    return count
