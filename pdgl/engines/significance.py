"""Whether a table's conflict with data is more than sampling noise.

A table is tested on the records that observe all its variables. If it is true, and cells are
missing completely at random, then the n(s) records in its row s are a multinomial draw from p(·|s).
The statistic is the deviance

    G = 2·Σ n(s, t)·log(n(s, t) / (n(s)·p(t|s)))

and its null distribution is simulated given the n(s), since χ² is far off where rows are sparse.

Where those records may be a biased sample, a low p must be confirmed: see `missingness`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pdgl.engines import Solution
from pdgl.engines.deviance import cell_deviances, null_deviances
from pdgl.engines.missingness import Missingness
from pdgl.engines.progress import report
from pdgl.engines.records import Records, are_counts, complete_counts, record_sets
from pdgl.ir import Arc, Model, Rows, Table
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.checks import row_label
from pdgl.ir.errors import listed

LEVEL = 0.05

WORST_ROWS = 5

_HITS = 200
"""Simulation stops once this many draws reach G, which gives p to within about 7% of itself."""

_DRAWS, _DRAWS_PER_TABLE = 20_000, 60
"""The most draws. There must be enough to fall below LEVEL / tables."""

_NUMBERS_AT_ONCE = 2**20

_MAYBE_BIASED, _BIASED = 0.1, 1e-3
"""Levels of `Missingness.fairness`. Below the first, a low p is confirmed on filled records. Below
the second, a table whose records cannot be filled has no test."""

_NO_FAIR_SAMPLE = (
    "cells are missing in step with its outcome, and only a whole network that is not too wide "
    "can fill them"
)


class Disagreement(NamedTuple):
    """A row of a table, at the outcome that is furthest from its expected count."""

    given: str
    outcome: str
    records: int
    observed: int
    expected: float


class TableTest(NamedTuple):
    records: int
    deviance: float
    """G; inf if the table rules out a record."""
    freedom: int
    """Over the rows that have records. With none, p is 1 or 0."""
    p: float
    """The probability of a deviance at least as large, were the table true."""
    is_bound: bool
    """Whether p is too small to simulate, so that this is only an upper bound on it."""
    adjusted: float
    """p, by Holm's method. If all tables are true, any is below x with probability at most x."""
    rows: list[Disagreement]
    filled: bool = False
    """Whether the counts are of all the records, with missing cells drawn from the network."""


class Audit(NamedTuple):
    tests: dict[str, TableTest]
    """By arc, the worst first."""
    untested: dict[str, str]
    """Why each of the other tables has no test. It is empty where there is no data."""


def audit(model: Model, seed: int = 0) -> Audit:
    """Test each believed table against all the rows of data. It solves nothing."""
    sets = list(record_sets(model))
    arcs = [a for a in model.arcs if sets and isinstance(a.cpd, Table) and np.any(a.beta > 0)]
    ranked, untested = [], {}
    most_draws = max(_DRAWS, _DRAWS_PER_TABLE * len(arcs))
    counted = [records for records in sets if records.are_counts]
    gaps = Missingness(model, counted, seed)
    for done, arc in enumerate(arcs):
        if not (counts := complete_counts(arc, counted)).any():
            untested[arc.name] = _obstacle(model, arc, sets)
        elif found := _fair_test(partial(_test, model, arc, most_draws, seed), arc, counts, gaps):
            ranked.append((found.rank, arc.name, found.test))
        else:
            untested[arc.name] = _NO_FAIR_SAMPLE
        report("Testing tables", done + 1, len(arcs))
    tests, adjusted, left = {}, 0.0, sum(test.freedom > 0 for *_, test in ranked)
    for _, name, test in sorted(ranked):
        adjusted = min(1.0, max(adjusted, max(1, left) * test.p))
        tests[name], left = test._replace(adjusted=adjusted), left - (test.freedom > 0)
    return Audit(tests, untested)


class _Ranked(NamedTuple):
    rank: tuple[float, float]
    """The worst is least. The standardised deviance breaks ties."""
    test: TableTest


def _fair_test(
    test: Callable[[Floats], _Ranked], arc: Arc, counts: Floats, gaps: Missingness
) -> _Ranked | None:
    """The milder of the tests on complete and on filled records, where the first may be biased.
    The second alone would not do: a false table misfills its neighbours' cells."""
    found = test(counts)
    if not 0 < found.test.p < LEVEL or (fairness := gaps.fairness(arc)) >= _MAYBE_BIASED:
        return found
    if gaps.filled is None:
        return found if fairness >= _BIASED else None
    rank, second = test(gaps.filled[arc.name])
    return _Ranked(rank, second._replace(filled=True)) if rank > found.rank else found


def _obstacle(model: Model, arc: Arc, sets: list[Records]) -> str:
    if complete_counts(arc, sets).any():
        return "the data's weights are not whole counts, so its sample size is unknown"
    scope = np.append(arc.sources[0], arc.targets[0]).tolist()
    seen = {v for r in sets for v in scope if v in r.columns and r.columns[v].max() >= 0}
    if hidden := [model.variables[v].name for v in scope if v not in seen]:
        return f"no record observes {listed(hidden)}"
    return "no record observes all its variables, in a row that makes a claim"


