"""Run the steps of a guide: enumerate or draw each variable, and keep what the costs need."""

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.noise import drawing
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.heads import Certain, Continuous, Finite, Head
from pdgl.engines.variational.evaluation.laws import blaming
from pdgl.engines.variational.evaluation.values import (
    Batch,
    Recipes,
    Values,
    aligned,
    filled,
    tiled,
)
from pdgl.engines.variational.guides.categorical import FittedCategorical
from pdgl.engines.variational.guides.fitted import Context, Fitted
from pdgl.engines.variational.guides.gaussian import FittedGaussian
from pdgl.engines.variational.lowering.datasets import DataSet
from pdgl.engines.variational.lowering.graph import Approximate, Follow, Lookup, Step
from pdgl.engines.variational.lowering.members import Group
from pdgl.engines.variational.lowering.shapes import Shape
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.ir import Error
from pdgl.ir.arrays import Ints

Fits = Mapping[Shape, Fitted]

Surprise = Tensor | Finite | Continuous
"""−log q of the values of like variables, or the head that can work that out."""


class Draws:
    """`count` draws for each row, each split into a branch for every enumerated joint state.

    `weights` has each branch's probability, by [draw, row, 1]. `scores` has the log-probabilities
    of the draws that no gradient passes through. The export to Pyro overrides `draw`, `checked`
    and `settle`.
    """

    def __init__(
        self,
        survey: Survey,
        arcs: Arcs,
        sets: list[DataSet],
        fits: Fits,
        context: Context,
        count: int,
        recipes: Recipes | None = None,
    ) -> None:
        self.survey, self.arcs, self.sets, self.fits = survey, arcs, sets, fits
        self.context, self.count, self.length = context, count, count
        self.values = Values(len(arcs.model.variables), recipes)
        self.incomplete = Values(len(arcs.model.variables))
        """The columns that have missing cells, as the data has them."""
        self.rows = 1
        self.scored: Set[int] = frozenset()
        """Reals that are to take a score-function gradient, even if they need not."""
        self.weights: Tensor | None = None
        self.scores: list[Tensor] = []
        self.heads: dict[int, Continuous] = {}
        """By step, the distribution of a lone real target."""
        self.surprises: list[tuple[Ints, Surprise]] = []

    def observe(self, rows: Tensor | None = None) -> None:
        """Set all that points and the first data set decide, in these `rows` or in all."""
        self.arcs.observe(self.survey, self.values)
        for variables, cells in self.arcs.blocks(self.sets[0]) if self.sets else ():
            block = cells if rows is None else cells[:, rows]
            self.rows = block.shape[1]
            if self.survey.partial:
                self.incomplete[variables] = block
                complete = np.array([v not in self.survey.partial for v in variables.tolist()])
                variables, block = variables[complete], block[:, :, complete]
            self.values[variables] = block
        self.arcs.compute(self.survey.computed_from(0), self.values)

    def take(self, steps: Iterable[Step], branch: bool = True) -> None:
        """Without `branch`, nothing is enumerated."""
        for number, step in enumerate(steps):
            if isinstance(step, Follow):
                self._follow(number, step, branch)
            elif isinstance(step, Approximate):
                self._approximate(step, branch)
            else:
                self._look_up(step)

    def draw(self, variables: Ints, head: Finite | Continuous, batch: Batch) -> Tensor:
        with drawing(*batch[:2]):
            return head.draw(batch)

    def checked(self, group: Group, column: Ints, value: Tensor) -> Tensor:
        return self.arcs.checked(group, column, value)

    def settle(self, variables: Ints, value: Tensor, surprise: Tensor) -> None:
        """Keep what a Gaussian guide drew, with −log q of it."""
        self.values[variables] = value
        self.surprises.append((variables, surprise))

    def batch(self, variables: Ints) -> Batch:
        shared = self.survey.is_shared(variables[0])
        return self.length, 1 if shared else self.rows, len(variables)

    def _follow(self, number: int, step: Follow, branch: bool) -> None:
        group, earlier = step.group, list[Tensor]()
        law = self.arcs.law(group, self.values.each(group.sources))
        for column, enumerated in zip(group.targets, step.enumerated, strict=True):
            with blaming(name := self.arcs.model.arcs[group.arc].name):
                head = law.head(earlier)
                if isinstance(head, Finite) and head.log.isnan().any():
                    raise Error(f"{name} returned NaN.")
                value = self._realise(column, head, enumerated and branch)
            self.values[column] = self.checked(group, column, value)
            earlier.append(value)
            if isinstance(head, Continuous):
                self.heads[number] = head

    def _realise(self, variables: Ints, head: Head, enumerated: bool) -> Tensor:
        if isinstance(head, Certain):
            return head.value
        self.surprises.append((variables, head))
        if enumerated:
            assert isinstance(head, Finite)
            return self._enumerate(head, len(variables))
        value = self.draw(variables, head, self.batch(variables))
        is_scored = isinstance(head, Finite) or not head.distribution.has_rsample
        if self.scored and not self.scored.isdisjoint(variables.tolist()):
            is_scored, value = True, value.detach()
        if is_scored and torch.is_grad_enabled() and (score := head.score(value)).requires_grad:
            self.scores.append(score.sum(2, keepdim=True))
        return value

    def _enumerate(self, head: Finite, members: int) -> Tensor:
        states = joint_states([head.log.shape[-1]] * members, self.length, head.log.device)
        value = states[:, None]
        log = filled(head.log_prob(value), (len(value), head.log.shape[1], members))
        weights = log.sum(2, keepdim=True).exp()
        self.length = len(value)
        self.weights = (
            weights if self.weights is None else weights * tiled(self.weights, len(value))
        )
        return value

    def _approximate(self, step: Approximate, branch: bool) -> None:
        shape, fit, targets = step.shape, self.fits[step.shape], np.array(step.shape.targets)
        inputs = [self.values.one(v) for v in shape.inputs]
        if isinstance(fit, FittedCategorical):
            head = fit.head(inputs, self.context)
            if shape.masked:
                head = _unless_given(head, self.incomplete[targets])
            self.values[targets] = self._realise(targets, head, step.enumerated and branch)
            return
        assert isinstance(fit, FittedGaussian)
        drawn = fit.draw(
            inputs, self.count, self.batch(targets)[1], self.context, self.arcs.like.dtype
        )
        if not shape.masked and not self.scored.isdisjoint(shape.targets):
            drawn = [(value.detach(), surprise.detach()) for value, surprise in drawn]
            context = replace(self.context, recentre=False)
            self.scores.append(fit.log_prob([value for value, _ in drawn], inputs, context))
        for run, (value, surprise) in zip(fit.runs, drawn, strict=True):
            variables = targets[run.targets]
            if shape.masked:
                cells = self.incomplete[variables]
                missing = cells.isnan()
                value = torch.where(missing, value, cells.to(value))
                if surprise.ndim < missing.ndim:
                    missing = self._wholly(missing, variables)
                surprise = torch.where(missing, surprise, 0.0)
            self.settle(
                variables, value, surprise.flatten(3).sum(3) if surprise.ndim > 3 else surprise
            )

    def _wholly(self, missing: Tensor, variables: Ints) -> Tensor:
        entries = missing.flatten(3)
        if (entries.any(3) != entries.all(3)).any():
            raise Error(
                f"The support of {self.survey.names(variables)} ties its entries together, "
                "so a row of data must give all of them or none."
            )
        return entries.any(3)

    def _look_up(self, step: Lookup) -> None:
        data = self.sets[step.data]
        head = Finite(self.arcs.log_masses(data)[None, None, None])
        drawn = self._realise(np.array([data.index]), head, False)
        for variables, cells in self.arcs.cells(data):
            self.values[variables] = cells[drawn[:, :, 0]]
        self.arcs.compute(self.survey.computed_from(step.data), self.values)


def joint_states(sizes: list[int], repeats: int, device: torch.device) -> Tensor:
    """Every joint state, `repeats` times each, by [state, variable]. The last varies fastest."""
    states = np.indices(sizes).reshape(len(sizes), math.prod(sizes)).T.repeat(repeats, axis=0)
    return torch.from_numpy(states).to(device)


def _unless_given(head: Finite, cells: Tensor) -> Finite:
    """`head` where the cell is missing, and elsewhere a point mass at the cell's state."""
    log, cells = aligned(head.log, cells[..., None])
    states = torch.arange(log.shape[-1], device=log.device)
    return Finite(torch.where(cells < 0, log, torch.where(cells == states, 0.0, -math.inf)))
