"""Finds the tensors in a call's arguments, and leaves everything else as it is."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from gradwire._shared.structure import rebuilt, walk

_PLAIN = {int, float, bool, str, type(None)}


class TensorFinder(NamedTuple):
    is_tensor: Callable[[Any], bool]
    # The framework's own, for the containers that are registered with it.
    flatten: Callable[[Any], list[Any]]
    map: Callable[[Callable[[Any], Any], Any], Any]

    def replaced(self, replace: Callable[[Any], Any], value: Any) -> Any:
        """A container with no tensor inside stays the same object."""

        def on_leaf(_: object, leaf: Any) -> Any:
            if self.is_tensor(leaf):
                return replace(leaf)
            if _is_plain(leaf) or not any(map(self.is_tensor, self.flatten(leaf))):
                return leaf
            return self.map(lambda x: replace(x) if self.is_tensor(x) else x, leaf)

        return walk(value, on_leaf, _rebuilt_if_changed, _is_plain)

    def tensors(self, value: Any) -> list[Any]:
        found: list[Any] = []

        def note(tensor: Any) -> Any:
            found.append(tensor)
            return tensor

        self.replaced(note, value)
        return found


def _is_plain(value: Any) -> bool:
    """A quick answer for a long list of numbers."""
    items = value if isinstance(value, (tuple, list)) else [value]
    return _PLAIN.issuperset(map(type, items))


def _rebuilt_if_changed(container: Any, items: list[Any]) -> Any:
    old = container.values() if isinstance(container, dict) else container
    return container if all(map(operator.is_, old, items)) else rebuilt(container, items)
