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
from pdgl.engines.finite.solvers.steps import DUAL, POTENTIAL, Pace, dense_step, measure, step
from pdgl.engines.finite.solvers.systems import MixedSystem, System, TreeSystem
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import collect, spread, within_groups
from pdgl.engines.progress import report
from pdgl.ir.arrays import Floats

PENALTY, _MOST_PENALTY = 1e4, 1e8  # over the largest curvature
LEAST_PRODUCT, _STILL = 1e-18, 1e-8  # a precise solve ends at this mean x·z, and this step

_STEPS = 200
_SPARED, _BOLD_STEPS = 0.03, 40  # this share of the entries may not block the first steps
_NOISY_PENALTY = 1e13  # over the allowed gap: λ moves by the penalty times the masses' rounding
_ROUNDING = 2e-15  # a residual this small is no more than that
_DAMPING = 1e-10  # at γ = 0, keeps rounding from driving long steps along a flat optimum
_COLD = 0.3  # Σ x·z at the start, over the gap there
_QUIET = 0.1  # seconds before a solve reports its steps

Surroundings = tuple[Layout, Floats, Floats, Floats, Floats, Floats, float, float, Hessian]
"""The arguments of `steps.expand`."""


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


class Path:
    """A problem's iterates. `follow` leaves the `best` μ, the best `proof` and the last `slack`."""

    best: Point
    proof: Point
    slack: Floats

    def __init__(self, layout: Layout, objective: Objective, goal: Goal, system: System) -> None:
        self.layout, self.objective, self.goal, self.system = layout, objective, goal, system
        _, curvature, share, gamma = objective
        self.entries, cells = int(layout.entry_start[-1]), len(curvature)
        self.scale = max(gamma, float(curvature[curvature.argmax()])) or 1.0
        self.is_hard, damping = share > 0, _DAMPING
        if isinstance(system, MixedSystem) and self.is_hard.any():
            damping *= PENALTY / 10  # A thin clique's rounding grows as penalty / damping.
        self.damping = gamma or damping * self.scale
        self.hessian = Hessian(np.empty(self.entries), gamma, np.empty(cells), np.empty(cells))
        self.uniform = within_groups(layout, np.ones(self.entries))

    def follow_afresh(self) -> Optimum:
        """From halfway between the uniform distribution and one that favours low cost."""
        _, cheap = collect(self.layout, spread(self.layout, self.objective.cost), self.scale)
        point = self.point(cheap + self.uniform, np.empty(0))
        gap = max(point.value - point.bound, 1e-3 * self.scale * self.goal.floor)
        return self.follow(point, _COLD * gap / self.entries / point.mass, _STEPS)

    def follow(self, point: Point, z: Floats, steps: int, moved: float = math.inf) -> Optimum:
        """Step until the goal is met. `moved` is the size of the step that led to `point`."""
        gamma, scale, precise = self.objective.gamma, self.scale, self.goal.precise
        self.best = self.proof = last = point
        self.slack, deadline = z, allowance().deadline
        now = began = clock()
        lower, upper, settled = -math.inf, math.inf, False
        penalty, product = PENALTY * scale, float(point.mass.dot(z)) / self.entries
        still = _STILL * max(1.0, 1e-9 * scale / gamma if gamma > 0 else 1.0)
        for done in range(steps + 1):
            value, violation, bound = point[-3:]
            if not math.isfinite(value + bound):
                break
            allowed = allowed_gap(self.goal, min(value, upper))
            noise = 1e-11 * max(scale, abs(value)) if precise else 0.0  # the later iterate wins
            if bound > lower - noise:
                lower, self.proof = bound, point
            if violation <= FEASIBLE and value < upper + noise:
                upper, self.best = value, point
            elif upper == math.inf:
                self.best = point

            is_still = moved < still and product < LEAST_PRODUCT
            settled = bool(upper - lower <= allowed and (is_still or not precise))
            if settled or done == steps or now >= deadline:
                break
            if violation > max(FEASIBLE, last.violation / 2) and done > 2:
                if self._is_refuted(point, last):
                    return self._optimum(math.inf, math.inf, True)
                penalty = min(_MOST_PENALTY * scale, 4 * penalty)
            elif violation < _ROUNDING and penalty > _NOISY_PENALTY * allowed:
                penalty = max(penalty / 10, scale)

            spared = int(_SPARED * self.entries) if done < _BOLD_STEPS else 0
            last, pace = point, (product, self._least_product(point, product, allowed), spared)
            point, product, moved = self.step(point, z, penalty, pace)
            if (now := clock()) > began + _QUIET:
                report("Solving", done + 1)
        return self._optimum(lower, upper, settled)

    def point(self, weights: Floats, dual: Floats) -> Point:
        return Point(weights, dual, *measure(self.layout, *self.objective, weights, dual))

    def step(
        self, point: Point, z: Floats, penalty: float, pace: Pace
    ) -> tuple[Point, float, float]:
        """Step z in place, and give the next point with the last two of its `steps.Stride`."""
        system, here = self.system, self.around(point, z, penalty)
        if type(system) is TreeSystem:
            weights, dual, product, moved = dense_step(*here, system.factors, pace)
        else:
            weights, dual, product, moved = step(*here, system, pace)
        return self.point(weights, dual), product, moved

    def around(self, point: Point, z: Floats, penalty: float) -> Surroundings:
        curvature, x, logs, at = self.objective.curvature, point.mass, point.logs, point.by_cell
        return self.layout, curvature, x, logs, at, z, penalty, self.damping, self.hessian

    def _least_product(self, point: Point, product: float, allowed: float) -> float:
        """The lowest mean x·z to aim at. Hard cells may leave no interior, and then only a
        vanishing x·z lets them be met. One far below the gap jams steps against the boundary."""
        must_vanish = self.goal.precise or point.violation > FEASIBLE
        least = (LEAST_PRODUCT if must_vanish else allowed / self.entries) / 10
        gap = point.value - point.bound
        return max(least, min(product, 1e-3 * gap / self.entries)) if gap > allowed else least

    def _is_refuted(self, point: Point, last: Point) -> bool:
        """Whether λ, or its last change, proves that the hard cells cannot hold together."""
        present = self._multiplier(point)
        proofs = present, present - self._multiplier(last)
        return any(refutes(self.layout, self.objective.share, proof) for proof in proofs)

    def _multiplier(self, point: Point) -> Floats:
        return point.by_cell[DUAL] * self.is_hard

    def _optimum(self, lower: float, upper: float, settled: bool) -> Optimum:
        best, proof = self.best, self.proof
        surprise = -np.log(best.conditional)
        if self.goal.precise:  # Such masses are 0, but that the barrier holds them up.
            surprise[best.mass * self.scale < 100 * LEAST_PRODUCT] = math.inf
        duals = self._multiplier(proof), proof.by_cell[POTENTIAL], proof.rows
        return Optimum(best.mass, surprise, *duals, lower, upper, settled)
