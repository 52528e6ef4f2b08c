"""The arithmetic of one step of `newton`, in as few calls as its linear solves allow."""

import math

import numpy as np

from pdgl.engines.elementary import exp, log
from pdgl.engines.finite.solvers.certificate import judge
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
from pdgl.ir.arrays import Floats

_LONGEST = 5.0  # change of a log q in one step
_NEAR = 1e-4  # logs this close have a mean that is the arithmetic one

HELD, LOG_OWN, POTENTIAL, DUAL, LINES, CELLS = range(6)
"""The rows of a point's array by cell: q or the hard share, log(y / y's line), the certificate's
potential, log q or λ, the mass of y's line, and y."""


@kernel
def measure(
    layout: Layout,
    cost: Floats,
    curvature: Floats,
    share: Floats,
    gamma: float,
    weights: Floats,
    dual: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats, float, float, float]:
    """The fields of `newton.Point`. μ is in proportion to `weights` in each group. `dual` has log q
    and λ up to a constant in each line, so any will prove a bound; if it is empty, q is μ's own."""
    conditional = within_groups(layout, weights)
    mass, logs = distribute(layout, conditional, layout.mass), np.empty(len(weights))
    for i in range(len(weights) if gamma > 0 else 0):
        logs[i] = log(conditional[i])
    cells, at = tally(layout, mass), np.empty((6, len(cost)))
    lines, held, own, potential = line_sums(layout, cells), at[HELD], at[DUAL], at[POTENTIAL]
    for c in range(len(cost)):
        at[CELLS, c], at[LINES, c] = cells[c], lines[c]
    if len(dual) == 0:
        dual = np.empty(len(cost))
        for c in range(len(cost)):
            dual[c] = log(cells[c] / lines[c]) if curvature[c] > 0 else 0.0
    for c in range(len(cost)):
        held[c] = exp(dual[c]) if curvature[c] > 0 else share[c] * dual[c]
    sums = line_sums(layout, held)
    for c in range(len(cost)):
        is_curved, total = curvature[c] > 0, sums[c]
        own[c] = dual[c] - (log(total) if is_curved else total if share[c] > 0 else dual[c])
        held[c] = held[c] / total if is_curved else share[c]
    for c in range(len(cost)):
        potential[c] = cost[c] + (curvature[c] if curvature[c] > 0 else -1.0) * own[c]
    value, violation = judge(
        cost, curvature, share, gamma, mass, logs, cells, lines, own, at[LOG_OWN]
    )
    rows, bound = collect(layout, spread(layout, potential), gamma)[0], 0.0
    for g in range(len(rows)):
        bound += rows[g] * layout.mass[g]
    return conditional, mass, logs, at, rows, value, violation, bound


@kernel
def expand(
    layout: Layout,
    curvature: Floats,
    gamma: float,
    x: Floats,
    logs: Floats,
    at: Floats,
    z: Floats,
    penalty: float,
    damping: float,
    diagonal: Floats,
    same: Floats,
    half: Floats,
) -> Floats:
    """Give the gradient, and write `Hessian.entry`, `.cell` and `.half`. A cell's residual
    r = y − held·(y's line) costs ½·same·r². If it is curved, same·r = s·log(y / (y − r))."""
    line, slope, pull = layout.line, np.empty(len(same)), np.empty(len(same))
    for c in range(len(same)):
        slope[c] = half[c] = same[c] = 0
        held, y = at[HELD, c], at[CELLS, c]
        due, apart = held * at[LINES, c], at[LOG_OWN, c] - at[DUAL, c]
        if curvature[c] > 0:
            same[c] = curvature[c] * (apart / (y - due) if abs(apart) > _NEAR else 2 / (y + due))
        elif held > 0:
            same[c] = penalty / max(y, due)
        pull[c] = same[c] * (y - due)
        slope[line[c]] += held * pull[c]  # A line's sums gather in its first cell.
        half[line[c]] += same[c] * held * held
    for c in range(len(same) - 1, -1, -1):
        slope[c] = at[POTENTIAL, c] + pull[c] - slope[line[c]]
        half[c] = half[line[c]] / 2 - same[c] * at[HELD, c]
    gradient = spread(layout, slope)
    for i in range(len(x)):
        diagonal[i] = (z[i] + damping) / x[i]
        if gamma > 0:
            gradient[i] += gamma * logs[i]
    return gradient


@kernel
def correct(x: Floats, z: Floats, dx: Floats, least: float, aim: Floats, gradient: Floats) -> float:
    """Given the predictor's dx, which aims at x·z = 0, write the corrector's `aim` for z and take
    it from the gradient. Gives the mean x·z aimed at: the further dx gets, the nearer `least`."""
    primal = dual = 1.0
    for i in range(len(x)):
        aim[i] = growth = dx[i] / x[i]
        primal, dual = max(primal, -growth), max(dual, 1 + growth)
    primal, dual, product, reached = 1 / primal, 1 / dual, 0.0, 0.0
    for i in range(len(x)):
        product += x[i] * z[i]
        reached += x[i] * z[i] * (1 + primal * aim[i]) * (1 - dual * (1 + aim[i]))
    ratio = reached / product
    target = max(least, product / len(x) * ratio * ratio * ratio)
    trust = math.sqrt(primal * dual)  # A blocked predictor overstates the second-order term.
    for i in range(len(x)):
        aim[i] = target / x[i] + trust * z[i] * aim[i] * (1 + aim[i])
        gradient[i] -= aim[i]
    return target


@kernel
def advance(
    layout: Layout,
    curvature: Floats,
    gamma: float,
    x: Floats,
    at: Floats,
    z: Floats,
    same: Floats,
    dx: Floats,
    aim: Floats,
    fraction: float,
    dual: Floats,
) -> tuple[float, float]:
    """Go at most `fraction` of the way to x = 0 or z = 0. Steps z in place, turns dx into the new
    x, and writes the new `dual`. Gives the mean x·z, and the most that a full step moves what is
    unique about the optimum: μ, or at γ = 0 just the terms' conditionals."""
    dy = tally(layout, dx)
    dlines, for_x, for_z = line_sums(layout, dy), fraction, fraction
    for i in range(len(x)):
        growth = dx[i] / x[i]
        aim[i] -= z[i] * (1 + growth)
        for_x, for_z = max(for_x, -growth), max(for_z, -aim[i] / z[i])
    for_x, for_z, product, moved = fraction / for_x, fraction / for_z, 0.0, 0.0
    for i in range(len(x)):
        if gamma > 0:
            moved = max(moved, abs(dx[i]))
        z[i] += for_z * aim[i]
        dx[i] = x[i] + for_x * dx[i]
        product += dx[i] * z[i]
    for c in range(len(dy)):
        residual = at[CELLS, c] + dy[c] - at[HELD, c] * (at[LINES, c] + dlines[c])
        pull = for_x * same[c] * residual
        if curvature[c] > 0:
            dual[c] = at[DUAL, c] + max(-_LONGEST, min(_LONGEST, pull / curvature[c]))
            moved = max(moved, abs(dy[c] - at[CELLS, c] / at[LINES, c] * dlines[c]))
        else:
            dual[c] = at[DUAL, c] - pull
    return product / len(x), moved
