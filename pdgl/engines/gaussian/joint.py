"""The optimal μ over all of a system's numbers, the stripped ones too."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import spsolve_triangular

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.gaussian.cliques import Cliques, cliques_for, homes, localised, place_in
from pdgl.engines.gaussian.constraints import Reduction
from pdgl.engines.gaussian.groups import by_key, grouped
from pdgl.engines.gaussian.limits import FACTOR_WORK, NUMBERS_AT_ONCE, TooLarge
from pdgl.engines.gaussian.newton import Iterate
from pdgl.engines.gaussian.optimum import Optimum
from pdgl.engines.gaussian.roots import covariances, roots_of
from pdgl.engines.gaussian.squares import Squares, as_matrix
from pdgl.engines.gaussian.system import Matrix, arrays_of, incidence, picking, product, stacked
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats, Ints

Sparse = tuple[tuple[Ints, Ints, Ints], Floats]
"""The places [row, i, j] of some covariances that may not be 0, and their values."""

_UNMOVED = 1e-12
_NOT_FREE = -2  # the coordinate of a number that is stripped, or that others decide


class _Recipe(NamedTuple):
    """`triangle` @ (x − the mean) is standard normal in the rows that are `noisy`, and 0 in the
    rest. Row j gives the number j from those that come before it in `order`."""

    triangle: Matrix
    noisy: Bools
    order: Ints


class Joint:
    """μ, with the covariance of the iterate `at`.

    The `improper` numbers move along a direction that costs nothing, so they have no distribution.
    `row_of` has each number's row of data, or −1 if the rows share it.
    """

    def __init__(self, optimum: Optimum, at: Iterate, row_of: Ints) -> None:
        self._optimum, self._at, self._row_of = optimum, at, row_of
        whole, core = optimum.whole, optimum.core
        both = np.zeros((len(whole.share), 2))
        both[core.numbers] = np.stack([optimum.mean, optimum.coordinates.free_direction], 1)
        if len(core.stripped):
            targets, rows = whole.lines.target[core.stripped], whole.matrix[core.stripped]
            both[targets] = -rows @ both
            both[targets, 0] -= whole.lines.offset[core.stripped]
            both[targets] = spsolve_triangular(rows[:, targets], both[targets])
        self.mean, moves = both[:, 0], np.abs(both[:, 1])
        self.improper = moves > _UNMOVED * moves.max(initial=0)

    @cached_property
    def _recipe(self) -> _Recipe:
        whole, core = self._optimum.whole, self._optimum.core
        coordinates = self._optimum.coordinates
        width, kept, tree = len(whole.share), np.flatnonzero(core.numbers), coordinates.tree
        free = kept[coordinates.numbers]
        decided = np.delete(np.arange(len(kept)), coordinates.numbers)
        targets, to_x = whole.lines.target[core.stripped], picking(free, width)
        backwards = by_key(tree.rank)[::-1]
        rows = stacked(
            (as_matrix(tree, self._at.factor) @ to_x)[backwards],
            picking(kept[decided], width) - coordinates.basis[decided] @ to_x,
            whole.matrix[core.stripped],
        )
        order = np.concatenate([free[backwards], kept[decided], targets])
        noisy = np.zeros(width, dtype=bool)
        noisy[free], noisy[targets] = True, ~whole.exact[core.stripped]
        return _Recipe(rows[by_key(order)], noisy, order)

    def blocks(self, numbers: Ints) -> Floats:
        """The covariance matrix of each row of `numbers`. A number of −1 is a constant."""
        coordinates, found = self._optimum.coordinates, np.zeros((*numbers.shape, numbers.shape[1]))
        free = np.flatnonzero(self._optimum.core.numbers)[coordinates.numbers]
        coordinate = np.full(len(self.mean) + 1, _NOT_FREE)
        coordinate[free], coordinate[-1] = np.arange(len(free)), -1
        wanted = coordinate[numbers]
        is_free = (wanted != _NOT_FREE).all()
        if not (is_free and _in_cliques(coordinates.tree, self._at.roots, wanted, found)):
            places, values = self.covariances(numbers)
            found[:] = 0
            found[places] = values
        return found

    @shielded()
    def covariances(self, numbers: Ints) -> Sparse:
        """The same as `blocks`, for rows that may be too long for a matrix."""
        with suppress(TooLarge):
            return self._on_a_tree(numbers)
        return self._by_solves(numbers)

    @shielded()
    def draws(self, numbers: Ints, rows: Ints, random: np.random.Generator) -> Floats:
        """For each draw, a value of each of its numbers, which are of its row or common. A number
        of −1 gives 0."""
        triangle, noisy, order = self._recipe
        order = order[by_key(self._row_of[order] + 1)]
        start = np.searchsorted(self._row_of[order], np.arange(-1, rows.max(initial=0) + 2))
        noise = random.standard_normal((len(rows), start[1] + np.diff(start[1:]).max()))
        found = _draw(arrays_of(triangle), noisy, order, start, rows, numbers, noise)
        return found + np.append(self.mean, 0.0)[numbers]

    def _on_a_tree(self, numbers: Ints) -> Sparse:
        """In time that follows the graph's width, however many are asked for."""
        triangle, noisy, _ = self._recipe
        exact, common = triangle[~noisy], self._optimum.whole.common
        zeros = np.zeros(exact.shape[0])
        reduction = Reduction(exact, zeros, zeros, common, 0.0)
        row, column = np.nonzero(numbers >= 0)
        wanted = reduction.basis[numbers[row, column]]
        rows = product(triangle[noisy], reduction.basis)
        owners = np.concatenate([row, len(numbers) + np.arange(rows.shape[0])])
        group, scopes = grouped(stacked(wanted, rows), owners)
        tree = cliques_for(scopes, common[reduction.free])
        squares = Squares(rows, np.zeros(rows.shape[0]), tree, None)
        placed = np.flatnonzero(group[: len(row)] >= 0)
        among = incidence(placed, group[placed], (len(row), scopes.shape[0]))
        i, j = (among @ among.T).nonzero()
        left = localised(tree, wanted, np.append(homes(tree, scopes), -1)[group[: len(row)]])
        pairs = np.stack([i, j], 1).astype(np.int64)
        found = covariances(tree, roots_of(tree, squares.factor), left, arrays_of(wanted), pairs)
        return (row[i], column[i], column[j]), found

    def _by_solves(self, numbers: Ints) -> Sparse:
        """At any width, by one solve for each number, which finds its weights on the noise."""
        (count, size), width = numbers.shape, len(self.mean)
        triangle, noisy, order = self._recipe
        if numbers.size * float(triangle.nnz + size * width) > FACTOR_WORK:
            raise TooLarge("its covariances would take too long. Use sample")
        upper, turn = triangle[order][:, order].T.tocsr(), by_key(order)
        found, step = np.zeros((count, size, size)), max(1, NUMBERS_AT_ONCE // (size * width))
        for first in range(0, count, step):
            some = numbers[first : first + step].ravel()
            picks = (np.arange(width)[:, None] == turn[some]) * (some >= 0).astype(float)
            weights = spsolve_triangular(upper, picks, lower=False)[noisy[order]]
            weights = weights.T.reshape(len(some) // size, size, -1)
            found[first : first + step] = weights @ weights.mT
        row, i, j = np.nonzero(found)
        return (row, i, j), found[row, i, j]


@kernel
def _in_cliques(tree: Cliques, roots: Floats, wanted: Ints, found: Floats) -> bool:
    """Fill in the covariances within each row of coordinates, if each pair either shares a clique
    or lies in two separate trees. Returns whether that holds."""
    start, scope, _, parent, square, _, rank, owner, place = tree
    top = np.arange(len(parent))
    for c in range(len(parent) - 1, -1, -1):
        top[c] = c if parent[c] < 0 else top[parent[c]]
    for row in range(len(wanted)):
        for i in range(wanted.shape[1]):
            for j in range(i + 1):
                early, late = wanted[row, i], wanted[row, j]
                if min(early, late) < 0 or top[owner[early]] != top[owner[late]]:
                    continue
                if rank[early] > rank[late]:
                    early, late = late, early
                c = owner[early]
                at = place_in(start, scope, rank, c, late)
                if scope[start[c] + at] != late:
                    return False
                size, total = start[c + 1] - start[c], 0.0
                one, other = square[c] + place[early] * size, square[c] + at * size
                for b in range(at + 1):
                    total += roots[one + b] * roots[other + b]
                found[row, i, j] = found[row, j, i] = total
    return True


@kernel
def _draw(
    triangle: tuple[Ints, Ints, Floats],
    noisy: Bools,
    order: Ints,
    start: Ints,
    rows: Ints,
    numbers: Ints,
    noise: Floats,
) -> Floats:
    """Substitution over just the common numbers and those of one row."""
    ends, columns, values = triangle
    found, x = np.zeros(numbers.shape), np.zeros(len(order) + 1)
    for draw in range(len(rows)):
        used = 0
        for part in (0, rows[draw] + 1):
            for j in order[start[part] : start[part + 1]]:
                total, pivot, used = noise[draw, used] * noisy[j], 1.0, used + 1
                for at in range(ends[j], ends[j + 1]):
                    if columns[at] == j:
                        pivot = values[at]
                    else:
                        total -= values[at] * x[columns[at]]
                x[j] = total / pivot
        for n in range(numbers.shape[1]):
            found[draw, n] = x[numbers[draw, n]]
    return found
