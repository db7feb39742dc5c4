"""Vector loops over short runs of elements, such as one pixel's channels.

LLVM's own loops test for overlap first and end with single elements, which takes longer than such
a run does. These end with one masked vector.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gradwire_server.toolkit.lanes import INT64, Lanes, load_first, store_first
from gradwire_server.toolkit.scalars import operation

_LANES = 16


def over_runs(function: Callable[..., Any]) -> Any:
    """An operation on a tuple of vectors and numbers, as far as the shortest vector goes.

    `function` takes Lanes of each, and gives the first one's new value, or a tuple for the first few.
    """

    def define(typing: Any, operands: Any) -> Any:
        def build(context: Any, code: Any, signature: Any, arguments: Any) -> None:
            given = list(zip(operands, cgutils.unpack_tuple(code, arguments[0]), strict=True))
            arrays = {
                position: context.make_array(kind)(context, code, value)
                for position, (kind, value) in enumerate(given)
                if isinstance(kind, types.Array)
            }
            sizes = [Lanes(code, array.nitems) for array in arrays.values()]
            count = reduce(lambda a, b: a.intrinsic("smin", b), sizes)

            def emit(start: Any, left: Lanes | None) -> None:
                places = {i: _vector_at(code, array.data, start) for i, array in arrays.items()}
                values = [
                    _load(code, places[i], left) if i in places else Lanes(code, x).spread(_LANES)
                    for i, (_, x) in enumerate(given)
                ]
                results = function(*values)
                for i, result in enumerate(results if type(results) is tuple else [results]):
                    if left is None:
                        code.store(result.raw, places[i], align=1)
                    else:
                        store_first(result, places[i], left)

            whole = count & -_LANES
            with cgutils.for_range_slice(code, INT64(0), whole.raw, INT64(_LANES)) as (start, _):
                emit(start, None)
            with code.if_then((whole < count).raw):
                emit(whole.raw, count - whole)

        return types.void(operands), build

    return operation(define)


def _vector_at(code: Any, data: Any, start: Any) -> Any:
    vector = ir.VectorType(data.type.pointee, _LANES)
    return code.bitcast(code.gep(data, [start]), vector.as_pointer())


def _load(code: Any, place: Any, left: Lanes | None) -> Lanes:
    return Lanes(code, code.load(place, align=1)) if left is None else load_first(place, left)


clear = over_runs(lambda target: target.like(0))
copy = over_runs(lambda target, source: source)
add = over_runs(lambda target, source: target + source)
