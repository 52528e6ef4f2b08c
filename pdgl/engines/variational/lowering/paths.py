"""What depends on what in a guide."""

from collections.abc import Collection, Iterable

from pdgl.engines.variational.lowering.graph import Follow, Graph

Variables = frozenset[int]


class Paths:
    """`controlled` are the arcs that may move, or None if any may."""

    def __init__(self, graph: Graph, controlled: Collection[int] | None) -> None:
        self.graph, self.survey = graph, graph.survey
        self._position = {v: i for i, v in enumerate(graph.parents)}
        self._controlled, self._ancestors = controlled, self._find_ancestors()
        self._sampled = self._bits(graph.sampled)

    def last(self, variables: Variables) -> int | None:
        drawn = (v for v in variables if v in self._position)
        return max(drawn, key=self._position.__getitem__, default=None)

    def missing(self, v: int, given: Variables) -> Variables:
        """The parents of `v` that `given` does not decide."""
        graph = self.graph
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
        reach, kept = self._ancestry([v]), set[int]()
        while more := {u for u in given - kept if self._ancestry([u]) & reach}:
            reach |= self._ancestry(more)
            kept |= more
        return frozenset(kept)

    def _find_ancestors(self) -> dict[int, int]:
        """For each drawn variable, a bit for itself and each ancestor. Bit 0 is the row's."""
        found: dict[int, int] = {}
        for v, parents in self.graph.parents.items():
            found[v] = self._bits([v])
            for parent in parents:
                found[v] |= found.get(parent, 1)
        return found

    def _bits(self, variables: Iterable[int]) -> int:
        return sum(2 << self._position[v] for v in variables if v in self._position)

    def _ancestry(self, variables: Iterable[int]) -> int:
        bits = 0
        for v in variables:
            bits |= self._ancestors.get(v, 1)
        return bits

    def follows_row(self, variables: Variables) -> bool:
        return bool(self._ancestry(variables) & 1)

    def is_countable(self, variables: Variables) -> bool:
        graph = self.graph
        return all(
            v in graph.observed
            or v in graph.enumerated
            or (v in graph.certain and not self.survey.is_real(v))
            for v in variables
        )

    def is_exactly_counted(self, variables: Variables) -> bool:
        return self.is_countable(variables) and not self._ancestry(variables) & self._sampled

    def implicit(self, variables: Variables) -> list[int]:
        """The real ones that are functions of draws, and so have no density at hand."""
        found = variables & self.graph.certain - self.graph.atoms
        return sorted(filter(self.survey.is_real, found))

    def can_move(self, variables: Variables) -> bool:
        """Whether a guide or a controlled arc has a say in how the variables are drawn."""
        if self._controlled is None:
            return True
        fixed = [s.group for s in self.graph.steps if isinstance(s, Follow)]
        still = {
            v for g in fixed if g.arc not in self._controlled for c in g.targets for v in c.tolist()
        }
        moving = self.graph.parents.keys() - still - self.survey.observed.keys()
        return bool(self._ancestry(variables) & self._bits(moving))
