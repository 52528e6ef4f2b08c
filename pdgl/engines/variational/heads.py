"""The distribution of one variable, at given values of its sources.

Values and results are indexed [draw, row, member, …], as in `values`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, kl_divergence

from pdgl.engines.variational.values import Batch, Window, aligned, batch_of, filled


@dataclass
class Certain:
    """A point mass."""

    value: Tensor


@dataclass
class Finite:
    """Log-probabilities, with a last axis for the states."""

    log: Tensor

    def log_prob(self, states: Tensor) -> Tensor:
        return at_states(self.log, states)

    score = log_prob

    def entropy(self) -> Tensor:
        return -(self.log.exp() * self.log.clamp(min=torch.finfo(self.log.dtype).min)).sum(-1)

    def draw(self, batch: Batch) -> Tensor:
        probs = filled(self.log.detach(), batch).exp()
        return torch.multinomial(probs.reshape(-1, probs.shape[-1]), 1, True).reshape(batch)


@dataclass
class Continuous:
    """A distribution of shape [*lead, *shape], where `lead` is `batch`, perhaps flattened."""

    distribution: Distribution
    batch: Batch
    lead: tuple[int, ...]
    shape: tuple[int, ...]
    window: Window | None = None
    """The members that are wanted, where the distribution has all of a family's."""

    def log_prob(self, value: Tensor) -> Tensor:
        return self._at(value, self.distribution.log_prob)

    def score(self, value: Tensor) -> Tensor:
        """The function whose gradient is the score of a draw, as Pyro defines it."""
        parts = getattr(self.distribution, "score_parts", None)
        return self._at(value, lambda x: parts(x).score_function) if parts else self.log_prob(value)

    def _at(self, value: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        value = self.window.widened(value) if self.window else value
        full = self._widened(batch_of([value]))
        value = filled(value, full)
        if full != self.batch:
            split = [n for pair in zip(self._repeats(full), self.batch, strict=True) for n in pair]
            value = value.reshape(*split, *self.shape).movedim((2, 4), (1, 2))
            value = value.reshape(-1, *self.lead, *self.shape)
        else:
            value = value.reshape(self.lead + self.shape)
        return self._summed(function(value), full)

    def entropy(self) -> Tensor | None:
        """None where there is no closed form."""
        with suppress(NotImplementedError):
            return self._summed(self.distribution.entropy(), self.batch)
        return None

    def divergence(self, other: "Continuous") -> Tensor | None:
        """KL(self ‖ other), or None where there is no closed form."""
        q, p = (_elementwise(head.distribution) for head in (self, other))
        lines_up = other.batch == (1, 1, 1) or (other.batch, other.lead) == (self.batch, self.lead)
        is_point = type(q).__name__ == "Delta"  # Pyro's KL for it leaves out its log-density.
        whole = self.window is None and other.window is None
        if whole and lines_up and q.event_shape == p.event_shape and not is_point:
            with suppress(NotImplementedError):
                return self._summed(kl_divergence(q, p), self.batch)
        return None

    def draw(self, batch: Batch) -> Tensor:
        full, source = self._widened(batch), self.distribution
        count = () if full == self.batch else (math.prod(self._repeats(full)),)
        value = source.rsample(count) if source.has_rsample else source.sample(count)
        return self._unfolded(value, full, self.shape)

    def _widened(self, batch: Batch) -> Batch:
        draws, rows, members = map(max, batch, self.batch)
        return draws, rows, members

    def _repeats(self, full: Batch) -> list[int]:
        return [whole // own for whole, own in zip(full, self.batch, strict=True)]

    def _summed(self, terms: Tensor, full: Batch) -> Tensor:
        """Sum over whatever axes of the variable `terms` still has."""
        if terms.numel() > (count := math.prod(full)):
            terms = terms.reshape(count, -1).sum(1)
        return self._unfolded(terms, full, ())

    def _unfolded(self, value: Tensor, full: Batch, shape: tuple[int, ...]) -> Tensor:
        """From [repeat, *lead, *shape] to [*full, *shape]."""
        if full != self.batch:
            value = value.reshape(*self._repeats(full), *self.batch, *shape)
            value = value.movedim((1, 2), (2, 4))
        value = value.reshape(full + shape)
        return self.window.narrowed(value) if self.window else value


Head = Certain | Finite | Continuous


def at_states(log: Tensor, states: Tensor) -> Tensor:
    """log[draw, row, member, state, …] at the given states."""
    log, states = aligned(log, states)
    index = states.reshape(*states.shape, *[1] * (log.ndim - 3))
    return log.take_along_dim(index, 3).squeeze(3)


def _elementwise(distribution: Distribution) -> Distribution:
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    return distribution
