"""Models without rows whose optimum is just the product of their tables, μ ∝ Π pᵅ."""

import math

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.tree.junction import Graph, Junction
from pdgl.engines.objective import coefficients, times
from pdgl.ir.arrays import Floats

_LEAST_ENTRIES, _PER_CLIQUE = 20_000, 100  # Below these, a layout is as quick as a junction.


def as_graph(problem: Problem) -> Graph | None:
    """That product, if each term that is not stripped has β = γα ≥ 0. A network is all stripped,
    and if each α is 1 then its product is the optimum in the limit γ → 0⁺ too."""
    stated, stripped, log = problem.numbers, problem.stripped, problem.numbers.log
    if problem.seen.rows is not None:
        return None
    if problem.gamma == 0:
        if not (stripped & (stated.alpha == 1)).all():
            return None
    elif not stripped.all():
        _, curvature = coefficients(stated.beta, stated.alpha, problem.gamma)
        if not (
            stripped | ((curvature == 0) & (stated.beta < math.inf) & (stated.beta >= 0))
        ).all():
            return None
        if stated.claims is not None or (stated.alpha != 1).any():
            log = times(_powers(problem), log)
    seen, placed = problem.seen, np.ones(len(stripped), bool)
    return Graph(problem.terms.scopes, log, placed, problem.touched, seen.sizes, seen.fixed)


def costs_nothing(problem: Problem) -> bool:
    """Whether presolve has left no term, and no variable whose entropy would count."""
    seen = problem.seen
    if seen.rows is not None or np.count_nonzero(problem.stripped) < len(problem.stripped):
        return False
    return not (problem.gamma and (problem.forest.present & (seen.fixed < 0)).any())


def multiplied(problem: Problem) -> tuple[float, Floats, Floats] | None:
    """Where that product has large cliques: the value, and by place the weight of −log p and μ."""
    forest = problem.forest
    if problem.seen.rows is not None or not problem.gamma or np.count_nonzero(problem.by_row):
        return None
    if np.add.reduce(forest.sizes) < _LEAST_ENTRIES + _PER_CLIQUE * len(forest.sizes):
        return None
    if forest.bytes > allowance().memory or (graph := as_graph(problem)) is None:
        return None
    junction = Junction.of(
        graph._replace(placed=forest.placed, present=forest.present), forest.tree
    )
    log_total, mass = junction.condition({}), np.zeros(len(graph.log))
    if log_total > -math.inf:
        placed = forest.placed[problem.terms.term]
        mass[placed] = junction.masses(junction.first_term, len(junction.wiring.home))
    return -problem.gamma * log_total, problem.gamma * _powers(problem), mass


def _powers(problem: Problem) -> Floats:
    """By place."""
    alpha, claims = problem.numbers.alpha[problem.terms.term], problem.numbers.claims
    return alpha if claims is None else alpha * claims
