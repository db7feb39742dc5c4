"""Shared kernels that are written straight in LLVM, and compile in milliseconds.

    @generated
    def _scaled(lanes: int, y: Memory, x: Memory, factor: Lanes, start: Lanes, stop: Lanes): ...

    space.launch(y.size, jit.STEP, _scaled(16), y, x, 0.5)

The function emits the kernel's body. It gets the settings, which are compiled in, then the launch's
arguments, then a start and a stop. An array comes as Memory, an int as an int64, a float as a
float64, and bytes as Memory of int64s. Tuples and None come as they are.
"""

import ctypes
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from gradwire._shared.tensors import FLOAT64, FLOATS, INT64, DType
from gradwire_server.cpu import lanes, native, sharing
from gradwire_server.cpu.lanes import DOUBLE, FLOAT, INT8, Lanes
from gradwire_server.device.compiling import Uncompiled

# NumPy's ABI puts an array's address right after the object's header. Python takes far longer to
# find it than a tiny kernel takes to run.
ADDRESS_OFFSET = object.__basicsize__
# Callers' programs decide how many fused kernels there are, so the oldest make room.
_MOST_KERNELS = 4096
_LINE_BYTES = 64


def stored_type(dtype: DType) -> Any:
    """A 16-bit float and a flag are stored as integers."""
    if dtype in FLOATS and dtype.itemsize > 2:
        return DOUBLE if dtype == FLOAT64 else FLOAT
    return ir.IntType(8 * dtype.itemsize)


class Memory:
    """Elements from some address on. Nothing checks an index."""

    def __init__(self, code: Any, raw: Any, dtype: DType) -> None:
        self.code, self.raw, self.dtype = code, raw, dtype

    @classmethod
    def on_stack(cls, code: Any, dtype: DType, length: int) -> "Memory":
        """Each worker has its own, and room for 2 MiB in all."""
        memory = cgutils.alloca_once(code, stored_type(dtype), length)
        memory.align = _LINE_BYTES
        return cls(code, memory, dtype)

    def __add__(self, offset: Lanes | int) -> "Memory":
        index = offset.raw if isinstance(offset, Lanes) else lanes.INT64(offset)
        return Memory(self.code, self.code.gep(self.raw, [index]), self.dtype)

    def __getitem__(self, at: Lanes | int) -> Lanes:
        return Lanes(self.code, self.code.load((self + at).raw))

    def __setitem__(self, at: Lanes | int, value: Lanes) -> None:
        self.code.store(value.raw, (self + at).raw)

    def load(self, count: int, left: Lanes | None = None) -> Lanes:
        """A vector, or its first `left` lanes with ones in the others."""
        if left is None:
            return Lanes(self.code, self.code.load(self._as_vector(count), align=1))
        return lanes.load_first(self._as_vector(count), left)

    def store(self, value: Lanes, left: Lanes | None = None) -> None:
        assert value.count is not None
        if left is None:
            self.code.store(value.raw, self._as_vector(value.count), align=1)
        else:
            lanes.store_first(value, self._as_vector(value.count), left)

    def _as_vector(self, count: int) -> Any:
        return self.code.bitcast(self.raw, ir.VectorType(self.raw.type.pointee, count).as_pointer())


def fail_if(condition: Lanes) -> None:
    """The launch then raises IndexError, for the kernel's Python to put into words."""
    with condition.code.if_then(condition.raw, likely=False):
        condition.code.ret(lanes.INT64(1))


class _Compiled:
    def __init__(self, emit: Callable[..., None], kinds: Sequence[Any]) -> None:
        sharing.prepare()
        leaves = list(_leaves(kinds))
        types, c_types = zip(*[_PASSED.get(kind, _ARRAY) for kind in leaves], strict=True)
        module = ir.Module("generated")
        shape = ir.FunctionType(lanes.INT64, [*[lanes.INT64] * 4, *types])
        function, code = native.new_function(module, "launch", shape)
        packed = list(map(partial(_packed, code), leaves, function.args[4:]))
        entry, body, operands = sharing.new_entry(module, "entry", packed)
        given = map(partial(_unpacked, body), [*leaves, int, int], operands)
        emit(*_nested(kinds, given), *given)
        body.ret(lanes.INT64(0))
        code.ret(sharing.lead(code, entry, packed, function.args[:4]))
        self._code = native.MachineCode(module)
        # Such a call releases the GIL.
        prototype = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5, *c_types)
        self.call = prototype(self._code.address("launch"))
        self.is_flat = len(leaves) == len(kinds) and not any(type(x) is tuple for x in kinds)


