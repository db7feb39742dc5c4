"""The kernels. Each folder here is one family, found by its presence and listed nowhere else.

Its cpu.py and cuda.py hold what runs on those devices, and its kernels.py what both share. Any of
them may have KERNELS: for each op by name, `kernel(space, *inputs, attrs)` gives the outputs.
Its declarations.py may have OPS that only the compiler's passes make.
"""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any

from gradwire._shared.declarations.op import Op

FAMILIES = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


@cache
def part(family: str, name: str) -> Any:
    return importlib.import_module(f"{__name__}.{family}.{name}")


def compiler_ops() -> dict[str, Op]:
    return {
        op.name: op
        for family in FAMILIES
        if importlib.util.find_spec(f"{__name__}.{family}.declarations")
        for op in part(family, "declarations").OPS
    }


def kernels_of(kind: str) -> dict[str, Callable[..., Any]]:
    """For "cpu" or "cuda". Nothing is compiled yet."""
    kernels = {
        op: kernel
        for family in FAMILIES
        for name in ("kernels", kind)
        if importlib.util.find_spec(f"{__name__}.{family}.{name}")
        for op, kernel in getattr(part(family, name), "KERNELS", {}).items()
    }
    if kind == "cpu":
        # Not at the top, since it loads Numba, which a GPU's server does without.
        from gradwire_server.cpu import kernel_cache

        kernel_cache.read_sources()
    return kernels
