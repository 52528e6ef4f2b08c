"""Sums over a problem's optimum, by the quickest route that applies."""

import math

import numpy as np

from pdgl.engines.finite.gibbs import costs_nothing, multiplied
from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.pieces import Piece
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.lowering.sharing import Sharing
from pdgl.engines.finite.optima import Request, optima
from pdgl.engines.finite.solvers.certificate import Optimum
from pdgl.engines.finite.solvers.shared import calibrate_shared
from pdgl.engines.finite.tree.passes import line_sums, tally
from pdgl.engines.objective import log_ratio, times
from pdgl.engines.progress import report
from pdgl.ir.arrays import Floats

_VANISHED = 1e-14  # a line's mass below this is what the barrier leaves of 0
_EPSILON = float(np.finfo(float).eps)


class Tallies:
    """Sums over the optimum μ. For the terms that are scored row by row, `information` is
    Σ μ·log μ(T|S, row) by place, and the `row_` arrays are by [row, column of `Numbers`]."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        places, rows = len(problem.terms.term), problem.seen.rows
        self.mass, self.slope = np.zeros(places), np.zeros(places)
        self.information, self.blame = np.zeros(places), np.zeros(places)
        by_row = problem.numbers.row_beta.shape
        self.row_divergence, self.row_entropy = np.zeros(by_row), np.zeros(by_row)
        self.rows = np.zeros(1 if rows is None else len(rows.mass))
        self.lower = self.upper = problem.gamma * problem.seen.offset
        self.entropy = 0.0  # of μ given the rows that are hard
        self.rounding = 0.0  # of iterated bounds, in which large terms may cancel
        self.settled = True

    def add(self, piece: Piece, found: Optimum) -> None:
        problem, layout, source = self.problem, piece.layout, piece.layout.source
        self.lower, self.upper = self.lower + found.lower, self.upper + found.upper
        self.settled &= found.settled
        self.rows[piece.block.rows] = found.rows
        if problem.whole:
            self.entropy += float(times(found.mass, found.surprise).sum())

        # A cached kernel's dtype is a copy of NumPy's, which makes `add.at` 30 times slower.
        cells = tally(layout, found.mass).view(np.float64)
        lines = line_sums(layout, cells)
        weight, curvature = piece.weights(problem.gamma)[:2]
        if found.lower < found.upper:
            cells[lines < _VANISHED] = 0
        self.rounding += _EPSILON * float(np.abs(curvature).dot(cells))
        np.add.at(self.mass, source, cells)
        np.add.at(self.slope, source, (cells * (found.multiplier - weight)).view(np.float64))
        if np.count_nonzero(problem.by_row):
            self._add_by_row(piece, cells, cells * log_ratio(cells, lines))

    def claimed(self) -> Floats:
        """The mass at each place, less that in rows of tables that make no claim."""
        claims = self.problem.numbers.claims
        return self.mass if claims is None else self.mass * claims

    def informations(self) -> Floats:
        """By place, μ(s, t)·log μ(t | s), for every term."""
        terms, mass = self.problem.terms, self.claimed()
        pooled = mass * log_ratio(mass, terms.line_sums(mass))
        return np.where(self.problem.by_row[terms.term], self.information, pooled)

    def _add_by_row(self, piece: Piece, cells: Floats, information: Floats) -> None:
        stated, source = self.problem.numbers, piece.layout.source
        if stated.claims is not None:
            cells, information = cells * stated.claims[source], information * stated.claims[source]
        divergence = information - times(cells, piece.log)
        np.add.at(self.information, source, information)
        np.add.at(
            self.blame, source, times(np.where(piece.beta < math.inf, piece.beta, 0), divergence)
        )
        column = stated.column[self.problem.terms.term[source]]
        varied = column >= 0
        where = piece.block.rows[piece.layout.datum[varied]], column[varied]
        np.add.at(self.row_divergence, where, divergence[varied])
        np.add.at(self.row_entropy, where, -information[varied])


@shielded()
def tallied(problem: Problem, request: Request) -> Tallies:
    if costs_nothing(problem):
        return Tallies(problem)
    if (product := multiplied(problem)) is not None:
        return _tallied_product(problem, *product)
    if (shared := problem.shared()) is not None:
        return _tallied_shared(problem, *shared)
    total = Tallies(problem)
    for solved in optima(problem, request):
        if solved is None:
            return infeasible(problem)
        total.add(*solved)
    return total


def _tallied_product(problem: Problem, value: float, weight: Floats, mass: Floats) -> Tallies:
    if value == math.inf:
        return infeasible(problem)
    total = Tallies(problem)
    total.lower = total.upper = total.rows[0] = value
    total.mass, total.slope = mass, -weight * mass
    total.entropy = (float(times(total.slope, problem.numbers.log).sum()) - value) / problem.gamma
    return total


def _tallied_shared(problem: Problem, sharing: Sharing, weight: Floats, cost: Floats) -> Tallies:
    forest, total, done = problem.forest, Tallies(problem), 0
    assert forest.counts is not None
    if problem.breaks_hard_terms(forest.counts):
        return infeasible(problem)
    total.mass = forest.counts
    temperature = problem.gamma or 1.0  # At γ = 0 nothing is hidden here, so any will do.
    for block in sharing.blocks():
        rows, mass = calibrate_shared(block, cost / temperature)
        if rows.max() == math.inf:
            return infeasible(problem)
        total.rows[block.rows], total.mass = temperature * rows, total.mass + mass
        if (done := done + len(rows)) < len(forest.rows):
            report("Solving rows", done, len(forest.rows))
    value = float(total.rows[forest.rows] @ forest.mass)
    total.lower = total.upper = total.upper + value
    total.slope = -weight * total.mass
    total.entropy = (float(times(total.mass, cost).sum()) - value) / temperature
    return total


def infeasible(problem: Problem) -> Tallies:
    total = Tallies(problem)
    total.lower = total.upper = math.inf
    return total
