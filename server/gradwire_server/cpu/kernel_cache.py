"""Numba's cache, keyed on the source of a kernel and of everything that it may inline.

Numba itself looks only at the kernel's own file, and would go on serving an old helper. It has no
public way to change that, so this is the one module that uses its private parts.
"""

import ast
import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from gradwire_server.device.cache_warning import unwritable_cache_warns

_OWN_PACKAGES = ("gradwire", "gradwire_server")


def attach(compiled: Any, source: Any) -> None:
    """`source` is the function that it is filed under."""
    _require_private(compiled, "_cache")
    with unwritable_cache_warns("NUMBA_CACHE_DIR"):
        try:
            compiled._cache = _Cache(source)
        except RuntimeError:
            raise OSError("no folder is writable") from None


def read_sources() -> None:
    """Of the modules imported so far, since an upgrade may replace them while the server runs."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _OWN_PACKAGES and getattr(module, "__file__", None):
            _source(name)


def _require_private(owner: object, *names: str) -> None:
    """Setting one that Numba has renamed would do nothing, and might leave an old kernel in use."""
    if missing := [name for name in names if not hasattr(owner, name)]:
        raise ImportError(
            f"gradwire needs {missing[0]} in Numba's cache, which numba {numba.__version__} lacks; "
            "use a newer gradwire, or another version of numba"
        )


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        _require_private(self, "_impl", "_cache_file")
        # In the files' names too, so that an index can never lead to an older kernel.
        digest = _digest(function.__module__)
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
def _digest(module: str) -> str:
    """Of its source and that of all which it imports from gradwire, directly or not."""
    found, unread = {module}, [module]
    while unread:
        new = _imports(unread.pop()) - found
        found |= new
        unread += new
    return hashlib.sha256(b"\0".join(map(_source, sorted(found)))).hexdigest()


@cache
def _imports(module: str) -> frozenset[str]:
    names = set()
    for node in ast.parse(_source(module)).body:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            # A name is either a module, or something that the module before it holds.
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
            names |= {name if name in sys.modules else str(node.module) for name in modules}
    return frozenset(name for name in names if name.partition(".")[0] in _OWN_PACKAGES)


@cache
def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()
