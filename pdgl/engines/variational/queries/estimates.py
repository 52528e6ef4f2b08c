"""Entropies that cancelled in the value, estimated from its draws for the sake of blame."""

import math

import torch
from torch import Tensor

from pdgl.engines.variational.evaluation.draws import Draws
from pdgl.engines.variational.evaluation.values import filled, side_by_side
from pdgl.engines.variational.guides.fitted import features_of, transform_of
from pdgl.engines.variational.lowering.entropies import Entropy

_DRAWS_FOR_EACH_NUMBER = 20


def regressed(term: Entropy, draws: Draws, mass: Tensor, by_row: bool) -> Tensor | None:
    """H(target | given) ≈ ½·log det(2πe·Σ), where Σ is the covariance that a linear regression
    leaves, in unconstrained coordinates. That is exact for Gaussians.

    The result is by [draw, row, 1], or None where the draws are too few.
    """
    (v,), survey, batch = term.targets, draws.survey, (len(mass), mass.shape[1], 1)
    given = [u for u in term.given if not (by_row and u in survey.observed)]
    count = draws.count * (1 if by_row or survey.is_shared(v) else draws.rows)
    if count < _DRAWS_FOR_EACH_NUMBER * sum(map(survey.size, [v, *given])):
        return None
    variables, value = draws.arcs.model.variables, draws.values.one(v).double()
    transform = transform_of(variables[v])
    free = transform.inv(value)
    inputs = side_by_side(
        [torch.ones_like(mass), *(features_of(variables[u], draws.values.one(u)) for u in given)]
    )
    x, y, weights = (
        t.transpose(0, 1) if by_row else t.flatten(0, 1)[None]
        for t in (inputs, filled(free, batch).flatten(2), mass)
    )
    weights = (weights / weights.sum(1, keepdim=True)).nan_to_num(1 / weights.shape[1]).sqrt()
    x, y = x * weights, y * weights
    residual = y - x @ (torch.linalg.pinv(x) @ y)
    entropy = (2 * math.pi * math.e * residual.mT @ residual).logdet() / 2
    jacobian = transform.log_abs_det_jacobian(free, value)
    return entropy[None, :, None] + jacobian.reshape(*jacobian.shape[:3], -1).sum(3)
