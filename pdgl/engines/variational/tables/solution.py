"""The finite engine's solution of a tabulated model, as one of the model itself."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from pdgl.engines.interface import Belief, Cases, Learner
from pdgl.engines.variational.evaluation.draws import joint_states
from pdgl.engines.variational.evaluation.values import Values
from pdgl.engines.variational.lowering.members import Group, Member
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.engines.variational.queries.extended import ExtendedBelief
from pdgl.engines.variational.tables.tabulation import Tabulated
from pdgl.ir.arrays import Floats

Groups = list[tuple[Group, int, list[bool]]]
"""Each with the data set that gives its reals, and which of its sources that set gives."""


class ExactSolution:
    """See `pdgl.engines.interface.Solution`."""

    stderr = 0.0
    learner: Learner | None = None

    def __init__(
        self,
        survey: Survey,
        groups: Groups,
        afterwards: list[Member],
        found: Tabulated,
        values: Values,
        links: list[tuple[int, int]],
        afresh: "Callable[[], ExactSolution] | None" = None,
    ) -> None:
        """`afresh` is needed where `found` has tables from an earlier solve, and so no gradient."""
        self._afresh = afresh
        self._survey, self._groups, self._afterwards = survey, groups, afterwards
        self._found, self._values, self._links = found, values, links
        self.model, solution = found.tabulation.original, found.solution
        self.value, self.lower, self.upper = solution.value, solution.lower, solution.upper
        self.kind, self.is_forced = solution.kind, solution.is_forced
        logs = dict(found.tabulation.logs)
        for place, link in links:
            if place in logs:  # The link is the part's table again, for each state of its sources.
                spread = np.shape(solution.slope(link))
                ones = [1] * (len(spread) - logs[place].ndim)
                found.tabulation.logs.append(
                    (link, logs[place].unflatten(0, (-1, *ones)).expand(spread))
                )
        if afresh is None:
            gradient = found.gradient()
            self.loss = None if gradient is None else gradient + self.value
            values.blocks = [block.detach() for block in values.blocks]

    @property
    def loss(self) -> Any:
        if self._afresh is not None:
            self.loss = self._afresh().loss
        return self._loss

    @loss.setter
    def loss(self, loss: Any) -> None:
        self._loss, self._afresh = loss, None

    def blame(self) -> dict[str, float]:
        found = self._found.blame()
        return {arc.name: found.get(arc.name, 0.0) for arc in self.model.arcs}

    def row_blame(self, arc: int) -> Floats:
        return self._found.by_parameter("row_blame", arc)

    def rows(self) -> Floats | None:
        return self._found.solution.rows()

    def slope(self, arc: int) -> Floats:
        slope = self._found.by_parameter("slope", arc)
        place = self._found.tabulation.origins.get(arc, (-1,))[0]
        for link in (link for origin, link in self._links if origin == place):
            more = self._found.solution.slope(link)
            sources = self._found.solution.model.arcs[link].sources.shape[1]
            slope = slope + more.sum(tuple(range(1, 1 + sources))).reshape(slope.shape)
        return slope

    def mass(self, arc: int) -> Floats:
        return self._found.by_parameter("mass", arc)

    def cases(self, arc: int) -> Cases | None:
        for group, _, given in (found for found in self._groups if found[0].arc == arc):
            columns, hidden = group.sources + group.targets, np.flatnonzero(np.logical_not(given))
            sizes = [len(self.model.variables[columns[i][0]].states) for i in hidden]
            states = joint_states(sizes, 1, torch.device("cpu")).T[..., None, None]
            varied = dict(zip(hidden.tolist(), states, strict=True))
            values = [varied[i] if i in varied else self._values[c] for i, c in enumerate(columns)]
            slope = self._found.by_parameter("slope", arc)
            weights = torch.from_numpy(np.negative(slope, out=slope))
            weights = weights.reshape(len(slope), -1, math.prod(sizes))
            return Cases(group.places[: len(slope)], weights.permute(2, 1, 0), values)
        return None

    def divergence(self, arc: int) -> Floats:
        return self._found.by_member("divergence", arc)

    def entropy(self, arc: int) -> Floats:
        found = self._found.by_member("entropy", arc)
        return found + self._belief.stripped_entropy(arc) if self._afterwards else found

    def belief(self) -> Belief:
        return self._belief

    @cached_property
    def _belief(self) -> ExtendedBelief:
        return ExtendedBelief(self._survey, self.model, self._found, self._values, self._afterwards)
