"""A model lowered to draws and costs. The expected total cost is an upper bound on its value."""

import copy
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, SupportsInt

import numpy as np

from pdgl.engines.objective import rounded_sum
from pdgl.engines.variational.lowering.entropies import Entropy, Ledger, own
from pdgl.engines.variational.lowering.graph import Approximate, Follow, Graph
from pdgl.engines.variational.lowering.members import Group, Member, Refusal, every, grouped, some
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.ir import Density, Error, Factor, Potential
from pdgl.ir.arrays import Floats, Ints

Weight = float | Floats
"""One number, or an array by [row, member] in which the first axis may have length 1."""


class Cost(NamedTuple):
    """weight·E[−log p] for some soft members."""

    group: Group
    weight: Weight
    members: list[Member]
    partner: int | None
    """The step that draws just its targets, later than its sources: their KL may be closed."""


class Program:
    """F = Σ `costs` + Σ `own_weights`·(the guide's own entropies) + Σ `extras` + the `inner` value.

    `inner` are the members that touch collapsed variables, which the finite engine minimises over.
    """

    def __init__(
        self,
        survey: Survey,
        collapse: bool,
        controlled: Collection[int] | None,
        branch: bool = True,
    ) -> None:
        self.survey = survey
        self.graph = graph = Graph(survey, collapse, branch)
        self.inner = [m for m in graph.soft if not graph.collapsed.isdisjoint(m.scope)]
        outer = [m for m in graph.soft if graph.collapsed.isdisjoint(m.scope)]
        self.ledger = ledger = Ledger(graph, outer, controlled)
        self.costs = self._costs(outer)
        self.own_weights = self._own_weights()
        self.extras = {
            term: weight
            for term, form in ledger.forms.items()
            if term.how != "own" and some(weight := ledger.weight(form))
        }
        self._add_entropy_of_rows()
        self.shapes = [step.shape for step in graph.steps if isinstance(step, Approximate)]
        self.shapes += [s for term in self.extras for s in ledger.shapes.get(term, ())]
        self.modelled = {v for t in self.extras if t.how == "fitted" for v in t.targets + t.given}
        """The variables that a fitted r takes to have a density."""
        self.drawn_inside = [(m, v) for m in self.inner for v in m.targets if v in graph.parents]
        """The finite engine takes these targets as given, so their entropy is the guide's."""
        self._standing_in = {v for _, v in self.drawn_inside}
        self._standing_in.update(t.targets[0] for t in ledger.forms if t.how == "regressed")
        self.recipes: dict[Hashable, Any] = {}
        """How to read variables from the values of a run, which every run sets in one order."""
        self._drawers = {v: survey.name(member) for member in graph.hard for v in member.targets}
        self._weights: dict[bytes, tuple[Weight, bool]] = {}
        self._check_spreads()

    @property
    def is_exact(self) -> bool:
        """Whether the observations leave μ no freedom, so that F is simply evaluated."""
        return not self.graph.parents and not self.graph.collapsed

    @cached_property
    def is_nonnegative(self) -> bool:
        """Whether F is a sum of divergences. The density of an observed real is none."""
        survey = self.survey
        drawn = survey.hidden - self.graph.atoms
        if any(survey.is_real(v) for m in self.graph.soft for v in self.graph.certain & {*m.scope}):
            return False
        return not survey.gamma and all(
            every(member.weight >= 0)
            and not isinstance(survey.model.arcs[member.arc].cpd, Factor | Potential)
            and all(v in drawn for v in member.targets if survey.is_real(v))
            for member in self.graph.soft
        )

    def entropy_weight(self, variables: Ints) -> tuple[Weight, bool]:
        """The weight of these variables' own entropies, and whether value or blame needs them."""
        if (key := variables.tobytes()) not in self._weights:
            listed = variables.tolist()
            weight = stacked([self.own_weights[v] for v in listed])
            blamed = any(self.ledger.forms.get(own(self.graph, v)) for v in listed)
            blamed |= not self._standing_in.isdisjoint(listed)
            self._weights[key] = weight, blamed or some(weight)
        return self._weights[key]

    def without(self, members: Collection[tuple[int, int]]) -> "Program":
        """A copy that leaves out the costs of these (arc, place) pairs."""
        rest = copy.copy(self)
        rest.costs = self._costs([m for m in self.ledger.members if m[:2] not in members])
        return rest

    def scored(self, arc: int) -> list[tuple[Group, Weight]]:
        """The members of an arc that have values in every draw, with the weights of their costs."""
        soft = [(cost.group, cost.weight) for cost in self.costs]
        hard = [(step.group, 0.0) for step in self.graph.steps if isinstance(step, Follow)]
        return [(group, weight) for group, weight in soft + hard if group.arc == arc]

    def drawer(self, variable: SupportsInt) -> str:
        """The name of the arc that draws a variable."""
        return self._drawers.get(int(variable), "An automatic guide")

    def _costs(self, members: list[Member]) -> list[Cost]:
        by_arc: dict[int, list[Member]] = {}
        for member in members:
            by_arc.setdefault(member.arc, []).append(member)
        drawn_by = {
            step.group.targets[0].tobytes(): number
            for number, step in enumerate(self.graph.steps)
            if isinstance(step, Follow) and self._is_real_density(step.group)
        }
        position = {v: i for i, v in enumerate(self.graph.parents)}
        costs = []
        for group in grouped(members):
            alike = by_arc[group.arc]
            partner = (
                drawn_by.get(group.targets[0].tobytes()) if self._is_real_density(group) else None
            )
            if partner is not None:
                first = min(position[m.targets[0]] for m in alike)
                if any(position.get(v, -1) >= first for m in alike for v in m.sources):
                    partner = None
            costs.append(Cost(group, stacked([m.weight for m in alike]), alike, partner))
        return costs

    def _is_real_density(self, group: Group) -> bool:
        is_density = isinstance(self.survey.model.arcs[group.arc].cpd, Density)
        return (
            is_density and len(group.targets) == 1 and self.survey.is_real(int(group.targets[0][0]))
        )

    def _own_weights(self) -> dict[int, Weight]:
        """From the soft arcs, from −γ·H(all), and from the α of whatever arc draws the variable."""
        survey, graph, ledger = self.survey, self.graph, self.ledger
        parts = {
            v: [
                ledger.weight(ledger.forms.get(own(graph, v), {})),
                -survey.gamma * survey.share((v,)),
            ]
            for v in graph.parents
        }
        for member in graph.hard:
            for v in member.targets:
                parts[v].append(member.weight)
        for data in survey.sets[1:]:
            parts[data.index].append(survey.gamma * self._alpha_of(data.arcs))
        for i in survey.guides:
            if survey.gamma and some(survey.model.arcs[i].alpha):
                raise Refusal(
                    f"{survey.model.arcs[i].name} is an automatic guide, so its alpha must be 0."
                )
        return {v: 0.0 if v in graph.certain else rounded_sum(found) for v, found in parts.items()}

    def _add_entropy_of_rows(self) -> None:
        survey = self.survey
        if survey.sets and not survey.plate:
            term = Entropy("counted", (survey.sets[0].index,))
            if weight := survey.gamma * (self._alpha_of(survey.sets[0].arcs) - 1):
                self.extras[term] = self.extras.get(term, 0.0) + weight

    def _alpha_of(self, arcs: list[int]) -> float:
        return max(float(np.sum(self.survey.model.arcs[i].alpha)) for i in arcs)

    def _check_spreads(self) -> None:
        """A guide would shrink without limit where its entropy has a positive weight."""
        for step in self.graph.steps:
            for v in step.shape.targets if isinstance(step, Approximate) else ():
                if self.survey.is_real(v) and some(self.own_weights[v] > 0):
                    raise self.unbounded([v], "narrows")

    def unbounded(self, variables: Sequence[int], how: str) -> Error:
        survey, names = self.survey, self.survey.names(variables)
        arcs = dict.fromkeys(
            survey.name(m) for m in survey.members if set(m.scope) & set(variables)
        )
        return Error(
            f"The inconsistency has no finite minimum: it falls without limit as the distribution "
            f"of {names} {how}, under {', '.join(arcs) or 'no arc'}. Add a belief about {names}, "
            "or raise the beta of one."
        )


def stacked(weights: Sequence[Weight]) -> Weight:
    """The weights of some members, each a number or an array by row."""
    if all(isinstance(weight, float) and weight == weights[0] for weight in weights):
        return weights[0]
    return np.stack(np.broadcast_arrays(*map(np.atleast_1d, weights)), axis=1)
