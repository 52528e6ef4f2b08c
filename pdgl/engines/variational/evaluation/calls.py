"""Calling a user's function. Whatever it returns is checked here."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution, constraints

from pdgl.engines.replay.afresh import afresh
from pdgl.engines.variational.evaluation.heads import Certain, Continuous, Finite, Head
from pdgl.engines.variational.evaluation.values import Batch, Window, aligned, batch_of, filled
from pdgl.engines.variational.evaluation.zeros import log_by_state
from pdgl.ir import Computed, Error, Variable


class Call:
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
        versions = [(value, value._version) for value in values if not value.is_inference()]
        if cpd.flat:
            values = [filled(v, batch).reshape(-1, *v.shape[3:]) for v in values]
            values = [v.to(like.dtype) if v.is_floating_point() else v for v in values]
        self._function, self._values = cpd.function, values if cpd.flat else aligned(*values)
        self.result = afresh("code", cpd.function, *self._values)
        if any(value._version != version for value, version in versions):
            raise Error(
                f"{name} changed its argument in place, and so the value of a variable. Write "
                "x = x + 1 and not x += 1, give its first layer inplace=False, or use x.clone()."
            )

    def _ignores_batch(self) -> bool:
        """Whether the result is the same for one item, and so no sum or mean over the batch."""
        if math.prod(self.batch) == 1:
            return True
        with torch.no_grad():
            alone = _numbers(afresh("code", self._function, *(v[-1:] for v in self._values)))
        found = _numbers(self.result)
        return len(alone) == len(found) and all(map(torch.equal, alone, found))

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
        if result._validate_args and getattr(type(result), "support", None) is constraints.real:
            result = _unchecked(result)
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
            return self.tensor(log_by_state(result, count, self.like), (count,), what)
        if result.event_shape or not result.support.is_discrete:
            raise Error(f"{self.name} must return {what}, such as a Categorical, not {result}.")
        log = self.tensor(log_by_state(result, count, self.like), (count,), what)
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
            if not lead and self._ignores_batch():
                return (1, 1, 1), lead
        wanted = (count, *shape) if self.has_sources and self.flat else shape
        raise Error(
            f"{self.name} returned {what} of shape {found}, but it must have the shape {wanted}"
            + (f", for a batch of {count}" if self.has_sources and self.flat else "")
            + ". Nothing is broadcast: reshape the result, or change the variable's shape."
            + (" A sum needs its axis, as in sum(-1)." if found == shape else "")
        )


def _numbers(result: Any) -> list[Tensor]:
    """The tensors in what a function returned. Of a distribution, its parameters."""
    if isinstance(result, Distribution):
        names = [*result.arg_constraints, "base_dist"]
        given = [vars(result).get(name) for name in names]
        result = getattr(result, "_param", given)  # `probs` or `logits`: the other is made lazily.
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in _numbers(item)]
    return [result] if isinstance(result, Tensor) else []


def _unchecked(distribution: Distribution) -> Distribution:
    """A copy that takes any value. On the whole line, torch would only look for NaN, as we do."""
    copy = object.__new__(type(distribution))
    vars(copy).update(vars(distribution), _validate_args=False)
    return copy
