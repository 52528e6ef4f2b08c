"""The coordinates z in which a system's μ has a density."""

import numpy as np

from pdgl.engines.gaussian.cliques import Cliques, Local, cliques_for, homes, localised
from pdgl.engines.gaussian.constraints import Reduction
from pdgl.engines.gaussian.roots import roots_of, spreads
from pdgl.engines.gaussian.squares import Squares, diagonal
from pdgl.engines.gaussian.system import CANCELLED, Matrix, System, product, scaled
from pdgl.engines.gaussian.terms import Split, split
from pdgl.ir.arrays import Bools, Floats, Ints


def reduction(system: System, lines: Bools) -> Reduction:
    """Of the x at which these lines are 0."""
    offset, slack = system.lines.offset[lines], system.lines.slack[lines]
    return Reduction(system.matrix[lines], offset, slack, system.common, system.precision)


class Coordinates:
    """x = `basis`·z + a constant, where z is the `numbers` of x that the exact constraints leave
    free, but for the `pinned` ones: those stand for directions along which x moves at no cost.

    `squares` factorises Σ weight·line², and each of the `runs` has independent rows.
    """

    def __init__(self, system: System, weights: Floats) -> None:
        self.exact = reduction(system, system.exact)
        self.basis, self.numbers = self.exact.basis, self.exact.free
        groups, self.tree, self._homes = self._structure(system)
        self.runs, self._groups = groups.runs(system), groups.of_line
        self._factorise(system, weights)
        if len(self.exact.pivots):  # A number that others decide has the entropy 0.
            unit = np.zeros(self.tree.square[-1])
            unit[diagonal(self.tree)] = 1
            rows = self.local(self.runs.rows, self.runs.group)
            least = max(10 * CANCELLED, system.precision)
            new = spreads(self.tree, roots_of(self.tree, unit), rows, self.runs.start, least)
            self.runs = self.runs.keeping(new > 0)

        flat = self.squares.flat
        self.pinned = self.numbers[flat]
        self.free_direction = np.zeros(len(system.share))
        """A random one of the directions of x that cost nothing."""
        if flat.any():
            count = int(self.runs.source_counts.max(initial=1))
            directions = self.basis @ self.squares.flat_directions(count)
            self.runs = self.runs.blind_to(directions, system.precision)
            self.free_direction = directions[:, 0]
            self.basis, self.numbers = self.basis[:, ~flat], self.numbers[~flat]
            self.tree, self._homes = _tree(groups.scopes[:, ~flat], system.common[self.numbers])
            self._factorise(system, weights)
            self.runs = self.runs.keeping(np.diff(product(self.runs.rows, self.basis).indptr) > 0)

    def local(self, rows: Matrix, groups: Ints | None = None) -> Local:
        """Linear functions of x, each within one of the groups: by default that of its line."""
        home = self._homes[self._groups if groups is None else groups]
        return localised(self.tree, product(rows, self.basis), home)

    def _factorise(self, system: System, weights: Floats) -> None:
        roots = np.sqrt(weights)
        rows = product(scaled(roots, system.matrix), self.basis, system.precision)
        offset = roots * (system.lines.offset + system.matrix @ self.exact.origin)
        self.squares = Squares(rows, offset, self.tree, system.precision)

    def _structure(self, system: System) -> tuple[Split, Cliques, Ints]:
        """With no exact lines, whose numbers decide what cancels, it serves the next solve too."""

        def found() -> tuple[Split, Cliques, Ints]:
            groups = split(system, self.basis)
            return groups, *_tree(groups.scopes, system.common[self.numbers])

        if system.members.exact.any():
            return found()
        matrix, lines = system.matrix, system.lines
        arrays = matrix.indptr, matrix.indices, *system.sources, *lines[:2], system.common
        return system.memo.recall("structure", [array.tobytes() for array in arrays], found)


def _tree(scopes: Matrix, late: Bools) -> tuple[Cliques, Ints]:
    """With each group's home, and last −1 for no group."""
    tree = cliques_for(scopes, late)
    return tree, np.append(homes(tree, scopes), -1)
