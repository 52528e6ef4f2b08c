"""Models of observations and the functions at them: F = Σ β·(−log p), as every entropy is 0.

There is nothing to plan, so unlike a `Program` this does no work member by member, and none when
the confidences change.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.interface import Belief, Cases, Learner, Solution
from pdgl.engines.objective import Kind, bracket, by_row
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.values import Values, filled, side_by_side
from pdgl.engines.variational.lowering.datasets import DataSet, rows_of
from pdgl.engines.variational.lowering.members import Group, every, some
from pdgl.ir import Computed, Density, Deterministic, Model, Point, Potential, Rows
from pdgl.ir.arrays import Floats
from pdgl.ir.cpds import row_masses


def is_certain(model: Model, sets: list[DataSet], scored: Mapping[int, Any]) -> bool:
    """Whether one point or column gives each variable, and all other arcs are soft functions.

    Where more than real points and densities are at hand, a `Program` serves as well, unless the
    confidences will not stay the same, as when they go by row or follow what has been `scored`.
    """
    is_passing = bool(scored) or any(map(by_row, model.arcs))
    if sets and not (is_passing and sets[0].plate and not sets[0].partial):
        return False
    givers = [
        arc
        for i, arc in enumerate(model.arcs)
        if isinstance(arc.cpd, Rows)
        or (isinstance(arc.cpd, Point | Deterministic) and (i in scored or not arc.sources.size))
    ]
    if sum([arc.targets.size for arc in givers]) + len(sets) != len(model.variables):
        return False
    held = {data.index for data in sets}.union(*[arc.targets.ravel().tolist() for arc in givers])
    spaces = [variable.space for variable in model.variables]
    kinds = (Density, Potential) if is_passing else Density
    return (
        len(held) == len(spaces)
        and (is_passing or all(spaces))
        and not (sets and any(space and space.shared for space in spaces))
        and all(every(arc.beta == math.inf) for arc in givers)
        and all(
            isinstance(arc.cpd, kinds) and not some(arc.beta == math.inf)
            for arc in set(model.arcs).difference(givers)
        )
    )


class CertainSolution:
    """See `pdgl.engines.interface.Solution`. `general` solves it afresh, for queries."""

    stderr, is_forced = 0.0, True
    kind: Kind = "certified"
    learner: Learner | None = None

    def __init__(
        self,
        model: Model,
        sets: list[DataSet],
        scored: Mapping[int, Any],
        tol: float,
        general: Callable[[], Solution],
    ) -> None:
        self.model, self._sets, self._general, self._arcs = model, sets, general, Arcs(model)
        self._masses = (row_masses(rows_of(model, sets[0])) if sets else np.ones(1))[:, None]
        self._scored = scored
        logs = {
            i: scored[i] if i in scored else self._log(i)
            for i, arc in enumerate(model.arcs)
            if isinstance(arc.cpd, Density | Potential)
        }
        if any(isinstance(a.cpd, Computed) and i not in scored for i, a in enumerate(model.arcs)):
            self._values.blocks = [block.detach() for block in self._values.blocks]
        self._scored = {i: [t.detach() for t in scored[i]] for i in scored.keys() - logs.keys()}
        counts = [len(model.arcs[i].slots) for i in logs]
        self._spans = dict(zip(logs, pairwise([0, *accumulate(counts)]), strict=True))
        self._weights, self._surprises = np.empty((2, len(self._masses), sum(counts)))
        """By [row, member of any function]."""
        self.terms: list[tuple[Tensor, Floats]] = []
        """The logs that `loss` depends on, each with its slope."""
        for i, (start, stop) in self._spans.items():
            self._weights[:, start:stop] = self._masses * model.arcs[i].beta
            self._surprises[:, start:stop] = -_numbers(logs[i])[0]
            if logs[i].requires_grad:
                self.terms.append((logs[i], -self._weights[None, :, start:stop]))
        with np.errstate(invalid="ignore", over="ignore"):
            self.value = float((self._weights * self._surprises).sum())
        self.lower, self.upper, _ = bracket(self.value, self.value, True, tol)

    @property
    def loss(self) -> Any:
        if not self.terms:
            return None
        logs, slopes = zip(*self.terms, strict=True)
        with torch.enable_grad():
            every_log = side_by_side(logs)
            return (every_log * torch.from_numpy(np.concatenate(slopes, 2)).to(every_log)).sum()

    @loss.setter
    def loss(self, _: None) -> None:
        """Let go of the autograd graph."""
        self.terms = []

    @cached_property
    def _values(self) -> Values:
        model, values = self.model, Values(len(self.model.variables))
        arcs = list(enumerate(model.arcs))
        self._arcs.observe_points([i for i, arc in arcs if isinstance(arc.cpd, Point)], values)
        for variables, cells in self._arcs.cells(self._sets[0]) if self._sets else ():
            values[variables] = cells[None]
        for i, arc in arcs:
            if isinstance(arc.cpd, Deterministic):
                group = Group.whole(i, arc)
                found = self._scored.get(i) or self._arcs.computed(group, [])
                for column, value in zip(group.targets, found, strict=True):
                    values[column] = value
        return values

    def _log(self, position: int) -> Tensor:
        """By [1, row, member]."""
        arc = self.model.arcs[position]
        log = self._arcs.log_prob(Group.whole(position, arc), self._values)
        return filled(log, (1, len(self._masses), len(arc.slots)))

    def blame(self) -> dict[str, float]:
        costs = (self._weights * self._surprises).sum(0)
        return {
            arc.name: float(costs[slice(*self._spans.get(i, (0, 0)))].sum())
            for i, arc in enumerate(self.model.arcs)
        }

    def cases(self, arc: int) -> Cases | None:
        if arc not in self._spans:
            return None
        group = Group.whole(arc, self.model.arcs[arc])
        weights = torch.tensor(self._weights[None, :, slice(*self._spans[arc])])
        values = [value.detach() for value in self._values.each(group.sources + group.targets)]
        return Cases(group.places, weights, values)

    def divergence(self, arc: int) -> Floats:
        if arc not in self._spans:
            return self.entropy(arc)
        found = self._masses * self._surprises[:, slice(*self._spans[arc])]
        return found if by_row(self.model.arcs[arc]) else found.sum(0)

    def entropy(self, arc: int) -> Floats:
        own = self.model.arcs[arc]
        return np.zeros((len(self._masses), len(own.slots)) if by_row(own) else len(own.slots))

    def rows(self) -> Floats | None:
        if not self._sets:
            return None
        masses = self._masses[:, 0]
        return (self._weights * self._surprises).sum(1) / np.where(masses > 0, masses, 1.0)

    def mass(self, arc: int) -> Floats:
        if not isinstance(self.model.arcs[arc].cpd, Rows):
            self.row_blame(arc)
        return self._masses[:, 0]

    def slope(self, arc: int) -> Floats:
        return self.mass(arc) * self.rows()  # type: ignore[operator]

    def row_blame(self, arc: int) -> Floats:
        raise TypeError(f"{self.model.arcs[arc].name} has no table")

    def belief(self) -> Belief:
        return self._general().belief()


def _numbers(log: Tensor) -> Floats:
    return (log if log.dtype is torch.float32 else log.cpu().double()).numpy(force=True)
