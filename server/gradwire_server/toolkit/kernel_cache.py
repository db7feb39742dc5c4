"""Numba's cache, keyed on the source of a kernel and of everything that it may inline.

Numba itself looks only at the kernel's own file, and would go on serving an old helper.
"""

import hashlib
import inspect
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from numba.core.caching import FunctionCache, IndexDataCacheFile

from gradwire_server.backends.cache_warning import unwritable_cache_warns

_TOOLKIT = Path(__file__).parent


def attach(compiled: Any, source: Any) -> None:
    """`source` is the function that it is filed under."""
    with unwritable_cache_warns("NUMBA_CACHE_DIR"):
        try:
            compiled._cache = _Cache(source)
        except RuntimeError:
            raise OSError("no folder is writable") from None


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # In the files' names too, so that an index can never lead to an older kernel.
        digest = _digest(Path(inspect.getfile(function)).parent)
        name = f"{self._impl.filename_base}.{digest[:16]}"
        self._cache_file = _FilesByKey(self.cache_path, name, digest)

    def save_overload(self, signature: Any, result: Any) -> None:
        with unwritable_cache_warns("NUMBA_CACHE_DIR"):
            super().save_overload(signature, result)


class _FilesByKey(NamedTuple):
    """Numba numbers a function's files, so two servers could save two signatures as one file."""

    folder: str
    name: str
    stamp: str

    def load(self, key: Any) -> Any:
        return self._files(key).load(key)

    def save(self, key: Any, compiled: Any) -> None:
        self._files(key).save(key, compiled)

    def _files(self, key: Any) -> Any:
        label = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return IndexDataCacheFile(self.folder, f"{self.name}.{label}", self.stamp)


@cache
def _digest(folder: Path) -> str:
    shared = (_TOOLKIT.parent / "ops").glob("cpu*.py")
    sources = sorted({*_TOOLKIT.glob("*.py"), *shared, *folder.glob("*.py")})
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()
