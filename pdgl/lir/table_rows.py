"""What a step does to each row of a table. Arrays are flat, and a row is a run of `width`."""

import math

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats


@kernel
def write_frequencies(counts: Floats, width: int, logs: Floats) -> None:
    """logs ← log(n / Σ n), where a negative count n is 0. A row with no count keeps its logs."""
    for first in range(0, len(counts), width):
        total = 0.0
        for i in range(first, first + width):
            total += 0.0 if counts[i] < 0 else counts[i]
        for i in range(first, first + width if total > 0 else first):
            logs[i] = math.log(max(counts[i], 0.0) / total)


@kernel
def largest_shift(old: Floats, new: Floats, width: int) -> float:
    """The largest change of a probability between two tables of logits; NaN if one is invalid."""
    largest, rows = 0.0, np.empty((2, width))
    for first in range(0, len(old), width):
        for side, logits in enumerate((old, new)):
            peak, total = -math.inf, 0.0
            for i in range(width):
                peak = max(peak, logits[first + i])
            for i in range(width):
                rows[side, i] = math.exp(logits[first + i] - peak)
                total += rows[side, i]
            if math.isnan(total):
                return math.nan
            for i in range(width):
                rows[side, i] /= total
        for i in range(width):
            largest = max(largest, abs(rows[1, i] - rows[0, i]))
    return largest
