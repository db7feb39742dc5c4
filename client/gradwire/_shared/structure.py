"""Walks nestings of tuples, named tuples, lists and dicts."""

import sys
from collections.abc import Callable
from typing import Any

from gradwire._shared.errors import InvalidArgumentError

# Deeper than any real arguments, and ends the walk down one that contains itself.
DEEPEST = 32


def map_leaves(function: Callable[[Any], Any], structure: Any, whole: type | None = None) -> Any:
    """A tuple of the type `whole` counts as one leaf."""
    try:
        return _mapped(function, structure, whole)
    except RecursionError:
        raise InvalidArgumentError(
            "the tuples, lists and dicts contain themselves, or are nested deeper than Python's "
            f"recursion limit of {sys.getrecursionlimit()} allows"
        ) from None


def leaves(structure: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, structure)
    return found


def _mapped(function: Callable[[Any], Any], structure: Any, whole: type | None) -> Any:
    if isinstance(structure, tuple) and type(structure) is not whole:
        items = [_mapped(function, item, whole) for item in structure]
        return structure._make(items) if hasattr(structure, "_make") else tuple(items)
    if isinstance(structure, list):
        return [_mapped(function, item, whole) for item in structure]
    if isinstance(structure, dict):
        return {key: _mapped(function, item, whole) for key, item in structure.items()}
    return function(structure)
