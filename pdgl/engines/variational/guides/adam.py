"""A step of Adam for automatic guides, in their own units and with a rate that needs no tuning."""

import math

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints

_FIRST_RATE, _LAST_RATE, _RATE_DECAYS_AFTER = 0.05, 0.005, 100
_MOMENTUM, _MEMORY, _STEADY = 0.9, 0.99, 0.7


@kernel
def adam_step(
    parameters: Floats, slope: Floats, state: Floats, units: Floats, paces: Floats, rate: float
) -> float:
    """Move `parameters` [row, number], and return the longest move.

    `state` has the mean, the mean square, the count of steps and the boost. `paces` has each
    number's pace, most boost and least value.
    With a `rate` of 0 the rate decays, but is boosted for as long as
    the gradient keeps one sign, so that a narrow guide can follow a model that is still moving.
    """
    longest, count, early, late, decayed = 0.0, 0.0, 1.0, 1.0, 0.0
    for row in range(parameters.shape[0]):
        for i in range(parameters.shape[1]):
            state[0, row, i] += (1 - _MOMENTUM) * (slope[row, i] - state[0, row, i])
            state[1, row, i] += (1 - _MEMORY) * (slope[row, i] * slope[row, i] - state[1, row, i])
            state[2, row, i] += 1
            if state[2, row, i] != count:
                count = state[2, row, i]
                early, late = 1 - math.pow(_MOMENTUM, count), 1 - math.pow(_MEMORY, count)
                decayed = max(_FIRST_RATE / math.sqrt(1 + count / _RATE_DECAYS_AFTER), _LAST_RATE)
            move = state[0, row, i] / early / (math.sqrt(state[1, row, i] / late) + 1e-100)
            if rate == 0:
                boost = state[3, row, i] * (1.1 if abs(move) > _STEADY else 0.8)
                state[3, row, i] = min(max(boost, 1.0), paces[1, i])
            move *= units[row, i] * paces[0, i] * (rate if rate else state[3, row, i] * decayed)
            parameters[row, i] = max(parameters[row, i] - move, paces[2, i])
            longest = max(longest, abs(move)) if math.isfinite(move) else math.inf
    return longest


@kernel
def gaussian_units(
    parameters: Floats, spread: Floats, size: int, ratios: Ints, units: Floats
) -> None:
    """A unit is the ratio of two of: the entries' scales, the features' spreads, and lastly 1."""
    known = np.ones(size + spread.shape[1] + 1)
    for row in range(len(parameters)):
        for i in range(size):
            known[i] = math.exp(parameters[row, size + i])
        for i in range(spread.shape[1]):
            known[size + i] = spread[row, i]
        for i in range(units.shape[1]):
            units[row, i] = known[ratios[0, i]] / known[ratios[1, i]]
