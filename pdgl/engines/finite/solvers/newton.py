"""A primal-dual interior-point method on the junction tree, with Mehrotra's corrector.

The unknowns are the entries' masses x > 0, with a slack z > 0 for each; x·z is driven to 0. The
certificate's q and λ are unknowns too. A curved cell's mass y is drawn to q·(y's line), and a hard
cell's to its share by a penalty; what is left of each residual after a step moves log q or λ.
"""

import math
from typing import NamedTuple

import numpy as np

from pdgl.engines.budget import allowance, clock
from pdgl.engines.finite.solvers.certificate import (
    FEASIBLE,
    Goal,
    Objective,
    Optimum,
    allowed_gap,
    refutes,
)
from pdgl.engines.finite.solvers.riccati import Hessian
from pdgl.engines.finite.solvers.steps import (
    DUAL,
    HELD,
    POTENTIAL,
    Pace,
    dense_step,
    expand,
    measure,
    step,
)
from pdgl.engines.finite.solvers.systems import MixedSystem, System, TreeSystem
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import collect, distribute, regrets, spread, within_groups
from pdgl.engines.progress import report
from pdgl.ir.arrays import Floats

_STEPS, _WARM_STEPS = 200, 30
_SPARED, _BOLD_STEPS = 0.03, 40  # this share of the entries may not block the first steps
_PENALTY, _MOST_PENALTY = 1e4, 1e8  # over the largest curvature
_QUIET_PENALTY = 1e13  # over the allowed gap: λ moves by the penalty times the masses' rounding
_DAMPING = 1e-10  # at γ = 0, keeps rounding from driving long steps along a flat optimum
_STILL, _LEAST_PRODUCT = 1e-8, 1e-18  # a precise solve ends at this step, and this x·z
_COLD, _WARM = 0.3, 3e-4  # Σ x·z at the start, over the gap there
_FAINT = 1e-5  # a γ or curvature below this share of the largest hardly breaks a tie
_MOST_LOG = 600.0  # of a q that is recalled, so that exp neither overflows nor loses digits
_QUIET = 0.1  # seconds before a solve reports its steps

Surroundings = tuple[Layout, Floats, Floats, Floats, Floats, Floats, float, float, Hessian]
"""The arguments of `expand`."""


class Point(NamedTuple):
    """A μ, some q and λ, and the bounds that they give."""

    weights: Floats  # with `dual`, what it was made from
    dual: Floats
    conditional: Floats  # μ(entry | group)
    mass: Floats
    logs: Floats  # of `conditional`, if γ > 0
    by_cell: Floats  # see `steps.HELD`
    rows: Floats
    value: float
    violation: float
    bound: float


def newton(layout: Layout, objective: Objective, goal: Goal, system: System) -> Optimum:
    """It goes on from where the last solve of this shape ended, if `goal` has one. But it starts
    afresh if that is slow, or if the start has decided which of several optima it found."""
    path, starts, found = _Path(layout, objective, goal, system), goal.starts, None
    if starts is not None:
        starts = starts.of("newton", path.entries, len(objective.cost), objective.gamma > 0)
        curvature = objective.curvature
        if np.count_nonzero(curvature >= _FAINT * path.scale) < np.count_nonzero(curvature):
            starts = None
    if starts is not None and (start := starts.recall()) is not None:
        found = path.resume(start)
    if found is None:
        found = path.follow(*path.cold_start(), _STEPS)
    if starts is not None and found.settled and found.lower < math.inf:
        starts.keep(path.ending())
    return found


