"""A real variable's marginal as a few numbers."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from pdgl.engines.seeds import seeded

QUANTILES = 0.05, 0.5, 0.95

_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 2**17, 256, 2**24


def summary(marginal: Distribution, seed: int) -> dict[str, Any]:
    """`mean`, `std` and for a scalar `quantiles`: in closed form, or else from draws."""
    while isinstance(marginal, Independent):
        marginal = marginal.base_dist
    shape = marginal.batch_shape + marginal.event_shape
    count = min(_MOST_DRAWS, max(_FEWEST_DRAWS, _MOST_NUMBERS // shape.numel()))
    levels = torch.tensor(QUANTILES, dtype=torch.float64)

    @cache
    def draws() -> Tensor:
        with seeded(seed):
            return marginal.sample(torch.Size([count])).double()

    with torch.no_grad():
        try:
            mean, std = marginal.mean, marginal.variance.sqrt()
        except NotImplementedError:
            mean, std = draws().mean(0), draws().std(0)
        found: dict[str, Any] = {"mean": mean.tolist(), "std": std.tolist()}
        if not shape:
            try:
                values = marginal.icdf(levels)
            except NotImplementedError:
                values = draws().quantile(levels, interpolation="nearest")
            found["quantiles"] = dict(zip(map(str, QUANTILES), values.tolist(), strict=True))
    return found