_compiled: dict[Hashable, _Compiled] = {}


def generated(emit: Callable[..., None]) -> Callable[..., Callable[..., object]]:
    """Gives a function from settings to a kernel for `space.launch`."""
    return lambda *settings: partial(_launch, emit, settings)


def _launch(emit: Any, settings: tuple[Hashable, ...], *everything: Any) -> object:
    """Gives what must be kept for the launch's entry to stay."""
    key = emit, settings, _kinds(everything[4:])
    if (kernel := _compiled.get(key)) is None:
        raise Uncompiled(partial(_compile, key))
    if kernel.call(*(everything if kernel.is_flat else _leaves(everything))):
        raise IndexError("a kernel has refused its values")
    return kernel


def _compile(key: tuple[Any, tuple[Hashable, ...], tuple[Any, ...]]) -> None:
    if key not in _compiled:
        emit, settings, kinds = key
        _compiled[key] = _Compiled(partial(emit, *settings), kinds)
        if len(_compiled) > _MOST_KERNELS:
            del _compiled[next(iter(_compiled))]


_ARRAY = INT8.as_pointer(), ctypes.py_object
_PASSED: dict[Any, tuple[Any, Any]] = {
    int: (lanes.INT64, ctypes.c_int64),
    float: (DOUBLE, ctypes.c_double),
    bytes: (lanes.INT64.as_pointer(), ctypes.c_char_p),
}
_PLAIN_KINDS = {int: int, bool: int, float: float, bytes: bytes, type(None): None}


def _kinds(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """An array's kind is its dtype's name, since a dtype would equal `int` or `float`."""
    return tuple(
        [
            _NAMES[x.dtype] if (kind := type(x)) is np.ndarray
            else _PLAIN_KINDS[kind] if kind in _PLAIN_KINDS
            else _kinds(x)
            for x in arguments
        ]
    )  # fmt: skip


class _Names(dict[DType, str]):
    """NumPy is slow to tell a dtype's name."""

    def __missing__(self, dtype: DType) -> str:
        return self.setdefault(dtype, dtype.name)


_NAMES = _Names()


def _leaves(nested: Sequence[Any]) -> Iterator[Any]:
    for entry in nested:
        if isinstance(entry, tuple | list):
            yield from _leaves(entry)
        elif entry is not None:
            yield entry


def _nested(kinds: Sequence[Any], leaves: Iterator[Any]) -> tuple[Any, ...]:
    return tuple([_nested(x, leaves) if type(x) is tuple else x and next(leaves) for x in kinds])


def _packed(code: Any, kind: Any, argument: Any) -> Any:
    if type(kind) is not str:
        return argument
    field = code.gep(argument, [lanes.INT64(ADDRESS_OFFSET)])
    return code.load(code.bitcast(field, stored_type(np.dtype(kind)).as_pointer().as_pointer()))


def _unpacked(code: Any, kind: Any, operand: Any) -> Memory | Lanes:
    if kind in (int, float):
        return Lanes(code, operand)
    return Memory(code, operand, INT64 if kind is bytes else np.dtype(kind))


def address_of(array: np.ndarray) -> int:
    return ctypes.c_int64.from_address(id(array) + ADDRESS_OFFSET).value


if address_of(_probe := np.empty(1)) != _probe.ctypes.data:
    raise ImportError(
        f"numpy {np.__version__} keeps an array's address where gradwire does not expect it; "
        "use a newer gradwire, or another version of numpy"
    )
