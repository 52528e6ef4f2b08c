"""Newton's linear system under many hard rows of data.

Rows meet only in the cells that they share. Without those cells the Hessian H₀ has one small tree
for each row, and with them it is H₀ + Aᵀ·Pᵀ·W·P·A. Here A sums entries into the shared cells, P
takes from each cell its conditional's share of the line, and W is diagonal. So by Woodbury's
identity a step costs two passes over the rows and one dense solve with W⁻¹ + P·A·H₀⁻¹·Aᵀ·Pᵀ.
"""

from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.solvers.cholesky import backwards, factorise, forwards
from pdgl.engines.finite.solvers.riccati import Factors, Hessian
from pdgl.engines.finite.solvers.systems import TreeSystem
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
        cell_start=np.zeros(len(home) + 1, np.int64),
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


class RowSystem:
    """See `systems.System`."""

    def __init__(self, layout: Layout, coupling: Coupling) -> None:
        self.layout, self.coupling, shared = layout, coupling, len(coupling.cells)
        self.rows = TreeSystem(coupling.apart)
        self.matrix, self.conditional = np.empty((shared, shared)), np.empty(shared)

    def factorise(self, mass: Floats, hessian: Hessian, held: Floats) -> None:
        coupling, cells, matrix = self.coupling, self.coupling.cells, self.matrix
        own = hessian._replace(cell=hessian.cell.copy())
        own.cell[cells] = 0
        self.rows.factorise(mass, own, held)
        if len(cells):
            self.conditional, matrix[:] = held[cells], 0
            _covariance(coupling, self.rows.factors, matrix)
            matrix += matrix.T - np.diag(matrix.diagonal())  # Each pair is on just one side.
            _less_shares(coupling.line, self.conditional, matrix)
            matrix[:] = matrix.T
            _less_shares(coupling.line, self.conditional, matrix)
            matrix.ravel()[:: len(cells) + 1] += 1 / hessian.cell[cells]
            factorise(matrix, len(cells))

    def direction(self, gradient: Floats) -> Floats:
        layout, (_, cells, _, line) = self.layout, self.coupling
        if not len(cells):
            return self.rows.direction(gradient)
        force = tally(layout, self.rows.direction(gradient.copy()))[cells]
        _less_shares(line, self.conditional, force[None])
        forwards(self.matrix, len(cells), force)
        backwards(self.matrix, len(cells), force)
        pull = np.zeros(len(layout.line))
        pull[cells] = np.bincount(line, self.conditional * force)[line] - force
        gradient += spread(layout, pull)
        return self.rows.direction(gradient)


@kernel
def _less_shares(line: Ints, conditional: Floats, rows: Floats) -> None:
    """Multiply each row by P, in place."""
    sums = np.empty(len(line))
    for r in range(len(rows)):
        for j in range(len(line)):
            sums[j] = 0
        for j in range(len(line)):
            sums[line[j]] += rows[r, j]
        for j in range(len(line)):
            rows[r, j] -= conditional[j] * sums[line[j]]


@kernel
def _covariance(coupling: Coupling, factors: Factors, out: Floats) -> None:
    """A·H₀⁻¹·Aᵀ = Vᵀ·V, where V is the first pass of `descend` applied to each shared cell.

    Each clique keeps columns only for the cells at or below it. One with a single group sends
    nothing up, since a constant cannot move its parent's entries.
    """
    layout, number = coupling.apart, coupling.number
    entry_start, group_start = layout.entry_start, layout.group_start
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
