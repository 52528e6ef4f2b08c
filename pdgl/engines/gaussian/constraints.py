"""Exact linear constraints, removed by sparse Gaussian elimination."""

import math
from collections import defaultdict
from functools import cached_property
from heapq import heapify, heappop, heappush
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from pdgl.engines.gaussian.limits import FILL, TooLarge
from pdgl.engines.gaussian.system import CANCELLED, Matrix, picking
from pdgl.ir.arrays import Bools, Floats, Ints

Row = dict[int, float]

_CHECKED = 256

_SAFE_PIVOT, _LONE_PIVOT = 1e-2, 1e-8
"""The least share of its row's largest entry that a pivot may be, and one that no other row has."""


class Reduction:
    """The solutions of `matrix @ x + offset = 0`, as x = `basis` @ x[`free`] + `origin`.

    Constraint `kept[i]` decides the number `pivots[i]`. The others follow from those, or else they
    are not `consistent`. A `common` number is a pivot only in a row that has no other kind.
    """

    def __init__(
        self, matrix: Matrix, offset: Floats, slack: Floats, common: Bools, precision: float
    ) -> None:
        self._matrix, size = matrix, matrix.shape[1]
        if not len(offset):
            self.kept = self.pivots = self._implied = np.zeros(0, dtype=np.int64)
            self.log_pivots, self.consistent, self.free = np.zeros(0), True, np.arange(size)
            self.origin, self.basis = np.zeros(size), picking(self.free, size)
            return
        done = _Elimination(matrix, offset, slack, common, precision)
        self.kept, self.pivots = np.array(done.steps, dtype=np.int64).reshape(-1, 2).T
        self.log_pivots = np.log(np.abs([done.rows[i][j] for i, j in done.steps]))
        self._implied = np.delete(np.arange(len(offset)), self.kept)
        self.consistent = all(abs(done.offset[i]) <= done.slack[i] for i in self._implied.tolist())
        self.free = np.delete(np.arange(size), self.pivots)

        formulas, self.origin = done.substituted(), np.zeros(size)
        self.origin[list(formulas)] = [formula.pop(-1, 0.0) for formula in formulas.values()]
        lengths = np.array([*map(len, formulas.values())], dtype=np.int64)
        numbers = np.concatenate([self.free, np.repeat(np.array([*formulas], int), lengths)])
        used = np.array([j for formula in formulas.values() for j in formula], dtype=np.int64)
        weights = [weight for formula in formulas.values() for weight in formula.values()]
        columns = np.searchsorted(self.free, np.concatenate([self.free, used]))
        values = np.concatenate([np.ones(len(self.free)), weights])
        if not math.isfinite(np.square(values).sum() + self.origin.sum()):
            raise TooLarge("its exact constraints multiply up past the range of a float")
        self.basis = sparse.csr_array((values, (numbers, columns)), shape=(size, len(self.free)))

    def rescaled(self) -> Ints:
        """Some constraints that repeat others in other units, so that which ones are `kept` changes
        the product of the pivots."""
        implied = self._implied[np.diff(self._matrix.indptr)[self._implied] > 0]
        for i in implied[:: 1 + len(implied) // _CHECKED].tolist():
            sizes = np.abs(self.multipliers(self._matrix[[i]].toarray()[0]))
            if (np.minimum(sizes, np.abs(sizes - 1)) > 1e-5).any():
                return np.append(np.flatnonzero(sizes > 1e-5), i)
        return implied[:0]

    def multipliers(self, slopes: Floats) -> Floats:
        """The ν, by constraint, with which matrixᵀ·ν + slopes is 0 at the pivots."""
        found = np.zeros((self._matrix.shape[0], *slopes.shape[1:]))
        if len(self.kept):
            found[self.kept] = -self._square.solve(slopes[self.pivots], trans="T")
        return found

    @cached_property
    def _square(self) -> Any:
        return splu(self._matrix[self.kept][:, self.pivots].tocsc())


class _Elimination:
    """The next pivot is the number that fewest rows have, and then the one with least `_growth`:
    how much longer it makes the formulas of earlier pivots. So of `position' = position + speed` it
    is the speed, since positions would be long sums."""

    def __init__(
        self, matrix: Matrix, offset: Floats, slack: Floats, common: Bools, precision: float
    ) -> None:
        columns, values = matrix.indices.tolist(), matrix.data.tolist()
        self.rows: list[Row] = [
            dict(zip(columns[a:b], values[a:b], strict=True))
            for a, b in pairwise(matrix.indptr.tolist())
        ]
        self.offset, self.slack, self._common = offset.tolist(), slack.tolist(), common
        self.steps: list[tuple[int, int]] = []
        self._work, self._cancelled = 0, max(CANCELLED, precision)
        self._growth: defaultdict[int, int] = defaultdict(int)
        self._users: defaultdict[int, set[int]] = defaultdict(set)
        for i, row in enumerate(self.rows):
            for j in row:
                self._users[j].add(i)
        waiting = [(self._best(i)[0], i) for i, row in enumerate(self.rows) if row]
        heapify(waiting)
        open_rows = {i for _, i in waiting}
        while waiting:
            cost, i = heappop(waiting)
            if i not in open_rows or not self.rows[i]:
                continue
            if (best := self._best(i))[0] > cost:
                heappush(waiting, (best[0], i))
                continue
            open_rows.remove(i)
            for changed in self._pivot(i, best[1]):
                if self.rows[changed]:
                    heappush(waiting, (self._best(changed)[0], changed))

    def substituted(self) -> dict[int, Row]:
        """Each pivot in terms of the free numbers. The key −1 stands for the number 1."""
        formulas: dict[int, Row] = {}
        for i, pivot in reversed(self.steps):
            row = self.rows[i]
            formula = {-1: -self.offset[i] / row[pivot]}
            for j, weight in row.items():
                if j != pivot:
                    self._add(formula, -weight / row[pivot], formulas.get(j, {j: 1.0}))
            formulas[pivot] = formula
        return formulas

    def _best(self, i: int) -> tuple[tuple[int, int, float], int]:
        row = self.rows[i]
        sizes = {j: abs(v) for j, v in row.items() if not self._common[j]}
        sizes = sizes or {j: abs(v) for j, v in row.items()}
        largest = max(sizes.values())
        return min(
            ((count, self._growth[j], -size / largest), j)
            for j, size in sizes.items()
            if size
            >= largest * (_SAFE_PIVOT if (count := len(self._users[j])) > 1 else _LONE_PIVOT)
        )

    def _pivot(self, i: int, pivot: int) -> set[int]:
        """Take the pivot out of all other rows. Returns the rows that may have become cheaper."""
        self.steps.append((i, pivot))
        row, users = self.rows[i], self._users
        growth = self._growth[pivot] + max(0, len(row) - 2)
        for j in row:
            users[j].discard(i)
            self._growth[j] = max(self._growth[j], growth)
        changed = set(users[pivot])
        for k in changed:
            other = self.rows[k]
            multiple = -other[pivot] / row[pivot]
            self._add(other, multiple, row)
            self.offset[k] += multiple * self.offset[i]
            self.slack[k] += abs(multiple) * self.slack[i]
            for j in row:
                (users[j].add if j in other else users[j].discard)(k)
        return changed.union(*(users[j] for j in row if len(users[j]) == 1))

    def _add(self, row: Row, multiple: float, other: Row) -> None:
        self._work += len(other)
        if self._work > FILL:
            raise TooLarge("its exact constraints tie too many numbers together")
        for j, weight in other.items():
            total = row.get(j, 0.0) + multiple * weight
            if abs(total) > self._cancelled * abs(multiple * weight):
                row[j] = total
            else:
                row.pop(j, None)
