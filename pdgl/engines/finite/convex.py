"""Choose a method for each independent part of a convex problem, and put the answers together."""

import math

import numpy as np

from pdgl.engines.finite.certificate import Goal, Objective, Optimum
from pdgl.engines.finite.layout import Layout
from pdgl.engines.finite.newton import newton
from pdgl.engines.finite.passes import collect, distribute, spread
from pdgl.engines.finite.support import restrict
from pdgl.engines.finite.sweeps import sweeps
from pdgl.ir.arrays import Floats, Ints

# Rough times in nanoseconds. Only their ratios to each other matter, but for the last two.
_NEWTON_STEPS = 12
_USUAL_SWEEPS = 100
_MOST_SWEEPS = 20_000
_TRIVIAL = 2e7  # not worth splitting into parts
_PATIENCE = 1e11  # for one method on one part
_NEWTON_MEMORY = 2**27  # numbers in its matrices

_LINEAR, _NARROW, _WIDE = range(3)


def minimise(layout: Layout, objective: Objective, goal: Goal) -> Optimum:
    nonlinear = objective.nonlinear
    if not nonlinear.any():
        return calibrate(layout, objective)
    newton_time, sweep_time = _times(layout)
    if newton_time.sum() > _TRIVIAL and len(layout.mass) == np.diff(layout.entry_start[-2:])[0]:
        part = _components(layout)
        before = np.concatenate([[0], np.cumsum(nonlinear)])
        curved = np.bincount(part, np.diff(before[layout.cell_start[layout.term_start]])) > 0
        wide = np.bincount(part, newton_time) > _USUAL_SWEEPS * np.bincount(part, sweep_time)
        method = np.where(curved, np.where(wide, _WIDE, _NARROW), _LINEAR)[part[:-1]]
        if method.min() < method.max():
            return _in_parts(layout, objective, goal, method)
    return _iterate(layout, objective, goal)


def calibrate(layout: Layout, objective: Objective) -> Optimum:
    """With no curvature and nothing hard, μ ∝ exp(−cost/γ), and one pass finds it exactly."""
    cost, gamma = objective.cost, objective.gamma
    excess = spread(layout, cost)
    rows, conditional = collect(layout, excess, gamma)
    with np.errstate(divide="ignore"):
        surprise = excess / gamma if gamma > 0 else -np.log(conditional)
    mass, value = distribute(layout, conditional, layout.mass), float(rows @ layout.mass)
    return Optimum(mass, surprise, np.zeros(len(cost)), cost, rows, value, value, True)


def newton_is_affordable(layout: Layout) -> bool:
    entries = np.diff(layout.entry_start).astype(float)
    return bool(entries @ entries <= _NEWTON_MEMORY and _times(layout)[0].sum() <= _PATIENCE)


def _iterate(layout: Layout, objective: Objective, goal: Goal) -> Optimum:
    """The method that should be quicker, and then the other if that one falls short."""
    newton_time, sweep_time = (float(times.sum()) for times in _times(layout))
    budget = int(min(_MOST_SWEEPS, max(10 * _USUAL_SWEEPS, _PATIENCE / sweep_time)))
    narrow = newton_time <= max(_TRIVIAL, (10 if goal.precise else 1) * _USUAL_SWEEPS * sweep_time)
    if not newton_is_affordable(layout):
        return sweeps(layout, objective, goal, budget)
    if narrow:
        first = newton(layout, objective, goal)
        if first.settled:
            return first
        return _better(first, sweeps(layout, objective, goal, min(budget, 10 * _USUAL_SWEEPS)))
    first = sweeps(layout, objective, goal, int(newton_time / sweep_time))
    return first if first.settled else _better(first, newton(layout, objective, goal))


def _better(first: Optimum, second: Optimum) -> Optimum:
    if second.settled:
        return second
    primal = first if first.upper <= second.upper else second
    dual = first if first.lower >= second.lower else second
    return dual._replace(mass=primal.mass, surprise=primal.surprise, upper=primal.upper)


def _times(layout: Layout) -> tuple[Floats, Floats]:
    """By clique, the time of a whole Newton solve and of one sweep."""
    entries, groups = np.diff(layout.entry_start) * 1.0, np.diff(layout.group_start) * 1.0
    maps = np.diff(layout.term_start) + np.bincount(layout.parent + 1, None, len(entries) + 1)[1:]
    step = (entries**3 - groups**3) / 60 + entries**2 * (2 + maps / 4) + entries * 100
    return _NEWTON_STEPS * step, entries * (40 + 15 * maps)


def _components(layout: Layout) -> Ints:
    """By clique, which subtree of the top it is in. Post-order keeps each subtree in one run."""
    cliques = np.arange(len(layout.parent))
    return np.searchsorted(np.flatnonzero(layout.parent == cliques[-1]), cliques)


def _in_parts(layout: Layout, objective: Objective, goal: Goal, method: Ints) -> Optimum:
    """Solve each method's cliques apart. All parts share the top, whose cost the first pays."""
    cost, curvature, share, gamma = objective
    mass, surprise = np.zeros((2, layout.entry_start[-1]))
    multiplier, potential = np.zeros((2, len(cost)))
    rows, lower, upper, settled = np.zeros(len(layout.mass)), 0.0, 0.0, True
    for chosen in np.unique(method):
        cliques = np.append(method == chosen, True)
        part, entries, cells = restrict(layout, np.repeat(cliques, np.diff(layout.entry_start)))
        own = Objective(cost[cells], curvature[cells], share[cells], gamma)
        if chosen == _LINEAR:
            found = calibrate(part, own)
        else:
            found = _iterate(part, own, goal._replace(tol=goal.tol / 2, offset=goal.offset + lower))
        mass[entries], surprise[entries] = found.mass, found.surprise
        multiplier[cells] += found.multiplier
        potential[cells] += found.potential
        rows, lower, upper = rows + found.rows, lower + found.lower, upper + found.upper
        settled &= found.settled
        if lower == math.inf:
            break
        cost = np.where(np.arange(len(cost)) < layout.cell_start[layout.term_start[-2]], cost, 0)
    return Optimum(mass, surprise, multiplier, potential, rows, lower, upper, settled)
