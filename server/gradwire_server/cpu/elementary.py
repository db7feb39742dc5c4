"""exp, log and their kin with no branch and no call, so that they run on whole vectors.

Each is good to a few units in the last place, and treats NaN, infinity and subnormals as C does.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from gradwire_server.cpu.lanes import DOUBLE, FLOAT, Lanes, branch, where

# By width: the bits of a fraction, and the bias of an exponent.
_FRACTION, _BIAS = {32: 23, 64: 52}, {32: 127, 64: 1023}
# ln 2 in two parts. The first has so few digits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469057e-4
# The same for pi, whose multiples up to _MOST_REDUCED are taken off an angle.
_PI_HIGH = 3.1415926534682512
_PI_LOW = 1.2154201013012384e-10
_MOST_REDUCED = 2.0**20
# Past this, erf rounds to 1 in float32.
_ERF_END = 4.0


def _polynomial(x: Lanes, terms: Sequence[float]) -> Lanes:
    """The constant term comes first."""
    total = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        total = total.intrinsic("fmuladd", x, term)
    return total


def _excess(x: Lanes, n: Lanes) -> Lanes:
    """e^r - 1, where x is n ln 2 + r for a small r."""
    r = n.intrinsic("fmuladd", -_LN2_LOW, n.intrinsic("fmuladd", -_LN2_HIGH, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.width == 32 else 14)]
    return (r * r).intrinsic("fmuladd", _polynomial(r, series), r)


def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Where x is n ln 2 + r for a small r: n, e^r - 1, and e^x."""
    fraction, bias = _FRACTION[x.width], _BIAS[x.width]
    # An underflow would cost a hundred cycles on some CPUs, so it is not computed.
    vanishes, most = x < -(bias + fraction) * math.log(2), (bias + 2) * math.log(2)
    x = where(vanishes, -1, where(x > most, most, x))
    # Adding this leaves the nearest integer in the low bits.
    magic = x.like(1.5 * 2.0**fraction)
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), magic)
    n, excess = shifted.bits() - magic.bits(), _excess(x, shifted - magic)
    # In two factors, since 2^n itself may be out of range.
    first, second = (((part + bias) << fraction).bits() for part in (n >> 1, n - (n >> 1)))
    return n, excess, where(vanishes, 0, excess.intrinsic("fmuladd", first, first) * second)


def exp(x: Lanes) -> Lanes:
    return _exp_parts(x)[2]


def expm1(x: Lanes) -> Lanes:
    n, excess, power = _exp_parts(x)
    return where(n == 0, excess, power - 1)


def _moderate_expm1(x: Lanes) -> Lanes:
    """For an x whose exponential is a normal number, which saves half of the work."""
    magic = x.like(1.5 * 2.0 ** _FRACTION[x.width] + _BIAS[x.width])
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), magic)
    scale = (shifted.bits() << _FRACTION[x.width]).bits()
    return _excess(x, shifted - magic).intrinsic("fmuladd", scale, scale - 1)


def _log_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """Where a positive x is m 2^n, for m between the roots of 1/2 and 2: n, and m - 1."""
    fraction, bias = _FRACTION[x.width], _BIAS[x.width]
    is_subnormal = x < 2.0 ** (1 - bias)
    bits = (x * where(is_subnormal, 2.0**fraction, x.like(1))).bits()
    exponent = (bits - x.like(math.sqrt(0.5)).bits()) >> fraction
    above_one = (bits - (exponent << fraction)).bits() - 1
    return where(is_subnormal, exponent - fraction, exponent), above_one


def log(x: Lanes, excess: Lanes | None = None) -> Lanes:
    """`excess` is x - 1, if that is known to more digits."""
    exponent, above_one = _log_parts(x)
    if excess is not None:
        above_one = where(exponent == 0, excess, above_one)
    # log(m) is 2 atanh(t).
    t = above_one / (above_one + 2)
    series = [2 / k for k in range(3, 11 if x.width == 32 else 23, 2)]
    rest = t * (t * t * _polynomial(t * t, series) - above_one)
    result = exponent.convert("sitofp", x.element).intrinsic(
        "fmuladd", math.log(2), above_one + rest
    )
    return where(x > 0, where(x == math.inf, x, result), where(x == 0, -math.inf, x.like(math.nan)))


def log1p(x: Lanes) -> Lanes:
    return log(x + 1, x)


def tanh(x: Lanes) -> Lanes:
    size = abs(x)
    grown = _moderate_expm1(2 * where(size > 20, 20, size))
    return (grown / (grown + 2)).intrinsic("copysign", x)


@cache
def _erf_terms() -> list[float]:
    """A fit of log(erfc(x)) / x. It is closest where erf is least, and so most sensitive."""
    x = _ERF_END * (1 - np.cos(np.linspace(0.001, np.pi, 400))) / 2
    erfc = np.array([math.erfc(value) for value in x])
    weights = x * erfc / (1 - erfc) + 1e-3
    terms: list[float] = np.polynomial.polynomial.polyfit(
        x, np.log(erfc) / x, 10, w=weights
    ).tolist()
    return terms


