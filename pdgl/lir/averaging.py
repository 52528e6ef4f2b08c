"""Finite control as a step in the expected statistics, where an optimiser takes one in θ."""

from collections.abc import Sequence

import numpy as np
import torch

from pdgl.dsl.arcs import fixed
from pdgl.dsl.caches import Cache
from pdgl.dsl.pdg import PDG
from pdgl.dsl.tables import Table
from pdgl.engines import Solution
from pdgl.engines.variational.lowering.members import every
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.ir.errors import listed
from pdgl.lir.argmin import conditional
from pdgl.lir.moments import Moments
from pdgl.lir.parameters import Part, Slots
from pdgl.lir.problem import Problem, infinite
from pdgl.lir.regression import Regression, regressions


class RunningAverage:
    """An `optimizer` for tables and Gaussians that gives stepwise EM (Cappé and Moulines, 2009).

    It keeps an average s of each cpd's expected statistics, which starts at 0. A step of control χ
    takes s ← (1 − χ)·s + χ·(those of the rows at hand), and fits the cpd to s in closed form.

    >>> from pdgl import Data, Focus, Table, Var, run
    >>> p = Table()
    >>> m = p >> Var("X", 2) << Data([0, 1, 1, 1], batch=2)
    >>> _ = run(m, [Focus(control={p: 1}), Focus(control={p: 0.25})], optimizer=RunningAverage)
    >>> p.probs
    tensor([0.3750, 0.6250], dtype=torch.float64)
    """

    @staticmethod
    def counts(model: PDG, table: Table) -> Floats | None:
        """The average s of a table, by [slot, *sources, *targets]; None before its first step."""
        shape = table.logs().shape  # Reading the table shows a checkpoint that a schedule looked.
        counts = model.optimisers.get((RunningAverage, table))
        return None if counts is None else counts.reshape(shape).copy()


def average(problem: Problem, states: Cache) -> None:
    """Take that step with all that has finite control. `states` keeps the averages."""
    tables = [part for part in problem.finite if isinstance(part, Slots)]
    rest = [part for part in problem.finite if not isinstance(part, Slots)]
    fits = regressions(problem, rest)
    solution, heft = problem.solve(problem.current()), problem.heft()
    if fits is None or problem.is_sampled or not all(map(_is_soft_table, tables)):
        raise Error(
            f"RunningAverage cannot move {listed(part.name for part in problem.finite)}. It takes "
            "believed, soft tables and Gaussians, in a model with no hidden real. Use a torch "
            "optimiser."
        )
    if solution.value == np.inf:
        raise infinite(solution, "so there are no statistics. Use larger batches")
    averages = Cache()
    for table in tables:
        key = RunningAverage, table.cpd
        averages[key] = _step_table(table, solution, heft, states.get(key))
    for fit in fits:
        other = RunningAverage, fit.cpd
        averages[other] = _step_gaussian(fit, solution, heft, states.get(other))
    states.update(averages)


def _step_table(part: Slots, solution: Solution, heft: float, old: Floats | None) -> Floats:
    counts = np.zeros((part.cpd.slot_grid.size, *part.sizes)) if old is None else old.copy()
    rate = _rate_of([part])
    own = -rate * heft * part.pooled(solution.slope)
    if rate < 1:
        own += (1 - rate) * counts.take(part.slots, 0)
    counts[part.slots] = own
    part.write(conditional(part, own))
    return counts


def _step_gaussian(
    fit: Regression, solution: Solution, heft: float, old: Moments | None
) -> Moments | None:
    rates = _rate_of(fit.parts) * fit.cells.double()
    if (new := fit.moments(solution)) is None:
        return old
    new = new.scaled(rates * heft)
    if old is not None:
        new = Moments.pooled(
            [old.scaled(1 - rates), new], [torch.arange(len(rates))] * 2, len(rates)
        )
    fit.fit(new)
    return new


def _rate_of(parts: Sequence[Part]) -> float:
    rate = parts[0].rate
    if rate > 1 or any(
        part.rate != rate or (len(part.slots) > 1 and part.rates.min() < rate) for part in parts
    ):
        raise Error(
            f"Under RunningAverage, the control of {parts[0].name} is the share of new statistics. "
            "Give the whole cpd one number, from 0 to 1."
        )
    return rate


def _is_soft_table(part: Slots) -> bool:
    betas = (fixed(arc.beta) for arc in part.arcs.values())
    return isinstance(part.cpd, Table) and all(every((b >= 0) & (b < np.inf)) for b in betas)
