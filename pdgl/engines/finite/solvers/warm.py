"""Newton's method from where the last solve of the same shape ended."""

import math

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.solvers.certificate import Goal, Objective, Optimum, allowed_gap
from pdgl.engines.finite.solvers.newton import LEAST_PRODUCT, PENALTY, Path
from pdgl.engines.finite.solvers.steps import DUAL, HELD, POTENTIAL, expand
from pdgl.engines.finite.solvers.systems import System
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import distribute, regrets, spread
from pdgl.ir.arrays import Floats

_STEPS = 30
_RETREAT = 3e-4  # Σ x·z at the start, over the gap there
_FAINT = 1e-5  # a γ or curvature below this share of the largest hardly breaks a tie
_MOST_LOG = 600.0  # of a q that is recalled, so that exp neither overflows nor loses digits


def newton(layout: Layout, objective: Objective, goal: Goal, system: System) -> Optimum:
    """It starts afresh if `goal` has no start, if going on from that is slow, or if the start could
    decide which of several optima is found."""
    path, curvature = Path(layout, objective, goal, system), objective.curvature
    has_faint = np.count_nonzero(curvature >= _FAINT * path.scale) < np.count_nonzero(curvature)
    if goal.starts is None or has_faint:
        return path.follow_afresh()
    starts = goal.starts.of("newton", path.entries, len(curvature), objective.gamma > 0)
    start = starts.recall()
    found = (None if start is None else _resumed(path, start)) or path.follow_afresh()
    if found.settled and found.lower < math.inf:
        starts.keep(_ending(path))
    return found


def _ending(path: Path) -> Floats:
    """What `_resumed` takes. Under the same numbers it gives the same bounds, in no steps."""
    best, proof = path.best, path.proof
    dual = proof.dual if len(proof.dual) else proof.by_cell[DUAL]
    return np.concatenate([best.weights, path.slack, dual, (best.value, proof.bound)])


def _resumed(path: Path, start: Floats) -> Optimum | None:
    """Back away from the boundary in proportion to the gap that the new numbers open, by raising
    each z, and each x whose z is large."""
    layout, gamma, scale, entries = path.layout, path.objective.gamma, path.scale, path.entries
    weights, z, dual = start[:entries], start[entries : 2 * entries], start[2 * entries : -2]
    dual = np.where(path.is_hard, dual, np.minimum(np.maximum(dual, -_MOST_LOG), _MOST_LOG))
    point = path.point(weights, dual)
    gap = max(point.value - point.bound, LEAST_PRODUCT) + point.violation * scale
    if not math.isfinite(gap):
        return None
    if is_unchanged := [point.value, point.bound] == start[-2:].tolist():
        gap = 0.0
    product, even = _RETREAT * gap / entries, distribute(layout, path.uniform, layout.mass)
    if gap > allowed_gap(path.goal, point.value):
        lift = product / (z + gamma + np.sqrt(100 * product * scale / even))
        point = path.point(point.mass + lift, dual)
    raised = np.maximum(z, product / point.mass - gamma)
    found = path.follow(point, raised, _STEPS, moved=0.0 if is_unchanged else math.inf)
    if found.lower == math.inf or allowance().seconds <= 0:
        return found
    if not found.settled or (gamma < _FAINT * scale and _has_new_tie(path, z, even)):
        return None
    return found


def _has_new_tie(path: Path, old_slack: Floats, even: Floats) -> bool:
    """Whether entries that were ruled out now tie for the optimum, in such a way that blame can
    move between lines at no cost. To see that, give them mass and push the lines at random."""
    layout, best, scale = path.layout, path.best, path.scale
    near, potential = 10 * allowed_gap(path.goal, best.value), path.proof.by_cell[POTENTIAL]
    if not np.count_nonzero(was_out := old_slack > 10 * near):
        return False
    tied = regrets(layout, spread(layout, potential)) <= near
    if not np.count_nonzero(tied & was_out):
        return False
    probe = path.point(best.mass + even * tied, path.proof.by_cell[DUAL])
    expand(*path.around(probe, np.where(tied, 0.0, scale), PENALTY * scale))
    path.system.factorise(probe.mass, path.hessian, probe.by_cell[HELD])
    push = spread(layout, potential * np.sin(np.square(layout.line + 1.0)))
    response = -push.dot(path.system.direction(push.copy()))
    return bool(response * path.damping > near * scale)
