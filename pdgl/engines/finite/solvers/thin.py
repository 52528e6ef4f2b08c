"""Newton's system in a *thin* clique: one with many more entries than cells and groups.

Its Hessian is D + U·Uᵀ, where D is diagonal, U = Aᵀ·R, A sums entries into the terms' cells and the
children's groups, and R is a root of their own Hessians. Let D̃⁻¹ be D⁻¹ held to the groups'
totals s. By Woodbury's identity the unknowns can be the forces f = Uᵀ·d, which solve

    (I + Uᵀ·D̃⁻¹·U)·f = −Uᵀ·D̃⁻¹·gradient + M·s

where M has U's mean in each group, weighted by D⁻¹. So the cost is linear in the entries.
"""

import numpy as np

from pdgl.engines.finite.solvers.cholesky import backwards, factorise, forwards
from pdgl.engines.finite.solvers.riccati import Factors, Hessian
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats, Ints


class ThinClique:
    """It takes clique k's turn in `factorise_tree` and `descend`."""

    def __init__(self, layout: Layout, nonlinear: Bools, factors: Factors, k: int) -> None:
        def matrix_of(clique: int) -> Floats:
            own = factors.matrices[slice(*factors.matrix_start[clique : clique + 2])]
            return own.reshape(factors.size[clique], -1)

        self.entries, self.matrix = slice(*layout.entry_start[k : k + 2]), matrix_of(k)
        first, end = layout.group_start[k : k + 2]
        self.bounds = layout.group_entries[first : end + 1] - self.entries.start
        up = layout.parent[k]
        self.above = slice(*layout.entry_start[up : up + 2]) if up >= 0 else slice(0)
        self.link = layout.link[slice(*layout.link_start[k : k + 2])] - first

        maps, self.terms, self.children, width = [], [], [], 0
        for t in range(*layout.term_start[k : k + 2]):
            cells = slice(*layout.cell_start[t : t + 2])
            if nonlinear[cells].any():
                falls = layout.cell_map[slice(*layout.map_start[t : t + 2])]
                maps.append(falls + (width - cells.start))
                self.terms.append((cells, layout.line[cells, None] == layout.line[cells]))
                width += cells.stop - cells.start
        child = factors.child[k]
        while child >= 0:
            first, end = layout.group_start[child : child + 2]
            maps.append(layout.link[slice(*layout.link_start[child : child + 2])] + (width - first))
            self.children.append(matrix_of(child)[first - end :, first - end :])
            width, child = width + end - first, factors.sibling[child]
        count = self.entries.stop - self.entries.start
        self.columns = np.array(maps, np.uint32).reshape(-1, count).T.copy()
        self.sides = np.array([len(b) for b in (*(m for _, m in self.terms), *self.children)], int)
        self.roots = np.empty(self.sides @ self.sides)
        runs = np.split(self.roots, np.square(self.sides).cumsum())
        self.blocks = [run.reshape(n, n) for run, n in zip(runs, self.sides, strict=False)]
        self.pivots, self.forces = np.empty(len(self.bounds) - 1, int), np.empty(len(self.matrix))
        self.is_lower = np.tri(len(self.pivots), dtype=bool)
        self.width, self.weight, self.counts = int(width), np.empty(count), np.diff(self.bounds)

    def factorise(self, mass: Floats, hessian: Hessian) -> None:
        for block, (cells, same_line) in zip(self.blocks, self.terms, strict=False):
            np.multiply(hessian.half[cells, None] + hessian.half[cells], same_line, out=block)
            block.ravel()[:: len(block) + 1] += hessian.cell[cells]
        for block, below in zip(self.blocks[len(self.terms) :], self.children, strict=True):
            block[:] = below
        for block in self.blocks:
            factorise(block, len(block))
        matrix, width = self.matrix, self.width
        np.reciprocal(hessian.entry[self.entries], out=self.weight)
        matrix[:] = 0
        _covariance(self.columns, self.bounds, self.weight, self.pivots, matrix)
        _times_roots(matrix, len(matrix), self.roots, self.sides)
        matrix[:, :width] = matrix[:width].T
        _times_roots(matrix, width, self.roots, self.sides)
        diagonal = matrix.ravel()[:: len(matrix) + 1]
        diagonal[:width] += 1
        diagonal[width:] += hessian.gamma / np.add.reduceat(mass[self.entries], self.bounds[:-1])
        factorise(matrix, width)
        schur = matrix[width:, width:]
        schur[:] = -np.where(self.is_lower, schur, schur.T)

    def ascend(self, values: Floats) -> None:
        forces, width, own = self.forces, self.width, values[self.entries]
        base = own[self.pivots]
        own -= base.repeat(self.counts)  # D⁻¹ would magnify the rounding of large sums.
        change, means = own.copy(), np.zeros(len(base))
        _unforced(self.bounds, self.weight, change, means)
        forces[width:] = -base - means
        forces[:width] = np.bincount(self.columns.ravel(), change.repeat(len(self.sides)), width)
        _times_roots(forces.reshape(-1, 1), 1, self.roots, self.sides)
        forwards(self.matrix.ravel(), 0, len(forces), width, forces, 0)
        values[self.above] -= forces[width:][self.link]

    def descend(self, values: Floats) -> None:
        forces, own = self.forces, values[self.entries]
        totals = np.bincount(self.link, values[self.above], len(self.pivots)).astype(float)
        forces[self.width :] = totals
        backwards(self.matrix.ravel(), 0, len(forces), self.width, forces, 0)
        _pull(self.columns, self.roots, self.sides, forces, own)
        _unforced(self.bounds, self.weight, own, totals)


