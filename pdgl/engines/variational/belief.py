"""Queries of μ where it has real variables. What has no closed form is read from joint draws."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from pdgl.engines.interface import TOLERANCE, Belief
from pdgl.engines.seeds import seeded
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.draws import Draws
from pdgl.engines.variational.evaluation.heads import Continuous
from pdgl.engines.variational.evaluation.values import Values
from pdgl.engines.variational.guides.fitted import Context
from pdgl.engines.variational.guides.gaussian import FittedGaussian
from pdgl.engines.variational.lowering.datasets import rows_of
from pdgl.engines.variational.lowering.graph import Approximate, ancestral
from pdgl.engines.variational.lowering.members import Member, grouped
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.engines.variational.sampler import Sampler
from pdgl.engines.variational.tables.collapsing import collapsed
from pdgl.engines.variational.tables.tabulation import Tabulated
from pdgl.ir import Deterministic, Error, Model
from pdgl.ir.arrays import Floats
from pdgl.ir.checks import check_table_size
from pdgl.ir.cpds import row_masses

_MOST_DRAWS, _MOST_NUMBERS = 2**16, 2**24
_DRAWS_OF_SHARED_AT_ONCE, _PICKS_FOR_EACH_ROW = 64, 8


class _DrawnBelief:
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
        return {v: _column(values, v, max(1, count))[:count] for v in self.variables}

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        raise Error(
            "mode needs a model whose hidden variables are all finite. Use marginal or sample."
        )

    def stripped_entropy(self, arc: int) -> Floats:
        """H(T|S) by member, for the members of the arc that draw last, and 0 for the others."""
        found, own = np.zeros(len(self.model.arcs[arc].slots)), self.model.arcs[arc]
        members = [] if isinstance(own.cpd, Deterministic) else self.afterwards
        for group in grouped([member for member in members if member.arc == arc]):
            values, _ = self._population
            with torch.no_grad():
                log = self.arcs.law(group, values.each(group.sources)).log_prob(
                    values.each(group.targets)
                )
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
            kept &= _column(values, v, count) == state
        if not kept.any():
            raise Error(
                f"None of {count:,} draws has the states given, so they are impossible or rare."
            )
        return [_column(values, v, count)[kept] for v in variables]

    def _finite(self, variables: Sequence[int], given: Mapping[int, int]) -> Any:
        sizes = [len(self.model.variables[v].states) for v in variables]
        check_table_size("The marginal", sizes)
        states = tuple(column.numpy(force=True) for column in self._matching(variables, given))
        counts = np.zeros(sizes)
        np.add.at(counts, states, 1)
        return counts / counts.sum()

    def _real(self, variable: int, given: Mapping[int, int]) -> Distribution:
        (values,) = self._matching([variable], given)
        return _empirical(values, values.new_zeros(len(values)))

    def _is_column(self, variable: int) -> bool:
        """Whether the row of a data set decides it, in every row."""
        return variable in self.survey.observed and all(
            variable not in m.targets for m in self._gappy
        )

    def _closed(self, variable: int) -> Distribution | None:
        """The point that gives the variable, or the cpd that draws it from known sources."""
        from pyro.distributions import Delta

        survey, values = self.survey, Values(len(self.model.variables))
        drawers = [m for m in survey.members if m.hard] + survey.stripped
        drawer = [
            m for m in drawers if m.targets == (variable,) and survey.constant.issuperset(m.sources)
        ]
        if variable not in survey.constant and not drawer:
            return None
        with torch.no_grad():
            self.arcs.observe(survey, values)
            if variable in survey.constant:
                return Delta(values.one(variable)[0, 0, 0].detach().clone())
            (group,) = grouped(drawer)
            head = self.arcs.law(group, values.each(group.sources)).head([])
        assert isinstance(head, Continuous)
        return _unbatched(head.distribution, len(head.lead)) if head.batch == (1, 1, 1) else None


class ExtendedBelief(_DrawnBelief):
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
        values = _column(self._values, variable, len(masses))
        return _empirical(values, values.new_tensor(masses).log())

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
        _set_finite(values, drawn, set(self.variables) - self._later, self.survey)
        return values


class GuidedBelief(_DrawnBelief):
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
            values = _column(draws.values, variable, draws.rows).detach()
            return _empirical(values, values.new_tensor(self._masses).log())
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
        _set_finite(values, drawn, self._graph.collapsed, self.survey)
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


def _set_finite(
    values: Values, drawn: Mapping[int, Tensor], variables: set[int], survey: Survey
) -> None:
    for v in variables.intersection(drawn):
        if not survey.is_real(v):
            values[np.array([v])] = drawn[v][:, None, None]


def _column(values: Values, variable: int, count: int) -> Tensor:
    value = values.one(variable).flatten(0, 2)
    return value.expand(count, *value.shape[1:])


def _empirical(values: Tensor, log_weights: Tensor) -> Distribution:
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
