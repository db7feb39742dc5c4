"""Operations on one element inside a CPU kernel. All are branch-free, so loops still vectorise."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LINE_BYTES = 64
_FLOAT, _INT32, _INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
# float32's exponent bias less float16's, in place.
_REBIAS = (127 - 15) << 23


def operation(definition: Any) -> Any:
    """Numba's `intrinsic`, with types: mypy refuses a decorator that has none."""
    return intrinsic(definition)


@operation
def widen(typing: Any, element: Any) -> Any:
    """A stored element in its compute type."""
    convert = {types.uint16: _from_float16, types.int16: _from_bfloat16}.get(element)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return convert(builder, builder.zext(arguments[0], _INT32)) if convert else arguments[0]

    return (types.float32 if convert else element)(element), build


@operation
def narrow(typing: Any, value: Any, array: Any) -> Any:
    """A value as an element of `array`, rounded to nearest even."""
    convert = {types.uint16: _to_float16, types.int16: _to_bfloat16}.get(array.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if convert is None:
            return context.cast(builder, arguments[0], value, array.dtype)
        single = context.cast(builder, arguments[0], value, types.float32)
        return builder.trunc(convert(builder, single), _INT16)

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


@operation
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Asks for the cache line of array[index]. An index out of range is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        shape = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.int64), build


def _from_bfloat16(b: Any, bits: Any) -> Any:
    return b.bitcast(b.shl(bits, _INT32(16)), _FLOAT)


def _to_bfloat16(b: Any, value: Any) -> Any:
    bits = b.bitcast(value, _INT32)
    return b.select(b.fcmp_unordered("uno", value, value), _INT32(0x7FC0), _round_off(b, bits, 16))


# LLVM's own float16 conversions need a runtime library on CPUs without F16C, which Numba lacks.
def _from_float16(b: Any, bits: Any) -> Any:
    size = b.and_(bits, _INT32(0x7FFF))
    special = b.icmp_signed(">=", size, _INT32(0x7C00))
    normal = b.add(b.shl(size, _INT32(13)), b.select(special, _INT32(2 * _REBIAS), _INT32(_REBIAS)))
    subnormal = b.bitcast(b.fmul(b.sitofp(size, _FLOAT), _FLOAT(2.0**-24)), _INT32)
    magnitude = b.select(b.icmp_signed("<", size, _INT32(0x400)), subnormal, normal)
    return b.bitcast(b.or_(magnitude, b.shl(b.xor(bits, size), _INT32(16))), _FLOAT)


def _to_float16(b: Any, value: Any) -> Any:
    bits = b.bitcast(value, _INT32)
    size = b.and_(bits, _INT32(0x7FFFFFFF))
    result = _round_off(b, b.sub(size, _INT32(_REBIAS)), 13)
    # Adding one half leaves a subnormal's rounded digits at the bottom of the mantissa.
    shifted = b.bitcast(b.fadd(b.bitcast(size, _FLOAT), _FLOAT(0.5)), _INT32)
    subnormal = b.sub(shifted, _INT32(126 << 23))
    result = b.select(b.icmp_signed("<", size, _INT32(113 << 23)), subnormal, result)
    result = b.select(b.icmp_signed(">=", size, _INT32(143 << 23)), _INT32(0x7C00), result)
    result = b.select(b.icmp_signed(">", size, _INT32(255 << 23)), _INT32(0x7E00), result)
    return b.or_(result, b.lshr(b.xor(bits, size), _INT32(16)))


def _round_off(b: Any, bits: Any, count: int) -> Any:
    """Drops `count` low bits, rounding to nearest even."""
    odd = b.and_(b.lshr(bits, _INT32(count)), _INT32(1))
    return b.lshr(b.add(b.add(bits, _INT32((1 << count - 1) - 1)), odd), _INT32(count))
