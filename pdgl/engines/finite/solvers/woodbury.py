"""Newton's linear system under many hard rows of data.

Rows meet only in the cells that they share. Without those cells the Hessian H₀ has one small tree
for each row, and with them it is H₀ + Aᵀ·Pᵀ·W·P·A. Here A sums entries into the shared cells, P
takes from each cell its conditional's share of the line, and W is diagonal. So by Woodbury's
identity a step costs two passes over the rows and one dense solve with W⁻¹ + P·A·H₀⁻¹·Aᵀ·Pᵀ.
"""

from typing import Any, NamedTuple

import numpy as np

from pdgl.engines.finite.solvers.cholesky import backwards, factorise, forwards
from pdgl.engines.finite.solvers.riccati import Factors, Hessian
from pdgl.engines.finite.solvers.systems import TreeSystem
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import spread, tally, top_groups
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats, Ints


class Coupling(NamedTuple):
    """A layout with a clique for each row and clique of another, and the cells that rows share."""

    apart: Layout  # fit only for the linear system
    cells: Ints
    number: Ints  # by cell: its position in `cells`, or −1
    line: Ints  # by shared cell: the number of its line


def separate_rows(layout: Layout, nonlinear: Bools) -> Coupling:
    rows, cliques = len(layout.mass), len(layout.parent)
    each, group_row = np.arange(cliques), top_groups(layout)
    entry_row = group_row.repeat(np.diff(layout.group_entries))

    def starts(row: Ints, start: Ints) -> Ints:
        owner = np.repeat(each, np.diff(start)) * rows + row
        return np.searchsorted(owner, np.arange(cliques * rows + 1))

    entry_start = starts(entry_row, layout.entry_start)
    within = entry_start[:-1].reshape(cliques, rows) - layout.entry_start[:-1, None]
    terms = np.repeat(np.diff(layout.term_start), rows)
    term_start = np.append(0, np.cumsum(terms))
    home = np.repeat(np.arange(cliques * rows), terms)
    term = layout.term_start[home // rows] + np.arange(len(home)) - term_start[home]
    parent, group_start = layout.parent[:, None], starts(group_row, layout.group_start)
    is_root = np.diff(group_start) < 2  # The total of a lone group cannot change.
    apart = layout._replace(
        parent=np.where(is_root, -1, (parent * rows + np.arange(rows)).ravel()),
        entry_start=entry_start,
        group_start=group_start,
        link_start=(layout.link_start[:-1, None] + within[layout.parent]).ravel(),
        term_start=term_start,
        map_start=layout.map_start[term] + within.ravel()[home],
        cell_start=np.zeros(len(home) + 1, np.int64),
    )
    cells = np.flatnonzero(nonlinear & _shared_lines(layout, entry_row)[layout.line])
    number = np.full(len(nonlinear), -1)
    number[cells] = np.arange(len(cells))
    return Coupling(apart, cells, number, np.unique(layout.line[cells], return_inverse=True)[1])


@kernel
def _shared_lines(layout: Layout, entry_row: Ints) -> Bools:
    """For each line, whether two rows reach it."""
    reached, shared = np.full(len(layout.line), -1), np.full(len(layout.line), False)
    for k in range(len(layout.parent)):
        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            for i in range(layout.map_start[t + 1] - layout.map_start[t]):
                line = layout.line[layout.cell_map[layout.map_start[t] + i]]
                row = entry_row[layout.entry_start[k] + i]
                shared[line] |= reached[line] >= 0 and reached[line] != row
                reached[line] = row
    return shared


class RowSystem:
    """See `systems.System`."""

    def __init__(self, layout: Layout, coupling: Coupling) -> None:
        self.layout, self.coupling, shared = layout, coupling, len(coupling.cells)
        self.rows = TreeSystem(coupling.apart)
        self.matrix, self.conditional = np.empty((shared, shared)), np.empty(shared)
        self.sent = np.empty((len(coupling.apart.parent), 3), np.int64)

    def factorise(self, mass: Floats, hessian: Hessian, held: Floats) -> None:
        (apart, cells, number, line), matrix = self.coupling, self.matrix
        own = hessian._replace(cell=hessian.cell.copy())
        own.cell[cells] = 0
        self.rows.factorise(mass, own, held)
        if len(cells):
            self.conditional, matrix[:] = held[cells], 0
            _covariance(apart, number, self.rows.factors, self.sent, matrix)
            _less_shares(line, self.conditional, matrix, np.zeros((line.max() + 1, len(cells))))
            matrix.ravel()[:: len(cells) + 1] += 1 / hessian.cell[cells]
            factorise(matrix, len(cells))

    def direction(self, gradient: Floats) -> Floats:
        layout, (_, cells, _, line) = self.layout, self.coupling
        if not len(cells):
            return self.rows.direction(gradient)
        force = tally(layout, self.rows.direction(gradient.copy()))[cells]
        force -= self.conditional * np.bincount(line, force)[line]
        for substitute in forwards, backwards:
            substitute(self.matrix.ravel(), 0, len(cells), len(cells), force, 0)
        pull = np.zeros(len(layout.line))
        pull[cells] = np.bincount(line, self.conditional * force)[line] - force
        gradient += spread(layout, pull)
        return self.rows.direction(gradient)


@kernel
def _less_shares(line: Ints, conditional: Floats, matrix: Floats, sums: Floats) -> None:
    """Turn C into P·(C + Cᵀ)·Pᵀ, in its lower triangle. `sums` has a row of zeros for each line."""
    n = len(matrix)
    for a in range(n):
        for b in range(a + 1):
            matrix[a, b] = matrix[b, a] = matrix[a, b] + matrix[b, a]
    for a in range(n):
        into = line[a]
        for b in range(n):
            sums[into, b] += matrix[a, b]
    across = np.empty(len(sums))
    for a in range(n):
        into, share = line[a], conditional[a]
        for b in range(n):
            matrix[a, b] -= share * sums[into, b]
        for b in range(len(sums)):
            across[b] = 0
        for b in range(n):
            across[line[b]] += matrix[a, b]
        for b in range(a + 1):
            matrix[a, b] -= conditional[b] * across[line[b]]


@kernel
def _covariance(layout: Layout, number: Ints, factors: Factors, sent: Ints, out: Floats) -> None:
    """Add C, for which C + Cᵀ = A·H₀⁻¹·Aᵀ = Vᵀ·V, where V is the first pass of `descend` applied to
    each shared cell. A clique has columns only for the cells at or below it.

    Each tree is walked depth first, so that what its cliques send up can wait on a stack. `sent` is
    scratch, by clique: where its cells and its rows of V begin there, and how many cells it has.
    """
    parent, entry_start, group_start, _, link_start, link, term_start, map_start = layout[:8]
    cell_map, (_, matrix_start, L, order, pivot, first_child, sibling) = layout.cell_map, factors
    column, product = np.zeros(len(out), np.int64), np.empty(len(out))
    cells, V = np.empty(len(out), np.uint32), np.empty(0)
    for root in range(len(parent)):
        if parent[root] >= 0 or entry_start[root + 1] - entry_start[root] < 2:
            continue
        k, top, listed, is_new = root, 0, 0, True
        while k >= 0:
            while is_new and first_child[k] >= 0:
                k = first_child[k]
            first, n = entry_start[k], entry_start[k + 1] - entry_start[k]
            free, begin = n - (group_start[k + 1] - group_start[k]), listed
            if first_child[k] >= 0:  # The children's cells lie just before its own.
                begin = sent[first_child[k], 0]
            own = listed
            for t in range(term_start[k], term_start[k + 1]):
                for i in range(map_start[t], map_start[t] + n):
                    j = number[cell_map[i]]
                    if j >= 0 and not (own <= column[j] < listed and cells[column[j]] == j):
                        column[j], cells[listed] = listed, j
                        listed += 1
            width = listed - begin
            if top + n * width > len(V):
                V = _grown(V, 2 * (top + n * width))
            sent[k, 0], sent[k, 1], sent[k, 2] = begin, top + free * width, width
            at, span = np.uint64(top), np.uint64(width)
            for j in range(np.uint64(n * width)):
                V[at + j] = 0
            for t in range(term_start[k], term_start[k + 1]):
                for a in range(n):
                    j = number[cell_map[map_start[t] + order[first + a]]]
                    if j >= 0:
                        V[top + a * width + column[j] - begin] = 1
            child = first_child[k]
            while child >= 0:
                for a in range(n):
                    group = link[link_start[child] + order[first + a]] - group_start[child]
                    into = np.uint64(top + a * width + sent[child, 0] - begin)
                    below = np.uint64(sent[child, 1] + group * sent[child, 2])
                    for j in range(np.uint64(sent[child, 2])):
                        V[into + j] = V[below + j]
                child = sibling[child]

            for a in range(free):
                row, other = at + np.uint64(a) * span, at + pivot[first + a] * span
                for j in range(span):
                    V[row + j] -= V[other + j]
            for a in range(n if parent[k] >= 0 else free):
                row, factors_row = at + np.uint64(a) * span, matrix_start[k] + a * n
                for b in range(min(a, free)):
                    other, factor = at + np.uint64(b) * span, L[factors_row + b]
                    for j in range(span):
                        V[row + j] -= factor * V[other + j]
                for j in range(span if a < free else np.uint64(0)):
                    V[row + j] *= L[factors_row + a]
            _add_squares(V, at, free, span, cells, np.uint64(begin), product, out)
            top, is_new = top + n * width, k != root and sibling[k] >= 0
            k = sibling[k] if is_new else parent[k]


@kernel
def _add_squares(
    V: Floats, at: Any, rows: int, width: Any, cells: Ints, begin: Any, product: Floats, out: Floats
) -> None:
    """Add one triangle of Vᵀ·V, with half its diagonal. V's columns stand for some `cells`."""
    for i in range(width if rows else np.uint64(0)):
        end, row = i + np.uint64(1), at
        for j in range(end):
            product[j] = 0
        for _ in range(rows):
            weight = V[row + i]
            if weight != 0:
                for j in range(end):
                    product[j] += weight * V[row + j]
            row += width
        product[i] /= 2
        into = cells[begin + i]
        for j in range(end):
            out[into, cells[begin + j]] += product[j]


@kernel
def _grown(values: Floats, length: int) -> Floats:
    longer = np.empty(length)
    for i in range(len(values)):
        longer[i] = values[i]
    return longer
