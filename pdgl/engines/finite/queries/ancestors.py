"""Queries of a factor graph that ends in a network, of which each needs only its ancestors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.lowering.stripping import strip
from pdgl.engines.finite.queries.belief import TreeBelief, check_query
from pdgl.engines.finite.queries.walks import extend
from pdgl.engines.finite.tree.elimination import Elimination
from pdgl.engines.finite.tree.junction import Graph, Junction, fits, widest
from pdgl.ir.arrays import Floats, Ints

# The work of making a tree, in entries: a fixed part, and a part for each variable of the model.
_PER_TREE, _PER_VARIABLE = 50_000, 20
_AGAIN = 0.4  # the work of new evidence on a tree, as a share of that of making it


class GraphBelief:
    """See `pdgl.engines.interface.Belief`. The terms that `problem` stripped come first in `graph`,
    and sum to 1 over their targets.

    A question is put to a tree of just its own ancestors, until such trees have cost as much, under
    one set of evidence, as the whole tree would. Then that is made, and kept.
    """

    def __init__(self, problem: Problem, graph: Graph, local: bool) -> None:
        self.problem, self.graph, self.local = problem, graph, local
        self._overhead = _PER_TREE + _PER_VARIABLE * len(graph.sizes)
        self._recent = _Recent({})

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Floats:
        check_query(self.problem, [*variables, *given])
        return self._tree_for(variables, self._under(given)).marginal(variables, given)

    def marginals(self, given: Mapping[int, int]) -> dict[int, Floats]:
        check_query(self.problem, given)
        recent, work = self._under(given), self._whole_work
        if work > self._overhead and work > recent.work + self._overhead * len(self._leaves):
            found: dict[int, Floats] = {}
            for v in [*self._leaves, *self.graph.present.nonzero()[0].tolist()]:
                if v not in found:
                    found |= self._tree_for([v], recent).marginals(given)
            return dict(sorted(found.items()))
        recent.tree = self._whole
        return self._whole.marginals(given)

    def sample(self, count: int, random: np.random.Generator) -> dict[int, Ints]:
        return extended(self.problem, self._core.states(count, random), random)

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        return self._whole.mode(given)

    def _under(self, given: Mapping[int, int]) -> "_Recent":
        recent = self._recent
        if recent.given != given:
            recent = self._recent = _Recent(given)
        return recent

    def _tree_for(self, variables: Sequence[int], recent: "_Recent") -> TreeBelief:
        tree = recent.tree
        if tree is not None and all(tree.present[v] for v in variables):
            return tree
        asked = [*variables, *recent.given]
        if len(self.problem.stripping) and all(self.problem.forest.present[v] for v in asked):
            return self._core
        recent.work += self._overhead
        if self._whole_work > recent.work:
            graph = self._ancestors(asked)
            elimination = graph.eliminated()
            recent.work += elimination.entries
            if self._whole_work > recent.work or self._whole_work == math.inf:
                recent.tree = tree = self._tree(graph, elimination)
                return tree
        recent.tree = self._whole
        return self._whole

    @cached_property
    def _leaves(self) -> list[int]:
        """A target of each stripped term that no other term needs."""
        scopes, stripped = self.problem.terms.scopes, self.problem.stripping
        uses = np.bincount(scopes.scope, minlength=len(self.graph.sizes))
        last = scopes.scope[scopes.start[stripped + 1] - 1]
        return list(last[uses[last] == 1].tolist())

    @property
    def _whole_work(self) -> float:
        """Of answering new evidence on the whole tree; 0 if there is no other."""
        if not len(self.problem.stripping):
            return 0.0
        if "_whole" in vars(self):
            return _AGAIN * self._elimination.entries
        return self._elimination.entries if fits(self._elimination) else math.inf

    @cached_property
    def _elimination(self) -> Elimination:
        return self.graph.eliminated()

    @cached_property
    def _whole(self) -> TreeBelief:
        return self._tree(self.graph, self._elimination)

    @cached_property
    def _core(self) -> TreeBelief:
        if not len(self.problem.stripping):
            return self._whole
        graph = self._ancestors([])
        return self._tree(graph, graph.eliminated())

    @shielded()
    def _ancestors(self, variables: Iterable[int]) -> Graph:
        graph, pinned = self.graph, np.zeros(len(self.graph.sizes), bool)
        pinned[self.problem.forest.present] = pinned[list(variables)] = True
        needless, gone = strip(self.problem.terms.scopes, self.problem.stripped, pinned)
        placed = graph.placed.copy()
        placed[needless] = False
        return graph._replace(placed=placed, present=graph.present & ~gone)

    @shielded()
    def _tree(self, graph: Graph, elimination: Elimination) -> TreeBelief:
        if not fits(elimination):
            raise self.problem.forest.too_wide(widest(elimination, graph.sizes))
        junction = Junction.of(graph, graph.tree(elimination))
        return TreeBelief(self.problem, [junction], graph.present, self.local)


class _Recent:
    """The evidence of the latest question, the work done under it, and the last tree used."""

    def __init__(self, given: Mapping[int, int]) -> None:
        self.given, self.work = dict(given), 0.0
        self.tree: TreeBelief | None = None


def extended(problem: Problem, states: Ints, random: np.random.Generator) -> dict[int, Ints]:
    """The core's `states`, [variable, draw], and each stripped term's targets given its sources."""
    scopes, order = problem.terms.scopes, problem.stripping[::-1]
    extend(scopes, problem.numbers.log, problem.seen.sizes, order, states, random)
    return {v: states[v] for v in problem.touched.nonzero()[0].tolist()}
