"""The algebra that all engines share. With s = β − γα for each arc,

    F(μ) = Σ β·E[−log p(T|S)] − Σ s·H(T|S) − γ·H(all)

A hard arc is the constraint μ(T|S) = p(T|S), and adds only γα·E[−log p]. 0·inf is 0.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from pdgl.ir import Arc
from pdgl.ir.arrays import Floats

Kind = Literal["certified", "bracket", "local", "variational"]

_ROUNDING = 1e-12


def coefficients(beta: Floats, alpha: Floats, gamma: float) -> tuple[Floats, Floats]:
    """The weight of E[−log p], and s, the weight of −H(T|S). F is convex if no s is negative."""
    if gamma == 0:
        weight = np.where(beta == math.inf, 0.0, beta)
        return weight, weight.copy()
    structure = gamma * alpha
    weight = np.where(beta == math.inf, structure, beta)
    curvature = weight - structure
    curvature[np.abs(curvature) <= _ROUNDING * np.abs(structure)] = 0
    return weight, curvature


def rounded_sum(weights: Sequence[float | Floats]) -> float | Floats:
    """The sum, or 0 where it is only rounding error."""
    parts: Any = weights
    total = sum(parts, 0.0)
    return total * (abs(total) > _ROUNDING * sum(map(abs, parts)))


def times(weight: Floats, value: Floats) -> Floats:
    """weight·value, where 0·inf = 0."""
    return weight * np.where(weight == 0, 0.0, value)


def log_ratio(mass: Floats, total: Floats) -> Floats:
    """log(mass / total), or 0 where there is no mass."""
    return np.log(np.divide(mass, total, out=np.ones(len(mass)), where=mass > 0))


def entropy(mass: Floats) -> float:
    return -float(mass @ log_ratio(mass, np.ones(1)))


def by_row(arc: Arc) -> bool:
    """Whether the arc has a confidence for each row of data."""
    return getattr(arc.beta, "ndim", 0) == 2 or getattr(arc.alpha, "ndim", 0) == 2


def bracket(lower: float, upper: float, settled: bool, tol: float) -> tuple[float, float, Kind]:
    """A solver's bounds, widened to cover rounding, and what they prove."""
    if lower == math.inf:
        return lower, lower, "certified"
    if lower == -math.inf:
        return lower, upper, "local" if settled else "bracket"
    closed = upper < math.inf and upper - lower <= tol * max(1, abs(upper))
    margin = min(_ROUNDING, tol / 4) * max(1, abs(lower))
    return min(lower, upper) - margin, upper + margin, "certified" if closed else "bracket"
