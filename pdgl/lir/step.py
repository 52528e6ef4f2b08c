"""One step of local inconsistency resolution. It happens whole, or not at all."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pdgl import ir
from pdgl.dsl.batches import Batch
from pdgl.dsl.caches import Cache
from pdgl.dsl.cpds import Guide
from pdgl.dsl.data import Data
from pdgl.dsl.foci import Optimizer
from pdgl.engines import Sampling, Solution
from pdgl.engines.seeds import fresh_seed
from pdgl.ir import Error
from pdgl.lir.argmin import Argmin
from pdgl.lir.averaging import RunningAverage, average
from pdgl.lir.flow import flow
from pdgl.lir.modules import copied_guides
from pdgl.lir.optimisers import Stepper, steppers
from pdgl.lir.posteriors import freeze_guides, posterior_now, refit_distance
from pdgl.lir.problem import Gradients, Problem, check_gradients
from pdgl.lir.trace import Outcome, Solved


class Move:
    """The work of one focus, or of several together, ready to be done any number of times."""

    def __init__(
        self,
        problems: Sequence[Problem],
        optimizer: Optimizer | None,
        states: Cache,
        sampling: Sampling,
    ) -> None:
        """`sampling` is that of a step which solves once, with torch's own random numbers."""
        self.problems = problems
        self._argmins = [Argmin(problem) for problem in problems]
        self._optimizer, self._states = optimizer, states
        self._steppers: dict[Problem, list[Stepper]] = {}
        self._samplings = {
            p: replace(
                sampling, held=p.guides.keys() - p.controlled, controlled=p.controlled or None
            )
            for p in problems
        }
        self.batches: list[Batch] = []
        """Those that the last step advanced."""
        self.is_past_undoing = False
        """Whether the step has touched what a failure cannot put back, as an optimiser's state."""
        self._guides = sampling.guides

    def take(self, seed: int) -> Outcome:
        self.is_past_undoing, old_guides = False, dict(self._guides)
        old_fits = {g: g.posterior for problem in self.problems for g in problem.guides.values()}
        fits: dict[Guide, ir.Guide] = {}
        solutions, ends = [], {}
        try:
            for problem, argmin in zip(self.problems, self._argmins, strict=True):
                if problem.fitted:  # A fit changes more of them than their parameters.
                    old_guides = copied_guides(old_guides)
                solutions.append(self._resolve(problem, argmin, seed, fits))
                if problem is not self.problems[-1]:
                    for part in problem.changing:  # The next problem sees the same parameters.
                        ends[part] = part.snapshot()
                        part.undo()
            for part, end in ends.items():
                part.write(end)
            distances = [part.moved() for problem in self.problems for part in problem.changing]
            self.is_past_undoing = True
            distances += [teach_guides(problem) for problem in self.problems]
            distances += [refit_distance(old_fits[guide], fit) for guide, fit in fits.items()]
            for guide, fit in fits.items():
                guide.posterior = fit
            for problem in self.problems:
                problem.buffers.commit()
                for window in problem.windows:
                    window.store()
        except BaseException:
            for problem in reversed(self.problems):
                problem.undo()
                for window in problem.windows if self.is_past_undoing else ():
                    window.store()  # Some of it may have been stored.
            for guide, fit in old_fits.items():
                guide.posterior = fit
            self._guides.clear()
            self._guides.update(old_guides)
            raise
        finally:
            for problem in self.problems:
                problem.commit()
        self.batches = _batches_to_advance(self.problems)
        for batch in self.batches:
            batch.advance()
        return Outcome(
            float(sum([solution.value for solution in solutions])),
            max(distances, default=0.0),
            sum([problem.work for problem in self.problems]),
            Solved(solutions, [problem.selection.names for problem in self.problems]),
        )

    def _resolve(
        self, problem: Problem, argmin: Argmin, seed: int, fits: dict[Guide, ir.Guide]
    ) -> Solution:
        optimizer, sampling = problem.optimizer or self._optimizer, self._samplings[problem]
        averages = optimizer is RunningAverage and bool(problem.finite)
        by_torch = optimizer not in (None, RunningAverage)
        optimisers = self._steppers_of(problem, optimizer) if by_torch else []
        searches = any(o.needs_closure for o in optimisers) if optimisers else problem.finite
        if problem.live and (searches or problem.full or problem.fitted):
            sampling = replace(sampling, purpose="settle", seed=fresh_seed())
        with problem.underway(seed, sampling):
            before = _start(problem, argmin.starts_from_solution or bool(optimisers) or averages)
            if problem.sharding is not None:
                problem.sharding.outlast(before, sampling)
            refits = problem.is_sampled and bool(problem.fitted)
            if refits and problem.finite:
                problem.fit_guides()
            if optimisers:
                argmin.move()
                self._optimise(problem, optimisers, problem.velocity(checked=False)[1])
            elif averages:
                argmin.move()
                self.is_past_undoing = True
                average(problem, self._states)
            elif problem.finite:
                flow(problem, argmin.move)
            if problem.awaits_lesson:
                problem.velocity()
            argmin.move()
            if refits and not problem.finite:
                problem.fit_guides()
            elif problem.fitted and not refits:
                fits.update(dict.fromkeys(problem.fitted.values(), posterior_now(problem)))
        before.loss = None  # A `Step` must not keep the graph alive.
        return before

    def _steppers_of(self, problem: Problem, optimizer: Optimizer | None) -> list[Stepper]:
        known = self._steppers.get(problem)
        if known is None or not all(map(Stepper.is_current, known)):
            known = self._steppers[problem] = steppers(problem, optimizer, self._states)
        return known

    def _optimise(
        self,
        problem: Problem,
        optimisers: list[Stepper],
        gradients: Gradients,
        are_finite: bool = False,
    ) -> None:
        """With no state to spoil, the gradient need only be looked at if the step goes wrong."""
        if not optimisers[0].is_bare:
            if not are_finite:
                check_gradients(problem.finite, gradients)
            self.is_past_undoing = True
        try:
            for optimiser in optimisers:
                optimiser.step(problem, gradients)
        except Error:
            check_gradients(problem.finite, gradients)
            raise


