"""The concave-convex procedure, for terms of negative curvature. It finds a local minimum.

For any cpd r, H(T|S) ≤ E[−log r], with equality at r = μ(T|S). So each round puts that linear bound
in place of the concave terms, solves the convex problem that is left, and moves r to the answer.
"""

import math

import numpy as np

from pdgl.engines.finite.certificate import Goal, Objective, Optimum, allowed_gap, score
from pdgl.engines.finite.convex import minimise
from pdgl.engines.finite.layout import Layout
from pdgl.engines.finite.passes import line_sums, tally
from pdgl.engines.progress import report
from pdgl.ir.arrays import Floats

_ROUNDS = 2000
_STILL = 1e-8
_SCATTER = (0.1, 2.0, 2.0, 2.0)
"""The noise in each start's log r. The first has just enough to leave a symmetric saddle."""
_MANY_ENTRIES = 20_000  # past this there is only the first start
_LEAST = 1e-200  # keeps r from ruling a state out for good


def minimise_locally(layout: Layout, objective: Objective, goal: Goal, seed: int) -> Optimum:
    """The best of a few starts. Its lower bound is −inf, unless nothing is feasible."""
    random, best = np.random.default_rng(seed), None
    for scatter in _SCATTER[: 1 if layout.entry_start[-1] > _MANY_ENTRIES else None]:
        start = np.exp(scatter * random.standard_normal(len(objective.cost)))
        found = _descend(layout, objective, goal, start / line_sums(layout, start))
        if best is None or found.upper < best.upper - allowed_gap(goal, found.upper):
            best = found
        if found.lower == math.inf:
            return found
    assert best is not None
    return best


def _descend(layout: Layout, objective: Objective, goal: Goal, r: Floats) -> Optimum:
    concave, convex = np.minimum(objective.curvature, 0), np.maximum(objective.curvature, 0)
    inner, last = goal._replace(tol=goal.tol / 100), math.inf
    for done in range(_ROUNDS):
        bound = objective._replace(cost=objective.cost + concave * np.log(r), curvature=convex)
        found = minimise(layout, bound, inner)
        if found.upper == math.inf:
            return found if found.lower == math.inf else found._replace(lower=-math.inf)
        value, _ = score(layout, objective, found.mass, found.multiplier)
        cells = tally(layout, found.mass)
        lines = line_sums(layout, cells)
        moved = np.abs(cells - r * lines)[concave < 0].max()
        r = np.maximum(np.divide(cells, lines, out=r.copy(), where=lines > 0), _LEAST)
        report("Descending", done)
        if moved < _STILL or (not goal.precise and last - value <= allowed_gap(inner, value)):
            return found._replace(lower=-math.inf, upper=value, settled=True)
        last = value
    return found._replace(lower=-math.inf, upper=value, settled=False)
