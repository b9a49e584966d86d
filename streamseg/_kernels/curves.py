"""Smooth functions of float32 vectors. Libm's take one value at a time, and their last bit differs between systems."""

from collections.abc import Callable

import numpy as np

from streamseg._kernels.lanes import FLOAT32, INT32, Lanes, Operand
from streamseg._typing import Array


def fused(a: Lanes, b: Operand, c: Operand) -> Lanes:
    """a × b + c, rounded once. Asked for like this, it gives the same bits in every loop and on every CPU."""
    return a.call("fma", a.filled(b), a.filled(c))


def fitted(function: Callable[[Array], Array], low: float, high: float, degree: int, x: Lanes) -> Lanes:
    """`function` of `x`, from `low` to `high`, by a polynomial that is found at compile time."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    *rest, highest = series.convert(kind=np.polynomial.Polynomial).coef.astype(np.float64).tolist()
    total = x.filled(highest)
    for coefficient in reversed(rest):
        total = fused(total, x, coefficient)
    return total


def log2(x: Lanes) -> Lanes:
    """Within 2e-6, for positive normal numbers."""
    bits = x.viewed(INT32, x.count)
    exponent = (bits - 0x3F3504F3) >> 23  # which leaves a mantissa from √½ to √2
    excess = (bits - (exponent << 23)).viewed(FLOAT32, x.count) - 1
    return fused(
        excess, fitted(lambda t: np.log2(1 + t) / t, -0.293, 0.415, 6, excess), exponent.cast("sitofp", FLOAT32)
    )


def exp2(x: Lanes) -> Lanes:
    """Within 4e-6 of its value, for −126 < x < 127."""
    whole = x.call("rint")
    fraction = fitted(np.exp2, -0.5, 0.5, 4, x - whole)
    return (fraction.viewed(INT32, x.count) + (whole.cast("fptosi", INT32) << 23)).viewed(FLOAT32, x.count)


def cube_root(x: Lanes) -> Lanes:
    """Within 3e-5 of its value, for positive normal numbers. It is Newton's method on the reciprocal."""
    third = fused(x.viewed(INT32, x.count).cast("sitofp", FLOAT32), -1 / 3, float(0x54A21D2A)).cast("fptosi", INT32)
    root, slope = third.viewed(FLOAT32, x.count), x * (-1 / 3)
    for _ in range(2):
        root = root * fused(slope * root, root * root, 4 / 3)
    return x * root * root
