"""Tables tested against data: exact p-values by enumeration, and calibration."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from sampling import draw, with_rows
from scipy import stats
from shared import DATA, needs_shared

from pdgl import formats
from pdgl.engines import imputation, solve
from pdgl.engines.deviance import null_deviances
from pdgl.engines.missingness import Missingness
from pdgl.engines.records import record_sets
from pdgl.engines.significance import Disagreement, audit
from pdgl.ir import Arc, Model, Numbered, Table, Variable

NETWORK = formats.parse("""
var A: lo, hi; var B: x, y, z
a >> A { 0.3, 0.7 }
A >> b >> B { lo: 0.9, 0.09, 0.01; hi: 0.2, 0.8, 0 }
""")
CELLS = np.array([[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]])
PROBS = np.exp(NETWORK.arcs[1].cpd.log[0])


def counted(*counts):
    return audit(with_rows(NETWORK, CELLS, np.array(counts, dtype=float)))


def outcomes(records, probs):
    """The deviance and the probability of each way that a row's records can fall."""
    ways = [
        w for w in itertools.product(range(records + 1), repeat=len(probs)) if sum(w) == records
    ]
    deviances = [stats.power_divergence(w, records * probs, lambda_=0).statistic for w in ways]
    return np.array(deviances), stats.multinomial.pmf(ways, records, probs)


@pytest.mark.parametrize(
    "counts", [(5, 1, 0, 1, 3, 0), (3, 2, 1, 3, 1, 0), (6, 0, 0, 4, 0, 0), (0, 0, 6, 4, 0, 0)]
)
def test_p_is_the_exact_tail_of_the_deviance(counts):
    (g, p), (h, q) = outcomes(6, PROBS[0]), outcomes(4, PROBS[1, :2])
    expected = np.append(6 * PROBS[0], 4 * PROBS[1, :2])
    deviance = stats.power_divergence(counts[:5], expected, lambda_=0).statistic
    exact = np.outer(p, q)[np.add.outer(g, h) >= deviance - 1e-9].sum()
    test = counted(*counts).tests["b"]
    assert test.deviance == approx(deviance)
    assert test.records == 10
    assert test.is_bound == (exact < 1e-5)
    assert exact <= test.p < 1e-4 if test.is_bound else test.p == approx(exact, rel=0.2)


def test_sparse_rows_drawn_by_record_have_the_exact_law(monkeypatch):
    monkeypatch.setattr("pdgl.engines.deviance._FEW_CELLS", 0)
    monkeypatch.setattr("pdgl.engines.deviance._FEW_RECORDS", 4)
    rows = [(4, PROBS[0]), (4, PROBS[1]), (2, np.array([0, 0.3, 0.7])), (6, PROBS[1])]
    values, masses = np.zeros(1), np.ones(1)
    for records, probs in rows:
        g, p = outcomes(records, probs[probs > 0])
        values, masses = np.add.outer(values, g).ravel(), np.outer(masses, p).ravel()
    totals, probs = map(np.array, zip(*rows, strict=True))
    drawn = null_deviances(totals, probs, 40_000, np.random.default_rng(0))
    assert np.abs(drawn[:500, None] - values).min(axis=1).max() < 1e-12
    for level in 2, 4, 7, 12:
        exact = masses[values > level].sum()
        assert abs((drawn > level).mean() - exact) < 4 * math.sqrt(exact * (1 - exact) / 40_000)


def test_counts_stand_for_repeated_rows_and_missing_cells_for_none():
    counts = np.array([30, 8, 1, 9, 40, 0])
    rows = np.vstack([CELLS.repeat(counts, axis=0), [[-1, -1]] * 50])
    assert audit(with_rows(NETWORK, rows)) == counted(*counts)


def test_an_impossible_record_is_named_and_the_rest_are_still_tested():
    tests = counted(27, 3, 0, 14, 54, 2).tests
    assert [*tests] == ["b", "a"]
    assert (tests["b"].p, tests["b"].deviance) == (0, math.inf)
    assert tests["b"].rows[0] == Disagreement("A=hi", "B=z", 70, 2, 0.0)
    assert tests["a"].p == 1


def test_holm_adjusts_for_the_number_of_tables():
    first, second = counted(36, 3, 0, 19, 42, 0).tests.values()
    assert (first.adjusted, second.adjusted) == (2 * first.p, max(2 * first.p, second.p))


def test_what_cannot_be_tested_is_said():
    assert "not whole counts" in counted(1.5, 1, 1, 1, 1, 0).untested["b"]
    hidden = audit(with_rows(NETWORK, CELLS, columns=[1]))
    assert hidden.untested == dict.fromkeys("ab", "no record observes A")
    assert not hidden.tests
    assert (
        "all its variables" in audit(with_rows(NETWORK, np.array([[0, -1], [-1, 0]]))).untested["b"]
    )
    assert audit(NETWORK) == ({}, {})


def test_a_certain_row_or_one_with_no_claim_adds_nothing():
    model = formats.parse("var A, B: 0, 1; A >> b >> B { 0: 1, 0; 1: ? }")
    test = audit(with_rows(model, np.array([[0, 0]] * 5 + [[1, 1]] * 99))).tests["b"]
    assert (test.records, test.p, test.is_bound, test.rows) == (5, 1, False, [])


