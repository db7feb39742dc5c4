"""Walks nestings of tuples, named tuples, lists and dicts."""

import copy
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from gradwire._shared.errors import InvalidArgumentError

# The indices and keys that lead from the top of a nesting to one of its items.
KeyPath: TypeAlias = tuple[Any, ...]

_CONTAINERS = tuple, list, dict


def rebuilt(container: Any, items: list[Any]) -> Any:
    """A container of the same kind, with these items or values."""
    if isinstance(container, dict):
        # A subclass from elsewhere may be frozen, or tracked by its framework.
        other = copy.copy(container) if type(container).__module__ == "collections" else {}
        for key, item in zip(container, items, strict=True):
            other[key] = item
        return other
    if isinstance(container, list):
        return items
    return container._make(items) if hasattr(container, "_make") else tuple(items)


def walk(
    structure: Any,
    on_leaf: Callable[[KeyPath, Any], Any],
    on_container: Callable[[Any, list[Any]], Any] = rebuilt,
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """`on_container` takes a container and the results for its items, and gives its own result.

    `is_leaf` chooses the containers that are not opened.
    """
    try:
        return _walk(structure, (), on_leaf, on_container, is_leaf)
    except RecursionError:
        raise InvalidArgumentError(
            "the tuples, lists and dicts contain themselves, or are nested deeper than Python's "
            f"recursion limit of {sys.getrecursionlimit()} allows"
        ) from None


def map_leaves(
    function: Callable[[Any], Any], structure: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    if not isinstance(structure, _CONTAINERS):
        return function(structure)
    return walk(structure, lambda _, leaf: function(leaf), rebuilt, is_leaf)


def leaves(structure: Any) -> list[Any]:
    if not isinstance(structure, _CONTAINERS):
        return [structure]
    found: list[Any] = []
    walk(structure, lambda _, leaf: found.append(leaf), lambda *_: None)
    return found


def labelled_leaves(name: str, structure: Any) -> dict[str, Any]:
    """Each under the name that reaches it, such as `init[0]['h']`."""
    found: dict[str, Any] = {}

    def note(path: KeyPath, leaf: Any) -> None:
        found[name + "".join([f"[{key!r}]" for key in path])] = leaf

    walk(structure, note, lambda *_: None)
    return found


def with_leaves(structure: Any, values: Iterable[Any]) -> Any:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), structure)


def nested_like(model: Any, values: Iterable[Any]) -> Any:
    """Where it has None, that stays."""
    remaining = iter(values)
    return map_leaves(lambda leaf: None if leaf is None else next(remaining), model)


def matching_leaves(label: str, nesting: Any, name: str, model: Any) -> list[Any]:
    """What stands in `nesting` at each leaf of `model`. Dicts match by key, and lists as tuples."""
    found: list[Any] = []

    def visit(value: Any, like: Any, path: str) -> None:
        if not isinstance(like, _CONTAINERS):
            return found.append(value)
        keys = list(like) if isinstance(like, dict) else range(len(like))
        if isinstance(like, dict):
            fits = isinstance(value, dict) and value.keys() == like.keys()
        else:
            fits = isinstance(value, (tuple, list)) and len(value) == len(like)
        if not fits:
            raise InvalidArgumentError(
                f"{label}{path} is {_outline(value)}, expected {_outline(like)} like {name}{path}"
            )
        for key in keys:
            visit(value[key], like[key], f"{path}[{key!r}]")

    leaves(model)
    visit(nesting, model, "")
    return found


def _outline(value: Any) -> str:
    if isinstance(value, dict):
        return f"a dict with the keys {list(value)!r:.200}"
    kind = type(value).__name__
    return f"a {kind} of {len(value)}" if isinstance(value, _CONTAINERS) else kind


def _walk(value: Any, path: KeyPath, on_leaf: Any, on_container: Any, is_leaf: Any) -> Any:
    if not isinstance(value, _CONTAINERS) or (is_leaf and is_leaf(value)):
        return on_leaf(path, value)
    results = []
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        results.append(_walk(item, (*path, key), on_leaf, on_container, is_leaf))
    return on_container(value, results)
