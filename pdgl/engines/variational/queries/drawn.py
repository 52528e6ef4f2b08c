"""What every such μ shares: what has no closed form is read from joint draws."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from pdgl.engines.seeds import seeded
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.draws import Draws
from pdgl.engines.variational.evaluation.heads import Continuous
from pdgl.engines.variational.evaluation.values import Values
from pdgl.engines.variational.guides.fitted import Context
from pdgl.engines.variational.lowering.graph import ancestral
from pdgl.engines.variational.lowering.members import Member, grouped
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.ir import Deterministic, Error, Model
from pdgl.ir.arrays import Floats
from pdgl.ir.checks import check_table_size

NO_MODE = "mode needs a model whose hidden variables are all finite. Use marginal or sample."

_MOST_DRAWS, _MOST_NUMBERS = 2**16, 2**24


class VariationalBelief:
    """See `pdgl.engines.interface.Belief`. `afterwards` are the members that draw last."""

    local = False

    def __init__(self, survey: Survey, model: Model, afterwards: list[Member]) -> None:
        self.survey, self.model, self.afterwards = survey, model, afterwards
        self.arcs, self._gappy = Arcs(model), [m for m in survey.members if m.has_gaps]
        self.variables = sorted(survey.touched - {data.index for data in survey.sets})

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Any:
        survey = self.survey
        if idle := [v for v in (*variables, *given) if v not in survey.touched]:
            raise Error(f"No arc touches {survey.names(idle)}, so nothing is believed about it.")
        if not any(map(survey.is_real, variables)):
            return self._finite(variables, given)
        if len(variables) > 1:
            raise Error(
                "A marginal of a real variable takes just that one. For a joint, use sample."
            )
        found = (
            None if given and variables[0] not in survey.constant else self._closed(variables[0])
        )
        return self._real(variables[0], given) if found is None else found

    def marginals(self, given: Mapping[int, int]) -> dict[int, Any]:
        return {v: self.marginal([v], given) for v in self.variables}

    def sample(self, count: int, random: np.random.Generator) -> dict[int, Any]:
        check_table_size("The draws", [count, sum(map(self.survey.size, self.variables))])
        values = self._sample(max(1, count), random)
        return {v: column_of(values, v, max(1, count))[:count] for v in self.variables}

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        raise Error(NO_MODE)

    def stripped_entropy(self, arc: int) -> Floats:
        """H(T|S) by member, for the members of the arc that draw last, and 0 for the others."""
        found, own = np.zeros(len(self.model.arcs[arc].slots)), self.model.arcs[arc]
        members = [] if isinstance(own.cpd, Deterministic) else self.afterwards
        for group in grouped([member for member in members if member.arc == arc]):
            values, _ = self._population
            with torch.no_grad():
                log = self.arcs.log_prob(group, values)
            found[group.places] = -group.share * log.double().mean((0, 1)).numpy(force=True)
        return found

    def _start(self, count: int, random: np.random.Generator) -> Values:
        """Joint draws of all but the targets of `afterwards`."""
        raise NotImplementedError

    def _sample(self, count: int, random: np.random.Generator) -> Values:
        with torch.no_grad(), seeded(int(random.integers(2**63))):
            draws = Draws(self.survey, self.arcs, [], {}, Context(), count)
            draws.values = self._start(count, random)
            draws.take(ancestral(self.afterwards))
            for group in grouped(self._gappy):
                cells = draws.values[group.targets[0]]
                head = self.arcs.law(group, draws.values.each(group.sources)).head([])
                assert isinstance(head, Continuous)
                drawn = head.draw((count, 1, len(group.places))).to(cells)
                draws.values[group.targets[0]] = torch.where(cells.isnan(), drawn, cells)
                draws.values.forget_reads()
        return draws.values

    @cached_property
    def _population(self) -> tuple[Values, int]:
        count = min(
            _MOST_DRAWS, max(256, _MOST_NUMBERS // sum(map(self.survey.size, self.variables)))
        )
        return self._sample(count, np.random.default_rng(0)), count

    def _matching(self, variables: Sequence[int], given: Mapping[int, int]) -> list[Tensor]:
        values, count = self._population
        kept = torch.ones(count, dtype=torch.bool, device=self.arcs.like.device)
        for v, state in given.items():
            kept &= column_of(values, v, count) == state
        if not kept.any():
            raise Error(
                f"None of {count:,} draws has the states given, so they are impossible or rare."
            )
        return [column_of(values, v, count)[kept] for v in variables]

    def _finite(self, variables: Sequence[int], given: Mapping[int, int]) -> Any:
        sizes = [len(self.model.variables[v].states) for v in variables]
        check_table_size("The marginal", sizes)
        states = tuple(column.numpy(force=True) for column in self._matching(variables, given))
        counts = np.zeros(sizes)
        np.add.at(counts, states, 1)
        return counts / counts.sum()

    def _real(self, variable: int, given: Mapping[int, int]) -> Distribution:
        (values,) = self._matching([variable], given)
        return empirical(values, values.new_zeros(len(values)))

    def _is_column(self, variable: int) -> bool:
        """Whether the row of a data set decides it, in every row."""
        return variable in self.survey.observed and all(
            variable not in m.targets for m in self._gappy
        )

    @cached_property
    def _constants(self) -> Values:
        values = Values(len(self.model.variables))
        with torch.no_grad():
            self.arcs.observe(self.survey, values)
        values.blocks = [block.detach() for block in values.blocks]
        return values

    def _closed(self, variable: int) -> Distribution | None:
        """The point that gives the variable, or the cpd that draws it from known sources."""
        from pyro.distributions import Delta

        survey = self.survey
        if variable in survey.constant:
            return Delta(self._constants.one(variable)[0, 0, 0].clone())
        drawers = [m for m in survey.members if m.hard] + survey.stripped
        drawer = [
            m for m in drawers if m.targets == (variable,) and survey.constant.issuperset(m.sources)
        ]
        if not drawer:
            return None
        (group,) = grouped(drawer)
        with torch.no_grad():
            head = self.arcs.law(group, self._constants.each(group.sources)).head([])
        assert isinstance(head, Continuous)
        return _unbatched(head.distribution, len(head.lead)) if head.batch == (1, 1, 1) else None


def set_finite(
    values: Values, drawn: Mapping[int, Tensor], variables: set[int], survey: Survey
) -> None:
    for v in variables.intersection(drawn):
        if not survey.is_real(v):
            values[np.array([v])] = drawn[v][:, None, None]


def column_of(values: Values, variable: int, count: int) -> Tensor:
    value = values.one(variable).flatten(0, 2)
    return value.expand(count, *value.shape[1:])


def empirical(values: Tensor, log_weights: Tensor) -> Distribution:
    from pyro.distributions import Empirical

    return Empirical(values, log_weights)


def _unbatched(distribution: Any, axes: int) -> Distribution | None:
    """Without its first `axes`, of length 1. None if its parameters cannot make it again."""
    if not axes:
        return distribution
    if isinstance(distribution, Independent):
        base = _unbatched(distribution.base_dist, axes)
        return base and Independent(base, distribution.reinterpreted_batch_ndims)
    names = [name for name in distribution.arg_constraints if name in vars(distribution)]
    try:
        return type(distribution)(
            **{name: getattr(distribution, name)[(0,) * axes] for name in names}
        )
    except (TypeError, ValueError, IndexError):
        return None
