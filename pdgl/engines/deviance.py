"""The deviance G of counts from a table, and draws of it where the table is true."""

import numpy as np

from pdgl.ir.arrays import Floats, Ints

_FEW_CELLS, _FEW_RECORDS = 128, 32
"""A table of more cells has its rows of up to so many records drawn record by record."""


def cell_deviances(counts: Floats | Ints, expected: Floats) -> Floats:
    """2·(n·log(n / e) − n + e), which is never negative and sums to G."""
    with np.errstate(divide="ignore"):
        ratios = np.divide(counts, expected, out=np.ones(counts.shape), where=counts > 0)
    return 2 * np.maximum(counts * np.log(ratios) - (counts - expected), 0)


def null_deviances(totals: Ints, probs: Floats, size: int, random: np.random.Generator) -> Floats:
    """`size` draws of G, where row s has `totals[s]` records from `probs[s]`."""
    is_sparse = (totals <= _FEW_RECORDS) & (probs.size > _FEW_CELLS)
    found = _by_outcome(totals[~is_sparse], probs[~is_sparse], size, random)
    for total in np.unique(totals[is_sparse]).tolist():
        found += _by_record(total, probs[totals == total], size, random)
    return found


def _by_outcome(totals: Ints, probs: Floats, size: int, random: np.random.Generator) -> Floats:
    counts = random.multinomial(totals, probs, (size, len(probs)))
    return np.asarray(cell_deviances(counts, totals[:, None] * probs).sum(axis=(1, 2)))


def _by_record(total: int, probs: Floats, size: int, random: np.random.Generator) -> Floats:
    """2·Σ (n·log n − n·log e), over rows that each have `total` records. Comparing a uniform with
    each cumulative probability is far cheaper than a binomial draw and a log for each cell."""
    edges = probs.cumsum(axis=1)[..., None]
    edges = edges / edges[:, -1:]
    below = np.zeros((len(probs), probs.shape[1] + 1, size), dtype=np.uint8)
    for _ in range(total):
        below[:, 1:] += (random.random((len(probs), 1, size)) < edges).view(np.uint8)
    counts = np.diff(below, axis=1).reshape(-1, size)
    n = np.arange(total + 1)
    log_expected = np.log(total * probs, out=np.zeros(probs.shape), where=probs > 0)
    own = (n * np.log(np.maximum(n, 1))).take(counts).sum(axis=0)
    return np.asarray(2 * (own - np.einsum("c,cd->d", log_expected.ravel(), counts)))