def _test(model: Model, arc: Arc, most_draws: int, seed: int, counts: Floats) -> _Ranked:
    assert isinstance(arc.cpd, Table)
    counts = counts.reshape(-1, math.prod(counts.shape[1 + arc.sources.shape[1] :]))
    reached = np.flatnonzero(counts.any(axis=1))
    counts, probs = counts[reached], np.exp(arc.cpd.log).reshape(counts.shape)[reached]
    probs /= probs.sum(axis=1, keepdims=True)
    totals = counts.sum(axis=1)
    expected = totals[:, None] * probs
    cells, freedoms = cell_deviances(counts, expected), np.count_nonzero(probs, axis=1) - 1
    deviance, freedom = float(cells.sum()), int(freedoms.sum())
    p, is_bound = _tail_bound(deviance, freedom), deviance < math.inf
    if p > 1 / most_draws:
        varied, random = freedoms > 0, np.random.default_rng(seed)
        simulated, hits = _simulated(deviance, totals[varied], probs[varied], most_draws, random)
        p, is_bound = simulated, not hits

    by_row, rows = cells.sum(axis=1), []
    for i in np.argsort(-_standardised(by_row, freedoms), kind="stable")[:WORST_ROWS]:
        if by_row[i] > 1e-9:
            column = int(cells[i].round(9).argmax())
            labels = _labels(model, arc, int(reached[i]), column)
            observed = int(totals[i]), int(counts[i, column])
            rows.append(Disagreement(*labels, *observed, float(expected[i, column])))
    rank = 1 / (most_draws + 1) if is_bound else p, -float(_standardised(deviance, freedom))
    return _Ranked(rank, TableTest(int(totals.sum()), deviance, freedom, p, is_bound, p, rows))


def _standardised(deviance: Floats | float, freedom: Ints | int) -> Floats:
    return np.asarray((deviance - freedom) / np.sqrt(np.maximum(freedom, 1)))


def _tail_bound(deviance: float, freedom: int) -> float:
    """P(G ≥ 2g) ≤ e^(d − g)·(g / d)^d for g > d, at any counts, with d degrees of freedom.

    It is Chernoff's bound, as the moment generating function of G/2 is at most that of a
    Gamma(d, 1) (Agrawal, 2020).
    """
    half = deviance / 2
    if half == math.inf:
        return 0.0
    if half <= freedom or not freedom:
        return 1.0
    return max(1e-300, math.exp(freedom - half + freedom * math.log(half / freedom)))


def _simulated(
    deviance: float, totals: Floats, probs: Floats, most_draws: int, random: np.random.Generator
) -> tuple[float, int]:
    """(hits + 1) / (draws + 1), and the hits: the draws whose deviance is at least as large."""
    hits = draws = 0
    reach = deviance - 1e-9 * max(1, deviance)  # Ties are hits.
    while hits < _HITS and draws < most_draws and probs.size:
        size = min(max(2 * _HITS, draws), most_draws - draws, _NUMBERS_AT_ONCE // probs.size + 1)
        drawn = null_deviances(totals.astype(np.int64), probs, size, random)
        hits += int(np.count_nonzero(drawn >= reach))
        draws += size
    return (hits + 1) / (draws + 1), hits if draws else 1


def _labels(model: Model, arc: Arc, row: int, column: int) -> tuple[str, str]:
    """The sources' and the targets' states, for the first member that reads the row."""
    count = math.prod(len(model.variables[v].states) for v in arc.sources[0])
    first = np.argmax(arc.slots == row // count)
    sources, targets = (
        [model.variables[v] for v in end[first]] for end in (arc.sources, arc.targets)
    )
    return row_label(sources, row % count), row_label(targets, column)


def chance(solution: Solution) -> dict[str, float]:
    """For each soft table that `Data` covers, the blame that sampling noise alone would cause:
    β·degrees of freedom / 2n, over the table's rows that have mass.

    n is the number of rows, or the sum of their weights where those are whole numbers (counts), or
    else the effective size (Σw)²/Σw².
    """
    size: dict[int, float] = {}
    for arc in solution.model.arcs:
        if isinstance(arc.cpd, Rows) and not arc.cpd.plate:
            weights = np.ones(len(arc.cpd.cells)) if arc.cpd.weights is None else arc.cpd.weights
            total = float(weights.sum())
            n = total if are_counts(weights) else total**2 / float(weights @ weights)
            size.update(dict.fromkeys(arc.targets[0].tolist(), n))
    found = {}
    for i, arc in enumerate(solution.model.arcs):
        covered = size and all(v in size for v in arc.targets.flat)
        if covered and isinstance(arc.cpd, Table) and np.all(arc.beta < math.inf):
            targets = tuple(range(-arc.targets.shape[1], 0))
            used = solution.mass(i).sum(axis=targets) > 0
            if arc.cpd.claims is not None:
                used &= arc.cpd.claims
            freedom = ((arc.cpd.log > -math.inf).sum(axis=targets) - 1) * used
            by_member = freedom.reshape(len(freedom), -1).sum(axis=1)[arc.slots]
            weighted = float(np.atleast_2d(arc.beta * by_member).mean(axis=0).sum())
            found[arc.name] = weighted / (2 * size[arc.targets[0, 0]])
    return found
