"""What the junction tree of a graph would cost, found before any of its tables are made."""

import math

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.tree.elimination import best_elimination, join
from pdgl.engines.finite.tree.junction import Graph
from pdgl.ir.arrays import Ints

_BYTES_PER_ENTRY = 32  # about the most, for each entry that an `Elimination` counts
_BYTES_PER_PASS = 1 / 16  # the projection of each pass over an entry
_OWN_PASSES, _USUAL_PASSES = 4, 8
_FEW_ENTRIES = 4096  # With these, counting the passes would take longer than making them.


class Sketch:
    """`work` is in entries of a usual tree, and is inf if the tree does not fit in memory or in
    `most` work. A clique is passed over once for each term and twice for each child, so one with
    thousands of children costs far more than its entries."""

    @shielded()
    def __init__(self, graph: Graph, most: float = math.inf) -> None:
        start, scope, memory = graph.scopes.start, graph.scopes.scope, allowance().memory
        hidden, self._log_size = graph.present & (graph.fixed < 0), np.log(graph.sizes)
        limit = math.log(min(memory / _BYTES_PER_ENTRY, most))
        self._steps = best_elimination(start, scope, graph.placed, hidden, self._log_size, limit)
        self.graph, self.work = graph, math.inf
        if (entries := self._steps.entries) < math.inf:
            self.tree = join(*self._steps[:3], start, scope, graph.placed, len(hidden))
            passes = entries * _USUAL_PASSES if entries <= _FEW_ENTRIES else self._passes()
            needed = _BYTES_PER_ENTRY * entries + _BYTES_PER_PASS * passes
            if needed <= memory and passes / _USUAL_PASSES <= most:
                self.work = passes / _USUAL_PASSES

    def widest(self) -> Ints:
        """The variables of the largest clique."""
        order, start, near, _ = self._steps
        before = np.append(0, self._log_size[near].cumsum())
        step = (np.diff(before[start]) + self._log_size[order]).argmax()
        return np.append(near[start[step] : start[step + 1]], order[step])

    def _passes(self) -> float:
        """Over single entries, up the tree and down."""
        parent, start, scope, _, home = self.tree
        logs = np.add.reduceat(self._log_size[scope], start[:-2])
        entries = np.concatenate([np.exp(logs), [1, 0]])  # The top, and the home −1.
        return float(_OWN_PASSES * entries.sum() + 2 * entries[parent].sum() + entries[home].sum())
