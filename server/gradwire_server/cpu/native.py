"""Functions that are written straight in LLVM, which compiles far more quickly than Numba."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import binding, ir
from numba.core import cgutils

from gradwire_server.cpu.lanes import Lanes
from gradwire_server.device import binary_cache
from gradwire_server.device.cache_warning import unwritable_cache_warns

# Read now, since an upgrade may replace the file while the server runs.
_SOURCE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


class MachineCode:
    """A compiled module. Its functions last as long as this does."""

    def __init__(self, module: Any) -> None:
        module.triple = binding.get_process_triple()
        text, machine = str(module), _target_machine()
        path = binary_cache.path_for(_cache_folder(), text, _compiler())
        if (binary := binary_cache.load(path)) is None:
            binary = _compile(text, machine)
            with unwritable_cache_warns("NUMBA_CACHE_DIR"):
                binary_cache.store(path, binary)
        nothing = binding.parse_assembly("", binding.create_context())
        self._engine = binding.create_mcjit_compiler(nothing, machine)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(binary))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def _compile(text: str, machine: Any) -> bytes:
    parsed = binding.parse_assembly(text, binding.create_context())
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    # Loops are written as they should run, so they need only their variables in registers.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(
        parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
    )
    return bytes(machine.emit_object(parsed))


def _cache_folder() -> Path:
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, "generated")
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "gradwire", "kernels")


@cache
def _compiler() -> tuple[object, ...]:
    """All that decides a module's machine code, besides its text."""
    return _cpu_name(), features(), llvmlite.__version__, _SOURCE


def _cpu_name() -> str:
    return str(numba.config.CPU_NAME or binding.get_host_cpu_name())


def _target_machine() -> Any:
    """A new one, since an engine owns its machine."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(
        _cpu_name(), features(), jit=True
    )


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


class Local:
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
    index = Local(start)
    with repeat(start.code, lambda: index.get() < stop):
        yield (at := index.get())
        index.set(at + step)
