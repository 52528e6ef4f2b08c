"""Full control: move parameters to a minimiser of the inconsistency.

At a minimiser p = μ(T|S), so its KL term is gone. A table has three ways to get there.

- A table with one use and γα ≤ 0 is *free*: solve once with β → 0⁺, and read off μ(T|S). Where many
  μ are optimal, the trace of β picks the one nearest to the present table.
- Any other soft table repeats p ← μ(T|S) at its stated β, pooling its uses' counts. That is EM.
  A hard table with one use does so at β = γα, which bounds its value from above.
- Where neither holds (a hard table that is tied or `independent`, or attention that carries a
  gradient), L-BFGS descends.

The first two need an exact solution. Where μ is also forced, as in an M step, Gaussians and points
may take the closed forms of `regression` and `pulls`. (Elsewhere, repeating those can be a hundred
times slower than L-BFGS.) L-BFGS moves all else, and where the value is sampled, the automatic
guides with it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdgl import ir
from pdgl.dsl.arcs import fixed
from pdgl.dsl.data import Points
from pdgl.dsl.independence import Independent
from pdgl.dsl.tables import Table
from pdgl.engines import Solution
from pdgl.engines.progress import report
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.lir.descent import CONVERGED, MOST_SOLVES, STALLED, descend, warn_unconverged
from pdgl.lir.parameters import Slots
from pdgl.lir.problem import Problem, edited, infinite
from pdgl.lir.pulls import Pull, pulls
from pdgl.lir.regression import Regression, regressions
from pdgl.lir.table_rows import write_frequencies

_TRACE_OF_BETA = 1e-7
"""Stands for 0⁺, as a share of the weakest other confidence."""

_SMOOTHED_ZERO = math.log(1e-15)

_NEGLIGIBLE = 1e-9
"""Mass this small at γ = 0 is the smoothing or the solver's error, not a belief."""

_SOLVER_ERROR = 1e-10
"""The most that a precise value is taken to be out by, as a share of it."""

_MOST_ROUNDS = 100


