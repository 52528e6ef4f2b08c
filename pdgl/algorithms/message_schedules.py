"""The orders in which messages are sent, each until they stop changing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pdgl import focus
from pdgl.algorithms.families import Member, Update, in_stages

SCHEDULES = ("flooding", "sequential", "random", "residual")

_ROUNDING = 1e-14


@dataclass
class Sender:
    """For each message, `updates` send it, and `previews` write what it would be to another table.

    A schedule stops after `passes` updates for each message, or once no residual is above `tol`.
    An update closes the share `rate` of its message's residual.
    """

    updates: Mapping[Member, Sequence[Update]]
    previews: Callable[[], Sequence[Sequence[Update]]]
    passes: int
    tol: float
    rate: float
    sent: int = 0
    converged: bool = False

    @focus
    def flooding(self) -> Iterator[Any]:
        """All at once, each from the old messages."""
        steps = in_stages(self.updates.values())
        yield from self._repeat(lambda: steps)

    @focus
    def sequential(self) -> Iterator[Any]:
        """In the order given, each from the newest messages."""
        steps = [step for update in self.updates.values() for step in in_stages([update])]
        yield from self._repeat(lambda: steps)

    @focus
    def random(self) -> Iterator[Any]:
        """In a new order on each pass."""
        each = [in_stages([update]) for update in self.updates.values()]
        yield from self._repeat(lambda: [s for i in torch.randperm(len(each)) for s in each[i]])

    @focus
    def residual(self) -> Iterator[Any]:
        """Always the message that would change most. Those that read it are then previewed anew."""
        messages, previews = list(self.updates), self.previews()
        affected = {message: [i] for i, message in enumerate(messages)}
        for i, (first, *_) in enumerate(previews):
            for arc in first.seen:
                affected.get(arc, []).append(i)
        preview = cache(lambda *stale: in_stages(previews[i] for i in stale))
        send = cache(lambda message: in_stages([self.updates[message]]))

        residuals, stale = np.zeros(len(messages)), list(range(len(messages)))
        while True:
            yield from preview(*stale)
            for i in stale:
                pair = messages[i], previews[i][-1].table
                residuals[i] = _residual(*(cpd.logits.numpy()[[slot]] for cpd, slot in pair))
            self.converged = bool(residuals.max(initial=0) <= self.tol)
            if self.converged or self.sent >= self.passes * len(messages):
                return
            worst = messages[residuals.argmax()]
            yield from send(worst)
            self.sent, stale = self.sent + 1, affected[worst]

    def _repeat(self, one_pass: Callable[[], list[Any]]) -> Iterator[Any]:
        families = {message.cpd for message in self.updates}
        for _ in range(self.passes):
            old = {family: family.logits.numpy().copy() for family in families}
            step = None
            for upcoming in one_pass():
                step = yield upcoming
            self.sent += len(self.updates)
            # A pass ends by sending messages, whose log odds change by more than they move.
            self.converged = (
                step is None or step.moved <= self.tol * self.rate + _ROUNDING
            ) and all(
                _residual(old[family], family.logits.numpy()) <= self.tol * self.rate
                for family in families
            )
            if self.converged:
                return


def _residual(old: NDArray[np.float64], new: NDArray[np.float64]) -> float:
    """The widest range of log(new / old), from logits by [message, *states].

    A difference of probabilities would miss a change in a small one that later evidence favours.
    """
    if (np.isinf(old) != np.isinf(new)).any():
        return np.inf
    with np.errstate(invalid="ignore"):
        ratios = (new - old).reshape(len(old), -1)
    return float((np.fmax.reduce(ratios, axis=1) - np.fmin.reduce(ratios, axis=1)).max())
