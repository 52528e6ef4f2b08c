"""exp in a form that the compiler vectorises. On most processors NumPy takes one at a time."""

import math

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats

LEAST_EXPONENT = -708.0
"""Below this, exp is no normal number."""

_TAYLOR = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_LOG_2 = math.log(2)


@kernel
def exponentiate(values: Floats) -> None:
    """x ← exp x for x ≤ 0, as 2ⁿ·exp(x − n·log 2); 0 below `LEAST_EXPONENT`.

    The relative error is about max(1, |x|) units in the last place, as from rounding x itself.
    """
    for i in range(len(values)):
        exponent = max(values[i], LEAST_EXPONENT)
        whole = np.rint(exponent * (1 / _LOG_2))
        rest, series = exponent - whole * _LOG_2, 0.0
        for coefficient in _TAYLOR:
            series = series * rest + coefficient
        power = np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
        values[i] = series * power if values[i] >= LEAST_EXPONENT else 0.0
