"""Moments of a Gaussian, from a square root of each clique's covariance.

With R a factor of its precision, a clique's coordinates are L·u for a lower triangular *root* L
and standard normal u. A linear function f of them is then its *image* f·L times u.
"""

import math

import numpy as np

from pdgl.engines.gaussian.cliques import Cliques, Local
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints


@kernel
def block(starts: Ints, blocks: Floats, i: int) -> Floats:
    """The i-th of some square matrices that are laid end to end."""
    size = int(math.sqrt(starts[i + 1] - starts[i]) + 0.5)
    return blocks[starts[i] : starts[i + 1]].reshape((size, size))


@kernel
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def add(total: Floats, multiple: float, vector: Floats) -> None:
    for i in range(len(vector)):
        total[i] += multiple * vector[i]


@kernel
def orthonormalise(rows: Floats, least: float) -> Floats:
    """Make the rows orthonormal in place, and give the lower triangle that turns them back.

    A row of which no more than the share `least` is new becomes 0, as does its pivot.
    """
    triangle, columns = np.zeros((len(rows), len(rows))), range(np.uint64(rows.shape[1]))
    for i in range(np.uint64(len(rows))):
        square = 0.0
        for a in columns:
            square += rows[i, a] * rows[i, a]
        whole = square
        for _ in range(2):  # Once is not enough where most of the row cancels.
            for j in range(i):
                along = 0.0
                for a in columns:
                    along += rows[i, a] * rows[j, a]
                triangle[i, j] += along
                for a in columns:
                    rows[i, a] -= along * rows[j, a]
            square = 0.0
            for a in columns:
                square += rows[i, a] * rows[i, a]
            if square > whole / 2:
                break
        length = math.sqrt(square)
        triangle[i, i] = length if length > least * math.sqrt(whole) else 0.0
        share = 1 / length if triangle[i, i] else 0.0
        for a in columns:
            rows[i, a] *= share
    return triangle


@kernel
def inverse(triangle: Floats) -> Floats:
    found = np.zeros(triangle.shape)
    for i in range(len(triangle)):
        found[i, i] = 1 / triangle[i, i]
        for j in range(i):
            add(found[i], -triangle[i, j] / triangle[i, i], found[j])
    return found


@kernel
def link(tree: Cliques, roots: Floats, c: int) -> tuple[Floats, Floats]:
    """Q, where the u of what clique c shares is Q times its parent's u, and the root of that."""
    above = block(tree.square, roots, tree.parent[c])
    rows = np.zeros((tree.shared[c], len(above)))
    for a in range(len(rows)):
        add(rows[a], 1.0, above[tree.above[tree.start[c] + a]])
    return rows, orthonormalise(rows, 0.0)


@kernel
def roots_of(tree: Cliques, factor: Floats) -> Floats:
    start, _, shared, parent, square, above, _, _, _ = tree
    roots = np.zeros(len(factor))
    for c in range(len(parent) - 1, -1, -1):
        size, first, up = start[c + 1] - start[c], square[c], parent[c]
        if shared[c]:
            _inherit(
                roots,
                first,
                size,
                square[up],
                start[up + 1] - start[up],
                above[start[c] : start[c] + shared[c]],
            )
        for a in range(shared[c], size):
            row = np.uint64(first + a * size)
            roots[row + np.uint64(a)] = reciprocal = 1 / factor[row + np.uint64(a)]
            for b in range(np.uint64(a)):
                multiple, earlier = factor[row + b] * reciprocal, np.uint64(first + b * size)
                for j in range(b + np.uint64(1)):
                    roots[row + j] -= multiple * roots[earlier + j]
    return roots


@kernel
def _inherit(roots: Floats, first: int, size: int, parent: int, width: int, above: Ints) -> None:
    """Begin the root at `first` with that of the rows `above` of the root at `parent`."""
    rows = np.empty((len(above), width))
    for a in range(len(above)):
        for j in range(width):
            rows[a, j] = roots[np.uint64(parent + above[a] * width + j)]
    triangle = orthonormalise(rows, 0.0)
    for a in range(len(above)):
        for j in range(a + 1):
            roots[np.uint64(first + a * size + j)] = triangle[a, j]


@kernel
def images(tree: Cliques, roots: Floats, rows: Local, first: int, last: int) -> Floats:
    """Of some rows that have one home."""
    root = block(tree.square, roots, rows.home[first])
    found = np.zeros((last - first, len(root)))
    for i in range(first, last):
        for at in range(rows.start[i], rows.start[i + 1]):
            add(found[i - first], rows.value[at], root[rows.place[at], : rows.place[at] + 1])
    return found


@kernel
def variances(tree: Cliques, roots: Floats, rows: Local) -> Floats:
    found = np.zeros(len(rows.home))
    for i in range(len(found)):
        if rows.home[i] >= 0:
            image = images(tree, roots, rows, i, i + 1)[0]
            found[i] = dot(image, image)
    return found


@kernel
def spreads(tree: Cliques, roots: Floats, rows: Local, start: Ints, least: float) -> Floats:
    """Each row's standard deviation, given the rows before it in its run from `start`."""
    found = np.zeros(len(rows.home))
    for run in range(len(start) - 1):
        triangle = orthonormalise(images(tree, roots, rows, start[run], start[run + 1]), least)
        for i in range(len(triangle)):
            found[start[run] + i] = triangle[i, i]
    return found


@kernel
def covariances(
    tree: Cliques, roots: Floats, left: Local, right: tuple[Ints, Ints, Floats], pairs: Ints
) -> Floats:
    """Cov(left[i], right[j]) for each pair (i, j), where `right` is a sparse matrix's three arrays.

    Each right row is either within its left one's home, or independent of all that is. Pairs with
    one left row should come together.
    """
    start, columns, values = right
    found, with_left = np.zeros(len(pairs)), np.zeros(len(tree.rank))
    known, scope = -1, tree.scope[:0]
    for n in range(len(pairs)):
        i, j = pairs[n, 0], pairs[n, 1]
        if i != known:
            for coordinate in scope:
                with_left[coordinate] = 0.0
            known, c = i, left.home[i]
            if c >= 0:
                scope = tree.scope[tree.start[c] : tree.start[c + 1]]
                root, image = block(tree.square, roots, c), images(tree, roots, left, i, i + 1)[0]
                for a in range(len(scope)):
                    with_left[scope[a]] = dot(root[a, : a + 1], image)
        for at in range(start[j], start[j + 1]):
            found[n] += values[at] * with_left[columns[at]]
    return found
