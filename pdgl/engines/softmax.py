"""Logits to log-probabilities, in one call however small the table."""

import math

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints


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


@kernel
def refresh(logs: Floats, numbers: Floats, before: Floats, starts: Ints, widths: Ints) -> bool:
    """For tables laid end to end, bring `logs` up to date where `numbers` differ from `before`. A
    width of 0 is a factor's, which is only copied. Gives whether all are sound."""
    is_sound = True
    for t in range(len(widths)):
        changes = 0
        for i in range(starts[t], starts[t + 1]):
            changes += numbers[i] != before[i]
        for i in range(starts[t], starts[t + 1] if changes else 0):
            logs[i], is_sound = numbers[i], is_sound and numbers[i] < math.inf
        if changes and widths[t]:
            is_sound = log_softmax(logs[starts[t] : starts[t + 1]], widths[t]) and is_sound
    return is_sound
