"""A primal-dual interior-point method on the junction tree, with Mehrotra's corrector.

The unknowns are the entries' masses x > 0, with a slack z > 0 for each; x·z is driven to 0. A hard
cell's residual r = y − share·(y's line) is penalised by ½·ρ·r²/y, and every step updates λ.
"""

import math

import numpy as np

from pdgl.engines.finite.interrupts import STEPS, STOP
from pdgl.engines.finite.solvers.certificate import (
    FEASIBLE,
    Goal,
    Objective,
    Optimum,
    allowed_gap,
    centred,
    lower_bound,
    refutes,
    score,
)
from pdgl.engines.finite.solvers.riccati import Factors, Hessian, allocate, descend, factorise_tree
from pdgl.engines.finite.solvers.woodbury import Coupling, Dense, descend_rows, factorise_rows
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import (
    collect,
    distribute,
    line_sums,
    spread,
    tally,
    within_groups,
)
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints

_ITERATIONS = 200
_TO_BOUNDARY = 0.95  # how much of the way to x = 0 or z = 0 a step may go
_PENALTY, _MOST_PENALTY = 1e4, 1e8  # ρ, over the largest curvature
_DAMPING = 1e-10  # at γ = 0, keeps rounding from driving long steps along a flat optimum
_STILL, _LEAST_PRODUCT = 1e-8, 1e-18  # a precise solve ends at this step, and this x·z


@kernel
def newton(
    layout: Layout, objective: Objective, goal: Goal, coupling: Coupling | None, status: Ints
) -> Optimum:
    """With a `coupling`, the linear systems are solved row by row. For `status`, see `watched`."""
    cost, curvature, share, gamma = objective
    entries, cells = layout.entry_start[-1], len(cost)
    scale, constrained = gamma, False
    for c in range(cells):
        scale = max(scale, curvature[c])
        constrained |= share[c] > 0
    if scale == 0:
        scale = 1.0
    penalty = _PENALTY * scale

    # Start halfway between the uniform distribution and one that favours low cost.
    _, conditional = collect(layout, spread(layout, cost), scale)
    uniform = within_groups(layout, np.ones(entries))
    for i in range(entries):
        conditional[i] = (conditional[i] + uniform[i]) / 2
    x, z = distribute(layout, conditional, layout.mass), np.zeros(entries)
    multiplier, push = np.zeros(cells), np.zeros(cells)
    best_x, proof = x, (multiplier, cost, layout.mass)
    lower, upper, settled = -math.inf, math.inf, False

    factors = allocate(layout if coupling is None else coupling.apart)
    shared = 0 if coupling is None else len(coupling.cells)
    dense = Dense(np.empty(shared), np.empty((shared, shared)))
    hessian = Hessian(np.empty(entries), gamma, np.zeros(cells), np.zeros(cells))
    moved = last_violation = math.inf
    for iteration in range(_ITERATIONS):
        y = tally(layout, x)
        lines = line_sums(layout, y)
        potential = np.empty(cells)
        for c in range(cells):
            potential[c] = cost[c] - multiplier[c]
            if curvature[c] > 0:
                potential[c] += curvature[c] * math.log(y[c] / lines[c])
        bound, rows = lower_bound(layout, potential, gamma)
        value, violation = score(layout, objective, x, multiplier)
        status[STEPS] = iteration
        if status[STOP] or not math.isfinite(value + bound):
            break
        allowed = allowed_gap(goal, min(value, upper))
        noise = 1e-11 * max(scale, abs(value)) if goal.precise else 0.0  # the later iterate wins
        if bound > lower - noise:
            lower, proof = bound, (multiplier, potential, rows)
        if violation <= FEASIBLE and value < upper + noise:
            upper, best_x = value, x
        elif upper == math.inf:
            best_x = x

        product = 0.0
        for i in range(entries):
            if iteration == 0:
                z[i] = 0.3 * max(value - bound, 1e-3 * scale * goal.floor) / entries / x[i]
            product += x[i] * z[i] / entries
        still = moved < _STILL * max(1.0, 1e-9 * scale / gamma if gamma > 0 else 1.0)
        if upper - lower <= allowed and (not goal.precise or (still and product < _LEAST_PRODUCT)):
            settled = True
            break
        if violation > max(FEASIBLE, last_violation / 2) and iteration > 2:
            if refutes(layout, share, multiplier) or refutes(layout, share, push):
                return Optimum(x, x, multiplier, potential, rows, math.inf, math.inf, True)
            penalty = min(_MOST_PENALTY * scale, 4 * penalty)
        last_violation = violation

        for c in range(cells):
            hessian.cell[c] = curvature[c] / y[c]
            hessian.half[c] = -0.5 * curvature[c] / lines[c]
        slope = potential
        if constrained:
            slope = _penalise(layout, share, y, lines, penalty, hessian)
            for c in range(cells):
                slope[c] += potential[c]
        gradient = spread(layout, slope)
        for i in range(entries):
            hessian.entry[i] = (z[i] + (gamma if gamma > 0 else _DAMPING * scale)) / x[i]
            if gamma > 0:
                gradient[i] += gamma * math.log(conditional[i])
        if coupling is None:
            factorise_tree(layout, x, hessian, factors)
        else:
            held = share.copy()
            for c in range(cells):
                if curvature[c] > 0:
                    held[c] = y[c] / lines[c]
            factorise_rows(coupling, x, hessian, held, factors, dense)

        # Hard cells may leave no interior, and then only a vanishing x·z lets them be met.
        unmet = violation > FEASIBLE
        least = _LEAST_PRODUCT / 10 if goal.precise or unmet else allowed / entries / 10
        if value - bound > allowed:  # x·z far below the gap jams the steps against the boundary.
            least = max(least, min(product, 1e-3 * (value - bound) / entries))
        dx, primal = _predict_and_correct(
            layout, coupling, factors, dense, gradient, x, z, product, least
        )

        if constrained or goal.precise:
            dy = tally(layout, dx)
            dlines = line_sums(layout, dy)
            moved = 0.0
            for c in range(cells):
                if share[c] > 0:
                    residual = y[c] + dy[c] - share[c] * (lines[c] + dlines[c])
                    push[c] = -hessian.cell[c] * residual
                elif curvature[c] > 0:  # At γ = 0 only the conditionals are unique.
                    moved = max(moved, abs(dy[c] - y[c] / lines[c] * dlines[c]))
            push, multiplier = centred(layout, share, push), multiplier.copy()
            for c in range(cells):
                multiplier[c] += primal * push[c]
        for i in range(entries):
            if gamma > 0:
                moved = max(moved, abs(dx[i]))
            dx[i] = x[i] + primal * dx[i]
        conditional = within_groups(layout, dx)
        x = distribute(layout, conditional, layout.mass)

    surprise = within_groups(layout, best_x)
    for i in range(entries):
        held_up = goal.precise and best_x[i] * scale < 100 * _LEAST_PRODUCT  # by the barrier alone
        surprise[i] = math.inf if held_up else -math.log(surprise[i])
    return Optimum(best_x, surprise, proof[0], proof[1], proof[2], lower, upper, settled)


