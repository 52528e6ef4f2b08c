"""The orders in which messages are sent, each until they stop changing."""

import heapq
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
        yield from self._repeat(
            lambda: [s for i in torch.randperm(len(each)).tolist() for s in each[i]]
        )

    @focus
    def residual(self) -> Iterator[Any]:
        """Always the message that would change most. Those that read it are then previewed anew."""
        messages, previews = list(self.updates), self.previews()
        affected = {message: [i] for i, message in enumerate(messages)}
        for i, (first, *_) in enumerate(previews):
            for arc in first.seen:
                affected.get(arc, []).append(i)
        send = cache(lambda i: in_stages([self.updates[messages[i]]]))

        def look(stale: Sequence[int]) -> tuple[list[Any], list[Any]]:
            """The steps that preview some messages, and by family, the slots to compare then."""
            families: dict[Any, list[tuple[int, int, int]]] = {}
            for i in stale:
                (cpd, slot), (draft, place) = messages[i], previews[i][-1].table
                families.setdefault((cpd, draft), []).append((i, slot, place))
            pairs = [(*cpds, *np.array(rows).T) for cpds, rows in families.items()]
            return in_stages(previews[i] for i in stale), pairs

        look_after = cache(lambda i: look(affected[messages[i]]))
        ranking, (steps, pairs) = _Ranking(), look(range(len(messages)))
        while True:
            yield from steps
            for cpd, draft, numbers, slots, places in pairs:
                residuals = _residuals(cpd.logits.numpy()[slots], draft.logits.numpy()[places])
                ranking.update(numbers.tolist(), residuals.tolist())
            worst, residual = ranking.largest()
            self.converged = residual <= self.tol
            if self.converged or self.sent >= self.passes * len(messages):
                return
            yield from send(worst)
            self.sent, (steps, pairs) = self.sent + 1, look_after(worst)

    def _repeat(self, one_pass: Callable[[], list[Any]]) -> Iterator[Any]:
        families = {message.cpd for message in self.updates}
        for _ in range(self.passes):
            old = {family: family.logits.numpy().copy() for family in families}
            step = None
            for upcoming in one_pass():
                step = yield upcoming
            self.sent += len(self.updates)
            # A pass ends by sending messages, whose log odds change by more than they move.
            most = self.tol * self.rate
            changes = (_residuals(old[family], family.logits.numpy()).max() for family in families)
            is_near = step is None or step.moved <= most + _ROUNDING
            self.converged = is_near and bool(max(changes, default=0) <= most)
            if self.converged:
                return


class _Ranking:
    """Numbered residuals in a heap. One that has been replaced is dropped when it comes up."""

    def __init__(self) -> None:
        self._latest: dict[int, tuple[float, int]] = {}
        self._heap: list[tuple[float, int]] = []

    def update(self, numbers: list[int], residuals: list[float]) -> None:
        for number, residual in zip(numbers, residuals, strict=True):
            self._latest[number] = entry = -residual, number
            heapq.heappush(self._heap, entry)
        if len(self._heap) > 4 * len(self._latest):
            self._heap = sorted(self._latest.values())

    def largest(self) -> tuple[int, float]:
        """Its number, which is the first among equals, and its size."""
        while self._heap and self._heap[0] != self._latest[self._heap[0][1]]:
            heapq.heappop(self._heap)
        return (self._heap[0][1], -self._heap[0][0]) if self._heap else (0, 0.0)


def _residuals(old: NDArray[np.float64], new: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each message's range of log(new / old), from logits by [message, *states].

    A difference of probabilities would miss a change in a small one that later evidence favours.
    A zero in both is passed over, and one in either makes the range infinite.
    """
    with np.errstate(invalid="ignore"):
        ratios = (new - old).reshape(len(old), -1).T.copy()
    return np.fmax.reduce(ratios) - np.fmin.reduce(ratios)
