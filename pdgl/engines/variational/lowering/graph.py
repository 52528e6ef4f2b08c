"""The guide as a directed graph: who draws each hidden variable, in what order, given what.

Hard arcs are the backbone. Every other hidden variable gets an automatic guide as late as it can,
given its earlier neighbours once the later variables are eliminated: an optimal μ needs no more.
"""

import heapq
import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from pdgl.engines.variational.lowering.members import Group, Member, Queue, Refusal, grouped, some
from pdgl.engines.variational.lowering.shapes import Shape, Shaper
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.ir import Deterministic, Point

_MOST_BRANCHES, _MOST_BRANCHED_NUMBERS, _FEW_BRANCHES = 1024, 2**24, 16
"""Finite variables are all enumerated if their joint states, and the values that each needs, fit.
If some must be drawn, only the first few are."""

_MOST_NEIGHBOURS = 256


class Follow(NamedTuple):
    """Draw the targets of some members from their cpd. `enumerated` goes by target."""

    group: Group
    enumerated: tuple[bool, ...]


class Approximate(NamedTuple):
    """Draw from an automatic guide. `owner` is the `Guide()` arc that stands for it, if any."""

    shape: Shape
    enumerated: bool
    owner: int | None


class Lookup(NamedTuple):
    """Draw a row of a data set other than the first, and read its cells."""

    data: int


Step = Follow | Approximate | Lookup