def _start(problem: Problem, precise: bool) -> Solution:
    """Solve the model as it stands. Only then is it known whether its guides are exact."""
    if not problem.live and freeze_guides(problem):
        problem.lower()
    before = problem.start(precise)
    if problem.live and not problem.is_sampled and freeze_guides(problem):
        problem.lower()
        before = problem.start(precise)
    for position in problem.guide_rates:
        name = problem.selection.names[position]
        if not problem.learnt:
            raise Error(
                f"{name} is an exact posterior, which only full control can move. "
                "For gradient steps, make it Guide(Table())."
            )
        if not problem.awaits_lesson:
            raise Error(
                f"{name} cannot take one step while full control fits the rest. "
                "Give it full control too, or a focus of its own."
            )
    return before


def teach_guides(problem: Problem) -> float:
    """Step the automatic guides, if nothing has fitted them. Returns how far they have moved."""
    if problem.learner is None or problem.lesson is None:
        return max((part.moved() for part in problem.learnt), default=0.0)
    for part in problem.learnt:
        part.will_change()
    moved = problem.learner.step(problem.lesson, problem.guide_rates)
    if not moved < math.inf:
        raise problem.learnt[0].ruined()
    return moved


def _batches_to_advance(problems: Sequence[Problem]) -> list[Batch]:
    """The batches that are seen by a problem that moves a parameter that is not per-row.

    Automatic guides count as one, unless the focus controls only what belongs to the rows at hand.
    """
    batches: dict[Data, Batch] = {}
    for problem in (problem for problem in problems if problem.batches):
        per_row = [part in problem.per_row for part in problem.moving]
        for position in *problem.fitted, *problem.guide_rates:
            targets = problem.selection.arcs[position].targets[0]
            spaces = [problem.selection.variables[target].space for target in targets]
            per_row.append(not any(space and space.shared for space in spaces))
        if not all(per_row) or (problem.learnt and not per_row):
            batches.update((batch.parts[0], batch) for batch in problem.batches)
    return list(batches.values())
