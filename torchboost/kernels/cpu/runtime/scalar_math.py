"""The scalar functions that a formula's `xp` namespace refers to on the CPU.

`exp` and `log` are implemented here because a loop that calls the C library's versions does not vectorize.
"""

import math
from builtins import abs

from torchboost.kernels.cpu.runtime.compiler import inlined
from torchboost.kernels.cpu.runtime.intrinsics import bits_to_float, float_to_bits, multiply_add

__all__ = ["abs", "exp", "log", "maximum", "minimum", "where"]

LN2 = math.log(2)
LN2_REMAINDER = 2.3190468138462996e-17  # ln 2 − LN2
ROUNDING_SHIFT = 1.5 * 2.0**52  # adding it to a float leaves the nearest integer in the low mantissa bits
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD  # the bit pattern of √½
# Taylor coefficients from the highest power to the lowest, for Horner's method.
EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
ATANH_COEFFICIENTS = tuple(1 / power for power in range(21, 0, -2))


@inlined
def where(condition: bool, a: float, b: float) -> float:
    return a if condition else b


@inlined
def maximum(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def minimum(a: float, b: float) -> float:
    return a if a < b else b


@inlined
def exp(x: float) -> float:
    """Return e^x, computed as 2^k·e^remainder. The result is 0 below about −708.7 and infinite above about 709.4."""
    x = minimum(maximum(x, -709.0), 710.0)
    shifted = multiply_add(x, 1 / LN2, ROUNDING_SHIFT)
    k = shifted - ROUNDING_SHIFT
    remainder = multiply_add(k, -LN2_REMAINDER, multiply_add(k, -LN2, x))
    series = 0.0
    for coefficient in EXP_COEFFICIENTS:
        series = multiply_add(series, remainder, coefficient)
    return series * bits_to_float((float_to_bits(shifted) + 1023) << 52)


@inlined
def log(x: float) -> float:
    """Return ln x, computed as k·ln 2 + 2·atanh((m − 1)/(m + 1)) where x = 2^k·m.

    `x` must be 0 or a positive normal float.
    """
    k = (float_to_bits(x) - SQRT_HALF_BITS) >> 52
    m = bits_to_float(float_to_bits(x) - (k << 52))
    ratio = (m - 1) / (m + 1)
    series = 0.0
    for coefficient in ATANH_COEFFICIENTS:
        series = multiply_add(series, ratio * ratio, coefficient)
    return multiply_add(k, LN2, 2 * ratio * series) if x > 0 else -math.inf
