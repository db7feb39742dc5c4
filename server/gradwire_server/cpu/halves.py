"""16-bit floats to and from float32, rounded to nearest even.

LLVM's own float16 conversions need a runtime library on CPUs without F16C, which Numba lacks.
"""

from gradwire_server.cpu.lanes import FLOAT, INT16, INT32, Lanes, where

# float32's exponent bias less float16's, in place.
_REBIAS = (127 - 15) << 23


def from_bfloat16(stored: Lanes) -> Lanes:
    return (stored.convert("zext", INT32) << 16).bits()


def to_bfloat16(value: Lanes) -> Lanes:
    return where(value != value, 0x7FC0, _round_off(value.bits(), 16)).convert("trunc", INT16)


def from_float16(stored: Lanes) -> Lanes:
    bits = stored.convert("zext", INT32)
    size = bits & 0x7FFF
    normal = (size << 13) + where(size >= 0x7C00, 2 * _REBIAS, size.like(_REBIAS))
    subnormal = (size.convert("sitofp", FLOAT) * 2.0**-24).bits()
    return (where(size < 0x400, subnormal, normal) | (bits ^ size) << 16).bits()


def to_float16(value: Lanes) -> Lanes:
    bits = value.bits()
    size = bits & 0x7FFFFFFF
    # Adding one half leaves a subnormal's rounded digits at the bottom of the mantissa.
    subnormal = (size.bits() + 0.5).bits() - (126 << 23)
    result = where(size < 113 << 23, subnormal, _round_off(size - _REBIAS, 13))
    result = where(size > 255 << 23, 0x7E00, where(size >= 143 << 23, 0x7C00, result))
    return (result | (bits ^ size) >> 16).convert("trunc", INT16)


def _round_off(bits: Lanes, count: int) -> Lanes:
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count
