"""A cpd at given values of its sources."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import (
    Distribution,
    MultivariateNormal,
    ReshapeTransform,
    TransformedDistribution,
)

from pdgl.engines.variational.evaluation.calls import Call
from pdgl.engines.variational.evaluation.heads import Continuous, Finite, Head, at_states
from pdgl.engines.variational.evaluation.values import (
    Window,
    aligned,
    batch_of,
    filled,
    like_or_double,
)
from pdgl.engines.variational.evaluation.zeros import log_keeping_zeros
from pdgl.ir import Computed, Deterministic, Error, Potential, Space, Variable
from pdgl.ir.errors import listed

_LONGEST_CAUSE = 400


@dataclass
class Joint:
    """log p(targets), indexed [draw, row, member, *the targets' states]."""

    log: Tensor

    def log_prob(self, targets: Sequence[Tensor]) -> Tensor:
        log = self.log
        for states in targets:
            log = at_states(log, states)
        return log

    def head(self, earlier: Sequence[Tensor]) -> Head:
        """The next target's distribution, given the `earlier` ones."""
        log = self.log_prob(earlier)
        if log.ndim > 4:
            log = log_keeping_zeros(log.exp().flatten(4).sum(4))
        if earlier:  # Any distribution will do after states that cannot happen.
            log = torch.where(log.amax(-1, True) > -math.inf, log, 0.0).log_softmax(-1)
        return Finite(log)


@dataclass
class Product:
    """Targets that are independent given the sources."""

    heads: list[Head]

    def log_prob(self, targets: Sequence[Tensor]) -> Tensor:
        heads: list[Any] = self.heads
        first, *rest = aligned(*(h.log_prob(t) for h, t in zip(heads, targets, strict=True)))
        return sum(rest, first)

    def head(self, earlier: Sequence[Tensor]) -> Head:
        return self.heads[len(earlier)]


@dataclass
class Concatenated:
    """One distribution over the entries of several real targets, laid end to end."""

    whole: Continuous
    shapes: list[tuple[int, ...]]

    def log_prob(self, targets: Sequence[Tensor]) -> Tensor:
        return self.whole.log_prob(end_to_end(targets))

    def head(self, earlier: Sequence[Tensor]) -> Head:
        """With L the Cholesky factor: N(loc₂ + L₂₁·L₁₁⁻¹·(earlier − loc₁), L₂₂·L₂₂ᵀ)."""
        whole, shape, window = self.whole, self.shapes[len(earlier)], self.whole.window
        if not isinstance(joint := whole.distribution, MultivariateNormal):
            raise TypeError("a hard arc with several real targets needs a distribution for each")
        start = sum(map(math.prod, self.shapes[: len(earlier)]))
        before, own = slice(start), slice(start, start + math.prod(shape))
        loc, root = joint.loc.reshape(*whole.batch, -1), joint.scale_tril
        root = root.reshape(*whole.batch, *root.shape[-2:])
        if window:
            loc, root = window.narrowed(loc), window.narrowed(root)
        mean = loc[..., own]
        if earlier:
            given, loc, root, mean = aligned(end_to_end(earlier), loc, root, mean)
            gap = (given - loc[..., before])[..., None].to(root)
            noise = torch.linalg.solve_triangular(root[..., before, before], gap, upper=False)
            mean = mean + (root[..., own, before] @ noise)[..., 0]
        flat = MultivariateNormal(mean, scale_tril=root[..., own, own])
        found = TransformedDistribution(flat, ReshapeTransform(flat.event_shape, torch.Size(shape)))
        return Continuous(found, batch_of([mean]), batch_of([mean]), shape)


Law = Joint | Product | Concatenated


def end_to_end(values: Sequence[Tensor]) -> Tensor:
    batch = batch_of(values)
    return torch.cat([filled(value, batch).reshape(*batch, -1) for value in values], 3)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Name the arc in any error from its function or its distribution."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        cause = str(error).split(", but found invalid values")[0][:_LONGEST_CAUSE]
        if "within the support" in cause:
            cause += ". Check the data; if the variable is hidden, give it that `support`"
        raise Error(f"{name} failed with {type(error).__name__}: {cause.rstrip('.')}.") from error


def table_law(log: Tensor, slots: Tensor, sources: Sequence[Tensor]) -> Joint:
    """`log` is indexed [slot, *sources, *targets]."""
    return Joint(log[(slots.reshape(1, 1, -1), *aligned(*sources))])


def law_of(
    cpd: Computed,
    name: str,
    targets: Sequence[Variable],
    sources: Sequence[Tensor],
    like: Tensor,
    window: Window | None = None,
) -> Law:
    """Call the function of a density or a deterministic cpd."""
    call = Call(cpd, name, sources, like, window)
    result = call.result
    if isinstance(result, Tensor) and not isinstance(cpd, Deterministic):
        return Joint(call.logits(result, targets))
    shapes = [target.space.shape for target in targets if target.space]
    if isinstance(result, Distribution) and len(shapes) == len(targets) > 1:
        entries = Variable.real(
            listed(t.name for t in targets), Space((sum(map(math.prod, shapes)),))
        )
        whole = call.uncertain(result, entries)
        assert isinstance(whole, Continuous)
        return Concatenated(whole, shapes)
    items = result if isinstance(result, tuple | list) else [result]
    if len(items) != len(targets):
        raise Error(
            f"{name} has {len(targets)} targets, but returned {len(items)} results. "
            "Return a tuple with one for each target."
        )
    read = call.certain if isinstance(cpd, Deterministic) else call.uncertain
    return Product([read(item, target) for item, target in zip(items, targets, strict=True)])


def log_potential(
    cpd: Computed, name: str, scope: Sequence[Tensor], like: Tensor, window: Window | None = None
) -> Tensor:
    call = Call(cpd, name, scope, like, window)
    return call.tensor(call.result, (), "a log potential")


def log_probability(
    cpd: Computed,
    name: str,
    variables: Sequence[Variable],
    sources: Sequence[Tensor],
    targets: Sequence[Tensor],
    like: Tensor | None,
) -> Tensor:
    """log p(targets | sources), or the log potential. `variables` are the sources, then targets."""
    like = like_or_double(like)
    with blaming(name):
        if isinstance(cpd, Potential):
            return log_potential(cpd, name, [*sources, *targets], like)
        if isinstance(cpd, Deterministic):
            raise Error(f"{name} is deterministic, so it has no density.")
        return law_of(cpd, name, variables[len(sources) :], sources, like).log_prob(targets)
