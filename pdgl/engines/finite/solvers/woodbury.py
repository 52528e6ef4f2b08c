"""Newton's linear system under many hard rows of data.

Rows meet only in the cells that they share. Without those cells the Hessian H₀ has one small tree
for each row, and with them it is H₀ + Aᵀ·Pᵀ·W·P·A. Here A sums entries into the shared cells, P
takes from each cell its conditional's share of the line, and W is diagonal. So by Woodbury's
identity a step costs two passes over the rows and one dense solve with W⁻¹ + P·A·H₀⁻¹·Aᵀ·Pᵀ.
"""

from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.solvers.cholesky import factorise, substitute
from pdgl.engines.finite.solvers.riccati import Factors, Hessian, descend, factorise_tree
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import spread, tally
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats, Ints


class Coupling(NamedTuple):
    """A layout with a clique for each row and clique of another, and the cells that rows share."""

    apart: Layout  # fit only for the linear system
    cells: Ints
    number: Ints  # by cell: its position in `cells`, or −1
    line: Ints  # by shared cell: the position of one that stands for its line


class Dense(NamedTuple):
    """Storage for the system over the shared cells."""

    conditional: Floats
    matrix: Floats


def separate_rows(layout: Layout, nonlinear: Bools) -> Coupling:
    rows, cliques = len(layout.mass), len(layout.parent)
    entry_row, group_row, shared = _owners(layout)
    each = np.arange(cliques)

    def starts(row: Ints, start: Ints) -> Ints:
        owner = np.repeat(each, np.diff(start)) * rows + row
        return np.searchsorted(owner, np.arange(cliques * rows + 1))

    entry_start = starts(entry_row, layout.entry_start)
    within = entry_start[:-1].reshape(cliques, rows) - layout.entry_start[:-1, None]
    terms = np.repeat(np.diff(layout.term_start), rows)
    term_start = np.append(0, np.cumsum(terms))
    home = np.repeat(np.arange(cliques * rows), terms)
    term = layout.term_start[home // rows] + np.arange(len(home)) - term_start[home]
    parent = layout.parent[:, None]
    apart = layout._replace(
        parent=np.where(parent < 0, -1, parent * rows + np.arange(rows)).ravel(),
        entry_start=entry_start,
        group_start=starts(group_row, layout.group_start),
        link_start=(layout.link_start[:-1, None] + within[layout.parent]).ravel(),
        term_start=term_start,
        map_start=layout.map_start[term] + within.ravel()[home],
    )
    cells = np.flatnonzero(nonlinear & shared[layout.line])
    number = np.full(len(nonlinear), -1)
    number[cells] = np.arange(len(cells))
    return Coupling(apart, cells, number, number[layout.line[cells]])


@kernel
def _owners(layout: Layout) -> tuple[Ints, Ints, Bools]:
    """The row of each entry and of each group, and for each line whether two rows reach it."""
    bounds = layout.group_entries
    entry_row, group_row = np.full(bounds[-1], 0), np.full(len(bounds) - 1, 0)
    reached, shared = np.full(len(layout.line), -1), np.full(len(layout.line), False)
    for row in range(len(layout.mass)):
        group_row[layout.group_start[-2] + row] = row
    for k in range(len(layout.parent) - 1, -1, -1):
        for i in range(layout.link_start[k + 1] - layout.link_start[k]):
            above = layout.entry_start[layout.parent[k]] + i
            group_row[layout.link[layout.link_start[k] + i]] = entry_row[above]
        for g in range(layout.group_start[k], layout.group_start[k + 1]):
            for i in range(bounds[g], bounds[g + 1]):
                entry_row[i] = group_row[g]
        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            for i in range(layout.map_start[t + 1] - layout.map_start[t]):
                line = layout.line[layout.cell_map[layout.map_start[t] + i]]
                row = entry_row[layout.entry_start[k] + i]
                shared[line] |= reached[line] >= 0 and reached[line] != row
                reached[line] = row
    return entry_row, group_row, shared


@kernel
def factorise_rows(
    coupling: Coupling,
    mass: Floats,
    hessian: Hessian,
    conditional: Floats,
    factors: Factors,
    dense: Dense,
) -> None:
    """`conditional` is by cell: the one that P subtracts."""
    own = Hessian(hessian.entry, hessian.gamma, hessian.cell.copy(), hessian.half)
    for j, c in enumerate(coupling.cells):
        own.cell[c], dense.conditional[j] = 0.0, conditional[c]
    factorise_tree(coupling.apart, mass, own, factors)
    matrix = dense.matrix
    _covariance(coupling, factors, matrix)
    for j in range(len(matrix)):
        _less_shares(coupling, dense, matrix[j])
    for a in range(len(matrix)):
        for b in range(a):
            matrix[a, b], matrix[b, a] = matrix[b, a], matrix[a, b]
    for j, c in enumerate(coupling.cells):
        _less_shares(coupling, dense, matrix[j])
        matrix[j, j] += 1 / hessian.cell[c]
    factorise(matrix, len(matrix))


@kernel
def descend_rows(
    layout: Layout, coupling: Coupling, factors: Factors, dense: Dense, gradient: Floats
) -> Floats:
    """`descend`, with the shared cells."""
    change = descend(coupling.apart, factors, gradient)
    shared = len(coupling.cells)
    if shared == 0:
        return change
    moved, force, sums = tally(layout, change), np.empty(shared), np.zeros(shared)
    for j, c in enumerate(coupling.cells):
        force[j] = moved[c]
    _less_shares(coupling, dense, force)
    substitute(dense.matrix, force)
    for j in range(shared):
        sums[coupling.line[j]] += dense.conditional[j] * force[j]
    pull = np.zeros(len(moved))
    for j, c in enumerate(coupling.cells):
        pull[c] = force[j] - sums[coupling.line[j]]
    corrected = spread(layout, pull)
    for i in range(len(corrected)):
        corrected[i] += gradient[i]
    return descend(coupling.apart, factors, corrected)


@kernel
def _less_shares(coupling: Coupling, dense: Dense, values: Floats) -> None:
    """Multiply by P, in place."""
    sums = np.zeros(len(values))
    for j in range(len(values)):
        sums[coupling.line[j]] += values[j]
    for j in range(len(values)):
        values[j] -= dense.conditional[j] * sums[coupling.line[j]]


@kernel
def _covariance(coupling: Coupling, factors: Factors, out: Floats) -> None:
    """A·H₀⁻¹·Aᵀ = Vᵀ·V, where V is the first pass of `descend` applied to each shared cell.

    Each clique keeps columns only for the cells at or below it. One with a single group sends
    nothing up, since a constant cannot move its parent's entries.
    """
    layout, number = coupling.apart, coupling.number
    entry_start, group_start = layout.entry_start, layout.group_start
    out[:] = 0
    column, cells = np.full(len(out), -1), np.full(len(out), 0)
    product = np.empty(len(out))
    sent = [(cells[:0], out[:0])] * len(layout.parent)
    for k in range(len(layout.parent)):
        first, n = entry_start[k], entry_start[k + 1] - entry_start[k]
        free = n - (group_start[k + 1] - group_start[k])
        if n < 2:
            continue
        width = 0
        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            for i in range(n):
                j = number[layout.cell_map[layout.map_start[t] + i]]
                if j >= 0 and not (0 <= column[j] < width and cells[column[j]] == j):
                    column[j], cells[width] = width, j
                    width += 1
        own, child = width, factors.child[k]
        while child >= 0:
            for j in sent[child][0]:
                cells[width] = j
                width += 1
            child = factors.sibling[child]

        order, pivot = factors.order[first : first + n], factors.pivot[first : first + n]
        V = np.zeros((n, width))
        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            for a in range(n):
                j = number[layout.cell_map[layout.map_start[t] + order[a]]]
                if j >= 0:
                    V[a, column[j]] = 1
        child = factors.child[k]
        while child >= 0:
            below = sent[child][1]
            count = len(sent[child][0])
            for a in range(n):
                group = layout.link[layout.link_start[child] + order[a]] - group_start[child + 1]
                for j in range(count):
                    V[a, own + j] = below[len(below) + group, j]
            own += count
            sent[child] = cells[:0], out[:0]
            child = factors.sibling[child]

        L = factors.matrices[factors.matrix_start[k] : factors.matrix_start[k + 1]].reshape(n, n)
        for a in range(free):
            for j in range(width):
                V[a, j] -= V[pivot[a], j]
        for a in range(n):
            for b in range(min(a, free)):
                for j in range(width):
                    V[a, j] -= L[a, b] * V[b, j]
            for j in range(width if a < free else 0):
                V[a, j] *= L[a, a]
        for i in range(width):
            for j in range(i + 1):
                product[j] = 0
            for a in range(free):
                weight = V[a, i]
                for j in range(i + 1 if weight else 0):
                    product[j] += weight * V[a, j]
            into = out[cells[i]]
            for j in range(i + 1):
                into[np.uint32(cells[j])] += product[j]
        if n - free > 1:
            sent[k] = cells[:width].copy(), V
    for i in range(len(out)):  # Each pair was added on one side of the diagonal or the other.
        for j in range(i):
            out[i, j] = out[j, i] = out[i, j] + out[j, i]
