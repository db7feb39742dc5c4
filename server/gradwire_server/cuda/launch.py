"""The one way to start a CUDA kernel. CUDA itself checks none of a launch's arguments."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from gradwire._shared.declarations.spec import MAX_RANK
from gradwire._shared.tensors import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    DType,
    compute_dtype,
)
from gradwire_server.cuda import nvrtc
from gradwire_server.cuda.errors import translated
from gradwire_server.cuda.thread import THREAD, may_launch
from gradwire_server.device.compiling import DECLARED, Uncompiled
from gradwire_server.device.interface import DeviceArray

BLOCK = 256
WARP = 32
PACK_BYTES = 16
_MOST_BLOCKS = 2**31 - 1
C_NAMES = {
    FLOAT32: "float",
    FLOAT64: "double",
    FLOAT16: "Half",
    BFLOAT16: "BFloat16",
    INT32: "int",
    INT64: "i64",
    BOOL: "Flag",
}
# By size: the dtype that stands for all others in a kernel that only moves elements.
WORDS = {1: BOOL, 2: FLOAT16, 4: INT32, 8: INT64}
# As in common.cuh.
_AXES = np.dtype([("at", INT64, MAX_RANK)])
_C_TYPES = {name: dtype for dtype, name in C_NAMES.items()} | {"bool": BOOL, "Axes": _AXES}
_KERNEL = re.compile(r'extern "C" __global__ void (\w+)\(([^)]*)\)')
_PARAMETER = re.compile(r"\s*(?:const )?(\w+)(\*?)(?: __restrict__)? (\w+)\s*")

# Every source file that an imported cuda.py has named.
SOURCES: list["Kernels"] = []


class _Parameter(NamedTuple):
    name: str
    dtype: DType
    is_pointer: bool


class Kernels:
    """The kernels of one .cu file, for each dtype that its `T` stands for."""

    def __init__(
        self,
        beside: str,
        dtypes: Iterable[DType],
        name: str = "kernels.cu",
        generated: Callable[[DType], str] = lambda dtype: "",
        is_declared: bool = True,
    ) -> None:
        """`generated` gives source that follows the file's. Only declared ones are precompiled."""
        self.path = Path(beside).with_name(name)
        self.dtypes = tuple(dtypes)
        self._generated = generated
        self._functions: dict[DType, dict[str, tuple[Any, list[_Parameter]]]] = {}
        if is_declared:
            SOURCES.append(self)
            DECLARED["cuda"] += [partial(self.compile, dtype) for dtype in self.dtypes]

    def source(self, dtype: DType) -> str:
        common = Path(__file__).with_name("common.cuh").read_text()
        own = f'#line 1 "{self.path.name}"\n{self.path.read_text()}{self._generated(dtype)}'
        return f"#define T {C_NAMES[dtype]}\n{common}\n{own}"

    def compile(self, dtype: DType) -> None:
        if dtype in self._functions:
            return
        source, module, functions = self.source(dtype), cupy.cuda.Module(), {}
        with translated():
            module.load(nvrtc.cached_binary(source, nvrtc.current_target()))
        types = _C_TYPES | {"T": dtype, "C": compute_dtype(dtype)}
        for name, declared in _KERNEL.findall(source):
            parameters = []
            for declaration in declared.split(","):
                match = _PARAMETER.fullmatch(declaration)
                assert match, f"cannot read the parameter {declaration!r} of {name}"
                parameters.append(_Parameter(match[3], types[match[1]], bool(match[2])))
            functions[name] = module.get_function(name), parameters
        self._functions[dtype] = functions

    def launch(
        self, name: str, dtype: DType, threads: int, *arguments: Any, block: int = BLOCK
    ) -> None:
        """Starts at least `threads` threads on this thread's stream. None is a null pointer.

        A kernel that changes variables ends with `const i64* veto`, which is not among the
        arguments. It must write nothing if that points to anything but 0.
        """
        if dtype not in self._functions:
            raise Uncompiled(partial(self.compile, dtype))
        function, parameters = self._functions[dtype][name]
        blocks = -(-threads // block)
        # CuPy would turn a grid of 0 into one block.
        if not 0 < blocks <= _MOST_BLOCKS:
            raise ValueError(f"{name}: launched with {threads} threads")
        obeys_veto = parameters[-1].name == "veto"
        pairs = zip(parameters, (*arguments, THREAD.veto) if obeys_veto else arguments, strict=True)
        packed = tuple([_checked(name, parameter, argument) for parameter, argument in pairs])
        if may_launch(obeys_veto=obeys_veto):
            if THREAD.captured_kernels is not None:
                THREAD.captured_kernels.add(function)
            with translated():
                function((blocks,), (block,), packed)


@lru_cache(maxsize=4096)
def _axes(numbers: tuple[int, ...]) -> Array:
    """CuPy passes an array of one record by value."""
    record = np.zeros(1, _AXES)
    record["at"][0, : len(numbers)] = numbers
    return record


def packs(array: DeviceArray) -> int:
    """The threads that an elementwise kernel needs."""
    return -(-int(array.nbytes) // PACK_BYTES)


def lanes_for(dtype: DType, width: int) -> int:
    """The elements that a thread takes of rows so wide: a pack if they are whole packs, or one."""
    lanes = PACK_BYTES // dtype.itemsize
    return 1 if width % lanes else lanes


def set_bytes(array: DeviceArray, byte: int = 0) -> DeviceArray:
    if array.size and may_launch():
        with translated():
            runtime.memsetAsync(
                array.data.ptr, byte, array.nbytes, cupy.cuda.get_current_stream().ptr
            )
    return array


def _checked(kernel: str, parameter: _Parameter, argument: Any) -> Any:
    """A Python number takes the declared type; anything with a type of its own must match it."""
    name, dtype, is_pointer = parameter
    if dtype is _AXES:
        return _axes(tuple(argument))
    if not is_pointer:
        if type(argument) in (int, bool) or (type(argument) is float and dtype.kind == "f"):
            return dtype.type(argument)
        if isinstance(argument, np.generic) and argument.dtype == dtype:
            return argument
        problem = f"is {type(argument).__name__}"
    elif argument is None:
        return np.uint64(0)
    elif not isinstance(argument, cupy.ndarray) or argument.dtype != dtype:
        problem = f"is {type(argument).__name__} of {getattr(argument, 'dtype', None)}"
    elif not argument.flags.c_contiguous or argument.data.ptr % PACK_BYTES:
        problem = "is not contiguous and 16-byte aligned"
    else:
        return np.uint64(argument.data.ptr)
    raise TypeError(f"{kernel}: {name} {problem}, expected {dtype.name}{'*' if is_pointer else ''}")
