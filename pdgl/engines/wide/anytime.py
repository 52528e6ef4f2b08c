"""Solve within a budget: exactly where that fits, and otherwise to a bracket."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from pdgl.engines.budget import SECONDS_PER_BYTE, Budget, TooWideError, allowance
from pdgl.engines.finite.guides import is_fitted
from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.optima import Request
from pdgl.engines.finite.plan import FinitePlan
from pdgl.engines.finite.solution import FiniteSolution
from pdgl.engines.finite.tallies import Tallies, tallied
from pdgl.engines.interface import TOLERANCE, Belief, Plan, Sampling, Solution
from pdgl.engines.objective import coefficients
from pdgl.engines.wide.belief import DrawnBelief
from pdgl.ir import LimitError, Model
from pdgl.ir.checks import check_magnitudes

Answer = TypeVar("Answer")

_SWEEPS = 200  # that a problem with curvature usually takes
_NARROW = 200  # bytes of tree for each number of the tables and row; no method would need less

_NOT_TABLES = "seconds and memory apply only to models of tables and factors, so they were ignored."
_ESTIMATED = (
    "The exact probabilities are out of reach in this time and memory, so these are approximate."
)


@shielded()
def solve_within(
    budget: Budget,
    plan: Plan,
    model: Model,
    tol: float = TOLERANCE,
    *,
    precise: bool = False,
    seed: int = 0,
    sampling: Sampling | None = None,
) -> Solution:
    """`plan.solve`, but that a model of tables which does not fit gets proven bounds."""
    if not isinstance(plan, FinitePlan):
        if budget != Budget():
            warnings.warn(_NOT_TABLES, RuntimeWarning, stacklevel=3)
        solution = plan.solve(model, tol, precise=precise, seed=seed, sampling=sampling)
        for arc in () if math.isfinite(solution.value) else model.arcs:
            check_magnitudes(model.effective_gamma, np.ravel(arc.beta), np.ravel(arc.alpha))
        return solution
    with budget.spending():
        if any(map(is_fitted, (model.refill.base if model.refill else model).arcs)):
            return plan.solve(model, tol, precise=precise, seed=seed)
        request, problem = plan.request(tol, precise, seed, plan.starts), plan.problem(model)
        with suppress(TooWideError):
            if budget.seconds is None or _is_quick(problem):
                found = tallied(problem, request)
                is_bounded = found.lower > -math.inf or found.upper < math.inf
                if is_bounded or allowance().seconds > 0:
                    return BudgetedSolution(found, request, budget)
        return _bounded(problem, request, budget)


def _bounded(problem: Problem, request: Request, budget: Budget) -> FiniteSolution:
    from pdgl.engines.wide.solution import solve_wide  # Its kernels slow the start of a command.

    return solve_wide(problem, request, budget)


def _is_quick(problem: Problem) -> bool:
    """Whether the exact engine should finish in the time left, or no other would do better."""
    forest, stated = problem.forest, problem.numbers
    _, curvature = coefficients(stated.beta, stated.alpha, problem.gamma)
    iterated = ((curvature != 0) | (stated.beta == math.inf)) & forest.placed & ~forest.counted
    seconds = forest.bytes * SECONDS_PER_BYTE * (_SWEEPS if iterated.any() else 1)
    narrow = forest.bytes <= _NARROW * len(stated.log) * len(forest.rows)
    return narrow or seconds <= allowance().seconds


class BudgetedSolution(FiniteSolution):
    """The exact engine's answer. Its queries get the same budget again."""

    def __init__(self, tallies: Tallies, request: Request, budget: Budget) -> None:
        super().__init__(tallies, request)
        self.budget = budget
        self.approximate = not tallies.settled and allowance().seconds <= 0

    def belief(self) -> Belief:
        return self._within_budget

    @cached_property
    def _within_budget(self) -> Belief:
        if not self.approximate:
            with self.budget.spending():
                try:
                    return _ExactIfNarrow(super().belief(), self)
                except LimitError as error:
                    if self.budget.seconds is None and not isinstance(error, TooWideError):
                        raise
            warnings.warn(_ESTIMATED, RuntimeWarning, stacklevel=1)
        with self.budget.spending():
            return _bounded(self.problem, self.request, self.budget).belief()


class _ExactIfNarrow:
    """Presolve can leave a narrow core of a wide network. Marginals that need too much of the rest
    come from draws of the exact μ."""

    def __init__(self, exact: Belief, solution: BudgetedSolution) -> None:
        self.exact, self.budget, self.local = exact, solution.budget, exact.local
        self.problem, self.seed, self.approximate = solution.problem, solution.request.seed, False

    @cached_property
    def drawn(self) -> DrawnBelief:
        return DrawnBelief(self.problem, self.sample, self.seed, self.local)

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Any:
        return self._ask(lambda belief: belief.marginal(variables, given))

    def marginals(self, given: Mapping[int, int]) -> dict[int, Any]:
        return self._ask(lambda belief: belief.marginals(given))

    def sample(self, count: int, random: np.random.Generator) -> dict[int, Any]:
        with self.budget.spending():
            return self.exact.sample(count, random)

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        with self.budget.spending():
            return self.exact.mode(given)

    def _ask(self, question: Callable[[Belief], Answer]) -> Answer:
        with self.budget.spending(), suppress(TooWideError):
            return question(self.exact)
        answer = question(self.drawn)
        self.approximate = True
        warnings.warn(_ESTIMATED, RuntimeWarning, stacklevel=1)
        return answer
