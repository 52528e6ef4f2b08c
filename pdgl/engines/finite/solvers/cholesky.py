"""Partial Cholesky factorisation of one clique's dense matrix."""

import math

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats

_CANCELLED = 1e-15
"""A pivot below this share of its original size is rounding error."""


@kernel
def factorise(matrix: Floats, free: int) -> None:
    """Eliminate the first `free` unknowns of [[A, ·], [B, C]], in its lower triangle.

    A becomes L with L·Lᵀ = A, but with 1/L on the diagonal. B becomes B·L⁻ᵀ, and C the Schur
    complement C − B·A⁻¹·Bᵀ. An unknown whose pivot is lost to rounding is held at 0.
    """
    n = len(matrix)
    for first in range(0, n, 4):
        # Four rows at a time, against the rows above them, so that each load serves four sums.
        above = 0
        if first + 4 <= n:
            above = first
            r0, r1, r2, r3 = matrix[first], matrix[first + 1], matrix[first + 2], matrix[first + 3]
            for b in range(above):
                s0 = s1 = s2 = s3 = 0.0
                for j in range(min(b, free)):
                    known = matrix[b, j]
                    s0 += r0[j] * known
                    s1 += r1[j] * known
                    s2 += r2[j] * known
                    s3 += r3[j] * known
                scale = matrix[b, b] if b < free else 1.0
                r0[b], r1[b] = (r0[b] - s0) * scale, (r1[b] - s1) * scale
                r2[b], r3[b] = (r2[b] - s2) * scale, (r3[b] - s3) * scale
        for a in range(first, min(first + 4, n)):
            for b in range(above, a + 1):
                total = 0.0
                for j in range(min(b, free)):
                    total += matrix[a, j] * matrix[b, j]
                rest = matrix[a, b] - total
                if b >= free:
                    matrix[a, b] = rest
                elif b < a:
                    matrix[a, b] = rest * matrix[b, b]
                else:
                    matrix[a, a] = 1 / math.sqrt(rest) if rest > _CANCELLED * total else 0.0


@kernel
def forwards(matrices: Floats, start: int, n: int, free: int, values: Floats, first: int) -> None:
    """Turn (u, v) into (L⁻¹·u, v − B·A⁻¹·u). These are the n `values` from `first`, and the matrix
    that `factorise` has left lies at `start`: on a small clique, slices would take most time."""
    for a in range(n):
        row, own = np.uint64(start + a * n), np.uint64(first)
        total = values[own + np.uint64(a)]
        for b in range(np.uint64(min(a, free))):
            total -= matrices[row + b] * values[own + b]
        values[own + np.uint64(a)] = total * matrices[row + np.uint64(a)] if a < free else total


@kernel
def backwards(matrices: Floats, start: int, n: int, free: int, values: Floats, first: int) -> None:
    """Turn (L⁻¹·u, s) into (−A⁻¹·(u + Bᵀ·s), s), as `forwards` takes them."""
    for a in range(n - 1, -1, -1):
        row, own = np.uint64(start + a * n), np.uint64(first)
        if a < free:
            values[own + np.uint64(a)] *= -matrices[row + np.uint64(a)]
        known = values[own + np.uint64(a)]
        for b in range(np.uint64(min(a, free))):
            values[own + b] += matrices[row + b] * known
