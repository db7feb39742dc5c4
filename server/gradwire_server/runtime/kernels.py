"""Finds the kernel for a step."""

from collections.abc import Callable
from functools import cache
from typing import Any

from gradwire._shared.declarations import OPS
from gradwire_server import ops
from gradwire_server.compiler import references
from gradwire_server.runtime.inspection import KernelSource

EVERY_OP = OPS | ops.compiler_ops() | {references.ONES_LIKE.name: references.ONES_LIKE}


@cache
def unchecked_kernels(kind: str) -> KernelSource:
    table: dict[str, Callable[..., Any]] = ops.kernels_of(kind)
    table[references.ONES_LIKE.name] = references.ones_like
    return lambda key: table[key[0]]
