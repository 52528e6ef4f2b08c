"""Fitted guides: hold μ to the posterior of an earlier model.

A guide over everything that the rows leave hidden fixes μ outright, so the value is F at that
posterior, and the posterior's statistics serve for as long as the guide and the rows last. This is
EM's M step. Any other guide is written out as a hard table, with the row as one more source.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pdgl.engines.finite.lowering.observations import Observed
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.lowering.terms import joined
from pdgl.engines.finite.memo import Memo, Same
from pdgl.engines.finite.optima import Request
from pdgl.engines.finite.queries.extension import belief_of, settled_problem
from pdgl.engines.finite.solution import FiniteSolution
from pdgl.engines.finite.tallies import Tallies, infeasible, tallied
from pdgl.engines.objective import by_row, coefficients, times
from pdgl.ir import Arc, Error, Factor, Guide, Model, Point, Rows, Table
from pdgl.ir.arrays import Floats


def is_fitted(arc: Arc) -> bool:
    return isinstance(arc.cpd, Guide) and arc.cpd.fit is not None


def solve_unfitted(model: Model, request: Request, memo: Memo) -> FiniteSolution:
    """Where one pass finds μ exactly, it is kept as the posterior of a guide that is fitted now."""
    problem = Problem(model, memo)
    guides, stated = sum([isinstance(arc.cpd, Guide) for arc in model.arcs]), problem.numbers
    problem.whole = is_kept = (
        guides == 1
        and problem.gamma > 0
        and not problem.stripped.any()
        and len(problem.seen.arcs) == problem.seen.stated
        and bool((stated.beta == problem.gamma * stated.alpha).all())
    )
    found = tallied(problem, request)
    if is_kept and found.lower == found.upper:
        memo.recall("posterior", (_posterior_key(model, problem), True), lambda: found)
    return FiniteSolution(found, request)


def _posterior_key(fit: Model, problem: Problem) -> object:
    seen, tables = problem.seen, list(map(Same, _tables(fit)))
    return tables, Same(fit.variables), fit.effective_gamma, Same(seen.rows), seen.fixed.tobytes()


def solve_guided(model: Model, request: Request, memo: Memo) -> FiniteSolution:
    guide, *others = filter(is_fitted, model.arcs)
    problem = Problem(model, memo, whole=True)
    source, tables = _source(guide, model), _tables(model)
    if others or not _fixes_everything(guide, problem, source):
        return _written_out(model, request)
    if not (is_alike := _alike(tables, _tables(source))):
        source = replace(source, arcs=(*map(_weightless, tables), *source.arcs))

    def posterior() -> Tallies:
        shape = [(a.sources.tobytes(), a.targets.tobytes(), a.slots.tobytes()) for a in source.arcs]
        return tallied(*settled_problem(source, request, True, memo.recall("fit", shape, Memo)))

    key = _posterior_key(_fit(guide), problem), is_alike
    return _AtPosterior(
        _rescored(memo.recall("posterior", key, posterior), problem), request, source
    )


def _written_out(model: Model, request: Request) -> FiniteSolution:
    arcs = tuple(_as_table(arc, model, request) if is_fitted(arc) else arc for arc in model.arcs)
    return FiniteSolution(tallied(Problem(replace(model, arcs=arcs)), request), request)


class _AtPosterior(FiniteSolution):
    """A model scored at the optimum of `source`."""

    is_forced = True

    def __init__(self, tallies: Tallies, request: Request, source: Model) -> None:
        super().__init__(tallies, request)
        self._optimised = source

    @cached_property
    def _row_values(self) -> Floats:
        return _written_out(self.model, self.request)._row_values


def is_plain(guide: Arc) -> bool:
    return bool(np.all(guide.beta == math.inf) and np.all(guide.alpha == 0))


def decides(guide: Arc, seen: Observed, arcs: Sequence[Arc], variables: int) -> bool:
    """Whether the guide is over all that `seen` leaves hidden in `arcs`."""
    decided = np.zeros(variables, dtype=bool)
    decided[: len(seen.fixed)] = seen.fixed >= 0
    decided[guide.targets] = decided[seen.columns] = decided[list(seen.sets)] = True
    return bool(decided[joined([end for a in arcs for end in (a.sources, a.targets)], int)].all())


def _fixes_everything(guide: Arc, problem: Problem, source: Model) -> bool:
    seen = problem.seen
    covers = decides(guide, seen, source.arcs + problem.model.arcs, len(source.variables))
    only_tables = len(seen.arcs) == seen.stated  # no soft data, no second set
    return covers and only_tables and is_plain(guide) and not problem.numbers.row_beta.size


def _rescored(found: Tallies, problem: Problem) -> Tallies:
    """F under `problem`'s numbers, at the μ of `found`, whose first terms are `problem`'s."""
    if found.upper == math.inf:
        return infeasible(problem)
    total, terms, stated = Tallies(problem), problem.terms, problem.numbers
    places = len(terms.term)
    total.mass, total.information = found.mass[:places], found.information[:places]
    if problem.breaks_hard_terms(total.mass):
        return infeasible(problem)
    weight, curvature = coefficients(stated.beta, stated.alpha, problem.gamma)
    total.slope = -weight[terms.term] * total.claimed()
    value = times(total.slope, stated.log).sum() + curvature[terms.term] @ total.informations()
    total.lower = total.upper = total.upper + value - problem.gamma * found.entropy
    return total if total.upper < math.inf else infeasible(problem)


def _as_table(guide: Arc, model: Model, request: Request) -> Arc:
    data = [arc for arc in model.arcs if isinstance(arc.cpd, Rows)]
    in_rows = {v for arc in data for v in arc.targets[0].tolist()}
    indices = [int(arc.sources[0, 0]) for arc in data]
    given = [v for v in guide.sources[0].tolist() if v not in in_rows]
    sources, targets = list(dict.fromkeys(indices + given)), guide.targets[0].tolist()

    joint = belief_of(_source(guide, model), request).marginal(sources + targets, {})
    lines = joint.sum(axis=tuple(range(-len(targets), 0)), keepdims=True)
    uniform = np.full(joint.shape, lines.size / joint.size)
    with np.errstate(divide="ignore"):
        log = np.log(np.divide(joint, lines, out=uniform, where=lines > 0))
    return Arc.lone(guide.name, Table(log[None]), sources, targets, guide.beta, guide.alpha)


def _fit(guide: Arc) -> Model:
    assert isinstance(guide.cpd, Guide)
    assert guide.cpd.fit is not None
    return guide.cpd.fit


def _source(guide: Arc, model: Model) -> Model:
    """The tables that the guide was fitted to, under this model's observations."""
    fit, variables = _fit(guide), list(model.variables)
    tables = _tables(fit)
    if fit.variables != model.variables:
        known = {variable.name: i for i, variable in enumerate(variables)}
        for variable in fit.variables:
            if known.setdefault(variable.name, len(variables)) == len(variables):
                variables.append(variable)
        moved = np.array([known[variable.name] for variable in fit.variables])
        for v in {v for arc in tables for v in np.append(arc.sources, arc.targets).tolist()}:
            if tuple(fit.variables[v].states) != tuple(variables[moved[v]].states):
                raise Error(
                    f"{guide.name} was fitted when {fit.variables[v].name} had other states, or "
                    "another order of them. Give the guide full control once more."
                )
        tables = [replace(a, sources=moved[a.sources], targets=moved[a.targets]) for a in tables]
    observations = [arc for arc in model.arcs if isinstance(arc.cpd, Rows | Point)]
    touch = replace(guide, cpd=Guide())
    same = len(variables) == len(model.variables)  # Work is remembered by the tuple's identity.
    return Model(
        model.variables if same else tuple(variables),
        (*tables, *observations, touch),
        fit.effective_gamma,
    )


def _tables(model: Model) -> list[Arc]:
    return [arc for arc in model.arcs if isinstance(arc.cpd, Table | Factor)]


def _alike(these: list[Arc], those: list[Arc]) -> bool:
    """Whether the arcs have the same scopes, so that statistics of the one serve for the other."""
    return len(these) == len(those) and all(
        np.array_equal(a.sources, b.sources)
        and np.array_equal(a.targets, b.targets)
        and getattr(a.cpd, "claims", None) is getattr(b.cpd, "claims", None) is None
        and not by_row(b)
        for a, b in zip(these, those, strict=True)
    )


def _weightless(arc: Arc) -> Arc:
    return replace(arc, beta=0.0, alpha=0.0)
