"""Gaussian log-densities of many cases under a few states, and their weighted moments.

Cases are [group, case, number], and what is by state is [group, case, state] or [group, state, …].
A block of cases is turned on its side, so that each number is a run and stays in the cache. A NaN
marks a missing case, which is then one number; it has the log-density 0, and no weight.
"""

import math

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.engines.quads import STRIP, load_strip, spread_strip, store, total
from pdgl.ir.arrays import Floats

_BLOCK = 128
_PITCH = _BLOCK + 8  # Runs that start a power of 2 apart would compete for the cache.


@kernel
def log_densities(cases: Floats, means: Floats, roots: Floats, out: Floats) -> None:
    """log N(x; m, L·Lᵀ). `roots` is L by [group, state, row, column], or with one column, its
    diagonal."""
    (groups, count, size), states, is_full = cases.shape, means.shape[1], roots.shape[3] > 1
    block, squares = np.zeros(size * _PITCH), np.empty(states * _PITCH)
    white, inverse, peaks = np.empty(size * STRIP), np.empty((states, size)), np.empty(states)
    for g in range(groups):
        for k in range(states):
            peaks[k] = -0.5 * size * math.log(2 * math.pi)
            for i in range(size):
                inverse[k, i] = 1 / roots[g, k, i, i * is_full]
                peaks[k] += math.log(inverse[k, i])
        for first in range(0, count, _BLOCK):
            length = _turn(cases, g, first, block)
            for k in range(states):
                for at in range(0, length, STRIP):
                    square = spread_strip(0.0)
                    for i in range(size):
                        gap = load_strip(block, i * _PITCH + at) - spread_strip(means[g, k, i])
                        for j in range(i * is_full):
                            gap -= spread_strip(roots[g, k, i, j]) * load_strip(white, j * STRIP)
                        gap *= spread_strip(inverse[k, i])
                        store(white, i * STRIP, gap)
                        square += gap * gap
                    store(
                        squares,
                        k * _PITCH + at,
                        spread_strip(peaks[k]) - spread_strip(0.5) * square,
                    )
            for n in range(length):
                row, is_missing = np.uint64(first + n), math.isnan(block[n])
                for k in range(states):
                    out[g, row, k] = 0.0 if is_missing else squares[np.uint64(k * _PITCH + n)]


def moments(cases: Floats, weights: Floats, full: bool) -> tuple[Floats, Floats, Floats]:
    """Σ w, the mean m, and Σ w·(x − m)·(x − m)ᵀ or unless `full` its diagonal, by [group, state].

    The weights must have one sign. With none, m is 0."""
    (groups, _, size), states = cases.shape, weights.shape[2]
    totals, means = np.zeros((groups, states)), np.zeros((groups, states, size))
    scatter = np.zeros((groups, states, size, size if full else 1))
    _add_moments(cases, weights, totals, means, scatter)
    if not full:
        return totals, means, scatter[..., 0]
    return totals, means, scatter + np.tril(scatter, -1).swapaxes(2, 3)


@kernel
def _add_moments(
    cases: Floats, weights: Floats, totals: Floats, means: Floats, scatter: Floats
) -> None:
    """Each block's moments are about its own mean, and are merged as by Chan, Golub and LeVeque."""
    (groups, count, size), states, is_full = cases.shape, weights.shape[2], scatter.shape[3] > 1
    block, shares, shift = np.zeros(size * _PITCH), np.zeros(states * _PITCH), np.empty(size)
    gaps, weighted = np.empty(size * _PITCH), np.empty(_PITCH)
    for g in range(groups):
        for first in range(0, count, _BLOCK):
            length = _turn(cases, g, first, block)
            _turn(weights, g, first, shares)
            for n in range(length):
                if math.isnan(block[n]):
                    block[n] = 0.0
                    for k in range(states):
                        shares[k * _PITCH + n] = 0.0
            for k in range(states):
                own, summed = k * _PITCH, spread_strip(0.0)
                for at in range(0, length, STRIP):
                    summed += load_strip(shares, own + at)
                weight, earlier = total(summed), totals[g, k]
                if weight == 0:
                    continue
                totals[g, k] += weight
                share = weight / totals[g, k]
                for i in range(size):
                    run, mean = i * _PITCH, _dot(shares, own, block, i * _PITCH, length) / weight
                    for at in range(0, length, STRIP):
                        gap = load_strip(block, run + at) - spread_strip(mean)
                        store(gaps, run + at, gap)
                        store(weighted, at, gap * load_strip(shares, own + at))
                    shift[i] = mean - means[g, k, i]
                    means[g, k, i] += share * shift[i]
                    for j in range(0 if is_full else i, i + 1):
                        within = _dot(weighted, 0, gaps, j * _PITCH, length)
                        between = earlier * share * shift[i] * shift[j]
                        scatter[g, k, i, np.uint64(j * is_full)] += within + between


@kernel
def _turn(cases: Floats, g: int, first: int, block: Floats) -> int:
    """Copy a block of cases to `block` by [number, case], with 0s up to a whole strip."""
    length = min(_BLOCK, cases.shape[1] - first)
    for i in range(cases.shape[2]):
        store(block, i * _PITCH + (length - 1) // STRIP * STRIP, spread_strip(0.0))
        for n in range(length):
            block[np.uint64(i * _PITCH + n)] = cases[np.uint64(g), np.uint64(first + n), i]
    return length


@kernel
def _dot(left: Floats, left_start: int, right: Floats, right_start: int, length: int) -> float:
    summed, at = spread_strip(0.0), 0
    while at < length:
        summed += load_strip(left, left_start + at) * load_strip(right, right_start + at)
        at += STRIP
    return total(summed)
