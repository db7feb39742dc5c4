"""How CPU kernels are declared, for the argument types that each may be compiled for."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numba
from numba import types
from numba.core import cgutils

from gradwire._shared.tensors import BFLOAT16, FLOAT16, Array
from gradwire_server.cpu import kernel_cache, native, sharing
from gradwire_server.cpu.scalars import operation
from gradwire_server.device.compiling import DECLARED, Uncompiled
from gradwire_server.device.interface import Workspace

# Numba has no 16-bit floats, so their bits travel as uint16 (float16) and int16 (bfloat16).
FLOAT_TYPES = (types.float32, types.float64, types.uint16, types.int16)
INDEX_TYPES = (types.int32, types.int64)
# For kernels that only move values.
WORD_TYPES = (types.uint16, types.uint32, types.uint64)
# For kernels that get 16-bit floats as float32.
WIDE_FLOAT_TYPES = (types.float32, types.float64)
SIZE = types.int64
FLAG = types.boolean

# Elements in a slice: a few hundred microseconds of work, which hides the cost of handing it out.
SLICE = 1 << 18
# The same for a shared kernel, whose slices are handed out in machine code.
STEP = 1 << 17

_OPTIONS = {
    "error_model": "numpy",
    # Kernels allocate nothing, so they need no reference counts, which would slow each row view.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


# LLVM stops at 256-bit vectors unless told otherwise, which costs LRN a third of its speed.
if numba.config.CPU_FEATURES is None and "+avx512f" in (_features := native.host_features()):
    numba.config.CPU_FEATURES = f"{_features},-prefer-256-bit"
AVX512 = "+avx512f" in (numba.config.CPU_FEATURES or "")


def reads(element: Any, rank: int = 1) -> Any:
    return types.Array(element, rank, "C", readonly=True)


def writes(element: Any, rank: int = 1) -> Any:
    return types.Array(element, rank, "C")


def compute_type(element: Any) -> Any:
    return types.float32 if element in (types.uint16, types.int16) else element


def kernel(signatures: Iterable[tuple[Any, ...]], **options: Any) -> Callable[[Any], Any]:
    """A function for these argument types and no others. It releases the GIL.

    A call raises Uncompiled until the one that it needs has been compiled or found in the cache.
    """
    declared = list(dict.fromkeys(signatures))
    return lambda function: _on_demand(function, function, declared, options)


def shared(signatures: Iterable[tuple[Any, ...]]) -> Callable[[Any], Any]:
    """A kernel for `space.launch`. It also takes a start and a stop, and gives nothing."""
    declared = [(*[SIZE] * 4, types.Tuple(given)) for given in dict.fromkeys(signatures)]

    def decorate(function: Any) -> Any:
        # Left as a call, a fresh kernel would link to a copy that is optimised once less than the
        # cached one, and may add in another order.
        lead = _leading(inlined_exactly(function))

        def drive(team: int, start: int, stop: int, step: int, arguments: Any) -> None:
            if lead(arguments, (team, start, stop, step)):
                raise IndexError("a kernel went out of bounds")

        # Compiled code is linked by name.
        drive.__qualname__ = f"{function.__module__}.{function.__name__}.drive"
        run = _on_demand(drive, function, declared, {})
        return lambda team, start, stop, step, *arguments: run(team, start, stop, step, arguments)

    return decorate


def _leading(body: Any) -> Any:
    def define(typing: Any, arguments: Any, span: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            body.compile(wanted := (*arguments, SIZE, SIZE))
            compiled = body.overloads[wanted]
            context.add_linking_libs([compiled.library])
            given, ends = (cgutils.unpack_tuple(builder, value) for value in values)
            entry, code, operands = sharing.new_entry(builder.module, "entry", given)
            status, _ = context.call_internal_no_propagate(
                code, compiled.fndesc, compiled.signature, operands
            )
            code.ret(code.zext(status.is_error, cgutils.intp_t))
            return sharing.lead(builder, entry, given, ends)

        return SIZE(arguments, span), build

    return operation(define)


class _Overloads(dict[Any, Any]):
    """A call that finds no match walks through them, while another thread may be adding one."""

    def values(self) -> Any:
        return list(super().values())


def _on_demand(function: Any, source: Any, declared: list[Any], options: dict[str, Any]) -> Any:
    # Two dispatchers, so that a caller can never be drawn into compiling.
    ready, compiler = (numba.njit(nogil=True, **_OPTIONS, **options)(function) for _ in range(2))
    ready._can_compile, ready.overloads = False, _Overloads()

    def compile(*wanted: tuple[Any, ...]) -> None:
        if not compiler.overloads:
            sharing.prepare()
            kernel_cache.attach(compiler, source)
        for signature in wanted:
            if signature not in ready.overloads:
                compiler.compile(signature)
                ready.add_overload(compiler.overloads[signature])

    def call(*arguments: Any) -> Any:
        try:
            return ready(*arguments)
        except TypeError:
            signature = next((s for s in declared if all(map(_takes, s, arguments))), None)
            if signature in ready.overloads:
                # Either another thread has just compiled it, or the error is real.
                return ready(*arguments)
            if signature is None:
                raise
        raise Uncompiled(partial(compile, signature))

    DECLARED["cpu"].append(partial(compile, *declared))
    return call


def _takes(declared: Any, argument: Any) -> bool:
    if isinstance(declared, types.BaseTuple):
        return all(map(_takes, declared, argument))
    if not isinstance(declared, types.Array):
        return True
    return bool(argument.dtype.name == str(declared.dtype) and argument.ndim == declared.ndim)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for the inside of a vector loop. It may fuse a multiply with an add."""
    options = {"forceinline": True, "fastmath": {"contract"}, "no_cpython_wrapper": True}
    return numba.njit(**options, **_OPTIONS)(function)


def inlined_exactly(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into its caller, and rounds each operation."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def flat(array: Array) -> Array:
    """A contiguous array as the vector that kernels take."""
    dtype = array.dtype
    if dtype.itemsize != 2:
        return array.ravel()
    return array.ravel().view({FLOAT16: "u2", BFLOAT16: "i2"}[dtype])


def words(array: Array) -> Array:
    return array.ravel().view(f"u{array.dtype.itemsize}")


def in_slices(
    space: Workspace, size: int, run: Callable[[int, int], Any], step: int = SLICE
) -> None:
    """Calls run(start, stop) over range(size). The cuts do not depend on the number of workers."""
    if size > step:
        space.parallel(-(-size // step), lambda i: run(i * step, min(size, (i + 1) * step)))
    elif size:
        run(0, size)


def in_order(space: Workspace, size: int, run: Callable[[int, int], Any], step: int) -> None:
    """Like `in_slices`, for slices that write to the same memory."""

    def run_from(start: int, _: int) -> None:
        run(start, min(size, start + step))

    for start in range(0, size, step):
        space.parallel(1, partial(run_from, start))
