"""Choose a method for each independent part of a convex problem, and put the answers together."""

import math

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.solvers.certificate import Goal, Objective, Optimum
from pdgl.engines.finite.solvers.effort import PATIENCE, TRIVIAL, Effort
from pdgl.engines.finite.solvers.sweeps import sweeps
from pdgl.engines.finite.solvers.warm import newton
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import collect, distribute, spread
from pdgl.engines.finite.tree.support import restrict
from pdgl.ir.arrays import Ints

_MOST_SWEEPS = 20_000
_FAINT = 1e-4  # a γ this small moves μ too slowly for sweeps to place it
_LINEAR, _NARROW, _WIDE = range(3)


def minimise(
    layout: Layout, objective: Objective, goal: Goal, effort: Effort | None = None
) -> Optimum:
    nonlinear = objective.nonlinear
    if not np.count_nonzero(nonlinear):
        return calibrate(layout, objective)
    effort = effort or Effort(layout, objective)
    if not effort.trivial and layout.entry_start[-1] - layout.entry_start[-2] == 1:  # one row
        part = _components(layout)
        before = np.concatenate([[0], np.cumsum(nonlinear)])
        curved = np.bincount(part, np.diff(before[layout.cell_start[layout.term_start]])) > 0
        wide = np.bincount(part, effort.saving_by_clique) > TRIVIAL
        method = np.where(curved, np.where(wide, _WIDE, _NARROW), _LINEAR)[part[:-1]]
        if method.min() < method.max():
            return _in_parts(layout, objective, goal, method)
    return _iterate(effort, goal)


def calibrate(layout: Layout, objective: Objective) -> Optimum:
    """With no curvature and nothing hard, μ ∝ exp(−cost/γ), and one pass finds it exactly."""
    cost, gamma = objective.cost, objective.gamma
    excess = spread(layout, cost)
    rows, conditional = collect(layout, excess, gamma)
    with np.errstate(divide="ignore"):
        surprise = excess / gamma if gamma > 0 else -np.log(conditional)
    mass, value = distribute(layout, conditional, layout.mass), float(rows @ layout.mass)
    return Optimum(mass, surprise, np.zeros(len(cost)), cost, rows, value, value, True)


def _iterate(effort: Effort, goal: Goal) -> Optimum:
    """The method that should be quicker, and then the other if that one falls short."""

    def by_newton() -> Optimum:
        layout, objective = effort.layout, effort.objective
        found = newton(layout, objective, goal, effort.system())
        if _is_final(found) or not effort.is_mixed or effort.coupling is not None:
            return found
        dense = Effort(layout, objective, may_thin=False)  # It is the more exact.
        if dense.newton == math.inf:
            return found
        return _better(found, newton(layout, objective, goal, dense.system()))

    def by_sweeps(seconds: float) -> Optimum:
        budget = min(_MOST_SWEEPS, max(10, seconds / effort.sweep))
        return sweeps(effort.layout, effort.objective, goal, int(budget))

    if effort.newton == math.inf:
        return by_sweeps(PATIENCE)
    if effort.newton > TRIVIAL:
        usual = effort.usual_sweeps * effort.sweep * (10 if goal.precise else 1)
        too_faint = goal.precise and 0 < effort.objective.gamma < _FAINT
        if usual < effort.newton and not too_faint:
            first = by_sweeps(effort.newton)
            return first if _is_final(first) else _better(first, by_newton())
    first = by_newton()
    return first if _is_final(first) else _better(first, by_sweeps(10 * effort.newton))


def _is_final(found: Optimum) -> bool:
    return found.settled or allowance().seconds <= 0


def _better(first: Optimum, second: Optimum) -> Optimum:
    if second.settled:
        return second
    primal = first if first.upper <= second.upper else second
    dual = first if first.lower >= second.lower else second
    return dual._replace(mass=primal.mass, surprise=primal.surprise, upper=primal.upper)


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
            share_of_goal = goal._replace(tol=goal.tol / 2, offset=goal.offset + lower)
            found = _iterate(Effort(part, own), share_of_goal)
        mass[entries], surprise[entries] = found.mass, found.surprise
        multiplier[cells] += found.multiplier
        potential[cells] += found.potential
        rows, lower, upper = rows + found.rows, lower + found.lower, upper + found.upper
        settled &= found.settled
        if lower == math.inf:
            break
        cost = np.where(np.arange(len(cost)) < layout.cell_start[layout.term_start[-2]], cost, 0)
    return Optimum(mass, surprise, multiplier, potential, rows, lower, upper, settled)
