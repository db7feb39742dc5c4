"""Walks nestings of tuples, named tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    if isinstance(structure, tuple):
        items = [map_leaves(function, item) for item in structure]
        return structure._make(items) if hasattr(structure, "_make") else tuple(items)
    if isinstance(structure, list):
        return [map_leaves(function, item) for item in structure]
    if isinstance(structure, dict):
        return {key: map_leaves(function, item) for key, item in structure.items()}
    return function(structure)


def leaves(structure: Any) -> list[Any]:
    found: list[Any] = []
    _collect(structure, found)
    return found


def _collect(structure: Any, found: list[Any]) -> None:
    if isinstance(structure, (tuple, list, dict)):
        for item in structure.values() if isinstance(structure, dict) else structure:
            _collect(item, found)
    else:
        found.append(structure)
