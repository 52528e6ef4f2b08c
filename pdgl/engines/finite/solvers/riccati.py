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
    start, (order, pivot) = (
        np.zeros(len(size) + 1, np.int64),
        np.empty((2, layout.entry_start[-1]), np.uint32),
    )
    (size * size).cumsum(out=start[1:])
    child, sibling = np.full((2, len(size)), -1)
    _link_children(layout.parent, child, sibling)
    return Factors(size, start, np.empty(start[-1]), order, pivot, child, sibling)


@kernel
def _link_children(parent: Ints, child: Ints, sibling: Ints) -> None:
    for k in range(len(parent)):
        if parent[k] >= 0:
            sibling[k], child[parent[k]] = child[parent[k]], k


@kernel
def factorise_tree(
    layout: Layout, mass: Floats, hessian: Hessian, factors: Factors, start: int, end: int
) -> None:
    """Eliminate the cliques `start:end`, whose children are done."""
    entry_start, group_start, bounds = layout.entry_start, layout.group_start, layout.group_entries
    widest = 0
    for k in range(start, end):
        widest = max(widest, entry_start[k + 1] - entry_start[k])
    cell, line, half = np.empty(widest), np.empty(widest), np.empty(widest)
    group = np.empty(widest, np.uint32)

    for k in range(start, end):
        first, n = entry_start[k], entry_start[k + 1] - entry_start[k]
        free = n - (group_start[k + 1] - group_start[k])
        order, pivot = factors.order[first : first + n], factors.pivot[first : first + n]
        matrix = factors.matrices[factors.matrix_start[k] : factors.matrix_start[k + 1]]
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
            p, begun, shared = free + g - group_start[k], a, hessian.gamma / total
            order[p], pivot[p] = heaviest - first, p
            H[p, p] = hessian.entry[heaviest] - shared
            for i in range(bounds[g], bounds[g + 1]):
                if i != heaviest:
                    order[a], pivot[a] = i - first, p
                    for b in range(begun, a):
                        H[a, b] = -shared
                    H[a, a], H[p, a] = hessian.entry[i] - shared, -shared
                    a += 1

        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            cells = layout.cell_map[layout.map_start[t] :]
            for a in range(n):
                c = cells[order[a]]
                own, own_line, own_half = float(c), float(layout.line[c]), hessian.half[c]
                cell[a], line[a], half[a], same = own, own_line, own_half, hessian.cell[c]
                if same > 0:
                    for b in range(a + 1):
                        H[a, b] += (same if cell[b] == own else 0.0) + (
                            own_half + half[b] if line[b] == own_line else 0.0
                        )

        child = factors.child[k]
        while child >= 0:
            size = factors.size[child]
            below = factors.matrices[factors.matrix_start[child] :]
            link = layout.link[layout.link_start[child] :]
            for a in range(n):
                group[a] = own_group = link[order[a]] - group_start[child + 1] + size
                row = np.uint64(own_group * size)
                for b in range(a + 1):
                    H[a, b] += below[row + group[b]]
            child = factors.sibling[child]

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
    entry_start, group_start = layout.entry_start, layout.group_start
    count = end - start
    for turn in range(0 if ways & UP else count, 2 * count if ways & DOWN else count):
        k = start + turn if turn < count else end - 1 - (turn - count)
        first, n, up = entry_start[k], entry_start[k + 1] - entry_start[k], layout.parent[k]
        free = n - (group_start[k + 1] - group_start[k])
        order, pivot = factors.order[first : first + n], factors.pivot[first : first + n]
        L = factors.matrices[factors.matrix_start[k] : factors.matrix_start[k + 1]].reshape(n, n)
        own, w = values[first : first + n], reduced[first : first + n]
        above = values[entry_start[up] : entry_start[up + 1] if up >= 0 else 0]
        link, shift = layout.link[layout.link_start[k] :], n - group_start[k + 1]
        if turn < count:
            for a in range(n):
                w[a] = own[order[a]] - (own[order[pivot[a]]] if a < free else 0.0)
            forwards(L, free, w)
            for i in range(len(above)):
                above[i] += w[np.uint64(link[i] + shift)]
            continue
        for a in range(free, n):
            w[a] = 0
        for i in range(len(above)):
            w[np.uint64(link[i] + shift)] += above[i]
        backwards(L, free, w)
        for a in range(n - 1, -1, -1):
            own[order[a]] = w[a]
            if a < free:
                own[order[pivot[a]]] -= w[a]
