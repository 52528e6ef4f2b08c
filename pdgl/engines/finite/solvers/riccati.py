"""Newton's linear system on the tree: one elimination towards the top and one substitution back.

Each group's entries must change by as much as its parent's entries do. In a clique the unknowns
are therefore the changes of the *free* entries and of the groups' totals, and the heaviest entry of
each group, its *pivot*, takes up the rest. Matrices list the free entries and then the pivots.
"""

from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.solvers.cholesky import backwards, factorise, forwards
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints

UP, DOWN = 1, 2


class Hessian(NamedTuple):
    """diag(entry) − γ/mass(group) within groups, plus for each term, between its cells c and d,
    cell[c]·[c = d] + (half[c] + half[d])·[same line]."""

    entry: Floats
    gamma: float
    cell: Floats
    half: Floats


class Factors(NamedTuple):
    """Storage for the factorised system. A clique's matrix ends with its groups' own Hessian."""

    size: Ints  # by clique: the side of its matrix
    matrix_start: Ints  # by clique
    matrices: Floats
    order: Ints  # at a clique's entries: which of them each unknown stands for
    pivot: Ints  # at a clique's entries: the unknown that is the pivot of that unknown's group
    child: Ints  # by clique: its first child, or −1
    sibling: Ints


def allocate(layout: Layout, size: Ints) -> Factors:
    cliques, entries = len(size), layout.entry_start[-1]
    start = np.zeros(cliques + 1, np.int64)
    child, sibling = np.empty_like(size), np.empty_like(size)
    numbers = _arrange(layout.parent, size, start, child, sibling)
    order, pivot = np.empty(entries, np.uint32), np.empty(entries, np.uint32)
    return Factors(size, start, np.empty(numbers), order, pivot, child, sibling)


@kernel
def _arrange(parent: Ints, size: Ints, start: Ints, child: Ints, sibling: Ints) -> int:
    for k in range(len(parent)):
        start[k + 1], child[k], sibling[k] = start[k] + size[k] * size[k], -1, -1
    for k in range(len(parent)):
        if parent[k] >= 0:
            sibling[k], child[parent[k]] = child[parent[k]], k
    return int(start[-1])


@kernel
def factorise_tree(
    layout: Layout, mass: Floats, hessian: Hessian, factors: Factors, start: int, end: int
) -> None:
    """Eliminate the cliques `start:end`, whose children are done."""
    parent, entry_start, group_start, bounds, link_start, link, term_start, map_start = layout[:8]
    cell_map, lines = layout.cell_map, layout.line
    sizes, matrix_start, matrices, orders, pivots, first_child, sibling = factors
    diagonal, gamma, sames, halves = hessian
    widest = 0
    for k in range(start, end):
        widest = max(widest, entry_start[k + 1] - entry_start[k])
    cell, line, half = np.empty(widest), np.empty(widest), np.empty(widest)
    group = np.empty(widest, np.uint32)

    for k in range(start, end):
        first, n = entry_start[k], entry_start[k + 1] - entry_start[k]
        free = n - (group_start[k + 1] - group_start[k])
        if free == 0 and parent[k] < 0:  # Nothing can move.
            continue
        order, pivot = orders[first : first + n], pivots[first : first + n]
        matrix = matrices[matrix_start[k] : matrix_start[k + 1]]
        for a in range(n * n):
            matrix[a] = 0
        H = matrix.reshape(n, n)

        a = 0
        for g in range(group_start[k], group_start[k + 1]):
            heaviest, total = bounds[g], 0.0
            for i in range(bounds[g], bounds[g + 1]):
                total += mass[i]
                if mass[i] > mass[heaviest]:
                    heaviest = i
            p, begun, shared = free + g - group_start[k], a, gamma / total
            order[p], pivot[p] = heaviest - first, p
            H[p, p] = diagonal[heaviest] - shared
            for i in range(bounds[g], bounds[g + 1]):
                if i != heaviest:
                    order[a], pivot[a] = i - first, p
                    for b in range(begun, a):
                        H[a, b] = -shared
                    H[a, a], H[p, a] = diagonal[i] - shared, -shared
                    a += 1

        for t in range(term_start[k], term_start[k + 1]):
            for a in range(n):
                c = cell_map[map_start[t] + order[a]]
                own, own_line, own_half = float(c), float(lines[c]), halves[c]
                cell[a], line[a], half[a], same = own, own_line, own_half, sames[c]
                if same > 0:
                    for b in range(a + 1):
                        H[a, b] += (same if cell[b] == own else 0.0) + (
                            own_half + half[b] if line[b] == own_line else 0.0
                        )

        child = first_child[k]
        while child >= 0:
            size = sizes[child]
            shift = size - group_start[child + 1]  # from a child's group to its unknown
            for a in range(n):
                group[a] = own_group = link[link_start[child] + order[a]] + shift
                row = np.uint64(matrix_start[child] + own_group * size)
                for b in range(a + 1):
                    H[a, b] += matrices[row + group[b]]
            child = sibling[child]

        # Change the basis: a free entry's gain is its pivot's loss.
        for a in range(free, n):
            for b in range(free, a):
                H[b, a] = H[a, b]
        for a in range(free):
            for b in range(free, n):
                half[b] = H[b, a]
            p = pivot[a]
            for b in range(free, n):
                H[b, a] = half[b] - H[p, b]
            for b in range(a + 1):
                H[a, b] -= half[pivot[b]] + H[p, b]

        factorise(H, free)
        for a in range(free, n):
            for b in range(free, a):
                H[b, a] = H[a, b]


@kernel
def descend(
    layout: Layout,
    factors: Factors,
    values: Floats,
    reduced: Floats,
    start: int,
    end: int,
    ways: int,
) -> None:
    """Turn a gradient into the change d of the entries that minimises gradient·d + ½·dᵀ·Hessian·d,
    by a pass `UP` the cliques `start:end`, which leaves its work in `reduced`, and one `DOWN`."""
    parent, entry_start, group_start = layout.parent, layout.entry_start, layout.group_start
    link, link_start, count = layout.link, layout.link_start, end - start
    _, matrix_start, matrices, order, pivot, _, _ = factors
    for turn in range(0 if ways & UP else count, 2 * count if ways & DOWN else count):
        k = start + turn if turn < count else end - 1 - (turn - count)
        first, n, up = entry_start[k], entry_start[k + 1] - entry_start[k], parent[k]
        free = n - (group_start[k + 1] - group_start[k])
        own, pivots, last = np.uint64(first), np.uint64(first + free), np.uint64(first + n)
        if free == 0 and up < 0:
            for i in range(own, last):
                values[i] = 0
            continue
        above = range(entry_start[up], entry_start[up + 1] if up >= 0 else 0)
        to_link, to_unknown = link_start[k] - entry_start[up], first + n - group_start[k + 1]
        if turn < count:
            for a in range(own, last):
                reduced[a] = values[own + order[a]]
            for a in range(own, pivots):
                reduced[a] -= reduced[own + pivot[a]]
            forwards(matrices, matrix_start[k], n, free, reduced, first)
            for i in above:
                values[np.uint64(i)] += reduced[
                    np.uint64(link[np.uint64(i + to_link)] + to_unknown)
                ]
            continue
        for a in range(pivots, last):
            reduced[a] = 0
        for i in above:
            reduced[np.uint64(link[np.uint64(i + to_link)] + to_unknown)] += values[np.uint64(i)]
        backwards(matrices, matrix_start[k], n, free, reduced, first)
        for a in range(own, pivots):
            reduced[own + pivot[a]] -= reduced[a]
        for a in range(own, last):
            values[own + order[a]] = reduced[a]
