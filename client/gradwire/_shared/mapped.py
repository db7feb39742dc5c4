"""Arrays that stay in their file, and take memory only while they are read."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import Array, DType, bytes_of

_BLOCK_BYTES = 16 << 20


class MappedFile(mmap.mmap):
    _path: Path
    _status: os.stat_result

    @classmethod
    def open(cls, path: Path) -> Self:
        with path.open("rb") as file:
            mapped = cls(file.fileno(), 0, access=mmap.ACCESS_READ)
            mapped._path, mapped._status = path.absolute(), os.fstat(file.fileno())
        return mapped

    def array(self, dtype: DType, count: int, offset: int) -> Array:
        """It is read-only."""
        return np.ndarray((count,), dtype, self, offset)

    def release(self) -> None:
        """Gives back the pages that have been read. They come again when they are needed.

        Even a glance needs this, since Linux may map 2 MiB around each byte that is read.
        """
        if hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED)

    def require_unchanged(self) -> None:
        """A file that was deleted, or replaced by another, is still there for its mapping."""
        try:
            now, then = self._path.stat(), self._status
        except OSError:
            return
        is_changed = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
        if is_changed and os.path.samestat(now, then):
            raise InvalidArgumentError(
                f"{os.fspath(self._path)!r} has been written to since it was loaded, and its "
                "weights are read from there; load it again"
            )


def file_of(array: object) -> MappedFile | None:
    base = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, MappedFile) else None


def release(array: Array) -> None:
    if (file := file_of(array)) is not None:
        file.release()


def blocks_of(array: Array) -> Iterator[memoryview]:
    """The bytes of a contiguous array, with only one block of a mapped one in memory at a time."""
    whole = bytes_of(array)
    for start in range(0, len(whole), _BLOCK_BYTES):
        yield whole[start : start + _BLOCK_BYTES]
        release(array)
