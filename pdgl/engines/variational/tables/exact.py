"""Models in which every real variable is observed: tabulate them, and solve them exactly."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pdgl.engines.finite.memo import Memo, Same
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.values import Recipes, Values
from pdgl.engines.variational.lowering.datasets import rows_of
from pdgl.engines.variational.lowering.members import Group, Member, Refusal, grouped
from pdgl.engines.variational.lowering.survey import CLAIMS, Survey
from pdgl.engines.variational.tables.independence import links_for
from pdgl.engines.variational.tables.remembered import Remembered, are_alike, structure_of
from pdgl.engines.variational.tables.solution import ExactSolution
from pdgl.engines.variational.tables.tabulation import Plans, Rowset, Tabulation
from pdgl.ir import Arc, Computed, Error, Guide, Model, Point, Rows, Variable
from pdgl.ir.arrays import Ints


class Exact:
    """The members to tabulate. `afterwards` are stripped ones that need a real to be drawn."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.afterwards, self._fits = survey, list[Member](), Memo()
        if reals := sorted(filter(survey.is_real, survey.hidden)):
            raise Refusal(
                f"The real variable {survey.names(reals)} is hidden, so the finite engine cannot "
                "take this model. Observe it, or use the variational engine."
            )
        self._idle: Ints = np.array(sorted(survey.hidden), np.int64)
        """The hidden variables that the tables may leave out."""
        self._recipes = Recipes()
        self._last: Remembered | None = None
        """The last model with exact guides, which an M step and its fit are likely to repeat."""
        survey.check_one_hard_arc_each(set(filter(survey.is_real, survey.touched)))
        self.groups = [(group, *self._known(group)) for group in self._groups()]
        self._solution = partial(ExactSolution, survey, self.groups, self.afterwards)
        self._derived = [
            v
            for level in survey.computed
            for m in level
            for v in m.targets
            if not survey.is_real(v)
        ]

    def solve(
        self, model: Model, plans: Plans, tol: float, precise: bool, seed: int, lazy: bool = False
    ) -> ExactSolution:
        """With `lazy`, the parameters will be as they are now if `loss` is asked for."""
        survey, last = self.survey, self._last
        fits = {i: fit for i in survey.guides if (fit := _fit_of(model.arcs[i])) is not None}
        repeats = last is not None and bool(fits) and last.has_observations_of(model)
        if lazy and last and repeats and all(map(last.has_claims_of, (model, *fits.values()))):
            guide = Guide(last.tabulation.model())
            tabulation = last.tabulation.with_guides(model, dict.fromkeys(fits, guide))
            afresh = partial(self.solve, model, plans, tol, precise, seed)
            found = tabulation.solve(plans, tol, precise, seed)
            return self._solution(found, last.values, [], afresh)

        tabulation, arcs = Tabulation(model), Arcs(model)
        values = self.values(arcs)
        for i in survey.observations:
            tabulation.keep(i, model.arcs[i])
        for group, data, given in self.groups:
            tabulation.add(arcs, group, values, given, self.rows(model, data))
        self._add_derived(tabulation, values)
        self._idle = tabulation.touch(self._idle)
        for i in survey.guides:
            if last and repeats and i in fits and last.has_claims_of(fits[i]):
                tabulation.keep(i, replace(model.arcs[i], cpd=Guide(last.tabulation.model())))
            else:
                tabulation.keep(i, self._guide(tabulation, model.arcs[i]))
        links = [link for i in range(len(model.arcs)) for link in links_for(tabulation, i)]
        found = tabulation.solve(plans, tol, precise, seed)
        if survey.guides and not fits:
            self._last = Remembered.of(tabulation, values)
        return self._solution(found, values, links)

    def values(self, arcs: Arcs) -> Values:
        values = Values(len(arcs.model.variables), self._recipes)
        arcs.observe(self.survey, values)
        for data in self.survey.sets:
            for variables, cells in arcs.cells(data):
                values[variables] = cells[None]
        for number in range(len(self.survey.sets)):
            arcs.compute(self.survey.computed_from(number), values)
        return values

    def _groups(self) -> list[Group]:
        survey, arcs = self.survey, self.survey.model.arcs
        is_shared = survey.plate and any(map(survey.is_shared, survey.touched))
        if not (survey.computed or survey.stripped or survey.has_gaps or is_shared):
            return [Group.whole(i, arcs[i]) for i in survey.claims if len(arcs[i].slots)]
        computed = {member[:2] for level in survey.computed for member in level}
        members, later = [m for m in survey.members if m[:2] not in computed], set[int]()
        for member in survey.stripped:
            if any(map(survey.is_real, member.targets)) or not later.isdisjoint(member.sources):
                later.update(member.targets)
                self.afterwards.append(member)
            else:
                members.append(member)
        return grouped(sorted(members, key=lambda m: m[:2]))

    def _known(self, group: Group) -> tuple[int, list[bool]]:
        """The data set that gives the group's reals, and which of its sources that set gives."""
        survey = self.survey
        columns = group.sources + group.targets
        reals = [v for column in columns if survey.is_real(column[0]) for v in column.tolist()]
        sets = {survey.observed[v] for v in reals if v not in survey.constant}
        if len(sets) > 1:
            raise Refusal(
                f"{survey.model.arcs[group.arc].name} joins real variables of separate data sets, "
                "so the finite engine cannot take it."
            )
        data = sets.pop() if sets else 0

        def is_known(v: int) -> bool:
            return v in survey.constant or survey.observed.get(v) == data

        return data, [all(map(is_known, column.tolist())) for column in group.sources]

    def rows(self, model: Model, data: int) -> Rowset:
        if not self.survey.sets:
            return Rowset(-1, (1, 1), False)
        found = self.survey.sets[data]
        return Rowset(found.index, (1, len(rows_of(model, found)[0].cells)), not found.plate)

    def _add_derived(self, tabulation: Tabulation, values: Values) -> None:
        """Finite functions of what is observed are observed too."""
        survey = self.survey
        for v in self._derived:
            states = values.one(v).numpy(force=True).ravel()
            if v in survey.constant:
                name = f"({survey.names([v])})"
                tabulation.arcs.append(Arc.lone(name, Point(states), [], [v], math.inf))
            else:
                rows = self.rows(tabulation.original, survey.observed[v])
                tabulation.columns.setdefault(rows.index, {})[v] = np.broadcast_to(
                    states, rows.shape[1]
                )

    def _guide(self, tabulation: Tabulation, guide: Arc) -> Arc:
        """The guide, with the functions of its fit tabulated on the rows at hand."""
        assert isinstance(guide.cpd, Guide)
        fit, model = guide.cpd.fit, tabulation.original
        if fit is None or not any(isinstance(arc.cpd, Computed) for arc in fit.arcs):
            return guide
        seen = [arc for arc in model.arcs if isinstance(arc.cpd, Rows | Point)]
        key = Same(fit), [Same(arc.cpd) for arc in seen]
        refitted = partial(self._refitted, guide.name, fit, model, seen)
        return replace(guide, cpd=self._fits.recall(guide.name, key, refitted))

    def _refitted(self, name: str, fit: Model, model: Model, seen: list[Arc]) -> Guide:
        if not self.afterwards and are_alike(fit, model):
            pairs = zip(fit.arcs, model.arcs, strict=True)
            own = tuple(then if isinstance(then.cpd, CLAIMS) else now for then, now in pairs)
            exact, source = self, replace(model, arcs=own)
        else:
            exact, source = _surveyed(name, fit, model, seen, self._fits)
        tabulation, arcs = Tabulation(source), Arcs(source)
        values = exact.values(arcs)
        for group, data, given in exact.groups:
            # Rows are not pooled, so that the tables need no codes beside the present observations.
            rows = exact.rows(source, data)
            rows.pooled = False
            tabulation.add(arcs, group, values, given, rows)
        return Guide(tabulation.model())