@kernel
def _covariance(columns: Ints, bounds: Ints, weight: Floats, pivots: Ints, out: Floats) -> None:
    """Add A·D̃⁻¹·Aᵀ to `out`, then a row for each group: A's mean there, and −1/Σ weight.
    Columns are taken less that of the group's weightiest entry, its pivot, so that none cancel."""
    maps, width = columns.shape[1], len(out) - len(pivots)
    at, sign = np.empty(2 * maps, np.uint32), np.empty(2 * maps)
    for g in range(len(pivots)):
        pivot, total, mean = bounds[g], 0.0, out[width + g]
        for i in range(bounds[g], bounds[g + 1]):
            total += weight[i]
            if weight[i] > weight[pivot]:
                pivot = i
        for i in range(bounds[g], bounds[g + 1]):
            count = 0
            for t in range(maps):
                own, other = columns[i, t], columns[pivot, t]
                if own != other:
                    at[count], at[count + 1] = min(own, other), max(own, other)
                    sign[count] = 1.0 if own < other else -1.0
                    sign[count + 1] = -sign[count]
                    count += 2
            for a in range(count):
                signed = weight[i] * sign[a]
                mean[at[a]] += signed
                for b in range(a + 1):
                    out[at[a], at[b]] += signed * sign[b]
        for a in range(width):
            share = mean[a] / total
            for b in range(a + 1 if share else 0):
                out[a, b] -= share * mean[b]
        for a in range(width):
            mean[a] /= total
        for t in range(maps):
            mean[columns[pivot, t]] += 1
        pivots[g], mean[width + g] = pivot, -1 / total
    for a in range(len(out)):
        for b in range(a):
            out[b, a] = out[a, b]


@kernel
def _times_roots(rows: Floats, count: int, roots: Floats, sides: Ints) -> None:
    """Multiply the first `count` columns by Rᵀ in place. `factorise` has made its blocks."""
    first = at = 0
    for side in sides:
        for a in range(side):
            own = np.uint64(first + a)
            for b in range(a):
                if roots[at + b] != 0:
                    other, factor = np.uint64(first + b), roots[at + b]
                    for j in range(count):
                        rows[other, j] += factor * rows[own, j]
            factor = 1 / roots[at + a] if roots[at + a] else 0.0
            for j in range(count):
                rows[own, j] *= factor
            at += side
        first += side


@kernel
def _pull(columns: Ints, roots: Floats, sides: Ints, forces: Floats, gradient: Floats) -> None:
    """Take U·forces from the gradient. The forces are used up."""
    first = at = 0
    for side in sides:
        own = forces[first:]
        for a in range(side - 1, -1, -1):
            root = roots[at + a * side :]
            total = own[a] / root[a] if root[a] else 0.0
            for b in range(a):
                total += root[b] * own[b]
            own[a] = total
        first, at = first + side, at + side * side
    for i in range(len(gradient)):
        for t in range(columns.shape[1]):
            gradient[i] -= forces[columns[i, t]]


@kernel
def _unforced(bounds: Ints, weight: Floats, values: Floats, totals: Floats) -> None:
    """Turn a gradient into the step that D alone would take, with these totals by group. They
    become the gradient's weighted means."""
    for g in range(len(totals)):
        total = mean = 0.0
        for i in range(bounds[g], bounds[g + 1]):
            total += weight[i]
            mean += weight[i] * values[i]
        for i in range(bounds[g], bounds[g + 1]):
            values[i] = weight[i] * ((totals[g] + mean) / total - values[i])
        totals[g] = mean / total
