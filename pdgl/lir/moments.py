"""Weighted moments of real sources s and targets t, and the least squares that they decide."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.normals import moments

_ROUNDING = 1e-13
"""A variance this small, as a share of the one that it was worked out from, is 0."""

_WELL_CONDITIONED, NOISE = 1e-8, 4
"""A spread of up to NOISE units in the last place is rounding."""


class Moments(NamedTuple):
    """For each of some groups of cases: their total weight, means and covariances."""

    weight: Tensor
    source: Tensor
    target: Tensor
    source_source: Tensor
    target_source: Tensor
    target_target: Tensor
    """[group, t, t], or just the diagonal [group, t]."""

    @staticmethod
    def of(weights: Tensor, sources: Tensor, targets: Tensor, full: bool) -> "Moments":
        """From cases indexed [group, case, …]. `full` keeps the covariances between targets."""
        if not sources.shape[2] and len(weights) > 1 and not targets.stride(0):
            return Moments._of_mixture(weights, targets[0], full)
        weight = weights.sum(1)
        shares = _shares(weights, weight[:, None])[..., None]
        source, target = shares.mT @ sources, shares.mT @ targets
        s, t = sources - source, targets - target
        weighted = shares * t
        spread = weighted.mT @ t if full else (weighted * t).sum(1)
        return Moments(
            weight, source[:, 0], target[:, 0], (shares * s).mT @ s, weighted.mT @ s, spread
        )

    @staticmethod
    def _of_mixture(weights: Tensor, targets: Tensor, full: bool) -> "Moments":
        """Of groups that weigh the same `targets`, by [case, number]."""
        cases, shares = (np.ascontiguousarray(part.numpy())[None] for part in (targets, weights.T))
        weight, target, scatter = (part[0] for part in moments(cases, shares, full))
        spread = (scatter.T / np.where(weight > 0, weight, 1.0)).T
        source, cross = target[:, :0], np.zeros((*target.shape, 0))
        parts = weight, source, target, cross[:, :0], cross, np.ascontiguousarray(spread)
        return Moments(*map(torch.from_numpy, parts))

    @staticmethod
    def pooled(parts: Sequence["Moments"], cells: Sequence[Tensor], count: int) -> "Moments":
        """The groups of all `parts`, merged into `count` groups. `cells` says where each goes."""
        if len(parts) == 1 and cells[0].equal(torch.arange(count)):
            return parts[0]
        own, cell = Moments(*map(torch.cat, zip(*parts, strict=True))), torch.cat(list(cells))

        def total(values: Tensor) -> Tensor:
            return values.new_zeros(count, *values.shape[1:]).index_add_(0, cell, values)

        return own.merged(total, cell)

    def merged(self, total: Callable[[Tensor], Tensor], cell: Tensor | slice) -> "Moments":
        """`total` adds up the values of the groups that go into each `cell`."""

        def mean(values: Tensor) -> Tensor:
            return total(shares.reshape(-1, *[1] * (values.ndim - 1)) * values)

        weight = total(self.weight)
        shares = _shares(self.weight, weight[cell])
        source, target = mean(self.source), mean(self.target)
        s, t = self.source - source[cell], self.target - target[cell]
        return Moments(
            weight,
            source,
            target,
            mean(self.source_source + _outer(s, s)),
            mean(self.target_source + _outer(t, s)),
            mean(self.target_target + self._product(t[..., None], t[..., None])),
        )

    def scaled(self, factor: Tensor) -> "Moments":
        return self._replace(weight=self.weight * factor)

    def slopes(self, mean: Tensor, slopes: Tensor, mean_is_free: Tensor) -> Tensor:
        """The W that minimises E|t − m − W·s|². It keeps `slopes` where the cases leave a choice.

        m is the best one in the groups where `mean_is_free`, and elsewhere `mean`.
        """
        held, square = self._square(mean_is_free)
        cross = self.target_source + _outer(self.target - mean, held) - slopes @ square
        variance = square.diagonal(dim1=1, dim2=2)
        varies = variance > (_ROUNDING * self.source).square()
        unit = torch.where(varies, variance.rsqrt(), 0.0)
        scale = _outer(unit, unit)
        inverse = torch.linalg.pinv(square * scale, rtol=_ROUNDING, hermitian=True) * scale
        return slopes + cross @ inverse

    def is_ill_conditioned(self, mean_is_free: Tensor, precision: float) -> Tensor:
        """By group, whether `slopes` loses digits that sources of this precision may hold."""
        square = self._square(mean_is_free)[1]
        size = (self.source_source.diagonal(dim1=1, dim2=2) + self.source.square()).sqrt()
        size = torch.where(size > 0, size, 1.0)
        least = torch.linalg.eigvalsh(square / _outer(size, size))[:, 0]
        return least < max(_WELL_CONDITIONED, (NOISE * precision) ** 2)

    def _square(self, mean_is_free: Tensor) -> tuple[Tensor, Tensor]:
        """The sources' mean where no free mean takes it up, and their second moment with that."""
        held = self.source * ~mean_is_free[:, None]
        return held, self.source_source + _outer(held, held)

    def offset(self, slopes: Tensor) -> Tensor:
        """E[t − W·s]"""
        if not slopes.numel():
            return self.target
        return self.target - (slopes @ self.source[..., None])[..., 0]

    def scatter(self, mean: Tensor, slopes: Tensor) -> Tensor:
        """E[r·rᵀ] for r = t − mean − W·s, shaped like `target_target`."""
        bias = (self.offset(slopes) - mean)[..., None]
        if not slopes.numel():
            return self.target_target + self._product(bias, bias)
        unexplained = self._product(slopes @ self.source_source - self.target_source, slopes)
        unexplained = unexplained - self._product(slopes, self.target_source)
        return self.target_target + unexplained + self._product(bias, bias)

    def is_singular(self, scatter: Tensor, precision: float) -> Tensor:
        """By group, whether `scatter` is 0 in some direction, in numbers of this precision."""
        whole, own, pivots = self.target_target, scatter, scatter
        if scatter.ndim == 3:
            root, faults = torch.linalg.cholesky_ex(scatter)
            squares = root.square() * (faults == 0)[:, None, None]
            whole, own, pivots = (m.diagonal(dim1=1, dim2=2) for m in (whole, scatter, squares))
        least = _ROUNDING * own + (8 * precision) ** 2 * (whole + self.target.square())
        return ~(pivots > least).all(1)

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        """left·rightᵀ, shaped like `target_target`."""
        return left @ right.mT if self.target_target.ndim == 3 else (left * right).sum(-1)


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return left[:, :, None] * right[:, None]


def _shares(weights: Tensor, totals: Tensor) -> Tensor:
    return weights / torch.where(totals > 0, totals, 1.0)
