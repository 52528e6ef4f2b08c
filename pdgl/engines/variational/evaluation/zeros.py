"""Log-probabilities that are −inf at an impossible value, where torch clamps a probability of 0."""

import math

import torch
from torch import Tensor
from torch import distributions as dist
from torch.nn.functional import logsigmoid


def log_keeping_zeros(values: Tensor) -> Tensor:
    """log(values), whose gradient at a zero is 0 instead of NaN."""
    positive = values != 0
    return torch.where(positive, torch.where(positive, values, 1.0).log(), -math.inf)


def log_by_state(distribution: dist.Distribution, count: int, like: Tensor) -> Tensor:
    """The log-probabilities of the positions 0 … count − 1, along a last axis. A Categorical or a
    Bernoulli gives as many as it has."""
    if not isinstance(distribution, dist.Categorical | dist.Bernoulli):
        positions = torch.arange(count).to(like).reshape(-1, *[1] * len(distribution.batch_shape))
        return exact_log_prob(distribution, positions).movedim(0, -1)
    stated, is_pair = distribution._param, isinstance(distribution, dist.Bernoulli)
    if stated is vars(distribution).get("probs"):
        return log_keeping_zeros(torch.stack([1 - stated, stated], -1) if is_pair else stated)
    return logsigmoid(torch.stack([-stated, stated], -1)) if is_pair else stated


def exact_log_prob(distribution: dist.Distribution, value: Tensor) -> Tensor:
    """`distribution.log_prob(value)`, with each stated zero kept.

    In less than float64 a probability of 1 may be a rounded sigmoid, so its complement stays as
    torch has it.
    """
    log, base = distribution.log_prob(value), distribution
    while isinstance(base, dist.Independent):
        base = base.base_dist
    own = vars(getattr(base, "_categorical", base))
    if (probs := own.get("probs")) is None or own.get("_param", probs) is not probs:
        return log
    if isinstance(base, dist.Categorical):
        impossible = (probs == 0) & (value[..., None] == torch.arange(probs.shape[-1]).to(value))
    elif isinstance(base, dist.OneHotCategorical | dist.Multinomial):
        impossible = (probs == 0) & (value > 0)
    elif (counts := _successes_and_failures(base, value)) is not None:
        impossible = (probs == 0) & (counts[0] > 0)
        if probs.dtype is torch.float64:
            impossible = impossible | ((probs == 1) & (counts[1] > 0))
    else:
        return log
    return log.masked_fill(impossible[..., None].flatten(log.ndim).any(-1), -math.inf)


def _successes_and_failures(base: dist.Distribution, value: Tensor) -> tuple[Tensor, Tensor] | None:
    if isinstance(base, dist.Bernoulli):
        return value, 1 - value
    if isinstance(base, dist.Binomial):
        return value, base.total_count - value
    if isinstance(base, dist.NegativeBinomial):
        return value, base.total_count
    return (torch.ones_like(value), value) if isinstance(base, dist.Geometric) else None
