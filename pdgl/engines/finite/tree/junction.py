"""A junction tree that keeps its products, so that new evidence redoes only what it changes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.tree.elimination import Tree
from pdgl.engines.finite.tree.layout import Evidence, Scopes, project
from pdgl.engines.finite.tree.products import (
    ADD,
    MAXIMISE,
    UNSEEN,
    Tables,
    Wiring,
    addresses,
    fall,
    from_logs,
    rise,
)
from pdgl.engines.finite.tree.wiring import sorted_scope, wire
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats, Ints

_NO_CELLS = np.zeros((0, 1), np.int32)


class Graph(NamedTuple):
    """μ ∝ exp(Σ log) over the `placed` terms and `present` variables, some of which are `fixed`."""

    scopes: Scopes
    log: Floats  # by place
    placed: Bools
    present: Bools
    sizes: Ints
    fixed: Ints


class Junction:
    """`tree` has the axes of each clique, and `evidence` what its entries observe. Term t's numbers
    begin at `log[log_start[t]]`."""

    def __init__(
        self, tree: Tree, evidence: Evidence, wiring: Wiring, log: Floats, log_start: Ints
    ) -> None:
        self.tree, self.evidence, self.wiring = tree, evidence, wiring
        self.cliques, variables = len(tree.parent), len(evidence.sizes)
        self.tables = _tables(wiring, variables, log, log_start)
        self.first_term = self.cliques + variables
        self._asked: tuple[dict[int, int], bool] | None = None
        self._log_total, self._fallen = 0.0, 0

    @staticmethod
    def of(graph: Graph, tree: Tree) -> "Junction":
        scopes, n = graph.scopes, len(graph.sizes)
        tree = tree._replace(scope=sorted_scope(tree, n))
        evidence = Evidence(graph.sizes, graph.fixed, np.full(n, -1), _NO_CELLS)
        wiring = wire(tree, evidence, scopes, graph.present)
        return Junction(tree, evidence, wiring, graph.log, scopes.table_start)

    def condition(self, given: Mapping[int, int], greedy: bool = False) -> float:
        """log Σ exp(Σ log) over the joint states that agree with `given`, or with `greedy` the
        largest Σ log. A state that the variable does not have agrees with none."""
        if self._asked != (given, greedy):
            if self._asked is None or self._asked[1] != greedy:
                self.tables.stale[:] = 1
            self._asked, self._fallen = None, 0
            states = np.full(len(self.tables.seen), UNSEEN)
            states[list(given)] = list(given.values())
            self._log_total = rise(self.wiring, self.tables, states, MAXIMISE if greedy else ADD)
            self._asked = dict(given), greedy
        return self._log_total

    def masses(self, first: int, end: int) -> Floats:
        """A view of μ(· | given) on these factors, end to end."""
        if self._fallen < end:
            factors = max(end, self.first_term)
            fall(self.wiring, self.tables, factors)
            self._fallen = factors
        return self.tables.masses[self.wiring.factor_start[first] : self.wiring.factor_start[end]]

    def scope(self, clique: int) -> Ints:
        return self.tree.scope[self.tree.scope_start[clique] : self.tree.scope_start[clique + 1]]

    def entries(self, clique: int) -> slice:
        return slice(*self.wiring.entry_start[clique : clique + 2])

    def groups(self, clique: int, of: int) -> Ints:
        """For each entry of `clique`, the address of its group in `of`: itself, or a child."""
        found = np.empty(np.diff(self.wiring.entry_start[clique : clique + 2]), np.uint32)
        addresses(self.wiring, of + len(self.wiring.home) * (of == clique), found)
        return found

    def places(self, clique: int, variables: Sequence[int]) -> Ints:
        """For each entry of the clique, its place in a table over `variables`."""
        count = self.wiring.entry_start[clique + 1] - self.wiring.entry_start[clique]
        return self._project(clique, variables, count)

    def _project(self, clique: int, variables: Sequence[int], count: int) -> Ints:
        found, onto = np.empty(count, np.uint32), np.array(variables, dtype=np.int64)
        project(self.evidence, self.scope(clique), onto, np.False_, self._stride, found)
        return found

    @cached_property
    def highest(self) -> Ints:
        """By variable, the highest clique that holds it; the top, if it is always observed."""
        found = np.full(len(self.evidence.sizes), self.cliques - 1)
        found[self.tree.scope] = np.repeat(np.arange(self.cliques), np.diff(self.tree.scope_start))
        return found

    @cached_property
    def _stride(self) -> Ints:
        return np.zeros(len(self.evidence.sizes), dtype=np.int64)


@kernel
def _tables(wiring: Wiring, variables: int, log: Floats, log_start: Ints) -> Tables:
    start, factors, cliques = wiring.factor_start, len(wiring.home), len(wiring.entry_start) - 1
    values, depth, scale = np.empty(start[-1]), np.zeros(factors), np.zeros(factors)
    for f in range(cliques + variables, factors):
        own, first = values[start[f] : start[f + 1]], log_start[f - cliques - variables]
        for i in range(len(own)):
            own[i] = log[first + i]
        if len(own):
            scale[f], depth[f] = from_logs(own)
    largest = 0
    for k in range(cliques):
        largest = max(largest, wiring.entry_start[k + 1] - wiring.entry_start[k])
    return Tables(
        values, depth, scale, np.full(variables, UNSEEN), np.full(cliques, 1),
        np.empty(wiring.entry_start[-1]), np.empty(start[cliques]), np.empty(start[-1]),
        np.empty(largest), np.empty(largest),
    )  # fmt: skip
