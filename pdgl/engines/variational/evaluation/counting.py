"""Entropies of finite and observed variables, counted over the rows and branches at hand."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from pdgl.engines.variational.evaluation.values import aligned

_MIXER = 0x1E3779B97F4A7C15


def codes(value: Tensor) -> Tensor:
    """A number for each entry of [draw, row, 1, *shape], the same for equal values."""
    if not value.is_floating_point():
        return value
    rows = value.detach().reshape(len(value) * value.shape[1], -1)
    if rows.shape[1] == 1:
        return _ranks(rows[:, 0]).reshape(value.shape[:3])
    ranks, places = _ranks(_hashes(rows)), torch.arange(len(rows), device=rows.device)
    is_plain = not has_torch_function_unary(rows) and ranks.max() == len(rows) - 1
    if is_plain or rows.equal(rows[places.scatter(0, ranks, places)[ranks]]):
        return ranks.reshape(value.shape[:3])
    return rows.unique(return_inverse=True, dim=0)[1].reshape(value.shape[:3])


def joint_codes(values: Sequence[Tensor]) -> Tensor:
    """Codes from 0 up, the same where all the `values` are."""
    found, *rest = aligned(*map(codes, values))
    for more in rest:
        found = _ranks(found * (more.max() + 1) + more)
    return found if rest or values[0].is_floating_point() else _ranks(found)


def surprise(targets: Sequence[Tensor], given: Sequence[Tensor], mass: Tensor) -> Tensor:
    """−log μ(targets | given) at each [draw, row, 1], where μ puts `mass` on each.

    It carries no gradient: the entropy's is that of the mass, since μ sums to 1.
    """
    if any(value.shape[:3] == mass.shape and _tells_apart(value) for value in given):
        return torch.zeros_like(mass)
    mass = mass.detach()
    if not given:
        return -_log_mass(joint_codes(targets), mass)
    groups = joint_codes(given)
    return _log_mass(groups, mass) - _log_mass(joint_codes([groups, *targets]), mass)


def _tells_apart(value: Tensor) -> bool:
    """Whether one number of a real differs throughout, as it most often does. A tape takes no
    such short cut, so that it serves batches with equal rows too."""
    if value.dtype not in (torch.float32, torch.float64) or has_torch_function_unary(value):
        return False
    rows = value.shape[0] * value.shape[1]
    if not value.is_cpu:
        value = value.reshape(rows, -1)[:, value.numel() // rows // 2]
    table = value.numpy(force=True).reshape(rows, -1)
    numbers = np.sort(table[:, table.shape[1] // 2])
    return not np.count_nonzero(numbers[1:] == numbers[:-1])


def _ranks(numbers: Tensor) -> Tensor:
    """The inverse that `unique` gives, by operations that can be compiled."""
    ordered, order = numbers.flatten().sort()
    ranks = (ordered != torch.cat([ordered[:1], ordered[:-1]])).cumsum(0)
    return ranks.scatter(0, order, ranks - ranks[0]).view(numbers.shape)


def _hashes(rows: Tensor) -> Tensor:
    """Equal for equal rows, since whole numbers add up exactly. Adding 0 turns −0 into 0."""
    bits = (rows + 0.0).contiguous().view(torch.int16 if rows.element_size() == 2 else torch.int32)
    mixers = torch.arange(1, bits.shape[1] + 1, device=bits.device) * _MIXER
    return (bits * ((mixers ^ (mixers >> 29)) | 1)).sum(1)


def _log_mass(groups: Tensor, mass: Tensor) -> Tensor:
    groups, mass = torch.broadcast_tensors(*aligned(groups, mass))
    totals = mass.new_zeros(groups.numel()).index_add_(0, groups.flatten(), mass.flatten())
    return totals.clamp(min=torch.finfo(mass.dtype).tiny).log()[groups]
