"""Fit automatic guides and auxiliary models to convergence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pdgl.engines.progress import report
from pdgl.engines.variational.evaluation.costs import Costs
from pdgl.engines.variational.guides.categorical import FittedCategorical
from pdgl.engines.variational.guides.fitted import Context, Fitted
from pdgl.engines.variational.guides.learner import Learner
from pdgl.ir import Error

_ITERATIONS_IN_A_ROUND, _MOST_ROUNDS, _STALLED_ROUND = 40, 60, 100
_ADAM_STEPS_IN_A_ROUND = 60

Evaluate = Callable[[Context, bool], Costs]
"""Evaluates the bound, with the same noise each time if the flag says so."""


class Effort(NamedTuple):
    """The most rounds, and the share of the bound that an iteration must gain to go on."""

    rounds: int
    tolerance: float


THOROUGH, QUICK, ROUGH = Effort(25, 1e-10), Effort(2, 1e-7), Effort(1, 1e-5)


class _Outgrown(Exception):
    """Ends a round of L-BFGS."""


def fit(fits: Sequence[Fitted], evaluate: Evaluate, context: Context, effort: Effort) -> float:
    """The least bound that L-BFGS finds on fixed noise, in rounds that each rescale.

    Adam on fresh noise takes over where fixed noise misleads: where a scored draw makes the cost a
    step function, and where the guides turn out to have learnt the noise itself.
    """
    context, (rounds, tolerance) = replace(context, matched=True), effort
    _bar_forbidden_states(fits, evaluate, context)
    for done in range(1, _MOST_ROUNDS):
        with torch.no_grad():
            evaluate(replace(context, recentre=True), True)
        for found in fits:
            found.is_new = False
        start = evaluate(context, True)
        if not (last := start.loss.item()) > -math.inf:
            raise start.fault()
        if not start.loss.requires_grad or last == math.inf:
            return last
        if _sways_scores(fits, start):
            return _descend(fits, evaluate, context, rounds)
        before = _Snapshot(fits)
        value, cut_short = _round(
            fits, lambda: evaluate(context, True).loss, context, last, tolerance
        )
        report("Fitting guides", done)
        if any(found.diverged() for found in fits):
            break
        if start.program.graph.is_sampled and _is_overfitted(evaluate, context, value):
            before.restore()
            return _descend(fits, evaluate, context, rounds)
        rounds -= not cut_short
        if not rounds or last - value <= _STALLED_ROUND * tolerance * max(1, abs(value)):
            break
    return value


class _Snapshot:
    def __init__(self, fits: Sequence[Fitted]) -> None:
        tensors = (
            t.detach() for found in fits for t in (found.parameters, found.centre, found.spread)
        )
        self._copies = [(tensor, tensor.clone()) for tensor in tensors]

    def restore(self) -> None:
        for tensor, copy in self._copies:
            tensor.copy_(copy)


@torch.no_grad()
def _is_overfitted(evaluate: Evaluate, context: Context, value: float) -> bool:
    """Whether the bound on fresh noise is clearly above `value`, by a nat over all the rows."""
    try:
        fresh = evaluate(replace(context, matched=False), False)
    except Error:
        return True
    nat = fresh.program.survey.share(())
    return not fresh.loss.item() - value <= nat + 3 * fresh.stderr()


def _gradients(loss: Tensor, fits: Sequence[Fitted]) -> Sequence[Any]:
    parameters = [found.parameters for found in fits]
    return torch.autograd.grad(loss, parameters, allow_unused=True, retain_graph=True)


def _bar_forbidden_states(fits: Sequence[Fitted], evaluate: Evaluate, context: Context) -> None:
    """Any mass on a state of infinite cost makes the bound infinite, and no gradient removes it."""
    if not (tables := [found for found in fits if isinstance(found, FittedCategorical)]):
        return
    marks, masses = [table.mark() for table in tables], [None] * len(tables)
    try:
        costs = evaluate(context, True)
        if costs.loss == math.inf and (mass := costs.mass()).requires_grad:
            allowed = (mass * (costs.total < math.inf)).sum()
            masses = torch.autograd.grad(allowed, marks, allow_unused=True)  # type: ignore[assignment]
    finally:
        for table, found in zip(tables, masses, strict=True):
            table.bar(found)


def _sways_scores(fits: Sequence[Fitted], costs: Costs) -> bool:
    scores = [score.sum() for score in costs.draws.scores]
    return bool(scores) and any(g is not None for g in _gradients(torch.stack(scores).sum(), fits))


def _descend(fits: Sequence[Fitted], evaluate: Evaluate, context: Context, rounds: int) -> float:
    """Adam, until a round's mean loss is within a standard error of the last one's."""
    learner, context = Learner(fits, [None] * len(fits), context), replace(context, matched=False)
    last = math.inf
    for done in range(rounds):
        losses = []
        for _ in range(_ADAM_STEPS_IN_A_ROUND):
            loss = evaluate(context, False).loss
            learner.step(_gradients(loss, fits), {})
            losses.append(loss.item())
        report("Fitting guides", done + 1)
        if last - fmean(losses) <= stdev(losses) / math.sqrt(len(losses)):
            break
        last = fmean(losses)
    return fmean(losses)


def _round(
    fits: Sequence[Fitted],
    loss: Callable[[], Tensor],
    context: Context,
    start: float,
    tolerance: float,
) -> tuple[float, bool]:
    """Leaves the best parameters that it met. Returns their loss, and whether it stopped early
    because they had outgrown their units."""
    rows = [found.rows(context) for found in fits]
    origins = [found.parameters.detach()[at].clone() for found, at in zip(fits, rows, strict=True)]
    units = [
        found.parameters.new_tensor(found.units(at)) for found, at in zip(fits, rows, strict=True)
    ]
    offset = origins[0].new_zeros(sum(origin.numel() for origin in origins))
    best, best_offset = start, offset.clone()

    def by_fit(displacement: Tensor) -> list[Tensor]:
        parts = displacement.split([origin.numel() for origin in origins])
        return [part.view_as(origin) for part, origin in zip(parts, origins, strict=True)]

    def move_to(displacement: Tensor) -> None:
        for found, at, origin, unit, part in zip(
            fits, rows, origins, units, by_fit(displacement), strict=True
        ):
            found.parameters.detach()[at] = origin + unit * part
            found.confine()

    def closure() -> float:
        nonlocal best
        move_to(offset)
        try:
            value = loss()
            gradients = _gradients(value, fits)
            slope = torch.cat(
                [
                    (torch.zeros_like(unit) if g is None else g[at] * unit).flatten()
                    for g, at, unit in zip(gradients, rows, units, strict=True)
                ]
            )
            found = value.item() if slope.isfinite().all() else math.nan
        except Error:  # A step too far, into overflow. The start has been evaluated without fault.
            found = math.nan
        # The line search needs finite numbers, and cubic interpolation moderate ones.
        if not found < (ceiling := start + 1e3 * (1 + abs(start))) or found == -math.inf:
            offset.grad = torch.zeros_like(offset)
            return ceiling
        if found < best:
            best = found
            best_offset.copy_(offset)
            if any(f.outgrows_units(part) for f, part in zip(fits, by_fit(offset), strict=True)):
                raise _Outgrown
        offset.grad = slope
        return found

    optimiser = torch.optim.LBFGS(
        [offset],
        max_iter=_ITERATIONS_IN_A_ROUND,
        max_eval=3 * _ITERATIONS_IN_A_ROUND,
        tolerance_grad=1e-12,
        tolerance_change=tolerance * max(1, min(abs(start), 1e3)),
        history_size=10,
        line_search_fn="strong_wolfe",
    )
    try:
        optimiser.step(closure)
    except _Outgrown:
        return best, True
    finally:
        move_to(best_offset)
    return best, False
