"""The concave-convex procedure, for terms of negative curvature. It finds a local minimum.

For any cpd r, H(T|S) ≤ E[−log r], with equality at r = μ(T|S). So each round puts that linear bound
in place of the concave terms, solves the convex problem that is left, and moves r to the answer.
While rounds keep to one direction, r moves past the answer by a growing stride.
"""

import math

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.solvers.certificate import Goal, Objective, Optimum, allowed_gap, score
from pdgl.engines.finite.solvers.convex import minimise
from pdgl.engines.finite.solvers.starts import Starts
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import line_sums, tally
from pdgl.engines.progress import report
from pdgl.ir.arrays import Floats

_ROUNDS = 2000
_STILL = 1e-7
_LONGER, _FURTHEST = 1.6, 2.0  # the stride's growth, and the most that it adds to a log
_NUDGE, _SCATTER = 0.1, 2.0  # noise in log r: to leave a symmetric saddle, and for a restart
_RESTARTS, _MANY_ENTRIES = 3, 20_000  # a larger problem gets no restarts
_LEAST = 1e-200  # keeps r from ruling a state out for good


def minimise_locally(layout: Layout, objective: Objective, goal: Goal, seed: int) -> Optimum:
    """The best of a few starts. Its lower bound is −inf, unless nothing is feasible."""
    goal = goal._replace(starts=Starts({}))  # Earlier solves must not decide which minimum it is.
    random, quick = np.random.default_rng(seed), goal._replace(precise=False)

    def attempt(scatter: float) -> tuple[Optimum, Floats]:
        start = np.exp(scatter * random.standard_normal(len(objective.cost)))
        return _descend(layout, objective, quick, _normalised(layout, start))

    best, log_r = attempt(_NUDGE)
    if best.lower == math.inf:
        return best
    for _ in range(_RESTARTS if layout.entry_start[-1] <= _MANY_ENTRIES else 0):
        if allowance().seconds <= 0:
            break
        found, reached = attempt(_SCATTER)
        if found.upper < best.upper - allowed_gap(goal, found.upper):
            best, log_r = found, reached
    return _descend(layout, objective, goal, log_r)[0] if goal.precise else best


def _descend(
    layout: Layout, objective: Objective, goal: Goal, log_r: Floats
) -> tuple[Optimum, Floats]:
    """Where the rounds lead from `log_r`, and the last r."""
    concave, convex = np.minimum(objective.curvature, 0), np.maximum(objective.curvature, 0)
    inner, stride = goal._replace(tol=goal.tol / 100), 1.0
    last, fitted, last_change = math.inf, log_r, np.zeros(len(log_r))
    for done in range(_ROUNDS):
        report("Descending", done)
        bound = objective._replace(cost=objective.cost + concave * log_r, curvature=convex)
        found = minimise(layout, bound, inner)
        if found.upper == math.inf:
            return (found if found.lower == math.inf else found._replace(lower=-math.inf)), log_r
        value, _ = score(layout, objective, found.mass, found.multiplier)
        if stride > 1 and value > last + allowed_gap(inner, value) / 100:
            log_r, stride = fitted, 1.0  # It went too far, so take the plain step, which descends.
            continue
        if allowance().seconds <= 0:
            break
        cells = tally(layout, found.mass)
        lines = line_sums(layout, cells)
        moved = np.abs(cells - np.exp(log_r) * lines)[concave < 0].max()
        if moved < _STILL or (not goal.precise and last - value <= allowed_gap(inner, value)):
            return found._replace(lower=-math.inf, upper=value, settled=True), log_r
        fitted = _normalised(layout, np.where(lines > 0, cells, np.exp(log_r)))
        change = (fitted - log_r) * (concave < 0)
        stride = stride * _LONGER if (cells * change) @ last_change > 0 else 1.0
        ahead = np.clip((stride - 1) * change, -_FURTHEST, _FURTHEST)
        log_r, last, last_change = _normalised(layout, np.exp(fitted + ahead)), value, change
    return found._replace(lower=-math.inf, upper=value, settled=False), log_r


def _normalised(layout: Layout, weights: Floats) -> Floats:
    """The log of each line's distribution."""
    return np.log(np.maximum(weights / line_sums(layout, weights), _LEAST))
