"""One step of local inconsistency resolution. It happens whole, or not at all."""

from collections.abc import Sequence

import numpy as np

from pdgl import ir
from pdgl.dsl.cpds import Guide
from pdgl.dsl.data import Batch, Data
from pdgl.dsl.foci import Optimizer
from pdgl.dsl.layout import Cache
from pdgl.engines import Solution
from pdgl.ir import Error
from pdgl.lir.argmin import Argmin
from pdgl.lir.flow import flow
from pdgl.lir.optimisers import optimise
from pdgl.lir.problem import Problem, unfitted


class Move:
    """The work of one focus, or of several together, ready to be done any number of times."""

    def __init__(
        self, problems: Sequence[Problem], optimizer: Optimizer | None, states: Cache
    ) -> None:
        self.problems = problems
        self._argmins = [Argmin(problem) for problem in problems]
        self._optimizer, self._states = optimizer, states
        self.batches = _batches_to_advance(problems)

    def take(self, seed: int) -> tuple[list[Solution], float]:
        """Returns each problem's solution before the move, and how far any number moved."""
        starts = {part: part.read() for problem in self.problems for part in problem.moving}
        old_fits = {g: g.posterior for problem in self.problems for g in problem.guides.values()}
        solutions, ends, fits = [], {}, {}
        try:
            for problem in self.problems:
                _freeze_guides(problem)
            for problem, argmin in zip(self.problems, self._argmins, strict=True):
                solutions.append(self._resolve(problem, argmin, seed))
                if problem.fitted:
                    fit = ir.Guide(unfitted(problem.current(), list(problem.guides)))
                    fits.update(dict.fromkeys(problem.fitted.values(), fit))
                for part in problem.moving:
                    ends[part] = part.read()
                    if not (ends[part] < np.inf).all():
                        raise Error(
                            f"The step made {part.name} infinite or NaN. Lower its control."
                        )
                    if problem is not self.problems[-1]:
                        part.write(starts[part])  # The next problem sees the same parameters.
            for problem in self.problems[:-1]:
                for part in problem.moving:
                    part.write(ends[part])
            for guide, fit in fits.items():
                guide.posterior = fit
        except BaseException:
            for part, start in starts.items():
                if not np.array_equal(part.read(), start):
                    part.write(start)
            for guide, fit in old_fits.items():
                guide.posterior = fit
            raise
        for batch in self.batches:
            batch.advance()
        distances = [part.distance(starts[part], end) for part, end in ends.items()]
        distances += [_refit_distance(old_fits[guide], fit) for guide, fit in fits.items()]
        return solutions, max(distances, default=0.0)

    def _resolve(self, problem: Problem, argmin: Argmin, seed: int) -> Solution:
        optimizer = problem.optimizer or self._optimizer
        reused = argmin.starts_from_solution or (optimizer is not None and bool(problem.finite))
        before = problem.solve(problem.begin(seed), precise=reused)
        if problem.finite and optimizer is None:
            flow(problem, argmin.move)
        elif problem.finite:
            argmin.move()
            optimise(problem, optimizer, self._states)
        argmin.move()
        return before


def _freeze_guides(problem: Problem) -> None:
    """Fit any exact guide that is seen but not controlled, or it would move with the tables."""
    loose: list[Guide] = [
        guide
        for position, guide in problem.guides.items()
        if guide.posterior.fit is None and position not in problem.fitted
    ]
    if loose and problem.moving:
        fit = ir.Guide(unfitted(problem.selection.lower(), list(problem.guides)))
        for guide in loose:
            guide.posterior = fit


def _refit_distance(old: ir.Guide, new: ir.Guide) -> float:
    """A guide has no numbers, so it moves as far as the tables that it is the posterior of."""
    if old.fit is None or new.fit is None:
        return 0.0
    was, now = (
        {arc.name: arc.cpd.log for arc in fit.arcs if isinstance(arc.cpd, ir.Table)}
        for fit in (old.fit, new.fit)
    )
    changes = (
        float(np.abs(np.exp(log) - np.exp(was[name])).max())
        for name, log in now.items()
        if name in was and was[name] is not log and was[name].shape == log.shape
    )
    return max(changes, default=0.0)


def _batches_to_advance(problems: Sequence[Problem]) -> list[Batch]:
    """The batches that are seen by a problem that moves a parameter that is not per-row."""
    batches: dict[Data, Batch] = {}
    for problem in problems:
        if problem.batches and any(problem.row_axis(part) is None for part in problem.moving):
            batches.update((batch.parts[0], batch) for batch in problem.batches)
    return list(batches.values())
