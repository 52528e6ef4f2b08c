"""What depends on what in a guide."""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import count

from pdgl.engines.variational.lowering.graph import Follow, Graph

Variables = frozenset[int]


class Paths:
    """`controlled` are the arcs that may move, or None if any may."""

    def __init__(self, graph: Graph, controlled: Collection[int] | None) -> None:
        self.graph, self.survey = graph, graph.survey
        self._position = {v: i for i, v in enumerate(graph.parents)}
        self._controlled = controlled

    def last(self, variables: Variables) -> int | None:
        last, latest = None, -1
        for v in variables:
            if (position := self._position.get(v, -1)) > latest:
                last, latest = v, position
        return last

    def missing(self, v: int, given: Variables) -> Variables:
        """The parents of `v` that `given` does not decide."""
        graph = self.graph
        if graph.parents[v] <= given:
            return frozenset()
        has_row = self.survey.plate or graph.row in given

        def decided(parent: int) -> bool:
            waiting, seen = [parent], {parent}
            while waiting:
                if (u := waiting.pop()) in given or (has_row and u in graph.observed):
                    continue
                if u not in graph.certain:
                    return False
                waiting += graph.parents[u] - seen
                seen |= graph.parents[u]
            return True

        return frozenset(u for u in graph.parents[v] if not decided(u))

    def relevant(self, v: int, given: Variables) -> Variables:
        """`given`, less what shares no ancestor with `v`, directly or through the others."""
        if given <= self.graph.parents[v]:
            return given
        reach, kept = self._roots_of([v]), set[int]()
        while more := {u for u in given - kept if self._roots_of([u]) & reach}:
            reach |= self._roots_of(more)
            kept |= more
        return frozenset(kept)

    @cached_property
    def _roots(self) -> dict[int, int]:
        """For each drawn variable, a bit for each ancestor that has no parents. Bit 0 is the row's.

        A lone bit is kept as minus its place, or many independent draws would take n² bits.
        """
        found, places = dict[int, int](), count(1)
        for v, parents in self.graph.parents.items():
            codes = {found.get(parent, 1) for parent in parents} or {-next(places)}
            found[v] = codes.pop() if len(codes) == 1 else _bits(codes)
        return found

    def _roots_of(self, variables: Iterable[int]) -> int:
        return _bits([self._roots.get(v, 1) for v in variables])

    def _with_descendants(self, variables: Iterable[int]) -> set[int]:
        found = set(variables)
        for v, parents in self.graph.parents.items():
            if not found.isdisjoint(parents):
                found.add(v)
        return found

    def follows_row(self, variables: Variables) -> bool:
        return bool(self._roots_of(variables) & 1)

    def is_countable(self, variables: Variables) -> bool:
        graph = self.graph
        return all(
            v in graph.observed
            or v in graph.enumerated
            or (v in graph.certain and not self.survey.is_real(v))
            for v in variables
        )

    def is_exactly_counted(self, variables: Variables) -> bool:
        return self.is_countable(variables) and self._sampled.isdisjoint(variables)

    @cached_property
    def _sampled(self) -> set[int]:
        return self._with_descendants(self.graph.sampled)

    def implicit(self, variables: Variables) -> list[int]:
        """The real ones that are functions of draws, and so have no density at hand."""
        found = variables & self.graph.certain - self.graph.atoms
        return sorted(filter(self.survey.is_real, found))

    def can_move(self, variables: Variables) -> bool:
        """Whether a guide or a controlled arc has a say in how the variables are drawn."""
        return self._controlled is None or not self._moving.isdisjoint(variables)

    @cached_property
    def _moving(self) -> set[int]:
        fixed = [s.group for s in self.graph.steps if isinstance(s, Follow)]
        held = (group for group in fixed if group.arc not in (self._controlled or ()))
        still = {v for group in held for column in group.targets for v in column.tolist()}
        return self._with_descendants(
            self.graph.parents.keys() - still - self.survey.observed.keys()
        )


def _bits(codes: Iterable[int]) -> int:
    bits = 0
    for code in codes:
        bits |= 1 << -code if code < 0 else code
    return bits
