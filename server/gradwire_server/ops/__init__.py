"""The ops. Each folder here is one family, found by its presence and listed nowhere else."""

import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gradwire_server.ops.contract import Op

FAMILIES = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def family_module(family: str, name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{family}.{name}")


OPS: dict[str, Op] = {
    op.name: op for family in FAMILIES for op in family_module(family, "checks").OPS
}


def load_kernels(kind: str) -> dict[str, Callable[..., Any]]:
    """Each op's kernel for "cpu" or "cuda". Importing a CPU module compiles its kernels."""
    return {
        op.name: getattr(family_module(family, kind), op.kernel)
        for family in FAMILIES
        for op in family_module(family, "checks").OPS
    }
