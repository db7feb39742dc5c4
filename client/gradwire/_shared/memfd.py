"""Linux's sealed memory files. Conda's builds of Python leave these calls and constants out."""

import ctypes
import os

SEAL_SEAL, SEAL_SHRINK, SEAL_GROW = 1, 2, 4
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _GET_SEALS = 1033, 1034

try:
    import fcntl

    _libc = ctypes.CDLL(None, use_errno=True)
    AVAILABLE = hasattr(_libc, "memfd_create")
except ImportError:
    # Windows, where the client streams.
    AVAILABLE = False


def create() -> int:
    descriptor: int = _libc.memfd_create(b"gradwire", _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def add_seals(descriptor: int, seals: int) -> None:
    fcntl.fcntl(descriptor, _ADD_SEALS, seals)


def seals_of(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, _GET_SEALS)