def _fit_of(guide: Any) -> Model | None:
    fit: Model | None = guide.cpd.fit
    return fit


def _surveyed(
    name: str, fit: Model, model: Model, seen: list[Arc], memo: Memo
) -> tuple[Exact, Model]:
    """The claims of `fit` under the observations `seen`, and their members.

    `memo` serves models of one structure. It keeps what is the same from one fit to the next."""
    both = fit.variables, model.variables
    variables, moved = memo.recall(("variables", name), both, lambda: _merged(*both))
    claims = [
        replace(arc, sources=moved[arc.sources], targets=moved[arc.targets])
        for arc in fit.arcs
        if isinstance(arc.cpd, CLAIMS)
    ]
    source = Model(variables, (*claims, *seen), fit.effective_gamma, like=model.like)
    structure = Same(variables), source.gamma, list(map(structure_of, claims))
    try:
        return memo.recall(("survey", name), structure, lambda: Exact(Survey(source))), source
    except Refusal as refusal:
        raise Error(f"{name} was fitted under other observations. {refusal}") from None


def _merged(
    fit: Sequence[Variable], model: Sequence[Variable]
) -> tuple[tuple[Variable, ...], Ints]:
    """The model's variables and then the fit's others, and where each of the fit's is in them."""
    known = {variable.name: i for i, variable in enumerate(model)}
    extra = [variable for variable in fit if variable.name not in known]
    known |= {variable.name: len(model) + i for i, variable in enumerate(extra)}
    return (*model, *extra), np.array([known[variable.name] for variable in fit])
