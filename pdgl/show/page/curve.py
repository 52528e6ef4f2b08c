"""The values of a run, as lines for a small chart."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pdgl.ir.arrays import Floats

WIDTH, HEIGHT = 400, 170
"""Of the area inside the axes."""

MOST_LINES = 4

_COLUMNS = 200
_MOST_DOTS = 40


class Series(NamedTuple):
    name: str
    points: list[tuple[float, float]]
    has_dots: bool


class Curve(NamedTuple):
    """Points are in pixels from the top left. Ticks are (place, label)."""

    lines: list[Series]
    whole: list[tuple[float, float]]
    last_step: list[tuple[float, float]]
    """From the last step to the whole model's value, if the first step saw the whole model."""
    across: list[tuple[float, str]]
    down: list[tuple[float, str]]
    infinite: int
    """The steps that have no place on the chart."""


def curve_of(
    values: Sequence[float], foci: Sequence[str | None], before: float | None, after: float | None
) -> Curve | None:
    """A line for each focus, if they are few, and the whole model's value at either end."""
    seen = np.array(values, dtype=float)
    ends = [(0, before), (len(seen), after)]
    whole = [(step, value) for step, value in ends if value is not None and math.isfinite(value)]
    steps = np.flatnonzero(np.isfinite(seen))
    heights = np.concatenate([seen[steps], [value for _, value in whole]])
    if not (len(seen) and len(heights)):
        return None
    levels = ticks(float(heights.min()), float(heights.max()))

    def across(step: float) -> float:
        return WIDTH * step / len(seen)

    def down(value: float) -> float:
        return HEIGHT * (levels[-1] - value) / (levels[-1] - levels[0])

    names = np.array([name or "each step" for name in foci], dtype=object)[steps]
    if len(set(names)) > MOST_LINES:
        names[:] = "each step"
    lines = []
    for name in dict.fromkeys(names):
        own = steps[names == name]
        kept = own[_outline(seen[own])].tolist()
        points = [(across(step), down(float(seen[step]))) for step in kept]
        lines.append(Series(name, points, len(own) <= _MOST_DOTS))
    counts = [step for step in ticks(0, len(seen)) if step <= len(seen) and step == round(step)]
    marks = [(across(step), down(value)) for step, value in whole]
    is_whole = len(whole) == 2 and len(steps) == len(seen) and np.isclose(seen[0], whole[0][1])
    return Curve(
        lines,
        marks,
        [(across(len(seen) - 1), down(float(seen[-1]))), marks[1]] if is_whole else [],
        [(across(step), f"{step:,.0f}") for step in counts],
        [(down(level), f"{level:.7g}") for level in levels],
        len(seen) - len(steps),
    )


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers that span these. Differences below the tolerance do not show.

    >>> ticks(-1e-12, 0.35), ticks(3, 3)
    ([0.0, 0.1, 0.2, 0.3, 0.4], [3.0, 3.00005])
    """
    least = max(high - low, 5e-5 * max(1, abs(low), abs(high))) / 5
    power = 10.0 ** math.floor(math.log10(least))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    first = math.floor(low / gap + 1e-3)
    last = max(first + 1, math.ceil(high / gap - 1e-3))
    return [float(f"{gap * n:.12g}") for n in range(first, last + 1)]


def _outline(values: Floats) -> list[int]:
    """The positions of both ends and of the extremes of each stretch, which draw as all would."""
    stretches = np.array_split(np.arange(len(values)), min(len(values), _COLUMNS))
    extremes = (part[pick(values[part])] for part in stretches for pick in (np.argmin, np.argmax))
    return sorted({0, len(values) - 1, *map(int, extremes)})
