"""Frozen weights in the layouts that kernels want, which are kept with their variables."""

import weakref
from collections.abc import Hashable
from typing import NamedTuple

from gradwire_server.device.interface import Backend, DeviceArray

_MOST_BYTES = 128 << 20


class DerivedMemory:
    """Bounds them all. Like idle buffers, they lie outside the budget."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        # By each array's identity. A finalizer may run at any moment, so there is no lock.
        self._sizes: dict[int, int] = {}

    @classmethod
    def of(cls, backend: Backend) -> "DerivedMemory":
        """A GPU lays a weight out in less time than its host takes to look one up."""
        return cls(min(_MOST_BYTES, backend.memory_limit // 16) if backend.on_host else 0)

    def try_take(self, array: DeviceArray) -> bool:
        """Its room is free again when the array goes."""
        self._sizes[id(array)] = array.nbytes
        if sum(self._sizes.copy().values()) > self.limit:
            del self._sizes[id(array)]
            return False
        weakref.finalize(array, self._sizes.pop, id(array))
        return True


class Derived(NamedTuple):
    """A call's view of one variable's."""

    by_recipe: dict[Hashable, DeviceArray]
    memory: DerivedMemory
