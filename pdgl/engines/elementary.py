"""exp and log for kernels. Unlike the C library's, they let a loop vectorise."""

import math

import numpy as np

from pdgl.engines.kernel import kernel

_LN2, _SMALLEST = math.log(2), float(np.finfo(float).tiny)
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@kernel
def exp(x: float) -> float:
    """For x ≤ 709, and 0 below −708. Its relative error is under (4 + 1.5·|x|)·1e-16, which is
    about what rounding x costs. A CPU that fuses × and + does better."""
    power = np.floor(x * (1 / _LN2) + 0.5)
    r = x - power * _LN2
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600)
    series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)))
    # The sum has the biased exponent of 2^power in its lowest bits.
    scale = np.int64(np.float64(power + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    return 0.0 if x < -708 else float(series * scale)


@kernel
def log(x: float) -> float:
    """For finite x ≥ 0, as 2·atanh((m − 1) / (m + 1)) with m near 1. A subnormal x counts as 0."""
    bits = np.float64(x).view(np.int64)
    power = np.int32(np.int64(bits - _ROOT_HALF) >> 32) >> 20
    m = np.int64(bits - ((bits - _ROOT_HALF) & -(2**52))).view(np.float64)
    s = (m - 1) / (m + 1)
    s2 = s * s
    s4 = s2 * s2
    low = (2 / 3 + s2 * (2 / 5)) + s4 * (2 / 7 + s2 * (2 / 9))
    high = (2 / 11 + s2 * (2 / 13)) + s4 * (2 / 15 + s2 * (2 / 17) + s4 * (2 / 19))
    found = np.float64(np.int32(power)) * _LN2 + s * (2 + s2 * (low + s4 * s4 * high))
    return -math.inf if x < _SMALLEST else float(found)
