"""What a model's observations decide, and which of its arcs can be met at no cost."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import repeat
from operator import mul
from typing import Any

import numpy as np

from pdgl.engines.objective import coefficients
from pdgl.engines.variational.lowering.datasets import data_sets
from pdgl.engines.variational.lowering.members import (
    Group,
    Member,
    Queue,
    Refusal,
    every,
    grouped,
    some,
)
from pdgl.ir import (
    Computed,
    Deterministic,
    Factor,
    Guide,
    Model,
    Point,
    Potential,
    Table,
)
from pdgl.ir.arrays import Floats
from pdgl.ir.errors import listed

CLAIMS = Table, Factor, Computed


class Survey:
    """A model's members, less those that can be met at no cost, and what is known of each variable.

    `constant` variables have one value. `observed` maps each one that the row of a data set decides
    to that set. Both take in deterministic functions of such variables, and `computed` lists those
    members, sources first. All other variables that an arc touches are `hidden`.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.gamma = model, float(model.effective_gamma)
        self.sets = data_sets(model)
        self.plate = bool(self.sets) and self.sets[0].plate
        self.claims = [i for i, arc in enumerate(model.arcs) if isinstance(arc.cpd, CLAIMS)]
        self.points = [i for i, arc in enumerate(model.arcs) if self._observes(i)]
        self.observations = [*self.points, *(i for data in self.sets for i in data.arcs)]
        self.guides = [i for i, arc in enumerate(model.arcs) if isinstance(arc.cpd, Guide)]
        self.constant = {v for i in self.points for v in model.arcs[i].targets[0].tolist()}
        self.observed = {v: s for s, d in enumerate(self.sets) for v in (d.index, *d.complete)}
        self.partial = {v for data in self.sets for v in data.partial}
        self.computed, self._computed = self._compute(), dict[int | None, list[Group]]()
        guided = [v for i in self.guides for v in self.scope_of(i)]
        uses = Counter(guided)
        for i in self.claims:
            uses.update(
                model.arcs[i].sources.ravel().tolist() + model.arcs[i].targets.ravel().tolist()
            )
        self.stripped = self._strip(uses)
        self.has_gaps = self._allow_gaps(uses)
        self.touched = {*uses, *self.partial, *self.constant, *self.observed}
        self.hidden = self.touched - self.constant - self.observed.keys()
        self.hidden -= {v for member in self.stripped for v in member.targets}

    @cached_property
    def members(self) -> list[Member]:
        """Listed only when they are needed, as a family can have millions."""
        return [member for i in self.claims for member in self._members(i)]

    @property
    def hides_reals(self) -> bool:
        return any(map(self.is_real, self.hidden))

    @cached_property
    def strips_on_trust(self) -> bool:
        """Whether a stripped cpd costs nothing only if it keeps within its target's support."""
        spaces = (self.model.variables[v].space for m in self.stripped for v in m.targets)
        return any(space and space.support != "real" for space in spaces)

    def computed_from(self, data: int | None) -> list[Group]:
        """The deterministic members that a data set decides, or with None the constant ones."""
        if data not in self._computed:
            self._computed[data] = [
                group
                for level in self.computed
                for group in grouped([m for m in level if self.observed.get(m.targets[0]) == data])
            ]
        return self._computed[data]

    def scope_of(self, arc: int) -> list[int]:
        return [
            *self.model.arcs[arc].sources[0].tolist(),
            *self.model.arcs[arc].targets[0].tolist(),
        ]

    def check_one_hard_arc_each(self, variables: set[int]) -> None:
        arcs = self.model.arcs
        givers = [(i, arcs[i].targets[0].tolist()) for i in self.observations]
        givers += [(data.arcs[0], [data.index]) for data in self.sets]
        if any(some(arcs[i].beta == math.inf) for i in self.claims):
            givers += [(member.arc, list(member.targets)) for member in self.members if member.hard]
        giver_of: dict[int, int] = {}
        for arc, targets in givers:
            for v in variables.intersection(targets):
                if v in giver_of:
                    raise Refusal(
                        f"{arcs[giver_of[v]].name} and {arcs[arc].name} are both hard on "
                        f"{self.names([v])}, and it can be drawn from only one of them. Make one "
                        "a distribution with a finite beta."
                    )
                giver_of[v] = arc

    def is_real(self, variable: int | np.int64) -> bool:
        return self.model.variables[variable].space is not None

    def is_discrete(self, variable: int | np.int64) -> bool:
        space = self.model.variables[variable].space
        return space is None or (space.constraint is not None and space.constraint.is_discrete)

    def is_shared(self, variable: int | np.int64) -> bool:
        space = self.model.variables[variable].space
        return space is not None and space.shared

    def size(self, variable: int | np.int64) -> int:
        """How many numbers describe a value: its entries, or its states."""
        found = self.model.variables[variable]
        return math.prod(found.space.shape) if found.space else len(found.states)

    def share(self, scope: tuple[int, ...]) -> float:
        """Under `Points`, what only shared variables enter counts once among all the rows."""
        once = self.plate and all(map(self.is_shared, scope))
        return 1 / self.sets[0].part.weight if once else 1.0

    def names(self, variables: Iterable[int]) -> str:
        return listed(self.model.variables[v].name for v in variables)

    def name(self, member: Member) -> str:
        return self.model.arcs[member.arc].name

    def _observes(self, position: int) -> bool:
        arc = self.model.arcs[position]
        return isinstance(arc.cpd, Point) and every(arc.beta > 0)

    def _members(self, position: int) -> list[Member]:
        arc = self.model.arcs[position]
        count = len(arc.slots)
        if isinstance(arc.beta, float) and isinstance(arc.alpha, float):
            hard, weights, curvatures = (
                each * count for each in _lone_coefficients(arc.beta, arc.alpha, self.gamma)
            )
        else:
            hard, weights, curvatures = _coefficients(arc.beta, arc.alpha, self.gamma, count)
        sources, targets = (list(map(tuple, end.tolist())) for end in (arc.sources, arc.targets))
        shares: Iterable[float] = repeat(1.0)
        if self.plate:
            shares = [self.share(s + t) for s, t in zip(sources, targets, strict=True)]
            weights, curvatures = (list(map(mul, shares, c)) for c in (weights, curvatures))
        fields = repeat(position), range(count), sources, targets, hard, weights, curvatures, shares
        return list(map(Member._make, zip(*fields, repeat(False), strict=False)))

    def _compute(self) -> list[list[Member]]:
        """Follow deterministic members from what is known, a level at a time."""
        arcs, levels = self.model.arcs, list[list[Member]]()
        if not any(isinstance(arcs[i].cpd, Deterministic) for i in self.claims):
            return levels
        waiting = [m for m in self.members if isinstance(arcs[m.arc].cpd, Deterministic)]
        known = self.constant | self.observed.keys()
        queue = Queue(waiting, {v for member in waiting for v in member.sources} - known)
        known |= self.partial
        while True:
            level = []
            for m in queue.pop_ready():
                sets = {self.observed[v] for v in m.sources if v not in self.constant}
                if len(sets) < 2 and known.isdisjoint(m.targets):
                    level.append(m)
                    known.update(m.targets)
                    if sets:
                        self.observed.update(dict.fromkeys(m.targets, sets.pop()))
                    else:
                        self.constant.update(m.targets)
            if not level:
                return levels
            levels.append(level)
            queue.learn(v for member in level for v in member.targets)

    def _strip(self, uses: Counter[int]) -> list[Member]:
        """Take out the members whose targets nothing else touches. Returns them, sources first."""
        pinned = self.constant | self.observed.keys() | self.partial
        if pinned.issuperset([v for v, count in uses.items() if count == 1]):
            return []
        uses = uses.copy()
        free = [i for i, m in enumerate(self.members) if pinned.isdisjoint(m.targets)]
        into: dict[int, list[int]] = {}
        for i in free:
            for v in self.members[i].targets:
                into.setdefault(v, []).append(i)
        stripped: dict[int, Member] = {}
        while free:
            member = self.members[i := free.pop()]
            is_alone = i not in stripped and all(uses[v] == 1 for v in member.targets)
            if is_alone and self._is_free(member):
                stripped[i] = member
                uses.subtract(member.scope)
                free += [j for v in member.sources if uses[v] == 1 for j in into.get(v, ())]
        self.members = [member for i, member in enumerate(self.members) if i not in stripped]
        return list(stripped.values())[::-1]

    def _allow_gaps(self, uses: Counter[int]) -> bool:
        """Strip, row by row, a real number that is missing and that only one member touches.

        Tells whether there was any."""
        columns = self.sets[0].partial - self.constant if self.sets and self.sets[0].hard else set()
        for i, member in enumerate(self.members if columns else ()):
            v, *others = member.targets
            alone = v in columns and not others and uses[v] == 1 and not member.hard
            if alone and self.is_real(v) and self.size(v) == 1 and self._is_free(member):
                self.members[i] = member._replace(has_gaps=True)
                self.partial.remove(v)
                self.observed[v] = 0
        return not self.partial.issuperset(columns)

    def _is_free(self, member: Member) -> bool:
        """At γ > 0 only α = 1 cancels the entropy that the member adds to H(all)."""
        arc = self.model.arcs[member.arc]
        if isinstance(arc.cpd, Factor | Potential) or getattr(arc.cpd, "claims", None) is not None:
            return False
        structure = self.gamma * self.share(member.targets)
        cancels = every(np.abs(member.weight - member.curvature - structure) <= 1e-12 * structure)
        return cancels and (member.hard or every(member.weight >= 0))


def _coefficients(
    beta: float | Floats, alpha: float | Floats, gamma: float, count: int
) -> tuple[list[Any], ...]:
    """For each of `count` members, whether it is hard, its weight and its curvature."""
    shape = np.broadcast_shapes(np.shape(beta), np.shape(alpha), (1, count))
    by_row = 2 in (np.ndim(beta), np.ndim(alpha))
    beta, alpha = (np.broadcast_to(c, shape).astype(float) for c in (beta, alpha))
    weights = (list(c.T) if by_row else c[0].tolist() for c in coefficients(beta, alpha, gamma))
    return (beta == math.inf).any(axis=0).tolist(), *weights


@lru_cache(256)
def _lone_coefficients(beta: float, alpha: float, gamma: float) -> tuple[list[Any], ...]:
    return _coefficients(beta, alpha, gamma, 1)
