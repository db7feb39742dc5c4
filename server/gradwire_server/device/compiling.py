"""Kernels are compiled when they are first needed, on a thread that serves no call."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")

# By kind of device: functions that between them compile every kernel that has been declared.
DECLARED: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)


class Uncompiled(Exception):
    """Ends a step early. It can run again once `compile` has, which may be called twice."""

    def __init__(self, compile: Callable[[], Any]) -> None:
        self.compile = compile


def compiling_here(function: Callable[[], _Result]) -> _Result:
    """For a thread that may wait for the compiler."""
    while True:
        try:
            return function()
        except Uncompiled as missing:
            compile = missing.compile
        compile()
