"""`vmap`, as users call it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._graph import builders, rule_kit
from gradwire._graph.batching import batched, building_for_one_of
from gradwire._graph.batching_rules import Mapped, Value, for_each, moved
from gradwire._graph.inference import partial_shape
from gradwire._graph.loops import row_of
from gradwire._graph.nodes import Expression, Kept
from gradwire._graph.operands import to_expression, to_tensor
from gradwire._graph.origins import at_callers_line
from gradwire._graph.seeds import noting_fresh_seeds, seed_for_each
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import (
    labelled_leaves,
    leaves,
    map_leaves,
    matching_leaves,
    nested_like,
    with_leaves,
)


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`fn` for a batch, where it was written for one example, as in JAX.

    `in_axes` is the axis that holds the examples, or None for an argument that all share. It is one
    for all arguments, or a tuple with one for each, which may be nested like that argument. Keyword
    arguments have their examples first. `out_axes` says in the same way where the results get
    theirs, with None for one that is the same for all.
    """

    @functools.wraps(fn)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        with at_callers_line("vmap"):
            found = labelled_leaves("args", args) | labelled_leaves("kwargs", kwargs)
            axes = _axes_of_leaves("in_axes", in_axes, "args", args) + [0] * len(leaves(kwargs))
            batches = {
                label: _examples_first(label, leaf, axis)
                for (label, leaf), axis in zip(found.items(), axes, strict=True)
                if axis is not None and leaf is not None
            }
            size = _common_size(batches)
            examples = {label: row_of(batch) for label, batch in batches.items()}
            given = [examples[x] if x in examples else _shared(x, found[x]) for x in found]
        args, kwargs = with_leaves((args, kwargs), given)
        with noting_fresh_seeds() as seeds, building_for_one_of(size):
            result = fn(*args, **kwargs)
        with at_callers_line("vmap"):
            returned = labelled_leaves("fn's result", result)
            outputs = {k: to_expression(k, x) for k, x in returned.items() if x is not None}
            places = _axes_of_leaves("out_axes", out_axes, "fn's result", result)
        replaced: dict[Expression, Mapped] = {examples[x]: Mapped(batches[x]) for x in batches}
        replaced |= {seed: Mapped(seed_for_each(seed, size)) for seed in seeds}
        values = dict(zip(outputs, batched([*outputs.values()], replaced, size), strict=True))
        with at_callers_line("vmap"):
            results = {
                label: _examples_at(label, values[label], axis, size)
                for label, axis in zip(returned, places, strict=True)
                if label in values
            }
        kept = [Kept(x) if isinstance(returned[label], Kept) else x for label, x in results.items()]
        return nested_like(result, kept)

    return mapped


def _axes_of_leaves(name: str, given: Any, owner: str, nesting: Any) -> list[Any]:
    axes = []
    parts = matching_leaves(owner, nesting, name, given)
    for (label, axis), part in zip(labelled_leaves(name, given).items(), parts, strict=True):
        is_axis = axis is None or type(axis) is int or isinstance(axis, np.integer)
        require(is_axis, label, axis, "an integer or None")
        axes.append((part, axis))
    # A dict's keys may come in another order than those of its axes.
    nested = with_leaves(given, [map_leaves(lambda _, x=x: x, part) for part, x in axes])  # type: ignore[misc]
    return matching_leaves(name, nested, owner, nesting)


def _examples_first(label: str, value: Any, axis: int) -> Expression:
    tensor = to_tensor(label, value)
    if not (rank := rule_kit.rank(tensor)):
        raise InvalidArgumentError(
            f"{label} is a scalar, expected an axis of examples; give None in in_axes for what all "
            "share, and make an array of a list, which is a nesting here"
        )
    return moved(tensor, require_axis(f"the axis for {label}", int(axis), rank), 0)


def _examples_at(label: str, value: Value, axis: int | None, size: Any) -> Expression:
    if axis is not None:
        whole = for_each(value, size)
        if axis == 0:
            return whole
        rank = rule_kit.rank(whole)
        return moved(whole, 0, require_axis(f"the axis for {label}", int(axis), rank))
    if isinstance(value, Mapped):
        raise InvalidArgumentError(
            f"{label} differs by example, expected an axis for it in out_axes, and not None"
        )
    return value


def _shared(label: str, value: Any) -> Any:
    """An array becomes an expression, so that `fn` can take a gradient by it."""
    return to_tensor(label, value) if isinstance(value, (np.ndarray, np.floating)) else value


def _common_size(batches: dict[str, Expression]) -> Any:
    """A batch of one must not pass for more by a broadcast."""
    if not batches:
        raise InvalidArgumentError("no argument has an axis of examples, expected one or more")
    lengths = {label: partial_shape(batch)[0] for label, batch in batches.items()}
    first = next((label for label, n in lengths.items() if n is not None), next(iter(lengths)))
    size = rule_kit.rows(batches[first])
    for label, batch in batches.items():
        if lengths[label] is None and label != first:
            wanted = [size, *[-1] * (rule_kit.rank(batch) - 1)]
            batches[label] = builders.require_shape(batch, wanted, label=ascii(label)[1:-1][:200])
        elif lengths[label] != lengths[first]:
            raise InvalidArgumentError(
                f"{label} has {lengths[label]} examples, expected {size} like {first}"
            )
    return size
