"""Logits to log-probabilities, in one call however small the table."""

import math

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats


@kernel
def log_softmax(logs: Floats, width: int) -> bool:
    """Normalise each run of `width` in place. Gives whether all could be; the rest become NaN."""
    is_sound = True
    for first in range(0, len(logs), width):
        most, total = -math.inf, 0.0
        for i in range(first, first + width):
            most = max(most, logs[i])
        for i in range(first, first + width):
            logs[i] -= most
            total += math.exp(logs[i])
        shift, is_sound = math.log(total), is_sound and total >= 1
        for i in range(first, first + width):
            logs[i] -= shift
    return is_sound
