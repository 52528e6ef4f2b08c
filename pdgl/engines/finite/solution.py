"""The finite engine's answer, arc by arc."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.optima import Request
from pdgl.engines.finite.queries.extension import belief_of
from pdgl.engines.finite.tallies import Tallies, tallied
from pdgl.engines.interface import Belief, Cases, Learner
from pdgl.engines.objective import bracket, by_row, log_ratio, times
from pdgl.ir import Error, Factor, LimitError, Rows, Table
from pdgl.ir.arrays import Floats


class FiniteSolution:
    """See `pdgl.engines.interface.Solution`."""

    stderr = 0.0
    loss: Any = None
    learner: Learner | None = None
    is_forced = approximate = False

    def __init__(self, tallies: Tallies, request: Request) -> None:
        self.tallies, self.request, self.problem = tallies, request, tallies.problem
        self.model = self._optimised = self.problem.model
        least = 0.0 if self.problem.nonnegative else -math.inf
        self.value = max(least, tallies.upper if tallies.upper < math.inf else tallies.lower)
        bounds = tallies.lower - tallies.rounding, tallies.upper + tallies.rounding
        lower, upper = (max(least, bound) for bound in bounds)
        lower, self.upper, self.kind = bracket(lower, upper, tallies.settled, request.tol)
        self.lower = max(least, lower)
        if self.value == -math.inf:
            raise Error("No distribution was found that meets the hard arcs. Soften one of them.")

    def blame(self) -> dict[str, float]:
        terms = self.problem.terms
        totals = np.bincount(terms.arc[terms.term], self._blame, len(terms.members)).tolist()
        place = self.problem.seen.place
        return {
            arc.name: float(totals[place[i]]) if i in place else 0.0
            for i, arc in enumerate(self.model.arcs)
        }

    def row_blame(self, arc: int) -> Floats:
        targets = self.model.arcs[arc].targets.shape[1]
        return self._by_parameter(arc, self._blame).sum(axis=tuple(range(-targets, 0)))

    def rows(self) -> Floats | None:
        return self._row_values if self.problem.seen.plate else None

    def slope(self, arc: int) -> Floats:
        if self.approximate and self.lower < self.upper == math.inf:
            raise LimitError(
                "This value is only a lower bound, since no distribution was found that meets the "
                "hard arcs and zeros, so it has no gradient. Soften them, or allow more seconds."
            )
        seen, own = self.problem.seen, self.model.arcs[arc]
        if not isinstance(own.cpd, Rows):
            return self._by_parameter(arc, self.tallies.slope)
        index = int(own.sources[0, 0])
        rows, (first, alpha) = seen.sets[index], seen.holders[index]
        if arc != first:  # Arcs whose rows line up have one table, and one of them holds it.
            return np.zeros(len(rows.distinct))
        if arc in seen.place:
            slope, known = rows.expanded(self._pooled(arc, self.tallies.slope)), rows.portion
        else:
            known = rows.expanded(rows.mass)
            slope = known * self._row_values
        if self.value == math.inf or seen.plate:
            return slope
        # The part of the value that is γ·(α − 1) times an entropy of the weights.
        surprise = -log_ratio(known, np.ones(1))
        return slope + self.problem.gamma * (alpha - 1) * self.mass(arc) * surprise

    def mass(self, arc: int) -> Floats:
        seen, own = self.problem.seen, self.model.arcs[arc]
        if not isinstance(own.cpd, Rows):
            return self._by_parameter(arc, self.tallies.mass)
        rows, (first, _) = seen.sets[own.sources[0, 0]], seen.holders[own.sources[0, 0]]
        held = first in seen.place
        return rows.expanded(self._pooled(first, self.tallies.mass) if held else rows.mass)

    def cases(self, arc: int) -> Cases | None:
        raise TypeError(f"{self.model.arcs[arc].name} has no real target")

    def divergence(self, arc: int) -> Floats:
        return self._by_member(arc, self._divergence, self.tallies.row_divergence)

    def entropy(self, arc: int) -> Floats:
        if isinstance(self.model.arcs[arc].cpd, Rows):
            mass = self.mass(arc) * (not self.problem.seen.plate)
            return -(mass * log_ratio(mass, np.ones(1))).sum(keepdims=True)
        whole = self._whole
        return whole._by_member(arc, -whole._information, whole.tallies.row_entropy)

    def belief(self) -> Belief:
        return self._belief

    @cached_property
    def _belief(self) -> Belief:
        if self.value == math.inf:
            raise Error(
                "These beliefs cannot hold together (the inconsistency is infinite), so there is "
                "no distribution to query. Drop or soften one of the arcs in the conflict."
            )
        return belief_of(self._optimised, self.request, self.problem)

    @cached_property
    def _whole(self) -> "FiniteSolution":
        """The same optimum, with statistics for the terms that presolve stripped too."""
        if not self.problem.stripped.any():
            return self
        whole = Problem(self.model, whole=True)
        return FiniteSolution(tallied(whole, replace(self.request, starts=None)), self.request)

    @cached_property
    def _row_values(self) -> Floats:
        """For each of the user's rows, what the value gains with its weight."""
        seen = self.problem.seen
        return self.tallies.rows[seen.sets[seen.index].distinct]

    @cached_property
    def _information(self) -> Floats:
        return self.tallies.informations()

    @cached_property
    def _divergence(self) -> Floats:
        return self._information - times(self.tallies.claimed(), self.problem.numbers.log)

    @cached_property
    def _blame(self) -> Floats:
        beta = self.problem.numbers.beta[self.problem.terms.term]
        pooled = times(np.where(beta < math.inf, beta, 0), self._divergence)
        return np.where(np.isnan(beta), self.tallies.blame, pooled)

    def _places(self, arc: int) -> slice:
        terms, own = self.problem.terms, self.problem.seen.place[arc]
        return slice(*terms.scopes.table_start[terms.first_term[own : own + 2]])

    def _pooled(self, arc: int, values: Floats) -> Floats:
        """An arc's values by place, summed over the members that share a slot."""
        terms, own, places = self.problem.terms, self.problem.seen.place[arc], self._places(arc)
        first, end = terms.first_parameter[own : own + 2]
        sums = np.bincount(terms.parameter[places] - first, values[places], end - first)
        return sums.astype(float)

    def _by_parameter(self, arc: int, values: Floats) -> Floats:
        own = self.model.arcs[arc]
        if not isinstance(own.cpd, Table | Factor):
            raise TypeError(f"{own.name} has no table")
        return self._pooled(arc, values).reshape(own.cpd.log.shape)

    def _by_member(self, arc: int, values: Floats, row_values: Floats) -> Floats:
        terms, place = self.problem.terms, self.problem.seen.place
        if arc not in place:
            return np.zeros(1)
        members = slice(*terms.first_term[place[arc] : place[arc] + 2])
        if by_row(self.model.arcs[arc]):
            return row_values[:, self.problem.numbers.column[members]]
        return values[self._places(arc)].reshape(members.stop - members.start, -1).sum(axis=1)
