"""Functions that are written straight in LLVM, which compiles far more quickly than Numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, codegen

from gradwire_server.cpu.lanes import Lanes


def load(module: Any, *names: str) -> list[int]:
    """Compiles a module for good, and gives the addresses of those functions."""
    module.triple = binding.get_process_triple()
    parsed = binding.parse_assembly(str(module), binding.create_context())
    parsed.verify()
    _engine().add_module(parsed)
    _engine().finalize_object()
    return list(map(_engine().get_function_address, names))


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = numba.config.CPU_FEATURES
    machine = binding.Target.from_default_triple().create_target_machine(
        numba.config.CPU_NAME or binding.get_host_cpu_name(),
        codegen.get_host_cpu_features() if features is None else features,
        jit=True,
    )
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def new_function(module: Any, name: str, shape: Any) -> tuple[Any, Any]:
    """The function, and a builder at its start."""
    function = ir.Function(module, shape, name)
    return function, ir.IRBuilder(function.append_basic_block())


class Variable:
    def __init__(self, first: Lanes) -> None:
        self._first, self._place = first, cgutils.alloca_once_value(first.code, first.raw)

    def get(self) -> Lanes:
        return self._first.wrap(self._first.code.load(self._place))

    def set(self, value: Lanes | int) -> None:
        self._first.code.store(self._first.like(value).raw, self._place)


@contextmanager
def repeat(code: Any, condition: Callable[[], Lanes]) -> Iterator[None]:
    test, body, after = (code.append_basic_block() for _ in range(3))
    code.branch(test)
    code.position_at_end(test)
    code.cbranch(condition().raw, body, after)
    code.position_at_end(body)
    yield
    code.branch(test)
    code.position_at_end(after)