def erf(x: Lanes) -> Lanes:
    if x.width == 64:
        return x.through_libm("erf")
    size = where(abs(x) > _ERF_END, _ERF_END, abs(x))
    return _moderate_expm1(size * _polynomial(size, _erf_terms())).intrinsic("copysign", x)


def power(x: Lanes, y: Lanes) -> Lanes:
    """Squares, cubes and the powers in their gradients are by far the commonest."""

    def any_other() -> Lanes:
        return x.through_libm("pow", y) if x.width == 64 else _power32(x, y)

    def seldom() -> Lanes:
        wide = x if x.width == 64 else x.convert("fpext", DOUBLE)
        cube = wide * wide * wide
        cube = cube if x.width == 64 else cube.convert("fptrunc", FLOAT)
        return where(is_low, low, where(y == 3, cube, branch((y != 3).any(), any_other, lambda: x)))

    is_low, low = (y == 1) | (y == 2), where(y == 1, x, x * x)
    return branch((~is_low).any(), seldom, lambda: low)


def _positive_power32(x: Lanes, y: Lanes) -> Lanes:
    """In float64, but with only as many terms as a float32 result needs."""
    exponent, above_one = _log_parts(x)
    whole = where(x == 0, -math.inf, where(x < math.inf, exponent.convert("sitofp", FLOAT), x))
    whole, above_one, y = (part.convert("fpext", DOUBLE) for part in (whole, above_one, y))
    t = above_one / (above_one + 2)
    series = _polynomial(t * t, [2 / k / math.log(2) for k in range(1, 13, 2)])
    bits = y * t.intrinsic("fmuladd", series, whole)
    bits = where(bits > 200, 200, where(bits < -200, -200, bits))
    shifted = bits + (magic := 1.5 * 2.0**52 + _BIAS[64])
    terms = [math.log(2) ** k / math.factorial(k) for k in range(8)]
    result = _polynomial(bits - (shifted - magic), terms) * (shifted.bits() << 52).bits()
    return result.convert("fptrunc", FLOAT)


def _power32(x: Lanes, y: Lanes) -> Lanes:
    size = abs(x)
    result = where((size == 1) & (y == y), 1, _positive_power32(size, y))
    is_whole = y.intrinsic("floor") == y
    is_odd = is_whole & ((y * 0.5).intrinsic("floor") != y * 0.5)
    result = where(is_odd, result.intrinsic("copysign", x), result)
    result = where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return where((y == 0) | (x == 1), 1, result)


def fmod(x: Lanes, y: Lanes) -> Lanes:
    if x.width == 64:
        return x % y
    wide_x, wide_y = x.convert("fpext", DOUBLE), y.convert("fpext", DOUBLE)
    quotient = (wide_x / wide_y).intrinsic("trunc")
    # Up to here a float64 holds the quotient's product with y exactly.
    is_exact = (abs(quotient) < 2.0**28) & (abs(y) < math.inf)
    return branch(
        (~is_exact).any(),
        lambda: x % y,
        lambda: (wide_x - quotient * wide_y).convert("fptrunc", FLOAT).intrinsic("copysign", x),
    )


def _small_sine(angle: Lanes, terms: int) -> Lanes:
    """Within a quarter turn."""
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(terms)]
    return angle * _polynomial(angle * angle, series)


def _wave(x: Lanes, name: str, half_turns: float) -> Lanes:
    """The sine of x plus so many half turns, which the C library has under that name."""

    def reduced() -> Lanes:
        wide = x.convert("fpext", DOUBLE)
        shifted = wide.intrinsic("fmuladd", 1 / math.pi, half_turns) + (magic := 1.5 * 2.0**52)
        taken = shifted - magic - half_turns
        size = _small_sine(wide - taken * _PI_HIGH - taken * _PI_LOW, 7)
        # Each whole half turn flips the sign.
        return (size.bits() ^ shifted.bits() << 63).bits().convert("fptrunc", FLOAT)

    if x.width == 64:
        return x.through_libm(name)
    return branch((abs(x) > _MOST_REDUCED).any(), lambda: x.through_libm(name), reduced)


def sin(x: Lanes) -> Lanes:
    return _wave(x, "sin", 0)


def cos(x: Lanes) -> Lanes:
    return _wave(x, "cos", 0.5)


def cosine_of_turns(turns: Lanes) -> Lanes:
    """cos(2 pi turns), as the sine of an angle within a quarter turn."""
    angle = (0.25 - abs(turns - turns.intrinsic("rint"))) * (2 * math.pi)
    return _small_sine(angle, 7 if turns.width == 32 else 11)