@kernel
def _penalise(
    layout: Layout, share: Floats, y: Floats, lines: Floats, penalty: float, hessian: Hessian
) -> Floats:
    """Put the penalty's Hessian in at the hard cells, and return its gradient."""
    pull, squares = np.zeros(len(y)), np.zeros(len(y))
    for c in range(len(y)):
        if share[c] > 0:
            hessian.cell[c] = penalty / max(y[c], share[c] * lines[c])
            pull[c] = hessian.cell[c] * (y[c] - share[c] * lines[c])
            squares[c] = hessian.cell[c] * share[c] * share[c]
    squares = line_sums(layout, squares)
    for c in range(len(y)):
        if share[c] > 0:
            hessian.half[c] = squares[c] / 2 - hessian.cell[c] * share[c]
    return centred(layout, share, pull)


@kernel
def _predict_and_correct(
    layout: Layout,
    coupling: Coupling | None,
    factors: Factors,
    dense: Dense,
    gradient: Floats,
    x: Floats,
    z: Floats,
    product: float,
    least: float,
) -> tuple[Floats, float]:
    """Step z, and return the direction and step length for x. The predictor aims at x·z = 0, and
    how far it gets from the mean `product` sets the corrector's aim, which is at least `least`."""
    entries = len(x)
    aim, dz = np.empty(entries), np.empty(entries)
    dx = _direction(layout, coupling, factors, dense, gradient)
    for i in range(entries):
        dz[i] = -z[i] * (1 + dx[i] / x[i])
    primal, dual = min(1.0, _longest_step(x, dx)), min(1.0, _longest_step(z, dz))
    reached = 0.0
    for i in range(entries):
        reached += (x[i] + primal * dx[i]) * (z[i] + dual * dz[i]) / entries
    target = max(least, product * max(0.01, (reached / product) ** 3))
    trust = math.sqrt(primal * dual)  # A blocked predictor overstates the second-order term.
    for i in range(entries):
        aim[i] = (target - trust * dx[i] * dz[i]) / x[i]
        gradient[i] -= aim[i]
    dx = _direction(layout, coupling, factors, dense, gradient)
    for i in range(entries):
        dz[i] = aim[i] - z[i] * (1 + dx[i] / x[i])
    dual = min(1.0, _TO_BOUNDARY * _longest_step(z, dz))
    for i in range(entries):
        z[i] += dual * dz[i]
    return dx, min(1.0, _TO_BOUNDARY * _longest_step(x, dx))


@kernel
def _direction(
    layout: Layout, coupling: Coupling | None, factors: Factors, dense: Dense, gradient: Floats
) -> Floats:
    if coupling is None:
        return descend(layout, factors, gradient)
    return descend_rows(layout, coupling, factors, dense, gradient)


@kernel
def _longest_step(values: Floats, change: Floats) -> float:
    """The largest t for which values + t·change is nonnegative."""
    steepest = 0.0
    for i in range(len(values)):
        steepest = max(steepest, -change[i] / values[i])
    return 1 / steepest if steepest > 0 else math.inf
