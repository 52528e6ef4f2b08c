"""Gaussian densities of observed values, as tables over the hidden states that pick among them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributions import Independent, MultivariateNormal, Normal

from pdgl.engines.normals import log_densities, moments
from pdgl.engines.sums import quick_sum
from pdgl.engines.variational.evaluation.heads import Continuous
from pdgl.engines.variational.evaluation.laws import Law, Product


def gaussian_table(law: Law | Tensor, targets: list[Any], states: int) -> Tensor | None:
    """log p(target) in float64 by [member, row, state], where the law's draws are the `states`.

    None unless it is one Gaussian that is the same in each row, of a value with no gradient.
    """
    if not (isinstance(law, Product) and len(law.heads) == 1):
        return None
    head, value = law.heads[0], targets[0]
    if not isinstance(head, Continuous) or head.window or value.requires_grad or not value.is_cpu:
        return None
    (draws, rows, members), groups = value.shape[:3], head.batch[2]
    if (draws, *head.batch[:2]) != (1, states, 1) or groups not in (1, members):
        return None
    if (parts := _parameters(head)) is None:
        return None
    means, roots = (part.reshape(states, groups, *end).transpose(0, 1) for part, end in parts)
    cases = value[0].transpose(0, 1).reshape(groups, -1, means.shape[2])
    if not head.has_gaps and math.isnan(quick_sum(cases)):
        return None
    log: Tensor = _LogDensity.apply(cases, means, roots)
    return log.view(members, rows, states)


def _parameters(head: Continuous) -> list[tuple[Tensor, tuple[int, ...]]] | None:
    """The mean and the root of the covariance, each with the last axes that kernels take it in."""
    law, size = head.distribution, math.prod(head.shape)
    while type(law) is Independent:
        law = law.base_dist
    if type(law) is Normal:
        return [(law.loc, (size,)), (law.scale, (size, 1))]
    if type(law) is MultivariateNormal and law.event_shape == head.shape:
        return [(law.loc, (size,)), (law.scale_tril, (size, size))]
    return None


def _arrays(*tensors: Tensor) -> list[Any]:
    return [np.ascontiguousarray(tensor.numpy(force=True), float) for tensor in tensors]


class _LogDensity(torch.autograd.Function):
    """With r = x − m and weights w, the slope of Σ w·log N(x; m, L·Lᵀ) is L⁻ᵀ·L⁻¹·Σ w·r in m, and
    L⁻ᵀ·(L⁻¹·Σ w·r·rᵀ·L⁻ᵀ − Σ w) in L. Shapes are as in `pdgl.engines.normals`."""

    @staticmethod
    def forward(ctx: Any, cases: Tensor, means: Tensor, roots: Tensor) -> Tensor:
        ctx.save_for_backward(cases, means, roots)
        log = np.empty((*cases.shape[:2], means.shape[1]))
        log_densities(*_arrays(cases, means, roots), log)  # type: ignore[call-arg]
        return torch.from_numpy(log)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> Any:
        cases, means, roots, weights = _arrays(*ctx.saved_tensors, outer)
        is_full, is_mixed = roots.shape[3] > 1, weights.min() < 0 < weights.max()
        total = first = second = np.zeros(())
        for part in (weights.clip(min=0), weights.clip(max=0)) if is_mixed else (weights,):
            weight, centre, scatter = moments(cases, part, is_full)
            weight, gap = weight[..., None, None], (centre - means)[..., None]
            square = weight * gap * (gap.swapaxes(2, 3) if is_full else gap)
            total, first = total + weight, first + weight * gap
            second = second + scatter.reshape(roots.shape) + square
        if is_full:
            inverse = np.linalg.inv(np.tril(roots))
            back = inverse.swapaxes(2, 3)
            slopes = back @ inverse @ first, np.tril(back @ inverse @ second @ back - total * back)
        else:
            slopes = first / roots**2, (second / roots**2 - total) / roots
        return None, torch.from_numpy(slopes[0][..., 0]), torch.from_numpy(slopes[1])