class Argmin:
    """The way to a minimiser for each part that `problem` has full control of."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._free: list[Slots] = []
        self._pooled: list[Slots] = []
        self._has_closed_form = True
        plate = any(isinstance(arc.cpd, Points) for arc in problem.selection.arcs)
        for part in problem.tables:
            if part.is_full:
                self._classify(part, plate and part not in problem.per_row)
        self._rest = [part for part in problem.full if not isinstance(part, Slots)]
        self._fits: Sequence[Regression | Pull] = []
        """The closed forms of all the rest, if they have them."""
        if self._rest and problem.restate is None:
            self._fits = regressions(problem, self._rest) or pulls(problem, self._rest) or []

    @property
    def starts_from_solution(self) -> bool:
        """Whether the first thing it needs is a precise solution of the model as it stands."""
        return self._problem.gamma == 0 if self._free else bool(self._pooled)

    def move(self) -> None:
        problem, tables = self._problem, len(self._free) + len(self._pooled)
        if not problem.full:
            return
        exact = self._has_closed_form and not problem.is_sampled
        is_forced = exact and self._fits and problem.solve(problem.current()).is_forced
        fits = self._fits if is_forced else ()
        if not (exact and (tables or fits)) or self._attention_carries_gradient():
            descend(problem, [*problem.full, *problem.learnt])
        elif not self._rest or fits:
            self._solve_tables(fits)
        else:
            self._alternate()

    def _alternate(self) -> None:
        """Descend in everything, then let the closed forms lift zeros, until they gain no more.

        In the other order, a poor start of the rest could empty a table's entry for good.
        """
        problem = self._problem
        if problem.value() == math.inf:
            self._solve_tables()
        for _ in range(_MOST_ROUNDS):
            descend(problem, problem.full)
            descended = problem.value()
            self._solve_tables()
            if descended - problem.value() <= _SOLVER_ERROR * max(1.0, abs(descended)):
                return
        warn_unconverged(problem.full, f"{_MOST_ROUNDS} rounds of L-BFGS")

    def _solve_tables(self, fits: Sequence[Regression | Pull] = ()) -> None:
        problem = self._problem
        start = problem.solve(problem.current()) if self._free and problem.gamma == 0 else None
        solution = self._iterate(self._loosened(), fits)
        if start is None or self._gains(start, solution):
            self._settle_free(solution)

    def _gains(self, start: Solution, loosened: Solution) -> bool:
        """Whether the free tables can lower the value by more than the solver's error.

        If not they are at a minimiser, and moving would only let rounding pick another.
        """
        blame, arcs = loosened.blame(), loosened.model.arcs
        end = loosened.value - sum(blame[arcs[i].name] for part in self._free for i in part.arcs)
        error = min(start.upper - start.lower, _SOLVER_ERROR * max(1.0, abs(end)))
        return start.value == math.inf or start.value - end > error

    def _classify(self, part: Slots, on_plate: bool) -> None:
        if not isinstance(part.cpd, Table):
            raise Error(
                f"{part.name} is a factor, so the value falls without limit as its scale grows, "
                "and full control has no minimum. Give it finite control, or use a Table."
            )
        betas = [fixed(arc.beta) for arc in part.arcs.values()]
        alphas = [fixed(arc.alpha) for arc in part.arcs.values()]
        beta, alpha = (np.concatenate([np.ravel(c) for c in given]) for given in (betas, alphas))
        if (beta < 0).any():
            raise Error(
                f"{part.name} is disbelieved, so the value falls without limit as it moves, and "
                "full control has no minimum. Give it finite control."
            )
        tied = part.is_tied or on_plate or any(np.ndim(c) == 2 for c in betas + alphas)
        structure = self._problem.gamma * alpha
        if np.isinf(beta).any() and self._is_drawn_apart(part):
            self._has_closed_form = False
        elif not tied and (structure <= 0).all() and (beta > 0).all():
            self._free.append(part)
        elif (beta < math.inf).all() or (not tied and (structure > 0).all()):
            self._pooled.append(part)
        else:
            self._has_closed_form = False

    def _is_drawn_apart(self, part: Slots) -> bool:
        """Whether `independent` covers the table. Loosening it would lift that claim too."""
        apart = [a.targets for a in self._problem.selection.arcs if isinstance(a.cpd, Independent)]
        return any(np.isin(arc.targets, each).any() for arc in part.arcs.values() for each in apart)

    def _attention_carries_gradient(self) -> bool:
        problem = self._problem
        if problem.restate is None:
            return False
        confidences = [c for arc in problem.selection.arcs for c in (arc.beta, arc.alpha)]
        return any(getattr(confidence, "requires_grad", False) for confidence in confidences)

    def _loosened(self) -> dict[int, dict[str, Any]]:
        """The changes that take the free tables to β = 0⁺, and hard pooled ones to β = γα."""
        arcs, gamma = self._problem.current().arcs, self._problem.gamma
        changes: dict[int, dict[str, Any]] = {}
        for i in (i for part in self._pooled for i in part.arcs):
            if (is_hard := np.isinf(arcs[i].beta)).any():
                changes[i] = {
                    "beta": _plain(np.where(is_hard, gamma * arcs[i].alpha, arcs[i].beta))
                }
        free = {i: arcs[i] for part in self._free for i in part.arcs}
        if gamma > 0 or not free:  # Entropy then leaves no choice among optima to make.
            return changes | {i: {"beta": 0.0} for i in free}
        betas = {i: np.where(np.isinf(arc.beta), 1.0, arc.beta) for i, arc in free.items()}
        others = [np.ravel(arc.beta) for i, arc in enumerate(arcs) if i not in free]
        soft = np.abs(np.concatenate([np.zeros(0), *others]))
        soft = soft[(soft > 0) & (soft < math.inf)]
        strongest = _TRACE_OF_BETA * soft.min() if soft.size else 1.0
        scale = strongest / max(beta.max() for beta in betas.values())
        for i, arc in free.items():
            assert isinstance(arc.cpd, ir.Table)
            smooth = ir.Table(_smoothed(arc.cpd.log), arc.cpd.claims)
            changes[i] = {"beta": _plain(scale * betas[i]), "cpd": smooth}
        return changes

    def _iterate(
        self, loosened: dict[int, dict[str, Any]], fits: Sequence[Regression | Pull]
    ) -> Solution:
        """EM on the pooled tables and `fits` until they stop moving. Returns the last solution."""
        problem, last = self._problem, math.inf
        for done in range(MOST_SOLVES):
            solution = problem.solve(edited(problem.current(), loosened))
            if solution.value == math.inf and not done:
                for part in self._pooled:  # EM keeps zeros, but it needs a finite start.
                    part.write(_smoothed(part.read()))
                solution = problem.solve(edited(problem.current(), loosened))
            if solution.value == math.inf:
                raise infinite(solution, "whatever the controlled arcs say")
            moved = max((fit.update(solution) for fit in fits), default=0.0)
            for part in self._pooled:
                new = conditional(part, -part.pooled(solution.slope))
                if not solution.is_forced:
                    moved = max(moved, part.distance(part.read(), new))
                part.write(new)
            stalled = last - solution.value <= STALLED * abs(solution.value)
            if solution.is_forced or moved <= CONVERGED or stalled:
                return solution
            last = solution.value
            report("full control", done + 1)
        warn_unconverged(self._pooled or self._rest, f"{MOST_SOLVES:,} passes of EM")
        return solution

    def _settle_free(self, solution: Solution) -> None:
        """p ← μ(T|S). Zeros that only smoothing filled are kept, if the value stays finite."""
        problem, exact = self._problem, {}
        for part in self._free:
            mass = part.pooled(solution.mass)
            new = conditional(part, mass)
            if problem.gamma == 0:
                rows = mass.sum(axis=_target_axes(part), keepdims=True)
                unlifted = np.isinf(part.read()) & (mass <= _NEGLIGIBLE * rows)
                if ((noise := unlifted | (rows <= _NEGLIGIBLE)) & (mass > 0)).any():
                    exact[part] = new
                    new = conditional(part, np.where(noise, 0.0, mass))
                new = _unless_slight(part, new)
            part.write(new)
        if exact and problem.solve(problem.current(), precise=False).value == math.inf:
            for part, new in exact.items():
                part.write(new)


def _target_axes(part: Slots) -> tuple[int, ...]:
    return tuple(range(1 + part.cpd.source_count, 1 + len(part.cpd.sizes)))


def conditional(part: Slots, counts: Floats) -> Floats:
    """log of the counts, normalised by row. A row with none, or with no claim, keeps its logs."""
    if part.cpd.claims is not None:
        counts = counts.reshape(-1, part.width) * part.cpd.claims[part.slots].reshape(-1, 1)
    logs = np.ascontiguousarray(part.read())
    write_frequencies(counts.ravel(), part.width, logs.ravel())
    return logs


def _unless_slight(part: Slots, new: Floats) -> Floats:
    """`new`, but a row that only the trace of β has moved keeps its logs. A hard row never does."""
    beta = max(1.0, *(np.max(fixed(arc.beta)) for arc in part.arcs.values()))
    old = part.read()
    near = np.isclose(new, old, rtol=0, atol=math.sqrt(_SOLVER_ERROR / beta))
    return np.where(near.all(axis=_target_axes(part), keepdims=True), old, new)


def _smoothed(logs: Floats) -> Floats:
    return np.where(np.isinf(logs), _SMOOTHED_ZERO, logs)


def _plain(confidence: Any) -> float | Floats:
    return confidence if np.ndim(confidence) else float(confidence)
