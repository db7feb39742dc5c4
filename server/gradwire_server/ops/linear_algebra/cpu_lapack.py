"""SciPy's LAPACK and BLAS, called from a kernel's machine code so that a replay can run them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from gradwire_server.cpu.scalars import operation
from gradwire_server.device.compiling import DECLARED, Uncompiled

_ROUTINES = {
    "scipy.linalg.cython_lapack": ("dgetrf", "dgetrs", "dlaswp", "dpotrf"),
    "scipy.linalg.cython_blas": ("dgemm", "dtrsm"),
}
_addresses: dict[str, int] = {}


def address(routine: str) -> int:
    """It is a kernel's argument, since cached code outlives it. SciPy is too slow to load here."""
    if not _addresses:
        raise Uncompiled(_load)
    return _addresses[routine]


def _load() -> None:
    from threadpoolctl import threadpool_limits

    found = {
        routine: get_cython_function_address(module, routine)
        for module, routines in _ROUTINES.items()
        for routine in routines
    }
    # The workers share the work. The library's own threads would compete with them, and its sums
    # would depend on the number of cores.
    threadpool_limits(1, "blas")
    _addresses.update(found)


DECLARED["cpu"].append(_load)


@operation
def call(typing: Any, routine: Any, arguments: Any) -> Any:
    """As Fortran takes a tuple: arrays by their start, and all else by the address of a copy.

    A uint8 is a letter. Any other integer has 32 bits.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pointer(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Integer) and kind != types.uint8:
                value = context.cast(builder, value, kind, types.int32)
            return cgutils.alloca_once_value(builder, value)

        pointers = list(map(pointer, arguments, cgutils.unpack_tuple(builder, values[1])))
        shape = ir.FunctionType(ir.VoidType(), [x.type for x in pointers])
        builder.call(builder.inttoptr(values[0], shape.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), build
