"""A bracket on a wide model, with the statistics of the guide that gives its upper end."""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from pdgl.engines.budget import (
    WIDE_SECONDS,
    Allowance,
    Budget,
    TooWideError,
    allowance,
    clock,
    in_words,
)
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.optima import Request
from pdgl.engines.finite.queries.ancestors import extended
from pdgl.engines.finite.solution import FiniteSolution
from pdgl.engines.finite.solvers.certificate import Goal, Optimum
from pdgl.engines.finite.tallies import Tallies, infeasible
from pdgl.engines.interface import Belief
from pdgl.engines.objective import log_ratio
from pdgl.engines.wide.belief import DrawnBelief
from pdgl.engines.wide.ladders import Lowering, raising
from pdgl.engines.wide.parts import Compromise, Draw, Loose, Part, mixed
from pdgl.engines.wide.search import Search
from pdgl.ir import LimitError
from pdgl.ir.arrays import Ints

_POOL = 2**24  # states that are kept of the guides, where there are too many to keep them whole
_FIRST_STEPS = 7  # times the bytes of the tables and rows, for the narrowest bounds
_SLACK = 2**24  # bytes that those may overrun, which is little beside Python's own
_GRACE = 10.0  # seconds that blocks of rows may overrun, beyond as long again as was allowed


def solve_wide(problem: Problem, request: Request, budget: Budget) -> "WideSolution":
    """Blocks of rows are independent, so each gets its share of the time that is left."""
    now, (deadline, memory) = clock(), allowance()
    deadline = now + WIDE_SECONDS if deadline == math.inf else deadline
    latest = deadline + max(deadline - now, 0) + _GRACE
    total, rows = Tallies(problem), len(problem.forest.rows)
    random = np.random.default_rng(request.seed)
    draws: list[tuple[float, Draw]] = []
    convex, all_found, left, pace = True, True, rows, math.inf
    for done, part in enumerate(_parts(Loose(problem))):
        if part is None:
            return WideSolution(infeasible(problem), request, budget, [], convex)
        weight = float(part.layout.mass.sum())
        goal = Goal(request.tol / 2, weight, weight * problem.gamma * problem.seen.offset, False)
        search = Search(goal, Allowance(now + (deadline - now) * part.rows / left, memory))
        search.run(raising(part, search), Lowering(part, search, random).steps())
        if search.lower == math.inf:
            return WideSolution(infeasible(problem), request, budget, [], convex)
        convex &= bool((part.objective.curvature >= 0).all())
        if search.best is None:
            total.lower, total.upper, all_found = total.lower + search.lower, math.inf, False
        else:
            found = search.best()
            total.add(part.piece, _as_optimum(part, found, search.lower))
            draws.append((weight, found.draw if part.rows == rows else _pool(part, found, random)))
        left, before, now = left - part.rows, now, clock()
        pace = min(pace, (now - before) / part.rows)
        if done and left and now + pace * left > latest:
            raise LimitError(
                f"The model is too wide to solve exactly, and even a first bracket on its {rows:,} "
                f"distinct rows would take about {pace * rows:,.0f} seconds. Allow more seconds "
                "than that, or use fewer rows."
            )
    return WideSolution(total, request, budget, draws if all_found else [], convex)


def _as_optimum(part: Part, found: Compromise, lower: float) -> Optimum:
    unused, rows = np.zeros(len(found.mass)), part.row_values(found)
    return Optimum(found.mass, unused, found.multiplier, unused, rows, lower, found.upper, False)


def _pool(part: Part, found: Compromise, random: np.random.Generator) -> Draw:
    """Some draws of the guide, which stand in for it."""
    count = min(_POOL // len(part.evidence.sizes), 100_000) * part.layout.mass.sum()
    states = found.draw(math.ceil(count), random)
    return lambda wanted, random: states[:, random.integers(states.shape[1], size=wanted)]


def _parts(loose: Loose) -> Iterator[Part | None]:
    forest, memory = loose.problem.forest, allowance().memory
    rows = len(forest.rows)
    per_row = _FIRST_STEPS * forest.bytes / rows
    with suppress(TooWideError):
        for part in loose.parts():
            if part is not None and per_row * part.rows > memory + _SLACK:
                rows = part.rows
                break
            yield part
        else:
            return
    raise LimitError(
        f"Even a bracket does not fit in {in_words(memory)}: with this model's tables and rows, "
        f"the narrowest takes about {in_words(per_row * rows)}. Allow more memory, or attend to "
        "fewer arcs or rows."
    )


class WideSolution(FiniteSolution):
    """See `pdgl.engines.interface.Solution`. `draws` has each block of rows' mass and guide."""

    approximate = True

    def __init__(
        self,
        tallies: Tallies,
        request: Request,
        budget: Budget,
        draws: list[tuple[float, Draw]],
        convex: bool,
    ) -> None:
        super().__init__(tallies, request)
        self.budget, self._draws, self._convex = budget, draws, convex
        if self.upper - self.lower <= request.tol * max(1, abs(self.value)):
            self.kind = "certified"
        elif self.kind == "bracket" and not convex and self.upper < math.inf:
            self.kind = "local"

    def belief(self) -> Belief:
        if self.value == math.inf:
            return super().belief()
        return self._drawn

    @cached_property
    def _drawn(self) -> DrawnBelief:
        if not self._draws:
            raise LimitError(
                "No joint state was found that avoids the model's zeros, so there is no "
                "distribution to query. Smooth the zeros, or attend to fewer arcs."
            )
        return DrawnBelief(self.problem, self._sample, self.request.seed, not self._convex)

    def _sample(self, count: int, random: np.random.Generator) -> dict[int, Ints]:
        states = np.ascontiguousarray(mixed(self._draws)(count, random), dtype=np.int64)
        return extended(self.problem, states, random)

    @cached_property
    def _whole(self) -> FiniteSolution:
        """The terms that presolve stripped get their masses from draws."""
        problem = self.problem
        if not problem.stripped.any() or not self._draws:
            return self
        total, scopes = copy.copy(self.tallies), problem.terms.scopes
        total.mass = total.mass.copy()
        for t in problem.stripping.tolist():
            scope = scopes.scope[scopes.start[t] : scopes.start[t + 1]].tolist()
            states = tuple(self._drawn.draws[v] for v in scope)
            places = np.ravel_multi_index(states, problem.seen.sizes[scope])
            np.add.at(total.mass, scopes.table_start[t] + places, 1 / len(places))
        pooled = total.mass * log_ratio(total.mass, problem.terms.line_sums(total.mass))
        stripped = problem.stripped[problem.terms.term]
        total.information = np.where(stripped, pooled, total.information)
        return FiniteSolution(total, self.request)
