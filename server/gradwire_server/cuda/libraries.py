"""NVIDIA's libraries, called through their C interfaces."""

import ctypes
import threading
from collections.abc import Callable, Mapping
from typing import Any

from gradwire._shared.errors import GradwireError
from gradwire_server.device.interface import DeviceArray

_INT_END = 2**31


class Handles(threading.local):
    """Threads may not share one, since it holds the stream and the workspace."""

    own: ctypes.c_void_p | None = None


class Library:
    """It is loaded on first use, since it is large."""

    def __init__(
        self, title: str, signatures: Mapping[str, tuple[Any, ...]], allocation_failed: int
    ) -> None:
        self.title, self.signatures = title, signatures
        self._allocation_failed = allocation_failed
        self._functions: dict[str, Callable[..., int]] = {}

    def call(self, name: str, *arguments: Any) -> None:
        """An array on the device is passed as its address."""
        types = self.signatures[name]
        if name not in self._functions:
            self._functions[name] = ctypes.CFUNCTYPE(ctypes.c_int, *types)(self.address_of(name))
        if status := self._functions[name](*map(_passed, types, arguments)):
            kind = MemoryError if status == self._allocation_failed else RuntimeError
            raise kind(f"{name} failed with status {status}")

    def address_of(self, name: str) -> int:
        """CuPy finds the library in the same way."""
        from cuda import pathfinder

        try:
            library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(self.title.lower()).abs_path)
        except (RuntimeError, OSError):
            raise GradwireError(
                f"{self.title} does not load; the cuda12 and cuda13 extras bring it"
            ) from None
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def _passed(kind: Any, argument: DeviceArray | int) -> Any:
    # ctypes would drop the high bits.
    if kind is ctypes.c_int and argument >= _INT_END:
        raise GradwireError(f"a size is {argument}, expected under 2^31 on a GPU")
    return argument.data.ptr if hasattr(argument, "data") else argument
