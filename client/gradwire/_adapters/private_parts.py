"""Finds what a framework offers no public way to reach, and says so clearly once it has gone.

Each framework has one module that uses this: pytorch/internals.py, tensorflow_modes.py and
jax_effects.py.
"""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any


def find(path: str) -> Any:
    """`path` is `module:attribute`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        raise _unsupported(path, path) from None


@functools.cache
def require_locals(path: str, *names: str) -> None:
    """For a function whose frames are looked for on the stack, where a miss would be silent."""
    known = set(_names_in(inspect.unwrap(find(path)).__code__))
    if missing := [name for name in names if name not in known]:
        raise _unsupported(path, f"{missing[0]} in {path}")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (*code.co_varnames, *code.co_cellvars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _unsupported(path: str, part: str) -> ImportError:
    framework = path.partition(":")[0].partition(".")[0]
    version = getattr(sys.modules.get(framework), "__version__", "as installed")
    return ImportError(
        f"gradwire needs {part.replace(':', '.')}, which {framework} {version} lacks; "
        f"use a newer gradwire, or another version of {framework}"
    )
