"""The data arcs of one row variable as one data set, with equal rows merged."""

from dataclasses import dataclass

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.engines.objective import entropy
from pdgl.ir import Rows
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.cpds import row_masses


@dataclass(frozen=True, eq=False)
class DataSet:
    """Row i of the user's data is `portion[i]` of the distinct row `distinct[i]`."""

    cells: Ints  # [distinct row, column]
    mass: Floats  # by distinct row; sums to 1
    distinct: Ints
    portion: Floats
    entropy: float  # of the user's rows
    merged: bool

    def expanded(self, values: Floats, axis: int = 0) -> Floats:
        """Masses by distinct row along `axis`, shared out among the user's rows."""
        trailing = (1,) * (values.ndim - 1 - axis)
        return values.take(self.distinct, axis) * self.portion.reshape(-1, *trailing)

    @property
    def merged_entropy(self) -> float:
        """H(row | distinct row)."""
        return self.entropy - entropy(self.mass)


def data_set(parts: list[Rows], merge: bool) -> DataSet:
    cells = np.concatenate([part.cells for part in parts], axis=1, dtype=np.int32)
    weights = row_masses(parts)
    distinct: Ints = np.arange(len(cells))
    if merge:
        distinct, firsts = _number_rows(np.ascontiguousarray(cells))
        cells = cells[firsts]
    mass = np.bincount(distinct, weights).astype(float)
    portion = np.divide(weights, mass[distinct], out=np.zeros(len(weights)), where=weights > 0)
    return DataSet(cells, mass, distinct, portion, entropy(weights), merge)


@kernel
def _number_rows(cells: Ints) -> tuple[Ints, Ints]:
    """Number the distinct rows as they are met, by open hashing. Also gives where each is first."""
    rows, columns = cells.shape
    buckets = np.full(2 * rows + 1, -1)
    number, firsts, count = np.full(rows, 0), np.full(rows, 0), 0
    for row in range(rows):
        code = 0
        for j in range(columns):
            code = (code * 1_000_003 + cells[row, j] + 2) & 0xFFFFFFFFFF
            code ^= code >> 17
        at = code * 2_654_435 % len(buckets)
        while buckets[at] >= 0:
            j, other = 0, firsts[buckets[at]]
            while j < columns and cells[row, j] == cells[other, j]:
                j += 1
            if j == columns:
                break
            at = (at + 1) % len(buckets)
        if buckets[at] < 0:
            buckets[at], firsts[count] = count, row
            count += 1
        number[row] = buckets[at]
    return number, firsts[:count]
