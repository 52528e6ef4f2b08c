"""Sparse least squares by Givens rotations, which unlike normal equations keep their digits."""

import math

import numpy as np
from scipy import sparse

from pdgl.engines.gaussian.cliques import Cliques, in_turn
from pdgl.engines.gaussian.groups import by_key
from pdgl.engines.gaussian.system import CANCELLED, Matrix, arrays_of, scaled
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints


class Squares:
    """‖rows·z + offset‖² as ‖R·z − c‖² and a constant. Each row lies within a clique of `tree`.

    A *factor*, such as R, is blocks that hold a row for each clique's own coordinates, up to the
    diagonal. A `flat` coordinate has no row: it can move, with earlier ones, at no cost. That is
    judged to the `precision` of the rows. With None, they are known to leave none flat.
    """

    def __init__(
        self, rows: Matrix, offset: Floats, tree: Cliques, precision: float | None
    ) -> None:
        self.tree, self._precision = tree, max(CANCELLED, precision or 0)
        self.order, lengths = by_key(self.tree.rank), _lengths(rows)
        self._units = np.where(lengths > 0, lengths, 1.0)[:, None]
        least = lengths * (0 if precision is None else CANCELLED)
        self.factor, self._right, pivots = self._triangulated(rows, offset, least)
        if precision and ((pivots > 0) & (pivots <= precision * lengths)).any():
            # Unequal weights make small pivots too, but only cancellation does among like rows.
            alike = scaled(1 / np.maximum(_lengths(rows.T.tocsr()), np.finfo(float).tiny), rows)
            least[self._triangulated(alike, offset, precision * _lengths(alike))[2] == 0] = math.inf
            self.factor, self._right, pivots = self._triangulated(rows, offset, least)
        self.flat = pivots == 0
        self.magnification = lengths / np.where(self.flat, math.inf, pivots)
        """By coordinate, of rounding errors in its pivot."""

    def minimiser(self) -> Floats:
        """Flat coordinates are 0."""
        return back_substituted(self.tree, self.order, self.factor, self._right[:, None])[:, 0]

    def flat_directions(self, count: int) -> Floats:
        """Random z, by [coordinate, direction], that change no row."""
        chosen = np.random.default_rng(0).uniform(1, 2, (len(self.flat), count)) / self._units
        found = back_substituted(self.tree, self.order, self.factor, chosen * self.flat[:, None])
        return np.where(np.abs(found) * self._units > self._precision, found, 0.0)

    def _triangulated(
        self, rows: Matrix, offset: Floats, least: Floats
    ) -> tuple[Floats, Floats, Floats]:
        turns = in_turn(self.tree.rank, rows)
        factor, right = _triangulate(
            self.tree, self.order, *arrays_of(rows), -offset, *turns, least
        )
        return factor, right, factor[diagonal(self.tree)]


def _lengths(rows: Matrix) -> Floats:
    """Of the columns."""
    return np.sqrt(np.bincount(rows.indices, np.square(rows.data), rows.shape[1]))


def diagonal(tree: Cliques) -> Ints:
    """Where each coordinate's pivot lies in blocks."""
    return tree.square[tree.owner] + tree.place * (np.diff(tree.start)[tree.owner] + 1)


def as_matrix(tree: Cliques, factor: Floats) -> Matrix:
    """A factor, with a row for each coordinate."""
    cells, ends = _cells(tree)
    places = np.arange(len(cells)) + np.repeat(tree.start[tree.owner] - ends[:-1], tree.place + 1)
    columns = tree.scope[places]
    return sparse.csr_array((factor[cells], columns, ends), shape=(len(tree.rank),) * 2)


@kernel
def rescaled(tree: Cliques, factor: Floats, weights: Floats) -> Floats:
    """A factor with each coordinate's row times its weight."""
    found, (first, _, length) = np.zeros(len(factor)), _rows(tree)
    for j in range(len(weights)):
        for at in range(first[j], first[j] + length[j] + np.uint64(1)):
            found[at] = factor[at] * weights[j]
    return found


def covariance_times(tree: Cliques, factor: Floats, vectors: Floats) -> Floats:
    """(RᵀR)⁻¹·vectors, which are by [coordinate, vector]."""
    order = by_key(tree.rank)
    return back_substituted(tree, order, factor, _forward(tree, order, factor, vectors.copy()))


