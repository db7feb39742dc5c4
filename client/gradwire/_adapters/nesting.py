"""Finds the tensors in a call's arguments, and leaves everything else as it is."""

import copy
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import DEEPEST

_PLAIN = {int, float, bool, str, type(None)}


class Walker(NamedTuple):
    is_tensor: Callable[[Any], bool]
    # The framework's own, for the containers that are registered with it.
    flatten: Callable[[Any], list[Any]]
    map: Callable[[Callable[[Any], Any], Any], Any]

    def replaced(self, replace: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
        """A container with no tensor inside stays the same object."""
        if self.is_tensor(value):
            return replace(value)
        if depth > DEEPEST:
            raise InvalidArgumentError(f"remote: a value is nested more than {DEEPEST} deep")
        if not isinstance(value, (tuple, list, dict)):
            if type(value) in _PLAIN or not any(map(self.is_tensor, self.flatten(value))):
                return value
            return self.map(lambda leaf: replace(leaf) if self.is_tensor(leaf) else leaf, value)
        old = list(value.values() if isinstance(value, dict) else value)
        if _PLAIN.issuperset(map(type, old)):
            return value
        new = [self.replaced(replace, item, depth + 1) for item in old]
        return value if all(map(operator.is_, old, new)) else _refilled(value, new)

    def tensors(self, value: Any) -> list[Any]:
        found: list[Any] = []

        def note(tensor: Any) -> Any:
            found.append(tensor)
            return tensor

        self.replaced(note, value)
        return found


def _refilled(container: Any, items: list[Any]) -> Any:
    if isinstance(container, dict):
        # Another subclass may be frozen, or tracked by its framework.
        is_standard = type(container).__module__ == "collections"
        refilled = copy.copy(container) if is_standard else {}
        for key, item in zip(container, items, strict=True):
            refilled[key] = item
        return refilled
    if hasattr(container, "_make"):
        return container._make(items)
    return items if isinstance(container, list) else tuple(items)
