"""The distribution of one variable, at given values of its sources.

Values and results are indexed [draw, row, member, …], as in `values`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.distributions import Distribution, ExponentialFamily, Independent, kl, kl_divergence

from pdgl.engines.variational.evaluation.values import Batch, Window, aligned, batch_of, filled
from pdgl.engines.variational.evaluation.zeros import exact_log_prob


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
        return -(self.log.exp() * self.log.masked_fill(self.log == -math.inf, 0)).sum(-1)

    def draw(self, batch: Batch) -> Tensor:
        log = self.log.detach()
        probs = (log if batch_of([log]) == (1, 1, 1) else filled(log, batch)).exp().flatten(0, 2)
        return torch.multinomial(probs, math.prod(batch) // len(probs), True).reshape(batch)


@dataclass
class Continuous:
    """A distribution of shape [*lead, *shape], where `lead` is `batch`, perhaps flattened."""

    distribution: Distribution
    batch: Batch
    lead: tuple[int, ...]
    shape: tuple[int, ...]
    window: Window | None = None
    """The members that are wanted, where the distribution has all of a family's."""
    has_gaps: bool = False
    """Whether a value may be NaN, for a missing number, which has the log-probability 0."""

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob = partial(exact_log_prob, self.distribution)
        if not self.has_gaps:
            return self._at(value, log_prob)
        missing, stand_in = value.isnan(), value.detach().nanmedian(1, True).values.nan_to_num(1.0)
        log = self._at(torch.where(missing, stand_in, value), log_prob)
        log, missing = aligned(log, missing.reshape(missing.shape[:3]))
        return torch.where(missing, 0.0, log)

    def score(self, value: Tensor) -> Tensor:
        """The function whose gradient is the score of a draw, as Pyro defines it."""
        parts = getattr(self.distribution, "score_parts", None)
        return self._at(value, lambda x: parts(x).score_function) if parts else self.log_prob(value)

    def _at(self, value: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        value = self.window.widened(value) if self.window else value
        full = self._widened(batch_of([value]))
        value = filled(value, full)
        if not self.lead:  # It broadcasts, and every reshape costs a node of the graph.
            return self._summed(function(value), full)
        if self._is_interleaved(full):
            split = [n for pair in zip(self._repeats(full), self.batch, strict=True) for n in pair]
            value = value.reshape(*split, *self.shape).movedim((2, 4), (1, 2))
        repeats = () if full == self.batch else (math.prod(self._repeats(full)),)
        return self._summed(function(_reshaped(value, repeats + self.lead + self.shape)), full)

    @property
    def is_point(self) -> bool:
        return type(_elementwise(self.distribution)).__name__ == "Delta"

    def entropy(self) -> Tensor | None:
        """None where there is no closed form."""
        if type(_elementwise(self.distribution)).entropy is ExponentialFamily.entropy:
            return None  # As with its KL, torch's general form has no gradient.
        with suppress(NotImplementedError):
            return self._summed(self.distribution.entropy(), self.batch)
        return None

    def divergence(self, other: "Continuous") -> Tensor | None:
        """KL(self ‖ other), or None where there is no closed form."""
        q, p = (_elementwise(head.distribution) for head in (self, other))
        lines_up = other.batch == (1, 1, 1) or (other.batch, other.lead) == (self.batch, self.lead)
        whole = self.window is None and other.window is None
        # Pyro's KL from a Delta leaves out its log-density.
        if (
            whole
            and lines_up
            and q.event_shape == p.event_shape
            and not self.is_point
            and _has_kl(q, p)
        ):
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

    def _is_interleaved(self, full: Batch) -> bool:
        """Whether the repeats of the batch lie in any other way than one after another."""
        return self.batch != (1, 1, 1) and full[1:] != self.batch[1:]

    def _summed(self, terms: Tensor, full: Batch) -> Tensor:
        """Sum over whatever axes of the variable `terms` still has."""
        if terms.numel() > (count := math.prod(full)):
            lead = (count,) if self._is_interleaved(full) else full
            terms = _reshaped(terms, (*lead, terms.numel() // count)).sum(-1)
        return self._unfolded(terms, full, ())

    def _unfolded(self, value: Tensor, full: Batch, shape: tuple[int, ...]) -> Tensor:
        """From [repeat, *lead, *shape] to [*full, *shape]."""
        if self._is_interleaved(full):
            value = value.reshape(*self._repeats(full), *self.batch, *shape)
            value = value.movedim((1, 2), (2, 4))
        value = _reshaped(value, full + shape)
        return self.window.narrowed(value) if self.window else value


Head = Certain | Finite | Continuous


def at_states(log: Tensor, states: Tensor) -> Tensor:
    """log[draw, row, member, state, …] at the given states."""
    log, states = aligned(log, states)
    index = states.reshape(*states.shape, *[1] * (log.ndim - 3))
    lines_up = log.ndim == 4 and log.shape[:3] == states.shape
    return (log.gather(3, index) if lines_up else log.take_along_dim(index, 3)).squeeze(3)


def _reshaped(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    return value if value.shape == shape else value.reshape(shape)


def _has_kl(q: Distribution, p: Distribution) -> bool:
    """Torch's general form for an exponential family detaches the first one's parameters."""
    kinds = type(q), type(p)
    form = kl._KL_MEMOIZE[kinds] if kinds in kl._KL_MEMOIZE else kl._dispatch_kl(*kinds)
    return form is not kl._kl_expfamily_expfamily


def _elementwise(distribution: Distribution) -> Distribution:
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    return distribution
