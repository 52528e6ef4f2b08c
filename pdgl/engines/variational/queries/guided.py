"""Queries of a model that was bounded by a guide."""

from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from pdgl.engines.interface import TOLERANCE
from pdgl.engines.variational.evaluation.draws import Draws
from pdgl.engines.variational.evaluation.values import Values
from pdgl.engines.variational.guides.fitted import Context
from pdgl.engines.variational.guides.gaussian import FittedGaussian
from pdgl.engines.variational.lowering.datasets import rows_of
from pdgl.engines.variational.lowering.graph import Approximate
from pdgl.engines.variational.queries.drawn import (
    VariationalBelief,
    column_of,
    empirical,
    set_finite,
)
from pdgl.engines.variational.sampler import Sampler
from pdgl.engines.variational.tables.collapsing import collapsed
from pdgl.ir.cpds import row_masses

_DRAWS_OF_SHARED_AT_ONCE, _PICKS_FOR_EACH_ROW = 64, 8


class GuidedBelief(VariationalBelief):
    """The guide that gave the bound."""

    def __init__(self, sampler: Sampler) -> None:
        super().__init__(sampler.program.survey, sampler.model, sampler.program.survey.stripped)
        self._sampler, self._graph = sampler, sampler.program.graph
        self._masses = row_masses(rows_of(self.model, sampler.sets[0])) if sampler.sets else None

    def _closed(self, variable: int) -> Distribution | None:
        if self._is_column(variable) and variable in self._graph.observed:
            draws = Draws(self.survey, self.arcs, self._sampler.sets, {}, Context(), 1)
            with torch.no_grad():
                draws.observe()
            values = column_of(draws.values, variable, draws.rows).detach()
            return empirical(values, values.new_tensor(self._masses).log())
        for step in self._graph.steps:
            if isinstance(step, Approximate) and variable in (shape := step.shape).targets:
                fit = self._sampler.fits[shape]
                if isinstance(fit, FittedGaussian) and not (shape.inputs or shape.rows):
                    with torch.no_grad():
                        return fit.marginal(shape.targets.index(variable), self.arcs.like)
        return super()._closed(variable)

    def _start(self, count: int, random: np.random.Generator) -> Values:
        """Each sample has a row of its own, and its own draw of the shared variables."""
        paired = bool(self._sampler.sets) and self._graph.draws_shared
        size = _DRAWS_OF_SHARED_AT_ONCE if paired else count
        parts = [self._draw(min(size, count - done), paired) for done in range(0, count, size)]
        draws, rows = parts[0][0], np.concatenate([rows for _, rows in parts])
        draws.values = Values.joined([part.values for part, _ in parts])
        draws.incomplete = Values.joined([part.incomplete for part, _ in parts])
        if not self._graph.collapsed:
            return draws.values
        tabulation, index = collapsed(self._sampler.program, draws, torch.ones(count, 1, 1), rows)
        belief, (copy,) = tabulation.solve({}, TOLERANCE, False, 0).with_rows([index])
        # The finite engine picks rows with replacement, so keep each row's first of many picks.
        many = belief.sample(_PICKS_FOR_EACH_ROW * count, random)
        kept = np.unique(many[copy], return_index=True)[1]
        kept = np.append(kept, random.integers(len(many[copy]), size=count - len(kept)))
        drawn = {v: self.arcs.states(states[kept]) for v, states in many.items()}
        values = draws.values.picked(drawn[copy], torch.zeros_like(drawn[copy]))
        set_finite(values, drawn, self._graph.collapsed, self.survey)
        return values

    def _draw(self, count: int, paired: bool) -> tuple[Draws, Any]:
        sampler, each = self._sampler, torch.arange(count, device=self.arcs.like.device)
        rows, places = torch.zeros_like(each), sampler.context.places
        if sampler.sets:
            rows = torch.multinomial(self.arcs.tensor(self._masses), count, True)
        context = Context(rows if places is None else places[rows])
        length = count if paired or not sampler.sets else 1
        draws = Draws(self.survey, self.arcs, sampler.sets, sampler.fits, context, length)
        draws.observe(rows)
        draws.take(self._graph.steps, branch=False)
        draws.values, draws.incomplete = (
            v.picked(each, each) for v in (draws.values, draws.incomplete)
        )
        return draws, rows.numpy(force=True)
