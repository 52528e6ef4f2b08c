"""Tell a lowered model as a generative story, which is what a Pyro model is."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pdgl.engines.variational.lowering.graph import Follow, Lookup, Step
from pdgl.engines.variational.lowering.members import Member, Queue, every, grouped, some
from pdgl.engines.variational.lowering.program import Program, Weight
from pdgl.engines.variational.tables.exact import Exact
from pdgl.ir import Density, Deterministic, Error, Table


class Improper(NamedTuple):
    """A variable that no arc generates."""

    variable: int


class Story:
    """`steps` give each variable a site, from the first arc that can generate it.

    With c the weight of a drawn variable's own entropy, the guide's site has a scale g and the
    model's a scale h. If a soft arc generates the variable, g = −c and h is that arc's weight. If
    its own hard arc does, h − g = c. `told` are the members whose costs the sites then hold.
    `summed` are the variables that no guide draws: the value has them summed out.
    """

    def __init__(self, route: Exact | Program) -> None:
        self.survey = survey = route.survey
        self._own = route.own_weights if isinstance(route, Program) else {}
        self._costs = {m[:2] for m in route.ledger.members} if isinstance(route, Program) else set()
        self._hard = {v: m for m in survey.members if m.hard for v in m.targets if v in self._own}
        self.steps: list[Step | Improper] = []
        self.model_scales: dict[int, Weight] = {}
        self.guide_scales: dict[int, Weight] = {v: -c for v, c in self._own.items()}
        self.told: set[tuple[int, int]] = set()
        self.summed = survey.touched - survey.constant - survey.observed.keys() - self._own.keys()

        self._known = survey.constant | {v for v, data in survey.observed.items() if data == 0}
        self.given = self._known.difference(*(m.targets for m in survey.members if m.has_gaps))
        """The observed variables that no arc generates."""
        for number, data in enumerate(survey.sets[1:], 1):
            self.steps.append(Lookup(number))
            self._known |= {v for v, found in survey.observed.items() if found == number}
            self._repeat(data.index)
        self._tell([*survey.members, *survey.stripped])
        if rewarded := [v for v, scale in self.guide_scales.items() if some(scale < 0)]:
            raise Error(
                f"The entropy of {survey.names(rewarded)} has a positive weight, which the site of "
                "an automatic guide cannot carry. Draw it with Guide(p), or raise its arcs' beta."
            )

    def _tell(self, members: list[Member]) -> None:
        """Soft arcs go first. Where none is ready, the guide's next variable starts a chain."""
        waiting = [m for m in members if self._can_generate(m)]
        wanted = Counter(v for m in waiting for v in m.targets)
        rest = iter([*self._own, *sorted(self.summed, key=lambda v: wanted[v] > 0)])
        self._queue = Queue(waiting, {v for m in waiting for v in m.sources} - self._known)
        while True:
            ready = self._queue.pop_ready()
            for member in ready:
                self._generate(member)
            if ready:
                continue
            if (v := next((v for v in rest if v not in self._known), None)) is None:
                return
            if v in self._hard and self._known.isdisjoint(self._hard[v].targets):
                self._follow(self._hard[v])
                for target in self._hard[v].targets:
                    self._repeat(target)
            else:
                self.steps.append(Improper(v))
                self._learn([v])

    def _can_generate(self, member: Member) -> bool:
        cpd = self.survey.model.arcs[member.arc].cpd
        if (
            not isinstance(cpd, Table | Density | Deterministic)
            or getattr(cpd, "claims", None) is not None
        ):
            return False
        if member.has_gaps:
            return False
        if member.hard:
            return self.summed.issuperset(member.targets)
        # A guide's site can carry neither an entropy of positive weight nor a mere function.
        drawers = (self._hard[v] for v in member.targets if v in self._hard)
        repeated = any(some(self._own[v] >= 0) for drawer in drawers for v in drawer.targets)
        return every(member.weight > 0) and not repeated

    def _generate(self, member: Member) -> None:
        if any(v in self._known and v not in self.given for v in member.targets):
            return
        self._follow(member)
        self.given.difference_update(member.targets)
        if member[:2] in self._costs:
            self.told.add(member[:2])
            self.model_scales.update(dict.fromkeys(member.targets, member.weight))

    def _follow(self, member: Member) -> None:
        self.steps.append(follow(member))
        self._learn(member.targets)

    def _learn(self, variables: Sequence[int]) -> None:
        self._known.update(variables)
        self._queue.learn(variables)

    def _repeat(self, v: int) -> None:
        """The model draws `v` as the guide does."""
        if v in self._own:
            self.guide_scales[v] = self.survey.share((v,)) + np.maximum(-self._own[v], 0)
            self.model_scales[v] = self.guide_scales[v] + self._own[v]
        else:
            self.summed.add(v)


def follow(member: Member) -> Follow:
    return Follow(grouped([member])[0], (False,) * len(member.targets))
