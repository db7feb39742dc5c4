"""Functions that are written straight in LLVM, which compiles far more quickly than Numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils

from gradwire_server.cpu.lanes import Lanes


class MachineCode:
    """A compiled module. Its functions last as long as this does."""

    def __init__(self, module: Any) -> None:
        module.triple = binding.get_process_triple()
        parsed = binding.parse_assembly(str(module), binding.create_context())
        parsed.verify()
        machine = _target_machine()
        # Loops are written as they should run, so they need only their variables in registers.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(parsed, _pass_builder())
        self._engine = binding.create_mcjit_compiler(parsed, machine)
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def _target_machine() -> Any:
    """A new one, since an engine owns its machine."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(
        numba.config.CPU_NAME or binding.get_host_cpu_name(), features(), jit=True
    )


def _pass_builder() -> Any:
    return binding.create_pass_builder(_shared_machine(), binding.create_pipeline_tuning_options())


_shared_machine = cache(_target_machine)


@cache
def features() -> str:
    """The CPU's, as LLVM names them: "+avx2,+fma" and so on."""
    chosen = numba.config.CPU_FEATURES
    return host_features() if chosen is None else str(chosen)


def host_features() -> str:
    """As Numba finds them, where NUMBA_CPU_FEATURES does not choose."""
    try:
        found = binding.get_host_cpu_features()
    except RuntimeError:
        return ""
    if not numba.config.ENABLE_AVX:
        found.update({name: False for name in found if name.startswith("avx")})
    return str(found.flatten())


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


@contextmanager
def count(start: Lanes, stop: Lanes | int, step: Lanes | int = 1) -> Iterator[Lanes]:
    """A loop over range(start, stop, step), for a positive step."""
    index = Variable(start)
    with repeat(start.code, lambda: index.get() < stop):
        yield (at := index.get())
        index.set(at + step)