def test_a_tied_table_is_calibrated():
    move = Table(np.log(np.random.default_rng(0).dirichlet([0.5] * 3, (1, 3))))
    steps = np.arange(5)[:, None]
    arcs = (
        Arc.lone("start", Table(np.log([[0.5, 0.3, 0.2]])), [], [0]),
        Arc("move", move, steps, steps + 1, np.zeros(5, dtype=int)),
    )
    chain = Model(tuple(Variable(f"Z{i}", Numbered(3)) for i in range(6)), arcs)
    random = np.random.default_rng(0)
    models = (with_rows(chain, draw(chain, 30, random, 0.2)) for _ in range(400))
    p = np.array([audit(model, seed).tests["move"].p for seed, model in enumerate(models)])
    assert 0.025 < (p < 0.05).mean() < 0.08
    assert 0.43 < (p < 0.5).mean() < 0.57


@needs_shared
@pytest.mark.parametrize(
    ("name", "rows", "missing"), [("alarm", 300, 0), ("insurance", 2_000, 0.2)]
)
def test_one_table_in_twenty_falls_below_the_level(name, rows, missing):
    network, random = formats.read(DATA / f"bif/{name}.bif.gz"), np.random.default_rng(0)
    models = (with_rows(network, draw(network, rows, random, missing)) for _ in range(20))
    p = np.array([t.p for seed, m in enumerate(models) for t in audit(m, seed).tests.values()])
    assert 0.025 < (p < 0.05).mean() < 0.075


@needs_shared
def test_a_table_that_was_tampered_with_ranks_first():
    network = formats.read(DATA / "bif/alarm.bif.gz")
    cells = draw(network, 3_000, np.random.default_rng(0), 0.2)
    for i in range(0, 37, 6):
        arc, arcs = network.arcs[i], list(network.arcs)
        probs = np.exp(arc.cpd.log)
        arcs[i] = replace(arc, cpd=Table(np.log(0.8 * probs + 0.2 * np.roll(probs, 1, axis=-1))))
        name, test = next(
            iter(audit(with_rows(replace(network, arcs=tuple(arcs)), cells)).tests.items())
        )
        assert name == arc.name
        assert test.adjusted < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_bracket_holds_the_exact_value(seed):
    rival = Arc.lone("rival", Table(np.log([[0.5, 0.5]])), [], [0], beta=2.0, alpha=0.0)
    cells = draw(NETWORK, 40, np.random.default_rng(seed), 0.3)
    model = with_rows(replace(NETWORK, arcs=(*NETWORK.arcs, rival)), cells)
    quick = imputation.imputed(model)
    assert 0 < quick.lower <= solve(model).value <= quick.upper
    assert quick.kind == "bracket"


def test_variables_that_no_column_descends_from_are_not_missing(monkeypatch):
    monkeypatch.setattr(imputation, "MANY_MISSING", 0)
    assert not imputation.has_many_missing_cells(with_rows(NETWORK, CELLS, columns=[0]))
    assert imputation.has_many_missing_cells(with_rows(NETWORK, CELLS, columns=[1]))


@needs_shared
def test_a_few_missing_cells_are_many_in_a_dense_network():
    network, random = formats.read(DATA / "bif/water.bif.gz"), np.random.default_rng(0)
    few, many = (with_rows(network, draw(network, 500, random, share)) for share in (0.01, 0.3))
    assert (many.arcs[-1].cpd.cells < 0).sum() < imputation.MANY_MISSING
    assert [*map(imputation.has_many_missing_cells, (few, many))] == [False, True]


def selected(count, random, network=NETWORK):
    """A is looked at mostly where B is x, so it is missing at random."""
    cells = draw(network, count, random)
    cells[(cells[:, 1] > 0) & (random.random(count) < 0.7), 0] = -1
    return cells


@pytest.mark.parametrize("count", [30, 1_000])
def test_cells_missing_at_random_get_no_true_table_blamed(count):
    random = np.random.default_rng(0)
    audits = [audit(with_rows(NETWORK, selected(count, random)), seed) for seed in range(150)]
    p = np.array([[found.tests[name].p for name in "ab"] for found in audits])
    assert 0.01 < (p < 0.05).mean() < 0.08
    assert sum(found.tests["a"].filled for found in audits) > 0


def test_a_false_table_is_found_though_cells_are_missing_at_random():
    truth = replace(NETWORK.arcs[0], cpd=Table(np.log([[0.5, 0.5]])))
    cells = selected(
        1_000, np.random.default_rng(0), replace(NETWORK, arcs=(truth, NETWORK.arcs[1]))
    )
    name, test = next(iter(audit(with_rows(NETWORK, cells)).tests.items()))
    assert (name, test.records, test.adjusted < 1e-6) == ("a", 1_000, True)


def test_a_biased_sample_that_cannot_be_filled_has_no_test():
    model = with_rows(NETWORK, selected(1_000, np.random.default_rng(0)))
    assert "missing in step" in audit(replace(model, arcs=model.arcs[1:])).untested["b"]


@pytest.mark.parametrize("times", [20, 10**9])
def test_filled_counts_are_draws_from_the_posterior(times):
    """One record is impossible, and is still counted."""
    rows, weights = np.array([[-1, 0], [-1, -1], [1, 2]]), np.array([times, times, 1.0])
    model = with_rows(NETWORK, rows, weights)
    sets, joint = [*record_sets(model)], np.array([[0.3], [0.7]]) * PROBS
    drawn = np.array([Missingness(model, sets, seed).filled["b"][0] for seed in range(300)])
    posteriors = np.array([joint * [1, 0, 0] / joint[:, 0].sum(), joint])
    mean, variance = times * posteriors.sum(0), times * (posteriors * (1 - posteriors)).sum(0)
    mean[1, 2] = 1
    assert (drawn.sum(axis=(1, 2)) == weights.sum()).all()
    assert (np.abs(drawn.mean(axis=0) - mean) <= 4 * np.sqrt(variance / 300)).all()
    assert drawn.var(axis=0)[:, :2] == approx(variance[:, :2], rel=0.3)
