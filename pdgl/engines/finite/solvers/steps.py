"""The arithmetic of one step of `newton.Path`, in as few calls as its linear solves allow."""

import math

import numpy as np

from pdgl.engines.elementary import exp, log
from pdgl.engines.finite.solvers.certificate import judge
from pdgl.engines.finite.solvers.riccati import DOWN, UP, Factors, Hessian, descend, factorise_tree
from pdgl.engines.finite.solvers.systems import System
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

_TO_BOUNDARY = 0.95  # of the way to x = 0 or z = 0 that a step may go; more if it aims further
_FASTEST = 1e-3  # the least share of x·z that a step aims to leave
_LONGEST = 5.0  # change of a log q in one step
_LEAST_MASS = 1e-300
_NEAR = 1e-4  # logs this close have a mean that is the arithmetic one
_BOLDEST = 30.0  # how many times as far as the first entry that blocks it a step may go
_HALVINGS = 7  # in the search for that length

Pace = tuple[float, float, int]
"""The mean x·z, the least to aim at, and how many entries may not block the step."""

Stride = tuple[Floats, Floats, float, float]
"""The next `weights` and `dual`, the mean x·z, and the most that a full step would move what is
unique about the optimum: μ, or at γ = 0 just the terms' conditionals."""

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
    and λ up to a constant in each line, so any will prove a bound; if it is empty, q is μ's own.
    The value is NaN if a mass has underflowed, or a step has failed and left no μ or no q."""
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
    lost = 0
    for i in range(len(mass)):
        lost += not mass[i] > _LEAST_MASS
    for c in range(len(cost)):
        lost += math.isnan(potential[c])
    return conditional, mass, logs, at, rows, math.nan if lost else value, violation, bound


@kernel
def expand(
    layout: Layout,
    curvature: Floats,
    x: Floats,
    logs: Floats,
    at: Floats,
    z: Floats,
    penalty: float,
    damping: float,
    hessian: Hessian,
) -> Floats:
    """Give the gradient, and write the Hessian. A cell's residual
    r = y − held·(y's line) costs ½·same·r². If it is curved, same·r = s·log(y / (y − r))."""
    diagonal, gamma, same, half = hessian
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
def correct(x: Floats, z: Floats, dx: Floats, pace: Pace, aim: Floats, gradient: Floats) -> float:
    """Given the predictor's dx, which aims at x·z = 0, write the corrector's `aim` for z and take
    it from the gradient. The further dx gets, the lower is the mean x·z aimed at. Gives how much of
    the way to x = 0 or z = 0 the step may go, and uses dx up."""
    product, least, spared = pace
    for i in range(len(x)):
        dx[i] /= -x[i]  # the share of x that it takes away
        aim[i] = 1 - dx[i]  # and that of z
    for_x, for_z, reached = _length(dx, 1.0, spared), _length(aim, 1.0, spared), 0.0
    for i in range(len(x)):
        dx[i], aim[i] = min(dx[i], 1 / for_x), min(aim[i], 1 / for_z)
        reached += x[i] * z[i] * (1 - for_x * dx[i]) * (1 - for_z * aim[i])
    ratio = reached / len(x) / product
    target = max(least, product * max(_FASTEST, ratio * ratio * ratio))
    trust = math.sqrt(for_x * for_z)  # A blocked predictor overstates the second-order term.
    for i in range(len(x)):
        aim[i] = target / x[i] - trust * z[i] * dx[i] * aim[i]
        gradient[i] -= aim[i]
    return max(_TO_BOUNDARY, 1 - target / product)


@kernel
def _length(falls: Floats, fraction: float, spared: int) -> float:
    """About the longest step, up to 1, in which all but `spared` of the falls stay within
    `fraction`. Any positive weights make a μ, so those few can just stop short."""
    high = fraction
    for i in range(len(falls)):
        high = max(high, falls[i])
    low = trial = max(fraction, high / _BOLDEST)
    for _ in range(_HALVINGS if spared else 0):
        if high <= low:
            break
        count = 0
        for i in range(len(falls)):
            count += falls[i] > trial
        low, high = (trial, high) if count > spared else (low, trial)
        trial = math.sqrt(low * high)
    return fraction / high


@kernel
def advance(
    layout: Layout,
    curvature: Floats,
    x: Floats,
    at: Floats,
    z: Floats,
    hessian: Hessian,
    dx: Floats,
    aim: Floats,
    fraction: float,
    spared: int,
) -> Stride:
    """Go at most `fraction` of the way to x = 0 or z = 0. Steps z in place, and uses dx up."""
    gamma, same, dy = hessian.gamma, hessian.cell, tally(layout, dx)
    dlines, product, moved = line_sums(layout, dy), 0.0, 0.0
    for i in range(len(x) if gamma > 0 else 0):
        moved = max(moved, abs(dx[i]))
    for i in range(len(x)):
        dx[i] /= -x[i]
        aim[i] = 1 - dx[i] - aim[i] / z[i]
    for_x, for_z = _length(dx, fraction, spared), _length(aim, fraction, spared)
    for i in range(len(x)):
        z[i] *= 1 - min(for_z * aim[i], fraction)
        dx[i] = x[i] * (1 - min(for_x * dx[i], fraction))
        product += dx[i] * z[i]
    for c in range(len(dy)):
        residual = at[CELLS, c] + dy[c] - at[HELD, c] * (at[LINES, c] + dlines[c])
        pull = for_x * same[c] * residual
        if curvature[c] > 0:
            moved = max(moved, abs(dy[c] - at[CELLS, c] / at[LINES, c] * dlines[c]))
            dy[c] = at[DUAL, c] + max(-_LONGEST, min(_LONGEST, pull / curvature[c]))
        else:
            dy[c] = at[DUAL, c] - pull
    return dx, dy, product / len(x), moved


@kernel
def dense_step(
    layout: Layout,
    curvature: Floats,
    x: Floats,
    logs: Floats,
    at: Floats,
    z: Floats,
    penalty: float,
    damping: float,
    hessian: Hessian,
    factors: Factors,
    pace: Pace,
) -> Stride:
    """`step` on a `TreeSystem`, in one call: on a small tree the calls would take most time."""
    gradient = expand(layout, curvature, x, logs, at, z, penalty, damping, hessian)
    cliques, aim = len(layout.parent), np.empty(len(x))
    factorise_tree(layout, x, hessian, factors, 0, cliques)
    predicted = gradient.copy()
    descend(layout, factors, predicted, aim, 0, cliques, UP | DOWN)
    fraction = correct(x, z, predicted, pace, aim, gradient)
    descend(layout, factors, gradient, predicted, 0, cliques, UP | DOWN)
    return advance(layout, curvature, x, at, z, hessian, gradient, aim, fraction, pace[2])


def step(
    layout: Layout,
    curvature: Floats,
    x: Floats,
    logs: Floats,
    at: Floats,
    z: Floats,
    penalty: float,
    damping: float,
    hessian: Hessian,
    system: System,
    pace: Pace,
) -> Stride:
    """Step z in place, and give the rest."""
    gradient = expand(layout, curvature, x, logs, at, z, penalty, damping, hessian)
    system.factorise(x, hessian, at[HELD])
    aim = np.empty(len(x))
    fraction = correct(x, z, system.direction(gradient.copy()), pace, aim, gradient)
    return advance(
        layout, curvature, x, at, z, hessian, system.direction(gradient), aim, fraction, pace[2]
    )
