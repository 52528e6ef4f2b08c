"""Queries of a model that was tabulated and solved exactly."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch.distributions import Distribution

from pdgl.engines.interface import Belief
from pdgl.engines.variational.evaluation.values import Values
from pdgl.engines.variational.lowering.members import Member
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.engines.variational.queries.drawn import (
    VariationalBelief,
    column_of,
    empirical,
    set_finite,
)
from pdgl.engines.variational.tables.tabulation import Tabulated
from pdgl.ir import Model


class ExtendedBelief(VariationalBelief):
    """The finite engine's μ, with the observed reals of each row, and those that follow from it."""

    def __init__(
        self,
        survey: Survey,
        model: Model,
        found: Tabulated,
        values: Values,
        afterwards: list[Member],
    ) -> None:
        super().__init__(survey, model, afterwards)
        self._found, self._values, self._inner = found, values, found.solution.belief()
        self._later = {v for member in afterwards for v in member.targets}
        self.local = self._inner.local

    def marginals(self, given: Mapping[int, int]) -> dict[int, Any]:
        exact = self._inner.marginals(given) if self._later.isdisjoint(given) else {}
        finite = {v: exact[v] for v in self.variables if v in exact and not self.survey.is_real(v)}
        return {v: finite[v] if v in finite else self.marginal([v], given) for v in self.variables}

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        if self._later:
            return super().mode(given)
        found = self._inner.mode(given)
        return {v: found[v] for v in self.variables if v in found and not self.survey.is_real(v)}

    def _finite(self, variables: Sequence[int], given: Mapping[int, int]) -> Any:
        exact = self._later.isdisjoint([*variables, *given])
        return (
            self._inner.marginal(variables, given) if exact else super()._finite(variables, given)
        )

    def _real(self, variable: int, given: Mapping[int, int]) -> Distribution:
        if not self._is_column(variable) or not self._later.isdisjoint(given):
            return super()._real(variable, given)
        masses = self._inner.marginal(
            [self.survey.sets[self.survey.observed[variable]].index], given
        )
        values = column_of(self._values, variable, len(masses))
        return empirical(values, values.new_tensor(masses).log())

    @cached_property
    def _with_rows(self) -> tuple[Belief, list[int]]:
        return self._found.with_rows([data.index for data in self.survey.sets])

    def _start(self, count: int, random: np.random.Generator) -> Values:
        belief, copies = self._with_rows
        drawn = {v: self.arcs.states(states) for v, states in belief.sample(count, random).items()}
        values = Values(len(self.model.variables))
        for variables, block in zip(self._values.holds, self._values.blocks, strict=True):
            data = self.survey.observed.get(int(variables[0]))
            values[variables] = (
                block if data is None else block[0, drawn[copies[data]] % block.shape[1], None]
            )
        set_finite(values, drawn, set(self.variables) - self._later, self.survey)
        return values
