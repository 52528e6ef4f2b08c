"""The optimum on a block of rows of data, as a `Junction`."""

from collections.abc import Mapping, Sequence

import numpy as np

from pdgl.engines.finite.lowering.pieces import Piece
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.tree.junction import Junction
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.products import UNSEEN, Wiring
from pdgl.ir.arrays import Floats, Ints

_ELSEWHERE = UNSEEN - 1  # the state of a row that is in another block


class Shard(Junction):
    """Each clique has one term, μ(entry | group), and each projection is one block. The row
    variable's factor covers just the block's rows."""

    def __init__(self, problem: Problem, piece: Piece, surprise: Floats) -> None:
        layout, block = piece.layout, piece.block
        self.tree, self.evidence = problem.forest.tree, block.evidence
        self.rows, self.index, self.cliques = block.rows, problem.seen.index, len(layout.parent)
        self._full_start, self._alive = block.layout.entry_start, piece.alive

        # Hard rows are the top's groups in a layout. Here it has one, and their masses are a term.
        group = np.repeat(np.arange(layout.group_start[-1]), np.diff(layout.group_entries))
        top, log = slice(layout.entry_start[-2], None), -surprise
        log[top] += np.log(layout.mass)[group[top] - layout.group_start[-2]]
        group[top] = layout.group_start[-2]
        wiring = self._wired(problem, layout, group)
        super().__init__(self.tree, self.evidence, wiring, log, layout.entry_start)

    def _wired(self, problem: Problem, layout: Layout, group: Ints) -> Wiring:
        """`group` is by entry."""
        present, entries = problem.forest.present, np.diff(layout.entry_start)
        sizes, cliques = problem.seen.sizes * present, np.arange(self.cliques)
        sizes[self.index] = len(self.rows)
        groups = np.append(np.diff(layout.group_start)[:-1], 1)
        start = np.concatenate([[0], groups, sizes, entries]).cumsum()
        home = np.concatenate([layout.parent, np.where(present, self.highest, -1), cliques])
        inputs = home.argsort(kind="stable")[np.count_nonzero(home < 0) :]

        patterns = [layout.link]
        for v in np.flatnonzero(present).tolist():
            states = self.places(int(self.highest[v]), [v])
            if v == self.index:
                states = self.rows.searchsorted(states)
            patterns.append((start[self.cliques + v] + states).astype(np.uint32))
        patterns.append(np.arange(start[-1] - entries.sum(), start[-1], dtype=np.uint32))
        patterns.append(group.astype(np.uint32))

        lengths = np.concatenate([np.where(home < 0, 0, entries[home]), entries])
        shapes = np.ones((len(lengths), 5), np.int64)
        shapes[:, 0], shapes[:, 1], shapes[:, 2] = lengths.cumsum() - lengths, lengths, 0
        return Wiring(
            layout.entry_start, home[inputs].searchsorted(np.arange(self.cliques + 1)), inputs,
            start, home, shapes, np.concatenate(patterns), np.zeros(2, np.uint32),
        )  # fmt: skip

    def condition(self, given: Mapping[int, int], greedy: bool = False) -> float:
        if self.index in given:
            (found,) = np.nonzero(self.rows == given[self.index])
            given = {**given, self.index: int(found[0]) if len(found) else _ELSEWHERE}
        return super().condition(given, greedy)

    def places(self, clique: int, variables: Sequence[int]) -> Ints:
        first, end = self._full_start[clique : clique + 2]
        found = self._project(clique, variables, end - first)
        return found if self._alive is None else found[self._alive[first:end]]
