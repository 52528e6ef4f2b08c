"""Entropies of finite and observed variables, counted over the rows and branches at hand."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pdgl.engines.variational.evaluation.values import aligned


def codes(value: Tensor) -> Tensor:
    """A number for each entry of [draw, row, 1, *shape], the same for equal values."""
    if not value.is_floating_point():
        return value
    rows = value.detach().flatten(0, 2).reshape(len(value) * value.shape[1], -1)
    # Values that differ nearly always differ in a few of their entries, which are quicker to sort.
    probe = rows[:, :: max(1, rows.shape[1] // 8)].amax(1) if rows.shape[1] > 1 else rows[:, 0]
    distinct, found = probe.unique(return_inverse=True)
    if rows.shape[1] > 1 and len(distinct) < len(rows):
        found = rows.unique(return_inverse=True, dim=0)[1]
    return found.reshape(value.shape[:3])


def joint_codes(values: Sequence[Tensor]) -> Tensor:
    """Codes from 0 up, the same where all the `values` are."""
    first, *rest = aligned(*map(codes, values))
    found = first.unique(return_inverse=True)[1]
    for more in rest:
        found = (found * (more.max() + 1) + more).unique(return_inverse=True)[1]
    return found


def surprise(targets: Sequence[Tensor], given: Sequence[Tensor], mass: Tensor) -> Tensor:
    """−log μ(targets | given) at each [draw, row, 1], where μ puts `mass` on each.

    It carries no gradient: the entropy's is that of the mass, since μ sums to 1.
    """
    mass = mass.detach()
    if not given:
        return -_log_mass(joint_codes(targets), mass)
    groups = joint_codes(given)
    if groups.max() + 1 == mass.numel():
        return torch.zeros_like(mass)
    return _log_mass(groups, mass) - _log_mass(joint_codes([groups, *targets]), mass)


def _log_mass(groups: Tensor, mass: Tensor) -> Tensor:
    groups, mass = torch.broadcast_tensors(*aligned(groups, mass))
    totals = mass.new_zeros(int(groups.max()) + 1).index_add_(0, groups.flatten(), mass.flatten())
    return totals.clamp(min=torch.finfo(mass.dtype).tiny).log()[groups]
