"""A real variable's marginal as a few numbers."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

QUANTILES = 0.05, 0.5, 0.95

_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 2**17, 256, 2**24


def summary(marginal: Distribution, seed: int) -> dict[str, Any]:
    """`mean`, `std` and for a scalar `quantiles`: in closed form, or else from draws."""
    while isinstance(marginal, Independent):
        marginal = marginal.base_dist
    shape = marginal.batch_shape + marginal.event_shape
    count = min(_MOST_DRAWS, max(_FEWEST_DRAWS, _MOST_NUMBERS // shape.numel()))
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        draws = marginal.sample(torch.Size([count])).double()
        mean, std = draws.mean(0), draws.std(0)
        with suppress(NotImplementedError):
            mean, std = marginal.mean, marginal.variance.sqrt()
        found: dict[str, Any] = {"mean": mean.tolist(), "std": std.tolist()}
        if not shape:
            values = _quantiles(marginal, draws).tolist()
            found["quantiles"] = dict(zip(map(str, QUANTILES), values, strict=True))
    return found


def _quantiles(marginal: Distribution, draws: Tensor) -> Tensor:
    levels = draws.new_tensor(QUANTILES)
    try:
        return marginal.icdf(levels)
    except NotImplementedError:
        return draws.quantile(levels, interpolation="nearest")
