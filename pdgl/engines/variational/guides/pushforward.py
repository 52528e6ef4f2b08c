"""A transformed distribution that has a mean and a variance."""

from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import TransformedDistribution

from pdgl.engines.seeds import seeded

_MOST_DRAWS, _MOST_NUMBERS = 2**16, 2**24


class Pushforward(TransformedDistribution):
    """Its moments are those of a fixed set of draws."""

    @property
    def mean(self) -> Tensor:
        return self._moments[1]

    @property
    def variance(self) -> Tensor:
        return self._moments[0]

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        size = (self.batch_shape + self.event_shape).numel()
        with seeded(0):
            return torch.var_mean(self.sample((min(_MOST_DRAWS, 2 + _MOST_NUMBERS // size),)), 0)