class Graph:
    """`steps` draw the hidden variables but for the `collapsed`, which are finite, come last, and
    take their exact optimum given all the rest.
    """

    def __init__(self, survey: Survey, collapse: bool, branch: bool = True) -> None:
        self.survey, self.shaper = survey, Shaper(survey)
        self.row = survey.sets[0].index if survey.sets else None
        self.observed = {v for v, data in survey.observed.items() if data == 0}
        self.steps: list[Step] = []
        self.parents: dict[int, frozenset[int]] = {}
        """Of each variable that is drawn, in the order of the draws."""
        self.certain: set[int] = set()
        """Those that their parents decide."""
        self.atoms: set[int] = set(survey.partial)
        """Those that are cells of data, in some rows at least."""
        self.enumerated: set[int] = set()
        self.branches = 1

        computed = {m[:2] for level in survey.computed for m in level}
        self.hard = [m for m in survey.members if m.hard and m[:2] not in computed]
        self.soft = [m for m in survey.members if not m.hard]
        self._check_hard_arcs()
        loose = survey.hidden - {v for member in self.hard for v in member.targets}
        self.collapsed = self._collapsible(loose) if collapse else set()
        self._check_claims()
        self._most_branches = self._branch_limit() if branch else 1
        self._add_lookups()
        self._schedule(loose - self.collapsed)
        self.sampled = self.parents.keys() - self.certain - self.enumerated
        self.scored = self._thresholded() & self.sampled
        """Draws that a finite function reads, so that no gradient passes through them."""
        self.is_sampled = bool(self.sampled)
        self.draws_shared = any(map(survey.is_shared, self.sampled))
        self.draws_finite = bool(self.scored) or any(
            map(survey.is_discrete, self.sampled - {d.index for d in survey.sets})
        )

    def _thresholded(self) -> set[int]:
        found = {v for v in self.certain if not self.survey.is_real(v)}
        for v in reversed(self.parents):
            if v in found and v in self.certain:
                found |= self.parents[v]
        return set(filter(self.survey.is_real, found))

    def _check_hard_arcs(self) -> None:
        survey, arcs = self.survey, self.survey.model.arcs
        for arc in arcs:
            if isinstance(arc.cpd, Point) and some(arc.beta < 0):
                raise Refusal(f"{arc.name} is a disbelieved point, so there is no finite minimum.")
        for data in survey.sets:
            if not data.hard or (data.partial and data is not survey.sets[0]):
                raise Refusal(
                    f"{arcs[data.arcs[0]].name} is soft data, or a second data set with missing "
                    "cells. The variational engine takes neither: make it hard and complete."
                )
        spoken_of = {v for member in survey.members for v in member.targets}
        if gaps := sorted(filter(survey.is_real, survey.partial - spoken_of)):
            raise Refusal(
                f"The data has NaN in {survey.names(gaps)}, and no arc says what that could be, so "
                "any value would do. Add a belief about it, or fill or drop those rows."
            )
        survey.check_one_hard_arc_each(survey.touched)

    def _check_claims(self) -> None:
        survey, arcs = self.survey, self.survey.model.arcs
        for member in (m for m in survey.members if self.collapsed.isdisjoint(m.scope)):
            silent = getattr(arcs[member.arc].cpd, "claims", None) is not None
            if silent and (member.hard or some(member.curvature != 0)):
                raise Refusal(
                    f"{survey.name(member)} has rows that make no claim, so the variational engine "
                    "cannot bound its entropy. Fill those rows, or use gamma=1."
                )

    def _collapsible(self, loose: set[int]) -> set[int]:
        """The loose finite variables that no draw needs, if conditioning their entropies on all the
        draws is a bound that loses no cancellation."""
        survey = self.survey
        found = {v for v in loose if not survey.is_real(v)}
        found -= {v for member in self.hard for v in member.sources}
        for member in self.soft:
            if not found.isdisjoint(member.scope) and some(member.curvature != 0):
                rest = set(member.targets) - found - survey.constant
                rest -= {v for v in self.observed if survey.plate or survey.is_real(v)}
                if rest or some(member.curvature < 0):
                    return set()
        return found

    def _add_lookups(self) -> None:
        for number, data in enumerate(self.survey.sets[1:], 1):
            self.steps.append(Lookup(number))
            self.parents[data.index] = frozenset()
            cells = [v for v, s in self.survey.observed.items() if s == number and v != data.index]
            self.parents.update(dict.fromkeys(cells, frozenset([data.index])))
            self.certain.update(cells)
            self.atoms.update(cells)

    def _schedule(self, loose: set[int]) -> None:
        stages = self._stages(loose)
        order = [*self.parents]
        for stage in stages:
            for item in stage:
                order += item.targets if isinstance(item, Member) else [item]
        neighbours = self._earlier_neighbours([*order, *sorted(self.collapsed)]) if loose else {}
        arcs = self.survey.model.arcs
        owners = {v: i for i in self.survey.guides for v in arcs[i].targets[0].tolist()}
        for stage in stages:
            if members := [item for item in stage if isinstance(item, Member)]:
                self.steps += self._follow(members)
                self._note_parents(members)
            else:
                self._approximate([v for v in stage if isinstance(v, int)], neighbours, owners)

    def _stages(self, loose: set[int]) -> list[Sequence[Member | int]]:
        """Levels of hard members, and between them the loose variables that the next ones need."""
        survey, stages = self.survey, list[Sequence[Member | int]]()
        queue, rank = Queue(self.hard, survey.hidden), _ranks(self.soft, loose)
        loose, shared = set(loose), set(filter(survey.is_shared, loose))
        waiting, wanted = len(self.hard), [missing for _, missing in queue.missing()]
        while waiting or loose:
            if ready := queue.pop_ready():
                waiting -= len(ready)
                wanted += queue.learn(v for member in ready for v in member.targets)
                stages.append(sorted(ready, key=lambda member: member.arc))
                continue
            # Only a member that has learnt of a source can have come to wait for loose ones alone.
            needed = {v for missing in wanted if missing <= loose for v in missing}
            if waiting and not needed:
                names = ", ".join(dict.fromkeys(survey.name(m) for m, _ in queue.missing()))
                raise Refusal(
                    f"The hard arcs among {names} form a cycle, so a guide cannot draw from them "
                    "in turn. Give one a finite beta."
                )
            needed, shared = (needed or loose) | shared, set()
            stages.append(sorted(needed, key=lambda v: (self._kind(v), rank[v])))
            loose -= needed
            wanted = queue.learn(needed)
        return stages

    def _kind(self, v: int) -> int:
        """Shared reals, finite variables, other reals, and reals that some rows give."""
        survey = self.survey
        return (
            1 if not survey.is_real(v) else 0 if survey.is_shared(v) else 2 + (v in survey.partial)
        )

    def _earlier_neighbours(self, order: list[int]) -> dict[int, set[int]]:
        """The row stands for all that it decides."""
        survey, position = self.survey, {v: i for i, v in enumerate(order)}
        found: dict[int, set[int]] = {v: set() for v in order}

        def join(scope: Iterable[int], by_row: bool = False) -> None:
            drawn = {v for v in scope if v in position}
            if drawn:
                last = max(drawn, key=position.__getitem__)
                found[last] |= drawn - {last}
                if self.row is not None and (by_row or not self.observed.isdisjoint(scope)):
                    found[last].add(self.row)

        for member in survey.members:
            join(member.scope, not isinstance(member.weight, float))
        for arc in survey.guides:
            join(survey.scope_of(arc))
        for v in survey.partial:
            join([v], True)
        for v in reversed(order):
            if survey.is_shared(v):
                found[v] = set(filter(survey.is_shared, found[v]))
            if len(found[v]) > _MOST_NEIGHBOURS:
                latest = sorted(found[v], key=lambda u: position.get(u, math.inf))
                found[v] = set(latest[-_MOST_NEIGHBOURS:])
            join(found[v])
        return found

    def _follow(self, members: list[Member]) -> list[Step]:
        steps: list[Step] = []
        for group in grouped(members):
            certain = isinstance(self.survey.model.arcs[group.arc].cpd, Deterministic)
            flags = tuple(not certain and self._branch(c.tolist()) for c in group.targets)
            steps.append(Follow(group, flags))
        return steps

    def _note_parents(self, members: list[Member]) -> None:
        for member in members:
            for i, v in enumerate(member.targets):
                given = member.sources + member.targets[:i]
                self.parents[v] = frozenset(given) - self.survey.constant
            if isinstance(self.survey.model.arcs[member.arc].cpd, Deterministic):
                self.certain.update(member.targets)

    def _approximate(
        self, variables: list[int], neighbours: dict[int, set[int]], owners: dict[int, int]
    ) -> None:
        for (kind, owner), alike in groupby(variables, lambda v: (self._kind(v), owners.get(v))):
            for targets in [[v] for v in alike] if kind == 1 else [list(alike)]:
                shape = self.shaper.guide(targets, [neighbours[v] for v in targets])
                self.steps.append(Approximate(shape, self._branch(targets), owner))
                by_row = {self.row} if shape.rows and self.row is not None else set()
                for v, parents in zip(targets, shape.parents, strict=True):
                    self.parents[v] = frozenset(parents) | by_row

    def _branch_limit(self) -> int:
        survey = self.survey
        certain = (m for m in self.hard if isinstance(survey.model.arcs[m.arc].cpd, Deterministic))
        drawn = survey.hidden.difference(self.collapsed, *(member.targets for member in certain))
        bits = sum(math.log2(survey.size(v)) for v in drawn if not survey.is_real(v))
        most = min(_MOST_BRANCHES, _MOST_BRANCHED_NUMBERS // self.shaper.numbers)
        return most if most > _FEW_BRANCHES and bits <= math.log2(most) else _FEW_BRANCHES

    def _branch(self, variables: list[int]) -> bool:
        """Enumerate these like variables if they are finite, and there is room."""
        if self.survey.is_real(variables[0]):
            return False
        branches = self.branches * self.survey.size(variables[0]) ** len(variables)
        if branches > self._most_branches:
            return False
        self.branches = branches
        self.enumerated.update(variables)
        return True


def ancestral(members: list[Member]) -> list[Step]:
    """Steps that draw from `members`, which come sources first."""
    depth: dict[int, int] = {}
    levels: dict[int, list[Member]] = {}
    for member in members:
        level = max((depth.get(v, 0) for v in member.sources), default=0)
        depth.update(dict.fromkeys(member.targets, level + 1))
        levels.setdefault(level, []).append(member)
    groups = (group for level in sorted(levels) for group in grouped(levels[level]))
    return [Follow(group, (False,) * len(group.targets)) for group in groups]


def _ranks(members: list[Member], variables: set[int]) -> dict[int, int]:
    """An order with sources before targets, as far as cycles allow."""
    children: dict[int, set[int]] = {v: set() for v in variables}
    for member in members:
        for v in variables.intersection(member.sources):
            children[v] |= variables.intersection(member.targets)
    missing = dict.fromkeys(variables, 0)
    for child in (child for found in children.values() for child in found):
        missing[child] += 1
    heap, rank = sorted((count, v) for v, count in missing.items()), dict[int, int]()
    while heap:
        if (v := heapq.heappop(heap)[1]) not in rank:
            rank[v] = len(rank)
            for child in children[v]:
                missing[child] -= 1
                heapq.heappush(heap, (missing[child], child))
    return rank
