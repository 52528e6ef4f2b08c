"""The distributions of sites: taking them apart, and giving them an axis for the draws."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pyro.distributions import MaskedDistribution
from pyro.distributions.util import scale_and_mask
from torch import Tensor
from torch import distributions as td
from torch.distributions import Distribution, constraints

from pdgl.pyro.draws import OverDraws
from pdgl.pyro.tape import Blueprint, Ref, fill, refs_in

_STACKABLE = (
    *(td.Bernoulli, td.Beta, td.Binomial, td.Categorical, td.Cauchy, td.Dirichlet, td.Exponential),
    *(td.Gamma, td.Geometric, td.HalfCauchy, td.HalfNormal, td.Independent, td.Laplace),
    *(td.MultivariateNormal, td.NegativeBinomial, td.Normal, td.OneHotCategorical, td.Poisson),
    *(td.StudentT, td.TransformedDistribution, td.Uniform),
)
"""Each tensor that one of these holds starts with the batch shape, or is `_unbroadcasted_`."""


def bare(distribution: Any) -> Any:
    """The distribution without `to_event` and `mask`, which change no draw."""
    while isinstance(distribution, td.Independent | MaskedDistribution):
        distribution = distribution.base_dist
    return distribution


def example(distribution: Any) -> Tensor:
    """A draw, from a copy: drawing may leave cached tensors that no tape has seen."""
    try:
        return _copied(distribution).sample()
    except NotImplementedError:  # An improper prior.
        return torch.zeros(distribution.batch_shape + distribution.event_shape)


def _copied(part: Any) -> Any:
    if not isinstance(part, Distribution):
        return part
    made = object.__new__(type(part))
    vars(made).update({name: _copied(inner) for name, inner in vars(part).items()})
    return made


def has_mask(distribution: Any) -> bool:
    while isinstance(distribution, td.Independent):
        distribution = distribution.base_dist
    return isinstance(distribution, MaskedDistribution)


def states_of(distribution: Any) -> Tensor | None:
    """The values that one entry can take, along a first axis, if they are finitely many."""
    try:
        values = distribution.enumerate_support(expand=False)
    except NotImplementedError:
        return None
    return values.reshape(len(values), *distribution.event_shape).detach().clone()


def logits(distribution: Any, states: Tensor) -> Tensor:
    """The log-probability of each of the `states`, along a last axis."""
    if isinstance(distribution, td.Categorical):
        return distribution.logits
    shape = (len(states), *[1] * len(distribution.batch_shape), *distribution.event_shape)
    return distribution.log_prob(states.reshape(shape)).movedim(0, -1)


def log_weight(distribution: Any, value: Tensor, mask: Any, scale: Any = 1.0) -> Tensor:
    """scale · mask · log p(value), for each entry of the batch."""
    return scale_and_mask(distribution.log_prob(value), scale, mask)


def is_stackable(template: Any) -> bool:
    """Whether `stacked` can build it."""
    if not (type(template) is Blueprint and issubclass(template.kind, Distribution)):
        return type(template) is Ref or not refs_in(template)
    return (
        issubclass(template.kind, _STACKABLE)
        and template.kind.__module__.startswith(("torch.", "pyro.distributions.torch"))
        and all(map(is_stackable, template.attributes.values()))
    )


def stacked(template: Blueprint, tensors: Mapping[Ref, Tensor], lead: tuple[int, ...]) -> Any:
    """The distribution whose batch starts with `lead`, from tensors with an axis for the draws."""
    made: Any = object.__new__(template.kind)
    batch = template.attributes["_batch_shape"]
    for name, part in template.attributes.items():
        if type(part) is Ref:
            shape = tensors[part].shape[1:]
            if (whole := name.removeprefix("_unbroadcasted_")) != name:
                rank = len(batch) + (2 if whole == "scale_tril" else 0)
                shape = torch.Size([1] * (rank - len(shape))) + shape
            vars(made)[name] = tensors[part].reshape(lead + shape)
        else:
            vars(made)[name] = stacked(part, tensors, lead) if refs_in(part) else fill(part, {})
    made._batch_shape = torch.Size(lead) + batch
    return made


class PerDraw(Distribution):
    """Like `stacked`, for a distribution of any class: it is built anew for each draw."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(
        self, template: Blueprint, tensors: Mapping[Ref, Tensor], lead: tuple[int, ...]
    ) -> None:
        self._template, self._tensors, self._lead = template, tensors, torch.Size(lead)
        first = self._at(*(tensor[0] for tensor in tensors.values()))
        self.has_rsample = first.has_rsample
        super().__init__(self._lead, first.batch_shape + first.event_shape, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "PerDraw":
        tensors = {
            ref: tensor.unflatten(0, self._lead).expand(*batch_shape, *tensor.shape[1:])
            for ref, tensor in self._tensors.items()
        }
        flat = {ref: tensor.flatten(0, len(batch_shape) - 1) for ref, tensor in tensors.items()}
        return PerDraw(self._template, flat, tuple(batch_shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        each = map(self._at, *self._tensors.values())
        draws = [(d.rsample if d.has_rsample else d.sample)(torch.Size(sample_shape)) for d in each]
        return torch.stack(draws, len(sample_shape)).unflatten(len(sample_shape), self._lead)

    def log_prob(self, value: Tensor) -> Tensor:
        lead = torch.broadcast_shapes(value.shape[: value.ndim - len(self.event_shape)], self._lead)
        values = value.expand(lead + self.event_shape).reshape(math.prod(lead), *self.event_shape)
        total = OverDraws()(
            lambda value, *tensors: self._at(*tensors).log_prob(value).sum(),
            [values, *self.expand(lead)._tensors.values()],
        )
        return total.reshape(lead)

    def _at(self, *tensors: Tensor) -> Any:
        return fill(self._template, dict(zip(self._tensors, tensors, strict=True)))


class Subsample(Distribution):
    """`count` distinct places among `size`, as Pyro draws them, with one shuffle for as many draws
    as it can serve. Its log-probability is taken for 0: under α = 1 it would cancel."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real
    has_rsample = True

    def __init__(self, size: int, count: int, like: Tensor, batch_shape: Any = ()) -> None:
        self.size, self.like = size, like
        super().__init__(torch.Size(batch_shape), torch.Size([count]), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Subsample":
        return Subsample(self.size, self.event_shape[0], self.like, batch_shape)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(torch.Size(sample_shape))
        usable = min(shape.numel(), self.size - self.size % shape[-1])
        shuffles = [
            torch.randperm(self.size, device=self.like.device)[:usable]
            for _ in range(math.ceil(shape.numel() / usable))
        ]
        return torch.cat(shuffles)[: shape.numel()].reshape(shape).to(self.like)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.like.new_zeros(value.shape[:-1])