class _Path:
    best: Point
    proof: Point
    slack: Floats

    def __init__(self, layout: Layout, objective: Objective, goal: Goal, system: System) -> None:
        self.layout, self.objective, self.goal, self.system = layout, objective, goal, system
        self.entries, cells = int(layout.entry_start[-1]), len(objective.cost)
        self.scale = (
            max(objective.gamma, float(objective.curvature[objective.curvature.argmax()])) or 1.0
        )
        self.is_hard, damping = objective.share > 0, _DAMPING
        if isinstance(system, MixedSystem) and self.is_hard.any():
            damping *= _PENALTY / 10  # A thin clique's rounding grows as penalty / damping.
        self.damping = objective.gamma or damping * self.scale
        self.hessian = Hessian(
            np.empty(self.entries), objective.gamma, np.empty(cells), np.empty(cells)
        )
        self.uniform = within_groups(layout, np.ones(self.entries))

    def cold_start(self) -> tuple[Point, Floats]:
        """Halfway between the uniform distribution and one that favours low cost."""
        _, cheap = collect(self.layout, spread(self.layout, self.objective.cost), self.scale)
        point = self._point(cheap + self.uniform, np.empty(0))
        gap = max(point.value - point.bound, 1e-3 * self.scale * self.goal.floor)
        return point, _COLD * gap / self.entries / point.mass

    def ending(self) -> Floats:
        """What `resume` takes. Under the same numbers it gives the same bounds, in no steps."""
        best, proof = self.best, self.proof
        dual = proof.dual if len(proof.dual) else proof.by_cell[DUAL]
        return np.concatenate([best.weights, self.slack, dual, (best.value, proof.bound)])

    def resume(self, start: Floats) -> Optimum | None:
        """Back away from the boundary in proportion to the gap that the new numbers open, by
        raising each z, and each x whose z is large."""
        layout, gamma, scale, entries = self.layout, self.objective.gamma, self.scale, self.entries
        z, dual = start[entries : 2 * entries], start[2 * entries : -2]
        dual = np.where(self.is_hard, dual, np.minimum(np.maximum(dual, -_MOST_LOG), _MOST_LOG))
        point = self._point(start[:entries], dual)
        gap = max(point.value - point.bound, _LEAST_PRODUCT) + point.violation * scale
        if not math.isfinite(gap):
            return None
        if [point.value, point.bound] == start[-2:].tolist():
            gap = 0.0
        product, even = _WARM * gap / entries, distribute(layout, self.uniform, layout.mass)
        if gap > allowed_gap(self.goal, point.value):
            lift = product / (z + gamma + np.sqrt(100 * product * scale / even))
            point = self._point(point.mass + lift, dual)
        raised = np.maximum(z, product / point.mass - gamma)
        found = self.follow(point, raised, _WARM_STEPS, math.inf if gap else 0.0)
        if found.lower == math.inf or allowance().seconds <= 0:
            return found
        may_tie = found.settled and gamma < _FAINT * scale
        return None if not found.settled or (may_tie and self._has_new_tie(z, even)) else found

    def follow(self, point: Point, z: Floats, steps: int, moved: float = math.inf) -> Optimum:
        layout, (_, _, share, gamma), goal = self.layout, self.objective, self.goal
        scale, precise, left = self.scale, goal.precise, allowance()
        best = proof = last = point
        now = began = clock()
        lower, upper, settled = -math.inf, math.inf, False
        penalty, product = _PENALTY * scale, float(point.mass.dot(z)) / self.entries
        still = _STILL * max(1.0, 1e-9 * scale / gamma if gamma > 0 else 1.0)
        for done in range(steps + 1):
            value, violation, bound = point[-3:]
            if not math.isfinite(value + bound):
                break
            allowed = allowed_gap(goal, min(value, upper))
            noise = 1e-11 * max(scale, abs(value)) if precise else 0.0  # the later iterate wins
            if bound > lower - noise:
                lower, proof = bound, point
            if violation <= FEASIBLE and value < upper + noise:
                upper, best = value, point
            elif upper == math.inf:
                best = point

            is_still = moved < still and product < _LEAST_PRODUCT
            settled = bool(upper - lower <= allowed and (is_still or not precise))
            if settled or done == steps or now >= left.deadline:
                break
            if violation > max(FEASIBLE, last.violation / 2) and done > 2:
                present, before = self._multiplier(point), self._multiplier(last)
                if refutes(layout, share, present) or refutes(layout, share, present - before):
                    lower, upper, settled = math.inf, math.inf, True
                    break
                penalty = min(_MOST_PENALTY * scale, 4 * penalty)
            elif violation < FEASIBLE and penalty > _QUIET_PENALTY * allowed:
                penalty = max(penalty / 10, scale)

            # Hard cells may leave no interior, and then only a vanishing x·z lets them be met.
            is_unmet = violation > FEASIBLE
            least = _LEAST_PRODUCT / 10 if precise or is_unmet else allowed / self.entries / 10
            if (
                value - bound > allowed
            ):  # x·z far below the gap jams the steps against the boundary.
                least = max(least, min(product, 1e-3 * (value - bound) / self.entries))
            last, spared = point, int(_SPARED * self.entries) * (done < _BOLD_STEPS)
            point, product, moved = self._step(point, z, penalty, (product, least, spared))
            if (now := clock()) > began + _QUIET:
                report("Solving", done + 1)

        self.best, self.proof, self.slack = best, proof, z
        surprise = -np.log(best.conditional)
        if precise:
            surprise[best.mass * scale < 100 * _LEAST_PRODUCT] = (
                math.inf
            )  # The barrier holds it up.
        duals = self._multiplier(proof), proof.by_cell[POTENTIAL], proof.rows
        return Optimum(best.mass, surprise, *duals, lower, upper, settled)

    def _point(self, weights: Floats, dual: Floats) -> Point:
        return Point(weights, dual, *measure(self.layout, *self.objective, weights, dual))

    def _multiplier(self, point: Point) -> Floats:
        return point.by_cell[DUAL] * self.is_hard

    def _step(
        self, point: Point, z: Floats, penalty: float, pace: Pace
    ) -> tuple[Point, float, float]:
        system, here = self.system, self._around(point, z, penalty)
        if type(system) is TreeSystem:
            weights, dual, product, moved = dense_step(*here, system.factors, pace)
        else:
            weights, dual, product, moved = step(*here, system, pace)
        return self._point(weights, dual), product, moved

    def _around(self, point: Point, z: Floats, penalty: float) -> Surroundings:
        curvature, x, logs, at = self.objective.curvature, point.mass, point.logs, point.by_cell
        return self.layout, curvature, x, logs, at, z, penalty, self.damping, self.hessian

    def _has_new_tie(self, old_slack: Floats, even: Floats) -> bool:
        """Whether entries that were ruled out now tie for the optimum, in such a way that blame can
        move between lines at no cost. To see that, give them mass and push the lines at random."""
        layout, best, scale = self.layout, self.best, self.scale
        near, potential = 10 * allowed_gap(self.goal, best.value), self.proof.by_cell[POTENTIAL]
        if not np.count_nonzero(was_out := old_slack > 10 * near):
            return False
        tied = regrets(layout, spread(layout, potential)) <= near
        if not np.count_nonzero(tied & was_out):
            return False
        probe = self._point(best.mass + even * tied, self.proof.by_cell[DUAL])
        expand(*self._around(probe, np.where(tied, 0.0, scale), _PENALTY * scale))
        self.system.factorise(probe.mass, self.hessian, probe.by_cell[HELD])
        push = spread(layout, potential * np.sin(np.square(layout.line + 1.0)))
        response = -push.dot(self.system.direction(push.copy()))
        return bool(response * self.damping > near * scale)