def _cells(tree: Cliques) -> tuple[Ints, Ints]:
    """The places in blocks of a factor's entries, row by row, and where each row starts."""
    ends = np.concatenate([[0], np.cumsum(tree.place + 1)])
    return np.arange(ends[-1]) + np.repeat(diagonal(tree) + 1 - ends[1:], tree.place + 1), ends


@kernel
def _rows(tree: Cliques) -> tuple[Ints, Ints, Ints]:
    """By coordinate: where its row starts in a factor and in `scope`, and the place of its pivot,
    which comes last. They are unsigned, so that indexing by them needs no check of sign."""
    start, square, owner, place = tree.start, tree.square, tree.owner, tree.place
    found = np.empty((3, len(owner)), np.uint64)
    for j, c in enumerate(owner):
        found[0, j] = square[c] + place[j] * (start[c + 1] - start[c])
        found[1, j], found[2, j] = start[c], place[j]
    return found[0], found[1], found[2]


@kernel
def back_substituted(tree: Cliques, order: Ints, factor: Floats, right: Floats) -> Floats:
    """R⁻¹·right, where a flat coordinate's row is that of the identity."""
    found, scope, (row, columns, pivot) = right.copy(), tree.scope, _rows(tree)
    for turn in range(len(order) - 1, -1, -1):
        j = order[turn]
        if factor[row[j] + pivot[j]] != 0:
            for b in range(pivot[j]):
                for n in range(found.shape[1]):
                    found[j, n] -= factor[row[j] + b] * found[scope[columns[j] + b], n]
            for n in range(found.shape[1]):
                found[j, n] /= factor[row[j] + pivot[j]]
    return found


@kernel
def _forward(tree: Cliques, order: Ints, factor: Floats, values: Floats) -> Floats:
    """R⁻ᵀ·values, in place."""
    scope, (row, columns, pivot) = tree.scope, _rows(tree)
    for j in order:
        for n in range(values.shape[1]):
            values[j, n] /= factor[row[j] + pivot[j]]
        for b in range(pivot[j]):
            for n in range(values.shape[1]):
                values[scope[columns[j] + b], n] -= factor[row[j] + b] * values[j, n]
    return values


@kernel
def _triangulate(
    tree: Cliques,
    order: Ints,
    start: Ints,
    columns: Ints,
    values: Floats,
    wanted: Floats,
    by_lead: Ints,
    leads: Ints,
    least: Floats,
) -> tuple[Floats, Floats]:
    """R and c, by the method of George and Heath."""
    factor, right, work = np.zeros(tree.square[-1]), np.zeros(len(order)), np.zeros(len(order))
    scope, (row, own, pivot) = tree.scope.view(np.uint64), _rows(tree)
    taken = turn = 0
    while turn < len(order):
        j = order[turn]
        if taken < len(leads) and leads[taken] == turn:
            i = by_lead[taken]
            for at in range(start[i], start[i + 1]):
                work[columns[at]] = values[at]
            taken, carried = taken + 1, wanted[i]
        else:
            turn += 1
            if not 0 < factor[row[j] + pivot[j]] <= least[j]:
                continue
            # The pivot is rounding, so the rest is a row like any other.
            factor[row[j] + pivot[j]], carried, right[j] = 0.0, right[j], 0.0
            for b in range(pivot[j]):
                work[scope[own[j] + b]], factor[row[j] + b] = factor[row[j] + b], 0.0

        # Rotate the row in `work` into R, which leaves `work` at 0.
        while j >= 0:
            first, among, end = row[j], own[j], pivot[j]
            cosine, sine = 1.0, 0.0
            if work[j] != 0:
                length = _hypot(factor[first + end], work[j])
                cosine, sine = factor[first + end] / length, work[j] / length
                factor[first + end], work[j] = length, 0.0
                right[j], carried = (
                    cosine * right[j] + sine * carried,
                    cosine * carried - sine * right[j],
                )
            j = -1
            for b in range(end):
                column = scope[among + b]
                old, new = factor[first + b], work[column]
                factor[first + b], left = cosine * old + sine * new, cosine * new - sine * old
                work[column], j = left, np.int64(column) if left != 0 else j
    return factor, right


@kernel
def _hypot(a: float, b: float) -> float:
    square = a * a + b * b
    return math.sqrt(square) if 1e-280 < square < 1e280 else math.hypot(a, b)
