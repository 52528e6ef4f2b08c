"""The convex problem that every method solves, and the one certificate that judges them all.

    minimise  Σ cost·y + Σ curvature·y·log(y / y's line) + γ·Σ x·log(x / x's group)

over the entries' masses x, where y are the cells' masses, subject to y = share·(y's line) on hard
cells. For any cpds q, and any λ whose mean under `share` is 0 in each line, the potential
c = cost + curvature·log q − λ gives the lower bound −γ·log Σ exp(−c/γ), which is min c at γ = 0.
"""

import math
from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import collect, line_sums, spread, tally, within_groups
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats

FEASIBLE = 1e-10
"""μ meets a hard arc if no cell's mass is further than this from its share of the line."""


class Objective(NamedTuple):
    """The coefficients of each cell, and γ."""

    cost: Floats
    curvature: Floats
    share: Floats  # p(t|s) on a hard cell, else 0
    gamma: float

    @property
    def nonlinear(self) -> Bools:
        """Which cells are curved or hard."""
        return (self.curvature != 0) | (self.share > 0)


class Goal(NamedTuple):
    """Stop at a gap of tol·max(floor, |value + offset|), and if `precise` only once μ is still."""

    tol: float
    floor: float
    offset: float
    precise: bool


class Optimum(NamedTuple):
    """The best μ found, with the dual values that prove `lower`. Both bounds are inf if none is
    feasible; `upper` alone is if none was found."""

    mass: Floats  # by entry
    surprise: Floats  # by entry: −log μ(entry | group), which outlasts underflow of the mass
    multiplier: Floats  # by cell: λ
    potential: Floats  # by cell: c
    rows: Floats  # by group of the top: the lower bound, given that group
    lower: float
    upper: float
    settled: bool  # whether the goal was reached


@kernel
def lower_bound(layout: Layout, potential: Floats, gamma: float) -> tuple[float, Floats]:
    """The bound that `potential` proves, and the bound given each group of the top."""
    rows, _ = collect(layout, spread(layout, potential), gamma)
    total = 0.0
    for g in range(len(rows)):
        total += rows[g] * layout.mass[g]
    return total, rows


@kernel
def score(
    layout: Layout, objective: Objective, mass: Floats, multiplier: Floats
) -> tuple[float, float]:
    """The objective at μ, plus 2·Σ|λ·residual| for what it misses of the hard cells; and the
    largest residual. The score is an upper bound only if that is within FEASIBLE."""
    cost, curvature, share, gamma = objective
    cells = tally(layout, mass)
    lines = line_sums(layout, cells)
    total = violation = 0.0
    for c in range(len(cells)):
        if cells[c] > 0:
            total += cells[c] * cost[c]
            if curvature[c] != 0:
                total += curvature[c] * cells[c] * math.log(cells[c] / lines[c])
        if share[c] > 0:
            residual = abs(cells[c] - share[c] * lines[c])
            violation = max(violation, residual)
            total += 2 * residual * abs(multiplier[c])
    if gamma > 0:
        conditional = within_groups(layout, mass)
        for i in range(len(mass)):
            if conditional[i] > 0:
                total += gamma * mass[i] * math.log(conditional[i])
    return total, violation


@kernel
def centred(layout: Layout, share: Floats, multiplier: Floats) -> Floats:
    """λ less its mean under `share` in each line."""
    result = np.empty(len(share))
    for c in range(len(share)):
        result[c] = share[c] * multiplier[c]
    means = line_sums(layout, result)
    for c in range(len(share)):
        result[c] = multiplier[c] - means[c]
    return result


@kernel
def refutes(layout: Layout, share: Floats, multiplier: Floats) -> bool:
    """Whether λ, once centred, proves that the hard cells cannot hold together (Farkas's lemma).

    Under any μ that meets them λ has mean 0, so it cannot be negative in every joint state.
    """
    opposite, size = centred(layout, share, multiplier), 0.0
    for c in range(len(multiplier)):
        opposite[c] = -opposite[c]
        size = max(size, abs(multiplier[c]))
    return lower_bound(layout, opposite, np.float64(0))[0] > FEASIBLE * size


@kernel
def allowed_gap(goal: Goal, value: float) -> float:
    return goal.tol * max(goal.floor, abs(value + goal.offset))
