"""The one way to start a CUDA kernel. CUDA itself checks none of a launch's arguments."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from gradwire._tensors import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    compute_dtype,
)
from gradwire_server.backends import nvrtc
from gradwire_server.backends.base import DeviceArray
from gradwire_server.backends.cuda_errors import translated

BLOCK = 256
_PACK_BYTES = 16
_MOST_BLOCKS = 2**31 - 1
_C_TYPES = {
    "float": FLOAT32,
    "double": FLOAT64,
    "Half": FLOAT16,
    "BFloat16": BFLOAT16,
    "int": INT32,
    "i64": INT64,
    "bool": BOOL,
}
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

    def __init__(self, beside: str, dtypes: Iterable[DType], name: str = "kernels.cu") -> None:
        self.path = Path(beside).with_name(name)
        self.dtypes = tuple(dtypes)
        self._functions: dict[tuple[str, DType], tuple[Any, list[_Parameter]]] = {}
        SOURCES.append(self)

    def source(self, dtype: DType) -> str:
        element = next(name for name, known in _C_TYPES.items() if known == dtype)
        common = Path(__file__).with_name("common.cuh").read_text()
        return f'#define T {element}\n{common}\n#line 1 "{self.path.name}"\n{self.path.read_text()}'

    def load(self, dtype: DType, binary: bytes) -> None:
        module = cupy.cuda.Module()
        module.load(binary)
        types = _C_TYPES | {"T": dtype, "C": compute_dtype(dtype)}
        for name, declared in _KERNEL.findall(self.path.read_text()):
            parameters = []
            for declaration in declared.split(","):
                match = _PARAMETER.fullmatch(declaration)
                assert match, f"cannot read the parameter {declaration!r} of {name}"
                parameters.append(_Parameter(match[3], types[match[1]], bool(match[2])))
            self._functions[name, dtype] = module.get_function(name), parameters

    def launch(
        self, name: str, dtype: DType, threads: int, *arguments: Any, block: int = BLOCK
    ) -> None:
        """Starts at least `threads` threads on this thread's stream. None is a null pointer."""
        function, parameters = self._functions[name, dtype]
        blocks = -(-threads // block)
        # CuPy would turn a grid of 0 into one block.
        if not 0 < blocks <= _MOST_BLOCKS:
            raise ValueError(f"{name}: launched with {threads} threads")
        pairs = zip(parameters, arguments, strict=True)
        packed = tuple(_checked(name, parameter, argument) for parameter, argument in pairs)
        with translated():
            function((blocks,), (block,), packed)


def load_all(target: str) -> None:
    units = [(kernels, dtype) for kernels in SOURCES for dtype in kernels.dtypes]
    sources = [kernels.source(dtype) for kernels, dtype in units]
    with ThreadPoolExecutor(4) as threads:
        binaries = threads.map(nvrtc.cached_binary, sources, [target] * len(units))
        for (kernels, dtype), binary in zip(units, binaries, strict=True):
            kernels.load(dtype, binary)


def packs(array: DeviceArray) -> int:
    """The threads that an elementwise kernel needs."""
    return -(-int(array.nbytes) // _PACK_BYTES)


def set_bytes(array: DeviceArray, byte: int = 0) -> DeviceArray:
    if array.size:
        with translated():
            runtime.memsetAsync(
                array.data.ptr, byte, array.nbytes, cupy.cuda.get_current_stream().ptr
            )
    return array


def _checked(kernel: str, parameter: _Parameter, argument: Any) -> Any:
    """A Python number takes the declared type; anything with a type of its own must match it."""
    name, dtype, is_pointer = parameter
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
    elif not argument.flags.c_contiguous or argument.data.ptr % _PACK_BYTES:
        problem = "is not contiguous and 16-byte aligned"
    else:
        return np.uint64(argument.data.ptr)
    raise TypeError(f"{kernel}: {name} {problem}, expected {dtype.name}{'*' if is_pointer else ''}")
