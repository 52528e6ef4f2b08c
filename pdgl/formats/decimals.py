"""Numbers that are held as logs, turned back into the decimals that people typed."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from pdgl.ir.arrays import Bools, Floats

SHORT_DIGITS = 12
SHORT_ERROR = 2 * np.finfo(np.float64).eps
"""A number is written in SHORT_DIGITS if that moves its log by no more than rounding does."""

_POWERS = np.array([float(10**k) for k in range(23)])
"""Those of 10 that a float64 holds exactly."""


def shortened(logs: Sequence[Floats]) -> list[tuple[Floats, Bools]]:
    """For each table, exp(log) in few digits where that is as exact; and where it is not.

    >>> shortened([np.log([0.1, 1 / 3]), np.log([3e-40])])
    [(array([0.1       , 0.33333333]), array([False,  True])), (array([3.e-40]), array([False]))]
    """
    log = np.concatenate([np.zeros(0), *logs], axis=None)
    with np.errstate(all="ignore"):
        values = np.exp(log)
        short = _rounded(values)
        far = np.abs(np.log(short) - log) > SHORT_ERROR * np.maximum(1, np.abs(log))
    values = np.where(far, values, short)
    spans = pairwise(accumulate((table.size for table in logs), initial=0))
    return [
        (values[a:b].reshape(table.shape), far[a:b].reshape(table.shape))
        for table, (a, b) in zip(logs, spans, strict=True)
    ]


def _rounded(values: Floats) -> Floats:
    """To SHORT_DIGITS. A quotient of two exact floats is the float that its decimal reads as."""
    places = SHORT_DIGITS - 1 - np.floor(np.log10(np.where(values > 0, values, 1)))
    powers = _POWERS[places.clip(0, len(_POWERS) - 1).astype(int)]
    short = np.rint(values * powers) / powers
    extreme = (places < 0) | (places >= len(_POWERS))
    short[extreme] = [float(f"{value:.{SHORT_DIGITS}g}") for value in values[extreme].tolist()]
    return short
