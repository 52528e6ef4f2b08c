"""Fit automatic guides and auxiliary models, to convergence or a step at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pdgl.engines.progress import report
from pdgl.engines.variational.costs import Costs
from pdgl.engines.variational.fitted import Context, Fitted
from pdgl.ir import Error

_ITERATIONS_IN_A_ROUND, _CONVERGED = 40, 1e-7
_ADAM_STEPS_IN_A_ROUND = 150

Evaluate = Callable[[Context, bool], Costs]
"""Evaluates the bound, with the same noise each time if the flag says so."""


def fit(fits: Sequence[Fitted], evaluate: Evaluate, context: Context, rounds: int) -> None:
    """Minimise the bound on fixed noise by L-BFGS, in rounds that each rescale the parameters.

    Fixed noise makes the cost of a scored draw a step function, so those take Adam on fresh noise.
    """
    context, last = replace(context, fitting=True, matched=True), math.inf
    for done in range(rounds):
        with torch.no_grad():
            evaluate(replace(context, recentre=True), True)
        for found in fits:
            found.is_new = False
        start = evaluate(context, True)
        if start.loss.isnan() or start.loss == -math.inf:
            raise start.fault()
        if not start.loss.requires_grad or start.loss == math.inf:
            return
        if _sways_scores(fits, start):
            _descend(fits, evaluate, context, rounds * _ADAM_STEPS_IN_A_ROUND)
            return
        last = start.loss.item()
        value = _round(fits, lambda: evaluate(context, True).loss, context, last)
        report("Fitting guides", done + 1)
        if any(found.diverged() for found in fits) or last - value <= _CONVERGED * max(
            1, abs(value)
        ):
            return


class Learner:
    """See `pdgl.engines.interface.Learner`. `owners` has each fit's `Guide()` arc, or None."""

    def __init__(
        self, fits: Sequence[Fitted], owners: Sequence[int | None], context: Context
    ) -> None:
        self._fits, self._owners, self._context = fits, owners, context
        self.parameters: Sequence[Tensor] = [found.parameters for found in fits]

    def step(self, gradients: Sequence[Any], rates: Mapping[int, float]) -> float:
        moving = [
            row
            for row in zip(self._fits, gradients, self._owners, strict=True)
            if row[1] is not None
        ]
        if not all(math.isfinite(gradient.sum()) for _, gradient, _ in moving):
            raise Error("The gradient in an automatic guide is infinite or NaN.")
        distances = [
            found.step(gradient, self._context, None if owner is None else rates.get(owner))
            for found, gradient, owner in moving
        ]
        return max(distances, default=0.0)


def _gradients(loss: Tensor, fits: Sequence[Fitted]) -> Sequence[Any]:
    parameters = [found.parameters for found in fits]
    return torch.autograd.grad(loss, parameters, allow_unused=True, retain_graph=True)


def _sways_scores(fits: Sequence[Fitted], costs: Costs) -> bool:
    scores = [score.sum() for score in costs.draws.scores]
    return bool(scores) and any(g is not None for g in _gradients(torch.stack(scores).sum(), fits))


def _descend(fits: Sequence[Fitted], evaluate: Evaluate, context: Context, steps: int) -> None:
    learner, context = Learner(fits, [None] * len(fits), context), replace(context, matched=False)
    for done in range(steps):
        learner.step(_gradients(evaluate(context, False).loss, fits), {})
        report("Fitting guides", done + 1, steps)


def _round(
    fits: Sequence[Fitted], loss: Callable[[], Tensor], context: Context, start: float
) -> float:
    """Leaves the best parameters that it met, and returns their loss."""
    rows = [found.rows(context) for found in fits]
    origins = [found.parameters.detach()[at].clone() for found, at in zip(fits, rows, strict=True)]
    units = [found.units(at) for found, at in zip(fits, rows, strict=True)]
    offset = origins[0].new_zeros(sum(origin.numel() for origin in origins))
    best, best_offset = start, offset.clone()

    def move_to(displacement: Tensor) -> None:
        parts = displacement.split([origin.numel() for origin in origins])
        for found, at, origin, unit, part in zip(fits, rows, origins, units, parts, strict=True):
            found.parameters.detach()[at] = origin + unit * part.view_as(origin)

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
        offset.grad = slope
        return found

    optimiser = torch.optim.LBFGS(
        [offset],
        max_iter=_ITERATIONS_IN_A_ROUND,
        max_eval=3 * _ITERATIONS_IN_A_ROUND,
        tolerance_grad=1e-12,
        tolerance_change=1e-10,
        history_size=10,
        line_search_fn="strong_wolfe",
    )
    try:
        optimiser.step(closure)
    finally:
        move_to(best_offset)
    return best
