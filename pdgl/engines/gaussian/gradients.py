"""The value's gradient in a system's numbers, by the envelope theorem.

At the optimum the certificate's cost is a quadratic c(x). With φ = ∂c/∂line, the gradient in a
line's offset is E[φ], and that in its coefficient of the number x is E[φ·x].
"""

import numpy as np
from scipy import sparse

from pdgl.engines.gaussian.limits import NUMBERS_AT_ONCE
from pdgl.engines.gaussian.optimum import Optimum
from pdgl.engines.gaussian.riccati import tangents
from pdgl.engines.gaussian.roots import covariances
from pdgl.engines.gaussian.squares import covariance_times
from pdgl.engines.gaussian.system import Matrix, arrays_of, incidence, scaled
from pdgl.ir.arrays import Floats, Ints


def gradients(optimum: Optimum, of_exact: bool) -> tuple[Floats, Floats, Floats]:
    """In the core's entries, offsets and log scales. Without `of_exact`, that in the entries of
    exact lines is left incomplete, which saves a solve for each number that they hold."""
    system, coordinates, runs = optimum.system, optimum.coordinates, optimum.curved
    line, number, _ = system.entries
    offsets = optimum.weight * optimum.residual
    offsets[system.hard | system.exact] = optimum.held.multipliers(system.matrix.T @ offsets)

    is_line, tangent = runs.line >= 0, _tangents(optimum) @ runs.rows
    to_lines = incidence(runs.line[is_line], np.flatnonzero(is_line), (len(offsets), len(is_line)))
    pulled = scaled(optimum.pull, system.matrix)
    forces = coordinates.local(pulled + to_lines @ tangent)
    pairs = np.stack([line, number], 1)
    roots, basis = optimum.covariance.at.roots, arrays_of(coordinates.basis)
    spread = covariances(coordinates.tree, roots, forces, basis, pairs)
    if of_exact:
        exact = system.exact[line]
        curvature = system.matrix.T @ pulled + runs.rows.T @ tangent
        spread[exact] = _of_exact(optimum, curvature, line[exact], number[exact])

    log_scales = optimum.weight.copy()
    log_scales[runs.line[is_line]] -= optimum.curvature[runs.line[is_line]]
    return offsets[line] * optimum.mean[number] + spread, offsets, log_scales


def _tangents(optimum: Optimum) -> Matrix:
    """Block diagonal, over the rows of the runs."""
    terms, found = optimum.terms, optimum.covariance
    values = tangents(optimum.coordinates.tree, found.at.roots, terms, found.multipliers)
    sizes = np.diff(terms.start)
    widths = np.repeat(sizes, sizes)
    ends = np.concatenate([[0], np.cumsum(widths)])
    columns = np.arange(len(values)) + np.repeat(
        np.repeat(terms.start[:-1], sizes) - ends[:-1], widths
    )
    return sparse.csr_array((values, columns, ends), shape=(len(widths),) * 2)


def _of_exact(optimum: Optimum, curvature: Matrix, lines: Ints, numbers: Ints) -> Floats:
    """An exact line's φ is the multiplier of ∇c(x). H(all) adds the gradient of log|pivots|."""
    system, coordinates, basis = optimum.system, optimum.coordinates, optimum.coordinates.basis
    wanted, column = np.unique(numbers, return_inverse=True)
    constraint, found = (np.cumsum(system.exact) - 1)[lines], np.zeros(len(lines))
    width = max(1, NUMBERS_AT_ONCE // len(system.share))
    for first in range(0, len(wanted), width):
        some = wanted[first : first + width]
        vectors = np.ascontiguousarray(basis[some].toarray().T)
        moves = basis @ covariance_times(coordinates.tree, optimum.covariance.at.factor, vectors)
        slopes = curvature @ moves
        slopes[some, np.arange(len(some))] -= optimum.gamma * system.share[some]
        here = (first <= column) & (column < first + width)
        found[here] = coordinates.exact.multipliers(slopes)[constraint[here], column[here] - first]
    return found
