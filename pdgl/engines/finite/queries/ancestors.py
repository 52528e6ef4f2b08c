"""Queries of a factor graph that ends in a network, of which each needs only its ancestors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.lowering.stripping import strip
from pdgl.engines.finite.queries.belief import TreeBelief, check_query
from pdgl.engines.finite.queries.sketch import Sketch
from pdgl.engines.finite.queries.walks import extend
from pdgl.engines.finite.tree.junction import Graph, Junction
from pdgl.ir.arrays import Floats, Ints

# Beside that of its `Sketch`, the work of making a tree has a fixed part, a part for each variable
# of the model, and a larger one for each variable of the tree.
_PER_TREE, _PER_VARIABLE, _PER_MEMBER = 30_000, 10, 400
_AGAIN = 0.3  # the work of new evidence on a tree, as a share of that of making it


class GraphBelief:
    """See `pdgl.engines.interface.Belief`. The terms that `problem` stripped come first in `graph`,
    and sum to 1 over their targets.

    A question is put to a tree of just its own ancestors, until such trees have lost as much work
    as the whole tree would take. Then that is made, and kept.
    """

    def __init__(self, problem: Problem, graph: Graph, local: bool) -> None:
        self.problem, self.graph, self.local = problem, graph, local
        self._overhead = _PER_TREE + _PER_VARIABLE * len(graph.sizes)
        self._given: Mapping[int, int] = {}
        self._last: TreeBelief | None = None
        self._lost = 0.0

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Floats:
        check_query(self.problem, [*variables, *given])
        self._note(given)
        tree = self._last
        if tree is None or not all(tree.present[v] for v in [*variables, *given]):
            tree = self._tree_for([*variables, *given])
        return tree.marginal(variables, given)

    def marginals(self, given: Mapping[int, int]) -> dict[int, Floats]:
        check_query(self.problem, given)
        self._note(given)
        if (whole := self._whole_if_quicker) is not None:
            self._last = whole
            return whole.marginals(given)
        # Leaves go in batches, which grow until their trees cost more than their overhead saves.
        found, leaves, size, most = dict[int, Floats](), self._leaves, 1, math.inf
        while leaves := [v for v in leaves if v not in found]:
            batch = leaves[:size]
            work = math.inf if len(batch) == 1 else self._overhead * math.sqrt(len(batch))
            try:
                found |= self._tree_for([*batch, *given], work).marginals(given)
                size = int(min(2 * size, most))
            except _TooManyError:
                size = most = len(batch) // 2
        return dict(sorted(found.items()))

    def sample(self, count: int, random: np.random.Generator) -> dict[int, Ints]:
        return extended(self.problem, self._core.states(count, random), random)

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        return self._whole.mode(given)

    def _note(self, given: Mapping[int, int]) -> None:
        """New evidence would have cost the whole tree some work too."""
        if given != self._given:
            self._given, self._last = dict(given), None
            if self._lost:
                again = _AGAIN * (self._overhead_of(self.graph) + self._sketch.work)
                self._lost = 0.0 if "_whole" in vars(self) else max(0.0, self._lost - again)

    def _tree_for(self, asked: Sequence[int], most_work: float = math.inf) -> TreeBelief:
        if all(self.problem.forest.present[v] for v in asked):
            return self._core
        tree = None
        if self._whole_work > self._lost + self._overhead:
            graph = self._ancestors(asked)
            if self._whole_work > self._lost + self._overhead_of(graph):
                sketch = Sketch(graph, most_work)
                if sketch.work > most_work:
                    raise _TooManyError
                work = self._overhead_of(graph) + sketch.work
                if self._whole_work > self._lost + work or self._whole_work == math.inf:
                    tree, self._lost = self._tree(sketch), self._lost + work
        self._last = tree = tree or self._whole
        return tree

    def _overhead_of(self, graph: Graph) -> float:
        return self._overhead + _PER_MEMBER * int(np.count_nonzero(graph.present))

    @property
    def _whole_work(self) -> float:
        """Of answering new evidence on the whole tree, which may first have to be made."""
        work = self._overhead_of(self.graph) + self._sketch.work
        return _AGAIN * work if "_whole" in vars(self) else work

    @cached_property
    @shielded()
    def _whole_if_quicker(self) -> TreeBelief | None:
        """Than trees for the leaves, which between them hold every variable too."""
        trees = self._sketch.work / self._overhead if len(self.problem.stripping) else 0
        return self._whole if trees < 1 or trees < len(self._leaves) else None

    @cached_property
    def _leaves(self) -> list[int]:
        """A target of each stripped term that no other term needs."""
        scopes, stripped = self.problem.terms.scopes, self.problem.stripping
        uses = np.bincount(scopes.scope, minlength=len(self.graph.sizes))
        last = scopes.scope[scopes.start[stripped + 1] - 1]
        return list(last[uses[last] == 1].tolist())

    @cached_property
    def _sketch(self) -> Sketch:
        return Sketch(self.graph)

    @cached_property
    def _whole(self) -> TreeBelief:
        if not len(self.problem.stripping):
            return self._core
        return self._tree(self._sketch)

    @cached_property
    @shielded()
    def _core(self) -> TreeBelief:
        graph = self._ancestors([]) if len(self.problem.stripping) else self.graph
        if graph.scopes is not self.problem.terms.scopes:
            return self._tree(Sketch(graph))
        junction = Junction.of(graph, self.problem.forest.tree)
        return TreeBelief(self.problem, [junction], graph.present, self.local)

    @shielded()
    def _ancestors(self, variables: Iterable[int]) -> Graph:
        graph, pinned = self.graph, np.zeros(len(self.graph.sizes), bool)
        pinned[self.problem.forest.present] = pinned[list(variables)] = True
        needless, gone = strip(self.problem.terms.scopes, self.problem.stripped, pinned)
        placed = graph.placed.copy()
        placed[needless] = False
        return graph._replace(placed=placed, present=graph.present & ~gone)

    @shielded()
    def _tree(self, sketch: Sketch) -> TreeBelief:
        if sketch.work == math.inf:
            raise self.problem.forest.too_wide(sketch.widest())
        junction = Junction.of(sketch.graph, sketch.tree)
        return TreeBelief(self.problem, [junction], sketch.graph.present, self.local)


class _TooManyError(Exception):
    """The tree of a batch of leaves would be too large."""


def extended(problem: Problem, states: Ints, random: np.random.Generator) -> dict[int, Ints]:
    """The core's `states`, [variable, draw], and each stripped term's targets given its sources."""
    scopes, order = problem.terms.scopes, problem.stripping[::-1]
    extend(scopes, problem.numbers.log, problem.seen.sizes, order, states, random)
    return {v: states[v] for v in problem.touched.nonzero()[0].tolist()}
