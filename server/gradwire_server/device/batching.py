"""Changes to variables that a GPU launches together, since each launch has a cost of its own."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Batched:
    """A change for `space.commit`, in a step that is in place. Its check has yet to be launched.

    Both functions take a list of the items of changes with one key.
    """

    key: Hashable
    check: Callable[[list[Any]], None]
    write: Callable[[list[Any]], None]
    item: Any

    def __call__(self) -> None:
        self.write([self.item])


def check_all(changes: Iterable[Batched]) -> None:
    for batch in _by_key(changes):
        batch[0].check([change.item for change in batch])


def write_all(changes: Iterable[Callable[[], None]]) -> None:
    """Each is for other variables, so their order does not matter."""
    batched = []
    for change in changes:
        if isinstance(change, Batched):
            batched.append(change)
        else:
            change()
    for batch in _by_key(batched):
        batch[0].write([change.item for change in batch])


def _by_key(changes: Iterable[Batched]) -> Iterable[list[Batched]]:
    batches = defaultdict(list)
    for change in changes:
        batches[change.key].append(change)
    return batches.values()
