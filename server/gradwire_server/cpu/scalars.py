"""Operations on one element inside a CPU kernel. All are branch-free, so loops still vectorise."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from gradwire_server.cpu import elementary, halves
from gradwire_server.cpu.lanes import Lanes, where

LINE_BYTES = 64


def operation(definition: Any) -> Any:
    """Numba's `intrinsic`, with types: mypy refuses a decorator that has none."""
    return intrinsic(definition)


@operation
def widen(typing: Any, element: Any) -> Any:
    """A stored element in its compute type."""
    convert = {types.uint16: halves.from_float16, types.int16: halves.from_bfloat16}.get(element)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return convert(Lanes(builder, arguments[0])).raw if convert else arguments[0]

    return (types.float32 if convert else element)(element), build


@operation
def narrow(typing: Any, value: Any, array: Any) -> Any:
    """A value as an element of `array`, rounded to nearest even."""
    convert = {types.uint16: halves.to_float16, types.int16: halves.to_bfloat16}.get(array.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if convert is None:
            return context.cast(builder, arguments[0], value, array.dtype)
        single = context.cast(builder, arguments[0], value, types.float32)
        return convert(Lanes(builder, single)).raw

    return array.dtype(value, array), build


@operation
def like(typing: Any, value: Any, model: Any) -> Any:
    """`value` in the type of `model`: a bare literal would turn float32 arithmetic into float64."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], signature.args[0], model)

    return model(value, model), build


@operation
def bit_cast(typing: Any, value: Any) -> Any:
    """A float's bits as a signed integer of its size, or the reverse."""
    pairs = {types.float32: types.int32, types.float64: types.int64}
    result = (pairs | {bits: real for real, bits in pairs.items()})[value]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), build


@operation
def inverse_root(typing: Any, value: Any) -> Any:
    """1 / sqrt(value). In float32 it is good to a few ulp, for a positive, normal value."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (x,), flags = arguments, ("afn", "arcp", "contract") if value == types.float32 else ()
        root = builder.call(
            builder.module.declare_intrinsic("llvm.sqrt", [x.type]), [x], fastmath=flags
        )
        return builder.fdiv(x.type(1), root, flags=flags)

    return value(value), build


@operation
def line_length(typing: Any, array: Any) -> Any:
    """The elements in a cache line, as a constant: Numba reads `itemsize` at run time."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.int64, 8 * LINE_BYTES // array.dtype.bitwidth)

    return types.int64(array), build


def _on_lanes(
    function: Callable[[Lanes], Lanes], result: Callable[[Any], Any] = lambda t: t
) -> Any:
    def define(typing: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return function(Lanes(builder, arguments[0])).raw

        return result(value)(value), build

    return operation(define)


def _flip_negative(bits: Lanes) -> Lanes:
    return where(bits < 0, bits ^ (1 << bits.width - 1) - 1, bits)


exp, log = _on_lanes(elementary.exp), _on_lanes(elementary.log)
cosine_of_turns = _on_lanes(elementary.cosine_of_turns)
# An integer that sorts as the value does. LLVM can vectorise the maximum of those, not of floats.
sort_key = _on_lanes(
    lambda x: _flip_negative(x.bits()) if x.is_float else x,
    lambda t: types.Integer.from_bitwidth(t.bitwidth),
)


def _choosing(instruction: str) -> Any:
    def define(typing: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            other = Lanes(builder, context.cast(builder, arguments[1], b, a))
            return Lanes(builder, arguments[0]).intrinsic(instruction, other).raw

        return a(a, b), build

    return operation(define)


# Of two integers, in the first one's type.
larger, smaller = _choosing("smax"), _choosing("smin")


@operation
def zero_of_sum(typing: Any, array: Any) -> Any:
    """Zero in 64 bits: a float for an array of floats, and otherwise an integer."""
    wide = types.float64 if isinstance(array.dtype, types.Float) else types.int64
    return wide(array), lambda context, *_: context.get_constant(wide, 0)
