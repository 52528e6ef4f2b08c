"""The convex problem that every method solves, and the one certificate that judges them all.

    minimise  Σ cost·y + Σ curvature·y·log(y / y's line) + γ·Σ x·log(x / x's group)

over the entries' masses x, where y are the cells' masses, subject to y = share·(y's line) on hard
cells. For any cpds q, and any λ whose mean under `share` is 0 in each line, the potential
c = cost + curvature·log q − λ gives the lower bound −γ·log Σ exp(−c/γ), which is min c at γ = 0.
"""

from typing import NamedTuple

import numpy as np

from pdgl.engines.elementary import log
from pdgl.engines.finite.solvers.starts import Starts
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import collect, line_sums, spread, tally, within_groups
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats

FEASIBLE = 1e-10
"""μ meets a hard arc if no cell's mass is further than this from its share of the line."""

_SMALLEST = float(np.finfo(float).tiny)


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
    starts: Starts | None = None  # where earlier solves ended, and this one will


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


def lower_bound(layout: Layout, potential: Floats, gamma: float) -> tuple[float, Floats]:
    """The bound that `potential` proves, and the bound given each group of the top."""
    rows, _ = collect(layout, spread(layout, potential), gamma)
    return float(rows.dot(layout.mass)), rows


def score(
    layout: Layout, objective: Objective, mass: Floats, multiplier: Floats
) -> tuple[float, float]:
    """The objective at μ, plus 2·Σ|λ·residual| for what it misses of the hard cells; and the
    largest residual. The score is an upper bound only if that is within FEASIBLE."""
    cells = tally(layout, mass)
    logs = _logs_within_groups(layout, mass) if objective.gamma > 0 else mass
    lines = line_sums(layout, cells)
    return judge(*objective, mass, logs, cells, lines, multiplier, np.empty(len(cells)))


def _logs_within_groups(layout: Layout, mass: Floats) -> Floats:
    """log μ(entry | group), or 0 where there is no mass."""
    conditional = within_groups(layout, mass)
    return np.log(conditional, out=conditional, where=conditional > 0)


@kernel
def judge(
    cost: Floats,
    curvature: Floats,
    share: Floats,
    gamma: float,
    mass: Floats,
    logs: Floats,
    cells: Floats,
    lines: Floats,
    multiplier: Floats,
    log_own: Floats,
) -> tuple[float, float]:
    """`score`, from μ's sums and log μ(entry | group). Writes log(y / y's line)."""
    total = violation = 0.0
    for c in range(len(cells)):
        log_own[c] = log(max(cells[c] / lines[c], _SMALLEST))
    for c in range(len(cells)):
        if cells[c] != 0:  # NaN must spoil the total.
            total += cells[c] * (cost[c] + curvature[c] * log_own[c])
        if share[c] > 0:
            residual = abs(cells[c] - share[c] * lines[c])
            violation = max(violation, residual)
            total += 2 * residual * abs(multiplier[c])
    for i in range(len(mass) if gamma > 0 else 0):
        total += gamma * mass[i] * logs[i]
    return total, violation


def centred(layout: Layout, share: Floats, multiplier: Floats) -> Floats:
    """λ less its mean under `share` in each line."""
    return multiplier - line_sums(layout, share * multiplier)


def refutes(layout: Layout, share: Floats, multiplier: Floats) -> bool:
    """Whether λ, once centred, proves that the hard cells cannot hold together (Farkas's lemma).

    Under any μ that meets them λ has mean 0, so it cannot be negative in every joint state.
    """
    least, _ = lower_bound(layout, -centred(layout, share, multiplier), 0.0)
    return least > FEASIBLE * float(np.abs(multiplier).max(initial=0))


def allowed_gap(goal: Goal, value: float) -> float:
    return goal.tol * max(goal.floor, abs(value + goal.offset))
