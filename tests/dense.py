"""An oracle for small models: the definition of inconsistency, over the whole joint table."""

import math
import warnings
from dataclasses import replace

import cvxpy as cp
import numpy as np

from pdgl import ir


def claims_of(model):
    """Every row of every member's table as (sources, state, targets, p, β, α), by the definitions:
    data is a table over its row variable, with a hard arc from that to each cell."""
    sizes = [len(variable.states) for variable in model.variables]
    indices = [arc.sources[0, 0] for arc in model.arcs if isinstance(arc.cpd, ir.Rows)]
    for arc in model.arcs:
        cpd, sources, targets = arc.cpd, list(arc.sources[0]), list(arc.targets[0])
        if isinstance(cpd, ir.Point):
            p = np.zeros([sizes[v] for v in targets])
            p[tuple(cpd.states)] = 1
            yield [], (), targets, p, arc.beta, arc.alpha
        elif isinstance(cpd, ir.Rows):
            weights = np.ones(len(cpd.cells)) if cpd.weights is None else cpd.weights
            yield [], (), sources, weights / weights.sum(), arc.beta, arc.alpha
            for (row, column), state in np.ndenumerate(cpd.cells):
                if state >= 0:
                    v = targets[column]
                    yield sources, (row,), [v], np.eye(sizes[v])[state], math.inf, 1.0
        elif not isinstance(cpd, ir.Guide):
            yield from _table_claims(arc, sizes, indices)


def _table_claims(arc, sizes, indices):
    by_row = np.ndim(arc.beta) == 2
    shape = sizes[indices[0]] if by_row else 1, len(arc.slots)
    betas, alphas = (np.broadcast_to(c, shape) for c in (arc.beta, arc.alpha))
    claims = getattr(arc.cpd, "claims", None)
    for (row, member), beta in np.ndenumerate(betas):
        sources, slot = list(arc.sources[member]), arc.slots[member]
        for state in np.ndindex(*(sizes[v] for v in sources)):
            if claims is None or claims[slot][state]:
                given = (indices[:1] + sources, (row, *state)) if by_row else (sources, state)
                p = np.exp(arc.cpd.log[slot][state])
                yield *given, list(arc.targets[member]), p, beta, alphas[row, member]


def touched(model):
    return sorted({int(v) for arc in model.arcs for v in np.append(arc.sources, arc.targets)})


def _rows(model):
    """For each claim, the matrix from the joint table to μ(sources = state, targets)."""
    variables = touched(model)
    shape = [len(model.variables[v].states) for v in variables]
    grid = dict(zip(variables, np.indices(shape).reshape(len(shape), -1), strict=True))
    for sources, state, targets, p, beta, alpha in claims_of(model):
        cell = np.ravel_multi_index([grid[v] for v in targets], p.shape)
        matrix = (cell == np.arange(p.size)[:, None]).astype(float)
        for v, s in zip(sources, state, strict=True):
            matrix = matrix * (grid[v] == s)
        yield matrix, p.ravel(), beta, alpha


def score(model, joint):
    """F(μ), without the hard constraints."""
    joint, gamma = joint.ravel(), model.effective_gamma
    total = gamma * joint[joint > 0] @ np.log(joint[joint > 0])
    for matrix, p, beta, alpha in _rows(model):
        mass = matrix @ joint
        used = mass > 1e-300
        log = np.log(mass[used] / mass.sum()) if used.any() else np.zeros(0)
        total -= gamma * alpha * mass[used] @ log
        if beta not in (0, math.inf):
            total += beta * mass[used] @ (log - np.log(p[used]))
    return total


def solve(model):
    """The inconsistency of a convex model, and an optimal joint table over `touched(model)`."""
    for i, arc in enumerate(model.arcs):
        if isinstance(arc.cpd, ir.Rows) and arc.cpd.plate:
            weights = np.ones(len(arc.cpd.cells)) if arc.cpd.weights is None else arc.cpd.weights
            values = [solve(one_row(model, i, row))[0] for row in np.flatnonzero(weights)]
            return np.average(values, weights=weights[weights > 0]), None
    shape = [len(model.variables[v].states) for v in touched(model)]
    joint, gamma = cp.Variable(math.prod(shape), nonneg=True), model.effective_gamma
    total, constraints = -gamma * cp.sum(cp.entr(joint)), [cp.sum(joint) == 1]
    for matrix, p, beta, alpha in _rows(model):
        mass, live = matrix @ joint, (p > 0) | (beta == 0)
        weight = gamma * alpha if beta == math.inf else beta
        total -= weight * mass[live] @ np.log(np.where(p > 0, p, 1)[live])
        if beta == math.inf:
            constraints.append(mass == p * cp.sum(mass))
        elif not live.all():
            constraints.append(mass[~live] == 0)
        if weight != gamma * alpha:
            line = cp.sum(mass) * np.ones(live.sum())
            total += (weight - gamma * alpha) * cp.sum(cp.rel_entr(mass[live], line))
    problem = cp.Problem(cp.Minimize(total), constraints)
    with warnings.catch_warnings(action="ignore"):  # the status tells of inaccuracy
        problem.solve(cp.CLARABEL, max_step_fraction=0.8)
    if "infeasible" in problem.status:
        return math.inf, None
    if problem.status != cp.OPTIMAL:
        raise cp.SolverError(problem.status)
    return problem.value, np.maximum(joint.value, 0).reshape(shape)


def one_row(model, plate, row):
    """The copy of a model that one row of its plate sees."""
    arcs = [
        replace(arc, beta=arc.beta[row]) if np.ndim(arc.beta) == 2 else arc for arc in model.arcs
    ]
    data = arcs[plate]
    cells, columns = data.cpd.cells[row], data.targets[0]
    arcs[plate] = ir.Arc.lone("all", ir.Guide(), [], columns, math.inf, 0.0)
    if (cells >= 0).any():
        arcs.append(
            ir.Arc.lone("row", ir.Point(cells[cells >= 0]), [], columns[cells >= 0], math.inf)
        )
    return replace(model, arcs=tuple(arcs))
