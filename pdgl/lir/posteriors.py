"""A `Guide()` that is solved exactly: the posterior of the model as it was at some step."""

import copy
import math
from typing import Any

from torch import Tensor

from pdgl import ir
from pdgl.dsl.cpds import Cpd
from pdgl.dsl.gaussians import Gaussian
from pdgl.lir.displacement import displacement
from pdgl.lir.problem import Problem, edited, unfitted
from pdgl.lir.table_rows import largest_shift


def posterior_now(problem: Problem) -> ir.Guide:
    """The posterior of the model as it stands. Functions are live, so it gets copies of them."""
    model = unfitted(problem.current(), list(problem.guides))
    arcs = {i: a for i, a in problem.live.items() if isinstance(model.arcs[i].cpd, ir.Computed)}
    cpds = list(dict.fromkeys(arc.cpd for arc in arcs.values()))
    copies: dict[Cpd, Cpd] = {c: c.copied() for c in cpds if type(c) is Gaussian and c.owns_all()}
    others = [cpd for cpd in cpds if cpd not in copies]
    for cpd, made in zip(others, copy.deepcopy(others), strict=True):
        copies[cpd] = made.requires_grad_(False)
        made.zero_grad()
    frozen = {i: {"cpd": arc.but(cpd=copies[arc.cpd]).lower().cpd} for i, arc in arcs.items()}
    return ir.Guide(edited(model, frozen))


def freeze_guides(problem: Problem) -> bool:
    """Fit any guide that is seen but not controlled, or it would move with the parameters."""
    loose = [
        guide
        for position, guide in problem.guides.items()
        if guide.posterior.fit is None and position not in problem.fitted
    ]
    if not (loose and problem.moving):
        return False
    fit = posterior_now(problem)
    for guide in loose:
        guide.posterior = fit
    return True


def refit_distance(old: ir.Guide, new: ir.Guide) -> float:
    """A guide has no numbers, so it moves as far as the cpds that it is the posterior of."""
    if old.fit is None or new.fit is None:
        return 0.0
    was = {arc.name: arc.cpd.log for arc in old.fit.arcs if isinstance(arc.cpd, ir.Table)}
    changes = []
    for arc in new.fit.arcs:
        if isinstance(arc.cpd, ir.Table) and arc.name in was:
            then, now = was[arc.name], arc.cpd.log
            if then is not now and then.shape == now.shape:
                width = math.prod(now.shape[1 + arc.sources.shape[1] :])
                changes.append(largest_shift(then.ravel(), now.ravel(), width))
    known = _copied_parameters(old.fit)
    for name, parameters in _copied_parameters(new.fit).items():
        if [p.shape for p in known.get(name, ())] != [p.shape for p in parameters]:
            return math.inf  # The old fit is of another model, so there is no telling.
        changes += [displacement(known[name][i].to(p), p) for i, p in enumerate(parameters)]
    return max(changes, default=0.0)


def _copied_parameters(fit: ir.Model) -> dict[str, list[Tensor]]:
    functions: dict[str, Any] = {
        arc.name: arc.cpd.function for arc in fit.arcs if isinstance(arc.cpd, ir.Computed)
    }
    return {name: list(function.cpd.parameters()) for name, function in functions.items()}
