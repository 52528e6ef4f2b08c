"""A cpd at given values of its sources. Whatever a user's function returns is checked here."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    MultivariateNormal,
    ReshapeTransform,
    TransformedDistribution,
)

from pdgl.engines.variational.heads import Certain, Continuous, Finite, Head, at_states
from pdgl.engines.variational.values import Batch, Window, aligned, batch_of, filled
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
        return self.whole.log_prob(_end_to_end(targets))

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
            given, loc, root, mean = aligned(_end_to_end(earlier), loc, root, mean)
            gap = (given - loc[..., before])[..., None].to(root)
            noise = torch.linalg.solve_triangular(root[..., before, before], gap, upper=False)
            mean = mean + (root[..., own, before] @ noise)[..., 0]
        flat = MultivariateNormal(mean, scale_tril=root[..., own, own])
        found = TransformedDistribution(flat, ReshapeTransform(flat.event_shape, torch.Size(shape)))
        return Continuous(found, batch_of([mean]), batch_of([mean]), shape)


Law = Joint | Product | Concatenated


def _end_to_end(values: Sequence[Tensor]) -> Tensor:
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
    call = _Call(cpd, name, sources, like, window)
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
    call = _Call(cpd, name, scope, like, window)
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
    like = torch.zeros((), dtype=torch.float64) if like is None else like
    with blaming(name):
        if isinstance(cpd, Potential):
            return log_potential(cpd, name, [*sources, *targets], like)
        if isinstance(cpd, Deterministic):
            raise Error(f"{name} is deterministic, so it has no density.")
        return law_of(cpd, name, variables[len(sources) :], sources, like).log_prob(targets)


def log_keeping_zeros(values: Tensor) -> Tensor:
    """log(values), whose gradient at a zero is 0 instead of NaN."""
    positive = values != 0
    return torch.where(positive, torch.where(positive, values, 1.0).log(), -math.inf)


class _Call:
    """One call of a function, and the reading of its result."""

    def __init__(
        self,
        cpd: Computed,
        name: str,
        values: Sequence[Tensor],
        like: Tensor,
        window: Window | None,
    ) -> None:
        self.name, self.flat, self.like, self.has_sources = name, cpd.flat, like, bool(values)
        self.window, values = window, [window.widened(v) for v in values] if window else values
        self.batch = batch = batch_of(values)
        if cpd.flat:
            values = [filled(v, batch).reshape(-1, *v.shape[3:]) for v in values]
            values = [v.to(like.dtype) if v.is_floating_point() else v for v in values]
        self.result = cpd.function(*(values if cpd.flat else aligned(*values)))

    def certain(self, result: Any, target: Variable) -> Head:
        if target.space:
            value = self.tensor(result, target.space.shape, f"a value of {target.name}")
            return Certain(value if value.is_floating_point() else value.to(self.like))
        states = self.tensor(result, (), f"a state of {target.name}")
        if ((states != states.long()) | (states < 0) | (states.long() >= len(target.states))).any():
            raise Error(
                f"{self.name} must return a state of {target.name} by its position: a whole number "
                f"from 0 to {len(target.states) - 1}."
            )
        return Certain(states.long())

    def uncertain(self, result: Any, target: Variable) -> Head:
        if isinstance(result, Tensor):
            return Finite(self.logits(result, [target]))
        if not isinstance(result, Distribution):
            raise Error(
                f"{self.name} must return a torch or Pyro distribution for {target.name}, "
                f"not {type(result).__name__}."
            )
        if not target.space:
            return Finite(self._by_state(result, target))
        shape, found = target.space.shape, (*result.batch_shape, *result.event_shape)
        if shape and not found:
            result, found = result.expand(shape), shape
        batch, lead = self._lead(found, shape, f"a distribution over {target.name}")
        if len(result.event_shape) > len(shape):
            raise Error(
                f"{self.name} returned a distribution whose event, of shape "
                f"{tuple(result.event_shape)}, takes in the batch. Leave that axis out of to_event."
            )
        return Continuous(result, batch, lead, shape, self.window if batch[2] > 1 else None)

    def logits(self, result: Tensor, targets: Sequence[Variable]) -> Tensor:
        if real := [target.name for target in targets if target.space]:
            raise Error(
                f"{self.name} returned a tensor for the real variable {real[0]}. Return a "
                "distribution, such as Normal(mean, 1), or use `deterministic`."
            )
        sizes = tuple(len(target.states) for target in targets)
        logits = self.tensor(result, sizes, f"logits for {', '.join(t.name for t in targets)}")
        if len(sizes) == 1:
            return logits.log_softmax(3)
        return logits.flatten(3).log_softmax(3).reshape(logits.shape)

    def tensor(self, result: Any, shape: tuple[int, ...], what: str) -> Tensor:
        if isinstance(result, int | float):
            result = self.like.new_tensor(result)
        if not isinstance(result, Tensor):
            raise Error(f"{self.name} must return {what} as a tensor, not {type(result).__name__}.")
        result = result.reshape(self._lead(tuple(result.shape), shape, what)[0] + shape)
        return self.window.narrowed(result) if self.window else result

    def _by_state(self, result: Any, target: Variable) -> Tensor:
        """The log-probabilities of a distribution over the positions of a variable's states."""
        count, what = len(target.states), f"a distribution over the states of {target.name}"
        if isinstance(result, Categorical | Bernoulli):
            # Torch's logits turn a probability of 0 into a small one.
            from_probs = result._param is vars(result).get("probs")
            if isinstance(result, Categorical):
                log = log_keeping_zeros(result.probs) if from_probs else result.logits
            elif from_probs:
                log = log_keeping_zeros(torch.stack([1 - result.probs, result.probs], -1))
            else:
                log = torch.nn.functional.logsigmoid(
                    torch.stack([-result.logits, result.logits], -1)
                )
            return self.tensor(log, (count,), what)
        if result.event_shape or not result.support.is_discrete:
            raise Error(f"{self.name} must return {what}, such as a Categorical, not {result}.")
        states = torch.arange(count).to(self.like).reshape(-1, *[1] * len(result.batch_shape))
        log = self.tensor(result.log_prob(states).movedim(0, -1), (count,), what)
        if (log.logsumexp(3).abs() > 1e-4).any():
            raise Error(f"{self.name} puts mass beyond the {count} states of {target.name}.")
        return log

    def _lead(
        self, found: tuple[int, ...], shape: tuple[int, ...], what: str
    ) -> tuple[Batch, tuple[int, ...]]:
        """The batch of a result of shape `found`, and the axes that hold it."""
        lead, count = found[: max(0, len(found) - len(shape))], math.prod(self.batch)
        if found[len(lead) :] == shape:
            if not self.flat and len(lead) <= 3:
                draws, rows, members = (1,) * (3 - len(lead)) + lead
                return (draws, rows, members), lead
            if lead == (count,) and self.has_sources:
                return self.batch, lead
            if not lead and not (self.has_sources and shape[:1] == (count,)):
                return (1, 1, 1), lead
        wanted = (count, *shape) if self.has_sources and self.flat else shape
        raise Error(
            f"{self.name} returned {what} of shape {found}, but it must have the shape {wanted}"
            + (f", for a batch of {count}" if self.has_sources and self.flat else "")
            + ". Nothing is broadcast: reshape the result, or change the variable's shape."
        )
