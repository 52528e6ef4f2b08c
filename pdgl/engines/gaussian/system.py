"""A linear-Gaussian model as sparse arrays over its hidden numbers x."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pdgl.engines.finite.memo import Memo
from pdgl.ir.arrays import Bools, Floats, Ints

Matrix = Any
"""A `scipy.sparse.csr_array`."""

CANCELLED = 1e-12
"""A sum that is no more than this share of its terms is 0, but for rounding."""


class Members(NamedTuple):
    """The members of the arcs, once for each row of data that they are copied for."""

    beta: Floats
    alpha: Floats
    share: Floats
    """What its confidences are multiplied by: its row's mass, or 1/rows if the rows share it."""
    exact: Bools
    """Whether it is a constraint with no noise."""
    precision: Floats
    """The share of each of its coefficients that may be rounding."""


class Lines(NamedTuple):
    """One for each number of a member's targets: r = L⁻¹·(targets − mean), for the covariance L·Lᵀ.

    It is `matrix @ x + offset`. The member claims that its lines are independent standard normals
    whatever its sources are or, if it is exact, that they are 0.
    """

    member: Ints
    target: Ints
    """The number that it is about; −1 if that is observed."""
    offset: Floats
    slack: Floats
    """How much of the offset may be rounding."""
    log_scale: Floats
    """log of its entry on the diagonal of L."""


class Entries(NamedTuple):
    """Of the lines' matrix. Zeros are listed too, since they have gradients."""

    line: Ints
    number: Ints
    value: Floats


@dataclass(frozen=True, eq=False)
class System:
    members: Members
    lines: Lines
    entries: Entries
    sources: tuple[Ints, Ints]
    """Pairs of a member and a hidden number of its sources, in the order of the members."""
    share: Floats
    """The weight of each number's entropy."""
    common: Bools
    """Whether all the rows of data share the number."""
    memo: Memo
    """Of the plan, for what depends only on where the coefficients are."""

    @cached_property
    def matrix(self) -> Matrix:
        line, number, value = self.entries
        shape = len(self.lines.member), len(self.share)
        return without_zeros(sparse.csr_array((value, (line, number)), shape=shape))

    @cached_property
    def precision(self) -> float:
        """Of the slopes. What they cancel to within this, they are taken to cancel."""
        return float(self.members.precision[self.sources[0]].max(initial=0))

    @cached_property
    def exact(self) -> Bools:
        """By line."""
        return self.members.exact[self.lines.member]

    @cached_property
    def hard(self) -> Bools:
        """By line, whether it has noise that μ must match."""
        return (self.members.beta == math.inf)[self.lines.member] & ~self.exact


def without_zeros(matrix: Matrix) -> Matrix:
    matrix.eliminate_zeros()
    return matrix


def product(rows: Matrix, basis: Matrix, precision: float = 0.0) -> Matrix:
    """rows @ basis, without the entries that cancel to rounding error."""
    if basis.shape[0] == basis.shape[1]:  # All the numbers are free, so it is the identity.
        return rows
    found = rows @ basis
    if basis.nnz > basis.shape[1]:  # If not, it only picks columns.
        found = found.multiply(abs(found) > max(CANCELLED, precision) * (abs(rows) @ abs(basis)))
    return without_zeros(sparse.csr_array(found))


def by_rows(start: Ints, columns: Ints, values: Floats, width: int) -> Matrix:
    """The inverse of `arrays_of`."""
    return sparse.csr_array((values, columns, start), shape=(len(start) - 1, width))


def incidence(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Matrix:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def picking(columns: Ints, width: int) -> Matrix:
    """These rows of the identity."""
    return by_rows(np.arange(len(columns) + 1), columns, np.ones(len(columns)), width)


def scaled(weights: Floats, matrix: Matrix) -> Matrix:
    """Each row times its weight."""
    if (weights == 1).all():
        return matrix
    found = matrix.copy()
    found.data *= weights.repeat(np.diff(matrix.indptr))
    return without_zeros(found)


def stacked(*matrices: Matrix) -> Matrix:
    before = np.cumsum([0, *(matrix.nnz for matrix in matrices[:-1])])
    ends = (matrix.indptr[1:] + count for matrix, count in zip(matrices, before, strict=True))
    columns, values = zip(*((matrix.indices, matrix.data) for matrix in matrices), strict=True)
    start = np.concatenate([[0], *ends])
    return by_rows(start, np.concatenate(columns), np.concatenate(values), matrices[0].shape[1])


def arrays_of(matrix: Matrix) -> tuple[Ints, Ints, Floats]:
    """For a kernel: where each row starts, its columns, and its values."""
    return np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int64), matrix.data
